from __future__ import annotations

import contextlib
import dataclasses

import torch
from torch.utils._pytree import tree_map


@dataclasses.dataclass
class Meter:
    right: int = 0
    seen: int = 0

    def add(self, matches: torch.Tensor) -> None:
        self.right += int(matches.count_nonzero())
        self.seen += matches.numel()

    @property
    def share(self) -> float:
        return self.right / self.seen


@contextlib.contextmanager
def measuring(model):
    with contextlib.ExitStack() as stack:
        stack.callback(model.train, model.training)
        model.eval()
        stack.enter_context(torch.no_grad())
        yield


def send(batch, device):
    return tree_map(lambda t: t.to(device), batch)
