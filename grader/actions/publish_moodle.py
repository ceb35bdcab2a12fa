"""Publishing through Moodle's API: plan, confirm, send, verify and log."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from grader.actions import results_directory
from grader.actions.grade import ProgressReporter
from grader.actions.ingest import ClientFactory, get_stored_address
from grader.actions.publish import build_overwrite_filter, build_published_grade
from grader.errors import InputError
from grader.gradebook import audit_log, sync_records
from grader.gradebook.database import transaction
from grader.gradebook.gradebook import Gradebook
from grader.gradebook.permissions import acquire_run_lock
from grader.moodle import comment, sync
from grader.moodle.assignment import Assignment, AssignmentSettings
from grader.moodle.sync import GradeSynchronizer, GradeUpdate, SyncStep
from grader.reports import html
from grader.reports.formatting import format_points
from grader.scoring.models import StudentGrade

BATCH_SIZE = 40  # students whose remote state is refreshed, written and verified together


@dataclass
class SyncReport:
    """The plan of a synchronisation with Moodle, and afterwards its result."""

    address: str
    settings: AssignmentSettings
    grades: Sequence[StudentGrade]  # of all students, including the excluded ones
    steps: list[SyncStep] = field(default_factory=list)
    declined: bool = False


def publish_to_moodle(
    directory: Path,
    username: str,
    create_client: ClientFactory,
    confirm: Callable[[SyncReport], bool],
    reporter: ProgressReporter,
    with_fixes: bool = False,
    overwrite_rolls: Collection[str] = (),
) -> SyncReport:
    """Send the grades in `directory` to Moodle if `confirm` accepts the plan, and update the sync records and the log.

    `confirm` is skipped if there is nothing to send. The plan uses Moodle's current state, so a repeated call resumes.
    """
    with results_directory.open_for_writing(directory) as gradebook, acquire_run_lock(directory):
        if (address := get_stored_address(gradebook)) is None:
            raise InputError("This class did not come from a site. First run: grader grade ASSIGNMENT_URL")
        should_overwrite = build_overwrite_filter(gradebook, overwrite_rolls)
        grades = gradebook.compute_grades()
        with closing(create_client(address.site)) as client:
            assignment = Assignment(client, address)
            if assignment.settings.grade <= 0:
                raise InputError(f"{assignment.settings.name} is not graded in points. Set its grade type to Point.")
            synchronizer = GradeSynchronizer(assignment)
            report = SyncReport(str(address), assignment.settings, grades)
            updates = _build_updates(gradebook, grades, assignment.settings, with_fixes, should_overwrite)
            with reporter.track_progress("Reading Moodle", None):
                report.steps = synchronizer.plan_steps(updates)
            pending_steps = [step for step in report.steps if step.kind == "send"]
            _record_steps(gradebook, username, grades, [step for step in report.steps if step.kind == "same"])
            if pending_steps and not confirm(report):
                report.declined = True
            elif pending_steps:
                _log_plan(gradebook, username, report)
                steps_by_roll = {step.update.roll: step for step in report.steps}
                with reporter.track_progress("Sending", len(pending_steps)) as advance:
                    for batch in _split_into_batches(pending_steps):
                        for step in _send_batch(gradebook, username, synchronizer, grades, batch):
                            steps_by_roll[step.update.roll] = step
                        advance(len(batch))
                report.steps = list(steps_by_roll.values())
        return report


def _log_plan(gradebook: Gradebook, username: str, plan: SyncReport) -> None:
    """Log the start of publishing, and each student whom `plan` does not send."""
    with transaction(gradebook.database):
        audit_log.log_decision(gradebook.database, username, f"publishing to {plan.address}")
        for step in plan.steps:
            if step.kind in ("leave", "failed"):
                audit_log.log_decision(
                    gradebook.database, username, _describe_step(step), gradebook.get_student(step.update.roll)
                )


def _build_updates(
    gradebook: Gradebook,
    grades: Sequence[StudentGrade],
    settings: AssignmentSettings,
    with_fixes: bool,
    should_overwrite: Callable[[StudentGrade], bool],
) -> list[GradeUpdate]:
    """Return an update for each publishable one of `grades` whose student has a Moodle user ID.

    Each has the grade scaled to Moodle's maximum, the comment and the rendered feedback page.
    """
    title = gradebook.get_snapshot().title
    read_sync_record = sync_records.load_sync_record_lookup(gradebook.database)
    rows_by_user = {row.user: row for row in gradebook.get_roster()}
    updates = []
    for stored_grade in grades:
        grade = build_published_grade(stored_grade, with_fixes, settings.grade)
        if (user_id := grade.student.user) and comment.is_publishable(grade):
            grade = replace(grade, has_page=grade.has_page and settings.accepts_feedback("file"))
            update = GradeUpdate(
                roll=grade.student.roll,
                user=user_id,
                grade=None if grade.total is None else round(grade.scale_total(settings.grade), 5),
                comment=comment.build_comment(grade),
                page=comment.append_checksum(html.render_feedback_page(title, grade, gradebook))
                if grade.has_page
                else b"",
                version=rows_by_user[user_id].version,
                attempt=rows_by_user[user_id].attempt,
                sync_record=read_sync_record(grade.student),
                overwrite=should_overwrite(grade),
                is_late=bool(grade.student.late_seconds),
                has_moodle_penalty=grade.student.has_moodle_penalty,
                team_number=grade.student.team_number,
            )
            updates.append(update)
    return updates


def _split_into_batches(steps: Sequence[SyncStep]) -> list[list[SyncStep]]:
    """Split `steps` into batches of about BATCH_SIZE students, with each team in one batch."""
    teams: dict[str | int, list[SyncStep]] = defaultdict(list)
    for step in steps:
        teams[step.update.team_number or step.update.user].append(step)
    batches: list[list[SyncStep]] = []
    for members in teams.values():
        if not batches or len(batches[-1]) >= BATCH_SIZE:
            batches.append([])
        batches[-1] += members
    return batches


def _send_batch(
    gradebook: Gradebook,
    username: str,
    synchronizer: GradeSynchronizer,
    grades: Sequence[StudentGrade],
    confirmed_steps: Sequence[SyncStep],
) -> list[SyncStep]:
    """Send `confirmed_steps`, and record and return the results.

    Confirmation can take a long time, so skip students whose grade has since changed in Moodle or in `gradebook`.
    """
    planned_grades = {grade.student.roll: grade for grade in grades}
    current_grades = {grade.student.roll: grade for grade in gradebook.compute_grades()}
    refreshed_steps = synchronizer.plan_steps([step.update for step in confirmed_steps])
    steps = []
    for confirmed_step, step in zip(confirmed_steps, refreshed_steps, strict=True):
        roll = step.update.roll
        if step.kind == "send" and (
            current_grades.get(roll) != planned_grades[roll]
            or step.remote_state.grade != confirmed_step.remote_state.grade
        ):
            step = replace(step, kind="leave", reason="Their marks changed while this was running. Publish again.")
        steps.append(step)
    pending_steps = [step for step in steps if step.kind == "send"]
    with transaction(gradebook.database):
        for step in pending_steps:
            sync_records.store_sync_record(
                gradebook.database, planned_grades[step.update.roll].student, sync.build_pending_record(step)
            )
    steps = [*(step for step in steps if step.kind != "send"), *synchronizer.send_steps(pending_steps)]
    _record_steps(gradebook, username, grades, steps)
    return steps


def _record_steps(
    gradebook: Gradebook, username: str, grades: Sequence[StudentGrade], steps: Sequence[SyncStep]
) -> None:
    """Update the sync records and the audit log with the completed `steps`."""
    students = {grade.student.roll: grade.student for grade in grades}
    with transaction(gradebook.database):
        for step in steps:
            student = students[step.update.roll]
            if step.kind != "leave" and (record := sync.build_final_record(step)) != step.update.sync_record:
                sync_records.store_sync_record(gradebook.database, student, record)
            # "same" with an unverified write means that an interrupted run sent the grade without logging it.
            if step.kind != "same" or step.update.sync_record.sending:
                audit_log.log_decision(gradebook.database, username, _describe_step(step), student)


def _describe_step(step: SyncStep) -> str:
    """Return the audit log text for `step`."""
    if step.kind in ("sent", "same"):
        overwrite_note = ", told to overwrite" if step.update.overwrite else ""
        return f"sent to Moodle: {format_points(step.update.grade, 'no grade')}{overwrite_note}. {step.reason}".strip()
    return f"not sent to Moodle: {step.reason}"
