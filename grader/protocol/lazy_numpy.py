"""A lazy proxy for NumPy. Many labs never use it, and without it a sandboxed process costs a sixth less."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import numpy as np
else:

    class _LazyNumpy:
        def __getattr__(self, name: str) -> object:
            if name.startswith("__"):  # libraries probe arbitrary objects for dunder attributes
                raise AttributeError(name)
            vars(self)[name] = attribute = getattr(import_module("numpy"), name)
            return attribute

    np = _LazyNumpy()

__all__ = ["np"]
