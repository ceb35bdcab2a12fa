"""Grading a class: validate the lab, activate it, then grade each submission that has no result for it."""

import os
import secrets
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, closing
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Protocol

from msgspec import json
from msgspec.structs import replace

from grader import __version__
from grader.actions import ingest, results_directory
from grader.actions.ingest import ClientFactory, IntakeResult
from grader.errors import InputError
from grader.file_tree import compute_tree_digest
from grader.gradebook import audit_log, database, decisions, file_store, results
from grader.gradebook.audit_log import LogEntry
from grader.gradebook.file_store import StoredFileTree
from grader.gradebook.gradebook import Gradebook, LabSnapshot
from grader.gradebook.permissions import acquire_run_lock
from grader.judging.baseline import Baseline
from grader.judging.verdict import SubmissionResult
from grader.labspec.discovery import DEFAULT_LAB, get_lab_reference, locate_lab, resolve_reference
from grader.labspec.lab import Lab, parse_lab, read_lab, select_requirement_files
from grader.models import IgnoredFile, Student
from grader.moodle.url import AssignmentUrl
from grader.protocol.messages import ExecutionResult
from grader.runner import cached_session, parallel
from grader.runner.baseline_builder import build_baseline
from grader.runner.cached_session import CachedGradingSession
from grader.runner.evaluate import evaluate_submission
from grader.runner.submission import Submission
from grader.sandbox.interfaces import SandboxBackend
from grader.sandbox.local_backend import LocalBackend
from grader.scoring.models import StudentGrade

BATCH_WINDOW_SECONDS = 0.25  # submissions that finish within this interval share a transaction


@dataclass(frozen=True, kw_only=True)
class GradeRequest:
    """The inputs and options of a grading run."""

    paths: Sequence[Path] = ()
    site: tuple[AssignmentUrl, ClientFactory] | None = None
    lab: str | None = None
    dataset: Path | None = None
    roster: Path | None = None
    force: bool = False
    sandbox: str = "auto"
    jobs: int | None = None
    cluster: str | None = None


class ProgressReporter(Protocol):
    """Receives warnings and progress updates from a long-running action."""

    def warn(self, text: str) -> None: ...

    def track_progress(self, title: str, total: int | None) -> AbstractContextManager[Callable[[int], None]]:
        """Return a context manager that yields a callback to advance the progress. `total` is None if unknown."""
        ...


@dataclass
class GradeResult:
    """The result of a grading run."""

    ignored: Sequence[IgnoredFile]
    is_first_run: bool  # the audit log was empty before the run
    score_changes: list[LogEntry] = field(default_factory=list)
    executed_count: int = 0  # number of students whose code was executed
    grades: Sequence[StudentGrade] = ()
    sandbox: str = ""
    report_path: Path = Path()
    stale_directories: Sequence[Path] = ()


def grade_class(directory: Path, username: str, request: GradeRequest, reporter: ProgressReporter) -> GradeResult:
    """Ingest and grade the submissions of `request` into `directory`, then write the tables and the report.

    Raise InputError if an input is missing or the lab is invalid. Repeating an interrupted call resumes it.
    """
    table_paths = [path for path in (request.dataset, request.roster) if path]
    if missing_paths := [path for path in (*request.paths, *table_paths) if not path.exists()]:
        raise InputError(f"{missing_paths[0]} does not exist. Check the path.")
    if not (request.paths or request.site) and not (directory / database.DATABASE_FILENAME).exists():
        raise InputError(
            "Give the submissions: the assignment's address, Moodle's download, or archives. See: grader grade --help"
        )
    with results_directory.open_for_writing(directory, create=True) as gradebook, acquire_run_lock(directory):
        previous_snapshot = gradebook.find_snapshot()
        lab = _load_lab(gradebook, request.lab, reporter)
        private_paths = [lab.directory, directory, *request.paths, *table_paths]
        backend = _create_backend(request, lab, private_paths, previous_snapshot, reporter)
        dataset_csv = ingest.resolve_dataset(
            gradebook, request.dataset, may_change=request.force or previous_snapshot is None
        )
        secret = gradebook.get_secret() or os.environ.get("GRADER_SECRET") or secrets.token_hex(16)
        with cached_session.open_session(lab, dataset_csv, backend, request.jobs, secret=secret) as session:
            if previous_snapshot is None:
                session.sandbox.start_workers()
            intake = ingest.ingest_paths(gradebook, lab, request.paths, request.roster, [directory, *table_paths])
            if request.site:
                intake = _fetch_from_moodle(intake, gradebook, lab, request.site, request.force, reporter)
            result = GradeResult(intake.ignored, is_first_run=not audit_log.get_last_entry_id(gradebook.database))
            # An interrupted forced run is resumed, not restarted.
            ignore_cache = request.force and not gradebook.get_setting("forced")
            baseline: Baseline | None = None
            reference_submissions: Sequence[Submission] = []
            if ignore_cache or previous_snapshot is None or previous_snapshot.key != session.verdict_cache_key:
                baseline, reference_submissions = build_baseline(
                    session, _build_cache_reader(gradebook, session, ignore_cache)
                )
            with results_directory.write_transaction(gradebook):
                result.score_changes += _activate_lab(gradebook, username, session, dataset_csv, intake, ignore_cache)
                store_execution_results(gradebook, session, reference_submissions)
                if request.site and intake.uploads:
                    description = f"fetched {len(intake.uploads)} uploads from {request.site[0]}"
                    audit_log.log_decision(gradebook.database, username, description)
            try:
                _grade_pending(gradebook, username, session, baseline, reporter, result)
            finally:
                version = results_directory.get_data_version(gradebook)
                result.grades = results_directory.write_tables(gradebook)
        result.report_path = results_directory.write_report(gradebook, result.grades, version)
        result.sandbox = gradebook.get_snapshot().sandbox
        result.stale_directories = results_directory.list_stale_directories(gradebook)
        return result


