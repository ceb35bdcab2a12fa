"""A TA's decisions on groups and students. Passing None as the numeric argument withdraws a decision."""

import math
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from grader.actions.transaction import (
    DecisionRecord,
    PreviousOverride,
    apply_override,
    build_subject_key,
    require_reason,
    transactional_action,
)
from grader.errors import InputError
from grader.file_tree import FileTree, match_paths
from grader.gradebook import comments, decisions, uploads
from grader.gradebook.file_store import StoredFileTree
from grader.gradebook.gradebook import Gradebook
from grader.labspec.config import TOTAL_ID, Check, Rubric
from grader.models import Student, Upload
from grader.reasons import Hold
from grader.reports.formatting import pluralize
from grader.scoring.decisions import Acceptance, Extension, Override, Ruling
from grader.scoring.models import StudentGrade
from grader.scoring.review import group_by_signature

MAX_EXTENSION_DAYS = 3650


@transactional_action
def set_override(
    gradebook: Gradebook, roll: str, check_id: str, points: float | None, reason: str
) -> Iterator[DecisionRecord]:
    """Set the score of student `roll` for `check_id`, or their total, to `points`. None withdraws the override.

    Raise InputError if `reason` is blank, `points` is invalid, or there is no override to withdraw.
    """
    reason = require_reason(reason)
    check_id = check_id.strip().lower()
    grade = gradebook.compute_student_grade(roll)
    student = grade.student
    if points is None:
        if check_id not in gradebook.get_decisions(student).overrides:
            raise InputError(f"{student.roll} has no override of {check_id} to withdraw.")
        new_override = None
        description = f"override of {check_id} withdrawn: {reason}"
    else:
        max_points = validate_points(grade, gradebook.get_snapshot().rubric, check_id, points)
        new_override = Override(
            points, reason, student.content_hash, grade.computed_total if check_id == TOTAL_ID else max_points
        )
        description = f"override of {check_id} to {points:g}: {reason}"
    yield apply_override(gradebook, student, check_id, new_override, description)


@transactional_action
def restore_overrides(gradebook: Gradebook, previous_overrides: Sequence[PreviousOverride]) -> Iterator[DecisionRecord]:
    """Restore `previous_overrides` exactly, so that an outdated one holds its student again.

    Raise InputError if one of their comments has been deleted.
    """
    students = {student.roll: student for student in gradebook.get_students()}
    comment_ids = set(comments.get_comments_by_id(gradebook.database))
    for roll, check_id, previous in previous_overrides:
        if previous and not comment_ids.issuperset(comment.id for comment in previous.comments):
            raise InputError(f"A comment that {roll} had has been deleted since.")
        student = students.get(roll) or gradebook.get_student(roll)
        yield apply_override(gradebook, student, check_id, previous, f"the last change of {check_id} undone")


def validate_points(grade: StudentGrade, rubric: Rubric, check_id: str, points: float) -> float:
    """Return the maximum points of `check_id`. Raise InputError if `grade` cannot be given `points` for it."""
    max_points = {check.id: check.points for check in rubric.checks} | {TOTAL_ID: grade.max_points}
    if check_id not in max_points:
        raise InputError(f"There is no check `{check_id}`. There are: {', '.join(max_points)}.")
    if not 0 <= points <= max_points[check_id]:
        raise InputError(f"The points for {check_id} must be from 0 to {max_points[check_id]:g}.")
    if check_id != TOTAL_ID and grade.status != "graded":
        raise InputError(f"{grade.student.roll} is {grade.status}, and has no checks. Override `{TOTAL_ID}` instead.")
    return max_points[check_id]


