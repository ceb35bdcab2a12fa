"""A stub model whose outputs the lab specifies."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset


class Scripted(nn.Module):
    """Maps `inputs` to `logits`, whose first axis is the rows and whose last is the classes."""

    def __init__(self, logits: Any, targets: Any, input_shape: Sequence[int] | None = None) -> None:
        """With `input_shape`, each input is a float tensor of that shape, such as an image, filled with its index."""
        super().__init__()
        self.logits = nn.Parameter(torch.tensor(logits, dtype=torch.float32))
        self.targets = torch.tensor(targets)
        index_shape = self.logits.shape[:-1]
        self.inputs = torch.arange(index_shape.numel()).view(index_shape)
        self._input_shape: tuple[int, ...] | None = None  # None if each input is a sequence of token indices
        if input_shape is not None or len(index_shape) == 1:
            self._input_shape = tuple(input_shape or [1])
            filled = self.inputs[..., None].repeat_interleave(math.prod(self._input_shape), -1)
            dtype = torch.float32 if input_shape else torch.int64
            self.inputs = filled.view(*index_shape, *self._input_shape).to(dtype)
        self.dropout = nn.Dropout(0)  # it drops nothing, so leaving it on changes no other result
        self.dropped = False  # whether any call was in training mode
        self.tracked = False  # whether any call tracked gradients

    def forward(self, inputs: Tensor) -> Tensor:
        """Look up the logits for the indices in `inputs`, and update `dropped` and `tracked`."""
        logits = nn.functional.embedding(self._decode_indices(inputs), self.logits.flatten(0, -2))
        self.dropped |= self.dropout.training
        self.tracked |= logits.requires_grad
        return logits

    def _decode_indices(self, inputs: Tensor) -> Tensor:
        """Return the index that each input holds, however the caller has flattened or cast `inputs`."""
        if self._input_shape is None:
            return inputs.long()
        indices = inputs.reshape(-1, math.prod(self._input_shape))[:, 0].long()
        if inputs.shape == self._input_shape:  # one input, outside a batch
            return indices.view(())
        return indices.view(-1, *self.logits.shape[1:-1])

    def loader(self, batch_size: int, rows: int | None = None, **options: Any) -> DataLoader[Any]:
        """Return a DataLoader of the first `rows` rows, or of all. `options` are passed to DataLoader."""
        return DataLoader(TensorDataset(self.inputs[:rows], self.targets[:rows]), batch_size, **options)

    def shown(self) -> dict[str, Any]:
        """Return the logits and targets, for use as an observation's `input`."""
        return {"logits": self.logits, "targets": self.targets}
