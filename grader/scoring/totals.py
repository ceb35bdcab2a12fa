"""Each student's total across several labs."""

from collections import defaultdict
from collections.abc import Sequence

from msgspec import Struct

from grader.intake.filenames import is_placeholder_roll
from grader.scoring.models import StudentGrade


class LabGrades(Struct, frozen=True):
    """The grades of one lab, and its weight in the course total."""

    name: str
    grades: Sequence[StudentGrade]
    factor: float  # multiplier for the lab's points


class CourseTotal(Struct, frozen=True):
    """One student's weighted points in each lab, and their sum."""

    roll: str
    name: str
    lab_points: list[float | None]
    total: float | None  # None while any lab's grade is undetermined
    notes: list[str]


def compute_course_totals(labs: Sequence[LabGrades]) -> list[CourseTotal]:
    """Return each student's total over `labs`, sorted by roll. Placeholder rolls are matched across labs by email.

    A missing submission counts as 0. A held, unreadable or ungraded one makes the total None.
    """
    students = [grade.student for lab in labs for grade in lab.grades]
    rolls_by_email = {
        student.email.lower(): student.roll
        for student in students
        if student.email and not is_placeholder_roll(student.roll)
    }
    grades_by_roll: dict[str, dict[str, StudentGrade]] = defaultdict(dict)
    for lab in labs:
        used_rolls = {grade.student.roll for grade in lab.grades}
        for grade in lab.grades:
            roll, email = grade.student.roll, grade.student.email.lower()
            if is_placeholder_roll(roll):  # a placeholder roll identifies a student within one lab only
                resolved_roll = rolls_by_email.get(email, email)
                roll = resolved_roll if resolved_roll and resolved_roll not in used_rolls else f"{roll} in {lab.name}"
                used_rolls.add(roll)
            grades_by_roll[roll][lab.name] = grade
    return [_compute_student_total(roll, grades_by_roll[roll], labs) for roll in sorted(grades_by_roll)]


def _compute_student_total(roll: str, grades_by_lab: dict[str, StudentGrade], labs: Sequence[LabGrades]) -> CourseTotal:
    """Return the course total of `roll`, with a note for each lab whose grade is absent or provisional."""
    lab_points: list[float | None] = []
    notes = []
    is_known = True
    for lab in labs:
        grade = grades_by_lab.get(lab.name)
        lab_points.append(None if grade is None or grade.total is None else grade.total * lab.factor)
        if grade is None:
            notes.append(f"{lab.name}: not in the class")
        elif grade.summary_status != "graded" and (grade.total is None or grade.needs_review):
            notes.append(f"{lab.name}: {grade.summary_status}")
            is_known &= grade.summary_status not in ("held", "error", "unreadable")
    name = next((grade.student.name for grade in grades_by_lab.values() if grade.student.name), "")
    total = round(sum(filter(None, lab_points)), 2) if is_known else None
    return CourseTotal(roll, name, [value and round(value, 2) for value in lab_points], total, notes)
