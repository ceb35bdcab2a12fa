"""Serialises observations. `pack` runs in the sandboxed process, and `deserialize.unpack` outside the sandbox.

A packed value is a tree of tagged nodes, followed by the contents of its arrays in the order of the tree.
"""

from __future__ import annotations

import dataclasses
import datetime
import enum
import math
import re
import sys
from collections import deque
from collections.abc import Iterator, Mapping, Set, ValuesView
from decimal import Decimal
from fractions import Fraction
from itertools import islice
from pathlib import PurePath
from types import GeneratorType, SimpleNamespace
from typing import TYPE_CHECKING, Any

from msgspec import Struct, msgpack, structs

from grader.protocol.lazy_numpy import np
from grader.protocol.messages import LENGTH_HEADER, MAX_ARRAY_BYTES, MAX_TREE_BYTES

if TYPE_CHECKING:
    from numpy.typing import NDArray

INPUT_KEY = "input"
"""The key under which a check describes the input that it passed to the student's code."""
MAX_DEPTH = 32
MAX_INLINE_LENGTH = 1000  # a longer list of numbers, or text, is stored in a buffer, like an array
PRIMITIVE_TYPES = {bool, int, float, str, type(None)}
CONTAINER_TYPES = {list, tuple, dict, set, GeneratorType}
DTYPE_PATTERN = re.compile(r"[<|][biufcUSmM][1-9]\d{0,7}(\[\d*[A-Za-z]{1,2}\])?")
TOO_LARGE_MESSAGE = (
    f"the result is too large: the limit is {MAX_ARRAY_BYTES >> 20} MB of arrays, and {MAX_TREE_BYTES >> 20} MB besides"
)


class NamedValue(Struct, frozen=True):
    """A value that is compared by its `kind` and `name`, such as a dtype or a date."""

    kind: str
    name: str


class UnsupportedValue(Struct, frozen=True):
    """A value of a type that cannot be serialised. It never matches another value in a comparison."""

    kind: str


@dataclasses.dataclass(frozen=True, eq=False)
class SparseArray:
    """A sparse array in coordinate format."""

    shape: tuple[int, ...]
    flat_indices: NDArray[Any]  # of the entries, in the flattened matrix; ascending
    values: NDArray[Any]


def pack(value: object) -> bytes:
    """Serialise `value`, consuming any iterators. Raises ValueError if it exceeds the limits on size or depth.

    It is lossy: tensors become arrays, records become dicts, and unknown types are decoded as UnsupportedValue.
    """
    packer = _Packer()
    tree = msgpack.encode(packer.encode_node(value, 0))
    if len(tree) > MAX_TREE_BYTES:
        raise ValueError(TOO_LARGE_MESSAGE)
    return b"".join([LENGTH_HEADER.pack(len(tree)), tree, *packer.buffers])


def is_instance(value: object, module_name: str, *type_names: str) -> bool:
    """Return whether `value` is an instance of one of `type_names` in `module_name`, without importing that module."""
    return module_name in sys.modules and isinstance(
        value, tuple(getattr(sys.modules[module_name], name) for name in type_names)
    )


