"""File permissions and the run lock of the results directory."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from grader.errors import InputError


@contextmanager
def apply_directory_permissions(directory: Path) -> Iterator[None]:
    """Make files created in the block private to their owner, or to the group if `directory` is group-writable.

    Set the process-wide umask. A group-writable `directory` also gets the setgid bit, or a recursive chown on exit.
    """
    is_shared = directory.is_dir() and directory.stat().st_mode & stat.S_IWGRP and os.name == "posix"
    previous_umask = os.umask(0o007 if is_shared else 0o077)
    try:
        if is_shared:
            with suppress(OSError):  # only the directory's owner can set the setgid bit
                directory.chmod(directory.stat().st_mode | stat.S_ISGID)
        yield
    finally:
        os.umask(previous_umask)
        if is_shared:
            set_group_ownership(directory)


def set_group_ownership(directory: Path) -> None:
    """Assign everything under a group-writable `directory` to its group, unless the setgid bit already does so."""
    status = directory.stat()
    if status.st_mode & stat.S_IWGRP and not status.st_mode & stat.S_ISGID and os.name == "posix":
        for path in directory.rglob("*"):
            with suppress(OSError):  # the file belongs to another user
                os.chown(path, -1, status.st_gid, follow_symlinks=False)


@contextmanager
def acquire_run_lock(results_directory: Path) -> Iterator[None]:
    """Hold the exclusive run lock of `results_directory`. Raises InputError if another process holds it.

    The operating system releases the lock when its process exits, even after a crash.
    """
    from filelock import FileLock, Timeout

    try:
        with FileLock(results_directory / ".grading", timeout=0, mode=0o660):
            yield
    except Timeout:
        raise InputError(
            f"Another `grader grade`, `explain` or `publish --moodle` is running on {results_directory}. "
            "Wait for it, or give another --out. The other commands work meanwhile."
        ) from None
