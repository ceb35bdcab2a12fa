"""Generate small candidate edits of a student's code, ordered by cost.

An edit costs less if it is of a common kind, is on a suspicious line, or makes the code more similar to the solution.
"""

import ast
import builtins
import copy
import difflib
import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import islice, permutations
from typing import NamedTuple

from grader.labspec.mutants import ATOMIC_EXPRESSIONS, generate_replacements
from grader.pysource.names import list_bound_names
from grader.repair.parsed_source import (
    MAX_ADDED_TOKENS,
    ParsedSource,
    extract_features,
    iter_expressions,
    list_variables,
    tokenize,
)

# Templates that wrap the expression `@`. Tensor axes, shapes, reductions and signs are tried first.
TENSOR_WRAPPERS = """-@; 1 - @; @.reshape(-1); @.unsqueeze(1); @.unsqueeze(0); @.mean(); @.sum(); @.float(); @.T;
    2 * @ - 1; @.clamp(min=0); @.sigmoid(); @.detach()"""
REDUCTIONS = {"argmax", "argmin", "max", "min", "mean", "sum", "softmax", "log_softmax"}
REDUCTION_ARGUMENTS = "dim=-1", "dim=0", "keepdim=True"
GENERIC_WRAPPERS = "not @; @ + 1; @ - 1; @(); [@]; list(@); len(@); @[::-1]"
# The base cost of each kind of edit.
VARIANT_COST = -3
TYPO_COST = -3
OPERATOR_COST = 0.5
MUTATION_COST = 1
STRUCTURE_COST = 1
RENAME_COST = 2
WRAP_COST = 2.5
TRANSPLANT_COST = 2.5  # code copied from the solution

PLACEHOLDER = "hole__"
MAX_NAME_MAPPINGS = 12


class Edit(NamedTuple):
    """A replacement of the characters from `start` up to `end`."""

    start: int
    end: int
    replacement: str

    def apply_to(self, text: str) -> str:
        return text[: self.start] + self.replacement + text[self.end :]


WeightedEdits = Iterator[tuple[float, Edit]]


@dataclass(frozen=True)
class SolutionHints:
    """Hints for one check: the solution's lines that it executes, and its variants' (correct, wrong) edits."""

    solution: ParsedSource
    executed_lines: frozenset[int]
    variant_edits: Sequence[Sequence[str]]
    uses_tensors: bool

    @cached_property
    def statements(self) -> list[tuple[ast.FunctionDef | None, ast.stmt]]:
        return list(self.solution.iter_statements(set(self.executed_lines)))

    @cached_property
    def features(self) -> frozenset[str]:
        return extract_features("\n".join(self.solution.lines[line - 1] for line in sorted(self.executed_lines)))


def generate_edits(code: ParsedSource, line_costs: Mapping[int, float], hints: SolutionHints) -> list[Edit]:
    """Return candidate edits of `code`, cheapest first. `line_costs` maps each line to edit to its added cost.

    If `code` has a syntax error, return only syntax fixes, ignoring `line_costs` and `hints`.
    """
    if code.error:
        return list(dict.fromkeys(_generate_syntax_fixes(code, code.error)))
    solution_features = hints.features
    student_features = extract_features("\n".join(code.lines[line - 1] for line in sorted(line_costs)))
    costs = {edit: cost for cost, edit in _revert_variant_edits(code, hints)}
    for function, statement in code.iter_statements(set(line_costs)):
        generator = _EditGenerator(code, function, hints)
        for cost, edit in *generator.edit_statement(statement), *generator.edit_expressions(statement):
            old = code.text[edit.start : edit.end]
            added = extract_features(edit.replacement) - extract_features(old)
            removed = extract_features(old) - extract_features(edit.replacement)
            similarity = (
                2 * len(added & solution_features - student_features)
                + len(removed - solution_features)
                - len(added - solution_features)
                - len(removed & solution_features)
            )
            size = max(len(added), len(removed))
            cost += line_costs[statement.lineno] + 0.15 * size - 0.15 * max(min(similarity, size + 4), -4)
            if tokenize(old) != tokenize(edit.replacement) or old.strip() == edit.replacement.strip():
                costs[edit] = min(cost, costs.get(edit, cost))
    return sorted(costs, key=lambda edit: costs[edit])


