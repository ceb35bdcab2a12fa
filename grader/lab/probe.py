"""The Probe that a check receives, and helpers that read a result. This module runs inside the sandbox."""

import math
import sys
from collections.abc import Callable, Iterator, MutableMapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from grader.protocol.serialize import is_instance
from grader.runtime.exceptions import Unusable as Unusable

if TYPE_CHECKING:
    from numpy.random import Generator
    from torch import Tensor


@dataclass(frozen=True)
class ScriptResult:
    """The output and exit status of `Probe.run`. It can be unpacked as a pair."""

    stdout: str
    status: int  # 1 after an exception

    def __iter__(self) -> Iterator[Any]:
        return iter((self.stdout, self.status))


@dataclass(frozen=True)
class Probe:
    """A check's second argument: its case, random generator, data and CPU limit."""

    case: str  # `svm` in the check `loss.svm`; empty for a check without cases
    rng: "Generator"  # the same for every submission, as is torch's seed
    data: MutableMapping[str, Any]  # this check's own copies of the lab's public arrays
    cpu: float  # this check's limit, in seconds
    script_runner: Callable[[str, str, Sequence[object]], tuple[str, int]] | None = None

    def run(self, path: str, stdin: str = "", args: Sequence[object] = ()) -> ScriptResult:
        """Run the submitted script or notebook `path` in a new process, as `__main__`, from its own directory."""
        if self.script_runner is None:
            raise RuntimeError("`probe.run` needs the Probe that a check was given")
        return ScriptResult(*self.script_runner(path, stdin, args))

    def load(self, path: str) -> Any:
        """Load the pickle, torch, NumPy or joblib file `path`, resolving `__main__` to the student's module."""
        from grader.runtime import saved_objects

        return saved_objects.load_object(path)


def number(result: Any) -> float:
    """Convert a Python or NumPy number, or a one-element tensor or array, to a float. Raises Unusable otherwise."""
    if is_instance(result, "numpy", "ndarray", "generic") or is_instance(result, "torch", "Tensor"):
        if math.prod(result.shape) != 1:
            raise Unusable(f"values of shape {list(result.shape)}")
        result = result.item()
    if not isinstance(result, int | float):
        raise Unusable("None" if result is None else f"a {type(result).__name__}")
    return float(result)


def gradient(result: Any, leaf: "Tensor") -> list[float] | None:
    """Return the flattened gradient of the one-element `result` with respect to `leaf`, or None if it is detached."""
    torch = sys.modules["torch"]  # not imported here, since `data.py` and judges load this package too
    if not (isinstance(result, torch.Tensor) and result.requires_grad):
        return None
    [leaf_gradient] = torch.autograd.grad(result.sum(), leaf, allow_unused=True, retain_graph=True)
    return None if leaf_gradient is None else leaf_gradient.reshape(-1).tolist()
