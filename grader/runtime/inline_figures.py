"""Jupyter's matplotlib backend, which closes each cell's figures, for as long as a notebook runs."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

INLINE_BACKEND = "module://matplotlib_inline.backend_inline"


@contextmanager
def use_inline_backend(shell: Any) -> Iterator[None]:
    """Return a context with inline figures. Afterwards `plt.show()` closes nothing, so a check can read a figure."""
    previous = os.environ.get("MPLBACKEND", "Agg")
    _select_backend(INLINE_BACKEND)
    if "matplotlib.pyplot" in sys.modules:
        from matplotlib_inline.backend_inline import configure_inline_support

        sys.modules["matplotlib"].interactive(True)
        configure_inline_support(shell, INLINE_BACKEND)
    try:
        yield
    finally:
        _select_backend(previous)


def _select_backend(name: str) -> None:
    """Select the matplotlib backend `name`, also for a later import, and turn interactive mode off."""
    os.environ["MPLBACKEND"] = name  # matplotlib reads it when it is imported
    if matplotlib := sys.modules.get("matplotlib"):
        matplotlib.use(name)
        matplotlib.interactive(False)
