"""Judge a scoring function by comparison with the solution. There is no formula here, so the kit may include it."""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from grader.judging.compare import agree, show
from grader.judging.evidence import Evidence
from grader.judging.verdict import Verdict, undecided
from grader.lab.judges.mistakes import named
from grader.lab.judges.tries import DEFAULT_TEMPLATES, NoteTemplates, Try, best_try, match

SCORE_MISMATCH_MESSAGE = "`{}` differs from the handout's score."


class ScoreTry(Try):
    """The observation of `Evaluation.try_each` under one convention."""

    ties: float | None = None
    modes: Sequence[list[float]] = ()

    def compare_with_solution(self, evidence: Evidence, function: str, templates: NoteTemplates) -> Verdict:
        """Return the verdict on this try. `function` is the name used in messages."""
        if "real" in self.convention:
            return undecided()
        verdict = match(evidence, self, "value")
        if self.is_constant and not (verdict.mistake or verdict.share):
            return named(evidence, "constant", verdict.example)
        if verdict.share == 1 and self._depends_on_training_mode():
            example = f"In eval mode the model predicts {show(self.modes[0][:4])}, but here {show(self.modes[1][:4])}."
            return named(evidence, "training-mode", example)
        ties_differ = self.ties is not None and not agree(self.ties, evidence.solution["tries"][0].get("ties"))
        if verdict.share and not verdict.mistake and ties_differ:
            return replace(verdict, notes=(*verdict.notes, templates.tie_breaking.format(function=function)))
        return (
            verdict if verdict.behaviour is None else replace(verdict, message=SCORE_MISMATCH_MESSAGE.format(function))
        )

    def _depends_on_training_mode(self) -> bool:
        """Return whether the two outputs in `modes` differ. Returns False if they are missing or of unequal length."""
        if len(self.modes) != 2 or len(self.modes[0]) != len(self.modes[1]):
            return False
        return not np.allclose(self.modes[0], self.modes[1], rtol=1e-5, atol=0, equal_nan=True)


def same_score(
    evidence: Evidence, function: str = "evaluate", *, templates: NoteTemplates = DEFAULT_TEMPLATES
) -> Verdict:
    """Judge the observation of `Evaluation.try_each` against the solution and the variants."""
    return best_try(
        evidence,
        function,
        lambda _, attempt: attempt.compare_with_solution(evidence, function, templates),
        ScoreTry,
        templates=templates,
    )


def after_one_batch(evidence: Evidence, verdict: Verdict, check: str) -> Verdict:
    """Return `verdict`, on several batches, without what the earlier single-batch `check` has already reported.

    A new crash becomes `second-batch-crash`. If both earn 0, the earlier verdict is returned, with `follows` set.
    """
    one_batch_verdict = evidence.earlier[check]
    if verdict.status == "crashed" and "convention" in one_batch_verdict.facts:
        return named(evidence, "second-batch-crash", verdict.message, where=verdict.where, traceback=verdict.traceback)
    if verdict.share <= one_batch_verdict.share == 0:  # same cause, so one explanation and one ruling
        return replace(one_batch_verdict, behaviour=None, follows=check, facts=verdict.facts)
    return replace(verdict, notes=(), flags=())