class _Packer:
    """Converts a value to a tree of nodes, and collects the contents of its arrays in `buffers`.

    The methods that `encode_node` tries in turn return None for a value of a type that they do not handle.
    """

    def __init__(self) -> None:
        self.buffers: list[bytes] = []
        self._remaining_bytes = MAX_ARRAY_BYTES
        self._node_count = 0

    def encode_node(self, value: Any, depth: int) -> Any:
        """Return the node for `value`, which is nested `depth` levels deep."""
        self._node_count += 1
        if depth > MAX_DEPTH:
            raise ValueError(f"the result is nested more than {MAX_DEPTH} deep")
        if self._node_count > MAX_TREE_BYTES:
            raise ValueError(TOO_LARGE_MESSAGE)
        if (
            value is None
            or (value_type := type(value)) in (bool, float)
            or (value_type is int and value.bit_length() < 64)
        ):
            return value
        if value_type is str:
            return self._encode_text(value)
        if value_type in CONTAINER_TYPES:
            return self._encode_container(value, depth + 1)
        if value_type is np.ndarray or (
            is_instance(value, "torch", "Tensor") and not (value.is_nested or value.is_meta)
        ):
            return self._encode_array(value, depth + 1)
        if named_value := _to_named_value(value):
            return ["label", named_value.kind, named_value.name]
        for encode in self._encode_scalar, self._encode_container, self._encode_array, self._encode_pandas:
            if (node := encode(value, depth + 1)) is not None:
                return node
        return ["opaque", value.kind if isinstance(value, UnsupportedValue) else type(value).__name__]

    def _encode_scalar(self, value: Any, depth: int) -> Any:
        match value:
            case np.bool_() | np.integer() | np.floating() | np.complexfloating():
                python_type = {"b": bool, "i": int, "u": int, "f": float, "c": complex}[value.dtype.kind]
                return self.encode_node(python_type(value), depth)
            case int() if value.bit_length() < 64:
                return int(value)
            case int():
                return ["integer", value.to_bytes(value.bit_length() // 8 + 1, signed=True)]
            case float() | Decimal():
                return float(value)
            case complex():
                return ["complex", float(value.real), float(value.imag)]
            case Fraction():
                return [
                    "fraction",
                    self.encode_node(value.numerator, depth),
                    self.encode_node(value.denominator, depth),
                ]
            case str():
                return self._encode_text(value)
            case bytes() | bytearray() | memoryview():
                return ["bytes", self._append_buffer(bytes(value))]
        return None

    def _encode_text(self, value: str) -> Any:
        """Return `value` inline, or as a buffer node if it is long. Lone surrogates become "?"."""
        encoded = value.encode(errors="replace")
        return encoded.decode() if len(encoded) <= MAX_INLINE_LENGTH else ["text", self._append_buffer(encoded)]

    def _encode_container(self, value: Any, depth: int) -> Any:
        """Encode a collection or iterator. Records become dicts, and a long list of floats or ints becomes an array."""
        if type(value) is list and len(value) <= MAX_INLINE_LENGTH and set(map(type, value)) == {float}:
            self._node_count += len(value)
            return ["list", *value]
        if type(value) is dict:  # the isinstance checks below are slow in a new process
            return self._encode_mapping(value, depth)
        if type(value) is GeneratorType or (type(value) is list and len(value) <= MAX_INLINE_LENGTH):
            return ["list", *(self.encode_node(item, depth) for item in islice(value, MAX_TREE_BYTES))]
        if isinstance(value, UnsupportedValue | SparseArray):
            return None
        if isinstance(value, Struct):
            value = structs.asdict(value)
        elif dataclasses.is_dataclass(value) and not isinstance(value, type):
            value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value) if field.compare}
        elif isinstance(value, SimpleNamespace):
            value = vars(value)
        if isinstance(value, Mapping):
            return self._encode_mapping(value, depth)
        if isinstance(value, Set):
            return ["set", *(self._encode_key(item, depth) for item in value)]
        if isinstance(value, list) and len(value) > MAX_INLINE_LENGTH and set(map(type, value)) in ({float}, {int}):
            return self._encode_array(np.array(value), depth)
        if isinstance(value, list | tuple | range | deque | ValuesView | Iterator):
            items = [self.encode_node(item, depth) for item in islice(value, MAX_TREE_BYTES)]
            return ["tuple" if isinstance(value, tuple) else "list", *items]
        return None

    def _encode_mapping(self, value: Mapping[Any, Any], depth: int) -> Any:
        return ["dict", *([self._encode_key(key, depth), self.encode_node(item, depth)] for key, item in value.items())]

    def _encode_key(self, value: Any, depth: int) -> Any:
        """Encode a dict key or set member. Any type but str and int is tagged, since it may decode as unhashable."""
        return (
            ["key", self.encode_node(value, depth)] if type(value) not in (str, int) else self.encode_node(value, depth)
        )

    def _encode_array(self, value: Any, depth: int) -> Any:
        """Encode an array, tensor or sparse matrix. A 0-d one becomes a scalar, and a masked or object one a list."""
        if is_instance(value, "torch", "Tensor"):
            value = _convert_tensor(value)
        elif is_instance(value, "scipy.sparse", "sparray", "spmatrix"):
            entries = value.tocoo(copy=True)
            entries.sum_duplicates()
            value = _build_sparse_array(entries.shape, entries.coords, entries.data)
        if isinstance(value, SparseArray):
            return [
                "sparse",
                list(value.shape),
                self.encode_node(value.flat_indices, depth),
                self.encode_node(value.values, depth),
            ]
        if not isinstance(value, np.ndarray):
            return None
        if value.nbytes > self._remaining_bytes:
            raise ValueError(f"{TOO_LARGE_MESSAGE}; its shape is {list(value.shape)}")
        if not value.ndim and not np.ma.is_masked(value):
            return self.encode_node(value[()], depth)
        if np.ma.is_masked(value) or not DTYPE_PATTERN.fullmatch(value.dtype.str):
            return ["list", *(self.encode_node(item, depth) for item in np.ma.atleast_1d(value).tolist())]
        return ["array", value.dtype.str, list(value.shape), self._append_buffer(value.tobytes())]

    def _encode_pandas(self, value: Any, depth: int) -> Any:
        if is_instance(value, "pandas", "DataFrame"):
            columns = [self._encode_column(column, depth) for _, column in value.items()]
            return [
                "frame",
                columns,
                self._encode_column(value.index, depth),
                self._encode_column(value.columns, depth),
            ]
        if is_instance(value, "pandas", "Series"):
            return ["series", self._encode_column(value, depth), self._encode_column(value.index, depth)]
        if is_instance(value, "pandas", "Index") or is_instance(value, "pandas.api.extensions", "ExtensionArray"):
            return self._encode_column(value, depth)
        return None

    def _encode_column(self, column: Any, depth: int) -> Any:
        """Encode the values of a pandas `column` of any dtype. Every kind of missing value becomes NaN."""
        if isinstance(column.dtype, np.dtype) and column.dtype.kind != "O":
            return self.encode_node(column.to_numpy(), depth)
        isna = sys.modules["pandas"].isna
        return self.encode_node([math.nan if isna(cell) is True else cell for cell in column], depth)

    def _append_buffer(self, content: bytes) -> int:
        """Append `content` to `buffers`, and return its length. Raises ValueError beyond MAX_ARRAY_BYTES in total."""
        self._remaining_bytes -= len(content)
        if self._remaining_bytes < 0:
            raise ValueError(TOO_LARGE_MESSAGE)
        self.buffers.append(content)
        return len(content)


