"""Conversion between a notebook and Python text in which a heading comment starts each code cell."""

from functools import lru_cache
from typing import Any

from grader.pysource.notebook import CELL, convert_to_text

SUFFIX = ".ipynb"


convert_to_text_cached = lru_cache(maxsize=8)(convert_to_text)


def replace_code(content: bytes, text: str, keep_outputs: bool = False) -> bytes:
    """Return the notebook `content` with the code cells of `text`, clearing outputs unless `keep_outputs`.

    A code cell that `text` lacks is emptied. Widget metadata is always removed.
    """
    notebook = parse_notebook(content)
    sources = split_cells(text)
    for number, cell in enumerate(notebook.cells, 1):
        if cell.cell_type == "code":
            cell.update(source=sources.get(number, ""))
            if not keep_outputs:
                cell.update(outputs=[], execution_count=None)
    notebook.metadata.pop("widgets", None)
    return serialize(notebook)


def split_cells(text: str) -> dict[int, str]:
    """Return the source of each code cell in `text`, by cell number."""
    parts = CELL.split(text)
    return {int(number): source.removesuffix("\n") for number, source in zip(parts[1::2], parts[2::2], strict=True)}


def serialize(notebook: Any) -> bytes:
    """Return the nbformat `notebook` as the UTF-8 JSON of an .ipynb file."""
    import nbformat

    return str(nbformat.writes(notebook)).encode()  # type: ignore[no-untyped-call]


def has_same_cells(content: bytes, text: str) -> bool:
    """Return True if `text` starts with a cell heading, and has the same headings as the notebook `content`."""
    return bool(CELL.match(text)) and CELL.findall(text) == CELL.findall(convert_to_text_cached(content))


def format_location(text: str, line_number: int) -> str:
    """Format `line_number` of `text` as "line 7" or, for a notebook, "cell 2, line 1". All cells count, from 1."""
    prefix = "".join(f"{line}\n" for line in text.split("\n")[: max(line_number, 1)])
    headings = list(CELL.finditer(prefix))
    if not headings:
        return f"line {line_number}"
    heading = headings[-1]
    line_in_cell = max(prefix[heading.end() :].count("\n"), 1)
    return f"cell {heading[1]}, line {line_in_cell}"


def parse_notebook(content: bytes) -> Any:
    """Parse `content` as a notebook, converted to nbformat version 4."""
    import nbformat  # slow to import, and most labs have no notebook

    return nbformat.convert(nbformat.reader.reads(content.decode("utf-8-sig")), 4)  # type: ignore[no-untyped-call]
