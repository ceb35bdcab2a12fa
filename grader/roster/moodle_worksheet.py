"""Recognises Moodle's grading worksheet, and finds its columns."""

import re
from collections.abc import Sequence

from msgspec import Struct

from grader.csv_reader import Row
from grader.errors import InputError
from grader.roster.columns import find_column, pad_row

_IDENTIFIER_PATTERN = re.compile(r"(\D+?)\s*([0-9]+)")
_NUMBER_PATTERN = re.compile(r"[0-9]+([.,][0-9]+)?")
NO_STUDENTS_HINT = (
    "If markers are allocated, ask a teacher to allocate students to you. Otherwise check your groups and filters."
)
_TEAM_HEADINGS = "Group", "Gruppe", "Groupe", "Grupo", "Gruppo", "Группа"


class Worksheet(Struct, frozen=True, kw_only=True):
    """A parsed grading worksheet. Each `*_column` field is a column index, or None if the column is absent."""

    header: list[str]
    rows: dict[str, Row]  # by participant, each as wide as the header
    identifier_column: int
    name_column: int | None
    status_column: int | None
    team_column: int | None
    grade_column: int | None
    max_grade_column: int | None
    changeable_column: int | None  # "Grade can be changed"
    submission_time_column: int | None  # "Last modified (submission)"
    grade_time_column: int | None  # "Last modified (grade)"
    comment_column: int | None
    is_english: bool


def parse_number(cell: str) -> float | None:
    """Return the non-negative number in `cell`, which may have a decimal comma, or None."""
    return float(cell.replace(",", ".")) if _NUMBER_PATTERN.fullmatch(cell) else None


def find_worksheet(table: Sequence[Row]) -> Worksheet | None:
    """Return the worksheet in `table`, or None if it is not one. Raises InputError if it is empty or malformed."""
    for index, row in enumerate(table[:20]):
        if worksheet := _parse_english_worksheet(row.cells, table[index + 1 :]) or _parse_translated_worksheet(
            row.cells, table[index + 1 :]
        ):
            return worksheet
    last_cells = table[-1].cells
    if (
        len(_find_date_columns(last_cells)) >= 2
        and len(last_cells) > 5
        and not any(map(str.isdigit, "".join(last_cells)))
    ):
        raise InputError(f"The worksheet has a header and no students. {NO_STUDENTS_HINT}")
    return None


def _parse_english_worksheet(header: list[str], rows: Sequence[Row]) -> Worksheet | None:
    """Return the worksheet with columns located by their English headings, or None if `header` does not match."""
    identifier_index = find_column(header, "Identifier")
    if identifier_index is None or not any(
        cell.lower().startswith("participant") for row in rows for cell in row.cells
    ):
        return None
    return Worksheet(
        header=header,
        rows=_index_by_participant(header, rows, identifier_index),
        identifier_column=identifier_index,
        name_column=find_column(header, "Full name"),
        status_column=find_column(header, "Status"),
        team_column=find_column(header, "Group"),
        grade_column=find_column(header, "Grade"),
        max_grade_column=find_column(header, "Maximum grade"),
        changeable_column=find_column(header, "Grade can be changed"),
        submission_time_column=find_column(header, "Last modified (submission)"),
        grade_time_column=find_column(header, "Last modified (grade)"),
        comment_column=find_column(header, "Feedback comments"),
        is_english=True,
    )


def _parse_translated_worksheet(header: list[str], rows: Sequence[Row]) -> Worksheet | None:
    """Return the worksheet with columns located by their order, which is the same in every language, or None.

    The order, with optional columns in brackets: identifier, [name, ID number, email], status, [three override dates],
    [group], [marker], grade, maximum, [workflow], "can be changed", two dates whose headings end in parentheses,
    comment.
    """
    date_indices = _find_date_columns(header)
    if len(date_indices) < 2 or date_indices[-2] < 5 or not rows or not _IDENTIFIER_PATTERN.fullmatch(rows[0].cells[0]):
        return None
    column_values = [{"".join(row.cells[index : index + 1]) for row in rows} for index in range(len(header))]
    max_grade_indices = [
        index
        for index in (date_indices[-2] - 3, date_indices[-2] - 2)
        if len(column_values[index]) == 1 and _NUMBER_PATTERN.fullmatch(min(column_values[index]))
    ]
    if not max_grade_indices:
        return None
    grade_index = max_grade_indices[-1] - 1
    status_index = find_column(header, "Status", "Statut", "Estado", "Stato", "Статус")
    if status_index is None:  # the status has several segments, or else follows the email address
        segmented_indices = [
            index for index in range(2, grade_index) if any(" - " in cell for cell in column_values[index])
        ]
        after_email_indices = [
            index + 1 for index in range(1, grade_index - 1) if any("@" in cell for cell in column_values[index])
        ]
        status_index = next(iter(segmented_indices + after_email_indices), grade_index - 1)
    # This column is used as the group only if it contains the names in the download.
    text_indices = [
        index
        for index in range(status_index + 1, grade_index)
        if not any(re.search(r"^$|[0-9]:[0-9]", cell) for cell in column_values[index])
    ]
    team_index = find_column(header, *_TEAM_HEADINGS)
    return Worksheet(
        header=header,
        rows=_index_by_participant(header, rows, 0),
        identifier_column=0,
        name_column=1 if status_index > 1 else None,  # blind marking leaves it out
        status_column=status_index,
        team_column=next(iter(text_indices), None) if team_index is None else team_index,
        grade_column=grade_index,
        max_grade_column=grade_index + 1,
        changeable_column=date_indices[-2] - 1,
        submission_time_column=date_indices[-2],
        grade_time_column=date_indices[-1],
        comment_column=date_indices[-1] + 1 if sum(map(bool, header[date_indices[-1] + 1 :])) == 1 else None,
        is_english=False,
    )


def _find_date_columns(header: Sequence[str]) -> list[int]:
    """Return the indices of the headings that end in a parenthesis, as the "Last modified" ones do."""
    return [index for index, cell in enumerate(header) if cell.endswith((")", "\uff09"))]


def _index_by_participant(header: list[str], rows: Sequence[Row], identifier_index: int) -> dict[str, Row]:
    """Return the padded `rows` by participant. Raises InputError for a malformed or conflicting identifier.

    The key is the identifier's number, such as "4711". Identical duplicate rows are merged.
    """
    rows_by_participant: dict[str, Row] = {}
    for row in rows:
        cells = pad_row(row, header)
        match = _IDENTIFIER_PATTERN.fullmatch(cells[identifier_index])
        if not match:
            raise InputError(
                f"Line {row.line} of the worksheet has the identifier {cells[identifier_index]!r}, not one like "
                "'Participant 4711'. Remove the line, or download the worksheet again."
            )
        if rows_by_participant.setdefault(match[2], Row(row.line, cells)).cells != cells:
            raise InputError(
                f"Lines {rows_by_participant[match[2]].line} and {row.line} of the worksheet "
                f"are both {cells[identifier_index]!r}. "
                "Remove one, or download the worksheet again."
            )
    return rows_by_participant
