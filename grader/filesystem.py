"""Atomic file writes, and protection against overwriting edited files."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from grader.errors import InputError


@contextmanager
def open_atomic(path: Path, temporary_path: Path | None = None) -> Iterator[IO[bytes]]:
    """Yield `temporary_path` open for writing, and on success rename it atomically to `path`.

    Raise InputError if permission to replace `path` is denied.
    """
    temporary_path = temporary_path or path.with_name(f".{path.name}.{os.getpid()}")
    try:
        with temporary_path.open("wb") as file:
            yield file
        try:
            temporary_path.replace(path)
        except PermissionError:  # Windows does not replace a file that is open
            raise InputError(
                f"Every mark and decision is stored, but {path} could not be replaced, and is out of date.\n"
                "If Excel or another program has it open, close it. Then run `grader report`, or `grader publish` "
                "for the files that go to Moodle."
            ) from None
    except BaseException:
        temporary_path.unlink(missing_ok=True)
        raise


def replace_file(path: Path, content: bytes) -> None:
    """Atomically replace `path` with `content`."""
    with open_atomic(path) as file:
        file.write(content)


def require_no_edits(directory: Path, files: Mapping[str, bytes]) -> None:
    """Raise InputError if one of `files` exists in `directory` with different content."""
    for name in files:
        if (directory / name).exists() and (directory / name).read_bytes() != files[name]:
            raise InputError(f"{directory / name} exists and differs. Give another folder, or remove it first.")


def write_tree(directory: Path, files: Mapping[str, bytes]) -> list[Path]:
    """Write `files` to `directory`, and return their paths. Raise InputError first if an existing file differs."""
    require_no_edits(directory, files)
    for name in files:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(files[name])
    return [directory / name for name in files]
