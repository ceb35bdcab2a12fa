"""Runs the student's whole file once more as `__main__`, in the check's process, so that the check can watch it."""

import ast
import builtins
import re
import sys
import time
import traceback
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from grader.protocol.messages import ErrorInfo
from grader.pysource.names import is_main_block
from grader.runtime.failures import failure_log
from grader.runtime.modules import SubmissionLoader, get_submission_loader
from grader.runtime.patching import replace_attributes
from grader.runtime.paths import PROVIDED_DATA
from grader.runtime.private_paths import serve_private_paths
from grader.runtime.statements import SkippedStatement, StatementRunner
from grader.runtime.time_limit import TimeLimitExceeded, limit_cpu_time

LOOP_HOOK = "<loop iterable>"  # no source code can contain this name
IPYTHON_BUILTINS = ("get_ipython", "display")
READS_COMMAND_LINE = re.compile(r"\bargv\b|add_argument\((?![^\n]*(default|action) *=)[^\n]*\)\s*$", re.MULTILINE)


@dataclass(frozen=True)
class ProgramFailure:
    fault: ErrorInfo
    is_in_main_block: bool
    needs_authors_machine: bool  # it lacks a file, an argument, input or a library, so the code may be right


@dataclass(frozen=True)
class ProgramRun:
    source: str
    has_main_block: bool
    failures: list[ProgramFailure]  # of top-level statements, in order
    served_paths: list[str]  # private paths for which the lab's file of the same name was opened
    timed_out: bool


def run_program(
    student: ModuleType, cpu_seconds: float, wrap_loop: Callable[[Iterable[Any]], Iterable[Any]] | None = None
) -> ProgramRun:
    """Run the file of `student` in a new `__main__` module, for at most `cpu_seconds`, with `time.sleep` disabled.

    Each `for` statement of the file iterates over `wrap_loop(iterable)`, which lets a check end a loop early.
    """
    stopped = get_submission_loader(student).runner.stopped
    loader = SubmissionLoader(StatementRunner(stopped=stopped, transform=_instrument_loops if wrap_loop else None))
    source = loader.read_source(str(student.__file__))
    has_main_block = any(map(is_main_block, source.parsed.tree.body))
    module = ModuleType("__main__")
    vars(module).update(__file__=source.path, __package__=student.__package__)
    vars(builtins)[LOOP_HOOK] = wrap_loop
    timed_out = False
    with ExitStack() as cleanup:
        served_paths = cleanup.enter_context(serve_private_paths(PROVIDED_DATA))
        cleanup.enter_context(failure_log.use_empty_log())
        cleanup.enter_context(replace_attributes(time, sleep=lambda _: None))
        cleanup.enter_context(replace_attributes(sys, stdout=sys.stdout, argv=sys.argv[:1]))
        cleanup.callback(sys.modules.__setitem__, "__main__", sys.modules["__main__"])
        sys.modules["__main__"] = module
        try:
            with limit_cpu_time(cpu_seconds):
                loader.run_source(source, module)
        except TimeLimitExceeded:
            timed_out = True
    reads_command_line = bool(READS_COMMAND_LINE.search(source.parsed.text))
    failures = [
        ProgramFailure(skipped.fault, skipped.is_in_main_block, _needs_authors_machine(skipped, reads_command_line))
        for skipped in loader.runner.skipped
        if skipped.error and not (isinstance(skipped.error, SystemExit) and not skipped.error.code)
    ]
    return ProgramRun(source.parsed.text, has_main_block, failures, served_paths, timed_out)


def _instrument_loops(tree: ast.AST) -> ast.AST:
    """Wrap the iterable of each `for` statement of `tree` in a call of LOOP_HOOK, in place."""
    for node in ast.walk(tree):
        if isinstance(node, ast.For):
            node.iter = ast.copy_location(ast.Call(ast.Name(LOOP_HOOK, ast.Load()), [node.iter], []), node.iter)
    return ast.fix_missing_locations(tree)


def _needs_authors_machine(skipped: SkippedStatement, reads_command_line: bool) -> bool:
    """Return whether the error of `skipped` suggests a missing file, library, argument, variable or input."""
    error = skipped.error
    assert error
    if skipped.fault.unserved or isinstance(error, FileNotFoundError | ModuleNotFoundError | EOFError):
        return True
    if isinstance(error, NameError) and error.name in IPYTHON_BUILTINS:
        return True  # a script exported from a notebook runs under `ipython`
    files = [frame.filename for frame in traceback.extract_tb(error.__traceback__)]
    if any(file.endswith(("argparse.py", "<frozen os>")) for file in files):  # an argument, or a variable of `environ`
        return isinstance(error, SystemExit | KeyError)
    if isinstance(error, OSError | RuntimeError) and re.search("non-existent directory|does not exist", str(error)):
        return True  # pandas and torch report a missing output directory so
    is_about_arguments = isinstance(error, SystemExit | IndexError | AssertionError) or re.search(
        "None|unpack", str(error)
    )
    return reads_command_line and bool(is_about_arguments)
