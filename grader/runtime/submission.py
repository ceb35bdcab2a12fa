"""Imports a check's `file`, and reports what was skipped on the way."""

import ast
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from types import ModuleType
from typing import Any

from msgspec import structs

from grader.protocol.messages import StoppedStatement, WorkerConfig
from grader.pysource.fingerprints import fingerprint_functions
from grader.runtime.failures import failure_log
from grader.runtime.main_block import MainBlockRunner, make_arguments_optional
from grader.runtime.modules import SubmissionLoader
from grader.runtime.paths import HOME, PROVIDED_DATA
from grader.runtime.private_paths import serve_private_paths
from grader.runtime.statements import StatementRunner

MAX_REPORTED_SKIPS = 20


def import_submission(
    file: str, setup: WorkerConfig, stopped: Sequence[StoppedStatement], transform: Callable[[ast.AST], ast.AST] | None
) -> tuple[ModuleType, dict[str, Any]]:
    """Import `file`, and return the module and the fields of `ImportResult`. With "", return an empty module.

    Changes `sys.path`. A file also becomes `__main__`, and its main block runs if `setup.runs_main_block` is set.
    """
    runner = StatementRunner(provided_functions=setup.given, stopped=stopped, transform=transform)
    loader = SubmissionLoader(runner, setup.requested_names)
    if not file:
        loader.install([HOME.rstrip(os.sep)], [])
        runner.finish([])
        return ModuleType("student"), {"skipped": [], "functions": {}}
    source = loader.read_source(HOME + file.replace("/", os.sep))
    functions = {name: structs.asdict(function) for name, function in fingerprint_functions(source.parsed.tree).items()}
    with serve_private_paths(PROVIDED_DATA), make_arguments_optional() if setup.runs_main_block else nullcontext():
        module = loader.import_file(source)
        sys.modules["__main__"] = module  # as it was when the student pickled their classes
        if setup.runs_main_block:
            MainBlockRunner(loader.read_source(source.path), module, runner).run()
    runner.finish(loader.namespaces)
    skipped = [{"file": skip.file, "line": skip.line, "text": skip.fault.text} for skip in runner.skipped]
    runner.skipped.clear()  # the tracebacks hold memory
    return module, {"skipped": skipped[:MAX_REPORTED_SKIPS], "functions": functions}


@contextmanager
def record_used_names(module: ModuleType) -> Iterator[set[str]]:
    """Return a context that yields the names that are read from `module`, if any of its values is unreliable."""
    names: set[str] = set()
    if not failure_log.has_unreliable_names():
        yield names
        return

    class RecordingModule(ModuleType):
        def __getattribute__(self, name: str) -> Any:
            names.add(name)
            return super().__getattribute__(name)

    original_class = type(module)
    module.__class__ = RecordingModule
    try:
        yield names
    finally:
        module.__class__ = original_class
