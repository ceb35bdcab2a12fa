"""Finding, without running it, the files that a student's code may open."""

import ast
import itertools
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

UNKNOWN = "*"
MAX_VALUES = 64  # for one expression
MAX_DEPTH = 8  # of nested expressions and variables
JOINING_CALLS = {"join", "joinpath", "Path", "PurePath", "PosixPath"}
TRANSPARENT_CALLS = {"str", "abspath", "realpath", "normpath", "fspath", "resolve", "absolute"}
_FORMAT_FIELD = re.compile(r"\{[^{}]*\}|%[\d.]*[sdif]")


def find_path_patterns(nodes: Sequence[ast.AST]) -> Iterator[str]:
    """Yield each string and path that the expressions among `nodes` build, with `*` for a part that is not known."""
    evaluator = _PathEvaluator(nodes)
    for node in nodes:
        if isinstance(node, ast.Constant | ast.JoinedStr | ast.BinOp | ast.Call):
            for value in evaluator.evaluate(node, MAX_DEPTH):
                # An unknown base directory is usually the working directory, or the file's own.
                pattern = re.sub(r"\*+", UNKNOWN, value.replace("\\", "/"))
                yield re.sub(r"^(\*/)+", "", pattern)


class _PathEvaluator:
    """Evaluates string expressions. A variable may have any value that the file binds to its name."""

    def __init__(self, nodes: Iterable[ast.AST]) -> None:
        self._bindings: dict[str, list[ast.expr]] = defaultdict(list)
        self._variable_values: dict[str, list[str]] = {}
        for node in nodes:
            match node:
                case ast.Assign(targets, value):
                    for target in targets:
                        self._bindings[_get_name(target)].append(value)
                case ast.AnnAssign(target, _, ast.expr() as value) | ast.For(target, value):
                    self._bindings[_get_name(target)].append(value)
                case ast.comprehension(target, value):
                    self._bindings[_get_name(target)].append(value)
                case ast.arguments(args=parameters, defaults=defaults):
                    for parameter, default in zip(reversed(parameters), reversed(defaults), strict=False):
                        self._bindings[parameter.arg].append(default)
        self._bindings.pop("", None)

    def evaluate(self, node: ast.expr, depth: int) -> list[str]:
        """Return the strings that `node` may evaluate to, with UNKNOWN for parts unresolved within `depth` levels."""
        if depth == 0:
            return [UNKNOWN]
        match node:
            case ast.Constant(str(value)):
                return [value]
            case ast.Name() | ast.Attribute():
                return self._evaluate_variable(_get_name(node), depth - 1)
            case ast.List(items) | ast.Tuple(items):
                return self._evaluate_alternatives(items, depth - 1)
            case ast.FormattedValue(inner):
                return self.evaluate(inner, depth - 1)
            case ast.JoinedStr(parts):
                return ["".join(values) for values in self._combine(parts, depth - 1)]
            case ast.BinOp(left, ast.Add(), right):
                return ["".join(values) for values in self._combine([left, right], depth - 1)]
            case ast.BinOp(left, ast.Div(), right):
                return [posixpath.join(*values) for values in self._combine([left, right], depth - 1)]
            case ast.BinOp(template, ast.Mod()) | ast.Call(ast.Attribute(template, "format")):
                return [_FORMAT_FIELD.sub(UNKNOWN, value) for value in self.evaluate(template, depth - 1)]
            case ast.Call():
                return self._evaluate_call(node, depth - 1)
        return [UNKNOWN]

    def _evaluate_call(self, call: ast.Call, depth: int) -> list[str]:
        name = _get_name(call.func)
        receiver = [call.func.value] if isinstance(call.func, ast.Attribute) else []
        if name == "iterdir":
            parts = [*receiver, ast.Constant(UNKNOWN)]
        elif name in ("joinpath", "glob"):
            parts = [*receiver, *call.args]
        elif name in JOINING_CALLS:
            parts = call.args
        elif name in TRANSPARENT_CALLS:
            parts = call.args[:1] or receiver
        else:
            parts = []
        return [posixpath.join(*values) for values in self._combine(parts, depth)] if parts else [UNKNOWN]

    def _evaluate_variable(self, name: str, depth: int) -> list[str]:
        if name not in self._variable_values:
            self._variable_values[name] = [UNKNOWN]  # for a binding that refers to itself
            self._variable_values[name] = self._evaluate_alternatives(self._bindings.get(name, []), depth)
        return self._variable_values[name]

    def _evaluate_alternatives(self, nodes: Sequence[ast.expr], depth: int) -> list[str]:
        values = dict.fromkeys(value for node in nodes for value in self.evaluate(node, depth))
        return list(values)[:MAX_VALUES] or [UNKNOWN]

    def _combine(self, nodes: Sequence[ast.expr], depth: int) -> Iterator[tuple[str, ...]]:
        """Return up to MAX_VALUES tuples of the Cartesian product of the possible values of `nodes`."""
        return itertools.islice(itertools.product(*(self.evaluate(node, depth) for node in nodes)), MAX_VALUES)


def _get_name(node: ast.expr) -> str:
    """Return the identifier of a name, the last component of an attribute, or "" for any other `node`."""
    if isinstance(node, ast.Attribute):
        return node.attr
    return node.id if isinstance(node, ast.Name) else ""
