"""Compare two observations, and locate their first difference."""

from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction
from typing import Any

import numpy as np
from msgspec import Struct, field
from msgspec.structs import replace
from numpy.typing import NDArray

from grader.judging.tolerance import compare_elements, select_errors
from grader.judging.value_format import MAX_SHOWN_ITEMS, format_differing_values, is_frame, is_series
from grader.judging.value_format import show as show
from grader.protocol.serialize import INPUT_KEY, PRIMITIVE_TYPES, SparseArray, UnsupportedValue

NUMBER_TYPES = bool | int | float | complex | Fraction | np.number | np.bool_
SEQUENCE_TYPES = list, tuple, np.ndarray


class ComparisonOptions(Struct, frozen=True):
    """The options for comparing one check's observations."""

    rtol: float | None = None
    atol: float | None = None  # by default it follows the solution's rounding error
    # True if the outermost `input` key comes from the check, and so is displayed and not compared.
    describes_input: bool = field(default=True, name="describes")
    errors: Any = None  # `measure_rounding_errors` of the expected value

    def select(self, key: object) -> "ComparisonOptions":
        """Return the options for the part of the expected value under the index or dictionary key `key`."""
        return self if self.errors is None else replace(self, errors=select_errors(self.errors, key))


class KeyPath(Struct, frozen=True):
    """The location of a value inside a nested observation."""

    path: str = ""  # such as `gradient[3, 0]`
    input_value: Any = None  # the value of the enclosing dictionary's `input` key

    def append_index(self, *index: object) -> "KeyPath":
        """Return a new KeyPath that ends with the subscript `index`. An empty path is first named "result"."""
        return replace(self, path=f"{self.path or 'result'}[{', '.join(map(show, index))}]")

    def append_key(self, key: object) -> "KeyPath":
        """Return a new KeyPath that ends with the dictionary key `key`. A first string key gets no brackets."""
        if isinstance(key, str):
            return replace(self, path=f"{self.path}[{show(key)!r}]" if self.path else show(key))
        return self.append_index(key)


class Difference(Struct, frozen=True):
    """A mismatch between `actual` and `expected` at `key_path`. `str()` gives the message for the student."""

    key_path: KeyPath
    actual: Any
    expected: Any
    suffix: str = ""

    def __str__(self) -> str:
        actual_text, expected_text = format_differing_values(self.actual, self.expected)
        detail = f"{self.key_path.path} {expected_text}, got {actual_text}{self.suffix}.".lstrip()
        input_text = "" if self.key_path.input_value is None else show(self.key_path.input_value)
        return f"For {input_text}: expected {detail}" if input_text else f"Expected {detail}"


DEFAULT_COMPARISON = ComparisonOptions()


def agree(actual: Any, expected: Any, how: ComparisonOptions = DEFAULT_COMPARISON) -> bool:
    """Return True if `actual` equals `expected` within the tolerances of the options `how`."""
    return find_difference(actual, expected, how) is None


def find_difference(actual: Any, expected: Any, options: ComparisonOptions = DEFAULT_COMPARISON) -> Difference | None:
    """Return the first difference between `actual` and `expected` under `options`, or None if they agree."""
    if _are_identical(actual, expected):
        return None
    return next(_iter_differences(actual, expected, options, KeyPath()), None)


def _are_identical(actual: Any, expected: Any) -> bool:
    """Return True if both are equal built-in values of the same types. This is the fast path for the common case."""
    expected_type = type(expected)
    if type(actual) is not expected_type:
        return False
    if expected_type is dict:
        return actual.keys() == expected.keys() and all(_are_identical(actual[key], expected[key]) for key in expected)
    if expected_type is list or expected_type is tuple:
        return len(actual) == len(expected) and all(map(_are_identical, actual, expected))
    return expected_type in PRIMITIVE_TYPES and bool(actual == expected)


