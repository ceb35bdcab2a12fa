"""Writes grades, comments and feedback pages to Moodle without overwriting manual changes."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from hashlib import sha256
from typing import Literal, TypeVar

from msgspec import Struct, json
from msgspec.structs import replace

from grader.models import SyncRecord
from grader.moodle import comment
from grader.moodle.assignment import Assignment, Grade, UserFlags, map_concurrently
from grader.moodle.attempts import reopens_on_save
from grader.moodle.client import MoodleApiError
from grader.moodle.remote_state import FEEDBACK_PATH, RemoteState, StateReader, is_same_grade

T = TypeVar("T")
EMPTY_DRAFT_ID = 1  # no draft area has this id, so saving with it removes every file
GRADE_DROPPED = "Moodle dropped the grade: it may be locked, overridden in the gradebook, or marked by a rubric."
LOCKING_STATES = "inreview", "readyforrelease", "released"  # of a marking workflow, from Moodle 5.2.6
LOCKED_BY_WORKFLOW = (
    "Their marking workflow state locks the grade. A teacher can select them in the grading table and set the state "
    'to "In marking". Then publish again.'
)
STALE_GRADEBOOK = (
    "The graded attempt has the grade, but Moodle has reopened it and does not update its gradebook. Grading the open "
    "attempt would use it up, so an editing teacher must enter the grade in the gradebook."
)
PENALTY_SETTING_CHANGED = (
    'They are late, and the assignment\'s "Grade penalties" setting is not the one that they were graded under. '
    "Run `grader grade` with the address first."
)
NO_PENALTY_DEDUCTED = "They are late, and Moodle's penalty rules, which replace the lab's, deducted nothing."
PENALTY_DEDUCTED = "Moodle deducted a late penalty. Only an extension that is granted in Moodle removes it."
FILES_HIDDEN = (
    "The page is not sent, since Moodle hides any other files until the grade is released. Publish again then."
)


class GradeUpdate(Struct, frozen=True, kw_only=True):
    """The grade, comment and feedback page to publish for one student."""

    roll: str
    user: int
    grade: float | None
    comment: str
    page: bytes  # empty if there is none
    version: str  # of the files that were graded, if the site gave them
    attempt: int
    sync_record: SyncRecord
    overwrite: bool
    is_late: bool
    has_moodle_penalty: bool  # `grade` is without the lab's late penalty
    team_number: str | None

    @property
    def digest(self) -> str:
        """A hash of the grade, the comment and the page."""
        return sha256(json.encode([self.grade, self.comment, self.page])).hexdigest()[:16]


class SyncStep(Struct, frozen=True):
    """The planned action (send, same, leave) or the result (sent, failed) for one GradeUpdate."""

    kind: Literal["send", "same", "leave", "sent", "failed"]
    update: GradeUpdate
    remote_state: RemoteState
    reason: str = ""
    with_page: bool = False
    obstacle: Literal["grade_dropped", "locked_by_workflow"] | None = None  # why Moodle discarded the grade


class GradeSynchronizer:
    """Plans, writes and verifies grade updates for `assignment`."""

    def __init__(self, assignment: Assignment) -> None:
        """Fetch the participants and their latest submissions from Moodle. Later calls reuse both lists."""
        self._assignment = assignment
        self._settings = assignment.settings
        participants = assignment.fetch_participants()
        self._team_numbers = {participant.id: str(participant.groupid) for participant in participants}
        self._reader = StateReader(assignment, assignment.fetch_submissions(participants))

    def plan_steps(self, updates: Sequence[GradeUpdate]) -> list[SyncStep]:
        """Fetch the current remote state, and return a step for each of `updates`, in order. Nothing is written.

        A non-fatal MoodleApiError gives that student a "failed" step.
        """
        grades = self._assignment.fetch_grades()
        flags = self._assignment.fetch_user_flags()

        def plan_step(update: GradeUpdate) -> SyncStep:
            if update.user not in self._team_numbers:
                return SyncStep("leave", update, RemoteState(), "Moodle does not list them among your students.")
            workflow = flags.get(update.user, UserFlags()).workflowstate or ""
            remote = self._reader.read_state(
                update.user, grades.get(update.user), workflow, update.grade, update.sync_record
            )
            if remote.is_hidden and _is_hidden_feedback_generated(update, remote):
                remote = replace(remote, comment=update.sync_record.comment)
            return self._choose_step(update, remote)

        return map_concurrently(lambda update: _catch_api_error(plan_step, update, update), updates)

    def send_steps(self, steps: Sequence[SyncStep]) -> list[SyncStep]:
        """Write `steps` to Moodle, verify them by reading back, and return their outcomes, possibly in another order.

        Moodle stores feedback even when it drops the grade, so a grade that may be locked is sent alone first.
        """
        probes = [step for step in steps if _may_be_locked(step)]
        probed = self._write_and_verify(probes, self._write_grade, self._verify_grade)
        pending = [step for step in steps if not _may_be_locked(step)]
        pending += [step for step in probed if step.kind == "send"]
        failures = [step for step in probed if step.kind != "send"]
        for member in self._select_reopening_teams(pending):
            _catch_api_error(self._write_team_grade, member, member.update)  # each member's own write reports an error
        return failures + self._write_and_verify(pending, self._write_update, self._verify_update)

    def _write_and_verify(
        self,
        steps: Sequence[SyncStep],
        write: Callable[[SyncStep], SyncStep],
        verify: Callable[[SyncStep, RemoteState], SyncStep],
    ) -> list[SyncStep]:
        """Apply `write` to `steps`, then pass each step and its re-read remote state to `verify`.

        Moodle's response is the same whether or not it stored the grade.
        """
        written = map_concurrently(lambda step: _catch_api_error(write, step, step.update), steps)
        grades: dict[int, Grade] = self._assignment.fetch_grades() if written else {}

        def read_back(step: SyncStep) -> SyncStep:
            update = step.update
            previous = step.remote_state
            current = self._reader.read_state(
                update.user,
                grades.get(update.user),
                previous.workflow,
                update.grade,
                update.sync_record,
                previous.target_attempt,
            )
            return verify(step, current)

        return map_concurrently(
            lambda step: _catch_api_error(read_back, step, step.update) if step.kind == "send" else step, written
        )

    def _choose_step(self, update: GradeUpdate, remote: RemoteState) -> SyncStep:
        """Return the step that applies `update`, given the `remote` state."""
        if update.version and remote.version not in ("", update.version):
            return SyncStep(
                "leave", update, remote, "They have handed in again. Run `grader grade` with the address first."
            )
        if update.is_late and update.has_moodle_penalty != self._settings.gradepenalty:
            return SyncStep("failed", update, remote, PENALTY_SETTING_CHANGED)
        if self._is_up_to_date(update, remote):
            if remote.is_gradebook_stale:
                return SyncStep("failed", update, remote, STALE_GRADEBOOK)
            return SyncStep("same", update, remote, _describe_penalty_mismatch(update, remote))
        if not update.overwrite and (reason := self._find_conflict(update, remote)):
            return SyncStep("leave", update, remote, reason)
        if update.page and remote.is_hidden and not update.overwrite and not update.sync_record.page:
            is_already_sent = update.sync_record.digest == update.digest
            return SyncStep("leave" if is_already_sent else "send", update, remote, FILES_HIDDEN)
        return SyncStep("send", update, remote, with_page=bool(update.page))

    def _is_up_to_date(self, update: GradeUpdate, remote: RemoteState) -> bool:
        """Return True if `remote` already has the grade, the comment and the page of `update`.

        If a workflow hides the feedback, compare the sync record instead. An update without a page matches any page.
        """
        if (
            not is_same_grade(remote.grade, update.grade)
            or remote.gradebook_override
            or _is_for_earlier_attempt(update, remote)
        ):
            return False
        if remote.is_gradebook_stale and remote.target_attempt == remote.latest_attempt:
            return False
        if remote.is_hidden:
            record = update.sync_record
            is_unchanged = (record.digest, record.changed) == (update.digest, remote.modified_at)
            return is_unchanged and (record.page or not update.page)
        return self._has_comment(update, remote) and remote.page == (update.page or remote.page)

    def _has_comment(self, update: GradeUpdate, remote: RemoteState) -> bool:
        """Return True if the `remote` comment contains that of `update`, or if the assignment has comments disabled."""
        return not self._settings.accepts_feedback("comments") or comment.contains_comment(
            remote.comment, update.comment
        )

    def _find_conflict(self, update: GradeUpdate, remote: RemoteState) -> str:
        """Return why `update` would overwrite a manual change in `remote`, or an empty string."""
        record = update.sync_record
        if remote.gradebook_override:
            return f"The gradebook has {remote.gradebook_override} for them, which was set there."
        if remote.grade is not None and not is_same_grade(remote.grade, update.grade):
            if not comment.is_generated_grade(remote.grade, remote.comment, self._settings.grade, record):
                return f"A person gave them {remote.grade:g} in Moodle."
            if update.grade is None:
                return f"They have no mark now, and {remote.grade:g} stands in Moodle."
        is_synchronized = record.changed and record.attempt == remote.attempt and not record.sending
        if is_synchronized and remote.grade is None and record.grades:
            return "A person removed their grade in Moodle."
        if remote.is_hidden:
            is_manual = remote.was_saved_by_user and not _is_hidden_feedback_generated(update, remote)
            return "A person has worked on it in Moodle, which hides their feedback." if is_manual else ""
        if update.page and remote.page and not comment.is_generated_page(remote.page):
            return f"A person changed {comment.FEEDBACK_FILENAME} in Moodle."
        if update.page and is_synchronized and record.page and not remote.page:
            return f"A person removed {comment.FEEDBACK_FILENAME} in Moodle."
        return ""

    def _select_reopening_teams(self, steps: Sequence[SyncStep]) -> list[SyncStep]:
        """Return one step of each team whose attempt reopens, and whose members all get the same grade and comment.

        The first save reopens a team's attempt, and the other members' grades would then miss the gradebook.
        """
        # Under a workflow, a team may have members who are allocated to another marker and are not listed here.
        if not self._settings.teamsubmission or self._settings.markingworkflow:
            return []
        teams: dict[str, list[SyncStep]] = defaultdict(list)
        for step in steps:
            remote = step.remote_state
            if remote.target_attempt == remote.latest_attempt and reopens_on_save(
                self._settings, remote.latest_attempt
            ):
                teams[self._team_numbers[step.update.user]].append(step)
        team_numbers = list(self._team_numbers.values())
        return [
            members[0]
            for number, members in teams.items()
            if len(members) == team_numbers.count(number) > 1
            and len({(step.update.grade, _compose_comment(step), step.remote_state.workflow) for step in members}) == 1
        ]

    def _write_team_grade(self, step: SyncStep) -> SyncStep:
        """Save the grade and the comment of `step` for the whole team, in one request."""
        self._save_grade(step, step.update.grade, _compose_comment(step), apply_to_team=True)
        return step

    def _write_grade(self, step: SyncStep) -> SyncStep:
        """Save the grade, and leave the comment and the files as they are."""
        self._save_grade(step, step.update.grade, step.remote_state.comment)
        return step

    def _verify_grade(self, step: SyncStep, current: RemoteState) -> SyncStep:
        """Return `step` unchanged if `current` has its grade, and otherwise a failed step."""
        return step if is_same_grade(current.grade, step.update.grade) else _mark_dropped(step, current)

    def _write_update(self, step: SyncStep) -> SyncStep:
        """Save the grade, the comment and, if `step.with_page`, the feedback page."""
        draft_id = self._upload_draft(step.remote_state, step.update.page) if step.with_page else None
        self._save_grade(step, step.update.grade, _compose_comment(step), draft_id)
        return step

    def _save_grade(
        self,
        step: SyncStep,
        grade: float | None,
        comment_text: str,
        draft_id: int | None = None,
        apply_to_team: bool = False,
    ) -> None:
        """Save `grade` and `comment_text` in Moodle on the target attempt of `step`, preserving its workflow state.

        The draft area `draft_id`, if given, replaces all feedback files.
        """
        user = step.update.user
        remote = step.remote_state
        comment_format = comment.infer_format(comment_text)
        self._assignment.save_grade(
            user, remote.target_attempt, grade, remote.workflow, comment_text, comment_format, draft_id, apply_to_team
        )

    def _upload_draft(self, remote: RemoteState, page: bytes) -> int:
        """Upload `page` and the other files in `remote`, downloaded first, to a draft area that replaces all feedback.

        Return its id, or EMPTY_DRAFT_ID if there are no files. An empty `page` is omitted.
        """
        client = self._assignment.client
        files = {
            file.path: client.download(file.fileurl, file.filesize)
            for file in remote.files
            if file.path != FEEDBACK_PATH
        }
        return client.upload(files | ({FEEDBACK_PATH: page} if page else {})) or EMPTY_DRAFT_ID

    def _verify_update(self, step: SyncStep, current: RemoteState) -> SyncStep:
        """Return `step` as sent or failed, according to the `current` state. Roll back if the grade was dropped."""
        update = step.update
        previous = step.remote_state
        if not is_same_grade(current.grade, update.grade) or (
            current.gradebook_override and current.gradebook_override == previous.gradebook_override
        ):
            return self._roll_back(step, current)
        dropped_items = [] if current.is_hidden or self._has_comment(update, current) else ["the comment"]
        if step.with_page and not current.is_hidden:
            if current.page != update.page:
                dropped_items.append(comment.FEEDBACK_FILENAME)
            dropped_items += sorted(
                {file.filename for file in previous.files} - {file.filename for file in current.files}
            )
        if dropped_items:
            return SyncStep(
                "failed", update, current, f"Moodle took the grade, and dropped {' and '.join(dropped_items)}."
            )
        # A gradebook that displays letters or percentages cannot be compared, but Moodle's rule is known.
        is_earlier_attempt = previous.target_attempt < previous.latest_attempt
        is_regraded = is_earlier_attempt and not is_same_grade(previous.grade, update.grade)
        if current.is_gradebook_stale or (is_regraded and current.late_penalty is None):
            return SyncStep("failed", update, current, STALE_GRADEBOOK)
        if current.is_hidden:
            current = replace(current, comment=_compose_comment(step))
        return replace(
            step, kind="sent", remote_state=current, reason=step.reason or _describe_penalty_mismatch(update, current)
        )

    def _roll_back(self, step: SyncStep, current: RemoteState) -> SyncStep:
        """Restore the comment and the page after a dropped grade, so that they do not describe another grade.

        This writes to Moodle. Return `step` as failed.
        """
        update = step.update
        previous = step.remote_state
        comment_text = previous.comment
        page = previous.page
        if update.sync_record.sending:  # an interrupted run may have left them
            if comment.contains_comment(comment_text, update.comment):
                comment_text = comment.extract_manual_text(comment_text)
            if page == update.page:
                page = b""
        draft_id = self._upload_draft(current, page) if step.with_page else None
        self._save_grade(step, current.grade, comment_text, draft_id)
        return _mark_dropped(step, current)


def build_pending_record(step: SyncStep) -> SyncRecord:
    """Return the record to store before writing `step`, so that an interrupted run's writes are recognised."""
    record = step.update.sync_record
    grades = () if step.update.grade is None else (step.update.grade,)
    return replace(record, grades=tuple({*record.grades, *grades}), page=record.page or step.with_page, sending=True)