def load_stored_lab(gradebook: Gradebook) -> Lab:
    """Parse the lab stored in `gradebook`, or read it from its directory if the snapshot has no file tree."""
    snapshot = gradebook.get_snapshot()
    if not snapshot.tree_digest:
        return read_lab(resolve_reference(snapshot.lab))
    return parse_lab(dict(StoredFileTree(gradebook.database, snapshot.tree_digest)), Path(snapshot.lab))


def load_stored_submission(gradebook: Gradebook, session: CachedGradingSession, tree_digest: str) -> Submission:
    """Load the submission with `tree_digest`, including its cached execution results for `session`."""
    files = dict(StoredFileTree(gradebook.database, tree_digest))
    read_cache = _build_cache_reader(gradebook, session)
    return Submission(files, read_cache(tree_digest), known_digest=tree_digest)


def store_execution_results(
    gradebook: Gradebook, session: CachedGradingSession, submissions: Sequence[Submission]
) -> None:
    """Cache the execution results of those `submissions` that were executed."""
    for submission in submissions:
        if submission.was_executed:
            results.store_execution_results(
                gradebook.database, session.observation_cache_key, submission.digest, submission.outcomes
            )


def store_submission_result(
    gradebook: Gradebook, session: CachedGradingSession, submission: Submission, result: SubmissionResult
) -> None:
    """Store `result` for `submission`, and cache its execution results unless the grader failed.

    If `session` has other libraries than the class was graded with, `result` counts until the next run replaces it.
    """
    snapshot_key = gradebook.get_snapshot().key
    store_execution_results(gradebook, session, [] if result.error else [submission])
    results.store_result(
        gradebook.database, snapshot_key, submission.digest, result, redo=session.verdict_cache_key != snapshot_key
    )


def _load_lab(gradebook: Gradebook, name: str | None, reporter: ProgressReporter) -> Lab:
    """Load the lab `name`, by default that of `gradebook`, falling back to its stored copy if it cannot be found.

    Raise InputError if `gradebook` belongs to another lab.
    """
    snapshot = gradebook.find_snapshot()
    if name or not snapshot:
        lab_directory = locate_lab(name or DEFAULT_LAB)
    else:
        try:
            lab_directory = resolve_reference(snapshot.lab)
        except (InputError, OSError):
            if not snapshot.tree_digest:
                raise
            reporter.warn(f"{snapshot.lab} cannot be read, so the lab is used as it was last graded.")
            return load_stored_lab(gradebook)
    lab = read_lab(lab_directory)
    if snapshot and snapshot.name != lab.config.name:
        raise InputError(
            f"{gradebook.results_directory} holds the lab {snapshot.name}. Give another --out for {lab.config.name}."
        )
    return lab


def _fetch_from_moodle(
    intake: IntakeResult,
    gradebook: Gradebook,
    lab: Lab,
    site: tuple[AssignmentUrl, ClientFactory],
    force: bool,
    reporter: ProgressReporter,
) -> IntakeResult:
    """Download the roster and new uploads of `site`, store their files, and return `intake` extended with them.

    `force` downloads all uploads. Raise InputError if `gradebook` has another assignment.
    """
    from grader.moodle.assignment import Assignment

    address, create_client = site
    if (stored_url := ingest.get_stored_address(gradebook)) not in (None, address):
        raise InputError(
            f"{gradebook.results_directory} holds the class of {stored_url}. Give another --out for another assignment."
        )
    with closing(create_client(address.site)) as client, reporter.track_progress("Fetching", None) as advance:
        return ingest.ingest_from_moodle(intake, gradebook, lab, Assignment(client, address), force, advance)


def _create_backend(
    request: GradeRequest,
    lab: Lab,
    private_paths: Sequence[Path],
    snapshot: LabSnapshot | None,
    reporter: ProgressReporter,
) -> SandboxBackend:
    """Return the cluster backend if `request` names a scheduler, otherwise a local one that hides `private_paths`.

    This queries the cluster, or may build a Docker image or install the lab's requirements.
    """
    if request.cluster:
        from grader.sandbox.cluster import inspect_cluster

        return inspect_cluster(request.cluster, request.sandbox, select_requirement_files(lab.files))
    previous_sandbox = snapshot.sandbox if snapshot else ""
    return LocalBackend(
        request.sandbox, private_paths, reporter.warn, previous_sandbox, select_requirement_files(lab.files)
    )


