"""The paths that a sandboxed process may read: Python and its libraries, except the grader and its solutions."""

import os
import site
import sys
import sysconfig
from collections.abc import Iterator
from functools import cache
from pathlib import Path

SYSTEM_PATHS = (
    "/lib",
    "/lib64",
    "/usr/lib",
    "/usr/lib64",
    "/usr/share/zoneinfo",
    "/etc/ld.so.cache",
    "/etc/localtime",
    "/dev/urandom",
    "/proc/cpuinfo",
    "/proc/meminfo",
    "/proc/stat",
    "/sys/devices/system/cpu",
)
GRADER_DIRECTORY = Path(__file__).resolve().parents[1]


def list_library_paths() -> list[Path]:
    """Return the existing paths that hold Python, its packages and the system files that they load."""
    candidates = [*SYSTEM_PATHS, sysconfig.get_path("stdlib"), f"{sys.base_prefix}/lib", *list_package_directories()]
    return sorted({Path(name).resolve() for name in candidates if Path(name).exists()})


@cache
def list_package_directories() -> list[str]:
    """Return the directories of installed packages, in `sys.path` order.

    They include any on PYTHONPATH, and the user's site-packages, which a worker cannot locate since its HOME differs.
    """
    site_directories = site.getsitepackages()
    directories = (os.path.abspath(entry) for entry in sys.path if entry)
    return [
        directory
        for directory in directories
        if directory in site_directories or any(Path(directory).glob("*.dist-info"))
    ]


def list_readable_paths() -> list[Path]:
    """Return the library paths, excluding every copy of the grader.

    Landlock cannot deny a subtree, so a directory that contains a grader is replaced by its other entries.
    """
    roots = list_library_paths()
    patterns = "grader", "*-packages/grader", "python*/*-packages/grader"
    grader_directories = {GRADER_DIRECTORY} | {
        match for root in roots for pattern in patterns for match in root.glob(pattern)
    }
    return [path for root in roots for path in _iter_paths_excluding(root, grader_directories)]


def _iter_paths_excluding(path: Path, excluded_paths: set[Path]) -> Iterator[Path]:
    """Yield the largest subtrees of `path` that contain none of `excluded_paths`."""
    if any(path.is_relative_to(excluded) for excluded in excluded_paths):
        return
    if not any(excluded.is_relative_to(path) for excluded in excluded_paths):
        yield path
        return
    for entry in path.iterdir():
        # Landlock follows symlinks, so access depends on the rule for the target.
        if not entry.is_symlink():
            yield from _iter_paths_excluding(entry, excluded_paths)