def _generate_syntax_fixes(code: ParsedSource, error: SyntaxError) -> Iterator[Edit]:
    """Yield edits of indentation, punctuation and keywords on the line of `error` and the two lines above it."""
    error_line = error.lineno or 1
    for line_number in range(min(error_line, len(code.lines)), max(error_line - 3, 0), -1):
        start = code.get_line_span(line_number, line_number)[0]
        line = code.lines[line_number - 1].partition("#")[0].rstrip()
        indent_width = len(line) - len(line.lstrip())
        indents = [text[: len(text) - len(text.lstrip())] for text in code.lines[:line_number] if text.strip()]
        for indent in reversed(indents[-9:]):
            yield from (Edit(start, start + indent_width, indent + extra) for extra in ("", "    ", "\t"))
        for match in reversed(list(re.finditer(r"\w+|[^\w\s]", line))):
            end = start + match.end()
            yield from (Edit(end, end, symbol) for symbol in (")", "]", ":", ",", "}", "("))
            if not match[0].isalnum():
                yield from (Edit(end - 1, end, symbol) for symbol in ("", "==", ")", "]"))
            elif keywords := difflib.get_close_matches(match[0], ["elif", "else", "return", "while", "def"], 1):
                yield Edit(start + match.start(), end, keywords[0])


def _revert_variant_edits(code: ParsedSource, hints: SolutionHints) -> WeightedEdits:
    """Yield an edit that restores the correct text wherever `code` contains a variant's wrong text."""
    for correct, wrong in hints.variant_edits:
        if len(tokenize(wrong)) > 1:
            for match in re.finditer(r"\s*".join(map(re.escape, tokenize(wrong))), code.text):
                yield VARIANT_COST, Edit(match.start(), match.end(), correct.strip())


