"""Optimistic concurrency control: rejects a form if the state that its page displayed has changed.

A state token has the format `KIND:HASH:IDENTIFIER`.
"""

from hashlib import sha256

from msgspec import json
from werkzeug.datastructures import MultiDict

from grader.errors import InputError
from grader.gradebook import audit_log
from grader.gradebook.audit_log import LogEntry
from grader.gradebook.gradebook import Gradebook
from grader.scoring.models import StudentGrade
from grader.web.review_items import ReviewItem, build_review_items

INCOMPLETE_FORM = "The form is incomplete. Reload the page, and send it again."


def compute_item_token(item: ReviewItem) -> str:
    """Return the state token of the review `item`."""
    return f"card:{_hash_state(item)}:{item.id}"


def compute_grade_token(grade: StudentGrade) -> str:
    """Return the state token of the files, scores and holds in `grade`."""
    scores = [(score.points, score.decision) for score in grade.check_scores]
    return f"marks:{_hash_state([grade.student.digest, grade.total, grade.holds, scores])}:{grade.student.roll}"


def compute_files_token(grade: StudentGrade) -> str:
    """Return the state token of the submitted files in `grade`."""
    return f"files:{_hash_state(grade.student.digest)}:{grade.student.roll}"


def compute_check_token(grade: StudentGrade, check: str) -> str:
    """Return the state token of the files and the score of `check` in `grade`."""
    scores = [score for score in grade.check_scores if score.id == check]
    return f"item {check}:{_hash_state([grade.student.digest, scores])}:{grade.student.roll}"


def require_unchanged(gradebook: Gradebook, form: MultiDict[str, str]) -> None:
    """Raise InputError if `form` is stale.

    Its field `since` is the id of the last log entry when the page was rendered, `about` has the subject keys of the
    decision, and `shown` is the state token of the page.
    """
    since = form.get("since", "")
    if not (since.isdecimal() and len(since) < 18):
        raise InputError(INCOMPLETE_FORM)
    new_entries = audit_log.read_decision_entries(gradebook.database, after_id=int(since))
    subject_keys = {
        *filter(None, form.getlist("about")),
        *(f"comment {comment_id}" for comment_id in form.getlist("comment")),
    }
    if conflicting_entries := [entry for entry in new_entries if entry.subject_key in subject_keys]:
        raise InputError(
            f"{_describe_log_entry(conflicting_entries[-1], 'decided this first')} Nothing of yours was stored."
        )
    if form.get("shown") and form["shown"] != _recompute_token(gradebook, form["shown"]):
        latest = f" {_describe_log_entry(new_entries[-1], 'made the latest decision')}" if new_entries else ""
        raise InputError(f"This has changed since you opened it, so nothing of yours was stored.{latest}")


def _recompute_token(gradebook: Gradebook, token: str) -> str:
    """Return the current value of the state `token`, or an empty string if its review item no longer exists."""
    kind, _, rest = token.partition(":")
    identifier = rest.partition(":")[2]
    if kind == "card":
        return next(
            (
                compute_item_token(item)
                for item in build_review_items(gradebook.compute_grades())
                if item.id == identifier
            ),
            "",
        )
    if kind.startswith("item "):
        return compute_check_token(gradebook.compute_student_grade(identifier), kind.removeprefix("item "))
    if kind == "marks":
        return compute_grade_token(gradebook.compute_student_grade(identifier))
    return compute_files_token(gradebook.compute_student_grade(identifier))


def _describe_log_entry(entry: LogEntry, verb_phrase: str) -> str:
    """Return a sentence with the username of `entry`, `verb_phrase`, and its time, roll and reason."""
    description = (
        f"{entry.username} {verb_phrase}, at {entry.timestamp[11:16]}: {entry.roll} {entry.reason.rstrip('.')}."
    )
    return description.replace(":  ", ": ")  # an empty roll leaves two spaces


def _hash_state(state: object) -> str:
    return sha256(json.encode(state)).hexdigest()[:16]
