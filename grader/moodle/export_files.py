"""Writes what Moodle imports: the grading worksheet, the names in the feedback zip, and a gradebook CSV."""

import html
import re
from collections.abc import Iterable, Sequence

from grader.csv_reader import Row, read_table
from grader.errors import InputError
from grader.intake.filenames import is_placeholder_roll
from grader.intake.moodle_filenames import DEFAULT_TEAM_NUMBER
from grader.labspec.config import Late
from grader.models import Student, SyncRecord
from grader.moodle.comment import (
    FEEDBACK_FILENAME,
    build_comment,
    extract_manual_text,
    is_close_grade,
    is_generated_grade,
    is_publishable,
)
from grader.reports.formatting import encode_file_name
from grader.reports.spreadsheet import encode_csv
from grader.roster.columns import get_cell_text, normalize_heading
from grader.roster.moodle_worksheet import Worksheet, find_worksheet, parse_number
from grader.scoring.models import StudentGrade

# Moodle's importer matches these headers exactly, whereas the roster reader is case-insensitive.
_CANONICAL_HEADERS = {
    normalize_heading(name): name for name in ("Identifier", "Grade", "Last modified (grade)", "Feedback comments")
}
_NO_TRANSLATIONS = {"no", "nein", "non", "não", "nee", "nej", "nie", "ne", "ei", "нет", "ні", "否"}
GRADE_LOCKED = "Left out, since Moodle says that their grade cannot be changed"
GRADED_MANUALLY = "Left out, since a person gave them another grade in Moodle (--overwrite ROLL replaces it)"
ZERO_GRADE_SKIPPED = "Moodle will skip their grade of 0, since it has a comment and no grade: enter it by hand"
COMMENT_LOSES_MARKUP = (
    "A person's comment will lose any link or picture, since a worksheet has only its text. To keep those, remove the "
    "row from worksheet.csv and enter the grade by hand, or use `publish --moodle`"
)
POSSIBLE_DOUBLE_PENALTY = (
    'Their grade includes the lab\'s late penalty. If the assignment has "Grade penalties" on, Moodle deducts again: '
    "then remove [late] from lab.toml and grade again"
)


def parse_worksheet(roster: bytes | None) -> Worksheet | None:
    """Parse `roster` as a grading worksheet, or return None if it is not one.

    Raises InputError if a column that the import requires is missing.
    """
    worksheet = find_worksheet(read_table(roster, "roster")) if roster else None
    if worksheet and None in (worksheet.grade_column, worksheet.max_grade_column, worksheet.grade_time_column):
        raise InputError(
            "The worksheet lacks one of the columns 'Grade', 'Maximum grade' and 'Last modified (grade)'. "
            "Set the assignment's grade type to Point, download the worksheet again, and give it unedited as --roster."
        )
    return worksheet


def find_import_problem(worksheet: Worksheet, grade: StudentGrade, sync_record: SyncRecord, overwrite: bool) -> str:
    """Return why `grade` cannot be imported through `worksheet`, or an empty string.

    GRADE_LOCKED and GRADED_MANUALLY mean that the row must be omitted; `overwrite` suppresses the latter.
    ZERO_GRADE_SKIPPED means that Moodle will ignore the row.
    """
    if (row := worksheet.rows.get(grade.student.participant or "")) is None:
        return ""
    if get_cell_text(row.cells, worksheet.changeable_column).lower() in _NO_TRANSLATIONS:
        return GRADE_LOCKED
    remote_grade = parse_number(get_cell_text(row.cells, worksheet.grade_column))
    remote_comment = get_cell_text(row.cells, worksheet.comment_column)
    maximum = _parse_max_grade(row, worksheet)
    if remote_grade is None:
        return ZERO_GRADE_SKIPPED if remote_comment and grade.total == 0 else ""
    is_same = grade.total is not None and is_close_grade(remote_grade, grade.scale_total(maximum))
    return (
        ""
        if is_same or overwrite or is_generated_grade(remote_grade, remote_comment, maximum, sync_record)
        else GRADED_MANUALLY
    )


def list_import_risks(worksheet: Worksheet | None, grade: StudentGrade, late_policy: Late) -> list[str]:
    """Return warnings about importing `grade` that depend on settings which Moodle's files do not show."""
    student = grade.student
    risks = []
    row = worksheet.rows.get(student.participant or "") if worksheet else None
    if worksheet and row and extract_manual_text(get_cell_text(row.cells, worksheet.comment_column)):
        risks.append(COMMENT_LOSES_MARKUP)
    is_penalised = late_policy.percent_per_day and student.late_seconds > late_policy.grace_minutes * 60
    if grade.total and is_penalised and student.user is None:  # with a user id, the site has given its setting
        risks.append(POSSIBLE_DOUBLE_PENALTY)
    return risks


