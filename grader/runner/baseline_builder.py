"""Run the solution and its variants, and validate the lab, before any student is graded."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from msgspec import structs

from grader.errors import InputError
from grader.file_tree import FileTree, compute_tree_digest
from grader.judging.baseline import Baseline
from grader.judging.compare import ComparisonOptions
from grader.judging.diagnostics import ImportResult
from grader.judging.evidence import Evidence, JudgeUsage, typed
from grader.judging.normalize import find_unsupported_type
from grader.judging.verdict import Verdict
from grader.labspec.config import Check, Variant
from grader.labspec.lab import Lab
from grader.protocol.messages import IMPORT_CHECK_ID, NOTEBOOK_COMMAND_REASON, ExecutionResult
from grader.runner import parallel, stability
from grader.runner.session import GradingSession
from grader.runner.submission import Submission

INCOMPARABLE_ADVICE = (
    "which cannot be compared. Return what matters in it, as numbers, text, arrays, tables, sets, lists or "
    "dictionaries: a model's `state_dict()`, say, or `vars(result)`."
)


def build_baseline(
    session: GradingSession, get_cached_outcomes: Callable[[str], Sequence[ExecutionResult]] = lambda _: ()
) -> tuple[Baseline, list[Submission]]:
    """Return the lab's baseline, and the submissions that were run: the solution, then the variants.

    `get_cached_outcomes` maps a submission's digest to its stored outcomes. Raises InputError if the lab is invalid.
    """
    lab = session.lab
    judges = session.lab_modules.load_judges()
    plans = session.lab_modules.load_registry("PLANS")
    solution = Submission(lab.solution, get_cached_outcomes(compute_tree_digest(lab.solution)))
    variants = [
        (variant, Submission(files, get_cached_outcomes(compute_tree_digest(files))))
        for variant, files in _list_variant_trees(lab)
    ]
    checks_without_judge = [check for check in lab.checks if check.name not in judges]
    comparisons = {check.id: ComparisonOptions(check.rtol, check.atol) for check in lab.checks}
    samples: dict[str, list[Any]] = {}

    def sample_rounding(checks: Sequence[Check]) -> None:
        for check in checks:
            samples[check.id] = stability.sample_rounding(
                session, solution, session.build_request(check, {}), check.rtol
            )

    def observe(item: tuple[Variant | None, Submission]) -> None:
        variant, submission = item
        _run_checks(session, submission, variant)
        if variant is None:
            _require_comparable(lab, solution)
            comparisons.update(stability.probe_randomness(session, solution, checks_without_judge))
            sample_rounding(checks_without_judge)

    for _ in parallel.map_unordered(session.sandbox, observe, [(None, solution), *variants]):
        pass
    outcomes = [outcome for outcome in solution.outcomes if not outcome.request.perturbation]
    baseline = Baseline(
        judges=judges,
        plans=plans,
        variants_by_id={variant.id: variant for variant in lab.variants},
        imports={outcome.request.file: outcome for outcome in outcomes if outcome.request.check == IMPORT_CHECK_ID},
        solution={outcome.request.check: outcome for outcome in outcomes if outcome.request.check != IMPORT_CHECK_ID},
        variants=_group_observations_by_check(variants),
        hidden=session.lab_modules.load_hidden_data(session.data),
        comparisons=comparisons,
    )
    usage = _require_full_marks(session, baseline)
    try:
        sample_rounding([check for check in lab.checks if usage[check.name].default_comparison and not check.timed])
    finally:
        session.sandbox.release_worker()
    scored_checks = {name for name in usage if usage[name].hidden_data}
    submissions = [solution, *(submission for _, submission in variants)]
    return replace(baseline, samples=samples, scored_checks=scored_checks), submissions


def build_check_baseline(session: GradingSession, baseline: Baseline, check: Check, seed: int) -> Baseline | None:
    """Return a baseline for `check` alone under `seed`, or None if the solution or a variant fails under it.

    Run both in the sandbox on the first call, and cache the result in `session.check_baselines`.
    """
    if (check.id, seed) not in session.check_baselines:
        request = structs.replace(session.build_request(check, {}), seed=seed)
        trees = [(variant, files) for variant, files in _list_variant_trees(session.lab) if check.id in variant.checks]
        [expected] = Submission(session.lab.solution).observe(session, [request])
        outcomes = [(variant, Submission(files).observe(session, [request])[0]) for variant, files in trees]
        observations = [(variant, outcome.observation) for variant, outcome in outcomes]
        samples = []
        if baseline.samples.get(check.id):
            samples = stability.sample_rounding(session, Submission(session.lab.solution), request, check.rtol)
        result = replace(
            baseline, solution={check.id: expected}, variants={check.id: observations}, samples={check.id: samples}
        )
        has_failure = expected.error or any(outcome.error for _, outcome in outcomes)
        session.check_baselines[check.id, seed] = None if has_failure else result
    return session.check_baselines[check.id, seed]


def _list_variant_trees(lab: Lab) -> list[tuple[Variant, FileTree]]:
    """Return the files of each variant that students are compared with."""
    return [
        (variant, files)
        for variant in lab.variants
        if not variant.judged
        for files in lab.build_variant_programs(variant)
    ]


def _require_comparable(lab: Lab, solution: Submission) -> None:
    """Raise InputError if an observation of `solution` contains a type that cannot be compared."""
    for outcome in solution.outcomes:
        if type_name := find_unsupported_type(outcome.observation):
            raise InputError(
                f"{lab.directory}: the check `{outcome.request.check}` observes a {type_name}, {INCOMPARABLE_ADVICE}"
            )


def _run_checks(session: GradingSession, submission: Submission, variant: Variant | None) -> None:
    """Run the checks of `variant` on `submission`, or all checks if it is None. Raise InputError if one
    fails to run.
    """
    lab = session.lab
    checks = [check for check in lab.checks if not variant or check.id in variant.checks]
    for file in dict.fromkeys(check.file or "" for check in checks):
        label = (
            f"{lab.directory}/variants.toml: variant `{variant.id}`"
            if variant
            else f"{lab.get_solution_path(file)}: the solution"
        )
        check_requests = [session.build_request(check, {}) for check in checks if check.file == file]
        for requests in [session.build_import_request(file)], check_requests:
            for outcome in submission.observe(session, requests):
                _require_no_errors(outcome, label)


def _group_observations_by_check(
    variants: Sequence[tuple[Variant, Submission]],
) -> dict[str, list[tuple[Variant, Any]]]:
    """Return the (variant, observation) pairs of `variants`, by check id."""
    observations = defaultdict(list)
    for variant, submission in variants:
        for outcome in submission.outcomes:
            observations[outcome.request.check].append((variant, outcome.observation))
    return dict(observations)


def _require_no_errors(outcome: ExecutionResult, label: str) -> None:
    """Raise InputError, starting with `label`, if `outcome` has an error, a forbidden call or a skipped statement."""
    if error := outcome.error or outcome.forbidden_call:
        locations = filter(None, [error.file and f"{error.file}:{error.line}", error.check_line])
        raise InputError(
            f"{label} fails `{outcome.request.check}` ({', from '.join(locations) or 'checks'}): {error.text}"
        )
    if outcome.request.check != IMPORT_CHECK_ID:
        return
    statements = typed(outcome.observation, ImportResult).skipped
    if skipped := [statement for statement in statements if statement.text != NOTEBOOK_COMMAND_REASON]:
        raise InputError(f"{label} fails at line {skipped[0].line}: {skipped[0].text}")


def _require_full_marks(session: GradingSession, baseline: Baseline) -> dict[str, JudgeUsage]:
    """Raise InputError unless the solution passes each check. Return what each judge used, by the check's name.

    Also raise InputError if the lab's `given` names a function that no imported file defines.
    """
    lab = session.lab
    defined_names = {
        name for outcome in baseline.imports.values() for name in typed(outcome.observation, ImportResult).functions
    }
    if unknown_names := set(lab.config.given) - defined_names:
        raise InputError(
            f"{lab.directory / 'lab.toml'}: `given` names `{min(unknown_names)}`, which no check's `file` defines."
        )
    usage = {check.name: JudgeUsage() for check in lab.checks}

    def judge_with_usage(name: str, evidence: Evidence) -> Verdict:
        return baseline.judges[name](replace(evidence, usage=usage[name]))

    def observe(params_by_check: dict[Check, dict[str, Any]], attempt: int) -> list[ExecutionResult]:
        return [baseline.solution[check.id] for check in params_by_check]

    with session.lab_modules.wrap_lab_errors(InputError):
        judges = {name: partial(judge_with_usage, name) for name in baseline.judges}
        verdicts = replace(baseline, judges=judges).judge_rounds(lab.checks, observe)
    for check_id, verdict in verdicts.items():
        if verdict.share < 1:
            raise InputError(
                f"{lab.directory}: the solution itself fails {check_id}. {verdict.message} {verdict.example}"
            )
    return usage
