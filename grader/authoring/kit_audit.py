"""Verification that the handout passes its audit, and that its kit distinguishes correct from incorrect code."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from grader.authoring.handout import Kit, build_files, build_kit
from grader.authoring.handout_audit import audit_files
from grader.authoring.solution_tests import Finding
from grader.file_tree import FileTree
from grader.judging.compare import agree
from grader.judging.normalize import iter_leaves
from grader.labspec.config import Variant
from grader.runner import parallel
from grader.runner.cached_session import CachedGradingSession
from grader.runner.submission import Submission


def audit_handout(session: CachedGradingSession, jobs: int | None) -> Iterator[Finding]:
    """Yield the findings of auditing the handout, and of running the solution, starter and variants in its kit."""
    errors = audit_files(session.lab, build_files(session.lab, session.data))
    with build_kit(session.lab_modules, session.data, session.backend, jobs) as kit:
        yield "the handout gives nothing away", [*errors, *kit.find_leaks(session.lab)]
        public_lab = kit.session.lab
        if not public_lab.checks:
            return
        yield "the kit's expected values are not those of grading", list(_find_seed_independent_checks(session, kit))
        trials: list[tuple[str, FileTree, Variant | None]] = [
            ("the solution", public_lab.solution, None),
            ("the starter", public_lab.starter, None),
        ]
        trials += [
            (variant.id, public_lab.build_variant_programs(variant)[0], variant) for variant in public_lab.variants
        ]

        def run_trial(trial: tuple[str, FileTree, Variant | None]) -> list[str]:
            return _find_trial_errors(kit, *trial)

        for (name, _, _), trial_errors in parallel.map_unordered(kit.session.sandbox, run_trial, trials):
            yield f"{name}, in the kit", trial_errors


def _find_trial_errors(kit: Kit, name: str, files: FileTree, variant: Variant | None) -> list[str]:
    """Run `files` in `kit`, and return a message for each verdict that is unexpected for the trial `name`.

    The trial named "the starter" must fail some check; the others must pass, except in a mistake variant's checks.
    """
    result = kit.manifest.evaluate_submission(files, kit.worker_config, kit.session.sandbox)
    passing_ids = {check_id for check_id, verdict in result.verdicts.items() if verdict.share == 1}
    if result.error:
        return [result.error]
    if name == "the starter":
        return ["It passes."] if passing_ids == result.verdicts.keys() else []
    should_pass = variant is None or variant.share == 1
    check_ids = variant.checks if variant else result.verdicts
    return [
        f"It {'fails' if should_pass else 'passes'} {check_id}. {result.verdicts[check_id].message}"
        for check_id in check_ids
        if (check_id in passing_ids) != should_pass and result.verdicts[check_id].status != "unmarked"
    ]


def _find_seed_independent_checks(session: CachedGradingSession, kit: Kit) -> Iterator[str]:
    """Run the solution, and yield an error for each public check that expects the same numbers in `kit` and `session`.

    Students could hard-code those numbers. Releases the sandbox worker of `session` when exhausted.
    """
    solution = Submission(dict(session.lab.solution))
    for check in session.lab.checks:
        if check.public:
            [grading_result] = solution.observe(session, [session.build_request(check, {})])
            kit_observation = kit.baseline.solution[check.id].observation
            if _has_numbers(kit_observation) and agree(grading_result.observation, kit_observation):
                yield f"`{check.id}` expects the same under any seed. Draw its inputs from `probe.rng`."
    session.sandbox.release_worker()


def _has_numbers(observation: Any) -> bool:
    return any(type(leaf) in (int, float, complex, np.ndarray) for leaf in iter_leaves(observation))