def _iter_differences(
    actual: Any, expected: Any, options: ComparisonOptions, key_path: KeyPath
) -> Iterator[Difference]:
    """Yield the differences between `actual` and `expected`, dispatching on their types."""
    if isinstance(expected, dict) and isinstance(actual, dict):
        yield from _diff_dictionaries(actual, expected, options, key_path)
    elif isinstance(expected, set | frozenset) and isinstance(actual, set | frozenset):
        yield from _diff_sets(actual, expected, options, key_path)
    elif any(is_frame(value) or is_series(value) for value in (actual, expected)):
        yield from _diff_tables(actual, expected, options, key_path)
    elif isinstance(expected, SparseArray) or isinstance(actual, SparseArray):
        yield from _diff_sparse(actual, expected, options, key_path)
    elif isinstance(expected, SEQUENCE_TYPES) and isinstance(actual, SEQUENCE_TYPES):
        yield from _diff_sequences(actual, expected, options, key_path)
    elif not _are_scalars_equal(actual, expected, options):
        yield Difference(key_path, actual, expected)


def _diff_dictionaries(
    actual: dict[Any, Any], expected: dict[Any, Any], options: ComparisonOptions, key_path: KeyPath
) -> Iterator[Difference]:
    """Yield missing keys, extra keys and differing values.

    With `options.describes_input`, the `input` key is not compared, and instead labels the differences.
    """
    keys = list(expected | actual)
    if options.describes_input and INPUT_KEY in expected:
        keys.remove(INPUT_KEY)
        options = replace(options, describes_input=False)
        key_path = KeyPath(input_value=expected[INPUT_KEY])
    for key in keys:
        if key not in actual:
            yield Difference(key_path.append_key(key), "no such key", expected[key])
        elif key not in expected:
            yield Difference(key_path.append_key(key), actual[key], "to be absent")
        elif not _are_identical(actual[key], expected[key]):
            yield from _iter_differences(actual[key], expected[key], options.select(key), key_path.append_key(key))


def _diff_sets(actual: Any, expected: Any, options: ComparisonOptions, key_path: KeyPath) -> Iterator[Difference]:
    """Yield one difference unless the extra items match the missing items within the tolerance."""
    extra = _sort_set_items(actual - expected)
    missing = _sort_set_items(expected - actual)
    if any(isinstance(item, UnsupportedValue) for item in actual):
        yield Difference(key_path, actual, expected)
    elif len(extra) != len(missing) or not all(agree(*pair, options) for pair in zip(extra, missing, strict=True)):
        clauses = [f"{verb} {show(items)}" for verb, items in (("lacks", missing), ("also has", extra)) if items]
        yield Difference(key_path, actual, expected, f", which {' and '.join(clauses)}")


def _sort_set_items(items: Any) -> list[Any]:
    """Return `items` sorted in an order that rounding errors do not change."""

    def get_sort_key(item: Any) -> tuple[Any, ...]:
        if isinstance(item, tuple | frozenset):
            return 2, [get_sort_key(member) for member in (item if isinstance(item, tuple) else _sort_set_items(item))]
        if isinstance(item, int | float | complex | Fraction) and item == item:
            return 0, item.real, item.imag
        return 1, show(item)

    return sorted(items, key=get_sort_key)


def _diff_sequences(actual: Any, expected: Any, options: ComparisonOptions, key_path: KeyPath) -> Iterator[Difference]:
    """Yield the differences in shape, length or elements between two lists, tuples or arrays.

    For numeric lists and arrays, yield only the first mismatch, with the mismatch count.
    """
    actual_values = to_numeric_array(actual)
    expected_values = to_numeric_array(expected)
    both_are_arrays = isinstance(actual, np.ndarray) and isinstance(expected, np.ndarray)
    if len(actual) == len(expected) == 0 and not both_are_arrays:
        return
    if actual_values is not None and expected_values is not None and actual_values.shape != expected_values.shape:
        is_short_list = isinstance(expected, list | tuple) and all(
            array.ndim == 1 and array.size <= MAX_SHOWN_ITEMS for array in (actual_values, expected_values)
        )
        if is_short_list:
            yield Difference(key_path, actual, expected)
        else:
            yield _build_shape_difference(key_path, actual_values.shape, expected_values.shape)
    elif actual_values is not None and expected_values is not None and not isinstance(expected, tuple):
        # A tuple's items are unrelated, so they are compared one by one below instead.
        if (mismatches := ~_compare_arrays(actual_values, expected_values, options)).any():
            mismatch_index = np.unravel_index(mismatches.argmax(), mismatches.shape)
            yield Difference(
                key_path.append_index(*mismatch_index),
                actual_values[mismatch_index],
                expected_values[mismatch_index],
                _format_mismatch_count(mismatches),
            )
    elif len(actual) != len(expected):
        is_truncated = max(len(actual), len(expected)) > MAX_SHOWN_ITEMS
        suffix = f", of length {len(actual)} and not {len(expected)}" if is_truncated else ""
        yield Difference(key_path, actual, expected, suffix)
    else:
        for index, pair in enumerate(zip(actual, expected, strict=True)):
            if not _are_identical(*pair):
                yield from _iter_differences(*pair, options.select(index), key_path.append_index(index))


