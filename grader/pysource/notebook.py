"""The text form of a notebook: its code cells, each below a comment with its number. Line numbers refer to it."""

import json
import re
from collections.abc import Iterator
from typing import NamedTuple

CELL = re.compile(r"^# ---- cell (\d{1,6}) ----\n", re.MULTILINE)
JSON_OBJECT = re.compile(rb"(\xef\xbb\xbf)?\s*\{\s*\"")


class Cell(NamedTuple):
    source: str
    line_offset: int  # the number of lines above it in the text form


def is_notebook(path: str, content: bytes) -> bool:
    """Return whether `content` is a notebook. Students rename files, so `path` decides only for a damaged one."""
    if path.endswith(".ipynb"):
        return content.lstrip(b"\xef\xbb\xbf \t\r\n")[:1] in b"{<"  # a download may have saved a web page
    return path.endswith(".py") and bool(JSON_OBJECT.match(content)) and b'"cell_type"' in content


def convert_to_text(content: bytes) -> str:
    """Return the text form of a notebook of format 3 or 4. It is empty if the notebook is damaged."""
    try:
        document = json.loads(content)
        sheets = document.get("worksheets") or [document]
        cells = enumerate((cell for sheet in sheets for cell in sheet["cells"]), 1)
        text = "".join(
            f"# ---- cell {number} ----\n{''.join(cell.get('source', cell.get('input', '')))}\n"
            for number, cell in cells
            if cell["cell_type"] == "code"
        )
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return ""
    return re.sub("\r\n?", "\n", text).encode(errors="replace").decode()


def split_cells(text: str) -> Iterator[Cell]:
    """Yield the cells of the text form `text`."""
    line_offset = 0
    for source in CELL.split(text)[2::2]:
        line_offset += 1
        yield Cell(source, line_offset)
        line_offset += source.count("\n")