@transactional_action
def set_ruling(
    gradebook: Gradebook, group_id: str, check_id: str | None, share: float | None, reason: str
) -> Iterator[DecisionRecord]:
    """Award the fraction `share` of the points to group `group_id`, in `check_id` only if given.

    A `share` of None withdraws the ruling. `group_id` ignores case, and its "g" prefix is optional.
    """
    if share is not None and not 0 <= share <= 1:
        raise InputError("The credit is the share of the marks that the group keeps, from 0 to 1.")
    reason = require_reason(reason)
    group_id = f"g{group_id.strip().lower().removeprefix('g')}"
    pending_groups = {group.id: group for group in group_by_signature(gradebook.compute_grades())}
    checks_by_signature = {
        signature_id: ruled_check_id
        for signature_id, (ruled_group_id, ruled_check_id, _) in decisions.read_rulings(gradebook.database).items()
        if ruled_group_id == group_id
    }
    if share is not None and group_id in pending_groups:
        checks_by_signature = {
            score.pending_signature_id or 0: score.id for score in reversed(pending_groups[group_id].check_scores)
        }
    if not checks_by_signature:
        hint = f"Awaiting a ruling: {', '.join(pending_groups)}." if pending_groups else "No group awaits a ruling."
        raise InputError(f"There is no {'ruling on' if share is None else 'group'} {group_id}. {hint}")
    selected = {
        signature_id: signature_check_id
        for signature_id, signature_check_id in checks_by_signature.items()
        if check_id in (None, signature_check_id)
    }
    if not selected:
        group_checks = ", ".join(sorted(set(checks_by_signature.values())))
        raise InputError(f"Group {group_id} is about {group_checks}, not {check_id}.")
    decisions.set_ruling(gradebook.database, group_id, selected, None if share is None else Ruling(share, reason))
    effect = "withdrawn" if share is None else f"keeps {share:.0%}"
    yield DecisionRecord(
        group_id, f"ruling on {group_id} ({', '.join(sorted(set(selected.values())))}) {effect}: {reason}"
    )


@transactional_action
def accept_fix(gradebook: Gradebook, fix_id: str, penalty: float | None, reason: str) -> Iterator[DecisionRecord]:
    """Grade every student who now has fix `fix_id` as if it were applied, minus `penalty` points.

    A `penalty` of None withdraws the acceptance.
    """
    reason = require_reason(reason)
    fix_id = fix_id.strip().lower()
    if penalty is None:
        if not decisions.withdraw_acceptance(gradebook.database, fix_id):
            raise InputError(f"No fix {fix_id} has been accepted.")
        yield DecisionRecord(fix_id, f"acceptance of fix {fix_id} withdrawn: {reason}")
        return
    if not 0 <= penalty < math.inf:
        raise InputError("The penalty is the number of marks that the fix costs, from 0 up.")
    student_fixes = [
        (grade.student, fix) for grade in gradebook.compute_grades() for fix in grade.fixes if fix.group == fix_id
    ]
    if not student_fixes:
        raise InputError(f"There is no fix {fix_id}. `grader review` lists those that `grader explain` has found.")
    for student, fix in student_fixes:
        decisions.add_acceptance(gradebook.database, student, Acceptance(fix, penalty, reason))
    yield DecisionRecord(fix_id, f"fix {fix_id} accepted, less {pluralize(penalty, 'mark')}: {reason}")


@transactional_action
def clear_holds(gradebook: Gradebook, roll: str, reason: str) -> Iterator[DecisionRecord]:
    """Clear the current holds of student `roll` until their submission changes.

    Holds for unscored manual checks remain. Raise InputError if no hold can be cleared.
    """
    reason = require_reason(reason)
    grade = gradebook.compute_student_grade(roll)
    student = grade.student
    if not grade.holds:
        raise InputError(f"{student.roll} is not held.")
    if not (holds := get_clearable_holds(grade)):
        raise InputError(f"{' '.join(grade.holds)} Only a mark ends that hold: see `grader serve` or `grader mark`.")
    decisions.clear_holds(gradebook.database, student, _select_clearable_holds(grade))
    yield DecisionRecord(
        build_subject_key("hold", student), f"hold cleared: {reason} (It was: {' '.join(holds)})", student
    )


def get_clearable_holds(grade: StudentGrade) -> list[str]:
    """Return the messages of the holds of `grade` that `clear_holds` would clear."""
    return list(dict.fromkeys(hold.format_message() for hold in _select_clearable_holds(grade)))


def _select_clearable_holds(grade: StudentGrade) -> list[Hold]:
    """Return the holds of `grade`, except those for unscored manual checks: clearing one would publish a default 0."""
    return [hold for hold in grade.hold_reasons if hold.kind != "unmarked"]


@transactional_action
def withdraw_clearance(gradebook: Gradebook, roll: str, reason: str) -> Iterator[DecisionRecord]:
    """Reinstate the cleared holds of student `roll`."""
    description = f"clearing withdrawn: {require_reason(reason)}"
    student = gradebook.get_student(roll)
    if not decisions.withdraw_clearance(gradebook.database, student):
        raise InputError(f"No hold of {student.roll} has been cleared.")
    yield DecisionRecord(build_subject_key("hold", student), description, student)


