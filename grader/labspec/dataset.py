"""Parsing of numeric tables: a lab's data set, and its hidden labels."""

import math
import re
from itertools import takewhile, zip_longest
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from grader.csv_reader import Row, read_table
from grader.errors import InputError

_INDEX_COLUMN_NAME = re.compile(r"|unnamed: ?0(\.\d+)?|index|id|row|#", re.IGNORECASE)
_MISSING_VALUE = re.compile(r"nan|-?inf(inity)?|n/?a|#[A-Z/0]+[!?]?", re.IGNORECASE)
_AMBIGUOUS_COMMA = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")


def read_dataset(data: bytes) -> tuple[list[str], NDArray[np.float64]]:
    """Return the column names and the values of the table `data`, without any leading index columns.

    Raises InputError, naming the line, if the table is malformed or a value is not a finite number.
    """
    header, *rows = _skip_title_rows(read_table(data, "data set"))
    if not rows:
        raise InputError("The data set has a header and no rows.")
    columns = list(zip_longest(header.cells, *(row.cells for row in rows), fillvalue=""))
    for column in columns[len(header.cells) :]:
        for row, cell in zip(rows, column[1:], strict=True):
            if cell:
                raise InputError(
                    f"Line {row.line} of the data set has a value, {cell!r}, beyond the header's last column. "
                    "Give each row one value per column, and write decimals with a dot."
                )
    columns = [column for column in columns if any(column)]
    while len(columns) > 1 and _INDEX_COLUMN_NAME.fullmatch(columns[0][0]):
        del columns[0]
    if unnamed_column := next((column for column in columns if not column[0]), None):
        raise InputError(
            f"Line {header.line} of the data set has no name for the column that begins {unnamed_column[1]!r}. "
            "Name the column, or remove it if it is the index."
        )
    separator = _detect_decimal_separator(columns, rows, "data set")
    values = [[_parse_number(cell, separator) for cell in column[1:]] for column in columns]
    table = np.array(values, dtype=np.float64).T.copy()
    for row_index, column_index in np.argwhere(~np.isfinite(table))[:1]:
        column = columns[column_index]
        raise InputError(
            f"Line {rows[row_index].line} of the data set has {column[row_index + 1]!r} under {column[0]!r}, "
            f"which is not a finite number such as 0{separator}25. Correct it, or remove its row or column."
        )
    return [column[0] for column in columns], table


def read_labels(path: Path) -> NDArray[Any]:
    """Return the labels in `path`: a .npy file, or the last column of a table with an optional header.

    Raises InputError if a label in a table is not a finite number.
    """
    if path.suffix == ".npy":
        return np.asarray(np.load(path))
    description = f"file hidden/{path.name}"
    rows = read_table(path.read_bytes(), description)
    last_column = max(index for row in rows for index, cell in enumerate(row.cells) if cell)
    cells = ["".join(row.cells[last_column : last_column + 1]) for row in rows]
    # Titles and the header precede the first row that has a number or a missing-value marker.
    first_data_row = next((row_index for row_index, row in enumerate(rows) if any(map(_is_data_cell, row.cells))), 0)
    rows = rows[first_data_row:]
    cells = cells[first_data_row:]
    separator = _detect_decimal_separator([("", *cells)], rows, description)
    labels = np.array([_parse_number(cell, separator) for cell in cells])
    for row_index in np.flatnonzero(~np.isfinite(labels))[:1]:
        raise InputError(
            f"Line {rows[row_index].line} of hidden/{path.name} ends with {cells[row_index]!r}, which is not a number."
        )
    return labels


def _is_data_cell(cell: str) -> bool:
    """Return True if `cell` is a finite number or a missing-value marker such as `n/a`."""
    return math.isfinite(_parse_number(cell.replace(",", "."), ".")) or bool(_MISSING_VALUE.fullmatch(cell))


def _skip_title_rows(rows: list[Row]) -> list[Row]:
    """Return `rows` from the header on. The header is the widest row before the first numeric row.

    Raises InputError if the first row is numeric.
    """
    leading_rows = takewhile(lambda row: not _is_numeric_row(row), rows[:50])
    widths = [max(index for index, cell in enumerate(row.cells) if cell) for row in leading_rows]
    if not widths:
        raise InputError("The data set has no header above its numbers. Add a line that names each column.")
    return rows[widths.index(max(widths)) :]


def _is_numeric_row(row: Row) -> bool:
    """Return True if `row` has at least two non-empty cells, and all of those are finite numbers."""
    numbers = [_parse_number(cell.replace(",", "."), ".") for cell in row.cells if cell]
    return len(numbers) > 1 and all(map(math.isfinite, numbers))


def _detect_decimal_separator(columns: list[tuple[str, ...]], rows: list[Row], description: str) -> str:
    """Return "." or ",", whichever more cells of `columns` contain.

    Raises InputError, naming the table by `description`, if every comma could be a thousands separator.
    """

    def find_cells_containing(separator: str) -> list[tuple[int, str]]:
        """Return (line number, cell) for each cell below the header that contains `separator`."""
        return [
            (row.line, cell)
            for column in columns
            for row, cell in zip(rows, column[1:], strict=True)
            if separator in cell
        ]

    comma_cells = find_cells_containing(",")
    if not comma_cells or len(find_cells_containing(".")) > len(comma_cells):
        return "."
    if all(_AMBIGUOUS_COMMA.fullmatch(cell) for _, cell in comma_cells):
        line, cell = min(comma_cells)
        raise InputError(
            f"Line {line} of the {description} has {cell!r}, where the comma may mark decimals or thousands. "
            "Write decimals with a dot, and no thousands separator."
        )
    return ","


def _parse_number(cell: str, separator: str) -> float:
    """Parse `cell` with the decimal `separator`. Return NaN if it is not a number."""
    if separator == "," and "." in cell:
        return math.nan
    try:
        return float(cell.replace(separator, ".").replace("\u2212", "-"))
    except ValueError:
        return math.nan
