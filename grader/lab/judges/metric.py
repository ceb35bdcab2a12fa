"""Judge a scoring function by its metric. This diagnoses more than a comparison, and works on real predictions."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from grader.judging.compare import agree, show
from grader.judging.evidence import Evidence
from grader.judging.verdict import Verdict, failed, passed
from grader.lab.judges.evaluation import SCORE_MISMATCH_MESSAGE, ScoreTry
from grader.lab.judges.mistakes import named
from grader.lab.judges.survey import logit
from grader.lab.judges.tries import DEFAULT_TEMPLATES, Batch, NoteTemplates, batches_of, best_try, describe

Hits = NDArray[np.bool_]
Candidates = list[tuple[str, Any]]
"""Possible results as (mistake, value), the solution's first. A correct value has mistake ""."""
_BATCH_SIZES = (128, 32, 50, 64, 100, 200, 256)  # a function may build a loader of its own


class Metric(ABC):
    """A score that is aggregated from per-row or per-pair hits."""

    @abstractmethod
    def hits(self, pred: Any, label: Any, logits: bool = False) -> Hits:
        """Return whether each row or pair is correct. With `logits`, `pred` holds logits instead of probabilities."""

    @abstractmethod
    def list_candidates(self, all_hits: Hits, batches: list[Hits]) -> Candidates:
        """Return the possible results, given the hits over all rows and the hits within each of `batches`."""

    def mistake(self, batches: list[Batch]) -> str:
        """Return the id of another mistake that explains the values of the single `batches`, or ""."""
        return ""


@dataclass(frozen=True)
class Accuracy(Metric):
    """Class 1 is predicted above the `threshold` and, if `inclusive`, at it."""

    threshold: float
    inclusive: bool = False

    def hits(self, pred: Any, label: Any, logits: bool = False) -> Hits:
        pred = np.asarray(pred, float)
        threshold = logit(self.threshold) if logits and 0 < self.threshold < 1 else self.threshold
        return np.asarray(
            ((pred >= threshold if self.inclusive else pred > threshold) == np.asarray(label)) & ~np.isnan(pred)
        )

    def list_candidates(self, all_hits: Hits, batches: list[Hits]) -> Candidates:
        correct_values = [all_hits.mean(), np.mean([batch_hits.mean() for batch_hits in batches])]
        percents = [("percent", 100 * value) for value in correct_values]
        return [*(("", value) for value in correct_values), *percents, ("last-batch", batches[-1].mean())]

    def mistake(self, batches: list[Batch]) -> str:
        """Return "one-class" or "threshold" if another threshold reproduces every value of `batches`, or else ""."""
        values = [batch.value for batch in batches]
        thresholds = {value + 1e-6: "threshold" for batch in batches for value in batch.pred}
        for threshold, mistake in ({-math.inf: "one-class", math.inf: "one-class"} | thresholds).items():
            if agree(
                values, [float(replace(self, threshold=threshold).hits(*batch.arrays).mean()) for batch in batches]
            ):
                return mistake
        return ""


class OrderedPairs(Metric):
    """The number of pairs in which a positive row scores above a negative one."""

    def hits(self, pred: Any, label: Any, logits: bool = False) -> Hits:
        pred = np.asarray(pred, float)
        label = np.asarray(label)
        return np.asarray(pred[label == 1, None] > pred[label == 0])

    def list_candidates(self, all_hits: Hits, batches: list[Hits]) -> Candidates:
        within_batch_hits = np.concatenate([batch_hits.ravel() for batch_hits in batches])
        fractions = all_hits.mean(), within_batch_hits.mean(), np.mean([batch_hits.mean() for batch_hits in batches])
        correct_candidates = [("", all_hits.sum()), ("", within_batch_hits.sum())]
        return [
            *correct_candidates,
            *(("pair-share", fraction) for fraction in fractions),
            ("last-batch", batches[-1].sum()),
        ]