def build_final_record(step: SyncStep) -> SyncRecord:
    """Return the sync record to store for the completed `step`.

    A failure without an `obstacle` gives a pending record, since Moodle may have stored the write.
    """
    update = step.update
    remote = step.remote_state
    if step.obstacle == "grade_dropped":
        return replace(update.sync_record, dropped=update.digest)
    if step.obstacle == "locked_by_workflow":  # unlocking hides the feedback, so it is recorded now
        return replace(
            update.sync_record,
            dropped=update.digest,
            changed=remote.modified_at,
            attempt=remote.attempt,
            page=update.sync_record.page and all(file.path == FEEDBACK_PATH for file in remote.files),
            comment=remote.comment,
            locked_grader=remote.grader,
        )
    if step.kind == "failed":
        return build_pending_record(step)
    has_page = step.with_page or (update.sync_record.page if remote.is_hidden else bool(remote.page))
    return SyncRecord(
        grades=() if update.grade is None else (update.grade,),
        digest=update.digest,
        changed=remote.modified_at,
        attempt=remote.attempt,
        page=has_page,
        comment=remote.comment,
    )


def _compose_comment(step: SyncStep) -> str:
    """Return the manually written text of the remote comment, followed by the generated comment of `step`."""
    return comment.extract_manual_text(step.remote_state.comment) + step.update.comment


