"""Parses a student's file or notebook without running it, keeping its line numbers and columns."""

import ast
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from grader.pysource.notebook import CELL, split_cells

MAGIC = re.compile(
    r"(?P<indent>\s*)(?:(?P<target>\w[\w, ]* *= *)?%time(?:it)? +(?P<statement>[^-\s].*)"
    r"|(?:\w+ *= *)?(?:!|%%?[A-Za-z]).*|(?:pip3?|conda) install .*|\?{1,2}[\w.]+ *|[\w.]+\?{1,2} *)"
)
MAX_MAGIC_COUNT = 200
FOREIGN_CELL = re.compile(r"\s*%%(?!time|capture|prun)")
"""A cell magic whose body is not Python that runs."""
INDENTED_CELL = re.compile(r"\s*?^[ \t]+[^\s#]", re.MULTILINE)
# What Python 3.12 to 3.14 added: aliases, type parameters, t-strings, bare lists of exceptions, and free f-strings.
NEWER_SYNTAX = re.compile(
    r"""^\s*type \w+(\[.*\])? *=|^\s*(async +)?(def|class) \w+\["""
    r"""|(?<![\w.'"])t("[^"]*"|'[^']*')|^\s*except\*? [\w.]+ *, *[\w., ]+:"""
    r"""|\b[rR]?[fF][rR]?(?P<quote>["'])(?:(?!(?P=quote)).)*\{(?:(?!(?P=quote))[^}])*"""
    r"""(?:(?P=quote)[^{}]*(?P=quote)[^{}]*\}|\\[^{}]*\}|$)"""
)


class ParsedSource(NamedTuple):
    tree: ast.Module
    text: str  # valid Python, line for line
    magic_lines: list[int]  # the numbers of the lines whose notebook command became `pass`


class SourceFile(NamedTuple):
    path: str
    notebook_text: str  # empty for a Python file
    parsed: ParsedSource


def parse_source(text: str, filename: str = "<source>", skip_invalid_cells: bool = False) -> ParsedSource:
    """Parse a module, or the text form of a notebook. Raises SyntaxError, unless the invalid part is a cell to skip.

    Notebook commands become `pass`, also in a module. Cells that match FOREIGN_CELL are omitted.
    """
    if not CELL.match(text):
        return _parse_without_magics(text, filename)
    statements: list[ast.stmt] = []
    lines = [""] * (text.count("\n") + 1)
    magic_lines = []
    ignored_errors = (SyntaxError, ValueError) if skip_invalid_cells else ()
    for source, line_offset, is_indented in _list_python_cells(text):
        with suppress(*ignored_errors):
            cell = _parse_without_magics(source, filename)
            match cell.tree.body:
                case [ast.If(body=body), *rest] if is_indented:
                    statements += [*body, *rest]
                case body:
                    statements += body
            cell_lines = cell.text.split("\n")[line_offset - 1 : -1]
            lines[line_offset - 1 : line_offset - 1 + len(cell_lines)] = cell_lines
            magic_lines += cell.magic_lines
    return ParsedSource(ast.Module(statements, []), "\n".join(lines), magic_lines)


def parse_tree(text: str, filename: str = "<source>") -> ast.Module:
    """Return the syntax tree of a module or notebook, with notebook commands replaced by `pass`. Raises SyntaxError."""
    return parse_source(text, filename).tree


def is_newer_python(line: str) -> bool:
    """Return whether `line`, which does not parse here, looks valid for a later Python."""
    return bool(NEWER_SYNTAX.search(line[:500]))


def _list_python_cells(text: str) -> Iterator[tuple[str, int, bool]]:
    """Yield each cell's source padded to its line numbers, its line offset, and whether it was wrapped in an `if`."""
    for source, line_offset in split_cells(text):
        if not FOREIGN_CELL.match(source):
            is_indented = bool(INDENTED_CELL.match(source))  # IPython dedents such a cell
            heading = "if True:" if is_indented else ""
            yield "\n" * (line_offset - 1) + f"{heading}\n{source}", line_offset, is_indented


def _parse_without_magics(text: str, filename: str) -> ParsedSource:
    """Parse `text`, replacing each line that holds a notebook command. `%time` keeps its statement."""
    lines = text.split("\n")
    magic_lines: list[int] = []
    while True:
        try:
            return ParsedSource(ast.parse(text, filename), text, magic_lines)
        except SyntaxError as error:
            number = error.lineno or 0
            magic = MAGIC.fullmatch(lines[number - 1]) if 0 < number <= len(lines) else None
            if not magic or len(magic_lines) == MAX_MAGIC_COUNT:
                raise
        if magic["statement"]:
            lines[number - 1] = magic["indent"] + (magic["target"] or "") + magic["statement"]
        else:
            magic_lines.append(number)
            _erase_command(lines, number - 1, magic["indent"])
        text = "\n".join(lines)


def _erase_command(lines: list[str], index: int, indent: str) -> None:
    """Replace the command at `lines[index]` with `pass`, and its continuation lines with empty ones."""
    replacement = f"{indent}pass"
    is_continued = True
    while is_continued and index < len(lines):
        is_continued = lines[index].endswith("\\")
        lines[index] = replacement
        replacement = ""
        index += 1
