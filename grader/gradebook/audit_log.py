"""The append-only audit log of decisions and score changes."""

from collections.abc import Iterable, Sequence
from datetime import datetime

from msgspec import Struct, json
from msgspec.structs import astuple

from grader.gradebook.database import Database
from grader.labspec.config import TOTAL_ID
from grader.models import Student
from grader.scoring.models import StudentGrade
from grader.scoring.score import NOT_GRADED_MESSAGE

PointsByCheck = dict[str, float | None]


class LogEntry(Struct, frozen=True):
    """One row of the `log` table: a decision, or a change in the points of one check."""

    timestamp: str
    username: str
    student: str  # the student's key; empty for a decision that affects several students
    roll: str
    check: str  # empty for a decision; the score changes that it caused follow it
    before: float | None
    after: float | None
    reason: str
    subject_key: str = ""  # identifies the subject of a decision; equal for decisions on the same subject


def get_timestamp() -> str:
    """Return the local time in ISO 8601 format, with its UTC offset."""
    return datetime.now().astimezone().isoformat(" ", "seconds")


def log_decision(
    database: Database, username: str, reason: str, student: Student | None = None, subject_key: str = ""
) -> None:
    """Append an entry for a decision by `username`, whether or not it changes a score."""
    key = student.key if student else ""
    roll = student.roll if student else ""
    _append_entries(database, [LogEntry(get_timestamp(), username, key, roll, "", None, None, reason, subject_key)])


def log_score_changes(database: Database, username: str, grades: Sequence[StudentGrade], reason: str) -> list[LogEntry]:
    """Append and return an entry for each score in `grades` that differs from the `logged` table, and update it.

    A student's first grade logs only the total. Submissions that are not graded yet are skipped.
    """
    encoded_keys = json.encode([key for grade in grades for key in grade.student.keys]).decode()
    query = "SELECT * FROM logged WHERE student IN (SELECT value FROM json_each(?))"
    logged_points = dict(database.execute(query, [encoded_keys]))
    timestamp = get_timestamp()
    entries = []
    for grade in grades:
        if grade.message == NOT_GRADED_MESSAGE and grade.total is None:
            continue
        student = grade.student
        new_points = get_points_by_check(grade)
        encoded_old = next(filter(None, map(logged_points.get, student.keys)), b"{}")
        encoded_new = json.encode(new_points)
        if encoded_old != encoded_new:
            for change in diff_points(json.decode(encoded_old, type=PointsByCheck), new_points):
                entries.append(LogEntry(timestamp, username, student.key, student.roll, *change, reason))
            database.executemany("DELETE FROM logged WHERE student = ?", [[old_key] for old_key in student.keys[1:]])
            database.execute("REPLACE INTO logged VALUES (?, ?)", [student.key, encoded_new])
    _append_entries(database, entries)
    return entries


def get_points_by_check(grade: StudentGrade) -> PointsByCheck:
    """Return the points of `grade` by check id, with the total under TOTAL_ID."""
    return {check_score.id: check_score.points for check_score in grade.check_scores} | {TOTAL_ID: grade.total}


def diff_points(before: PointsByCheck, after: PointsByCheck) -> list[tuple[str, float | None, float | None]]:
    """Return (check id, old points, new points) for each difference.

    A check that is absent from `before` or `after` is omitted, but a first total is included.
    """
    check_ids = [check for check in after if check in before or check == TOTAL_ID]
    return [(check, before.get(check), after[check]) for check in check_ids if before.get(check) != after[check]]


def read_entries(database: Database) -> list[LogEntry]:
    """Return all entries, oldest first."""
    return [LogEntry(*row[1:]) for row in database.execute("SELECT * FROM log ORDER BY id")]


def get_last_entry_id(database: Database) -> int:
    """Return the id of the latest entry, or 0 if the log is empty."""
    return int(database.execute("SELECT coalesce(max(id), 0) FROM log").fetchone()[0])


def read_decision_entries(database: Database, after_id: int = 0) -> list[LogEntry]:
    """Return the decision entries whose id is greater than `after_id`, oldest first."""
    query = "SELECT * FROM log WHERE id > ? AND check_id = '' ORDER BY id"
    return [LogEntry(*row[1:]) for row in database.execute(query, [after_id])]


def read_student_entries(database: Database, student_keys: Iterable[str]) -> list[LogEntry]:
    """Return the entries logged under any of `student_keys`, oldest first."""
    query = "SELECT * FROM log WHERE student IN (SELECT value FROM json_each(?)) ORDER BY id"
    return [LogEntry(*row[1:]) for row in database.execute(query, [json.encode(list(student_keys)).decode()])]


def _append_entries(database: Database, entries: Iterable[LogEntry]) -> None:
    database.executemany("INSERT INTO log VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?)", map(astuple, entries))
