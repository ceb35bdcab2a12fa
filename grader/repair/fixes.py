"""Find the fixes for a submission, and validate each by regrading."""

import difflib
import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import NamedTuple

from grader.file_tree import CODE_SUFFIXES, FileTree, resolve_submitted_path
from grader.judging.baseline import Baseline
from grader.judging.marks import Where
from grader.judging.verdict import SubmissionResult
from grader.labspec import notebook, templating
from grader.labspec.config import Check
from grader.pysource.notebook import is_notebook
from grader.repair.edits import SolutionHints
from grader.repair.parsed_source import ParsedSource, apply_hunks, compute_hunks, diff_tokens, is_small_change
from grader.repair.search import RepairSearch, RepairTarget, trace_executed_lines
from grader.runner.evaluate import evaluate_submission_or_raise
from grader.runner.session import GradingSession
from grader.runner.submission import Submission
from grader.scoring.models import Fix
from grader.scoring.score import score_automatic_checks

# The number of candidates: (for one check, for one batch).
DEFAULT_SEARCH_LIMITS = 2400, 60
TORCH_SEARCH_LIMITS = 240, 12
SLOW_CHECK_SEARCH_LIMITS = 8, 4
MAX_VALIDATIONS = 3  # for one check and file
MAX_SOURCE_LENGTH = 100_000  # characters; a longer file is not searched


class _ValidatedFix(NamedTuple):
    """The new `text` of the file at `path`, and the checks that it makes pass."""

    path: str
    text: str
    check_ids: set[str]


