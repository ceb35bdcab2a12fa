"""Runs a file's top-level statements one by one, so that a failure does not stop the later ones."""

import __future__

import ast
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from grader.protocol.messages import (
    IMPORT_LIMIT_MESSAGE,
    MAX_STOPPED_STATEMENTS,
    NOTEBOOK_COMMAND_REASON,
    ErrorInfo,
    StoppedStatement,
)
from grader.pysource.fingerprints import get_first_line
from grader.pysource.names import is_main_block
from grader.runtime.exceptions import describe_exception
from grader.runtime.failures import failure_log
from grader.runtime.forbidden_calls import FORBIDDEN_CALL_MONITOR
from grader.runtime.paths import get_relative_path, is_student_file
from grader.runtime.time_limit import TimeLimitExceeded
from grader.runtime.version_warnings import version_warnings

Namespace = dict[str, Any]
DEFINITIONS = ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Import, ast.ImportFrom
UNFINISHED = "it did not finish within the limits"
IMPORT_MEMORY_LIMIT = "Top-level code ran out of memory. To run it, raise `memory_mb` in lab.toml."


class TopLevelCallError(Exception):
    """Top-level code called a function that belongs in the `__main__` block."""

    def __init__(self, arguments: Sequence[object]) -> None:
        super().__init__("training belongs in the `__main__` block")
        self.arguments = arguments


@dataclass(frozen=True)
class SkippedStatement:
    file: str
    line: int
    fault: ErrorInfo
    error: BaseException | None = None
    is_in_main_block: bool = False


@dataclass
class StatementRunner:
    """Runs statements, and collects in `skipped` those that failed or were not run."""

    is_strict: bool = False  # an exception propagates, as in a script
    allows_missing_modules: bool = True  # even then, an import of a missing module is skipped
    provided_functions: Sequence[str] = ()  # functions that top-level code may not call
    stopped: Sequence[StoppedStatement] = ()  # at which earlier attempts were killed
    transform: Callable[[ast.AST], ast.AST] | None = None  # applied to the student's code
    skipped: list[SkippedStatement] = field(default_factory=list)
    _executed: list[ast.stmt] = field(default_factory=list)
    _skips_computation: bool = False
    _blocks_provided_functions: bool = True

    def run_tree(self, tree: ast.Module, path: str, namespace: Namespace) -> None:
        """Run each statement of `tree`, which is the file `path`, in `namespace`.

        Unless `is_strict`, a failed statement is recorded in `skipped`, and the later ones still run.
        """
        flags = 0
        for index, statement in enumerate(split_imports(tree.body)):
            is_string = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
            if (is_string and index > 0) or self.skip_if_stopped(statement, path, namespace):
                continue  # compiled alone, any string would become `__doc__`
            with self.catch_failure(statement, path, namespace):
                if not flags:
                    quote_unknown_annotations(statement, namespace)
                module = self.instrument(ast.Module([statement], []), path)
                code = compile(module, path, "exec", flags, dont_inherit=True)
                flags |= code.co_flags & __future__.annotations.compiler_flag
                exec(code, namespace)

    def instrument(self, tree: ast.AST, path: str) -> Any:
        """Return `tree` with the hooks that the checks need in a student's file."""
        if not is_student_file(path):
            return tree
        tree = FORBIDDEN_CALL_MONITOR.instrument_calls(tree, path)
        return self.transform(tree) if self.transform else tree

    def skip_if_stopped(self, statement: ast.stmt, path: str, namespace: Namespace) -> bool:
        """Return whether `statement` must not run, since an earlier attempt did not get past it. Record it if so.

        After MAX_STOPPED_STATEMENTS of those, only definitions still run.
        """
        lines = range(get_first_line(statement), (statement.end_lineno or 0) + 1)
        stops = [stop for stop in self.stopped if stop.file == get_relative_path(path) and stop.line in lines]
        if not stops and not (self._skips_computation and _is_computation(statement)):
            return False
        if len(self.stopped) >= MAX_STOPPED_STATEMENTS and self.stopped[-1] in stops:
            self._skips_computation = True
        is_mistake = bool(stops) and stops[0].is_infinite_loop
        stop_fault = ErrorInfo(
            UNFINISHED, get_relative_path(path), statement.lineno, unserved="" if is_mistake else IMPORT_LIMIT_MESSAGE
        )
        self._record(statement, path, namespace, stop_fault)
        if not is_mistake:
            failure_log.record_timeout(stop_fault, namespace)
        return True

    @contextmanager
    def catch_failure(self, statement: ast.stmt, path: str, namespace: Namespace) -> Iterator[None]:
        """Return a context in which to run `statement`. It records an exception, and suppresses it unless strict.

        TimeLimitExceeded always propagates. On exit it updates `failure_log`, and stubs the `provided_functions`.
        """
        self._executed.append(statement)
        try:
            yield
        except BaseException as error:
            is_missing_module = isinstance(error, ModuleNotFoundError) and isinstance(statement, DEFINITIONS)
            is_tolerated = not self.is_strict or (is_missing_module and self.allows_missing_modules)
            if isinstance(error, TimeLimitExceeded) or not is_tolerated:
                raise
            self.record_error(statement, path, namespace, error)
        if cause := version_warnings.pop_cause():
            failure_log.record_unreliable(statement, cause, namespace)
        failure_log.track_random_state(statement, namespace)
        self._stub_provided_functions(namespace)

    def record_error(self, statement: ast.stmt, path: str, namespace: Namespace, error: BaseException) -> None:
        """Record in `skipped` and `failure_log` that `statement` raised `error`. A MemoryError gets a sandbox cause."""
        error_info = describe_exception(error)
        if isinstance(error, MemoryError):
            error_info = replace(error_info, unserved=IMPORT_MEMORY_LIMIT)
        if not error_info.file:
            error_info = replace(error_info, file=get_relative_path(path), line=statement.lineno)
        self._record(statement, path, namespace, error_info, error)

    def record_command(self, path: str, line: int) -> None:
        """Record that the notebook command at `line` was skipped."""
        self.skipped.append(SkippedStatement(get_relative_path(path), line, ErrorInfo(NOTEBOOK_COMMAND_REASON)))

    def finish(self, namespaces: Sequence[Namespace]) -> None:
        """End the import: unblock the `provided_functions` in `namespaces`, and propagate unreliable names."""
        self._blocks_provided_functions = False
        for namespace in namespaces:
            stubs = {name: namespace[name] for name in self.provided_functions if _is_stub(namespace.get(name))}
            namespace.update({name: stub.__wrapped__ for name, stub in stubs.items()})
        failure_log.propagate(self._executed, namespaces)

    def _record(
        self, statement: ast.stmt, path: str, namespace: Namespace, cause: ErrorInfo, error: BaseException | None = None
    ) -> None:
        """Append `statement` to `skipped`, and add it to `failure_log` under the failure that caused it, if any."""
        earlier_failure = failure_log.find_cause(error) if error else None
        failure_log.record_failure(statement, earlier_failure[1] if earlier_failure else cause, namespace)
        self.skipped.append(
            SkippedStatement(get_relative_path(path), statement.lineno, cause, error, is_main_block(statement))
        )

    def _stub_provided_functions(self, namespace: Namespace) -> None:
        """Replace the `provided_functions` in `namespace` with stubs that raise TopLevelCallError until `finish`."""
        if not self._blocks_provided_functions:
            return
        for name in self.provided_functions:
            if callable(function := namespace.get(name)) and not _is_stub(function):
                namespace[name] = self._create_stub(function)

    def _create_stub(self, function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function, updated=())
        def stub(*args: Any, **kwargs: Any) -> Any:
            if self._blocks_provided_functions:
                raise TopLevelCallError([*args, *kwargs.values()])
            return function(*args, **kwargs)

        vars(stub)["is_given_stub"] = True
        return stub