class _EditGenerator:
    """Generates the edits for one function, or for the module level if `function` is None."""

    def __init__(self, code: ParsedSource, function: ast.FunctionDef | None, hints: SolutionHints) -> None:
        self._code = code
        self._function = function
        self._hints = hints
        self._local_names = list_variables(function or code.tree)
        self._is_method = function is not None and function.col_offset > 0
        self._global_names = [name for statement in code.tree.body for name in list_bound_names(statement)]

    def edit_statement(self, node: ast.stmt) -> WeightedEdits:
        """Yield (cost, edit) pairs that mutate, re-indent, delete or replace `node`, or add a statement beside it."""
        code = self._code
        start, end = code.get_span(node)
        line_start, line_end = code.get_line_span(node.lineno, node.end_lineno or node.lineno)
        indent = code.text[line_start:start]
        full_text = code.text[line_start:line_end]
        indent_unit = "\t" if "\t" in indent else "    "
        for mutant in generate_replacements(node):
            yield MUTATION_COST, Edit(start, end, ast.unparse(ast.fix_missing_locations(mutant)))
        if indent.strip():  # another statement precedes it on the line
            return
        if re.match(f"({indent_unit}){{{2 + self._is_method}}}", indent):  # a dedent stays in the function
            dedent_cost = TYPO_COST if isinstance(node, ast.Return) else STRUCTURE_COST
            yield dedent_cost, Edit(line_start, line_end, re.sub(f"(?m)^{indent_unit}", "", full_text))
        yield STRUCTURE_COST, Edit(line_start, line_end, textwrap.indent(full_text, indent_unit))
        yield RENAME_COST, Edit(line_start, min(line_end + 1, len(code.text)), "")
        yield RENAME_COST + 0.5, Edit(start, end, "pass")
        insertions = []
        if isinstance(node, ast.Expr | ast.Assign):
            yield STRUCTURE_COST, Edit(start, code.get_span(node.value)[0], "return ")
        if isinstance(node, ast.Expr) and (receiver := re.match(r"\w+", code.get_text(node))):
            yield STRUCTURE_COST, Edit(start, start, f"{receiver[0]} = ")  # assign a discarded result
        if isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name):
            yield MUTATION_COST, Edit(start, code.get_span(node.value)[0], f"{node.targets[0].id} += ")
        if isinstance(node, ast.Assign | ast.Return) and isinstance(node.value, ast.Call):
            yield STRUCTURE_COST, Edit(start, code.get_span(node.value)[0], "")  # the call mutates in place
        if self._function and node is self._function.body[-1]:
            insertions += [f"return {name}" for name in self._local_names]
        for function, solution_statement in self._hints.statements:
            for text in self._translate_names(solution_statement, function):
                if _can_replace(solution_statement, node):
                    yield TRANSPLANT_COST, Edit(start, end, text.replace("\n", f"\n{indent}"))
                if not hasattr(solution_statement, "body"):
                    insertions.append(text)
        for text in insertions:
            yield (
                TRANSPLANT_COST + (0 if text.startswith("return") else 1),
                Edit(line_end, line_end, f"\n{indent}{text}"),
            )
            yield TRANSPLANT_COST + 1.5, Edit(line_start, line_start, f"{indent}{text}\n")

    def edit_expressions(self, statement: ast.stmt) -> WeightedEdits:
        """Yield (cost, edit) for each replacement of one expression of `statement`, parenthesised where needed."""
        nodes = list(iter_expressions(statement))
        top_level = [node for node in ast.iter_child_nodes(statement) if node in nodes]
        delimited = [*top_level, *(arg for node in nodes if isinstance(node, ast.Call) for arg in node.args)]
        callees = [node.func for node in nodes if isinstance(node, ast.Call)]
        for node in nodes:
            for cost, text in self._generate_replacements(node, node in top_level, node in callees):
                is_unambiguous = node in delimited or _is_atom(text)
                yield cost, Edit(*self._code.get_span(node), text if is_unambiguous else f"({text})")

    def _generate_replacements(
        self, node: ast.expr, is_top_level: bool, is_callee: bool
    ) -> Iterator[tuple[float, str]]:
        """Yield (cost, text) for each replacement of the expression `node`."""
        text = self._code.get_text(node)
        for mutant in *generate_replacements(node), *_rearrange_operands(node), *_regroup_operands(node):
            is_operator = type(mutant) is type(node) and isinstance(node, ast.BinOp | ast.Compare)
            yield (OPERATOR_COST if is_operator else MUTATION_COST), ast.unparse(ast.fix_missing_locations(mutant))
        yield from self._generate_spelling_fixes(node, text, is_callee)
        if (
            is_callee
            or isinstance(getattr(node, "ctx", None), ast.Store)
            or text in self._global_names
            or text == "self"
        ):
            return
        operand = text if _is_atom(text) else f"({text})"
        if not isinstance(node, ast.Constant | ast.Slice | ast.Tuple):
            if self._hints.uses_tensors:
                for template in TENSOR_WRAPPERS.split(";"):
                    yield WRAP_COST - (0.5 if is_top_level else 0), template.strip().replace("@", operand)
            for template in GENERIC_WRAPPERS.split(";"):
                yield WRAP_COST + (1 if self._hints.uses_tensors else 0), template.strip().replace("@", operand)
            yield from (
                (TRANSPLANT_COST, template.replace(PLACEHOLDER, operand)) for template in self._solution_wrappers
            )
        for node_type, donor_text in self._donor_expressions:
            if node_type is ast.Constant:
                if isinstance(node, ast.Constant) and donor_text[-1].isdigit() == text[-1].isdigit():
                    yield MUTATION_COST + 0.3, donor_text
            elif is_top_level or node_type is type(node):
                yield TRANSPLANT_COST, donor_text

    def _generate_spelling_fixes(self, node: ast.expr, text: str, is_callee: bool) -> Iterator[tuple[float, str]]:
        """Yield (cost, text) for similar names, attributes and strings, and for a reduction's missing argument."""
        combined_source = self._code.text + self._hints.solution.text
        known_names = [*self._local_names, *self._global_names]
        match node:
            case ast.Name(name) if name in self._local_names and name != "self":
                yield from ((RENAME_COST, candidate) for candidate in self._local_names if candidate != "self")
            case ast.Name(name) if name not in known_names and not hasattr(builtins, name):
                yield from (
                    (TYPO_COST, candidate)
                    for candidate in difflib.get_close_matches(name, [*known_names, *dir(builtins)], 3)
                )
                yield from ((0, candidate) for candidate in self._local_names)
            case ast.Attribute(attr=name):
                vocabulary = set(re.findall(r"\.(\w+)", combined_source)) - {name}
                for candidate in difflib.get_close_matches(name, sorted(vocabulary), 2, 0.5):
                    yield RENAME_COST, text.removesuffix(name) + candidate
                if not is_callee:
                    yield (TYPO_COST if f".{name}()" in combined_source else RENAME_COST), f"{text}()"
            case ast.Call(ast.Attribute(attr=name)) if self._hints.uses_tensors and name in REDUCTIONS:
                unclosed_call = text.removesuffix(")").rstrip(", \n")
                separator = "" if unclosed_call.endswith("(") else ", "
                yield from (
                    (MUTATION_COST, f"{unclosed_call}{separator}{argument})") for argument in REDUCTION_ARGUMENTS
                )
            case ast.Constant(str(literal)):
                vocabulary = set(re.findall(r"""["'](\w+)["']""", combined_source)) - {literal}
                yield from (
                    (0, repr(candidate)) for candidate in difflib.get_close_matches(literal, sorted(vocabulary), 2)
                )

    @cached_property
    def _donor_expressions(self) -> list[tuple[type, str]]:
        """(node type, text) of the solution's expressions, and of the numbers in the student's function."""
        donors: list[tuple[type, str]] = [
            (type(node), text)
            for function, statement in self._hints.statements
            for node in iter_expressions(statement)
            for text in self._translate_names(node, function)
        ]
        student_tokens = tokenize(self._code.get_text(self._function)) if self._function else []
        donors += [(ast.Constant, token) for token in student_tokens if token[0].isdigit()]
        return [donor for donor in dict.fromkeys(donors) if donor[0] is not ast.Name]

    @cached_property
    def _solution_wrappers(self) -> list[str]:
        """The solution's expressions, with PLACEHOLDER in the position of one operand."""
        templates = []
        for function, statement in self._hints.statements:
            for node in iter_expressions(statement):
                templates += [
                    text
                    for template in _build_templates(node)
                    for text in self._translate_names(template, function, max_free_names=1)
                ]
        return list(dict.fromkeys(templates))

    def _translate_names(self, node: ast.AST, function: ast.FunctionDef | None, max_free_names: int = 2) -> list[str]:
        """Return texts of `node`, from the solution's `function`, with the student's variable names; [] if none fits.

        Parameters are matched by position. Up to `max_free_names` other variables are permuted.
        """
        student_function = self._function
        parameter_pairs: tuple[tuple[str, str], ...] = ()
        if function and student_function:
            if function.name != student_function.name and f"def {function.name}(" in self._code.text:
                return []  # `node` belongs in another of the student's functions
            parameters = zip(function.args.args, student_function.args.args, strict=False)
            parameter_pairs = tuple((source.arg, target.arg) for source, target in parameters)
        solution_names = tuple(list_variables(function)) if function else ()
        return _enumerate_renamings(node, solution_names, parameter_pairs, tuple(self._local_names), max_free_names)


