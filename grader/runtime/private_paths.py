"""Redirects reads of a path on the student's own machine to the lab's file of the same name."""

import builtins
import io
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import PureWindowsPath
from typing import Any

from grader.runtime.paths import HOME

COPY_SUFFIX = re.compile(r" ?\(\d+\)")  # as in `dataset (1).csv`


@contextmanager
def serve_private_paths(provided: Sequence[str]) -> Iterator[list[str]]:
    """Return a context in which reading a missing or denied file opens the only one of `provided` with its name.

    `os.chdir` to a missing absolute path does nothing. The yielded list receives each redirected or ignored path.
    """
    redirected_paths: list[str] = []
    original_open = builtins.open
    original_chdir = os.chdir

    def open_with_fallback(file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
        try:
            return original_open(file, mode, *args, **kwargs)
        except (FileNotFoundError, PermissionError):
            name = _normalize_name(file)
            candidates = [path for path in provided if _normalize_name(path) == name]
            if len(candidates) != 1 or mode.strip("rbt"):
                raise
        redirected_paths.append(os.fsdecode(file))
        return original_open(HOME + candidates[0], mode, *args, **kwargs)

    def change_directory(path: Any) -> None:
        if isinstance(path, int) or os.path.isdir(path):
            original_chdir(path)
        elif PureWindowsPath(os.fsdecode(path)).root:  # such as a directory on a Colab drive
            redirected_paths.append(os.fsdecode(path))
        else:
            original_chdir(path)

    replacements = [
        (builtins, "open", open_with_fallback),
        (io, "open", open_with_fallback),
        (os, "chdir", change_directory),
    ]
    originals = [(owner, name, getattr(owner, name)) for owner, name, _ in replacements]
    if provided:
        for owner, name, function in replacements:
            setattr(owner, name, function)
    try:
        yield redirected_paths
    finally:
        for (owner, name, original), (_, _, function) in zip(originals, replacements, strict=True):
            if getattr(owner, name) is function:
                setattr(owner, name, original)


def _normalize_name(path: Any) -> str:
    """Return the lower-case base name of the POSIX or Windows `path`, without copy suffixes such as " (1)"."""
    return COPY_SUFFIX.sub("", PureWindowsPath(os.fsdecode(path)).name).lower()
