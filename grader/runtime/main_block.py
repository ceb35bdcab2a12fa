"""Runs a file's `__main__` block as far as its training, since the student's functions may read what it sets."""

import argparse
import ast
import builtins
import sys
import traceback
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from copy import deepcopy
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

from grader.pysource.names import is_main_block
from grader.pysource.parsing import SourceFile
from grader.runtime.patching import replace_attributes
from grader.runtime.paths import is_student_file
from grader.runtime.statements import StatementRunner, TopLevelCallError

STATEMENT_HOOK = "<main statement>"  # no source code can contain these names
CALLS_ALLOWED_HOOK = "<calls allowed>"
SETTINGS_ATTRIBUTE = "__main_settings__"
"""Under this name the module gets the attributes of each settings object that the block made, oldest first."""
MAX_COMPARED = 20  # earlier settings objects, when looking for a duplicate
COMPOUND_STATEMENTS = ast.For, ast.If, ast.With


class BackwardPassError(BaseException):
    """The block has begun to train in a loop of its own."""


class MainBlockRunner:
    """Runs the block in the imported module. Execution continues after a failed statement, also in `main()`."""

    def __init__(self, source: SourceFile, module: ModuleType, runner: StatementRunner) -> None:
        self._source = source
        self._module = module
        self._runner = runner
        self._statements: list[ast.stmt] = []
        self._settings: list[dict[str, Any]] = []
        self._loop_depth = 0
        self._has_reached_training = False

    def run(self) -> None:
        """Run the `__main__` block with backward passes blocked, and store its settings under SETTINGS_ATTRIBUTE.

        The block's assignments stay in the module. Its failures are not reported as skipped statements.
        """
        namespace = vars(self._module)
        import_skip_count = len(self._runner.skipped)
        for skipped in self._runner.skipped:  # a file may call `main()` without the `if`
            self._collect_from_traceback(skipped.error)
        blocks = [statement for statement in self._source.parsed.tree.body if is_main_block(statement)]
        body = [statement for block in deepcopy(blocks) for statement in getattr(block, "body", [])]
        functions = self._find_entry_functions(body)
        originals = {function.name: namespace[function.name] for function in functions}
        for function in functions:
            function.body = self._wrap_statements(function.body)
        tree = ast.fix_missing_locations(ast.Module([*functions, *self._wrap_statements(body)], []))

        vars(builtins).update({STATEMENT_HOOK: self._catch_failure, CALLS_ALLOWED_HOOK: self._allows_calls})
        with ExitStack() as patches:
            patches.enter_context(replace_attributes(self._module, __name__="__main__"))
            if torch := sys.modules.get("torch"):
                patches.enter_context(replace_attributes(torch.autograd, backward=_refuse_backward_pass))
            self._runner.run_tree(tree, self._source.path, namespace)
        namespace.update(originals)
        self._collect_settings(namespace)
        namespace[SETTINGS_ATTRIBUTE] = self._settings
        del self._runner.skipped[import_skip_count:]  # they are the effect of stopping before the training

    def _find_entry_functions(self, body: list[ast.stmt]) -> list[ast.FunctionDef]:
        """Return copies of the file's functions that `body` calls as a statement, as in `main()` or `exit(main())`."""
        calls = [statement for statement in body if isinstance(statement, ast.Expr)]
        called = {node.id for call in calls for node in ast.walk(call) if isinstance(node, ast.Name)}
        definitions = {node.name: node for node in self._source.parsed.tree.body if isinstance(node, ast.FunctionDef)}
        names = (called & definitions.keys() & vars(self._module).keys()) - set(self._runner.provided_functions)
        return [deepcopy(definitions[name]) for name in sorted(names)]

    def _wrap_statements(self, statements: list[ast.stmt]) -> list[ast.stmt]:
        return [self._wrap_statement(statement) for statement in statements]

    def _wrap_statement(self, statement: ast.stmt) -> ast.stmt:
        """Return `statement` inside `_catch_failure`. If it may save or plot, it runs only before the training."""
        index = len(self._statements)
        self._statements.append(statement)
        if isinstance(statement, COMPOUND_STATEMENTS):
            statement.body = self._wrap_statements(statement.body)
        wrapped = statement
        if isinstance(statement, ast.Expr | ast.With):
            wrapped = ast.copy_location(ast.If(_build_call(CALLS_ALLOWED_HOOK), [statement], []), statement)
        context = ast.withitem(_build_call(STATEMENT_HOOK, ast.Constant(index), _build_call("locals")))
        return ast.copy_location(ast.With([context], [wrapped]), statement)

    def _allows_calls(self) -> bool:
        """Return whether expression and `with` statements still run, which they do until training is reached."""
        return not self._has_reached_training

    @contextmanager
    def _catch_failure(self, index: int, variables: Mapping[str, Any]) -> Iterator[None]:
        """Return a context that suppresses and records an exception of statement `index`, and collects settings.

        It also detects the start of training. A BackwardPassError propagates to the outermost enclosing loop.
        """
        statement = self._statements[index]
        is_loop = isinstance(statement, ast.For)
        self._loop_depth += is_loop
        try:
            if self._has_reached_training and isinstance(statement, ast.Expr):  # a call of `train` that is skipped
                self._collect_settings(variables)
            yield
        except BaseException as error:
            self._collect_from_traceback(error)
            if isinstance(error, BackwardPassError | TopLevelCallError):
                self._has_reached_training = True
            if isinstance(error, BackwardPassError) and self._loop_depth > is_loop:
                raise  # the whole training loop ends
            self._runner.record_error(statement, self._source.path, vars(self._module), error)
        finally:
            self._loop_depth -= is_loop

    def _collect_from_traceback(self, error: BaseException | None) -> None:
        """Collect settings from the student's frames in `error`, and from the arguments of a blocked call."""
        for frame, _ in traceback.walk_tb(error.__traceback__ if error else None):
            if is_student_file(frame.f_code.co_filename):
                self._collect_settings(frame.f_locals)
        if isinstance(error, TopLevelCallError):  # the arguments of `train` may be in no variable
            self._collect_settings(dict(enumerate(error.arguments)))

    def _collect_settings(self, variables: Mapping[Any, Any]) -> None:
        """Add to `_settings` the attributes of each object in `variables` that may be the student's `args`."""
        for value in list(variables.values()):
            if self._is_settings_object(value):
                with suppress(Exception):  # a property may fail
                    attributes = _read_attributes(value)
                    if not any(_has_same_items(earlier, attributes) for earlier in self._settings[-MAX_COMPARED:]):
                        self._settings.append(attributes)

    def _is_settings_object(self, value: object) -> bool:
        """Return whether `value` is a namespace object, or a student's class or instance that has no `forward`."""
        value_class = value if issubclass(type(value), type) else type(value)
        if issubclass(value_class, argparse.Namespace | SimpleNamespace):  # type: ignore[arg-type]
            return value is not value_class
        is_own_class = getattr(value_class, "__module__", None) in ("__main__", self._module.__spec__.name)  # type: ignore[union-attr]
        return is_own_class and not isinstance(value, FunctionType) and not hasattr(value_class, "forward")