@dataclass
class FixFinder:
    """Finds fixes for one lab. `validation_session` is the same lab with another seed."""

    session: GradingSession
    baseline: Baseline
    validation_session: GradingSession
    validation_baseline: Baseline
    _hints_cache: dict[tuple[str, str], SolutionHints] = field(default_factory=dict)

    def find_fixes(self, submission: Submission) -> list[Fix]:
        """Grade `submission`, search in the sandbox for fixes of its failed checks, and return those validated.

        A merge of the fixes is appended if it passes a further check.
        """
        result = evaluate_submission_or_raise(self.session, self.baseline, submission)
        passing_ids = self._get_passing_ids(result)
        fixes: list[_ValidatedFix] = []
        unfixed_checks: list[Check] = []
        for check in sorted(self.session.lab.checks, key=lambda check: check.round):
            is_resolved = check.id in passing_ids or any(check.id in fix.check_ids for fix in fixes)
            if is_resolved or not self._should_search(check, result, unfixed_checks, bool(fixes)):
                continue
            if fix := next(self._iter_validated_fixes(submission, result, check, passing_ids), None):
                fixes.append(fix)
            else:
                unfixed_checks.append(check)
        fixes += self._merge_fixes(submission.files, fixes, passing_ids)
        rubric_ids = self.session.lab.rubric.check_ids
        return [
            _build_fix(submission.files, path, text, [check_id for check_id in rubric_ids if check_id in check_ids])
            for path, text, check_ids in fixes
        ]

    def _should_search(
        self, check: Check, result: SubmissionResult, unfixed_checks: Sequence[Check], has_fix: bool
    ) -> bool:
        """Return False if another failure explains that of `check`, or if related searches have already failed.

        Also return False if `check` was skipped or uses an unsupported feature, or is slow and `has_fix` is set.
        """
        verdicts = result.verdicts
        if (
            verdicts[check.id].status == "skipped"
            or verdicts[check.id].follows
            or verdicts[check.id].unsupported_feature
        ):
            return False
        if any(dependency in verdicts and verdicts[dependency].share == 0 for dependency in check.needs):
            return False
        if result.import_error or self._is_slow(check):
            return not unfixed_checks and not (has_fix and self._is_slow(check))
        return sum(unfixed.function == check.function for unfixed in unfixed_checks) < 2

    def _is_slow(self, check: Check) -> bool:
        """Return whether `check` is timed, or has a higher CPU limit than the lab's default."""
        return check.timed or (check.cpu or 0) > self.session.lab.config.limits.cpu

    def _iter_validated_fixes(
        self, submission: Submission, result: SubmissionResult, check: Check, passing_ids: set[str]
    ) -> Iterator[_ValidatedFix]:
        """Search each candidate file, and yield the fixes for `check` that pass validation."""
        requests = [outcome.request for outcome in submission.outcomes if outcome.request.check == check.id]
        request = requests[0] if requests else self.session.build_request(check, {})
        for path in self._list_candidate_paths(check, result, submission.files):
            target = RepairTarget(self.session, self.baseline, check, request, result.verdicts, submission.files, path)
            passing_case_requests = [
                outcome.request
                for outcome in submission.outcomes
                if outcome.request.check in passing_ids and outcome.request.check.startswith(f"{check.name}.")
            ]
            passing_lines: set[int] = set()
            for case_request in passing_case_requests:
                if target.can_patch_in_place:
                    passing_lines |= trace_executed_lines(self.session, submission, case_request, path)[0]
            search = RepairSearch(target, self._get_hints(check, path), passing_lines, *self._get_search_limits(check))
            for text in islice(search.iter_passing_sources(), MAX_VALIDATIONS):
                fixed_ids = self._validate_fix(target.with_text(text), passing_ids)
                if check.id in fixed_ids:
                    yield _ValidatedFix(path, text, fixed_ids)

    def _get_search_limits(self, check: Check) -> tuple[int, int]:
        """Return (candidate budget, batch size) for the search of `check`."""
        if self._is_slow(check):
            return SLOW_CHECK_SEARCH_LIMITS
        return TORCH_SEARCH_LIMITS if "torch" in self.session.worker_config.imports else DEFAULT_SEARCH_LIMITS

    def _list_candidate_paths(self, check: Check, result: SubmissionResult, files: FileTree) -> list[str]:
        """Return the files to search: the one that crashed, the check's, then the modules or scripts that it uses.

        At most two related files are included. Provided, empty and oversized files are excluded.
        """
        check_path = resolve_submitted_path(check.file or "", files)
        location = result.verdicts[check.id].where
        text = templating.decode_source(check_path, files.get(check_path, b""))
        check_source = "\n".join(templating.decode_sources(self.session.lab.get_module_files("checks")).values())
        related_paths = [
            path for path in files if (templating.is_imported(path, [text]) if check.file else path in check_source)
        ]
        paths = dict.fromkeys([location.file if location else check_path, check_path, *related_paths[:2]])
        editable_paths = [
            path
            for path in paths
            if path.endswith(CODE_SUFFIXES) and path in files and path not in self.session.lab.provided
        ]
        return [
            path for path in editable_paths if 0 < len(templating.decode_source(path, files[path])) <= MAX_SOURCE_LENGTH
        ]

    def _get_hints(self, check: Check, path: str) -> SolutionHints:
        """Return the cached hints for `check`, from the solution's file that corresponds to `path`.

        On a cache miss for the check's own file, runs the solution in the sandbox to trace its lines.
        """
        lab = self.session.lab
        if (path := resolve_submitted_path(path, lab.solution)) not in lab.solution:
            path = check.file or ""
        if (check.id, path) not in self._hints_cache:
            code = ParsedSource(templating.decode_source(path, lab.solution.get(path, b"")))
            executed_lines = set(range(1, len(code.lines) + 1))
            if path and path == check.file:
                executed_lines = trace_executed_lines(
                    self.session, Submission(dict(lab.solution)), self.session.build_request(check, {}), path
                )[0]
            variant_edits = [edit for variant in lab.variants if check.id in variant.checks for edit in variant.edits]
            uses_tensors = "torch" in code.text or "numpy" in code.text
            self._hints_cache[check.id, path] = SolutionHints(
                code, frozenset(executed_lines), variant_edits, uses_tensors
            )
        return self._hints_cache[check.id, path]

    def _validate_fix(self, files: FileTree, passing_ids: set[str]) -> set[str]:
        """Return the ids of the checks that `files` newly pass, in a new process and under both seeds.

        Return an empty set if `files` fail any of `passing_ids`, or cause a hold.
        """
        result = evaluate_submission_or_raise(self.session, self.baseline, Submission(files))
        new_passing_ids = self._get_passing_ids(result)
        if not new_passing_ids > passing_ids or result.holds:
            return set()
        lab = self.validation_session.lab
        fixed_checks = [check for check in lab.checks if check.id in new_passing_ids - passing_ids]
        last_round = max(check.round for check in fixed_checks)
        cases = {"", *(check.case for check in fixed_checks)}
        required_checks = tuple(
            check
            for check in lab.checks
            if check in fixed_checks or (check.round < last_round and (check.case in cases or cases == {""}))
        )
        session = replace(self.validation_session, lab=replace(lab, checks=required_checks))
        validation_result = evaluate_submission_or_raise(session, self.validation_baseline, Submission(files))
        return {check.id for check in fixed_checks if validation_result.verdicts[check.id].share == 1}

    def _merge_fixes(
        self, files: FileTree, fixes: Sequence[_ValidatedFix], passing_ids: set[str]
    ) -> list[_ValidatedFix]:
        """Regrade with `fixes` merged, and return a list of that one fix if it passes a check that none passes alone.

        Return [] otherwise, or if `fixes` edit different files or the merged change is not small.
        """
        resolved_ids = passing_ids.union(*(fix.check_ids for fix in fixes))
        if len(fixes) < 2 or len({fix.path for fix in fixes}) > 1 or len(resolved_ids) == len(self.session.lab.checks):
            return []
        path = fixes[0].path
        original = templating.decode_source(path, files[path])
        text = apply_hunks(original, [hunk for fix in fixes for hunk in compute_hunks(original, fix.text)])
        if not is_small_change(original, text):
            return []
        fixed_ids = self._validate_fix(templating.replace_source(files, path, text), passing_ids)
        return [_ValidatedFix(path, text, fixed_ids)] if fixed_ids - resolved_ids else []

    def _get_passing_ids(self, result: SubmissionResult) -> set[str]:
        """Return the ids of the automatic checks whose score in `result` has the status "passed"."""
        return {
            score.id for score in score_automatic_checks(result, self.session.lab.rubric) if score.status == "passed"
        }


