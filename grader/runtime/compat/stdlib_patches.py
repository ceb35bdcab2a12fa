"""Patches of the built-ins and the standard library."""

import builtins
import os
import sys
from collections.abc import Callable
from typing import Any

from grader.runtime.paths import HOME


def patch_standard_library() -> None:
    """Add `display`, disable `breakpoint`, and ignore changes to the mode and times of the submission's files."""
    vars(builtins)["display"] = _display_as_text
    sys.breakpointhook = _ignore_breakpoint
    for name in "chmod", "utime":  # `shutil.copy` calls them, and seccomp cannot filter by path
        setattr(os, name, _skip_for_submission_files(getattr(os, name)))


def _display_as_text(*values: object, **_options: object) -> None:
    print(*values)


def _ignore_breakpoint(*_args: object, **_kwargs: object) -> None:
    """Do nothing: there is no terminal for a debugger."""


def _skip_for_submission_files(function: Callable[..., None]) -> Callable[..., None]:
    """Wrap `function` so that it does nothing for a file descriptor, or an existing path under HOME."""

    def call_unless_in_home(path: Any, *args: Any, **kwargs: Any) -> None:
        is_in_home = isinstance(path, int) or f"{os.path.realpath(os.fsdecode(path))}/".startswith(HOME)
        if not (is_in_home and os.path.exists(path)):
            function(path, *args, **kwargs)

    return call_unless_in_home
