"""Judge a loss by comparison with the solution. There is no formula here, so the kit may include it."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from grader.judging.compare import agree, show
from grader.judging.evidence import Evidence, MalformedObservationError
from grader.judging.marks import Where
from grader.judging.verdict import Verdict, failed, passed, undecided
from grader.lab.judges.mistakes import named
from grader.lab.judges.tries import DEFAULT_TEMPLATES, NoteTemplates, Try, best_try, describe, match

LOSS_MISMATCH_MESSAGE = "The loss differs from the handout's formula."
EDGE_CASE_GRADIENT_NOTE = (
    "`{}` returns a value without a gradient, such as the integer 0, on a batch of one row or of one class. "
    "`backward` would fail on it. Return a tensor that depends on the predictions, such as `0 * pred.sum()`."
)
LOSS_TOLERANCE = 2e-3


class LossTry(Try):
    """The observation of `Loss.try_each` under one convention."""

    weighted: bool = False
    extremes: Sequence[dict[str, Any]] = ()
    detached_on_odd: bool = False

    def list_notes(self, function: str) -> list[str]:
        notes = super().list_notes(function)
        return [*notes, EDGE_CASE_GRADIENT_NOTE.format(function)] if self.detached_on_odd else notes

    def judge_missing_gradient(self, evidence: Evidence, function: str, example: str) -> Verdict | None:
        """Return a failing verdict if no result has a gradient, otherwise None."""
        if any(result.get("gradient") is not None for result in self.results):
            return None
        if self.is_constant:
            return failed(f"`{function}` returns the same number whatever the predictions.", example=example)
        return named(evidence, "detached", example)

    def judge_unmatched(self, evidence: Evidence, verdict: Verdict) -> Verdict:
        """Refine a `verdict` that matched no variant: diagnose a B x B broadcast, or else set a generic message."""
        return (
            replace(verdict, message=LOSS_MISMATCH_MESSAGE)
            if self.pairs_rows
            else named(evidence, "broadcast", verdict.example)
        )


class _LoopObservation(Struct):
    loop: Where | None


def same_loss(
    evidence: Evidence, function: str = "loss", epsilon: bool = False, *, templates: NoteTemplates = DEFAULT_TEMPLATES
) -> Verdict:
    """Judge the observation of `Loss.try_each` against the solution and the variants.

    With `epsilon`, a value on an extreme input may lie anywhere between those of the solution and accepted variants.
    """
    return best_try(evidence, function, partial(_judge_try, function, epsilon), LossTry, templates=templates)


def no_loop(evidence: Evidence) -> Verdict:
    """Judge the observation `{"loop": loss.loop(...)}`, which fails if a loop was found."""
    loop = evidence.read(_LoopObservation).loop
    return named(evidence, "loop", where=loop) if loop else passed()


def _judge_try(function: str, epsilon: bool, evidence: Evidence, attempt: LossTry) -> Verdict:
    """Return the verdict on one convention's results, or `undecided()` if they were observed on real predictions."""
    if "real" in attempt.convention:
        return undecided()
    verdict = match(evidence, attempt, "value", "gradient")
    if gradient_verdict := attempt.judge_missing_gradient(evidence, function, verdict.example):
        return gradient_verdict
    if attempt.weighted and match(evidence, attempt, "gradient").share:
        return named(evidence, "weight-penalty", verdict.example)
    if verdict.share == 1:
        return _judge_extremes(evidence, attempt, epsilon) or verdict
    return verdict if verdict.behaviour is None else attempt.judge_unmatched(evidence, verdict)


def _judge_extremes(evidence: Evidence, attempt: LossTry, epsilon: bool) -> Verdict | None:
    """Return a failing verdict unless the values on extreme inputs match the solution or an accepted variant."""
    values: list[Any] = [result.get("value") for result in attempt.extremes]
    if [type(value) for value in values] != [float] * len(evidence.solution["extremes"]):
        raise MalformedObservationError("there is not one number for each extreme input")
    accepted = [evidence.solution, *(observation for variant, observation in evidence.variants if variant.share == 1)]
    accepted_values = [[result["value"] for result in observation["tries"][0]["extremes"]] for observation in accepted]
    lower = np.min(accepted_values, axis=0) * (1 - LOSS_TOLERANCE)
    upper = np.max(accepted_values, axis=0) * (1 + LOSS_TOLERANCE)
    is_between = epsilon and ((lower <= values) & (values <= upper)).all()
    if is_between or any(agree(values, expected) for expected in accepted_values):
        return None
    index = next((index for index, value in enumerate(values) if not agree(value, accepted_values[0][index])), 0)
    input_text = describe(evidence, *evidence.solution["extremes"][index])
    example = f"For {input_text}: expected value {show(accepted_values[0][index])}, got {show(values[index])}."
    return (
        named(evidence, "capped", example)
        if (values <= upper).all()
        else failed(LOSS_MISMATCH_MESSAGE, example=example)
    )
