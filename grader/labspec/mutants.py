"""Mutation of the parts of a solution that students write.

General mutation libraries run a test suite in place, and do not mutate tensor reductions or remove calls.
"""

import ast
import copy
import difflib
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from msgspec import Struct

from grader.labspec.templating import find_student_written_lines
from grader.pysource.parsing import parse_tree

OPERATOR_REPLACEMENTS: dict[type, list[type]] = {
    ast.Add: [ast.Sub, ast.Mult],
    ast.Sub: [ast.Add, ast.Mult],
    ast.Mult: [ast.Div, ast.Add],
    ast.Div: [ast.Mult, ast.FloorDiv],
    ast.Pow: [ast.Mult],
    ast.And: [ast.Or],
    ast.Or: [ast.And],
    ast.Eq: [ast.NotEq, ast.GtE, ast.LtE],
    ast.NotEq: [ast.Eq],
    ast.Gt: [ast.GtE, ast.Lt],
    ast.GtE: [ast.Gt, ast.LtE],
    ast.Lt: [ast.LtE, ast.Gt],
    ast.LtE: [ast.Lt, ast.GtE],
    ast.Is: [ast.IsNot],
    ast.IsNot: [ast.Is],
}
ATOMIC_EXPRESSIONS = ast.Name | ast.Attribute | ast.Call | ast.Subscript
INTERCHANGEABLE_NAMES = [
    ["mean", "sum", "max"],
    ["min", "max"],
    ["argmax", "argmin"],
    ["log", "log2", "log1p", "exp"],
    ["relu", "sigmoid", "tanh", "abs"],
    ["softmax", "log_softmax"],
    ["cross_entropy", "nll_loss"],
    ["CrossEntropyLoss", "NLLLoss"],
    ["BCELoss", "BCEWithLogitsLoss"],
    ["values", "indices"],
    ["eval", "train"],
    ["no_grad", "enable_grad"],
]


class Mutant(Struct, frozen=True):
    """The `source` of the solution's `file` after one mutation."""

    file: str
    source: str
    line_number: int  # of the changed line
    original_line: str
    mutated_line: str  # as `[[survivor]]` quotes it


def generate_mutants(file: str, solution: str, starter: str) -> list[Mutant]:
    """Return the distinct mutants of the student-written lines of `solution`, the source of `file`, in line order."""
    student_line_numbers = find_student_written_lines(solution, starter)
    lines = solution.encode().splitlines(keepends=True)
    mutants_by_ast: dict[str, Mutant] = {}
    for node in ast.walk(parse_tree(solution)):
        if isinstance(node, ast.expr | ast.stmt) and node.lineno in student_line_numbers:
            start = sum(map(len, lines[: node.lineno - 1])) + node.col_offset
            end = sum(map(len, lines[: (node.end_lineno or 1) - 1])) + (node.end_col_offset or 0)
            for replacement in generate_replacements(node):
                source = _splice_node(solution, start, end, replacement)
                with suppress(SyntaxError):  # an edit inside an f-string or a pattern may not parse
                    ast_dump = ast.dump(parse_tree(source))
                    mutants_by_ast.setdefault(ast_dump, _build_mutant(file, solution, source, node.lineno))
    mutants_by_ast.pop(ast.dump(parse_tree(solution)), None)
    return sorted(mutants_by_ast.values(), key=lambda mutant: mutant.line_number)


def _splice_node(source: str, start: int, end: int, replacement: ast.AST) -> str:
    """Return `source` with the UTF-8 bytes from `start` to `end` replaced, in parentheses where necessary."""
    text = ast.unparse(ast.fix_missing_locations(replacement))
    prefix = source.encode()[:start].decode()
    suffix = source.encode()[end:].decode()
    is_postfix_operand = suffix.startswith((".", "[", "(")) and not isinstance(
        replacement, ATOMIC_EXPRESSIONS
    )  # as in `0.sum()`
    has_low_precedence = isinstance(replacement, ast.BinOp | ast.BoolOp | ast.Compare | ast.IfExp)
    if is_postfix_operand or has_low_precedence:
        text = f"({text})"
    return prefix + text + suffix


def generate_replacements(node: ast.AST) -> Iterator[ast.AST]:
    """Yield each node that results from one mutation of `node` itself."""
    match node:
        case ast.BinOp(left, op, right):
            yield from (left, right)
            yield from (_copy_node(node, op=operator) for operator in _list_replacement_operators(op))
        case ast.BoolOp(op):
            yield from (_copy_node(node, op=operator) for operator in _list_replacement_operators(op))
        case ast.AugAssign(target, op, value):
            yield ast.Assign([target], value)
            yield from (_copy_node(node, op=operator) for operator in _list_replacement_operators(op))
        case ast.Compare(ops=[op]):
            yield from (_copy_node(node, ops=[operator]) for operator in _list_replacement_operators(op))
        case ast.UnaryOp(operand=operand):
            yield operand
        case ast.IfExp(body=body, orelse=orelse):
            yield from (body, orelse)
        case ast.Constant(bool(value)):
            yield ast.Constant(not value)
        case ast.Constant(int(value) | float(value)):
            deltas = (1, -1) if type(value) is int else (0.01, -0.01)
            yield from (ast.Constant(round(value + delta, 6)) for delta in deltas)
        case ast.Call(function, args):
            yield from (argument for argument in args[:1] if not isinstance(argument, ast.Starred))
            if isinstance(function, ast.Attribute):
                yield function.value
        case ast.Attribute(attr=name) | ast.Name(id=name) if isinstance(node.ctx, ast.Load):
            field = "attr" if isinstance(node, ast.Attribute) else "id"
            alternatives = {other for group in INTERCHANGEABLE_NAMES if name in group for other in group} - {name}
            yield from (_copy_node(node, **{field: alternative}) for alternative in sorted(alternatives))
        case ast.Expr(ast.Call()) | ast.Break() | ast.Continue():
            yield ast.Pass()


def _list_replacement_operators(operator: ast.AST) -> list[ast.AST]:
    return [operator_type() for operator_type in OPERATOR_REPLACEMENTS.get(type(operator), [])]


def _copy_node(node: ast.AST, **fields: Any) -> ast.AST:
    """Return a shallow copy of `node` with `fields` replaced."""
    node_copy = copy.copy(node)
    vars(node_copy).update(fields)
    return node_copy


def _build_mutant(file: str, solution: str, source: str, line_number: int) -> Mutant:
    """Return the mutant for `source`, with the lines that differ from `solution` stripped and joined by spaces."""
    diff = list(difflib.ndiff(solution.splitlines(), source.splitlines()))
    removed, added = (" ".join(line[2:].strip() for line in diff if line.startswith(sign)) for sign in "-+")
    return Mutant(file, source, line_number, removed, added)