@lru_cache(maxsize=1 << 12)
def _enumerate_renamings(
    node: ast.AST,
    solution_names: tuple[str, ...],
    parameter_pairs: tuple[tuple[str, str], ...],
    student_names: tuple[str, ...],
    max_free_names: int,
) -> list[str]:
    """Return up to MAX_NAME_MAPPINGS texts of `node`, each with another mapping of its names to `student_names`.

    Return [] if `node` has more than `max_free_names` unmatched variables, or over 2 * MAX_ADDED_TOKENS tokens.
    """
    text = ast.unparse(node)
    parameter_map = dict(parameter_pairs)
    used_names = [
        name for name in dict.fromkeys(tokenize(text)) if name in solution_names and name not in parameter_map
    ]
    bound_names = list_variables(node) if hasattr(node, "body") else []
    free_names = [name for name in used_names if name not in student_names and name not in bound_names]
    if len(free_names) > max_free_names or len(tokenize(text)) > 2 * MAX_ADDED_TOKENS:
        return []
    unused_names = [name for name in student_names if name not in parameter_map.values() and name not in used_names]
    mappings = (
        parameter_map | dict(zip(free_names, permutation, strict=True))
        for permutation in permutations(unused_names, len(free_names))
    )
    return [_substitute_names(text, mapping) for mapping in islice(mappings, MAX_NAME_MAPPINGS)]