def _build_cache_reader(
    gradebook: Gradebook, session: CachedGradingSession, ignore_cache: bool = False
) -> Callable[[str], Sequence[ExecutionResult]]:
    """Return a function from a tree digest to its cached execution results, which are empty if `ignore_cache`."""
    if ignore_cache:
        return lambda _: ()
    return partial(results.read_execution_results, gradebook.database, session.observation_cache_key)


def _activate_lab(
    gradebook: Gradebook,
    username: str,
    session: CachedGradingSession,
    dataset_csv: bytes | None,
    intake: IntakeResult,
    ignore_cache: bool,
) -> list[LogEntry]:
    """Store the lab and secret of `session`, `dataset_csv` and `intake`. Log and return the resulting score changes.

    First bind rulings to their submissions. `ignore_cache` deletes all observations and starts a forced run.
    """
    lab = session.lab
    previous_snapshot = gradebook.find_snapshot()
    if previous_snapshot and (ignore_cache or intake.uploads or previous_snapshot.key != session.verdict_cache_key):
        decisions.bind_rulings(gradebook.database, gradebook.get_signature_ids())
    if ignore_cache:
        results.invalidate_observations(gradebook.database)
        gradebook.set_setting("forced", b"unfinished")
    if dataset_csv is not None:
        gradebook.set_setting("dataset", dataset_csv)
    gradebook.set_setting("secret", session.secret.encode())
    intake.store(gradebook)
    lab_digest = compute_tree_digest({path: file_hash.encode() for path, file_hash in lab.file_hashes.items()})
    snapshot = LabSnapshot(
        lab=get_lab_reference(lab.directory),
        tree_digest=file_store.store_tree(gradebook.database, lab.files, lab_digest),
        key=session.verdict_cache_key,
        name=lab.config.name,
        title=lab.config.title,
        rubric=lab.rubric,
        starter_fingerprint=lab.layout.compute_source_hash(lab.starter),
        sandbox=session.backend.name,
        versions={"grader": __version__, "lab": lab.config.version, "torch": session.backend.torch_version},
    )
    gradebook.set_setting("snapshot", json.encode(snapshot))
    cause = "rubric" if previous_snapshot and previous_snapshot.rubric != lab.rubric else "roster or an upload"
    return audit_log.log_score_changes(gradebook.database, username, gradebook.compute_grades(), f"the {cause} changed")


def _grade_pending(
    gradebook: Gradebook,
    username: str,
    session: CachedGradingSession,
    baseline: Baseline | None,
    reporter: ProgressReporter,
    run_result: GradeResult,
) -> None:
    """Grade each submission without a finished result, write its report page, and update `run_result`.

    Commit each batch with its log entries, so a run is resumable. Then propagate rulings and end a forced run.
    """
    finished_digests = results.read_finished_digests(gradebook.database, gradebook.get_snapshot().key)
    pending_students: dict[str, list[Student]] = defaultdict(list)
    for student in gradebook.get_students():
        if student.digest and student.digest not in finished_digests:
            pending_students[student.digest].append(student)
    if pending_students:
        baseline = baseline or build_baseline(session, _build_cache_reader(gradebook, session))[0]
        submissions = (load_stored_submission(gradebook, session, tree_digest) for tree_digest in pending_students)
        evaluate = partial(evaluate_submission, session, baseline)
        result_batches = parallel.map_in_batches(session.sandbox, evaluate, submissions, BATCH_WINDOW_SECONDS)
        with reporter.track_progress("Grading", sum(map(len, pending_students.values()))) as advance:
            for batch in result_batches:
                with results_directory.write_transaction(gradebook):
                    students = []
                    for submission, result in batch:
                        store_submission_result(gradebook, session, submission, result)
                        students += pending_students[submission.digest]
                        if submission.was_executed:
                            run_result.executed_count += len(pending_students[submission.digest])
                    grades = gradebook.compute_grades(students)
                    run_result.score_changes += _log_new_grades(gradebook, username, grades)
                results_directory.write_pages(gradebook, grades)  # overlaps with the sandbox's work on other cores
                advance(len(grades))
    with results_directory.write_transaction(gradebook):
        if pending_students:
            decisions.propagate_rulings(gradebook.database, gradebook.get_signature_ids())
            gradebook.set_setting(
                "snapshot", json.encode(replace(gradebook.get_snapshot(), sandbox=session.backend.name))
            )
        gradebook.database.execute("DELETE FROM settings WHERE name = 'forced'")


def _log_new_grades(gradebook: Gradebook, username: str, grades: Sequence[StudentGrade]) -> list[LogEntry]:
    """Log and return the score changes in `grades`, each with the name of the graded upload."""
    score_changes: list[LogEntry] = []
    for student_grade in grades:
        upload = student_grade.student.upload
        filename = upload.filename if upload else ""
        score_changes += audit_log.log_score_changes(
            gradebook.database, username, [student_grade], f"graded {filename}"
        )
    return score_changes