def by_metric(
    evidence: Evidence, metric: Metric, function: str = "evaluate", *, templates: NoteTemplates = DEFAULT_TEMPLATES
) -> Verdict:
    """Judge the observation of `Evaluation.try_each` against `metric`. `function` is the name used in messages."""
    return best_try(evidence, function, partial(_judge_try, metric, function, templates), ScoreTry, templates=templates)


def follows_metric(metric: Metric, batch: Batch, logits: bool = False) -> bool:
    """Return True if the value of `batch` matches any aggregation of `metric` that covers all the rows.

    That includes mistakes of scale such as "percent". Only "last-batch" is rejected.
    """
    candidates = (
        candidate for batch_size in _BATCH_SIZES for candidate in _compute_candidates(metric, batch, logits, batch_size)
    )
    return any(agree(batch.value, value) for mistake, value in candidates if mistake != "last-batch")


def _judge_try(
    metric: Metric, function: str, templates: NoteTemplates, evidence: Evidence, attempt: ScoreTry
) -> Verdict | None:
    """Return the verdict on one convention's results, or None if they are inconclusive."""
    if "real" in attempt.convention:
        return _judge_real_predictions(metric, function, evidence, attempt)
    verdict = attempt.compare_with_solution(evidence, function, templates)
    if verdict.behaviour is not None and (mistake := _find_other_mistake(metric, evidence, attempt)):
        return named(evidence, mistake, verdict.example)
    return verdict


def _judge_real_predictions(metric: Metric, function: str, evidence: Evidence, attempt: ScoreTry) -> Verdict | None:
    """Judge a function that bypasses the stubbed `forward`. Return None if the real predictions are inconclusive."""
    batches = batches_of(attempt.results, evidence.solution["inputs"], real=True)
    batch_size = evidence.solution.get("batch_size")
    candidates_by_input = [
        _compute_candidates(metric, batch, "logits" in attempt.convention, batch_size) for batch in batches
    ]
    values_by_mistake = [
        (candidates[0][0], [value for _, value in candidates]) for candidates in zip(*candidates_by_input, strict=True)
    ]
    # The last two inputs pair the same rows with the same labels in two ways. Predictions that score alike on
    # both, such as constant ones, cannot distinguish a correct function from one that only reads the labels.
    expected = values_by_mistake[0][1]
    is_varied = all(np.isfinite(batch.pred).all() and len(set(batch.pred)) > 3 for batch in batches)
    if agree(expected[-1], expected[-2]) or not is_varied or attempt.is_constant:
        return None
    index = next((index for index, value in enumerate(attempt.values) if not agree(value, expected[index])), 0)
    input_text = describe(evidence, batches[index].pred, batches[index].label)
    example = f"For {input_text}: expected value {show(expected[index])}, got {show(attempt.values[index])}."
    for mistake, values in values_by_mistake:
        if agree(attempt.values, values):
            return named(evidence, mistake, example) if mistake else passed()
    if mistake := _find_other_mistake(metric, evidence, attempt):
        return named(evidence, mistake, example)
    return failed(SCORE_MISMATCH_MESSAGE.format(function), example=example, behaviour=attempt.values)


def _find_other_mistake(metric: Metric, evidence: Evidence, attempt: ScoreTry) -> str:
    """Return the id from `metric.mistake` for `attempt`, or "". It is always "" for a check with several batches."""
    if "batch_size" in evidence.solution:  # the single-batch check diagnoses it
        return ""
    return metric.mistake(batches_of(attempt.results, evidence.solution["inputs"], "real" in attempt.convention))


def _compute_candidates(metric: Metric, batch: Batch, logits: bool, batch_size: int | None) -> list[tuple[str, float]]:
    """Return the possible results of `metric` on `batch`, when it is split into batches of `batch_size`."""
    pred, label = batch.arrays
    batch_size = batch_size or len(batch.pred)
    batch_hits = [
        metric.hits(pred[start : start + batch_size], label[start : start + batch_size], logits)
        for start in range(0, len(pred), batch_size)
    ]
    return [
        (mistake, float(value))
        for mistake, value in metric.list_candidates(metric.hits(pred, label, logits), batch_hits)
    ]
