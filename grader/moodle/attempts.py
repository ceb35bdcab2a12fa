"""Selects which of a student's attempts is graded, and which one the grade is saved on."""

from collections.abc import Sequence

from grader.moodle.assignment import AssignmentSettings, Submission

UNLIMITED_ATTEMPTS = -1


def select_graded_attempt(attempts: Sequence[Submission]) -> Submission | None:
    """Return the latest submitted attempt with files, else the latest draft. `attempts` has the latest first.

    Attempts with only online text are considered if no attempt has files. Return None if all are empty.
    """
    candidates = [attempt for attempt in attempts if attempt.files]
    candidates = candidates or [attempt for attempt in attempts if attempt.has_online_text]
    submitted = [attempt for attempt in candidates if attempt.status == "submitted"]
    return next(iter(submitted or candidates), None)


def reopens_on_save(settings: AssignmentSettings, latest_number: int) -> bool:
    """Return True if saving a grade on the latest attempt, numbered `latest_number`, may open another attempt."""
    if settings.attemptreopenmethod not in ("automatic", "untilpass"):
        return False
    return settings.maxattempts == UNLIMITED_ATTEMPTS or latest_number + 1 < settings.maxattempts


def select_target_attempt(
    settings: AssignmentSettings, latest: Submission, graded_number: int, changes_gradebook: bool
) -> int:
    """Return the number of the attempt to save on.

    Moodle copies only the latest attempt's grade to its gradebook, so that one is used unless saving on it would cost
    the student an attempt. Otherwise the result is `graded_number`.
    """
    if not reopens_on_save(settings, latest.attemptnumber):
        return latest.attemptnumber
    is_expendable = settings.maxattempts == UNLIMITED_ATTEMPTS and latest.status == "reopened"
    return latest.attemptnumber if is_expendable and changes_gradebook else graded_number
