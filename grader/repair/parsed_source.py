"""Parsed source text with character offsets, and measures of the size of a change."""

import ast
import difflib
import keyword
import re
from collections.abc import Iterator
from functools import cached_property, lru_cache
from itertools import accumulate, pairwise

from grader.pysource.fingerprints import get_first_line
from grader.pysource.parsing import parse_tree

MAX_HUNKS = 3
MAX_ADDED_TOKENS = 20
TOKEN_PATTERN = re.compile(r"""#.*|"[^"\n]*"|'[^'\n]*'|\d[\d.]*(?:e-?\d+)?|\.?\w+|[<>=!+\-*/]=|\*\*|//|\S""")
Hunk = tuple[int, int, list[str]]
"""The start and end index (exclusive) of the old lines, and the lines that replace them."""


class ParsedSource:
    """Source text and its AST. After a syntax error, `error` is set and `tree` is empty."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.lines = text.split("\n")
        self._line_offsets = [0, *accumulate(len(line) + 1 for line in self.lines)]
        self.error: SyntaxError | None = None
        try:
            self.tree = parse_tree(text)
        except SyntaxError as error:
            self.tree = ast.Module([], [])
            self.error = error

    def get_span(self, node: ast.expr | ast.stmt) -> tuple[int, int]:
        """Return the start and end character offsets of `node`."""
        return self._get_offset(node.lineno, node.col_offset), self._get_offset(
            node.end_lineno or 0, node.end_col_offset or 0
        )

    def get_line_span(self, first_number: int, last_number: int) -> tuple[int, int]:
        """Return the offsets of an inclusive range of 1-based lines, without the final newline."""
        return self._line_offsets[first_number - 1], self._line_offsets[last_number] - 1

    def get_text(self, node: ast.expr | ast.stmt) -> str:
        return self.text[slice(*self.get_span(node))]

    def find_definition_span(self, offset: int) -> tuple[int, int]:
        """Return the span of the top-level statement that contains `offset`, or else of the whole text."""
        return next((span for span in self._definition_spans if span[0] <= offset <= span[1]), (0, len(self.text)))

    def iter_statements(self, line_numbers: set[int]) -> Iterator[tuple[ast.FunctionDef | None, ast.stmt]]:
        """Yield (enclosing function, statement) for each editable statement that starts on one of `line_numbers`.

        Definitions, imports and docstrings are not editable. The function is the outermost one, or None.
        """

        def walk(
            parent: ast.AST, function: ast.FunctionDef | None
        ) -> Iterator[tuple[ast.FunctionDef | None, ast.stmt]]:
            for node in ast.iter_child_nodes(parent):
                if isinstance(node, ast.stmt) and node.lineno in line_numbers and not _is_definition_or_docstring(node):
                    yield function, node
                if not isinstance(node, ast.expr):
                    yield from walk(node, function or (node if isinstance(node, ast.FunctionDef) else None))

        return walk(self.tree, None)

    @cached_property
    def _definition_spans(self) -> list[tuple[int, int]]:
        return [self.get_line_span(get_first_line(node), node.end_lineno or node.lineno) for node in self.tree.body]

    def _get_offset(self, line: int, byte_column: int) -> int:
        """Convert an AST position, whose column counts UTF-8 bytes, to a character offset."""
        return self._line_offsets[line - 1] + len(self.lines[line - 1].encode()[:byte_column].decode(errors="ignore"))


def iter_expressions(statement: ast.AST) -> Iterator[ast.expr]:
    """Yield the expressions of `statement`, excluding nested statements and f-strings."""
    for node in ast.iter_child_nodes(statement):
        if not isinstance(node, ast.stmt | ast.ExceptHandler | ast.JoinedStr):
            if isinstance(node, ast.expr):
                yield node
            yield from iter_expressions(node)


def list_variables(function: ast.AST) -> list[str]:
    """Return the distinct parameters, then assigned names, of any node `function`, including its nested scopes."""
    nodes = list(ast.walk(function))
    assigned_names = [node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)]
    return list(dict.fromkeys([*(node.arg for node in nodes if isinstance(node, ast.arg)), *assigned_names]))


def tokenize(text: str) -> list[str]:
    """Split `text` into approximate Python tokens, without comments. It need not parse."""
    return [token for token in TOKEN_PATTERN.findall(text) if not token.startswith("#")]


@lru_cache(maxsize=1 << 14)
def extract_features(text: str) -> frozenset[str]:
    """Return the token unigrams and bigrams of `text`, with variable names normalised."""
    raw_tokens = tokenize(text)
    callee_names = {name for name, next_token in pairwise(raw_tokens) if next_token == "("}
    normalized = [
        "v" if token.isidentifier() and not keyword.iskeyword(token) and token not in callee_names else token
        for token in raw_tokens
    ]
    return frozenset(
        [*(token.lstrip(".") for token in normalized if token not in "v(),"), *map(" ".join, pairwise(normalized))]
    )


def compute_hunks(old: str, new: str) -> list[Hunk]:
    """Return the line hunks that turn `old` into `new`."""
    new_lines = new.split("\n")
    opcodes = difflib.SequenceMatcher(None, old.split("\n"), new_lines, autojunk=False).get_opcodes()
    return [
        (start, end, new_lines[new_start:new_end]) for tag, start, end, new_start, new_end in opcodes if tag != "equal"
    ]


def apply_hunks(text: str, hunks: list[Hunk]) -> str:
    """Return `text` with `hunks` applied."""
    lines = text.split("\n")
    for start, end, new_lines in sorted(hunks, reverse=True):
        lines[start:end] = new_lines
    return "\n".join(lines)


def diff_tokens(old: str, new: str) -> list[tuple[list[str], list[str]]]:
    """Return (removed tokens, added tokens) for each difference between `old` and `new`."""
    lines = old.split("\n")
    changes = []
    for start, end, new_lines in compute_hunks(old, new):
        old_tokens = tokenize("\n".join(lines[start:end]))
        new_tokens = tokenize("\n".join(new_lines))
        opcodes = difflib.SequenceMatcher(None, old_tokens, new_tokens, autojunk=False).get_opcodes()
        changes += [
            (old_tokens[old_start:old_end], new_tokens[new_start:new_end])
            for tag, old_start, old_end, new_start, new_end in opcodes
            if tag != "equal"
        ]
    return changes


def is_small_change(old: str, new: str) -> bool:
    """Return whether the change from `old` to `new` is within MAX_HUNKS and MAX_ADDED_TOKENS."""
    added_count = sum(len(added) for _, added in diff_tokens(old, new))
    return len(compute_hunks(old, new)) <= MAX_HUNKS and added_count <= MAX_ADDED_TOKENS


def _is_definition_or_docstring(node: ast.stmt) -> bool:
    """Return True for a function or class definition, an import, or a bare constant of any type."""
    is_docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    return is_docstring or isinstance(node, ast.FunctionDef | ast.ClassDef | ast.Import | ast.ImportFrom)
