"""Verification of a lab, by grading programs whose expected points are known."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from grader.authoring import solution_tests
from grader.authoring.kit_audit import audit_handout
from grader.authoring.solution_tests import Finding
from grader.errors import InputError
from grader.file_tree import FileTree
from grader.judging.baseline import Baseline
from grader.judging.verdict import SubmissionResult
from grader.labspec import templating
from grader.labspec.config import Variant
from grader.labspec.lab import Lab, read_config, read_lab
from grader.labspec.mutants import Mutant, generate_mutants
from grader.runner import cached_session, parallel, stability
from grader.runner.baseline_builder import build_baseline
from grader.runner.evaluate import evaluate_submission_or_raise
from grader.runner.session import GradingSession
from grader.runner.submission import Submission
from grader.sandbox.interfaces import SandboxBackend
from grader.scoring.models import CheckScore
from grader.scoring.score import score_automatic_checks

SEED_COUNT = 3


def verify_lab(lab_directory: Path, csv: bytes | None, backend: SandboxBackend, jobs: int | None) -> Iterator[Finding]:
    """Yield a finding for each verification step of the lab in `lab_directory`.

    The steps grade its solution, starter and variants under SEED_COUNT seeds, audit its handout, and run its own tests.
    """
    check_test_files = {check.pytest.partition("::")[0] for check in read_config(lab_directory).check}
    with solution_tests.start_tests(lab_directory, check_test_files) as test_findings:
        try:
            lab = read_lab(lab_directory)
            with cached_session.open_session(lab, csv, backend, jobs) as session:
                for seed_offset in range(SEED_COUNT):
                    yield from _verify_seed(session.with_seed_offset(seed_offset), is_exhaustive=seed_offset == 0)
                yield from audit_handout(session, jobs)
        except InputError as error:
            yield "the lab loads, and its solution and variants run", [str(error)]
        yield from test_findings


def grade_mutants(
    lab: Lab, csv: bytes | None, backend: SandboxBackend, jobs: int | None
) -> Iterator[tuple[Mutant, bool]]:
    """Yield each mutant of the solution of `lab`, and whether it earned full points."""
    with cached_session.open_session(lab, csv, backend, jobs) as session:
        baseline, _ = build_baseline(session)

        def earns_full_points(mutant: Mutant) -> bool:
            submission = Submission(templating.replace_source(lab.solution, mutant.file, mutant.source))
            result = evaluate_submission_or_raise(session, baseline, submission)
            return all(score.points == score.max_points for score in score_automatic_checks(result, lab.rubric))

        starter_sources = templating.decode_sources(lab.starter)
        all_mutants = [
            mutant
            for file, text in templating.decode_sources(lab.solution).items()
            for mutant in generate_mutants(file, text, starter_sources.get(file, ""))
        ]
        yield from parallel.map_unordered(session.sandbox, earns_full_points, all_mutants)


def _verify_seed(session: GradingSession, is_exhaustive: bool) -> Iterator[Finding]:
    """Yield a finding for the solution, the starter and each variant, graded under the seed of `session`.

    Unless `is_exhaustive`, a mistake variant is not tested for points lost in unrelated checks.
    """
    lab = session.lab
    baseline, _ = build_baseline(session)

    def find_trial_errors(trial: tuple[str, FileTree, Variant | None]) -> list[str]:
        """Grade `trial` and return its errors: the starter must earn no points, and correct code full points.

        A mistake variant must be diagnosed as itself. The solution's trial also reports ill-conditioned checks.
        """
        name, files, variant = trial
        if variant and variant.share < 1:
            return list(_verify_mistake_variant(session, baseline, files, variant, is_exhaustive))
        scores = score_automatic_checks(evaluate_submission_or_raise(session, baseline, Submission(files)), lab.rubric)
        if name == "the starter":
            return [f"It earns {score.points:g} in {score.id}." for score in scores if score.points]
        ill_conditioned = [] if variant else stability.find_ill_conditioned_checks(baseline, lab.checks)
        return [*_describe_lost_points(scores, exempt_ids=set()), *ill_conditioned]

    trials: list[tuple[str, FileTree, Variant | None]] = [
        ("the solution", lab.solution, None),
        ("the starter", lab.starter, None),
    ]
    for variant in lab.variants:
        names = [variant.id, *(f"{variant.id} with {base_id}" for base_id in variant.combined)]
        trials += [
            (name, files, variant) for name, files in zip(names, lab.build_variant_programs(variant), strict=True)
        ]
    for (name, _, _), errors in parallel.map_unordered(session.sandbox, find_trial_errors, trials):
        yield f"{name}, seed {lab.config.seed}", errors


def _verify_mistake_variant(
    session: GradingSession, baseline: Baseline, files: FileTree, variant: Variant, is_exhaustive: bool
) -> Iterator[str]:
    """Yield an error if `files` are not diagnosed as `variant`, or lose points in an unrelated check.

    Unless `is_exhaustive`, only the diagnosis is verified, and grading stops after the last round of its checks.
    """
    lab = session.lab
    if not is_exhaustive:
        last_round = max(check.round for check in lab.checks if check.id in variant.checks)
        checks = tuple(check for check in lab.checks if check.round <= last_round)
        session = replace(session, lab=replace(lab, checks=checks))
    result = evaluate_submission_or_raise(session, baseline, Submission(files))
    yield from _find_misdiagnoses(variant, result)
    if is_exhaustive:
        exempt_ids = {*variant.checks, *variant.costs}
        if variant.share == 0:  # the checks that depend on these earn no points either
            exempt_ids.update([check.id for check in lab.checks if exempt_ids.intersection(check.needs)])
        yield from _describe_lost_points(score_automatic_checks(result, lab.rubric), exempt_ids)


def _describe_lost_points(scores: list[CheckScore], exempt_ids: set[str]) -> list[str]:
    """Return a message for each of `scores` that is below its maximum and not in `exempt_ids`."""
    reduced_scores = [score for score in scores if score.points < score.max_points and score.id not in exempt_ids]
    return [f"It loses marks in {score.id}: {score.message} {score.example}" for score in reduced_scores]


def _find_misdiagnoses(variant: Variant, result: SubmissionResult) -> Iterator[str]:
    """Yield an error for each check of `variant` whose verdict in `result` has a different share or message."""
    for check_id in variant.checks:
        verdict = result.verdicts[check_id]
        if (verdict.share, verdict.message) != (variant.share, variant.message):
            if verdict.share == 1:
                diagnosis = "right work"
            elif verdict.mistake:
                diagnosis = f"`{verdict.mistake}`"
            else:
                diagnosis = "no variant"
            feedback = f"{verdict.message} {verdict.example}"
            yield f"In {check_id} it looks like {diagnosis}, and keeps {verdict.share:g}. {feedback}"
