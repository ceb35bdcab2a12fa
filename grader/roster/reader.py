"""Reads a roster from Moodle's worksheet, or from any table with a roll column."""

from collections.abc import Sequence

from msgspec.structs import replace

from grader.csv_reader import Row, read_table
from grader.errors import InputError
from grader.models import RosterRow
from grader.roster.columns import find_column, find_email, find_roll_column, get_cell_text, pad_row, parse_roll
from grader.roster.moodle_roster import parse_worksheet_roster
from grader.roster.moodle_worksheet import find_worksheet

_FULL_NAME_HEADINGS = ("full name", "name", "student name", "name of student", "student")
_NAME_PART_HEADINGS = (("first name", "given name", "Vorname"), ("last name", "surname", "family name", "Nachname"))


def read_roster(data: bytes) -> list[RosterRow]:
    """Parse the roster file content `data`. Raises InputError if it is malformed or empty."""
    table = read_table(data, "roster")
    worksheet = find_worksheet(table)
    return parse_worksheet_roster(worksheet) if worksheet else _parse_plain_roster(table)


def _parse_plain_roster(table: Sequence[Row]) -> list[RosterRow]:
    """Return one row per roll in `table`. Raises InputError for a missing roll, conflicting rows or no students."""
    header_index, roll_index = find_roll_column(table)
    header = table[header_index].cells
    name_part_indices = [find_column(header, *names) for names in _NAME_PART_HEADINGS]
    full_name_index = find_column(header, *_FULL_NAME_HEADINGS)
    rows_by_roll: dict[str, tuple[int, RosterRow]] = {}
    for row in table[header_index + 1 :]:
        cells = pad_row(row, header)
        if cells == header:
            continue
        name = (
            get_cell_text(cells, full_name_index)
            or " ".join(get_cell_text(cells, index) for index in name_part_indices).strip()
        )
        roll = parse_roll(get_cell_text(cells, roll_index), row.line)
        if not roll:
            raise InputError(
                f"Line {row.line} of the roster ({name or next(filter(None, cells))!r}) has no roll number under "
                f"{header[roll_index]!r}. Fill it in, or remove the line."
            )
        raw_roll = get_cell_text(cells, roll_index)
        student = RosterRow(roll=roll, name=name, email=find_email(header, cells))
        student = replace(student, id_number=raw_roll if raw_roll.lower() == roll else roll)
        first_line_number, first_student = rows_by_roll.setdefault(roll, (row.line, student))
        if replace(first_student, id_number=student.id_number) != student:
            raise InputError(
                f"Lines {first_line_number} and {row.line} of the roster both have the roll number {roll!r}. "
                "Correct one."
            )
    if not rows_by_roll:
        raise InputError("The roster has a header and no students.")
    return [student for _, student in rows_by_roll.values()]