def _may_be_locked(step: SyncStep) -> bool:
    """Return True if `step` changes a grade that is in a locking workflow state, or was dropped before."""
    update = step.update
    remote = step.remote_state
    is_suspect = remote.workflow in LOCKING_STATES or bool(update.sync_record.dropped)
    return is_suspect and not is_same_grade(remote.grade, update.grade)


def _mark_dropped(step: SyncStep, current: RemoteState) -> SyncStep:
    """Return `step` as failed, with the reason why Moodle dropped its grade."""
    if current.is_hidden:
        current = replace(current, comment=step.remote_state.comment)
    if current.workflow in LOCKING_STATES and not current.gradebook_override:
        return SyncStep("failed", step.update, current, LOCKED_BY_WORKFLOW, obstacle="locked_by_workflow")
    return SyncStep("failed", step.update, current, GRADE_DROPPED, obstacle="grade_dropped")


def _describe_penalty_mismatch(update: GradeUpdate, remote: RemoteState) -> str:
    """Return a remark if Moodle's late penalty and the student's lateness disagree, otherwise an empty string."""
    if not update.has_moodle_penalty or not update.grade or remote.late_penalty is None:
        return ""
    if update.is_late:
        return "" if remote.late_penalty else NO_PENALTY_DEDUCTED
    return PENALTY_DEDUCTED if remote.late_penalty else ""


