"""Convert an observation to the list form that judges read, or the summary that the gradebook stores."""

import hashlib
import math
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from grader.judging.value_format import is_frame, is_series, show
from grader.protocol.serialize import INPUT_KEY, PRIMITIVE_TYPES, SparseArray, UnsupportedValue

MAX_VERBATIM_LENGTH = 4096  # array elements or string characters
SUMMARY_BLOCK_COUNT = 256


def iter_leaves(value: Any) -> Iterator[Any]:
    """Yield every non-container value nested in `value`, including keys and labels. A numeric array is one leaf."""
    if is_frame(value) or is_series(value):
        value = [value.to_numpy(), *(axis.to_numpy() for axis in value.axes)]
    if isinstance(value, dict):
        value = [*value, *value.values()]
    if isinstance(value, np.ndarray) and value.dtype.kind == "O":
        value = list(value.flat)
    if isinstance(value, list | tuple | frozenset):
        for item in value:
            yield from iter_leaves(item)
    else:
        yield value


def find_unsupported_type(value: Any) -> str | None:
    """Return the name of the first type nested in `value` that cannot be compared, or None."""
    return next((leaf.kind for leaf in iter_leaves(value) if isinstance(leaf, UnsupportedValue)), None)


def convert_to_lists(value: Any) -> Any:
    """Return `value` with arrays and tuples as lists and keys as strings, so that `==` and `if` work on any part."""
    if isinstance(value, dict):
        return {key if isinstance(key, str) else show(key, 17): convert_to_lists(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(value) if _has_only_primitives(value) else [convert_to_lists(item) for item in value]
    return value.tolist() if isinstance(value, np.ndarray) else value


def count_array_elements(value: Any) -> int:
    """Return the number of array elements that `convert_to_lists(value)` would convert."""
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return 0 if _has_only_primitives(value) else sum(map(count_array_elements, value))
    return math.prod(max(length, 1) for length in value.shape) if isinstance(value, np.ndarray) else 0


def _has_only_primitives(items: Sequence[Any]) -> bool:
    return PRIMITIVE_TYPES.issuperset(map(type, items))


def get_structure_key(summary: Any) -> Hashable:
    """Return the hashable structure of `summary`, without numbers and inputs. Summaries that agree have equal keys."""
    if isinstance(summary, dict):
        return frozenset((key, get_structure_key(item)) for key, item in summary.items() if key != INPUT_KEY)
    if isinstance(summary, list):
        return tuple(map(get_structure_key, summary))
    return summary if isinstance(summary, str) else None


def summarize_observation(value: Any) -> Any:
    """Return a compact JSON-compatible summary of `value`. Observations that agree have summaries that agree.

    It is lossy: bytes and long strings become hashes, and large numeric arrays become sums over blocks.
    """
    if is_frame(value) or is_series(value):
        columns = [column for _, column in value.items()] if is_frame(value) else [value]
        value = [part.to_numpy() for part in (*value.axes, *columns)]
    match value:
        case None | bool():
            return value
        case int() if value.bit_length() < 64:
            return value
        case float():
            return value if math.isfinite(value) else str(value)
        case complex():
            return summarize_observation([value.real, value.imag])
        case str() | bytes() if len(value) > MAX_VERBATIM_LENGTH or isinstance(value, bytes):
            return hashlib.sha256(ascii(value).encode()).hexdigest()
        case str():
            return value.encode(errors="replace").decode()
        case dict():
            return {show(key, 17): summarize_observation(item) for key, item in value.items()}
        case set() | frozenset():
            return summarize_observation(sorted(show(item, 3) for item in value))
        case SparseArray():
            return summarize_observation([value.shape, value.flat_indices, value.values])
        case np.ndarray() if value.size > MAX_VERBATIM_LENGTH and value.dtype.kind in "biufc":
            with np.errstate(all="ignore"):
                sums = [
                    (block.sum(), abs(block * 1.0).sum())
                    for block in np.array_split(value.ravel(), SUMMARY_BLOCK_COUNT)
                ]
            return summarize_observation({"shape": value.shape, "sums": np.array(sums)})
        case np.ndarray():
            return (
                summarize_observation(value.tolist())
                if value.size <= MAX_VERBATIM_LENGTH
                else summarize_observation(repr(value.tolist()))
            )
        case list() | tuple():
            return [summarize_observation(item) for item in value]
        case np.generic():
            return show(value, 17) if isinstance(value.item(), np.generic) else summarize_observation(value.item())
    return show(value)
