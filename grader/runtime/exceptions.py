"""Describes an exception in terms of the student's code."""

import re
import traceback

from msgspec.structs import replace

from grader.protocol.messages import ErrorInfo
from grader.runtime.failures import failure_log
from grader.runtime.missing_modules import classify_missing_module
from grader.runtime.paths import HOME, LAB_DIRECTORY, get_relative_path, is_student_file
from grader.runtime.sandbox_causes import find_sandbox_cause, is_own_module_missing


class MissingSubmissionFileError(FileNotFoundError):
    """A check asked for a file that the submission lacks."""


class Unusable(Exception):
    """The student's function returned something other than one number."""


def describe_exception(error: BaseException) -> ErrorInfo:
    """Return the message of `error`, its last location in the student's code, and a traceback of only those frames.

    Adds any sandbox cause. For a name that a failed statement left undefined, describes that failure instead.
    """
    stack = traceback.extract_tb(error.__traceback__)
    frames = [frame for frame in stack if is_student_file(frame.filename)]
    check_locations = [
        f"{frame.filename.removeprefix(LAB_DIRECTORY)}:{frame.lineno}"
        for frame in stack
        if frame.filename.startswith(LAB_DIRECTORY)
    ]
    file = frames[-1].filename if frames else ""
    line = frames[-1].lineno if frames else 0
    if isinstance(error, SyntaxError) and is_student_file(error.filename or ""):
        file = error.filename or ""
        line = error.lineno
        text = f"{type(error).__name__}: {error.msg}"
    else:
        text = _format_message(error)
    if file and not file.endswith((".py", ".ipynb")):  # a pickle has no lines
        text = f"{get_relative_path(file)} cannot be opened. {text}"
        file = ""
        line = 0
        frames = []
    elif check_locations and not file and isinstance(error, RuntimeError | ValueError | LookupError):
        text = f"{text} (this came up in the check, as it used the result)"
    sandbox_cause = find_sandbox_cause(error)
    if isinstance(error, ModuleNotFoundError):
        text = f"{text}. {_describe_missing_module(error)}".removesuffix(". ")
    if sandbox_cause:
        text = f"{text.removesuffix('.')}. {sandbox_cause}"
    error_info = ErrorInfo(
        text=normalize_error_text(text),
        file=get_relative_path(file),
        line=line or 0,
        traceback=normalize_error_text("".join([*traceback.format_list(frames), text])),
        check_line="".join(check_locations[-1:]),
        unserved=sandbox_cause,
        explained=isinstance(error, MissingSubmissionFileError) or is_own_module_missing(error),
    )
    if earlier_failure := failure_log.find_cause(error):
        name, cause = earlier_failure
        text = f"NameError: `{name}` is not defined, because the statement that defines it failed: {cause.text}"
        return replace(cause, text=text, traceback=error_info.traceback, check_line=error_info.check_line)
    return error_info


def _describe_missing_module(error: ModuleNotFoundError) -> str:
    """Return a sentence saying that the module was not submitted, or "" if it is a known library."""
    if is_own_module_missing(error):
        return "That module was not handed in."
    if error.name and classify_missing_module(error.name.partition(".")[0], ()) == "unknown":
        return "If it is a module of yours, it was not handed in."
    return ""


def _format_message(error: BaseException) -> str:
    """Return the last line of the traceback of `error`, or a clearer message for the types that need one."""
    message = traceback.format_exception_only(error)[-1].strip()[:1000]
    if isinstance(error, Unusable):
        return f"The function returns {error}, not one number."
    if isinstance(error, MissingSubmissionFileError):
        return f"{error} was not handed in."
    if isinstance(error, SystemExit):
        return f"{message} (the code exits the program)"
    if isinstance(error, MemoryError) or "can't allocate memory" in message:
        return "MemoryError: the code ran out of memory"
    if isinstance(error, EOFError):
        return f"{message} (the code waits for input, and there is none)"
    return message


def normalize_error_text(text: str) -> str:
    """Remove memory addresses and HOME from `text`, so that the same error has the same text in every run."""
    return re.sub(r" at 0x[0-9a-f]+", "", text.replace(HOME, "")).encode(errors="replace").decode()
