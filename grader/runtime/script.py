"""Runs a submitted script in a process of its own. The check's process asks the supervisor for one."""

import atexit
import builtins
import ctypes
import os
import sys
import tempfile
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.machinery import SourceFileLoader
from types import ModuleType
from typing import Any, NoReturn

from msgspec import json

from grader.protocol.messages import CheckResponse, ErrorInfo, ScriptRequest, ScriptResult
from grader.runtime.exceptions import describe_exception
from grader.runtime.forbidden_calls import FORBIDDEN_CALL_MONITOR
from grader.runtime.modules import SubmissionLoader
from grader.runtime.paths import HOME, get_relative_path, is_student_file
from grader.runtime.saved_objects import find_submitted_file
from grader.runtime.statements import StatementRunner

_exit_interpreter = ctypes.pythonapi.Py_Exit
"""CPython's own shutdown: it joins threads, runs `atexit`, finalises modules and flushes open files."""
_increment_reference_count = ctypes.pythonapi.Py_IncRef


@dataclass
class ScriptClient:
    """The side of `probe.run` that is in the check's process. It serves one check."""

    request_run: Callable[[ScriptRequest], ScriptResult]
    reports: list[CheckResponse] = field(default_factory=list)

    def run_script(self, name: str, stdin: str, args: Sequence[object]) -> tuple[str, int]:
        """Run the script or notebook `name`, and return its standard output and its exit status.

        Its reports of exceptions and forbidden calls are appended to `reports`.
        """
        path = get_relative_path(str(find_submitted_file(name)))
        result = self.request_run(ScriptRequest(path, stdin, tuple(map(str, args))))
        for line in result.reports.splitlines():
            with suppress(ValueError):  # the script has written on that pipe
                self.reports.append(json.decode(line, type=CheckResponse))
        return result.stdout.decode(errors="replace"), result.status

    def get_first_fault(self) -> ErrorInfo | None:
        return next((report.error for report in self.reports if report.error), None)

    def get_first_forbidden_call(self) -> ErrorInfo | None:
        return next((report.forbidden_call for report in self.reports if report.forbidden_call), None)


def run_as_main(request: ScriptRequest, forbid: Sequence[str], report_descriptor: int) -> NoReturn:
    """Run `request` as `python script.py` would, and end this process as CPython does.

    Descriptor 1 must be the script's standard output. An uncaught exception and the first call of anything in `forbid`
    are written to `report_descriptor` at once, each as a CheckResponse on a line of JSON.
    """

    def report(reply: CheckResponse, write: Callable[[int, bytes], int] = os.write) -> None:
        write(report_descriptor, json.encode(reply) + b"\n")

    _open_standard_streams(request.stdin)
    atexit.register(_exempt_from_finalization, _list_preloaded_libraries())  # the first to be registered runs last
    FORBIDDEN_CALL_MONITOR.start_check(forbid, lambda use: report(CheckResponse(forbidden_call=use)))
    _exit_interpreter(_run_script(request, report))
    raise AssertionError("Py_Exit has returned")


def _run_script(request: ScriptRequest, report: Callable[[CheckResponse], None]) -> int:
    """Run the script or notebook as a new `__main__`, pass its first uncaught error to `report`, and return its status.

    A notebook continues after an error. No reference to its objects may outlive this call, or they would not close.
    """
    path = HOME + request.path.replace("/", os.sep)
    module = sys.modules["__main__"] = ModuleType("__main__")
    vars(module).update(__builtins__=builtins, __annotations__={}, __cached__=None, __file__=path)
    module.__loader__ = SourceFileLoader("__main__", path)
    loader = SubmissionLoader(StatementRunner(is_strict=True))
    os.chdir(os.path.dirname(path))
    sys.argv = [os.path.basename(path), *request.args]
    try:
        source = loader.read_source(path)
        if source.notebook_text:
            loader.runner.is_strict = False
            loader.prepare_shell()
        else:  # an error that only the compiler finds must stop the script before its first line
            compile(source.parsed.tree, path, "exec", dont_inherit=True)
        loader.install([os.path.dirname(path)], [HOME.rstrip(os.sep)])
        sys.setrecursionlimit(sys.getrecursionlimit() + len(traceback.extract_stack()) + 2)
        loader.run_source(source, module)
    except SystemExit as exit_request:
        return _convert_exit_code(exit_request.code)
    except BaseException as error:
        report(CheckResponse(error=describe_exception(error)))
        return _call_excepthook(error)
    finally:
        loader.namespaces.clear()
        failures = [skipped.fault for skipped in loader.runner.skipped if skipped.error]
        loader.runner.skipped.clear()
    if source.notebook_text and failures:
        report(CheckResponse(error=failures[0]))
    return 0


def _list_preloaded_libraries() -> list[str]:
    """Return the names of the loaded non-standard-library modules, including the grader's, but not `__main__`."""
    packages = {name: name.partition(".")[0] for name in sys.modules if name != "__main__"}
    return [name for name, package in packages.items() if package not in sys.stdlib_module_names]


def _exempt_from_finalization(names: list[str]) -> None:
    """Remove the modules `names` from `sys.modules`, and leak a reference so that shutdown does not clear them.

    They hold nothing of the script's, and clearing torch is slow.
    """
    modules = [sys.modules.pop(name, None) for name in names]
    _increment_reference_count(ctypes.py_object(modules))


def _open_standard_streams(stdin: str) -> None:
    """Give the process the streams of a new interpreter, with `stdin` to read."""
    with tempfile.TemporaryFile() as file:
        file.write(stdin.encode())
        file.seek(0)
        os.dup2(file.fileno(), 0)
    for descriptor, (name, mode) in enumerate([("stdin", "r"), ("stdout", "w")]):
        stream: Any = open(descriptor, mode, encoding="utf-8", errors="surrogateescape", newline="\n", closefd=False)  # noqa: SIM115
        stream.buffer.raw.name = f"<{name}>"
        vars(sys).update({name: stream, f"__{name}__": stream})


def _convert_exit_code(code: object) -> int:
    """Return the exit status for `SystemExit(code)`. As in CPython, a message is printed to stderr and gives 1."""
    if code is None or isinstance(code, int):
        return int(code or 0) % 256
    print(code, file=sys.stderr)
    return 1


def _call_excepthook(error: BaseException) -> int:
    """Show `error` from the script's first frame on, and return the exit status."""
    entry = error.__traceback__
    while entry and not is_student_file(entry.tb_frame.f_code.co_filename):
        entry = entry.tb_next
    try:
        with suppress(Exception):
            sys.excepthook(type(error), error.with_traceback(entry), entry)
    except SystemExit as exit_request:
        return _convert_exit_code(exit_request.code)
    return 1
