"""CSV output that is safe from formula injection."""

import csv
import io
from collections.abc import Iterable


def escape_formula(cell: str) -> str:
    """Prefix `cell` with an apostrophe if it could be a formula. A lone dash, Moodle's empty date, is unchanged."""
    is_formula = cell.startswith(("\t", "\r")) or cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if is_formula and cell != "-" else cell


def encode_csv(rows: Iterable[Iterable[str | float | None]], bom: bool = True) -> bytes:
    """Encode `rows` as UTF-8 CSV, with strings passed through `escape_formula` and None as an empty cell.

    Excel detects UTF-8 only if `bom` is true.
    """
    buffer = io.StringIO()
    csv.writer(buffer).writerows(
        [escape_formula(cell) if isinstance(cell, str) else cell for cell in row] for row in rows
    )
    return buffer.getvalue().encode("utf-8-sig" if bom else "utf-8")
