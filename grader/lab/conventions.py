"""Call a function under each calling convention (input shapes and dtypes) that a student may have assumed."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from grader.protocol.messages import ErrorInfo
from grader.runtime.exceptions import Unusable, describe_exception

Input = TypeVar("Input")
Words = Sequence[str]
"""A calling convention, as a list of options. The default is B x 1 float32 predictions and flat integer labels.

Options for predictions: flat, double, logits. Options for labels: column, float. With `real`, predictions come from the
student's own model.
"""

_LABEL_CONVENTIONS: list[list[str]] = [[], ["float"], ["column"], ["column", "float"]]


class Rows(NamedTuple):
    """One prediction and one label for each row."""

    pred: NDArray[Any]
    label: NDArray[Any]

    def batches(self, size: int) -> list["Rows"]:
        """Split the rows into consecutive batches of `size`. The last may be shorter."""
        return [
            Rows(self.pred[start : start + size], self.label[start : start + size])
            for start in range(0, len(self.pred), size)
        ]


def as_pred(values: Tensor, convention: Words) -> Tensor:
    """Return `values` as predictions in `convention`. The result is a non-leaf copy, so it may be modified in place."""
    values = values.to(torch.float64 if "double" in convention else torch.float32)
    values = torch.logit(values) if "logits" in convention else values
    return (values[..., 0] if "flat" in convention else values).clone()


def as_label(values: Any, convention: Words) -> Tensor:
    """Return `values` as a new label tensor with the shape and dtype of `convention`."""
    float_dtype = np.float64 if "double" in convention else np.float32
    values = np.array(values, float_dtype if "float" in convention else np.int64)
    return torch.from_numpy(values[:, None] if "column" in convention else values)


def with_any_labels(*forms: Words) -> list[Words]:
    """Return every combination of a prediction convention in `forms` with a label convention."""
    unique_forms = dict.fromkeys(tuple(form) for form in forms)
    return [[*form, *labels] for form in unique_forms for labels in _LABEL_CONVENTIONS]


def try_each(
    conventions: Sequence[Words],
    inputs: Sequence[Input],
    observe: Callable[[Input, Words], dict[str, Any]],
    further: Callable[[Words], dict[str, Any]] | None = None,
) -> dict[str, Any]:
    """Call `observe(input, convention)` for all `inputs` under each of `conventions`, and return the observation.

    An exception ends only that convention's try. After a successful try, `further(convention)` may add entries to it.
    A convention is omitted if its first result equals that of an earlier successful try.
    """
    tries: list[dict[str, Any]] = []
    for convention in conventions:
        entry: dict[str, Any]
        try:
            first_result = observe(inputs[0], convention)
            if any(previous["results"][0] == first_result for previous in tries if "results" in previous):
                continue  # same result as an earlier convention, so the difference is irrelevant
            entry = {"results": [first_result, *(observe(test_input, convention) for test_input in inputs[1:])]}
            if further:
                entry |= further(convention)
        except Unusable as unusable_error:
            entry = {"returned": str(unusable_error)}
        except (Exception, SystemExit) as error:
            entry = {"fault": describe_exception(error)}
        tries.append({"convention": convention, **entry})
    words = sorted({word for convention in conventions for word in convention})
    return {"inputs": inputs, "words": words, "tries": tries}


def fault_of(run: Callable[[], object]) -> ErrorInfo | None:
    """Call `run`, and return a description of the exception that it raises, or None."""
    try:
        run()
    except (Exception, SystemExit) as error:
        return describe_exception(error)
    return None


def survives(observe: Callable[[Input, Words], object], inputs: Sequence[Input], convention: Words) -> bool:
    """Return True if `observe` raises no exception on any of `inputs` under `convention`."""
    return not any(fault_of(partial(observe, test_input, convention)) for test_input in inputs)
