"""Locating a lab's directory, and reading it into a file tree."""

import errno
import os
import stat
from pathlib import Path

from grader import resources
from grader.errors import InputError
from grader.file_tree import FileTree, is_ignored_name

DEFAULT_LAB = "l4"
MAX_LAB_BYTES = 4 << 30
MAX_FILE_COUNT = 100_000
MAX_FILE_BYTES = 900 << 20  # SQLite holds at most 1 GB in one value
# Files that identify a results directory or a virtual environment, neither of which is part of a lab.
EXCLUDED_DIRECTORY_MARKERS = "gradebook.sqlite", "pyvenv.cfg"


def locate_lab(name: str) -> Path:
    """Return the directory of the lab that a user calls `name`: a bundled lab's name, or a path.

    Raises InputError if `name` is both. A lab's code runs unconfined, so a directory never shadows a bundled lab.
    """
    directory = resolve_reference(name)
    if (Path(name) / "lab.toml").is_file() and not directory.samefile(name):
        raise InputError(
            f"`{name}` is both a bundled lab and the directory {Path(name).resolve()}. "
            f"Give --lab ./{name} for that directory, or --lab {directory} for the bundled lab."
        )
    return directory


def resolve_reference(name: str) -> Path:
    """Return the directory for a result of `get_lab_reference`. A bundled lab's name always means that lab.

    Raises InputError if `name` is neither a bundled lab nor a directory with a lab.toml.
    """
    bundled = _find_bundled_labs()
    if name in bundled:
        return bundled[name]
    if not (Path(name) / "lab.toml").is_file():
        raise InputError(f"There is no lab `{name}`. Give a folder with a lab.toml, or: {', '.join(sorted(bundled))}.")
    return Path(name).resolve()


def get_lab_reference(lab_directory: Path) -> str:
    """Return a string that `resolve_reference` maps to `lab_directory` from any working directory.

    For a bundled lab it is the lab's name, which is valid in any installation.
    """
    return lab_directory.name if lab_directory in _find_bundled_labs().values() else str(lab_directory)


def read_tree(root: Path) -> FileTree:
    """Read the files below `root`, following symlinks, except ignored names, results and virtual environments.

    Raises InputError if a symlink is dangling or cyclic, or if a size or file count limit is exceeded.
    """
    sizes = _get_regular_file_sizes(_list_paths(root))
    if sum(sizes.values()) > MAX_LAB_BYTES or max(sizes.values(), default=0) > MAX_FILE_BYTES:
        raise InputError(
            f"{root} is too large. A lab may hold {MAX_LAB_BYTES >> 30} GB, "
            f"in files of up to {MAX_FILE_BYTES >> 20} MB. "
            f"The largest is {max(sizes, key=lambda path: sizes[path])}."
        )
    return {path.relative_to(root).as_posix(): path.read_bytes() for path in sizes}


def _list_paths(root: Path) -> list[Path]:
    """Return the lab's non-directory paths below `root`. Raises InputError on a symlink cycle or too many files."""
    paths: list[Path] = []
    real_paths: dict[Path, Path] = {}
    for parent, subdirectories, names in os.walk(root, onerror=_raise_error, followlinks=True):
        directory = Path(parent)
        if directory != root and any(name in names for name in EXCLUDED_DIRECTORY_MARKERS):
            subdirectories.clear()
            continue
        real_paths[directory] = directory.resolve()
        if real_paths[directory] in map(real_paths.get, directory.parents):
            raise InputError(
                f"{directory} is a symlink cycle: it leads back to {real_paths[directory]}. Remove the link."
            )
        subdirectories[:] = [name for name in subdirectories if not is_ignored_name(name)]
        paths += [
            Path(parent, name) for name in names if not (is_ignored_name(name) or name in EXCLUDED_DIRECTORY_MARKERS)
        ]
        if len(paths) > MAX_FILE_COUNT:
            raise InputError(f"{root} holds more than {MAX_FILE_COUNT:,} files, which is the limit for a lab.")
    return paths


def _get_regular_file_sizes(paths: list[Path]) -> dict[Path, int]:
    """Return the size in bytes of each regular file in `paths`. Raises InputError if any is a dangling symlink."""
    sizes: dict[Path, int] = {}
    dangling_links: list[str] = []
    for path in sorted(paths):
        try:
            status = path.stat()  # Python 3.14's `is_file` would hide every error
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
                raise
            if path.is_symlink():
                dangling_links.append(f"\n  {path} -> {path.readlink()}")
            continue
        if stat.S_ISREG(status.st_mode):
            sizes[path] = status.st_size
    if dangling_links:
        raise InputError(
            f"The lab has dangling symlinks. Restore their targets, or remove them:{''.join(dangling_links)}"
        )
    return sizes


def _find_bundled_labs() -> dict[str, Path]:
    return {path.parent.name: path.parent for path in resources.get_resource_path("reference").glob("*/lab.toml")}


def _raise_error(error: OSError) -> None:
    raise error
