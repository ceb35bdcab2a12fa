"""Populates, measures and clears the private directory of a sandboxed process."""

import os
import shutil
import subprocess
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from grader.protocol.messages import MAX_WORKSPACE_BYTES

MAX_ENTRIES = 1000


class WorkerDirectories(NamedTuple):
    """The directories that a worker manages."""

    home: Path  # the submission's working directory
    shared: Path  # the staff's large files
    mounts: list[Path]  # a container's other writable directories

    @property
    def writable(self) -> list[Path]:
        """Every directory that a sandboxed process can write to."""
        return [self.home, *self.mounts]


def write_files(directory: Path, files: Mapping[str, bytes]) -> None:
    """Write `files` under `directory`, creating parent directories as needed."""
    for name, content in files.items():
        path = f"{directory}/{name}"
        parent = os.path.dirname(path)
        if not os.path.isdir(parent):
            os.makedirs(parent)
        with open(path, "wb") as file:
            file.write(content)


def create_symlinks(directory: Path, names: Iterable[str], shared_directory: Path) -> None:
    """Create a symlink in `directory` for each of `names`, to the same relative path in `shared_directory`."""
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).symlink_to(shared_directory / name)


def list_python_files(directory: str) -> list[str]:
    """Return the paths of the Python files under `directory`, without following directory symlinks."""
    with os.scandir(directory) as entries:
        entry_list = list(entries)
    nested_paths = [
        path for entry in entry_list if entry.is_dir(follow_symlinks=False) for path in list_python_files(entry.path)
    ]
    return [entry.path for entry in entry_list if entry.name.endswith(".py") and entry.is_file()] + nested_paths


def make_read_only(shared_directory: Path) -> None:
    """Remove write permission from the tree `shared_directory`, for a sandbox without Landlock."""
    for path in shared_directory, *shared_directory.rglob("*"):
        path.chmod(0o500 if path.is_dir() else 0o400)


def is_unmoved_without_siblings(directory: Path, original_status: os.stat_result) -> bool:
    """Return whether `directory` still has the inode in `original_status`, and is its parent's only entry."""
    return list(directory.parent.iterdir()) == [directory] and os.path.samestat(directory.stat(), original_status)


def compute_remaining_bytes(directory: Path, files: Mapping[str, bytes], symlink_paths: Iterable[str]) -> int:
    """Return the unused disk quota of `directory`. `files` and `symlink_paths` do not count against it.

    Returns -1 if the quota or MAX_ENTRIES is exceeded, or if the tree cannot be scanned.
    """
    remaining_bytes = MAX_WORKSPACE_BYTES + sum(map(len, files.values()))
    remaining_entries = MAX_ENTRIES + sum(name.count("/") + 1 for name in (*files, *symlink_paths))
    pending_directories = [str(directory)]
    while pending_directories:
        try:
            with os.scandir(pending_directories.pop()) as listing:
                for entry in listing:
                    if entry.is_dir(follow_symlinks=False):
                        pending_directories.append(entry.path)
                    remaining_bytes -= entry.stat(follow_symlinks=False).st_size
                    remaining_entries -= 1
                    if remaining_bytes < 0 or remaining_entries < 0:
                        return -1
        except (FileNotFoundError, NotADirectoryError):
            continue  # the submission removed it during the scan
        except OSError:
            return -1  # nested too deep to be measured
    return remaining_bytes


def measure_deleted_open_files(pid: int, directory: Path) -> int:
    """Return the total bytes of the deleted files that the process `pid` has open, or has mapped from `directory`.

    A file that is only mapped counts as MAX_WORKSPACE_BYTES, since its size cannot be read.
    """
    size_by_inode: dict[int, int] = {}
    with suppress(OSError):  # the process has just exited
        for descriptor in Path(f"/proc/{pid}/fd").iterdir():
            with suppress(OSError):
                if (status := descriptor.stat()).st_nlink == 0:
                    size_by_inode[status.st_ino] = status.st_size
        for line in Path(f"/proc/{pid}/maps").read_bytes().splitlines():
            if line.endswith(b" (deleted)") and bytes(directory) in line:
                size_by_inode.setdefault(int(line.split()[4]), MAX_WORKSPACE_BYTES)  # only root may ask for its size
    return sum(size_by_inode.values())


def require_free_space(directory: Path, required_bytes: int) -> None:
    """Raise OSError if less than half of `required_bytes` is free, so that a full disk is not blamed on the student."""
    if shutil.disk_usage(directory).free < required_bytes / 2:
        raise OSError(f"The temporary folder {directory.parent} is full. Free some space, or set TMPDIR.")


def clear_directories(directories: Iterable[Path]) -> None:
    """Delete the contents of each of `directories`."""
    for directory in directories:
        entries = list(os.scandir(directory))
        if any(entry.is_dir() for entry in entries):
            # Unlike shutil.rmtree, `find` handles any depth.
            subprocess.run(["find", directory, "-mindepth", "1", "-delete"], check=True)
        else:
            for entry in entries:
                os.unlink(entry)
