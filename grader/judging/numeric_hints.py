"""Describe a numeric relation between actual and expected values that holds in every case of a check."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from grader.judging.compare import to_numeric_array
from grader.judging.normalize import iter_leaves
from grader.judging.value_format import show
from grader.protocol.serialize import INPUT_KEY

FACTOR_DESCRIPTIONS = {
    -1: "has the opposite sign",
    2: "is twice the right value",
    0.5: "is half of the right value",
    100: "is 100 times the right value",
}
Case = tuple[NDArray[Any], NDArray[Any], int]
"""The actual values, the expected values, and the batch size (0 if unknown)."""


def describe_relation(actual: Any, expected: Any) -> str:
    """Return a sentence on how the first differing part of `actual` relates to `expected`, or "" if none applies.

    The sentence starts with a space, so that it can be appended to a message.
    """
    cases_by_key: dict[Any, list[Case]] = {}
    for key, case in _iter_cases(actual, expected, None, 0):
        cases_by_key.setdefault(key, []).append(case)
    with np.errstate(all="ignore"):
        differing = (
            cases
            for cases in cases_by_key.values()
            if not all(_are_close(actual_values, expected_values) for actual_values, expected_values, _ in cases)
        )
        description = _find_relation(next(differing, []))
    return f" It {description}." if description else ""


def is_featureless(observation: Any) -> bool:
    """Return True if the outputs in `observation` are float zeros, or at least 4 numbers that are all equal.

    Many mistakes give such a result, so it identifies none.
    """
    if isinstance(observation, dict):
        observation = _list_outputs(observation)
    elif isinstance(observation, list):
        observation = [_list_outputs(item) if isinstance(item, dict) else item for item in observation]
    arrays = [np.ravel(leaf) for leaf in iter_leaves(observation)]
    if not arrays or any(array.dtype.kind not in "biuf" for array in arrays):
        return False
    numbers = np.concatenate(arrays)
    is_significant = numbers.size >= 4 or (numbers.dtype.kind == "f" and not numbers.any())
    return bool(is_significant and numbers.size and (numbers == numbers[0]).all())


def _list_outputs(observation: dict[Any, Any]) -> list[Any]:
    """Return the values of `observation`, except that of its `input` key."""
    return [value for key, value in observation.items() if key != INPUT_KEY]


def _iter_cases(actual: Any, expected: Any, key: Any, batch_size: int) -> Iterator[tuple[Any, Case]]:
    """Yield each pair of corresponding numeric parts, with the key by which cases are grouped."""
    if isinstance(expected, dict) and isinstance(actual, dict):
        sequences = _list_sequences(expected.get(INPUT_KEY)) or _list_sequences(expected)
        lengths = [len(sequence) for sequence in sequences]
        for name in expected:
            if name != INPUT_KEY and name in actual:
                yield from _iter_cases(actual[name], expected[name], name, next(iter(lengths), batch_size))
    elif (actual_values := _to_float_array(actual)) is not None and (
        expected_values := _to_float_array(expected)
    ) is not None:
        yield key, (actual_values, expected_values, batch_size)
    elif isinstance(expected, list | tuple) and isinstance(actual, list | tuple) and len(actual) == len(expected):
        for index, pair in enumerate(zip(actual, expected, strict=True)):
            yield from _iter_cases(*pair, (key, index) if isinstance(expected, tuple) else key, batch_size)


def _to_float_array(value: Any) -> NDArray[Any] | None:
    """Return `value` as a float array, or None if it does not consist of real numbers."""
    if isinstance(value, np.ndarray):
        return value * 1.0 if value.dtype.kind in "iuf" else None
    array = to_numeric_array([value])
    return np.asarray(array[0] * 1.0) if array is not None and array.dtype.kind in "iuf" else None


def _list_sequences(value: Any) -> list[Any]:
    """Return the lists and arrays among the values of a dictionary, or `[value]` if it is itself one."""
    candidates = value.values() if isinstance(value, dict) else [value]
    return [candidate for candidate in candidates if isinstance(candidate, list | np.ndarray)]


def _find_relation(cases: list[Case]) -> str:
    """Return a phrase for the first known relation that holds in all `cases`, or ""."""

    def holds_for_all_cases(transform: Any) -> bool:
        return all(
            _are_close(actual_values, transform(expected_values, batch_size))
            for actual_values, expected_values, batch_size in cases
        )

    if not any(actual_values.any() and expected_values.any() for actual_values, expected_values, _ in cases):
        return ""
    if all(expected_values.ndim >= 2 for _, expected_values, _ in cases) and holds_for_all_cases(
        lambda expected_values, _: expected_values.swapaxes(-1, -2)
    ):
        return "is transposed"
    if any(actual_values.shape != expected_values.shape for actual_values, expected_values, _ in cases):
        return ""
    actual_values, expected_values = (np.concatenate([np.ravel(case[side]) for case in cases]) for side in (0, 1))
    factor = actual_values[abs(expected_values).argmax()] / expected_values[abs(expected_values).argmax()]
    for common_factor, description in FACTOR_DESCRIPTIONS.items():
        if _are_close(actual_values, expected_values * common_factor):
            return description
    if all(batch_size > 1 for *_, batch_size in cases) and holds_for_all_cases(
        lambda expected_values, batch_size: expected_values * batch_size
    ):
        return "is the right value multiplied by the batch size"
    if all(batch_size > 1 for *_, batch_size in cases) and holds_for_all_cases(
        lambda expected_values, batch_size: expected_values / batch_size
    ):
        return "is the right value divided by the batch size"
    if len(np.unique(expected_values[expected_values != 0])) < 2:  # any one number is some multiple of another
        return ""
    if _are_close(actual_values, expected_values * factor):
        return f"is always {show(factor.item())} times the right value"
    if _are_close(actual_values, 1 - expected_values):
        return "is one minus the right value"
    offsets = actual_values - expected_values
    if _are_close(offsets, offsets[0] + 0 * actual_values):
        return f"is always off by {show(offsets[0].item())}"
    return ""


def _are_close(actual: NDArray[Any], expected: NDArray[Any]) -> bool:
    """Return whether the shapes match and the values agree within a fixed rtol of 1e-3, not the check's tolerance."""
    return actual.shape == expected.shape and bool(
        np.allclose(actual, expected, 1e-3, 1e-6 * np.abs(expected).max(initial=0))
    )
