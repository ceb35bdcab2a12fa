"""`grades.csv`, `results.json` and course totals. Scripts read these, so fields may be added but not changed."""

from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import json

from grader.reports.spreadsheet import encode_csv
from grader.scoring.models import CheckScore, StudentGrade
from grader.scoring.totals import CourseTotal

FORMAT_VERSION = 1


def build_grades_csv(check_ids: Sequence[str], grades: Sequence[StudentGrade]) -> bytes:
    """Return `grades.csv`: one row for each of `grades`, and one column for each of `check_ids`.

    Unscored manual checks are empty cells. The totals of held students are included.
    """
    rows: list[list[str | float | None]] = [["roll", "name", "status", "total", *check_ids]]
    for grade in grades:
        points_by_check = {score.id: score.points for score in grade.check_scores if score.status != "unmarked"}
        rows.append(
            [grade.student.roll, grade.student.name, grade.status, grade.total, *map(points_by_check.get, check_ids)]
        )
    return encode_csv(rows)


def build_totals_csv(lab_names: Sequence[str], totals: Sequence[CourseTotal]) -> bytes:
    """Return the course totals as CSV: one row for each student, and one column for each of `lab_names`."""
    rows = ([total.roll, total.name, *total.lab_points, total.total, "; ".join(total.notes)] for total in totals)
    return encode_csv([["roll", "name", *lab_names, "total", "notes"], *rows], bom=False)


def build_results_json(
    lab_name: str, versions: Mapping[str, str], sandbox: str, grades: Sequence[StudentGrade]
) -> bytes:
    """Return `results.json` for `grades`."""
    document = {"format": FORMAT_VERSION, "lab": lab_name, "versions": versions, "sandbox": sandbox}
    return (
        json.format(json.encode(document | {"students": [_serialize_grade(grade) for grade in grades]}), indent=1)
        + b"\n"
    )


def _serialize_grade(grade: StudentGrade) -> dict[str, Any]:
    student = grade.student
    return {
        "roll": student.roll,
        "name": student.name,
        "participant": student.participant,
        "status": grade.status,
        "total": grade.total,
        "max": grade.max_points,
        "message": grade.message,
        "late_seconds": student.late_seconds,
        "awaits_review": grade.needs_review,
        "held": grade.holds,
        "fixes": [{"checks": fix.checks, "patch": fix.patch, "group": fix.group} for fix in grade.fixes],
        "notes": grade.notes,
        "flags": grade.flags,
        "checks": [_serialize_score(score) for score in grade.check_scores],
    }


def _serialize_score(score: CheckScore) -> dict[str, Any]:
    """Return the JSON entry of `score`, whose `message` includes the example, location, decision and notes."""
    location = f"({score.where})" if score.where else ""
    message_parts = score.message, score.example, score.location_text, location, score.decision, *score.notes
    return {
        "id": score.id,
        "status": score.status,
        "points": score.points,
        "max": score.max_points,
        "message": " ".join(filter(None, message_parts)),
        "mistake": score.mistake_id or None,
    }
