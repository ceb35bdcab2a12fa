"""Decodes the output of `serialize.pack` into an observation. All input is untrusted."""

import math
import sys
from fractions import Fraction
from typing import Any

import numpy as np
from msgspec import msgpack
from numpy.typing import NDArray

from grader.protocol.messages import LENGTH_HEADER, MAX_ARRAY_BYTES, MAX_TREE_BYTES
from grader.protocol.serialize import (
    DTYPE_PATTERN,
    MAX_DEPTH,
    PRIMITIVE_TYPES,
    TOO_LARGE_MESSAGE,
    NamedValue,
    SparseArray,
    UnsupportedValue,
)

MAX_INTEGER_BYTES = 1 << 16


def unpack(data: bytes) -> Any:
    """Decode `data` into a value of bounded size and depth. Raises ValueError, and nothing else, for invalid `data`.

    Sets become frozensets, and arrays are read-only views of `data`.
    """
    tree_size = int.from_bytes(data[: LENGTH_HEADER.size])
    if tree_size > MAX_TREE_BYTES:
        raise ValueError(TOO_LARGE_MESSAGE)
    body = memoryview(data)[LENGTH_HEADER.size :]
    try:
        return _Unpacker(body[tree_size:]).decode_node(msgpack.decode(body[:tree_size]), 0)
    except (TypeError, ArithmeticError, LookupError, RecursionError, NotImplementedError) as error:
        raise ValueError(f"not a packed value: {error}") from None


class _Unpacker:
    """Decodes a tree of nodes, and consumes the contents of its arrays from `buffers`."""

    def __init__(self, buffers: memoryview) -> None:
        self._buffers = buffers

    def decode_node(self, node: Any, depth: int) -> Any:
        """Return the value of `node`, which is nested `depth` levels deep."""
        if type(node) in PRIMITIVE_TYPES:
            return node
        if depth > MAX_DEPTH + 1:
            raise ValueError(f"node depth {depth} exceeds the limit of {MAX_DEPTH + 1}")

        def decode_child(child: Any) -> Any:
            return self.decode_node(child, depth + 1)

        match node:
            case ["list", *items]:
                return items if set(map(type, items)) <= PRIMITIVE_TYPES else list(map(decode_child, items))
            case ["tuple", *items]:
                return tuple(map(decode_child, items))
            case ["set", *items]:
                return frozenset(map(decode_child, items))
            case ["dict", *pairs]:
                return {decode_child(key): decode_child(item) for key, item in pairs}
            case ["key", key]:
                return _make_hashable(decode_child(key))
            case ["array", str(dtype), list(shape), int(size)] if DTYPE_PATTERN.fullmatch(dtype):
                return self._read_array(np.dtype(dtype), shape, size)
            case ["integer", bytes(content)] if len(content) <= MAX_INTEGER_BYTES:
                return int.from_bytes(content, signed=True)
            case ["complex", float(real), float(imaginary)]:
                return complex(real, imaginary)
            case ["fraction", numerator, denominator]:
                return Fraction(decode_child(numerator), decode_child(denominator))
            case ["text", int(size)]:
                return str(self._read_buffer(size), "utf-8")
            case ["bytes", int(size)]:
                return bytes(self._read_buffer(size))
            case ["label", str(kind), str(name)]:
                return NamedValue(kind, name)
            case ["opaque", str(kind)]:
                return UnsupportedValue(kind)
            case ["sparse", [*shape], flat_indices, values] if all(type(size) is int and size >= 0 for size in shape):
                return _validate_sparse_array(
                    SparseArray(tuple(shape), decode_child(flat_indices), decode_child(values))
                )
            case ["series", cells, index]:
                return _build_dataframe([decode_child(cells)], decode_child(index), [0])[0].rename(None)
            case ["frame", list(columns), index, names]:
                return _build_dataframe(list(map(decode_child, columns)), decode_child(index), decode_child(names))
        raise ValueError("node has an unknown tag or invalid fields")

    def _read_array(self, dtype: np.dtype[Any], shape: list[int], size: int) -> NDArray[Any]:
        if (
            not shape or math.prod(max(length, 1) for length in shape) > MAX_ARRAY_BYTES
        ):  # even an empty array is iterated
            raise ValueError(f"array shape is empty or has more than {MAX_ARRAY_BYTES} elements")
        content = self._read_buffer(size)
        if dtype.kind == "U" and np.frombuffer(content, "<u4").max(initial=0) > sys.maxunicode:
            raise ValueError("string array contains a code point outside the Unicode range")
        return np.frombuffer(content, dtype).reshape(shape)

    def _read_buffer(self, size: int) -> memoryview:
        """Consume and return the next `size` bytes of the buffers. Raises ValueError if fewer remain."""
        if not 0 <= size <= len(self._buffers):
            raise ValueError(f"buffer size {size} is not within the {len(self._buffers)} bytes remaining")
        content = self._buffers[:size]
        self._buffers = self._buffers[size:]
        return content


def _make_hashable(value: Any) -> Any:
    """Convert the arrays, dicts and lists in `value` to tuples, recursively."""
    if isinstance(value, np.ndarray):
        value = value.tolist()
    if isinstance(value, dict):
        value = list(value.items())
    return tuple(map(_make_hashable, value)) if isinstance(value, list | tuple) else value


def _validate_sparse_array(matrix: SparseArray) -> SparseArray:
    """Return `matrix`. Raises ValueError unless it has one numeric value per index, and ascending indices in range."""
    flat_indices = matrix.flat_indices
    values = matrix.values
    are_arrays = isinstance(flat_indices, np.ndarray) and isinstance(values, np.ndarray)
    if not (
        are_arrays
        and flat_indices.dtype.kind == "i"
        and values.dtype.kind in "biufc"
        and values.shape == (flat_indices.size,)
    ):
        raise ValueError("sparse indices and values must be integer and numeric arrays of equal length")
    if flat_indices.ndim != 1 or (np.diff(flat_indices, prepend=-1, append=math.prod(matrix.shape)) <= 0).any():
        raise ValueError("sparse indices must be one-dimensional, strictly ascending and within the shape")
    return matrix


def _build_dataframe(columns: list[Any], index: Any, column_names: Any) -> Any:
    import pandas as pd

    if not all(isinstance(sequence, list | np.ndarray) for sequence in (*columns, index, column_names)):
        raise ValueError("columns, index and column_names must be lists or arrays")
    frame = pd.DataFrame(
        {column_index: pd.Series(cells) for column_index, cells in enumerate(columns)}, index=range(len(index))
    )
    frame.index = pd.Index(index, tupleize_cols=False)
    frame.columns = pd.Index(column_names, tupleize_cols=False)
    return frame
