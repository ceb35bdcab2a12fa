"""Memoisation of derived values, so that one decision does not recompute the grades of a whole class."""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, TypeVar, cast

T = TypeVar("T")


class _CacheEntry(NamedTuple):
    """A cached value and the inputs from which it was computed."""

    dependencies: object
    value: object


class MemoCache:
    """A cache that reuses a value only while its dependencies compare equal, so it needs no explicit invalidation."""

    def __init__(self) -> None:
        self._entries: dict[Hashable, _CacheEntry] = {}

    def get_or_compute(self, key: Hashable, dependencies: object, compute: Callable[..., T], *args: Any) -> T:
        """Return the value cached under `key`. Call `compute(*args)` if there is none, or `dependencies` changed."""
        entry = self._entries.get(key)
        if entry is None or entry.dependencies != dependencies:
            entry = self._entries[key] = _CacheEntry(dependencies, compute(*args))
        return cast(T, entry.value)