def to_numeric_array(values: Any) -> NDArray[Any] | None:
    """Return `values` as an array if they are numbers in rows of equal length, otherwise None.

    A list of arrays is not stacked, so that each array keeps its own tolerance.
    """
    if isinstance(values, np.ndarray):
        return values if values.dtype.kind in "biufc" else None
    level_items = [values]
    while level_items and all(isinstance(row, list) or row is values for row in level_items):
        level_items = [item for row in level_items for item in row]
    item_types = set(map(type, level_items))
    if all(issubclass(item_type, NUMBER_TYPES) for item_type in item_types):
        with suppress(ValueError, OverflowError):
            array = np.array(values)
            # Integers that overflow NumPy's integer types would be rounded.
            return None if array.dtype.kind == "O" or (item_types == {int} and array.dtype.kind == "f") else array
    return None


def _diff_sparse(actual: Any, expected: Any, options: ComparisonOptions, key_path: KeyPath) -> Iterator[Difference]:
    """Yield the first difference between two matrices, at least one of them sparse, without densifying either."""
    actual_sparse = _to_sparse(actual)
    expected_sparse = _to_sparse(expected)
    if actual_sparse is None or expected_sparse is None:
        yield Difference(key_path, actual, expected)
    elif actual_sparse.shape != expected_sparse.shape:
        yield _build_shape_difference(key_path, actual_sparse.shape, expected_sparse.shape)
    else:
        union_indices = np.union1d(actual_sparse.flat_indices, expected_sparse.flat_indices)
        actual_values = np.zeros(len(union_indices), actual_sparse.values.dtype)
        actual_values[union_indices.searchsorted(actual_sparse.flat_indices)] = actual_sparse.values
        expected_values = np.zeros(len(union_indices), expected_sparse.values.dtype)
        expected_values[union_indices.searchsorted(expected_sparse.flat_indices)] = expected_sparse.values
        errors = np.zeros(len(union_indices))
        if isinstance(options.errors, np.ndarray) and options.errors.shape == expected_sparse.flat_indices.shape:
            errors[union_indices.searchsorted(expected_sparse.flat_indices)] = options.errors
        if (mismatches := ~_compare_arrays(actual_values, expected_values, replace(options, errors=errors))).any():
            offset = mismatches.argmax()
            index = np.unravel_index(union_indices[offset], actual_sparse.shape)
            yield Difference(key_path.append_index(*index), actual_values[offset], expected_values[offset])


def _to_sparse(value: Any) -> SparseArray | None:
    """Return `value` in sparse form, or None if it is not a numeric array."""
    if isinstance(value, SparseArray):
        return value
    dense = to_numeric_array(value) if isinstance(value, SEQUENCE_TYPES) else None
    return None if dense is None else SparseArray(dense.shape, np.flatnonzero(dense), dense[dense != 0])


