"""Patches of tqdm."""

import sys
from types import ModuleType
from typing import Any


def patch_tqdm(tqdm: Any) -> None:
    """Replace `tqdm.notebook`, which needs ipywidgets, with text progress bars, and disable the monitor thread."""
    tqdm.tqdm.monitor_interval = 0  # the thread would outlive the check
    exports = {"tqdm": tqdm.tqdm, "tqdm_notebook": tqdm.tqdm, "trange": tqdm.trange, "tnrange": tqdm.trange}
    notebook = ModuleType("tqdm.notebook")
    vars(notebook).update(exports, __all__=list(exports))
    tqdm.notebook = sys.modules[notebook.__name__] = notebook