def split_imports(statements: Sequence[ast.stmt]) -> Iterator[ast.stmt]:
    """Yield `statements` with one name in each import, so that a missing name costs none of the others."""
    for statement in statements:
        if isinstance(statement, ast.Import | ast.ImportFrom) and len(statement.names) > 1:
            for name in statement.names:
                single = type(statement)(**{**dict(ast.iter_fields(statement)), "names": [name]})
                yield ast.copy_location(single, statement)
        else:
            yield statement


def quote_unknown_annotations(statement: ast.stmt, namespace: Mapping[str, Any]) -> None:
    """Replace in place each annotation in `statement` that cannot be evaluated with a string.

    Each is evaluated in a copy of `namespace` to find out. Python 3.14 would accept such an annotation.
    """
    for node in _walk_statements(statement):
        slots: list[tuple[ast.AST, str]] = [(node, "annotation"), (node, "returns")]
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            slots += [(argument, "annotation") for argument in ast.iter_child_nodes(node.args)]
        for owner, attribute in slots:
            if (annotation := getattr(owner, attribute, None)) is not None:
                try:
                    eval(compile(ast.Expression(annotation), "<annotation>", "eval"), dict(namespace))
                except Exception:
                    setattr(owner, attribute, ast.copy_location(ast.Constant(ast.unparse(annotation)), annotation))


def _walk_statements(node: ast.AST) -> Iterator[ast.AST]:
    """Yield `node` and its descendants, without entering expressions."""
    yield node
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.expr):
            yield from _walk_statements(child)


def _is_computation(statement: ast.stmt) -> bool:
    """Return whether `statement` may take long: it is no definition, and has a call or a loop."""
    slow_nodes = ast.Call, ast.For, ast.While, ast.comprehension
    return not isinstance(statement, DEFINITIONS) and any(isinstance(node, slow_nodes) for node in ast.walk(statement))


def _is_stub(value: object) -> bool:
    return "is_given_stub" in getattr(value, "__dict__", ())
