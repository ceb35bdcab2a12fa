"""The submission's paths in the sandbox, and which of them are the student's files."""

import os
from collections.abc import Collection
from pathlib import Path

HOME = (os.environ.get("GRADER_HOME") or os.path.expanduser("~")) + os.sep
"""The submission's root directory. The students' kit sets it with GRADER_HOME."""
LAB_DIRECTORY = f"{HOME}.lab{os.sep}"
"""The directory from which the worker imported the lab's checks."""
STAFF_PATHS: set[str] = set()
"""The absolute paths of the staff's files under HOME."""
PROVIDED_DATA: list[str] = []
"""The staff's files other than modules, as paths relative to HOME."""
LAB_MODULES: set[str] = set()
"""The names under which the solution's files can be imported."""


def register_lab(files: Collection[str], links: Collection[str], modules: Collection[str]) -> None:
    """Record the staff's copied `files` and linked ones, and the solution's `modules`."""
    STAFF_PATHS.update(str(Path(HOME, name)) for name in files)
    PROVIDED_DATA.extend(name for name in (*files, *links) if not name.endswith(".py"))
    LAB_MODULES.update(modules)


def is_student_file(filename: str) -> bool:
    """Return True if the absolute path `filename` is under HOME and belongs to neither the lab nor the staff."""
    return filename.startswith(HOME) and not filename.startswith(LAB_DIRECTORY) and filename not in STAFF_PATHS


def get_relative_path(filename: str) -> str:
    """Return `filename` relative to HOME, with forward slashes."""
    return filename.removeprefix(HOME).replace(os.sep, "/")
