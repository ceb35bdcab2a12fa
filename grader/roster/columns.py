"""Column lookup and cell parsing for tables of students."""

import re
from collections.abc import Sequence

from grader.csv_reader import Row
from grader.errors import InputError
from grader.intake.filenames import is_placeholder_roll, looks_like_roll, replace_unprintable

# In order of preference.
ROLL_HEADINGS = (
    *("roll", "roll number", "roll no", "roll num", "student roll number", "student roll no", "ID number"),
    *("student ID", "student number", "student no", "registration number", "reg no", "enrolment number"),
    *("enrollment number", "Matrikelnummer", "ID-Nummer", "numéro d'identification", "número de ID"),
    "Индивидуальный номер",
)
_FALLBACK_ROLL_HEADINGS = "username", "ID", "identifier"
_EMAIL_PATTERN = re.compile(r"[^@\s]+@[^@\s]+")


def normalize_heading(cell: str) -> str:
    """Return `cell` case-folded, without whitespace and punctuation."""
    return re.sub(r"[\W_]+", "", cell.casefold())


def find_column(header: Sequence[str], *names: str) -> int | None:
    """Return the index in `header` of the first of `names` that it contains, or None.

    Headings are compared after `normalize_heading`, which ignores case, whitespace and punctuation.
    """
    headings = [normalize_heading(cell) for cell in header]
    return next((headings.index(name) for name in map(normalize_heading, names) if name in headings), None)


def find_roll_column(table: Sequence[Row], table_name: str = "roster") -> tuple[int, int]:
    """Return the index of the header row and of its roll column. Raises InputError if the first 20 rows have none."""
    for names in (ROLL_HEADINGS, _FALLBACK_ROLL_HEADINGS):
        for row_index, row in enumerate(table[:20]):
            if (column_index := find_column(row.cells, *names)) is not None:
                return row_index, column_index
    widest_row = max(table[:20], key=lambda row: sum(map(bool, row.cells)))
    alternative = ", or give Moodle's grading worksheet" if table_name == "roster" else ""
    raise InputError(
        f"The {table_name} has no roll column: line {widest_row.line} reads {', '.join(widest_row.cells)[:100]!r}. "
        f"Head the column of roll numbers 'Roll'{alternative}."
    )


def pad_row(row: Row, header: Sequence[str], table_name: str = "roster") -> list[str]:
    """Return the cells of `row`, padded or truncated to the width of `header`.

    Raises InputError if a non-empty cell lies beyond it.
    """
    if extra_cell := next(filter(None, row.cells[len(header) :]), None):
        raise InputError(
            f"Line {row.line} of the {table_name} has a value, {extra_cell!r}, beyond the header's last column. "
            "Put quotes around a cell that holds the separator."
        )
    return (row.cells + [""] * len(header))[: len(header)]


def get_cell_text(cells: Sequence[str], index: int | None) -> str:
    """Return the cell at `index` with whitespace collapsed and control characters replaced. None gives ""."""
    return "" if index is None else replace_unprintable(" ".join(cells[index].split()))


def find_email(header: Sequence[str], cells: Sequence[str]) -> str:
    """Return the email address in `cells`, found by its English heading or else by its syntax. Empty if absent."""
    email = get_cell_text(cells, find_column(header, "email address", "email"))
    return email or replace_unprintable(next(filter(_EMAIL_PATTERN.fullmatch, cells), ""))


def parse_roll_from_email(email: str) -> str | None:
    """Return the lower-cased local part of `email` if it looks like a roll number, otherwise None."""
    local_part = email.partition("@")[0].lower()
    return local_part if looks_like_roll(local_part) else None


def parse_roll(text: str, line_number: int, table_name: str = "roster", allow_placeholder: bool = False) -> str | None:
    """Return `text` lower-cased, without a leading apostrophe or an integer's ".0".

    Return None if it has no alphanumerics or is a disallowed placeholder. Raises InputError for scientific notation.
    """
    roll = text.lower().removeprefix("'")  # the apostrophe keeps 007 as text in a spreadsheet
    if re.fullmatch(r"[0-9]([.,][0-9]+)?e\+[0-9]+", roll):
        raise InputError(
            f"Line {line_number} of the {table_name} has the roll number {text!r}, "
            "which a spreadsheet has turned into a number. "
            "Format the column as text and enter it again, or use the file as it was downloaded."
        )
    roll = re.sub(r"^([0-9]+)\.0$", r"\1", roll)  # pandas writes integers as floats if a cell is empty
    return None if not any(map(str.isalnum, roll)) or (is_placeholder_roll(roll) and not allow_placeholder) else roll
