"""Recognises an exception that the sandbox may have caused. The message returned becomes the reason of a hold."""

import os
import re
import sys
import traceback
from collections.abc import Iterator
from pathlib import PureWindowsPath
from socket import gaierror

from grader.pysource.parsing import is_newer_python
from grader.runtime.failures import failure_log
from grader.runtime.library_versions import find_version_conflict
from grader.runtime.missing_modules import classify_missing_module
from grader.runtime.paths import HOME, LAB_MODULES

MAX_CHAIN_LENGTH = 10
NOT_ALLOWED = "The sandbox does not allow this: it has no network, no other processes and no files but yours."
SKIPPED_DOWNLOAD = (
    "The file may come from a shell command, and those are skipped. To supply it, put it in the lab's provided/."
)
NO_GPU = "This needs a real GPU, and the sandbox has none. Run the code on one, and override the mark."
NO_COLAB = "This needs Colab, and the sandbox has no Drive or uploads. Put the files in the lab's provided/."
COLAB_IMPORT = re.compile(r"\bgoogle(\.| +import +)colab\b")
UNKNOWN_MAGIC = re.compile(r"magic (function )?`%+\w+` not found")
GPU_ERROR = re.compile(r"not compiled with CUDA|NVIDIA driver|No CUDA GPUs|on a CUDA device|'(CUDA|MPS)' backend")


def find_sandbox_cause(error: BaseException) -> str:
    """Return what the sandbox cannot give to the code that raised `error`, or "" for an ordinary mistake."""
    return next(filter(None, map(_describe_sandbox_cause, _walk_exception_chain(error))), "")


def is_own_module_missing(error: BaseException) -> bool:
    """Return whether `error` is about a module that the student must have written, and did not hand in."""
    if not (isinstance(error, ModuleNotFoundError) and error.name):
        return False
    package = error.name.partition(".")[0]
    if package in sys.modules:
        return any(str(path).startswith(HOME) for path in getattr(sys.modules[package], "__path__", ()))
    return classify_missing_module(package, LAB_MODULES) == "own"


def _describe_sandbox_cause(error: BaseException) -> str:
    """Return the sandbox limitation that may have caused `error` itself, ignoring its chain, or ""."""
    if conflict := find_version_conflict(error):
        return f"{conflict}."
    if is_own_module_missing(error):
        return ""
    if isinstance(error, ModuleNotFoundError) and error.name:
        library = error.name.partition(".")[0]
        if library == "google" and _is_colab_import(error):
            return NO_COLAB
        if library not in sys.modules or library == "google":  # a namespace that many libraries share
            return f"The sandbox lacks the library `{library}`. Add it to the lab's requirements.txt."
    if isinstance(error, PermissionError | gaierror) or _is_missing_semaphore(error):
        return NOT_ALLOWED
    if isinstance(error, FileNotFoundError) and isinstance(error.filename, str) and _is_outside_home(error.filename):
        return NOT_ALLOWED
    if isinstance(error, FileNotFoundError) and failure_log.has_skipped_download:
        return SKIPPED_DOWNLOAD
    if isinstance(error, FileNotFoundError) and failure_log.unwritten_file_cause:
        return f"The file may come from an earlier statement that failed. {failure_log.unwritten_file_cause}"
    if type(error).__name__ == "UsageError" and UNKNOWN_MAGIC.search(str(error)):
        return failure_log.missing_extension_cause
    if isinstance(error, AssertionError | RuntimeError) and GPU_ERROR.search(str(error)):
        return NO_GPU
    if isinstance(error, SyntaxError) and is_newer_python(error.text or ""):
        return "The sandbox has Python {}.{}, and this may need a newer one.".format(*sys.version_info)
    return ""


def _is_colab_import(error: BaseException) -> bool:
    """Return whether `error` comes from an import of `google.colab`. Its `name` may be only `google`."""
    return any(COLAB_IMPORT.search(frame.line or "") for frame in traceback.extract_tb(error.__traceback__))


def _is_outside_home(path: str) -> bool:
    """Return whether `path` has a Windows drive or is outside HOME, which suggests the student's own machine."""
    return bool(PureWindowsPath(path).drive) or not os.path.abspath(path).startswith(HOME)


def _is_missing_semaphore(error: BaseException) -> bool:
    """Return whether `error` is an OSError from creating a multiprocessing lock, as in a container without /dev/shm."""
    frames = traceback.extract_tb(error.__traceback__) if isinstance(error, OSError) else []
    return bool(frames) and frames[-1].filename.endswith("/multiprocessing/synchronize.py")


def _walk_exception_chain(error: BaseException | None) -> Iterator[BaseException]:
    """Yield `error` and its causes, up to MAX_CHAIN_LENGTH. `__context__` is followed only from an OSError."""
    for _ in range(MAX_CHAIN_LENGTH):
        if error is None:
            return
        yield error
        error = error.__cause__ or (error.__context__ if isinstance(error, OSError) else None)
