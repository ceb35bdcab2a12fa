"""A common interface to files in archives and on disk, whose content is read lazily."""

import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from msgspec import Struct

from grader.file_tree import is_ignored_name
from grader.intake import limits
from grader.intake.filenames import replace_unprintable
from grader.intake.limits import UnreadableUploadError


class FileEntry(Struct, frozen=True):
    """The metadata of one file, and a function that reads its content."""

    parts: tuple[str, ...]
    size: int
    modified: float
    read_prefix: Callable[[int], bytes]  # returns at most that many bytes from the start of the file
    is_regular: bool = True  # False for a link, a device, or a path outside the upload; these are never read

    @property
    def name(self) -> str:
        return self.parts[-1]

    @property
    def path(self) -> str:
        return "/".join(self.parts)

    def read(self, max_bytes: int | None = None) -> bytes:
        """Return the content, or its first `max_bytes`. Raises UnreadableUploadError on failure."""
        with wrap_read_errors():
            return self.read_prefix(self.size if max_bytes is None else min(max_bytes, self.size))


@contextmanager
def wrap_read_errors() -> Iterator[None]:
    """Convert any exception in the block to an UnreadableUploadError with a message for the student."""
    try:
        yield
    except UnreadableUploadError:
        raise
    except (PermissionError, FileNotFoundError) as error:
        raise UnreadableUploadError("open_failed", str(error.strerror)) from error
    except Exception as error:  # on damaged bytes, tarfile and zipfile raise a dozen undocumented types
        raise UnreadableUploadError("damaged_archive") from error


def build_archive_entry(
    path: str, size: int, modified: float, read_prefix: Callable[[int], bytes], is_regular: bool
) -> FileEntry:
    """Return the entry for an archive member. It is not regular if `path` is too long or escapes the archive.

    `path` is normalised and truncated, and an out-of-range `modified` becomes 0.
    """
    path = replace_unprintable(path).replace("\\", "/")  # some Windows tools write backslashes
    parts = tuple(part for part in path[:1024].split("/") if part not in ("", ".")) or ("?",)
    is_outside = path.startswith("/") or path[1:3] == ":/" or ".." in parts
    is_too_long = len(path) > 1024 or len(parts) > limits.MAX_PATH_DEPTH
    modified = modified if 0 <= modified < 2**40 else 0  # also rejects NaN
    return FileEntry(
        parts[-limits.MAX_PATH_DEPTH :], size, modified, read_prefix, is_regular and not is_outside and not is_too_long
    )


def build_file_entry(path: Path, parts: tuple[str, ...], follow_symlinks: bool = False) -> FileEntry:
    """Return the entry, named by `parts`, for the file `path` on disk."""
    with wrap_read_errors():
        status = path.stat(follow_symlinks=follow_symlinks)
    parts = tuple(map(replace_unprintable, parts))
    return FileEntry(parts, status.st_size, status.st_mtime, partial(_read_file, path), stat.S_ISREG(status.st_mode))


def list_directory_entries(directory: Path, excluded_paths: frozenset[Path]) -> list[FileEntry]:
    """Return the entries under `directory`, with its name as their first path component.

    Skips `excluded_paths` and ignored directories. Raises UnreadableUploadError if a limit is exceeded.
    """
    entries: list[FileEntry] = []
    member_count = 0
    total_bytes = 0
    pending: list[tuple[Path, tuple[str, ...]]] = [(directory, (directory.name,))]
    while pending:
        parent, parent_parts = pending.pop()
        for path in list_children(parent, excluded_paths):
            parts = (*parent_parts, path.name)
            if not is_directory(path) or len(parts) >= limits.MAX_PATH_DEPTH:
                entries.append(build_file_entry(path, parts))
                total_bytes += entries[-1].size
            elif not is_ignored_name(path.name):
                pending.append((path, parts))
            member_count += 1
            limits.check_totals(member_count, total_bytes)
    return entries


def list_children(directory: Path, excluded_paths: frozenset[Path]) -> list[Path]:
    """Return the children of `directory` sorted by name, without `excluded_paths`."""
    with wrap_read_errors():
        return sorted((path for path in directory.iterdir() if path not in excluded_paths), key=lambda path: path.name)


def is_directory(path: Path) -> bool:
    """Return True if `path` is a directory, and not a symbolic link to one."""
    with wrap_read_errors():
        return stat.S_ISDIR(path.lstat().st_mode)


def _read_file(path: Path, max_bytes: int) -> bytes:
    with path.open("rb") as file:
        return file.read(max_bytes)
