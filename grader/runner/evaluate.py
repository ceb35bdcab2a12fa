"""Grade one submission: import each of its files, then observe and judge the checks."""

from typing import Any

import msgspec
from msgspec.structs import replace

from grader.errors import GraderError
from grader.file_tree import FileTree, compute_tree_digest, resolve_submitted_path
from grader.judging import diagnostics
from grader.judging.baseline import Baseline, judge_execution_error
from grader.judging.diagnostics import ImportResult
from grader.judging.evidence import typed
from grader.judging.verdict import SubmissionResult, Verdict, add_hold, failed
from grader.labspec import templating
from grader.labspec.config import Check
from grader.labspec.lab import Lab
from grader.protocol.messages import IMPORT_LIMIT_MESSAGE, ExecutionResult
from grader.pysource.fingerprints import WHOLE_FILE_KEY, FunctionFingerprint, fingerprint_functions
from grader.pysource.notebook import is_notebook
from grader.pysource.parsing import parse_tree
from grader.runner.examples import replace_examples
from grader.runner.notebook_locations import map_locations_to_cells
from grader.runner.session import GradingSession
from grader.runner.submission import Submission
from grader.sandbox.response_parser import MALFORMED_RESPONSE_ERROR

UNLOCATED_IMPORT_ERROR = "The import failed on no line of the submission, so the fault may be the grader's."


def evaluate_submission(session: GradingSession, baseline: Baseline, submission: Submission) -> SubmissionResult:
    """Grade `submission`. If the sandbox or a judge fails, return a result with `error` and no verdicts."""
    try:
        return evaluate_submission_or_raise(session, baseline, submission, for_feedback=True)
    except GraderError as error:
        return SubmissionResult(error=str(error))


def evaluate_submission_or_raise(
    session: GradingSession, baseline: Baseline, submission: Submission, for_feedback: bool = False
) -> SubmissionResult:
    """Grade `submission`. Raises GraderError if the sandbox or a judge fails.

    With `for_feedback`, the messages quote no input or expected value that was graded.
    """
    with session.lab_modules.wrap_lab_errors(GraderError):
        return map_locations_to_cells(_evaluate(session, baseline, submission, for_feedback), submission.files)


def _evaluate(
    session: GradingSession, baseline: Baseline, submission: Submission, for_feedback: bool
) -> SubmissionResult:
    """Return the result of `submission`, with notebook locations still given as lines of the concatenated cells."""
    lab = session.lab
    first_round = min((check.round for check in lab.checks), default=1)
    checks_without_plan = [
        check for check in lab.checks if check.round == first_round and check.name not in baseline.plans
    ]
    imports: dict[str, ImportResult | Verdict] = {}
    for file in dict.fromkeys(check.file or "" for check in lab.checks):
        imports[file] = _import_file(session, submission, file)
        if isinstance(imports[file], ImportResult):  # prefetch while the process is alive, to avoid a second import
            submission.prefetch(
                session, [session.build_request(check, {}) for check in checks_without_plan if check.file == file]
            )
    imported = {file: result for file, result in imports.items() if isinstance(result, ImportResult)}
    import_failures = {file: failure for file, failure in imports.items() if isinstance(failure, Verdict)}

    def observe(params_by_check: dict[Check, dict[str, Any]], attempt: int) -> list[ExecutionResult]:
        return submission.observe(
            session, [session.build_request(check, params, attempt) for check, params in params_by_check.items()]
        )

    preset_verdicts = {check.id: import_failures[check.file] for check in lab.checks if check.file in import_failures}
    verdicts = baseline.judge_rounds(lab.checks, observe, preset_verdicts)
    if for_feedback:
        verdicts = replace_examples(session, baseline, submission, verdicts)
    for check in lab.checks:
        if check.file in imported:
            verdicts[check.id] = _refine_verdict(verdicts[check.id], lab, check, submission.files, imported[check.file])

    holds = diagnostics.list_tamper_holds(
        submission.outcomes, [*baseline.imports.values(), *baseline.solution.values()]
    )
    import_errors = [
        f"{failure.message} ({failure.where})" if failure.where else failure.message
        for failure in import_failures.values()
    ]
    if import_errors and not imported:
        verdicts = {check: replace(verdict, behaviour=None) for check, verdict in verdicts.items()}
        return SubmissionResult(
            verdicts=verdicts, import_error=" ".join(import_errors), flags=tuple(import_errors), holds=holds
        )
    notes = tuple(dict.fromkeys(note for result in imported.values() for note in diagnostics.list_import_notes(result)))
    solution_imports = {file: typed(baseline.imports[file].observation, ImportResult) for file in imported}
    modification_flags = (
        flag
        for file in imported
        for flag in diagnostics.flag_modified_functions(imported[file], solution_imports[file], lab.config.given)
    )
    overwritten_paths = templating.find_differing_modules(submission.files, session.worker_config.files)
    overwrite_notes = (f"{path} is the staff's file, so your changes to it are not used." for path in overwritten_paths)
    return SubmissionResult(
        verdicts=verdicts, notes=(*notes, *overwrite_notes), flags=(*notes, *modification_flags), holds=holds
    )


