"""Reads the grade and the feedback that a site has for one student."""

import re
from collections.abc import Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from grader.models import SyncRecord
from grader.moodle import comment
from grader.moodle.assignment import (
    Assignment,
    Feedback,
    File,
    Grade,
    Plugin,
    Submission,
    SubmissionStatus,
    collect_files,
)
from grader.moodle.attempts import select_graded_attempt, select_target_attempt
from grader.moodle.displayed_grade import parse_displayed_grade

FEEDBACK_PATH = f"/{comment.FEEDBACK_FILENAME}"
_EMBEDDED_FILE_URL = re.compile(r"(.*)/webservice(/pluginfile\.php/[0-9]+/assignfeedback_comments/feedback/[0-9]+)")


class RemoteState(Struct, frozen=True, kw_only=True):
    """One student's grade and feedback in Moodle, as of `target_attempt`."""

    grade: float | None = None
    gradebook_override: str = ""  # the displayed gradebook grade, if it differs from `grade`
    is_gradebook_stale: bool = False  # it lacks `grade`, which is on an attempt that has been reopened
    late_penalty: float | None = None  # the points that Moodle deducted; None if its gradebook does not show `grade`
    comment: str = ""
    files: tuple[File, ...] = ()
    page: bytes = b""
    attempt: int = 0  # the number of the attempt that has `grade`
    target_attempt: int = 0  # the number of the attempt to save on
    latest_attempt: int = 0
    modified_at: int = 0  # Unix time
    grader: int = 0  # the user who last saved it, if positive
    is_hidden: bool = False  # a workflow hides the comment and the files
    workflow: str = ""
    version: str = ""

    @property
    def was_saved_by_user(self) -> bool:
        """True if a user has saved the grade record. Opening Moodle's grading page does not count."""
        return self.grader > 0 or self.grade is not None