@contextmanager
def make_arguments_optional() -> Iterator[None]:
    """Return a context in which parsing clears `required` on every argument of any `ArgumentParser`.

    An empty command line then yields the defaults. The patch ends with the context, but `required` is not restored.
    """
    parse = argparse.ArgumentParser.parse_known_args

    def parse_without_required(parser: argparse.ArgumentParser, *args: Any, **kwargs: Any) -> Any:
        for action in parser._actions:
            action.required = False
        return parse(parser, *args, **kwargs)

    with replace_attributes(argparse.ArgumentParser, parse_known_args=parse_without_required):
        yield


def _read_attributes(settings: object) -> dict[str, Any]:
    """Return the public attributes of `settings` but for its methods, and its items if it is a dictionary."""
    members = {name: getattr(settings, name) for name in dir(settings) if not name.startswith("_")}
    attributes = {name: member for name, member in members.items() if getattr(member, "__self__", None) is not settings}
    return attributes | settings if isinstance(settings, dict) else attributes


def _has_same_items(first: Mapping[str, Any], second: Mapping[str, Any]) -> bool:
    """Return whether both mappings have the same keys and identical values, compared with `is`."""
    return first.keys() == second.keys() and all(first[name] is second[name] for name in first)


def _build_call(name: str, *arguments: ast.expr) -> ast.Call:
    return ast.Call(ast.Name(name, ast.Load()), list(arguments), [])


def _refuse_backward_pass(*_: object, **__: object) -> None:
    raise BackwardPassError("the block was stopped at its training")
