"""Landlock rules: a sandboxed process can read the libraries and write its workspace, and can access nothing else."""

import os
import struct
from functools import cache
from pathlib import Path

from grader.worker import path_policy, syscalls
from grader.worker.workspace import WorkerDirectories

# System call numbers, which are the same on every architecture.
CREATE_RULESET = 444
ADD_RULE = 445
RESTRICT_SELF = 446

CREATE_RULESET_VERSION = PATH_BENEATH = 1

WRITE_FILE = 1 << 1
READ_FILE = 1 << 2
READ_DIR = 1 << 3
REMOVE_DIR = 1 << 4
REMOVE_FILE = 1 << 5
MAKE_DIR = 1 << 7
MAKE_FILE = 1 << 8
REFER = 1 << 13
TRUNCATE = 1 << 14
FILE_RIGHTS = WRITE_FILE | READ_FILE | TRUNCATE
WORKSPACE_RIGHTS = FILE_RIGHTS | READ_DIR | REMOVE_DIR | REMOVE_FILE | MAKE_DIR | MAKE_FILE | REFER
# scikit-learn looks up its thread pools in the first, and psutil reads the rest.
PROC_SELF_PATHS = "/proc/self/maps", "/proc/self/stat", "/proc/self/statm", "/proc/self/status"

Rules = list[tuple[str, int]]


@cache
def get_abi_version() -> int:
    """Return the kernel's Landlock ABI version, or 0 if Landlock is unavailable."""
    try:
        return syscalls.call_libc("syscall", CREATE_RULESET, None, 0, CREATE_RULESET_VERSION)
    except OSError:
        return 0


def build_fork_server_rules(directories: WorkerDirectories) -> Rules:
    """Return the rules that every child inherits. Each library has its own, since the grader may be among them."""
    return _build_rules([*path_policy.list_readable_paths(), Path("/proc")], directories)


def build_child_rules(directories: WorkerDirectories) -> Rules:
    """Return the rules that a child adds to deny the rest of /proc.

    An access must be allowed by both rule sets, so these can be coarse.
    """
    return [
        *_build_rules(path_policy.list_library_paths(), directories),
        *((path, READ_FILE) for path in PROC_SELF_PATHS),
    ]


def restrict_self(rules: Rules) -> None:
    """Restrict this process and its future children to `rules`, irreversibly."""
    supported_rights = (1 << {1: 13, 2: 14}.get(get_abi_version(), 15)) - 1
    ruleset_fd = syscalls.call_libc("syscall", CREATE_RULESET, struct.pack("Q", supported_rights), 8, 0)
    for path, rights in rules:
        path_fd = os.open(path, os.O_PATH)
        syscalls.call_libc(
            "syscall", ADD_RULE, ruleset_fd, PATH_BENEATH, struct.pack("=Qi", rights & supported_rights, path_fd), 0
        )
        if path not in PROC_SELF_PATHS:  # a file in /proc keeps its inode only while it is open
            os.close(path_fd)
    syscalls.call_libc("syscall", RESTRICT_SELF, ruleset_fd, 0)
    os.close(ruleset_fd)


def _build_rules(readable_paths: list[Path], directories: WorkerDirectories) -> Rules:
    rights_by_path = {
        **dict.fromkeys(
            path_policy.list_library_paths(), READ_DIR
        ),  # `import` lists a directory before it opens a file
        **dict.fromkeys([*readable_paths, directories.shared], READ_FILE | READ_DIR),
        Path(os.devnull): FILE_RIGHTS,
        directories.home: WORKSPACE_RIGHTS,
    }
    rules = [(str(path), rights if path.is_dir() else rights & FILE_RIGHTS) for path, rights in rights_by_path.items()]
    return [(path, rights) for path, rights in rules if rights]
