"""Decides from a submission's source code whether it may use a GPU without testing that one is available.

A false positive only slows the submission's torch operations, so names are matched regardless of their scope.
"""

import ast
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from grader.pysource.parsing import parse_tree

MENTION_PATTERN = re.compile(r"cuda|mps|pin_memory|device|\.to\b")
# Also a template or a prefix, such as "cuda:%d", and a tensor type's name.
GPU_STRING_PATTERN = re.compile(r"(cuda|mps)([:%{]\S*)?|torch\.cuda\.\w*")
GPU_FUNCTIONS = {"cuda", "pin_memory", "current_device", "record_stream"}
DEVICE_FUNCTIONS = {"to", "device", "set_default_device", "Generator"}  # their first argument is a device


def requests_gpu(sources: Sequence[str]) -> bool:
    """Return True if any of `sources` may name a GPU device outside a branch that requires `is_available()`.

    An integer or externally configured device counts, as does unparsable source that matches MENTION_PATTERN.
    """
    if not any(map(MENTION_PATTERN.search, sources)):
        return False
    nodes: list[ast.AST] = []
    for source in sources:
        try:
            nodes += _walk_unguarded(parse_tree(source))
        except (SyntaxError, ValueError, RecursionError):
            if MENTION_PATTERN.search(source):  # a notebook's other cells may still run
                return True
    return any(map(_names_gpu, nodes)) or _may_pass_gpu_device(nodes)


def _walk_unguarded(tree: ast.AST) -> Iterator[ast.AST]:
    """Yield the nodes of `tree`, except for branches that need a GPU and constants that are only compared."""
    pending = [tree]
    while pending:
        match node := pending.pop():
            case ast.If(test, _, alternative) if _requires_gpu(test):
                pending += alternative
            case ast.IfExp(test, _, alternative_value) if _requires_gpu(test):
                pending.append(alternative_value)
            case ast.Compare(left, comparators=[ast.Constant()]):
                pending.append(left)
            case _:
                yield node
                pending += ast.iter_child_nodes(node)


def _requires_gpu(condition: ast.expr) -> bool:
    """Return whether `condition` is a call of any `.is_available()`, alone or as an operand of `and`."""
    match condition:
        case ast.Call(ast.Attribute(attr="is_available")):
            return True
        case ast.BoolOp(ast.And(), operands):
            return any(map(_requires_gpu, operands))
    return False


def _names_gpu(node: ast.AST) -> bool:
    """Return whether `node` is a GPU device string, a call of one of GPU_FUNCTIONS, or a request to pin memory."""
    match node:
        case ast.Constant(str(value)):
            return bool(GPU_STRING_PATTERN.fullmatch(value))
        case ast.Call(ast.Attribute(attr=name)):
            return name in GPU_FUNCTIONS
        case ast.keyword("pin_memory", value):
            return not (isinstance(value, ast.Constant) and not value.value)
    return False


def _may_pass_gpu_device(nodes: Sequence[ast.AST]) -> bool:
    """Return True if an integer or a setting read from outside the sources can reach a device argument."""
    values_by_name = defaultdict[str | None, list[ast.expr]](list)
    for name, value in _find_bindings(nodes):
        if name:
            values_by_name[name].append(value)
    literal_keys = {_get_name(key) for node in nodes if isinstance(node, ast.Dict) for key in node.keys}
    pending = [argument for node in nodes for argument in _get_device_arguments(node)]
    while pending:
        match expression := pending.pop():
            case ast.Constant(value=constant) if type(constant) is int:
                return True
            case ast.Call(ast.Name("int")):
                return True
            case ast.IfExp(test, body, alternative):
                pending += [alternative] if _requires_gpu(test) else [body, alternative]
            case ast.BoolOp(_, elements) | ast.List(elements) | ast.Tuple(elements):
                pending += elements
            case ast.Subscript(sequence, ast.Constant(int())):
                pending.append(sequence)
            case ast.Subscript(slice=ast.Constant(str(key))) if key not in literal_keys:
                return True
            case _:
                pending += values_by_name.pop(_get_name(expression), [])
    return False


def _get_device_arguments(node: ast.AST) -> list[ast.expr]:
    match node:
        case ast.Call(function, arguments) if _get_name(function) in DEVICE_FUNCTIONS:
            return arguments[:1]
        case ast.keyword("device", value):
            return [value]
    return []


def _find_bindings(nodes: Sequence[ast.AST]) -> Iterator[tuple[str | None, ast.expr]]:
    """Yield each variable, attribute, key or parameter name with an expression that is bound to it."""
    parameters_by_function = {
        node.name: [parameter.arg for parameter in node.args.args if parameter.arg != "self"]
        for node in nodes
        if isinstance(node, ast.FunctionDef)
    }
    for node in nodes:
        match node:
            case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)):
                yield from zip(map(_get_name, targets), values, strict=False)
            case ast.Assign(targets, value):
                yield from ((_get_name(target), value) for target in targets)
            case ast.AnnAssign(target=target, value=ast.expr() as value):
                yield _get_name(target), value
            case ast.keyword(name, value):
                yield name, value
            case ast.Dict(keys, values):
                yield from zip(map(_get_name, keys), values, strict=True)
            case ast.arguments():
                positional = reversed([*node.posonlyargs, *node.args])
                positional_defaults = zip(positional, reversed(node.defaults), strict=False)
                defaults = [*positional_defaults, *zip(node.kwonlyargs, node.kw_defaults, strict=True)]
                yield from ((parameter.arg, default) for parameter, default in defaults if default)
            case ast.Call(ast.Attribute(attr="add_argument"), [*_, ast.Constant(str(option))], keywords):
                name = option.lstrip("-").replace("-", "_")
                yield from ((name, keyword.value) for keyword in keywords if keyword.arg == "default")
            case ast.Call(function, arguments):
                yield from zip(parameters_by_function.get(_get_name(function) or "", []), arguments, strict=False)


def _get_name(expression: ast.expr | None) -> str | None:
    """Return the last identifier or string key of `expression`: "gpu" for `gpu`, `args.gpu` and `config["gpu"]`."""
    match expression:
        case ast.Name(name) | ast.Attribute(attr=name) | ast.Constant(str(name)):
            return name
        case ast.Subscript(slice=ast.Constant(str(name))):
            return name
    return None
