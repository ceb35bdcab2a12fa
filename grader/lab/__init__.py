"""The lab authors' API, documented in docs/toolkit.md.

Judges and `data.py` load this package outside the sandbox, so names that need torch are imported lazily.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from grader.lab.probe import Probe, gradient, number

__all__ = ["Probe", "Recipe", "find_loop", "gradient", "last_line", "number", "predict", "train"]
LAZY_EXPORT_MODULES = {
    "find_loop": "tracing",
    "last_line": "tracing",
    "predict": "models",
    "Recipe": "trainer",
    "train": "trainer",
}

if TYPE_CHECKING:
    from grader.lab.models import predict
    from grader.lab.tracing import find_loop, last_line
    from grader.lab.trainer import Recipe, train
else:

    def __getattr__(name: str) -> object:
        if name not in LAZY_EXPORT_MODULES:
            raise AttributeError(f"module 'grader.lab' has no attribute '{name}'")
        return getattr(import_module(f"grader.lab.{LAZY_EXPORT_MODULES[name]}"), name)
