"""Lists the active decisions, each with the form that undoes it."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from grader.actions.transaction import build_subject_key
from grader.gradebook import audit_log, decisions
from grader.gradebook.audit_log import LogEntry
from grader.gradebook.gradebook import Gradebook
from grader.models import Student
from grader.reports.formatting import pluralize
from grader.scoring.decisions import Decisions
from grader.scoring.models import StudentGrade
from grader.web.state import UndoForm


class ActiveDecision(NamedTuple):
    """One entry in the list of active decisions."""

    text: str
    undo: UndoForm
    roll: str = ""  # empty unless the decision concerns a single student
    log_entry: LogEntry | None = None  # provides the author and the timestamp


def list_active_decisions(
    gradebook: Gradebook, grades: Sequence[StudentGrade], include_manual: bool = False
) -> list[ActiveDecision]:
    """Return the class-wide decisions and those for the students in `grades`, newest first.

    Scores of manual checks are omitted unless `include_manual` is set.
    """
    read_decisions = decisions.load_decision_lookup(gradebook.database)
    excluded_checks = {} if include_manual else gradebook.get_snapshot().rubric.manual_checks
    by_subject = {decision.undo.subject_keys[0]: decision for decision in _iter_class_decisions(gradebook)}
    for grade in grades:
        for decision in _iter_student_decisions(grade.student, read_decisions(grade.student, ())):
            if decision.undo.fields.get("check") not in excluded_checks:
                by_subject[decision.undo.subject_keys[0]] = decision
    logged_decisions = []
    for entry in reversed(audit_log.read_decision_entries(gradebook.database)):
        if entry.subject_key in by_subject:
            logged_decisions.append(by_subject.pop(entry.subject_key)._replace(log_entry=entry))
    return [*logged_decisions, *by_subject.values()]


def _iter_class_decisions(gradebook: Gradebook) -> Iterator[ActiveDecision]:
    """Yield the rulings, one entry for each group, and the removals of students."""
    rulings_by_group: dict[str, dict[str, list[str]]] = {}
    for group, check, ruling in decisions.read_rulings(gradebook.database).values():
        checks = rulings_by_group.setdefault(group, {}).setdefault(f"{ruling.share:.0%}: {ruling.reason}", [])
        if check not in checks:
            checks.append(check)
    for group, rulings in rulings_by_group.items():
        summary = " ".join(f"({', '.join(checks)}) keeps {description}" for description, checks in rulings.items())
        yield ActiveDecision(f"Group {group} {summary}", UndoForm("rule", [group], {"group": group}))
    for roll in decisions.read_removed_rolls(gradebook.database).values():
        yield ActiveDecision(
            f"{roll} is removed from the class", UndoForm("remove", [f"removal {roll}"], {"roll": roll})
        )


def _iter_student_decisions(student: Student, student_decisions: Decisions) -> Iterator[ActiveDecision]:
    """Yield the accepted fixes, overrides, cleared holds, extension and kept edit of `student`."""

    def build_entry(text: str, action: str, kind: str, check: str = "") -> ActiveDecision:
        """Return an entry whose undo form posts to `action`. `kind` and `check` select the decision's subject key."""
        return ActiveDecision(
            text,
            UndoForm(action, [build_subject_key(kind, student, check)], {"roll": student.roll, "check": check}),
            student.roll,
        )

    for acceptance in student_decisions.acceptances:
        fix_id = acceptance.fix.group
        checks = ", ".join(acceptance.fix.checks)
        text = f"Fix {fix_id} ({checks}) is accepted, less {pluralize(acceptance.penalty, 'mark')}: {acceptance.reason}"
        yield ActiveDecision(text, UndoForm("accept", [fix_id], {"fix": fix_id}))
    for check, override in student_decisions.overrides.items():
        explanation = " ".join([*(comment.text for comment in override.comments), override.reason]).strip()
        yield build_entry(
            f"`{check}` is set to {override.compute_net_points(override.points):g}{explanation and ': '}{explanation}",
            "override",
            "override",
            check,
        )
    if student_decisions.cleared_holds:
        yield build_entry(f"A hold is cleared. {' '.join(sorted(student_decisions.cleared_holds))}", "clear", "hold")
    if extension := student_decisions.extension:
        yield build_entry(
            f"The deadline is extended by {pluralize(extension.days, 'day')}: {extension.reason}", "extend", "extension"
        )
    if student.upload and student.upload.adopted_for:
        yield build_entry(f"A TA's copy of {student.upload.filename} is kept", "unkeep", "files")
