"""Temporary directories that are named for their process, so that a later run removes those of a killed one."""

import hashlib
import os
import platform
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def temporary_directory(purpose: str) -> Iterator[Path]:
    """Yield a new private directory, and remove it on exit. `purpose` is a lower-case word for its name.

    Creating it also removes this user's orphaned directories, as `create_directory` does.
    """
    directory = create_directory(purpose)
    try:
        yield directory
    finally:
        remove_directory(directory)


def create_directory(purpose: str) -> Path:
    """Return a new private directory, after removing this user's whose processes have exited."""
    host_id = _get_host_id()
    _remove_orphans(host_id)
    return Path(tempfile.mkdtemp(prefix=f"grader-{purpose}-{host_id}-{os.getpid()}-"))


def remove_directory(directory: Path) -> None:
    """Delete `directory` recursively, ignoring errors. Fall back to `rm -rf` if it is nested too deeply."""
    try:
        shutil.rmtree(directory, ignore_errors=True)
    except RecursionError:  # a submission can nest its directories deeper than Python's stack
        subprocess.run(["rm", "-rf", "--", directory], check=False)


def _remove_orphans(host_id: str) -> None:
    """Delete this user's temporary directories for `host_id` whose process has exited. Do nothing without psutil."""
    for directory in Path(tempfile.gettempdir()).glob(f"grader-*-{host_id}-*"):
        match = re.fullmatch(rf"grader-[a-z]+-{host_id}-([0-9]{{1,9}})-\w+", directory.name)
        # Another process may remove it first, and the kit runs where psutil is not installed.
        with suppress(OSError, ImportError):
            import psutil

            is_own = os.name != "posix" or directory.lstat().st_uid == os.getuid()
            if match and is_own and not psutil.pid_exists(int(match[1])):
                remove_directory(directory)


def _get_host_id() -> str:
    """Identify the host and PID namespace, since others may share the temporary directory."""
    namespace = ""
    with suppress(OSError):
        namespace = os.readlink("/proc/self/ns/pid")
    return hashlib.sha256(f"{platform.node()} {namespace}".encode()).hexdigest()[:8]
