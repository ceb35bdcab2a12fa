"""Draw feedback examples from other inputs than the graded ones, so that feedback reveals no answer."""

from collections.abc import Mapping

from msgspec.structs import replace

from grader.judging.baseline import Baseline
from grader.judging.verdict import Verdict
from grader.labspec.config import Check
from grader.runner.baseline_builder import build_check_baseline
from grader.runner.session import GradingSession
from grader.runner.submission import Submission

EXAMPLE_SEED_COUNT = 3
NO_EXAMPLE = (
    f"The inputs that were marked are secret, and {EXAMPLE_SEED_COUNT} other draws of inputs did not show this. Look "
    "for a case that is rare, or for a value that is not computed from the inputs."
)


def replace_examples(
    session: GradingSession, baseline: Baseline, submission: Submission, verdicts: Mapping[str, Verdict]
) -> dict[str, Verdict]:
    """Return `verdicts`, with the message and example of each wrong result taken from inputs that may be shown.

    This reruns those checks in the sandbox with public seeds. Nothing changes if `session.secret` is empty.
    """
    replaced = dict(verdicts)
    for check in session.lab.checks:
        is_wrong_result = verdicts[check.id].status in ("failed", "partial")
        has_drawn_inputs = not (check.pytest or check.timed or check.name in baseline.scored_checks)
        if session.secret and is_wrong_result and has_drawn_inputs and not check.hide_inputs:
            replaced[check.id] = _replace_example(session, baseline, submission, check, verdicts)
    return replaced


def _replace_example(
    session: GradingSession, baseline: Baseline, submission: Submission, check: Check, verdicts: Mapping[str, Verdict]
) -> Verdict:
    """Return the verdict of `check` with the text of the first public seed that reproduces it, or with NO_EXAMPLE."""
    verdict = verdicts[check.id]
    graded_outcome = next((outcome for outcome in submission.outcomes if outcome.request.check == check.id), None)
    if graded_outcome is None or graded_outcome.forbidden_call:  # the verdict does not come from a comparison
        return verdict
    earlier_verdicts = {other.id: verdicts[other.id] for other in session.lab.checks if other.round < check.round}
    for attempt in range(EXAMPLE_SEED_COUNT):
        seed = session.derive_seed(check, attempt, secret="")
        if (example_baseline := build_check_baseline(session, baseline, check, seed)) is None:
            continue
        [outcome] = submission.observe(session, [replace(graded_outcome.request, seed=seed)])
        example = example_baseline.judge_for_storage(check, outcome, earlier_verdicts)
        if (example.status, example.share, example.mistake) == (verdict.status, verdict.share, verdict.mistake):
            return replace(verdict, message=example.message, example=example.example)
    return replace(verdict, example=NO_EXAMPLE) if verdict.example else verdict
