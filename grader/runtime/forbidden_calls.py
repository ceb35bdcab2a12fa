"""Detects the student's code using a function that a check forbids, under any alias.

Each call in the student's code is instrumented to report its callee and its arguments, since `map` may make the call.
Comments, code that never runs and a library's own calls are not reported.
"""

import ast
import builtins
import importlib.util
import pkgutil
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from itertools import product
from types import BuiltinMethodType, MethodType, ModuleType
from typing import Any

from grader.protocol.messages import ErrorInfo
from grader.runtime.paths import get_relative_path

CALLEE_HOOK = "<called>"  # no source code can contain these names
ARGUMENT_HOOK = "<passed>"
MODULE_ALIASES = {"np": "numpy", "pd": "pandas", "F": "torch.nn.functional", "nn": "torch.nn"}
# A forbidden function may be passed to these.
EXEMPT_CALLEES = {"isinstance", "issubclass", "print", "type", "defaultdict", "field"}
EQUIVALENT_NAMESPACES = (
    ("torch", "torch.Tensor", "torch.nn.functional", "torch.linalg", "torch.special"),
    ("numpy", "numpy.ndarray", "numpy.linalg"),
)
HOMONYMS = {"unfold", "cond", "resize"}  # names that stand for different functions in those namespaces
Matcher = Callable[[Any], bool]


class ForbiddenCallMonitor:
    """Holds the current check's forbidden names, and the first use of one."""

    def __init__(self) -> None:
        self.enabled = False  # some check of the lab forbids something
        self.first_violation: ErrorInfo | None = None
        self._matchers: dict[str, Matcher] = {}
        self._report_use: Callable[[ErrorInfo], None] | None = None

    def enable(self, names: Sequence[str]) -> None:
        """Install the hooks and validate the lab's forbidden `names`. Raises ValueError if one cannot be resolved."""
        for name in names:
            _build_matcher(name)
            self.enabled = True
        vars(builtins).update({CALLEE_HOOK: self._inspect_callee, ARGUMENT_HOOK: self._inspect_argument})

    def start_check(self, names: Sequence[str], report_use: Callable[[ErrorInfo], None] | None = None) -> None:
        """Replace the forbidden names with `names`, and clear `first_violation`.

        The first use is stored there and passed to `report_use`. The call itself is not blocked.
        """
        self.first_violation = None
        self._matchers = {name: _build_matcher(name) for name in names}
        self._report_use = report_use

    def instrument_calls(self, tree: ast.AST, file: str, line: int = 0) -> Any:
        """Wrap the callees and arguments in `tree` in hooks that report `file`, and `line` if it is nonzero.

        Modifies `tree` in place and returns it. Does nothing unless `enabled`.
        """
        if not self.enabled:
            return tree
        for node in list(ast.walk(tree)):
            if isinstance(node, ast.Call):
                wrap = partial(_wrap_in_hook, file=get_relative_path(file), line=line)
                if not (isinstance(node.func, ast.Name) and node.func.id in EXEMPT_CALLEES):
                    node.args = [wrap(ARGUMENT_HOOK, argument) for argument in node.args]
                    for keyword in node.keywords:
                        keyword.value = wrap(ARGUMENT_HOOK, keyword.value)
                node.func = wrap(CALLEE_HOOK, node.func)
        return tree

    def _inspect_callee(self, value: Any, file: str, line: int) -> Any:
        """Record `value` if it is forbidden, and return it. For `eval` and `exec`, return an instrumenting wrapper."""
        self._record_if_forbidden(value, file, line)
        return partial(self._evaluate_instrumented, value, file, line) if value is eval or value is exec else value

    def _inspect_argument(self, value: Any, file: str, line: int) -> Any:
        """Record `value` if it is a forbidden callable other than a class, and return it unchanged."""
        if callable(value) and not isinstance(value, type):  # a class is mostly passed to name a type
            self._record_if_forbidden(value, file, line)
        return value

    def _record_if_forbidden(self, value: Any, file: str, line: int) -> None:
        if self.first_violation is not None:
            return
        for name, matches in self._matchers.items():
            if matches(value.func if isinstance(value, partial) else value):
                self.first_violation = ErrorInfo(f"`{name}` may not be used here.", file, line)
                if self._report_use:
                    self._report_use(self.first_violation)

    def _evaluate_instrumented(
        self, function: Any, file: str, line: int, source: Any, *scopes: Any, **kwargs: Any
    ) -> Any:
        """Call `function`, which is `eval` or `exec`, on `source`, instrumenting it first if it is a string."""
        if isinstance(source, str):
            mode = function.__name__
            tree = ast.parse(source.lstrip(" \t") if function is eval else source, "<string>", mode)
            source = compile(self.instrument_calls(tree, file, line), "<string>", mode, dont_inherit=True)
        caller = sys._getframe(1)
        return function(source, *(scopes or kwargs.values() or (caller.f_globals, caller.f_locals)))


