"""Records a submission's top-level statements that did not complete, and the names that they affect."""

import ast
import re
from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

from grader.protocol.messages import ErrorInfo
from grader.pysource.names import find_called_names, find_modified_names, find_read_names, list_bound_names

MISSING_IMPORT = re.compile(r"cannot import name '(\w+)'")
FILE_WRITER = re.compile(
    r"download|fetch|retrieve|extractall|unzip|unpack|upload|save(?!fig)|dump|write|to_csv|^(system|check_call|Popen)$"
)
"""Matches the name of a function that may create a file."""
TRAINER = re.compile(r"fit|train|optimi[sz]e|learn|descent|epoch|step|update|load_state", re.I)
"""Matches the name of a function that may modify a model."""
RANDOM_SAMPLER = re.compile(r"^rand|^(shuffle|permutation|normal|uniform|choices?|sample)$")
RANDOM_SEEDER = re.compile(r"seed")
DEFINITION_TYPES = ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef
IMMUTABLE_TYPES = ModuleType, FunctionType, type, int, float, str, bytes, tuple, type(None)


@dataclass
class FailureLog:
    """Failures by the names that they leave undefined, or with another value than on the student's machine."""

    has_skipped_download: bool = False  # a shell command that may create files was skipped
    unwritten_file_cause: str = ""  # the sandbox cause of a failed statement that may create files
    _random_state_cause: str = ""  # why the global random generators may be in another state
    missing_extension_cause: str = ""  # the sandbox cause of a failed `%load_ext`
    _undefined: dict[str, ErrorInfo] = field(default_factory=dict)
    _unset_attributes: dict[str, ErrorInfo] = field(default_factory=dict)
    _unreliable: dict[str, str] = field(default_factory=dict)  # by name, the cause that holds the student

    def record_failure(self, statement: ast.AST, error_info: ErrorInfo, namespace: Mapping[str, Any]) -> None:
        """Record `error_info` for the names and attributes that the failed `statement` may have left undefined.

        With a sandbox cause, also record the values, files and IPython extensions that it may have affected.
        """
        self.record_undefined(list_bound_names(statement), error_info)
        for node in ast.walk(statement):
            match node:
                case ast.Constant(str(name)) | ast.keyword(str(name)) | ast.Attribute(attr=name, ctx=ast.Store()):
                    self._unset_attributes[name] = error_info
        if error_info.unserved:
            self.record_unreliable(statement, error_info.unserved, namespace)
            if not self.unwritten_file_cause and _calls_function(statement, FILE_WRITER):
                self.unwritten_file_cause = error_info.unserved
            match statement:
                case ast.Expr(ast.Call(ast.Attribute(attr="run_line_magic"), [ast.Constant(str(magic)), *_])):
                    if magic in ("load_ext", "reload_ext"):
                        self.missing_extension_cause = error_info.unserved
                case ast.Expr(ast.Call(ast.Attribute(attr="run_cell_magic"))) if self.missing_extension_cause:
                    self.record_undefined(["*"], error_info)  # a cell magic may bind any name

    def record_undefined(self, names: Iterable[str], error_info: ErrorInfo) -> None:
        """Record `error_info` as the reason that `names` are undefined. The name "*" stands for any name."""
        for name in names:
            # Any failed `import *` may be the source of an undefined name, so one with a sandbox cause is kept.
            if name != "*" or name not in self._undefined or not self._undefined[name].unserved:
                self._undefined[name] = error_info

    def record_unreliable(self, statement: ast.AST, cause: str, namespace: Mapping[str, Any]) -> None:
        """Record that the values which `statement` assigns or modifies may differ here because of `cause`."""
        if isinstance(statement, ast.Import | ast.ImportFrom):  # its names stay undefined, so each use of one fails
            return
        names = [name for name in list_bound_names(statement) if name in namespace]
        names += _list_modified_objects(statement, namespace)
        self._unreliable.update(dict.fromkeys(names, cause))

    def record_timeout(self, error_info: ErrorInfo, namespace: Mapping[str, Any]) -> None:
        """Mark the random state and every public mutable value in `namespace` as unreliable.

        The statement that was stopped could have called anything, and so have modified any object.
        """
        self._unreliable.update(dict.fromkeys(_select_mutable(namespace, namespace), error_info.unserved))
        self._random_state_cause = error_info.unserved

    def track_random_state(self, statement: ast.stmt, namespace: Mapping[str, Any]) -> None:
        """Record that `statement` ran. After a stopped one, random values are unreliable until the next seed."""
        if not self._random_state_cause or isinstance(statement, DEFINITION_TYPES):
            return
        if _calls_function(statement, RANDOM_SEEDER):
            self._random_state_cause = ""
        elif _calls_function(statement, RANDOM_SAMPLER):
            self.record_unreliable(statement, self._random_state_cause, namespace)

    def propagate(self, statements: Iterable[ast.stmt], namespaces: Sequence[dict[str, Any]]) -> None:
        """Mark what `statements` compute or modify from unreliable names, functions included, as unreliable too."""
        namespace = ChainMap(*namespaces)
        pending = {statement: find_read_names(statement) for statement in statements} if self._unreliable else {}
        while affected := [statement for statement, names in pending.items() if self.find_unreliable_cause(names)]:
            for statement in affected:
                cause = self.find_unreliable_cause(pending.pop(statement))
                names = [*list_bound_names(statement), *_list_modified_objects(statement, namespace)]
                self._unreliable = dict.fromkeys(names, cause) | self._unreliable

    @contextmanager
    def use_empty_log(self) -> Iterator[None]:
        """Return a context with an empty log, for another run of the same code. The log is restored on exit."""
        saved_state = dict(vars(self))
        vars(self).update(vars(FailureLog()))
        try:
            yield
        finally:
            vars(self).update(saved_state)

    def has_unreliable_names(self) -> bool:
        return bool(self._unreliable)

    def find_unreliable_cause(self, names: Iterable[str]) -> str:
        """Return why one of `names` may have another value on the student's own machine, or ""."""
        return next((self._unreliable[name] for name in sorted(names) if name in self._unreliable), "")

    def find_cause(self, error: BaseException) -> tuple[str, ErrorInfo] | None:
        """If `error` is about a name that a failed statement should have defined, return the name and that failure."""
        failures = self._undefined
        name = getattr(error, "name", None)
        if isinstance(error, ImportError):
            name = (match := MISSING_IMPORT.match(str(error))) and match[1]
        elif isinstance(error, AttributeError) and isinstance(error.obj, SimpleNamespace):
            failures = self._unset_attributes
        elif not (isinstance(error, NameError) or isinstance(getattr(error, "obj", None), ModuleType)):
            return None
        error_info = failures.get(name or "") or (failures.get("*") if isinstance(error, NameError) else None)
        return (name, error_info) if name and error_info else None


