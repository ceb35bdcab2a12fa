"""Recomputes the size of the array that a failed statement tried to convert to a scalar.

NumPy raises the same error for an array of one element, which older releases converted, as for a larger array.
"""

import ast
import linecache
import sys
from collections import ChainMap
from traceback import FrameSummary
from types import FrameType

_PURE_FUNCTIONS = """
    T abs argmax argmin array asarray diag dot exp flatten inv linalg log matmul max mean min norm ones power ravel
    reshape shape sign sqrt square squeeze std sum transpose where zeros
"""
_PURE_ATTRIBUTES = frozenset(_PURE_FUNCTIONS.split())
_PURE_NODES = (
    ast.Name | ast.Constant | ast.BinOp | ast.UnaryOp | ast.Subscript | ast.Slice | ast.Tuple | ast.List | ast.Compare
) | (ast.Call | ast.Attribute | ast.keyword | ast.operator | ast.unaryop | ast.cmpop | ast.Load)
_MAX_ELEMENT_COUNT = 1_000_000


def get_operand_size(frame: FrameType, location: FrameSummary) -> int | None:
    """Return the element count of the converted array, or None if it cannot be recomputed without side effects."""
    try:
        operand = _find_operand(location)
        if operand is None:
            return None
        variables = _copy_variables(operand, frame)
        value = eval(compile(ast.Expression(operand), "<operand>", "eval"), {"__builtins__": __builtins__}, variables)
        return int(value.size) if value.ndim else None
    except Exception:  # the source is unavailable, or the operand is impure
        return None


def _find_operand(location: FrameSummary) -> ast.expr | None:
    """Return the expression that the instruction at `location` converted to a scalar, or None if it is ambiguous."""
    span = (location.lineno, location.colno, location.end_lineno, location.end_colno)
    for node in ast.walk(ast.parse("".join(linecache.getlines(location.filename)))):
        if isinstance(node, ast.Call) and len(node.args) == 1 and _get_span(node) == span:
            is_conversion = ast.unparse(node.func).partition(".")[0] in ("float", "int", "math")
            return node.args[0] if is_conversion else None
        if isinstance(node, ast.Assign) and span in map(_get_span, node.targets):
            return node.value
        if isinstance(node, ast.AugAssign) and span in (_get_span(node), _get_span(node.target)):
            return node.value
    return None


def _get_span(node: ast.expr | ast.stmt) -> tuple[int | None, ...]:
    return (node.lineno, node.col_offset, node.end_lineno, node.end_col_offset)


def _copy_variables(operand: ast.expr, frame: FrameType) -> dict[str, object]:
    """Copy the variables of `operand` from `frame`. Raise ValueError if evaluating it could run arbitrary code."""
    numpy = sys.modules["numpy"]
    namespace = ChainMap(dict(frame.f_locals), frame.f_globals)
    variables: dict[str, object] = {}
    for node in ast.walk(operand):
        if not isinstance(node, _PURE_NODES) or (isinstance(node, ast.Attribute) and node.attr not in _PURE_ATTRIBUTES):
            raise ValueError("operand has a node that may have side effects")
        if isinstance(node, ast.Name):
            value = namespace[node.id]
            if type(value) is numpy.ndarray and not value.dtype.hasobject and value.size <= _MAX_ELEMENT_COUNT:
                variables[node.id] = value.copy()
            elif value is numpy or type(value) in (int, float, bool) or issubclass(type(value), numpy.number):
                variables[node.id] = value
            else:
                raise ValueError(f"{node.id} is not an array or a number")
    return variables