FORBIDDEN_CALL_MONITOR = ForbiddenCallMonitor()


def _wrap_in_hook(hook_name: str, value: ast.expr, file: str, line: int) -> ast.expr:
    """Return a call of `hook_name` on `value` and its location, or `value` if it is an argument to ignore."""
    if hook_name == ARGUMENT_HOOK and not isinstance(value, ast.Name | ast.Attribute | ast.Subscript):
        return value
    parts = ast.Name(hook_name, ast.Load()), ast.Constant(file), ast.Constant(line or value.end_lineno)
    name, *location = (ast.copy_location(part, value) for part in parts)
    return ast.copy_location(ast.Call(name, [value, *location], []), value)


@cache
def _build_matcher(name: str) -> Matcher:
    """Return a predicate that is true for the callables that `name` forbids. Raises ValueError if it is unknown."""
    first, dot, rest = name.partition(".")
    name = MODULE_ALIASES.get(first, first) + dot + rest
    if not dot and not hasattr(builtins, first) and importlib.util.find_spec(name):
        return partial(_belongs_to_module, name)  # a whole library, which need not be imported
    try:
        target = pkgutil.resolve_name(f"builtins:{name}" if hasattr(builtins, first) else name)
    except (ImportError, AttributeError, ValueError):
        raise ValueError(f"`{name}` is no built-in, method, function or library in the sandbox") from None
    if isinstance(target, ModuleType):
        return partial(_belongs_to_module, name)
    targets = [target, *_find_equivalents(name)]
    return lambda value: any(_matches_target(target, value) for target in targets)


def _find_equivalents(name: str) -> Iterator[Any]:
    """Yield the other spellings of the function `name`: as a method, in place, or in a sibling module."""
    namespace, _, function = name.rpartition(".")
    for namespaces in EQUIVALENT_NAMESPACES:
        if namespace in namespaces and function not in HOMONYMS:
            for owner, suffix in product(map(pkgutil.resolve_name, namespaces), ("", "_")):
                equivalent = getattr(owner, function.removesuffix("_") + suffix, None)
                if callable(equivalent) and not isinstance(equivalent, type):
                    yield equivalent


def _matches_target(target: Any, value: Any) -> bool:
    """Return True if `value` is `target`, a bound method of it, or a subclass or instance of a library class."""
    if isinstance(value, MethodType):
        return value.__func__ is getattr(target, "__func__", target) or _matches_target(target, value.__func__)
    if isinstance(value, BuiltinMethodType) and (owner := getattr(target, "__objclass__", None)):
        return isinstance(value.__self__, owner) and value.__name__ == target.__name__
    if isinstance(target, type) and target.__module__ != "builtins":  # a subclass, or a layer that is called
        return issubclass(value if isinstance(value, type) else type(value), target)
    return value is target


def _belongs_to_module(module: str, value: Any) -> bool:
    """Return True if `module` or a submodule defines `value`, or `module` exports it."""
    owner = value if hasattr(type(value), "__get__") or isinstance(value, type | MethodType) else type(value)
    defining_module = getattr(value if isinstance(value, BuiltinMethodType) else owner, "__module__", None)
    return f"{defining_module}.".startswith(f"{module}.") or (
        module in sys.modules and id(value) in _get_exported_function_ids(module)
    )


@cache
def _get_exported_function_ids(module: str) -> set[int]:
    """Return the ids of the functions that `module` exports from C or from any module of the same library."""
    library = module.partition(".")[0]
    members = _list_public_members(sys.modules[module])
    exported = [member for member in members if callable(member)]
    for member in members:
        if isinstance(member, ModuleType) and member.__name__.startswith(f"{module}."):
            exported += [inner for inner in _list_public_members(member) if isinstance(inner, BuiltinMethodType)]
    defining_modules = {
        id(member): str(getattr(member, "__module__", library)) for member in exported if not isinstance(member, type)
    }
    return {
        key
        for key, defining_module in defining_modules.items()
        if defining_module.lstrip("_").partition(".")[0] in (library, "None")
    }


def _list_public_members(module: ModuleType) -> list[Any]:
    return [member for name, member in vars(module).items() if not name.startswith("_")]
