"""Format observed values as short strings."""

from fractions import Fraction
from itertools import islice
from typing import Any

import numpy as np

from grader.protocol.serialize import NamedValue, SparseArray, UnsupportedValue, is_instance

MAX_SHOWN_ITEMS = 12
MAX_SHOWN_CHARACTERS = 400


def is_frame(value: object) -> bool:
    return is_instance(value, "pandas", "DataFrame")


def is_series(value: object) -> bool:
    return is_instance(value, "pandas", "Series")


def show(value: Any, digits: int = 4) -> str:
    """Format `value` for a message, with `digits` significant digits. Long values are truncated.

    A float of magnitude 1000 or more gets at least 7 digits. Set members and dict keys ignore `digits`.
    """

    def join_items(items: Any) -> str:
        item_texts = [show(item, digits) for item in islice(items, MAX_SHOWN_ITEMS)]
        return ", ".join([*item_texts, "..."] if len(items) > MAX_SHOWN_ITEMS else item_texts)

    match value:
        case float() | np.floating():
            return f"{value:.{digits}g}" if 0 < abs(float(value)) < 1000 else f"{value + 0.0:.{max(digits, 7)}g}"
        case complex() | np.complexfloating():
            return f"{value:.{digits}g}"
        case int() | Fraction() if max(abs(value.numerator), value.denominator).bit_length() > 3 * MAX_SHOWN_CHARACTERS:
            return "a number too long to show"
        case dict():
            entries = [f"{show(key)} {show(item, digits)}" for key, item in islice(value.items(), MAX_SHOWN_ITEMS)]
            return " and ".join(entries) or "{}"
        case set() | frozenset():
            return f"{{{join_items(sorted(map(show, islice(value, 100))))}}}"
        case np.ndarray() if value.ndim > 1 and value.size > MAX_SHOWN_ITEMS**2:
            return f"an array of shape {list(value.shape)}"
        case list() | tuple() | np.ndarray():
            return f"[{join_items(value)}]"
        case SparseArray():
            return f"a sparse matrix of shape {list(value.shape)}"
        case NamedValue():
            return value.name[:MAX_SHOWN_CHARACTERS]
        case UnsupportedValue():
            return f"a {value.kind[:MAX_SHOWN_CHARACTERS]}"
        case str() | bytes():
            return str(value[:MAX_SHOWN_CHARACTERS]).encode(errors="replace").decode() or '""'
    if is_frame(value) or is_series(value):
        return f"a {type(value).__name__} of shape {list(value.shape)}"
    return str(value)[:MAX_SHOWN_CHARACTERS]


def format_differing_values(actual: Any, expected: Any) -> tuple[str, str]:
    """Format `actual` and `expected` with enough precision or context to make their difference visible."""
    if (
        type(actual) is type(expected)
        and isinstance(actual, str | bytes)
        and max(len(actual), len(expected)) > MAX_SHOWN_CHARACTERS // 4
    ):
        pairs = enumerate(zip(actual, expected, strict=False))
        mismatch_indices = (index for index, (left, right) in pairs if left != right)
        prefix_length = next(mismatch_indices, min(len(actual), len(expected)))
        start = max(prefix_length - 20, 0)
        return repr(
            actual[start : prefix_length + 40]
        ), f"{expected[start : prefix_length + 40]!r} (from character {start})"
    if isinstance(actual, str) and isinstance(expected, str) and actual.split() == expected.split():
        return repr(actual), repr(expected)
    for digits in 4, 8, 17:
        if show(actual, digits) != show(expected, digits):
            return show(actual, digits), show(expected, digits)
    return f"{show(actual)} ({_get_type_name(actual)})", f"{show(expected)} ({_get_type_name(expected)})"


def _get_type_name(value: Any) -> str:
    if isinstance(value, str):
        return "text"
    return value.kind if isinstance(value, NamedValue) else type(value).__name__