def _import_file(session: GradingSession, submission: Submission, file: str) -> ImportResult | Verdict:
    """Import `file` in the sandbox. Return its definitions or, on failure, the verdict for all of its checks."""
    submitted_path = resolve_submitted_path(file, submission.files)
    if file and submitted_path not in submission.files:
        return failed(f"{file} was not handed in.")
    if (
        file
        and is_notebook(submitted_path, submission.files[submitted_path])
        and not templating.decode_source(submitted_path, submission.files[submitted_path])
    ):
        return failed(f"{submitted_path} is damaged, or has no code.")
    [outcome] = submission.observe(session, [session.build_import_request(file)])
    try:
        return typed(outcome.observation, ImportResult)
    except msgspec.ValidationError:
        verdict = judge_execution_error(replace(outcome, error=outcome.error or MALFORMED_RESPONSE_ERROR))
        if outcome.timed_out and outcome.exceeded_limit != "endless":
            verdict = add_hold(verdict, IMPORT_LIMIT_MESSAGE)
        elif not (verdict.where or verdict.unsupported_feature or outcome.exceeded_limit):
            verdict = add_hold(verdict, UNLOCATED_IMPORT_ERROR)
        source_hash = compute_tree_digest({file: submission.files.get(submitted_path, b"")})
        return replace(
            verdict, message=f"{file} could not be imported. {verdict.message}", behaviour={"code": source_hash}
        )


def _refine_verdict(verdict: Verdict, lab: Lab, check: Check, files: FileTree, imported: ImportResult) -> Verdict:
    """Return `verdict`, updated from the source: missing definitions, the function at fault, unchanged starter code.

    A verdict with credit becomes a failure if no submitted source file mentions the check's entry point.
    """
    file = check.file or ""
    name = lab.entry_points.get((file, check.function))
    if (
        verdict.share
        and name
        and not any(templating.contains_identifier(text, name) for text in templating.decode_sources(files).values())
    ):
        return failed(f"The submission does not define `{name}`.")  # the result came from other code
    function = verdict.facts.get("function", check.function)
    if verdict.share < 1 and not verdict.where and function and function in imported.functions:
        verdict = replace(verdict, function=function[:100])
    if verdict.behaviour is None or not verdict.blank:
        return verdict
    # A crash or a missing result does not identify the mistake, so such verdicts are grouped by code fingerprint.
    names = [function] if function else [name for path, name in lab.entry_points if path == file]
    fingerprint = _join_fingerprints(imported.functions, names) if file else compute_tree_digest(files)
    if file and fingerprint == _join_fingerprints(_parse_starter_functions(lab, file), names):
        return replace(verdict, behaviour=None, message=f"This is still the starter's code. {verdict.message}")
    return replace(verdict, behaviour={"seen": verdict.behaviour, "code": fingerprint})


def _parse_starter_functions(lab: Lab, file: str) -> dict[str, FunctionFingerprint]:
    """Return the function fingerprints of the starter's `file`, or none if it does not parse."""
    try:
        return fingerprint_functions(parse_tree(templating.decode_sources(lab.starter).get(file, "")))
    except SyntaxError:  # a blank in a starter may be invalid syntax
        return {}


def _join_fingerprints(functions: dict[str, FunctionFingerprint], names: list[str]) -> str:
    """Return the joined fingerprints of `names`, or that of the whole file if one is not in `functions`."""
    names = names if names and functions.keys() >= set(names) else [WHOLE_FILE_KEY]
    return " ".join(functions[name].reach for name in names if name in functions)
