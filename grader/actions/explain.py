"""The search for fixes, for a class or one student. It changes no score."""

from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from grader.actions import results_directory
from grader.actions.grade import ProgressReporter, load_stored_submission
from grader.actions.session_cache import SessionCache
from grader.errors import GraderError, InputError
from grader.gradebook import fixes
from grader.gradebook.permissions import acquire_run_lock
from grader.labspec.config import LAYOUT_CHECK_ID
from grader.repair.fixes import FixFinder
from grader.runner import parallel
from grader.runner.baseline_builder import build_baseline
from grader.runner.submission import Submission
from grader.scoring.models import Fix, StudentGrade


@dataclass(frozen=True)
class ExplainResult:
    """The result of a search for fixes."""

    grades: list[StudentGrade]  # of the students who lost points in code checks
    stale_directories: list[Path]
    errors: list[str]  # one message per submission on which the grader failed


def find_fixes(
    directory: Path, roll: str | None, sandbox: str | None, jobs: int | None, reporter: ProgressReporter
) -> ExplainResult:
    """Find and store fixes for student `roll`, or everyone if None, then rewrite the tables and report in `directory`.

    Submissions that lost no points in code checks, or were already searched, are skipped, so a repeated call resumes.
    """
    with results_directory.open_for_writing(directory) as gradebook, acquire_run_lock(directory):
        snapshot = gradebook.get_snapshot()
        if not snapshot.tree_digest:
            raise InputError("This gradebook holds no snapshot of its lab yet. Run `grader grade` first.")
        grades = [gradebook.compute_student_grade(roll)] if roll else gradebook.compute_grades()
        non_code_check_ids = {LAYOUT_CHECK_ID, *snapshot.rubric.manual_checks}
        failing_students = [
            grade.student
            for grade in grades
            if any(
                score.points < score.max_points and score.id not in non_code_check_ids for score in grade.check_scores
            )
        ]
        searched_digests = fixes.read_searched_digests(gradebook.database, snapshot.key)
        tree_digests = dict.fromkeys(student.digest for student in failing_students)
        errors = []
        if pending_digests := [tree_digest for tree_digest in tree_digests if tree_digest not in searched_digests]:
            with (
                closing(SessionCache(reporter.warn, sandbox, jobs)) as session_cache,
                session_cache.acquire_session(gradebook) as (session, baseline),
            ):
                reseeded_session = session.with_seed_offset(1)
                finder = FixFinder(session, baseline, reseeded_session, build_baseline(reseeded_session)[0])
                submissions = (
                    load_stored_submission(gradebook, session, tree_digest) for tree_digest in pending_digests
                )
                search = partial(_find_fixes_or_error, finder)
                with reporter.track_progress("Explaining", len(pending_digests)) as advance:
                    for submission, result in parallel.map_unordered(session.sandbox, search, submissions):
                        if isinstance(result, GraderError):
                            errors.append(str(result))
                        else:
                            with results_directory.write_transaction(gradebook):
                                fixes.store_fixes(gradebook.database, snapshot.key, submission.digest, result)
                        advance(1)
        results_directory.write_files(gradebook)
        return ExplainResult(
            gradebook.compute_grades(failing_students), results_directory.list_stale_directories(gradebook), errors
        )


def _find_fixes_or_error(finder: FixFinder, submission: Submission) -> list[Fix] | GraderError:
    """Return the fixes of `submission`. A GraderError is returned, not raised, so that other searches continue."""
    try:
        return finder.find_fixes(submission)
    except GraderError as error:
        return error
