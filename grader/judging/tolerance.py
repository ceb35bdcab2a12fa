"""The numeric tolerance of a comparison. docs/labs.md states the rule."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from grader.judging.value_format import is_frame, is_series
from grader.protocol.serialize import SparseArray

RTOL = 1e-3
ERROR_MULTIPLIER = 16
"""Other correct code may have this many times the rounding error that was measured in the solution."""
MAX_ERROR_ALLOWANCE = 0.1
"""Relative to the largest expected value, or to 1. An observation that needs more is ill-conditioned."""
MIN_ATOL = 1e-6
ZERO_ATOL = 1e-5
MAX_COUNT_DEVIATION = 0.4
MAX_FLOAT32_INTEGER = 2**24


def compare_elements(
    actual: NDArray[Any], expected: NDArray[Any], rtol: float | None, atol: float | None, errors: Any
) -> NDArray[np.bool_]:
    """Return, for each element, whether `actual` is within the tolerance of `expected`.

    `errors` is the matching part of `measure_rounding_errors`, or None. NaN and infinity agree only with themselves.
    """
    is_default = rtol is None and atol is None
    is_integer = expected.dtype.kind in "biu"
    if is_default and is_integer and actual.dtype.kind in "biu":
        return np.asarray(actual == expected)
    if np.array_equal(actual, expected):
        return np.ones(expected.shape, bool)
    with np.errstate(all="ignore"):
        expected = expected.astype(np.result_type(expected, np.float32))
        magnitudes = np.where(np.isfinite(expected), np.abs(expected), 0)
        allowance = _compute_error_allowance(errors, magnitudes)
        rtol = RTOL if rtol is None else rtol
        if atol is None:
            absolute = np.maximum(allowance, _compute_min_atol(magnitudes, allowance) * min(rtol / RTOL, 1))
        else:
            absolute = np.asarray(atol)
        tolerance = rtol * magnitudes + absolute
        if is_default and (is_integer or _are_counts(magnitudes)):
            tolerance = np.minimum(tolerance, MAX_COUNT_DEVIATION + allowance)
        is_close = (np.abs(actual - expected) <= tolerance) | (actual == expected)
        if is_default and is_integer:  # float32 cannot hold a large count exactly
            is_close |= actual == expected.astype(np.float32)
        return np.asarray(is_close | (np.isnan(actual) & np.isnan(expected)))


def measure_rounding_errors(expected: Any, samples: Sequence[Any]) -> Any:
    """Return a value with the structure of `expected` that holds, for each float, its largest deviation in `samples`.

    `samples` are observations of the solution under rounding noise. A part without floats is None. A table becomes a
    list of columns.
    """
    samples = [sample for sample in samples if type(sample) is type(expected)]
    if is_frame(expected):
        columns = [[column for _, column in table.items()] for table in (expected, *samples)]
        return measure_rounding_errors(columns[0], columns[1:])
    if is_series(expected):
        return measure_rounding_errors(expected.to_numpy(), [sample.to_numpy() for sample in samples])
    if isinstance(expected, SparseArray):
        entries = [sample.values for sample in samples if np.array_equal(sample.flat_indices, expected.flat_indices)]
        return measure_rounding_errors(expected.values, entries)
    if isinstance(expected, dict):
        return {
            key: measure_rounding_errors(item, [sample.get(key) for sample in samples])
            for key, item in expected.items()
        }
    if isinstance(expected, list | tuple):
        samples = [sample for sample in samples if len(sample) == len(expected)]
        return [measure_rounding_errors(item, others) for item, *others in zip(expected, *samples, strict=True)]
    if isinstance(expected, float | complex):
        return max((abs(sample - expected) for sample in samples), default=0.0)
    if isinstance(expected, np.ndarray) and expected.dtype.kind in "fc":
        errors = np.zeros(expected.shape, np.float32)
        with np.errstate(all="ignore"):
            for sample in samples:
                if sample.shape == expected.shape and sample.dtype == expected.dtype:
                    errors = np.fmax(errors, np.abs(sample - expected))
        return errors
    return None


def select_errors(errors: Any, key: Any) -> Any:
    """Return the part of `errors` under the index or dictionary key `key`, or None if it has none."""
    try:
        return errors[key]
    except (LookupError, TypeError):
        return None


def _compute_error_allowance(errors: Any, magnitudes: NDArray[Any]) -> NDArray[Any]:
    """Return the allowance for the measured `errors`. It is 0 if they belong to a value of another shape."""
    try:
        measured = np.asarray(errors, float).reshape(magnitudes.shape)
    except (TypeError, ValueError):
        return np.zeros(())
    limit = MAX_ERROR_ALLOWANCE * magnitudes.max(initial=1)
    return np.asarray(np.minimum(ERROR_MULTIPLIER * np.nan_to_num(measured), limit))


def _compute_min_atol(magnitudes: NDArray[Any], allowance: NDArray[Any]) -> NDArray[Any]:
    """Return the tolerance that covers errors which the solution does not have, such as that of `1 - sigmoid(x)`."""
    is_zero = magnitudes <= allowance
    scale = 1 if is_zero.all() else min(float(magnitudes[~is_zero].max()), 1)
    return np.where(is_zero, ZERO_ATOL * scale, MIN_ATOL * scale)


def _are_counts(magnitudes: NDArray[Any]) -> bool:
    """Return whether all are whole numbers, in the range in which float32 also has other values."""
    return bool((magnitudes == magnitudes.round()).all() and magnitudes.max(initial=0) < MAX_FLOAT32_INTEGER)