def fill_worksheet(worksheet: Worksheet, grades: Sequence[StudentGrade]) -> bytes:
    """Return `worksheet` as CSV with `grades` scaled to its maximum, and generated comments after any manual text.

    Students with nothing to publish are omitted, because an empty comment would erase the one in Moodle.
    """
    assert worksheet.grade_column is not None and worksheet.grade_time_column is not None
    by_participant = {grade.student.participant: grade for grade in grades if is_publishable(grade)}
    rows = [[_CANONICAL_HEADERS.get(normalize_heading(cell), cell) for cell in worksheet.header]]
    for participant, row in worksheet.rows.items():
        if (grade := by_participant.get(participant)) is None:
            continue
        cells = list(row.cells)
        cells[worksheet.grade_column] = (
            "" if grade.total is None else _format_decimal(grade.scale_total(_parse_max_grade(row, worksheet)))
        )
        if worksheet.comment_column is not None:
            manual_text = extract_manual_text(cells[worksheet.comment_column])
            cells[worksheet.comment_column] = (manual_text and f"<p>{html.escape(manual_text)}</p>") + build_comment(
                grade
            )
        if cells[worksheet.grade_time_column] == "-" and worksheet.submission_time_column is not None:
            # Opening a student in Moodle's grading page creates an empty grade with the submission's date,
            # which the importer would treat as newer than this row.
            cells[worksheet.grade_time_column] = cells[worksheet.submission_time_column]
        rows.append(cells)
    return _encode_php_csv(rows, bom=True)


def build_gradebook_csv(grades: Sequence[StudentGrade], maximum: float | None = None) -> bytes:
    """Return `grades` as a gradebook import CSV, scaled to `maximum`, for sites without worksheets.

    Students without a total or a gradebook identifier are omitted.
    """
    rows = [["ID number", "Email address", "Full name", "Grade", "Feedback"]]
    for grade in grades:
        student = grade.student
        if grade.total is not None and has_gradebook_identifier(student):
            grade_text = _format_decimal(grade.scale_total(maximum) if maximum else grade.total)
            rows.append([get_id_number(student), student.email, student.name, grade_text, build_comment(grade)])
    return _encode_php_csv(rows, bom=False)


def has_gradebook_identifier(student: Student) -> bool:
    """Return True if `student` has an ID number or an email address. One unmatched row aborts the whole import."""
    return bool(student.email or get_id_number(student))


def get_id_number(student: Student) -> str:
    """Return the roster's ID number for `student`, even if empty. If it is None, return a confirmed roll, or else "".

    An unconfirmed roll may be mistyped, and so match another student.
    """
    if student.id_number is not None:
        return student.id_number
    return student.roll if student.confirmed and not is_placeholder_roll(student.roll) else ""


def get_feedback_entry_name(student: Student) -> str:
    """Return the name of the page of `student` in the feedback zip. Moodle matches it by the id in the name.

    Without a recipient id, return `roll-<roll>.html`, which matches nobody in Moodle.
    """
    if recipient_id := get_feedback_recipient_id(student):
        return f"{'Group' if student.team else 'Participant'}_{recipient_id}_assignsubmission_file_{FEEDBACK_FILENAME}"
    return f"roll-{encode_file_name(student.roll)}.html"


def get_feedback_recipient_id(student: Student) -> str | None:
    """Return the group id or participant id of `student`, or None if Moodle would skip their page."""
    recipient_id = student.team_number if student.team else student.participant
    return None if recipient_id == DEFAULT_TEAM_NUMBER else recipient_id


def _parse_max_grade(row: Row, worksheet: Worksheet) -> float:
    """Return the maximum grade in `row`. Raises InputError if it is not a number."""
    if (maximum := parse_number(cell := get_cell_text(row.cells, worksheet.max_grade_column))) is None:
        raise InputError(
            f"Line {row.line} of the worksheet has {cell!r} as its maximum grade. "
            "Set the assignment's grade type to Point, and download the worksheet again."
        )
    return maximum


def _format_decimal(number: float) -> str:
    """Format `number` with a decimal point and two to five decimal places. Moodle stores five."""
    return re.sub(r"0{1,3}$", "", f"{number:.5f}")


def _encode_php_csv(rows: Iterable[Sequence[str]], bom: bool) -> bytes:
    """Encode `rows` as CSV with each backslash as `&#92;`, since PHP treats one before a quote as an escape."""
    return encode_csv(([cell.replace("\\", "&#92;") for cell in row] for row in rows), bom)