class StateReader:
    """Reads the RemoteState of students in `assignment`."""

    def __init__(self, assignment: Assignment, latest_submissions: Mapping[int, Submission]) -> None:
        self._assignment = assignment
        self._settings = assignment.settings
        self._latest_submissions = latest_submissions

    def read_state(
        self,
        user: int,
        latest_grade: Grade | None,
        workflow: str,
        new_grade: float | None,
        sync_record: SyncRecord,
        target_attempt: int | None = None,
    ) -> RemoteState:
        """Fetch the state and feedback page of `user` as of `target_attempt`, by default where `new_grade` is saved.

        `latest_grade` is from the list of the class's grades, which a marking workflow does not hide.
        """
        status = self._assignment.fetch_submission_status(user)
        feedback = status.feedback or Feedback()
        latest = self._get_latest_submission(user, status)
        latest_number = latest.attemptnumber if latest else 0
        earlier_submissions = [attempt.submission for attempt in status.previousattempts if attempt.submission]
        graded = select_graded_attempt([latest, *earlier_submissions] if latest else [])
        grades = {latest_number: feedback.grade or latest_grade}  # by attempt number, the latest first
        plugins = {latest_number: feedback.plugins}
        for attempt in status.previousattempts:
            if attempt.grade:
                grades[attempt.grade.attemptnumber] = attempt.grade
                plugins[attempt.grade.attemptnumber] = attempt.feedbackplugins

        # A reopening leaves the grade on the attempt before, and in the gradebook.
        valued_grades = [grade for grade in grades.values() if grade and grade.value is not None]
        state = RemoteState(latest_attempt=latest_number, workflow=workflow, version=graded.version if graded else "")
        state = self._add_gradebook(_add_grade(state, next(iter(valued_grades), None)), feedback, sync_record)
        if target_attempt is None:
            target_attempt = latest_number
            if latest and graded:
                changes_gradebook = state.is_gradebook_stale or not is_same_grade(state.grade, new_grade)
                graded_number = max(graded.attemptnumber, state.attempt)
                target_attempt = select_target_attempt(self._settings, latest, graded_number, changes_gradebook)

        target_grade = grades.get(target_attempt)
        is_unreleased = self._settings.markingworkflow and workflow != "released"
        is_hidden = bool(is_unreleased and target_grade and target_attempt == latest_number and not status.feedback)
        state = replace(state, target_attempt=target_attempt, is_hidden=is_hidden)
        if not valued_grades:
            state = _add_grade(state, target_grade)
        if _has_feedback(target_plugins := plugins.get(target_attempt, [])) or state.attempt >= target_attempt:
            return self._add_feedback(state, target_plugins, _get_comment(target_plugins))
        earlier_plugins = plugins.get(state.attempt, []) if valued_grades else []
        return self._add_feedback(state, earlier_plugins, _get_portable_comment(earlier_plugins))

    def _get_latest_submission(self, user: int, status: SubmissionStatus) -> Submission | None:
        """Return the latest attempt of `user` or their team from `status`, or from the class listing if hidden."""
        if status.lastattempt is None:  # the student may not see their own summary
            return self._latest_submissions.get(user)
        return status.lastattempt.teamsubmission if self._settings.teamsubmission else status.lastattempt.submission

    def _add_gradebook(self, state: RemoteState, feedback: Feedback, sync_record: SyncRecord) -> RemoteState:
        """Return `state` with how the gradebook's grade in `feedback` relates to `state.grade`."""
        is_reopened = state.grade is not None and state.attempt < state.latest_attempt
        if not feedback.gradefordisplay:
            is_unreleased = self._settings.markingworkflow and state.workflow != "released"
            return replace(state, is_gradebook_stale=is_reopened and not is_unreleased and not self._settings.is_blind)
        displayed = parse_displayed_grade(feedback.gradefordisplay)
        if displayed is None:
            return state
        if displayed.matches(state.grade):
            return replace(state, late_penalty=displayed.late_penalty)
        if is_reopened and any(map(displayed.matches, sync_record.grades)):
            return replace(state, is_gradebook_stale=True)
        return replace(state, gradebook_override=displayed.text)

    def _add_feedback(self, state: RemoteState, plugins: Sequence[Plugin], comment_text: str) -> RemoteState:
        """Return `state` with `comment_text`, the files in `plugins`, and the downloaded feedback page."""
        files = collect_files(plugins)
        page = next((file for file in files if file.path == FEEDBACK_PATH), None)
        content = self._assignment.client.download(page.fileurl, page.filesize) if page else b""
        return replace(state, comment=comment_text, files=tuple(files), page=content)


def is_same_grade(first: float | None, second: float | None) -> bool:
    """Return True if `first` and `second` are both None, or differ by less than 1e-4."""
    if first is None or second is None:
        return first is second
    return abs(first - second) < 1e-4


def _add_grade(state: RemoteState, grade: Grade | None) -> RemoteState:
    """Return `state` with the value, attempt number, time and grader of `grade`, or unchanged if it is None."""
    if grade is None:
        return state
    return replace(
        state, grade=grade.value, attempt=grade.attemptnumber, modified_at=grade.timemodified, grader=grade.grader
    )


def _has_feedback(plugins: Sequence[Plugin]) -> bool:
    return bool(collect_files(plugins) or _get_comment(plugins))


def _get_comment(plugins: Sequence[Plugin]) -> str:
    return next((field.text for plugin in plugins if plugin.type == "comments" for field in plugin.editorfields), "")


def _get_portable_comment(plugins: Sequence[Plugin]) -> str:
    """Return the comment with absolute URLs for its embedded files, which stay with its own attempt."""
    text = _get_comment(plugins)
    areas = [area for plugin in plugins if plugin.type == "comments" for area in plugin.fileareas]
    for file in (file for area in areas for file in area.files):
        if match := _EMBEDDED_FILE_URL.match(file.fileurl):
            return text.replace("@@PLUGINFILE@@", match[1] + match[2])
    return text
