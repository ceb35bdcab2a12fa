"""Noise of the size of a float32 rounding error, added to the solution's arguments and to its arithmetic."""

import re
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from functools import cache
from importlib import import_module
from typing import Any

from grader.protocol.lazy_numpy import np
from grader.protocol.serialize import is_instance

EXACT_OPERATIONS = re.compile(
    r"(^|_)(a?max|a?min|maximum|minimum|cummax|cummin|aminmax|sort|topk|kthvalue|(nan)?median|mode|unique\d?|index"
    r"|gather|scatter|select|slice|take|where|masked|clone|copy|cat|stack|repeat|flip|roll|pad\w*|tri[lu]|diag|relu"
    r"|clamp|hardtanh|threshold|abs|neg|sign|floor|ceil|round|trunc|embedding|fill|like|new|zeros?|set|resize|view"
    r"|detach|lift|im2col|bernoulli|uniform|normal|random|ones|full|empty|eye|arange)(_|$)"
)
"""torch operations that select or move values. Noise in them would break such tests as `x == x.max()`."""
TRANSCENDENTAL_OPERATIONS = re.compile(r"(sin|cos|tan|exp|log|sigmoid|tanh|_softmax|_log_softmax)_?")
"""Their operands get noise even if they are exact, since other correct code may reach them by another route."""
EXACT_BIT_COUNT = 12
ELEMENTS_PER_OPERATION = 2000  # take about as long to perturb as one small array
MAX_FLOAT32_INTEGER = 2**24


class RoundingNoise:
    """Multiplies floats by a factor within `relative_size` of 1. `salt` selects one sample of such factors.

    The factor depends on the value alone, so ties stay ties. Values that were never rounded stay as they are, since
    they may be labels or counts.
    """

    def __init__(self, relative_size: float, salt: int) -> None:
        self.cost = 0  # in small arrays that were given noise
        self.has_float64_arguments = False  # correct code then computes in float64 too
        self._relative_size = relative_size
        self._salt = salt

    def perturb_array(self, values: Any, keep_exact: bool = True) -> Any:
        """Return a copy of the NumPy array `values` with noise, and add the work to `cost`.

        With `keep_exact`, all-integer arrays and values of up to EXACT_BIT_COUNT significant bits get no noise.
        """
        with np.errstate(all="ignore"):
            if keep_exact and (values == values.round()).all() and np.abs(values).max(initial=0) < MAX_FLOAT32_INTEGER:
                return values.copy()
            self.cost += 1 + values.size // ELEMENTS_PER_OPERATION
            float64_values = np.array(values, np.float64, ndmin=1)
            is_exact = ~np.isfinite(float64_values) | (
                keep_exact & (np.frexp(float64_values)[0] * 2**EXACT_BIT_COUNT % 1 == 0)
            )
            noisy = float64_values * (1 + self._relative_size * _hash_to_unit_interval(float64_values, self._salt))
            return np.where(is_exact, float64_values, noisy).astype(values.dtype).reshape(values.shape)

    def perturb_numpy_result(self, value: Any) -> Any:
        """Return `value`, with noise if it is a float32 array or scalar."""
        if "numpy" in sys.modules and type(value) in (np.ndarray, np.float32) and value.dtype == np.float32:
            return self.perturb_array(value)[()]
        return value

    def perturb_argument(self, argument: Any) -> Callable[[], None]:
        """Add noise to a list, array or tensor in place. Return a function that removes it again.

        That function keeps the elements that the solution has assigned meanwhile, so a check still sees a mutation.
        """
        if self._relative_size and isinstance(argument, list):
            return self._perturb_list(argument)
        with suppress(TypeError, ValueError, RuntimeError):  # it is read-only, sparse or of a type that NumPy lacks
            array = argument.detach().numpy() if is_instance(argument, "torch", "Tensor") else argument
            if self._relative_size and is_instance(array, "numpy", "ndarray") and array.dtype.char in "fd":
                self.has_float64_arguments |= array.dtype == np.float64
                original = array.copy()
                array[...] = noisy = self.perturb_array(array)
                return lambda: np.copyto(array, original, where=array == noisy)
        return lambda: None

    def _perturb_list(self, items: list[Any]) -> Callable[[], None]:
        """Add noise in place to the floats directly in `items`, and return a function that removes it."""
        originals = {index: item for index, item in enumerate(items) if type(item) is float}
        if not originals:
            return lambda: None
        noisy = self.perturb_array(np.array(list(originals.values()))).tolist()
        for index, item in zip(originals, noisy, strict=True):
            items[index] = item
        original_by_noisy = dict(zip(noisy, originals.values(), strict=True))

        def restore() -> None:
            items[:] = [original_by_noisy.get(item, item) if type(item) is float else item for item in items]

        return restore


def create_torch_mode(noise: RoundingNoise) -> AbstractContextManager[Any]:
    """Return a context in which torch's arithmetic, backward passes included, has `noise` in operands and results."""
    torch = sys.modules["torch"]
    base_class: Any = import_module("torch.utils._python_dispatch").TorchDispatchMode

    def is_perturbable(value: Any) -> bool:
        if type(value) not in (torch.Tensor, torch.nn.Parameter) or value.layout != torch.strided:
            return False
        if value.is_meta or value.is_nested or not value.numel():
            return False
        return bool(value.dtype == torch.float32 or (value.dtype == torch.float64 and not noise.has_float64_arguments))

    def perturb_tensor(value: Any, keep_exact: bool = True) -> Any:
        if not is_perturbable(value):
            return value
        noisy = torch.empty_like(value)
        noisy.numpy()[...] = noise.perturb_array(value.detach().resolve_neg().numpy(), keep_exact)
        return noisy

    class NoisyMode(base_class):  # type: ignore[misc]
        @classmethod
        def _should_skip_dynamo(cls) -> bool:
            return False  # the default imports torch._dynamo, which takes seconds

        def __torch_dispatch__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            if not _is_rounding_operation(operation):
                return operation(*args, **(kwargs or {}))
            keep_exact = not TRANSCENDENTAL_OPERATIONS.fullmatch(operation._opname)
            operands = [
                operand if _is_output(parameter) else perturb_tensor(operand, keep_exact)
                for operand, parameter in zip(args, operation._schema.arguments, strict=False)
            ]
            result = operation(*operands, **(kwargs or {}))
            if is_perturbable(result):
                result.detach().numpy()[...] = perturb_tensor(result).numpy()
            return result

    mode: AbstractContextManager[Any] = NoisyMode()
    return mode


@cache
def _is_rounding_operation(operation: Any) -> bool:
    """Return whether `operation` returns a tensor and is not a view, a comparison or one of EXACT_OPERATIONS."""
    returns_tensor = any("Tensor" in str(result.type) for result in operation._schema.returns)
    is_comparison = re.fullmatch(r"(eq|ne|[lg][te]|is\w+|arg\w+|nonzero|any|all|logical\w+)_?", operation._opname)
    return returns_tensor and not (operation.is_view or is_comparison or EXACT_OPERATIONS.search(operation._opname))


def _is_output(parameter: Any) -> bool:
    """Return whether the operation writes to `parameter`. Batch norm does not declare its running statistics."""
    return parameter.alias_info is not None or parameter.name.startswith("running_")


def _hash_to_unit_interval(values: Any, salt: int) -> Any:
    """Map the bits of each float64 in `values` to a number from -1 to 1, with the SplitMix64 finaliser."""
    bits = np.ascontiguousarray(values).view(np.uint64) + np.uint64((salt + 1) * 0x9E3779B97F4A7C15 % 2**64)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits.view(np.int64) / 2**63
