"""Partitioning of provided files: small ones are copied for each submission, the rest are shared by symlink."""

from collections import Counter
from collections.abc import Iterable, Mapping

from grader.file_tree import FileTree
from grader.worker.supervisor import list_parent_directories

MAX_COPIED_FILE_BYTES = 1 << 18
MAX_COPIED_TOTAL_BYTES = 4 << 20
MAX_DIRECTORY_FILE_COUNT = 200  # a directory with more files, and no code, is linked as a whole


def partition_provided_files(
    files: Mapping[str, bytes], solution_paths: Iterable[str]
) -> tuple[FileTree, FileTree, tuple[str, ...]]:
    """Partition `files` into the files to copy, the files to share, and the paths of the symlinks to the latter.

    Modules are always copied. A directory that contains a module or one of `solution_paths` is never linked.
    """
    file_counts = Counter(directory for path in files for directory in list_parent_directories(path))
    code_paths = [*solution_paths, *(path for path in files if path.endswith(".py"))]
    code_directories = {directory for path in code_paths for directory in list_parent_directories(path)}
    copied: FileTree = {}
    links: dict[str, None] = {}
    remaining_bytes = MAX_COPIED_TOTAL_BYTES
    for path in sorted(files, key=lambda path: (len(files[path]), path)):
        large_directories = [
            directory
            for directory in list_parent_directories(path)
            if file_counts[directory] > MAX_DIRECTORY_FILE_COUNT and directory not in code_directories
        ]
        if large_directories:
            links[large_directories[0]] = None
        elif path.endswith(".py") or len(files[path]) <= min(MAX_COPIED_FILE_BYTES, remaining_bytes):
            copied[path] = files[path]
            remaining_bytes -= len(files[path])
        else:
            links[path] = None
    shared = {path: files[path] for path in files if path not in copied}
    return copied, shared, tuple(links)
