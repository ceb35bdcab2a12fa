"""Scoring of `manual` checks, for one student or from a table."""

from collections.abc import Collection, Iterator

from grader.actions.decisions import validate_points
from grader.actions.transaction import DecisionRecord, apply_override, normalize_text, transactional_action
from grader.errors import InputError
from grader.gradebook import comments, decisions
from grader.gradebook.gradebook import Gradebook
from grader.labspec.config import Check
from grader.models import Student
from grader.reports.formatting import pluralize
from grader.roster.score_table import read_manual_scores
from grader.scoring.decisions import Comment, Override


@transactional_action
def set_manual_score(
    gradebook: Gradebook,
    roll: str,
    check_id: str,
    comment_ids: Collection[int],
    points: float | None = None,
    note: str = "",
    new: tuple[str, float] | None = None,
) -> Iterator[DecisionRecord]:
    """Score `check_id` for student `roll` and their team, with `comment_ids` and a `new` comment (text, cost).

    If `points` is None, the score is the maximum minus the comments' costs.
    """
    check = get_manual_check(gradebook, check_id)
    grade = gradebook.compute_student_grade(roll)
    note = normalize_text(note)
    applied_comments = [
        stored
        for stored in comments.list_comments(gradebook.database)
        if stored.id in comment_ids and stored.check == check_id
    ]
    if len(applied_comments) < len(set(comment_ids)):
        raise InputError("One of those comments has been deleted.")
    if new and (new_comment := _get_or_create_comment(gradebook, check, *new)) not in applied_comments:
        applied_comments.append(new_comment)
    total_cost = sum(applied.cost for applied in applied_comments)
    default_points = max(check.points - total_cost, 0)
    points = default_points if points is None else points
    validate_points(grade, gradebook.get_snapshot().rubric, check_id, points)
    if points < check.points and not (applied_comments or note):
        raise InputError("Say why marks are lost, with a comment or a note. The student reads it.")
    # Store the score before deductions, so that editing a comment's cost later changes the result.
    base_points = check.points if abs(points - default_points) < 1e-6 else points + total_cost
    feedback = " ".join(filter(None, [*(applied.text for applied in applied_comments), note]))
    for student in reversed(gradebook.get_teammates(grade.student)):
        yield apply_override(
            gradebook,
            student,
            check_id,
            Override(base_points, note, student.content_hash, check.points, tuple(applied_comments)),
            f"marked {check_id} {points:g}{feedback and ': '}{feedback}",
        )


@transactional_action
def withdraw_manual_score(gradebook: Gradebook, roll: str, check_id: str) -> Iterator[DecisionRecord]:
    """Delete the manual score of `check_id` for student `roll` and their team."""
    for student in reversed(gradebook.get_teammates(gradebook.get_student(roll))):
        check = get_manual_check(gradebook, check_id)
        yield apply_override(gradebook, student, check.id, None, f"mark of {check_id} taken back")


@transactional_action
def edit_comment(gradebook: Gradebook, comment_id: int, text: str, cost: float) -> Iterator[DecisionRecord]:
    """Set the `text` and `cost` of comment `comment_id`, for every student who has it."""
    previous = get_comment(gradebook, comment_id)
    text = _validate_comment(get_manual_check(gradebook, previous.check), text, cost)
    comments.update_comment(gradebook.database, comment_id, text, cost)
    previous_text = _format_comment(previous.text, previous.cost)
    yield DecisionRecord(
        f"comment {comment_id}",
        f"comment on {previous.check} changed from {previous_text} to {_format_comment(text, cost)}",
    )


@transactional_action
def add_comment(gradebook: Gradebook, check_id: str, text: str, cost: float) -> Iterator[DecisionRecord]:
    """Add a reusable comment with `text` and `cost` to the manual check `check_id`.

    An identical comment is reused, and the action is still logged.
    """
    added = _get_or_create_comment(gradebook, get_manual_check(gradebook, check_id), text, cost)
    yield DecisionRecord(f"comment {added.id}", f"comment on {check_id} added: {_format_comment(added.text, cost)}")


@transactional_action
def delete_comment(gradebook: Gradebook, comment_id: int) -> Iterator[DecisionRecord]:
    """Delete comment `comment_id`. Raise InputError if a student has it."""
    deleted = get_comment(gradebook, comment_id)
    if student_count := comments.count_comment_uses(gradebook.database).get(comment_id):
        raise InputError(
            f"That comment is given to {pluralize(student_count, 'student')}. Take it off them first, or edit it."
        )
    comments.delete_comment(gradebook.database, comment_id)
    yield DecisionRecord(
        f"comment {comment_id}", f"comment on {deleted.check} deleted: {_format_comment(deleted.text, deleted.cost)}"
    )


