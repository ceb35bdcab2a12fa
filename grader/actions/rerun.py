"""Regrading one student, optionally with substitute or edited files."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from msgspec.structs import replace

from grader.actions import results_directory
from grader.actions.decisions import carry_over_manual_scores
from grader.actions.grade import store_submission_result
from grader.actions.session_cache import SessionCache
from grader.actions.transaction import (
    ActionContext,
    ActionResult,
    DecisionRecord,
    build_subject_key,
    require_reason,
    transactional_action,
)
from grader.errors import InputError
from grader.file_tree import CODE_SUFFIXES, FileTree, get_alternate_path, resolve_submitted_path
from grader.gradebook import decisions, file_store, results, uploads
from grader.gradebook.gradebook import Gradebook
from grader.intake import limits
from grader.intake.discovery import find_uploads
from grader.intake.extract import attach_files
from grader.judging.verdict import SubmissionResult
from grader.labspec import notebook, templating
from grader.labspec.config import expand_check_ids
from grader.labspec.lab import Lab
from grader.models import IgnoredFile, Layout, Upload
from grader.pysource.notebook import is_notebook
from grader.runner.cached_session import CachedGradingSession
from grader.runner.evaluate import evaluate_submission_or_raise
from grader.runner.submission import Submission
from grader.scoring.models import StudentGrade


@dataclass(frozen=True, kw_only=True)
class RerunRequest:
    """The inputs and options of a rerun."""

    roll: str
    substitute: Path | None = None
    edit: tuple[str, str] | None = None  # a path in the submission, and its new text
    keep: bool = False
    reason: str | None = None
    check: str | None = None  # the check whose full output is requested


@dataclass(frozen=True)
class RerunResult:
    """A student's grade before and after a rerun, with the execution details."""

    before: StudentGrade
    after: StudentGrade
    submission: Submission
    result: SubmissionResult
    checks: tuple[str, ...]
    action_result: ActionResult | None  # None if nothing was stored


def rerun_student(context: ActionContext, request: RerunRequest, session_cache: SessionCache) -> RerunResult:
    """Regrade student `request.roll` without cached observations, and store the result.

    With substitute or edited files, store nothing unless `request.keep`, which also adopts them for the team.
    """
    is_trial = bool(request.substitute or request.edit)
    if request.keep and not is_trial:
        raise InputError("--keep adopts the file that --with FILE names.")
    reason = require_reason(request.reason) if request.keep else None
    with results_directory.open_for_writing(context.results_directory, cache=context.cache) as gradebook:
        old_grade = gradebook.compute_student_grade(request.roll)
        snapshot = gradebook.get_snapshot()
        lab = session_cache.get_lab(gradebook)
        if lab.rubric.check_ids != snapshot.rubric.check_ids:
            raise InputError("The lab's checks have changed since the class was graded. Run `grader grade` first.")
        try:
            check_ids = expand_check_ids([request.check] if request.check else [], lab.rubric.check_ids)
        except ValueError as error:
            raise InputError(f"--check: {error}.") from None
        upload = old_grade.student.upload
        files = dict(gradebook.get_files(old_grade))
        if request.substitute:
            upload, files = _apply_substitute(lab, upload, files, request.substitute)
        elif request.edit:
            upload, files = _apply_edit(lab, upload, files, *request.edit)
            if request.keep and upload.digest == old_grade.student.digest:
                raise InputError("The copy is the same as their code, so there is nothing to keep.")
        if upload is None or not files:
            status_message = f"{old_grade.student.roll} is {old_grade.status}. {old_grade.message}"
            raise InputError(f"{status_message} Give a file to grade with --with FILE.")

        with session_cache.acquire_session(gradebook) as (session, baseline):
            submission = Submission(files)
            result = evaluate_submission_or_raise(session, baseline, submission, for_feedback=True)
        trial_results = {
            upload.digest: results.convert_to_stored_result(gradebook.database, result, add_signatures=False)
        }
        [new_grade] = gradebook.compute_grades([replace(old_grade.student, upload=upload)], trial_results)
    rerun_result = RerunResult(old_grade, new_grade, submission, result, check_ids, None)
    if is_trial and not request.keep:
        return rerun_result
    action_result = _store_rerun(context, session, rerun_result, reason, snapshot.key)
    return RerunResult(old_grade, new_grade, submission, result, check_ids, action_result)