def _diff_tables(actual: Any, expected: Any, options: ComparisonOptions, key_path: KeyPath) -> Iterator[Difference]:
    """Yield the differences between two values, at least one of them a DataFrame or Series.

    Labels and their order are compared, as in pandas' `assert_frame_equal`. Axis names and dtypes are not.
    """
    if isinstance(expected, SEQUENCE_TYPES):
        yield from _iter_differences(actual.to_numpy(), expected, options, key_path)
    elif (
        is_series(expected)
        and isinstance(actual, SEQUENCE_TYPES)
        and list(expected.index) == list(range(len(expected)))
    ):
        yield from _iter_differences(actual, expected.to_numpy(), options, key_path)
    elif type(actual) is not type(expected):
        yield Difference(key_path, actual, expected)
    elif actual.shape != expected.shape:
        yield _build_shape_difference(key_path, actual.shape, expected.shape)
    else:
        for axis, actual_labels, expected_labels in zip(("index", "columns"), actual.axes, expected.axes, strict=False):
            axis_path = replace(key_path, path=f"{key_path.path or 'result'}.{axis}")
            yield from _iter_differences(
                actual_labels.to_numpy(), expected_labels.to_numpy(), replace(options, errors=None), axis_path
            )
        if is_series(expected):
            yield from _diff_column(actual, expected, options, key_path, ())
        else:
            for index, (name, column) in enumerate(expected.items()):
                yield from _diff_column(actual.iloc[:, index], column, options.select(index), key_path, (name,))


def _diff_column(
    actual: Any, expected: Any, options: ComparisonOptions, key_path: KeyPath, column_key: tuple[Any, ...]
) -> Iterator[Difference]:
    """Yield the differing cells of two Series. `column_key` holds the DataFrame column's name, or is empty."""
    cell_path = replace(key_path, path=f"{key_path.path or 'result'}.loc")
    actual_values, expected_values = (column.to_numpy() for column in (actual, expected))
    if actual_values.dtype.kind in "biufc" and expected_values.dtype.kind in "biufc":
        candidate_rows = ~_compare_arrays(actual_values, expected_values, options)
    else:
        actual_values, expected_values = actual.tolist(), expected.tolist()
        candidate_rows = ~(actual.isna().to_numpy() & expected.isna().to_numpy())
    for row in np.flatnonzero(candidate_rows):
        if isinstance(actual_values, np.ndarray) or not agree(actual_values[row], expected_values[row], options):
            yield Difference(
                cell_path.append_index(expected.index[row], *column_key), actual_values[row], expected_values[row]
            )


def _are_scalars_equal(actual: Any, expected: Any, options: ComparisonOptions) -> bool:
    """Return True if two leaf values agree. Integers and fractions must be equal unless `options` sets a tolerance."""
    if all(isinstance(value, np.datetime64 | np.timedelta64) for value in (actual, expected)):
        return actual.dtype.kind == expected.dtype.kind and np.array_equal(actual, expected, equal_nan=True)
    if not (isinstance(actual, NUMBER_TYPES) and isinstance(expected, NUMBER_TYPES)):
        has_sequence = isinstance(actual, SEQUENCE_TYPES) or isinstance(expected, SEQUENCE_TYPES)
        return not has_sequence and not isinstance(actual, UnsupportedValue) and bool(actual == expected)
    if all(isinstance(value, int | Fraction | np.integer) for value in (actual, expected)):
        return bool(actual == expected) or (
            _has_explicit_tolerance(options) and _are_numbers_close(actual, expected, options)
        )
    return _are_numbers_close(actual, expected, options)


def _are_numbers_close(actual: Any, expected: Any, options: ComparisonOptions) -> bool:
    """Return True if two numbers agree within the tolerance, and False if either overflows a float."""
    try:
        is_count = isinstance(expected, int | np.integer) and abs(int(expected)) < 2**63
        expected_array = np.array([expected if is_count else complex(expected)])
        return bool(_compare_arrays(np.array([complex(actual)]), expected_array, options)[0])
    except OverflowError:
        return False


def _compare_arrays(actual: NDArray[Any], expected: NDArray[Any], options: ComparisonOptions) -> NDArray[np.bool_]:
    return compare_elements(actual, expected, options.rtol, options.atol, options.errors)


def _has_explicit_tolerance(options: ComparisonOptions) -> bool:
    return options.rtol is not None or options.atol is not None


def _build_shape_difference(key_path: KeyPath, actual: tuple[int, ...], expected: tuple[int, ...]) -> Difference:
    return Difference(key_path, f"shape {list(actual)}", f"{'of ' if key_path.path else ''}shape {list(expected)}")


def _format_mismatch_count(mismatches: NDArray[np.bool_]) -> str:
    return f" ({mismatches.sum()} of {mismatches.size} values differ)" if mismatches.sum() > 1 else ""