@transactional_action
def import_manual_scores(
    gradebook: Gradebook,
    table: bytes,
    filename: str,
    check_id: str | None = None,
    reason: str = "",
    replace: bool = False,
) -> Iterator[DecisionRecord]:
    """Import the scores in the CSV `table` atomically. `reason` is the default for rows without a comment.

    Raise InputError if a row is invalid, or would change an existing score and `replace` is False.
    """
    rubric = gradebook.get_snapshot().rubric
    reason = normalize_text(reason)
    if not rubric.manual_checks:
        raise InputError("This lab has no `manual` check. To set another mark, use `grader override`.")
    check_ids = [get_manual_check(gradebook, check_id.strip().lower()).id] if check_id else list(rubric.manual_checks)
    grades = {grade.student.roll: grade for grade in gradebook.compute_grades()}
    read_decisions = decisions.load_decision_lookup(gradebook.database)
    changed_count = 0
    for row in read_manual_scores(table, check_ids):
        try:
            grade = grades.get(row.roll) or gradebook.compute_student_grade(row.roll)
            validate_points(grade, rubric, row.check, row.points)
        except InputError as error:
            raise InputError(f"Line {row.line} of {filename}: {error} No mark was entered.") from None
        student = grade.student
        max_points = rubric.manual_checks[row.check].points
        comment_text = normalize_text(row.comment)
        if previous := read_decisions(student, ()).overrides.get(row.check):
            previous_points = previous.compute_net_points(max_points)
            is_unchanged = previous_points == row.points and comment_text in ("", previous.reason)
            if is_unchanged and (not replace or _is_current(previous, student, max_points)):
                continue  # preserves the override's comments
            if not replace:
                raise InputError(
                    f"Line {row.line} of {filename}: {row.roll} has {previous_points:g} for {row.check} already, "
                    "perhaps from another TA. No mark was entered. "
                    "Empty that cell, or ask to replace marks (--replace)."
                )
        feedback = comment_text or reason
        yield apply_override(
            gradebook,
            student,
            row.check,
            Override(row.points, feedback, student.content_hash, max_points),
            f"marked {row.check} {row.points:g}{feedback and ': '}{feedback}",
        )
        changed_count += 1
    yield DecisionRecord("", f"{pluralize(changed_count, 'mark')} entered from {filename}")


def _is_current(override: Override, student: Student, max_points: float) -> bool:
    """Return True if `override` was set for the current files of `student`, and out of `max_points`."""
    return override.content_hash == student.content_hash and override.replaced_points in (None, max_points)


def get_manual_check(gradebook: Gradebook, check_id: str) -> Check:
    """Return the manual check `check_id`. Raise InputError if the rubric has none."""
    manual_checks = gradebook.get_snapshot().rubric.manual_checks
    if check_id not in manual_checks:
        raise InputError(f"`{check_id}` is no `manual` check. The lab has: {', '.join(manual_checks) or 'none'}.")
    return manual_checks[check_id]


def get_comment(gradebook: Gradebook, comment_id: int) -> Comment:
    """Return comment `comment_id`. Raise InputError if it does not exist."""
    for stored in comments.list_comments(gradebook.database):
        if stored.id == comment_id:
            return stored
    raise InputError("That comment has been deleted.")


def _get_or_create_comment(gradebook: Gradebook, check: Check, text: str, cost: float) -> Comment:
    """Return the comment on `check` with `text` and `cost`, adding it if it does not exist.

    `text` is normalised first. Raise InputError if it is blank or `cost` is out of range.
    """
    text = _validate_comment(check, text, cost)
    for stored in comments.list_comments(gradebook.database):
        if (stored.check, stored.text, stored.cost) == (check.id, text, cost):
            return stored
    return comments.add_comment(gradebook.database, check.id, text, cost)


def _validate_comment(check: Check, text: str, cost: float) -> str:
    """Return `text` normalised. Raise InputError if it is blank, or `cost` is out of range for `check`."""
    if not normalize_text(text):
        raise InputError("A comment needs its words.")
    if not 0 <= cost <= check.points:
        raise InputError(f"A comment on {check.id} may cost from 0 to {check.points:g}.")
    return normalize_text(text)


def _format_comment(text: str, cost: float) -> str:
    return f'"{text}" (-{cost:g})'