def _build_fix(files: FileTree, path: str, text: str, check_ids: list[str]) -> Fix:
    """Build the stored record of a fix that replaces the source of `path` with `text`."""
    original = templating.decode_source(path, files[path])
    lines = [start + 1 if end > start else max(start, 1) for start, end, _ in compute_hunks(original, text)]
    has_cells = is_notebook(path, files[path])
    # Fixes share a group if they remove and add the same tokens, ignoring variable names.
    normalized_changes = [
        [["v" if token.isidentifier() and f"{token}(" not in text else token for token in side] for side in change]
        for change in diff_tokens(original, text)
    ]
    return Fix(
        group=f"f{hashlib.sha256(repr([check_ids, normalized_changes]).encode()).hexdigest()[:8]}",
        checks=tuple(check_ids),
        locations=tuple(
            Where(path, line, notebook.format_location(original, line) if has_cells else "") for line in lines
        ),
        patch=_build_patch(files, path, text),
        changed_lines="\n".join(_format_diff(path, original, text, 0).split("\n")[2:]).strip("\n"),
    )


def _build_patch(files: FileTree, path: str, text: str) -> str:
    """Return a unified diff that `patch -p1` can apply to the submitted file at `path`."""
    content = files[path]
    new_content = (
        templating.replace_source(files, path, text)[path]
        if is_notebook(path, content)
        else _encode_like(content, text)
    )
    try:
        return _format_diff(path, content.decode(), new_content.decode(), 3)
    except UnicodeDecodeError:  # a patch is UTF-8, so it can quote only this file's ASCII lines
        return _format_diff(
            path, _encode_like(content, templating.decode_source(path, content)).decode(), new_content.decode(), 0
        )


def _encode_like(content: bytes, text: str) -> bytes:
    """Encode `text` with the line endings and BOM of `content`, so that a patch changes only the fixed lines."""
    text = text.replace("\n", "\r\n") if b"\r\n" in content else text
    return text.encode("utf-8-sig" if content.startswith(b"\xef\xbb\xbf") else "utf-8")


def _format_diff(path: str, old: str, new: str, context_lines: int) -> str:
    """Return the unified diff from `old` to `new`, marking a missing final newline."""
    sides = ([f"{line}\n" for line in text.split("\n")[:-1]] + text.split("\n")[-1:] for text in (old, new))
    old_lines, new_lines = ([line for line in side if line] for side in sides)
    lines = difflib.unified_diff(old_lines, new_lines, f"a/{path}", f"b/{path}", n=context_lines)
    return "".join(line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines)