@transactional_action
def set_extension(gradebook: Gradebook, roll: str, days: float | None, reason: str) -> Iterator[DecisionRecord]:
    """Extend the deadline of student `roll` by `days`, replacing the gradebook's extension. None withdraws it."""
    reason = require_reason(reason)
    student = gradebook.get_student(roll)
    if days is None and not gradebook.get_decisions(student).extension:
        raise InputError(f"{student.roll} has no extension to withdraw.")
    if days is not None and not 0 < days <= MAX_EXTENSION_DAYS:
        raise InputError(f"An extension is a number of days, above 0 and at most {MAX_EXTENSION_DAYS:,}.")
    decisions.set_extension(gradebook.database, student, None if days is None else Extension(days, reason))
    effect = "withdrawn" if days is None else f"of {pluralize(days, 'day')}"
    yield DecisionRecord(build_subject_key("extension", student), f"extension {effect}: {reason}", student)


@transactional_action
def remove_student(gradebook: Gradebook, roll: str, reason: str) -> Iterator[DecisionRecord]:
    """Remove student `roll` from the class. Their files and decisions remain, and a new upload restores them."""
    description = f"removed: {require_reason(reason)}"
    student = gradebook.get_student(roll)
    own_uploads = () if student.team else (student.upload, *student.others)
    upload_ids = [
        upload_id for upload_id, upload in uploads.read_uploads(gradebook.database).items() if upload in own_uploads
    ]
    decisions.remove_student(gradebook.database, student, upload_ids)
    yield DecisionRecord(f"removal {student.roll}", description, student)


@transactional_action
def restore_student(gradebook: Gradebook, roll: str, reason: str) -> Iterator[DecisionRecord]:
    """Withdraw the removal of student `roll`."""
    description = f"removal withdrawn: {require_reason(reason)}"
    roll = roll.strip().lower()
    if not decisions.restore_student(gradebook.database, roll):
        raise InputError(f"{roll} was not removed.")
    yield DecisionRecord(f"removal {roll}", description, Student(roll=roll))


@transactional_action
def withdraw_adopted_upload(gradebook: Gradebook, roll: str, reason: str) -> Iterator[DecisionRecord]:
    """Delete the upload that a TA adopted for student `roll` and their team, reverting to the previous upload.

    Also transfer their manual scores to that upload, for the checks whose shown files are unchanged.
    """
    reason = require_reason(reason)
    student = gradebook.get_student(roll)
    if not (student.upload and student.upload.adopted_for):
        raise InputError(f"What counts for {student.roll} is no file that a TA kept.")
    team = gradebook.get_teammates(student)
    adopted_uploads = [member.upload for member in team if member.upload and member.upload.adopted_for]
    for upload_id, upload in uploads.read_uploads(gradebook.database).items():
        if upload in adopted_uploads:
            uploads.delete_upload(gradebook.database, upload_id)
    active_uploads = {classmate.key: classmate.upload for classmate in gradebook.get_students()}
    for member in team:
        if active_upload := active_uploads.get(member.key):
            carry_over_manual_scores(gradebook, member, active_upload)
    yield DecisionRecord(
        build_subject_key("files", student), f"kept {student.upload.filename} withdrawn: {reason}", student
    )


def carry_over_manual_scores(gradebook: Gradebook, student: Student, upload: Upload) -> None:
    """Transfer to `upload` each manual score of `student` whose check shows files that are unchanged in it."""
    old_files = StoredFileTree(gradebook.database, student.digest)
    new_files = StoredFileTree(gradebook.database, upload.digest)
    for check_id, manual_score in gradebook.get_decisions(student).overrides.items():
        check = gradebook.get_snapshot().rubric.manual_checks.get(check_id)
        if not (check and check.show and manual_score.content_hash == student.content_hash):
            continue
        if _select_shown_files(old_files, check) == _select_shown_files(new_files, check):
            decisions.set_override(
                gradebook.database, student, check_id, replace(manual_score, content_hash=upload.content_hash)
            )


def _select_shown_files(files: StoredFileTree, check: Check) -> FileTree:
    """Return the `files` that match the `show` patterns of `check`, ignoring cell selectors."""
    return {path: files[path] for pattern in check.show for path in match_paths(pattern.partition("#")[0], files)}