@transactional_action
def _store_rerun(
    gradebook: Gradebook,
    session: CachedGradingSession,
    rerun_result: RerunResult,
    reason: str | None,
    snapshot_key: str,
) -> Iterator[DecisionRecord]:
    """Bind the rulings and store `rerun_result`. If `reason` is given, also adopt its files for the student's team.

    Adoption transfers unaffected manual scores. Raise InputError if the lab no longer has `snapshot_key`.
    """
    if gradebook.get_snapshot().key != snapshot_key:
        raise InputError("Another TA has graded the class with a changed lab meanwhile. Run this again.")
    decisions.bind_rulings(gradebook.database, gradebook.get_signature_ids())
    store_submission_result(gradebook, session, rerun_result.submission, rerun_result.result)
    upload = rerun_result.after.student.upload
    if reason and upload:
        file_store.store_tree(gradebook.database, rerun_result.submission.files)
        for member in reversed(gradebook.get_teammates(rerun_result.before.student)):
            uploads.add_uploads(gradebook.database, [replace(upload, adopted_for=member.key, download=None)])
            carry_over_manual_scores(gradebook, member, upload)
            yield DecisionRecord(build_subject_key("files", member), f"kept {upload.filename}: {reason}", member)


def list_editable_paths(layout: Layout, files: Iterable[str]) -> list[str]:
    """Return the source paths in `files`, with those that `layout` requires first, including missing modules."""
    files = list(files)
    required_paths = [resolve_submitted_path(path, files) for path in layout.files]
    paths = dict.fromkeys([*required_paths, *files])
    return [path for path in paths if path.endswith(".py") or (path.endswith(CODE_SUFFIXES) and path in files)]


def _apply_edit(lab: Lab, original: Upload | None, files: FileTree, path: str, text: str) -> tuple[Upload, FileTree]:
    """Return an upload of `files` with the code of `path` set to `text`. Raise InputError if the edit is invalid."""
    if path not in list_editable_paths(lab.layout, files):
        raise InputError(f"{path} is no file of code in this submission.")
    if len(text.encode()) > limits.MAX_SOURCE_BYTES:
        raise InputError(
            f"The text is larger than {limits.MAX_SOURCE_BYTES // limits.MB} MB, the limit for a source file."
        )
    has_cells = path in files and is_notebook(path, files[path])
    if has_cells and not notebook.convert_to_text_cached(files[path]):
        raise InputError(f"{path} is damaged. Mend a copy from `grader export`, and give it to `grader rerun --with`.")
    if has_cells and not notebook.has_same_cells(files[path], text):
        raise InputError("Leave the lines that open the cells as they are, and edit between them.")
    upload = _inherit_layout(Upload(filename=PurePosixPath(path).name, source_path="edited by a TA"), original)
    return attach_files(upload, templating.replace_source(files, path, text, keep_outputs=True), lab.layout)


def _apply_substitute(lab: Lab, original: Upload | None, files: FileTree, path: Path) -> tuple[Upload, FileTree]:
    """Return an upload with `path` substituted into `files`.

    An archive or a directory replaces all files. A single file preserves the others and the `layout` score.
    """
    if path.is_file() and (target_path := _find_target_path(lab.layout, files, path)):
        upload = _inherit_layout(Upload(filename=path.name, source_path=str(path.resolve())), original)
        retained_files = {
            name: content
            for name, content in files.items()
            if name != get_alternate_path(target_path) or name in lab.solution
        }
        return attach_files(upload, retained_files | {target_path: path.read_bytes()}, lab.layout)
    entries = list(find_uploads([path], lab.layout))
    candidates = [entry for entry in entries if not isinstance(entry, IgnoredFile)]
    if len(candidates) != 1:
        reasons = " ".join(
            f"{entry.source_path}: {entry.reason}" for entry in entries[:3] if isinstance(entry, IgnoredFile)
        )
        raise InputError(f"{path} must be one submission, and holds {len(candidates)}. {reasons}".strip())
    if candidates[0][0].unreadable:
        raise InputError(f"{path}: {candidates[0][0].unreadable}")
    return candidates[0]


def _inherit_layout(upload: Upload, original: Upload | None) -> Upload:
    """Return `upload` with the layout errors and origin of `original`, which determine the `layout` score.

    Return `upload` unchanged if `original` is None or unreadable.
    """
    if original is None or original.unreadable:
        return upload
    return replace(upload, layout_errors=original.layout_errors, origin=original.origin)


def _find_target_path(layout: Layout, files: FileTree, path: Path) -> str | None:
    """Return the submission path that `path` replaces, matching by trailing path, then name, then extension.

    Return None if nothing matches. Raise InputError if the match is ambiguous.
    """
    absolute_path = path.resolve().as_posix()
    expected_paths = list(dict.fromkeys([*layout.files, *map(get_alternate_path, layout.files)]))
    path_matches = [candidate for candidate in [*expected_paths, *files] if absolute_path.endswith(f"/{candidate}")]
    if path_matches:
        return max(path_matches, key=len)
    name_matches = [candidate for candidate in expected_paths if PurePosixPath(candidate).name == path.name]
    suffix_matches = [
        candidate for candidate in expected_paths if PurePosixPath(candidate).suffix == path.suffix.lower()
    ]
    candidates = name_matches or suffix_matches
    if len(candidates) > 1:
        raise InputError(f"{path} could stand for {' or '.join(candidates)}. Give it that name, in such a folder.")
    return candidates[0] if candidates else None