def _substitute_names(text: str, mapping: Mapping[str, str]) -> str:
    """Rename the words of `text` by `mapping`, except those that directly follow a dot or a quote."""
    return re.sub(r"""(?<![\w.'"])\w+""", lambda match: mapping.get(match[0], match[0]), text)


@lru_cache(maxsize=1 << 10)
def _build_templates(node: ast.expr) -> list[ast.expr]:
    """Return copies of `node`, each with PLACEHOLDER substituted for one operand."""
    placeholder = ast.Name(PLACEHOLDER, ast.Load())
    match node:
        case ast.BinOp(left, op, right):
            return [ast.BinOp(placeholder, op, right), ast.BinOp(left, op, placeholder)]
        case ast.Subscript(_, index):
            return [ast.Subscript(placeholder, index, ast.Load())]
        case ast.BoolOp(op, [left, right]):
            return [ast.BoolOp(op, [placeholder, right]), ast.BoolOp(op, [left, placeholder])]
        case ast.Call(function, args, keywords):
            methods = (
                [ast.Attribute(placeholder, function.attr, ast.Load())] if isinstance(function, ast.Attribute) else []
            )
            calls: list[ast.expr] = [ast.Call(callee, args, keywords) for callee in methods]
            return [*calls, ast.Call(function, [placeholder, *args[1:]], keywords)] if args else calls
    return []


def _rearrange_operands(node: ast.expr) -> Iterator[ast.expr]:
    """Yield copies of `node` with two operands swapped, or with one operand or index changed or removed."""
    match node:
        case ast.BinOp(left, ast.Sub() | ast.Div() | ast.Add() as op, right):
            yield ast.BinOp(right, op, left)
        case ast.Subscript(value, index, context):
            axes = index.elts if isinstance(index, ast.Tuple) else [index]
            yield from (value, ast.Subscript(value, ast.Tuple([ast.Slice(), *axes], context), context))
            if len(axes) > 1:
                yield ast.Subscript(value, ast.Tuple(axes[1:], context) if len(axes) > 2 else axes[1], context)
        case ast.BoolOp(values=values):
            yield from values
        case ast.IfExp(test, body, orelse):
            yield ast.IfExp(test, orelse, body)
        case ast.Constant(0 | 1 as value):
            yield from (ast.Constant(constant) for constant in (-1, 0.5) if constant != value)
        case ast.Tuple(items, context) if len(items) <= 3:
            yield from (ast.Tuple(list(order), context) for order in list(permutations(items))[1:])
        case ast.Call(function, args, keywords):
            match function:
                case ast.Attribute(ast.Call(ast.Attribute(value, first_method)) as inner, second_method):
                    swapped_call = ast.Call(ast.Attribute(value, second_method, ast.Load()), args, keywords)
                    yield ast.Call(ast.Attribute(swapped_call, first_method, ast.Load()), inner.args, inner.keywords)
            yield from (
                ast.Call(function, args, [keyword for keyword in keywords if keyword is not omitted])
                for omitted in keywords
            )
            for position in range(1, len(args)):
                swapped = copy.copy(args)
                swapped[position - 1 : position + 1] = args[position], args[position - 1]
                yield ast.Call(function, swapped, keywords)


def _regroup_operands(node: ast.expr) -> Iterator[ast.expr]:
    """Yield copies of the binary operation `node` with the other grouping of its operands."""
    if isinstance(node, ast.BinOp):
        left, op, right = node.left, node.op, node.right
        if isinstance(right, ast.BinOp):
            yield ast.BinOp(ast.BinOp(left, op, right.left), right.op, right.right)
        if isinstance(left, ast.BinOp):
            yield ast.BinOp(left.left, left.op, ast.BinOp(left.right, op, right))


def _can_replace(solution_statement: ast.stmt, student_statement: ast.stmt) -> bool:
    """Return whether both statements are simple or both compound. Any statement can replace an `if`."""
    return hasattr(solution_statement, "body") == hasattr(student_statement, "body") or isinstance(
        student_statement, ast.If
    )


@lru_cache(maxsize=1 << 14)
def _is_atom(text: str) -> bool:
    """Return whether the expression `text` needs no parentheses in any context."""
    try:
        return (
            isinstance(ast.parse(text, mode="eval").body, ATOMIC_EXPRESSIONS | ast.Constant | ast.List)
            or text[1:].isdigit()
        )
    except SyntaxError:  # a slice
        return True
