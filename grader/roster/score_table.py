"""Reads a table of manual scores: a roll column, and a column for each check."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from grader.csv_reader import read_table
from grader.errors import InputError
from grader.roster.columns import find_column, find_roll_column, get_cell_text, normalize_heading, pad_row, parse_roll

TABLE_NAME = "table of marks"
_POINTS_HEADINGS = "points", "mark", "marks", "score", "grade"
_COMMENT_HEADINGS = "comment", "comments", "feedback", "reason"  # not "notes", which may not be meant for students
_NUMBER_PATTERN = re.compile(r"[+-]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][+-]?[0-9]+)?")


class ManualScoreRow(NamedTuple):
    """One student's manual score on one check, with its line number in the table."""

    line: int
    roll: str
    check: str
    points: float
    comment: str


def read_manual_scores(data: bytes, check_ids: Sequence[str]) -> list[ManualScoreRow]:
    """Return the scores for `check_ids` in the file content `data`, skipping empty or "-" cells and unrelated columns.

    Raises InputError if the table is malformed, has conflicting rows or has no scores.
    """
    table = read_table(data, TABLE_NAME)
    header_index, roll_index = find_roll_column(table, TABLE_NAME)
    header = table[header_index].cells
    columns = _find_score_columns(header, check_ids)
    scores: dict[tuple[str, str], ManualScoreRow] = {}
    for row in table[header_index + 1 :]:
        if (cells := pad_row(row, header, TABLE_NAME)) == header:
            continue
        for check_id, (points_index, comment_index) in columns.items():
            if (cell := get_cell_text(cells, points_index)) in ("", "-"):
                continue
            if not (roll := parse_roll(get_cell_text(cells, roll_index), row.line, TABLE_NAME, allow_placeholder=True)):
                raise InputError(
                    f"Line {row.line} of the {TABLE_NAME} has no roll number. Fill it in, or remove the line."
                )
            if not _NUMBER_PATTERN.fullmatch(cell):
                raise InputError(
                    f"Line {row.line} of the {TABLE_NAME} has {cell!r} under {header[points_index]!r}, not a number."
                )
            comment_text = "" if comment_index is None else cells[comment_index]
            score_row = ManualScoreRow(row.line, roll, check_id, float(cell.replace(",", ".")), comment_text)
            if (first_row := scores.setdefault((roll, check_id), score_row))[1:] != score_row[1:]:
                raise InputError(
                    f"Lines {first_row.line} and {row.line} of the {TABLE_NAME} both mark {roll}. Remove one."
                )
    if not scores:
        raise InputError(f"The {TABLE_NAME} has a header and no marks.")
    return list(scores.values())


def _find_score_columns(header: Sequence[str], check_ids: Sequence[str]) -> dict[str, tuple[int, int | None]]:
    """Return the indices of the points column and the comment column (or None) of each check that `header` has.

    A single check may use a heading in _POINTS_HEADINGS. Raises InputError if none is found or one is ambiguous.
    """
    indices = {check_id: find_column(header, check_id) for check_id in check_ids}
    if len(check_ids) == 1 and indices[check_ids[0]] is None:
        indices[check_ids[0]] = find_column(header, *_POINTS_HEADINGS)
    points_indices = {check_id: index for check_id, index in indices.items() if index is not None}
    if not points_indices:
        raise InputError(
            f"The {TABLE_NAME} has no column of marks: its header reads {', '.join(header)[:100]!r}. "
            f"Head a column with the id of a check: {', '.join(check_ids)}."
        )
    headings = [normalize_heading(cell) for cell in header]
    if duplicate_headings := [
        header[index] for index in points_indices.values() if headings.count(headings[index]) > 1
    ]:
        raise InputError(f"The {TABLE_NAME} has two columns headed {duplicate_headings[0]!r}. Remove one.")
    if len(points_indices) > 1 and find_column(header, *_COMMENT_HEADINGS) is not None:
        example = f"{next(iter(points_indices))} comment"
        raise InputError(f"The {TABLE_NAME} marks several checks, so head each column of comments like {example!r}.")
    return {
        check_id: (
            index,
            find_column(header, *(f"{check_id} {word}" for word in _COMMENT_HEADINGS), *_COMMENT_HEADINGS),
        )
        for check_id, index in points_indices.items()
    }