def _calls_function(statement: ast.AST, pattern: re.Pattern[str]) -> bool:
    return any(map(pattern.search, find_called_names(statement)))


def _list_modified_objects(statement: ast.AST, namespace: Mapping[str, Any]) -> list[str]:
    """Return the names in `namespace` whose objects `statement` may modify, as `losses = train(model)` does."""
    if isinstance(statement, DEFINITION_TYPES):
        return []
    names = find_modified_names(statement)
    if _calls_function(statement, TRAINER):
        read_names = find_read_names(statement)
        functions = [value for value in map(namespace.get, read_names) if type(value) is FunctionType]
        read_names.update(name for function in functions for name in function.__code__.co_names)
        names.update(name for name in read_names if _is_model(namespace.get(name)))
    return _select_mutable(names, namespace)


def _is_model(value: object) -> bool:
    """Return whether the type of `value` has a `fit`, `train`, `forward` or `predict` attribute."""
    return any(hasattr(type(value), method) for method in ("fit", "train", "forward", "predict"))


def _select_mutable(names: Iterable[str], namespace: Mapping[str, Any]) -> list[str]:
    """Return the `names` without a leading underscore whose values in `namespace` are not of IMMUTABLE_TYPES."""
    public_names = [name for name in names if not name.startswith("_")]
    return [name for name in public_names if not issubclass(type(namespace.get(name)), IMMUTABLE_TYPES)]


failure_log = FailureLog()
"""A process holds one submission. Checks call `describe_exception`, which reads this."""