def _catch_api_error(operation: Callable[[T], SyncStep], argument: T, update: GradeUpdate) -> SyncStep:
    """Return `operation(argument)`, or a failed step for `update` if it raises a non-fatal MoodleApiError."""
    try:
        return operation(argument)
    except MoodleApiError as error:
        if error.is_fatal:
            raise
        return SyncStep("failed", update, RemoteState(), str(error))


def _is_hidden_feedback_generated(update: GradeUpdate, remote: RemoteState) -> bool:
    """Return True if the grader wrote the feedback that a workflow hides, judging by the grade and its time."""
    record = update.sync_record
    if record.changed == remote.modified_at:
        return True
    if record.locked_grader > 0 and record.locked_grader == remote.grader and remote.workflow not in LOCKING_STATES:
        return True  # it was unlocked from the grading table, which changes the time and not the grader
    if remote.grade is None:
        return False
    if record.sending:  # a run was interrupted
        return is_same_grade(remote.grade, update.grade)
    return bool(record.grades) and not record.changed  # it was imported from a worksheet


def _is_for_earlier_attempt(update: GradeUpdate, remote: RemoteState) -> bool:
    """Return True if the grade in `remote` is on an earlier attempt than the one that `update` is for."""
    return remote.grade is not None and remote.attempt < update.attempt