def _to_named_value(value: Any) -> NamedValue | None:
    """Convert `value` to a NamedValue, or return None if its type is not compared by name."""
    if type(value) in (int, str):
        return None
    if isinstance(value, NamedValue):
        return value
    if isinstance(value, np.dtype) or is_instance(value, "torch", "dtype"):
        return NamedValue("dtype", str(value).removeprefix("torch."))
    if is_instance(value, "pandas.api.extensions", "ExtensionDtype"):
        return NamedValue("dtype", str(value))
    if isinstance(value, np.datetime64 | np.timedelta64):
        return _to_named_value(value.astype(f"{value.dtype.char}8[us]").item()) or NamedValue("date", "NaT")
    if isinstance(value, datetime.date | datetime.time):
        return NamedValue("date", value.isoformat().removesuffix("T00:00:00"))
    if isinstance(value, datetime.timedelta):
        return NamedValue("duration", f"{value.total_seconds()} s")
    if isinstance(value, enum.Enum) and not isinstance(value, int | str):
        return NamedValue("member", value.name)
    if isinstance(value, type):
        return NamedValue("class", value.__name__)
    if is_instance(value, "pandas.api.typing", "NAType"):
        return NamedValue("value", "NA")
    if isinstance(value, PurePath):
        return NamedValue("path", value.as_posix())
    if is_instance(value, "torch", "device") or is_instance(value, "pandas", "Period", "Interval"):
        return NamedValue(type(value).__name__.lower(), str(value))
    return None


def _convert_tensor(tensor: Any) -> NDArray[Any] | SparseArray | None:
    """Convert a torch `tensor` to a NumPy array or a SparseArray. Return None for a nested or meta tensor."""
    torch = sys.modules["torch"]
    if tensor.is_nested or tensor.is_meta:
        return None
    tensor = tensor.detach()
    if tensor.layout != torch.strided:
        entries = tensor.to_sparse().coalesce()
        values = _convert_tensor(entries.values())
        if isinstance(values, np.ndarray) and values.ndim == 1:
            return _build_sparse_array(tensor.shape, entries.indices().numpy(), values)
        tensor = tensor.to_dense()
    if tensor.is_quantized:
        tensor = tensor.dequantize()
    elif tensor.is_floating_point() and tensor.dtype not in (torch.float16, torch.float32, torch.float64):
        tensor = tensor.float()
    array: NDArray[Any] = tensor.numpy(force=True)
    return array


def _build_sparse_array(shape: Any, coordinates: Any, values: NDArray[Any]) -> SparseArray:
    """Return a SparseArray from per-axis `coordinates`, with its entries sorted by flat index."""
    flat_indices = np.ravel_multi_index(tuple(coordinates), tuple(shape))
    order = np.argsort(flat_indices)
    return SparseArray(tuple(map(int, shape)), np.asarray(flat_indices)[order], values[order])
