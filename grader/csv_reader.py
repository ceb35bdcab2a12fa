"""A tolerant CSV reader. It detects the encoding and the separator, strips cells and skips empty rows."""

import csv
import io
import math
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from grader.errors import InputError

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_SEPARATORS = "\t;,"  # on a tie the comma ranks last, since it also occurs in numbers and names


class Row(NamedTuple):
    line: int
    cells: list[str]


def read_table(data: bytes, description: str) -> list[Row]:
    """Return the non-empty rows of the CSV `data`, with the header, detecting the encoding and separator.

    Raise InputError, naming `description`, if it is empty or not text. May increase the global `csv.field_size_limit`.
    """
    if data.startswith((b"PK\3\4", b"\xd0\xcf\x11\xe0")):
        raise InputError(f"The {description} is a workbook or a zip, not a text table. Save it as CSV (UTF-8).")
    from charset_normalizer import from_bytes

    # The library's own ranking is tuned for prose: in numbers and names, it misdetects UTF-8 as Windows-1252.
    matches = from_bytes(data, cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False)
    if not matches:
        raise InputError(f"The {description} is not text in UTF-8, UTF-16 or Windows-1252. Save it as CSV (UTF-8).")
    text = str(min(matches, key=lambda match: match.encoding == "cp1252"))
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))  # a worksheet may hold pages of online text
    sample = text[:200_000]
    separator = max(_SEPARATORS, key=lambda candidate: _compute_split_fraction(sample, candidate))
    rows = list(_parse_rows(text, separator))
    if not rows:
        raise InputError(f"The {description} is empty.")
    return rows


def _parse_rows(text: str, separator: str) -> Iterator[Row]:
    """Yield the non-empty rows of `text`, with stripped cells and the line number at which each starts."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    line_number = 1
    for cells in reader:
        stripped_cells = [cell.strip() for cell in cells]
        if any(stripped_cells):
            yield Row(line_number, stripped_cells)
        line_number = reader.line_num + 1


def _compute_split_fraction(text: str, separator: str) -> float:
    """Return the fraction of the first 50 rows of `text` that `separator` splits into several cells."""
    rows = list(islice(_parse_rows(text, separator), 50))
    return sum(len(row.cells) > 1 for row in rows) / max(len(rows), 1)
