"""An in-memory copy of a model's parameters and buffers, which can be restored in place."""

from typing import Any, NamedTuple

import torch
from torch import Tensor


class _SavedTensor(NamedTuple):
    registry: dict[str, Any]  # a module's `_parameters` or `_buffers`
    name: str
    tensor: Tensor
    view: Tensor  # of the memory that `tensor` had when it was saved
    values: Tensor

    def has_changed(self) -> bool:
        if self.name not in self.registry or self.registry[self.name] is not self.tensor:
            return True
        return not _are_identical(self.tensor.detach(), self.values)


class Checkpoint:
    """The parameters and buffers of `model` at the time of construction, with any strides and dtypes."""

    def __init__(self, model: Any) -> None:
        modules = list(model.modules())
        self._parameters = [saved for module in modules for saved in _save_tensors(module._parameters)]
        self._buffers = [saved for module in modules for saved in _save_tensors(module._buffers)]

    def count_non_finite(self) -> int:
        """Return the number of saved tensors that contain NaN or an infinity."""
        return sum(not saved.values.isfinite().all() for saved in (*self._parameters, *self._buffers))

    def have_parameters_changed(self) -> bool:
        """Return True if a parameter has been modified or replaced. A change of `requires_grad` does not count."""
        return any(saved.has_changed() for saved in self._parameters)

    def restore(self) -> None:
        """Restore the saved values into the same tensors and memory, which an optimiser or a view may refer to."""
        for saved in (*self._parameters, *self._buffers):
            if saved.has_changed():
                saved.registry[saved.name] = saved.tensor
                saved.tensor.data = saved.view
                # An expanded tensor is writable only through one index of each dimension whose stride is 0.
                index = tuple(slice(None) if stride else slice(1) for stride in saved.view.stride())
                saved.view[index] = saved.values[index]


def _save_tensors(registry: Any) -> list[_SavedTensor]:
    """Copy the dense tensors of `registry`, except those of lazy layers that have never run."""
    return [
        _SavedTensor(registry, name, tensor, tensor.data, tensor.detach().clone())
        for name, tensor in registry.items()
        if tensor is not None and not torch.nn.parameter.is_lazy(tensor) and tensor.layout == torch.strided
    ]


def _are_identical(actual: Tensor, expected: Tensor) -> bool:
    """Return True if the shapes, dtypes and values are equal, where NaN equals NaN."""
    if actual.shape != expected.shape or actual.dtype != expected.dtype:
        return False
    return torch.equal(actual, expected) or bool(((actual == expected) | (actual.isnan() & expected.isnan())).all())
