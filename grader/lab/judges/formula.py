"""Judge a loss by its formula. This diagnoses more than a comparison, and also works on real predictions."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from grader.judging.compare import show
from grader.judging.evidence import Evidence
from grader.judging.verdict import Verdict, failed, passed
from grader.lab.judges.loss import LOSS_MISMATCH_MESSAGE, LOSS_TOLERANCE, LossTry
from grader.lab.judges.mistakes import named
from grader.lab.judges.tries import DEFAULT_TEMPLATES, Batch, NoteTemplates, batches_of, best_try, describe, match

Array = NDArray[Any]
Range = tuple[Any, Any]


class Formula(ABC):
    """A loss that is a sum of terms times a reduction factor. Subclasses implement the three abstract methods."""

    free_cap = math.inf  # the lowest cap on a term that loses no marks
    lowest_cap = 0.9  # the lowest cap that is still diagnosed as `capped`
    cap_error = 0.01  # how far the true cap may be below the one estimated from the extreme inputs

    @abstractmethod
    def terms(self, pred: Array, label: Array) -> Array:
        """Return the non-negative terms of the sum."""

    @abstractmethod
    def reductions(self, label: Array) -> list[tuple[str, float]]:
        """Return (mistake, factor) for each known reduction, the solution's first. A correct one has mistake ""."""

    @abstractmethod
    def slope_range(self, pred: Array, label: Array, cap: float) -> Range:
        """Return the bounds of the sum's gradient per row, with terms capped at `cap`. Negate them for positives."""

    def value_range(self, pred: Array, label: Array, cap: float) -> Range:
        """Return the sum with terms capped at `cap`, and the uncapped sum."""
        terms = self.terms(pred, label)
        return np.minimum(terms, cap).sum(), terms.sum()

    def mistake(self, batches: list[Batch]) -> str:
        """Return the id of another mistake that explains the values of `batches`, or ""."""
        return ""


def by_formula(
    evidence: Evidence, formula: Formula, function: str = "loss", *, templates: NoteTemplates = DEFAULT_TEMPLATES
) -> Verdict:
    """Judge the observation of `Loss.try_each` against `formula`. `function` is the name used in messages."""
    return best_try(evidence, function, partial(_judge_try, formula, function), LossTry, templates=templates)


def follows_formula(formula: Formula, batch: Batch, logits: bool = False) -> bool:
    """Return True if `batch` matches `formula` under any of its reductions."""
    return _match_reduction(formula, [_convert_from_logits(batch) if logits else batch], formula.free_cap) is not None


def _judge_try(formula: Formula, function: str, evidence: Evidence, attempt: LossTry) -> Verdict:
    """Return the verdict on one convention's results, diagnosing the mistake where possible."""
    ordinary = _build_batches(evidence, attempt, attempt.results, "inputs")
    extremes = _build_batches(evidence, attempt, attempt.extremes, "extremes")
    is_real = "real" in attempt.convention
    verdict = (
        _judge_real_predictions(evidence, formula, ordinary)
        if is_real
        else match(evidence, attempt, "value", "gradient")
    )
    if gradient_verdict := attempt.judge_missing_gradient(evidence, function, verdict.example):
        return gradient_verdict
    if attempt.weighted and _match_reduction(formula, ordinary, formula.free_cap, check_values=False) is not None:
        return named(evidence, "weight-penalty", verdict.example)
    if verdict.share == 1 and extremes and _match_reduction(formula, extremes, formula.free_cap) != "":
        example = _format_example(evidence, formula, extremes)
        if _match_reduction(formula, extremes, formula.lowest_cap) == "":  # correct except for a cap
            return named(evidence, "capped", example)
        return failed(LOSS_MISMATCH_MESSAGE, example=example, behaviour=[batch.value for batch in extremes])
    if verdict.behaviour is None:
        return verdict
    if _is_capped(formula, ordinary, extremes):
        return named(evidence, "capped", _format_example(evidence, formula, extremes))
    if mistake := formula.mistake(ordinary):
        return named(evidence, mistake, verdict.example)
    return attempt.judge_unmatched(evidence, verdict)


def _build_batches(
    evidence: Evidence, attempt: LossTry, results: Sequence[dict[str, Any]], inputs_key: str
) -> list[Batch]:
    """Pair `results` with the solution's inputs under `inputs_key`, converting real logits to probabilities."""
    batches = batches_of(results, evidence.solution[inputs_key], "real" in attempt.convention)
    return (
        [_convert_from_logits(batch) for batch in batches] if {"real", "logits"} <= set(attempt.convention) else batches
    )


def _convert_from_logits(batch: Batch) -> Batch:
    """Return `batch` with its predictions and gradient converted from logits to probabilities."""
    pred = (1 + np.tanh(np.asarray(batch.pred) / 2)) / 2
    slopes = np.maximum(pred * (1 - pred), 1e-300).tolist()
    gradient = batch.gradient and [value and value / slope for value, slope in zip(batch.gradient, slopes, strict=True)]
    return replace(batch, pred=pred.tolist(), gradient=gradient)


def _judge_real_predictions(evidence: Evidence, formula: Formula, batches: list[Batch]) -> Verdict:
    """Judge a loss that was observed on real predictions, because it reads state stored by `forward`."""
    mistake = _match_reduction(formula, batches, formula.free_cap)
    is_constant = any(len(set(batch.pred)) < 3 for batch in batches)  # such predictions prove nothing
    if mistake is None or is_constant:
        values = [batch.value for batch in batches]
        return failed(
            LOSS_MISMATCH_MESSAGE,
            example=_format_example(evidence, formula, batches),
            behaviour=values,
            blank=is_constant,
        )
    return named(evidence, mistake, _format_example(evidence, formula, batches)) if mistake else passed()


def _iter_reductions(formula: Formula, batches: list[Batch]) -> Iterator[tuple[str, list[float]]]:
    """Yield each reduction's mistake id and its factor for each of `batches`."""
    for options in zip(*(formula.reductions(np.array(batch.label)) for batch in batches), strict=True):
        yield options[0][0], [factor for _, factor in options]


def _match_reduction(formula: Formula, batches: list[Batch], cap: float, check_values: bool = True) -> str | None:
    """Return the mistake id of the first reduction that fits all `batches`: "" if it is correct, None if none fits."""
    for mistake, factors in _iter_reductions(formula, batches):
        if all(
            _fits_formula(formula, batch, factor, cap, check_values)
            for batch, factor in zip(batches, factors, strict=True)
        ):
            return mistake
    return None


def _fits_formula(formula: Formula, batch: Batch, factor: float, cap: float, check_values: bool = True) -> bool:
    """Return True if the gradient of `batch` (and its value, if `check_values`) fits `formula`, `factor` and `cap`."""
    pred, label = batch.arrays
    lower, upper = formula.value_range(pred, label, cap)
    tolerance = LOSS_TOLERANCE * abs(lower) + 1e-5
    if check_values and not lower - tolerance <= batch.value / factor <= upper + tolerance:
        return False
    if batch.gradient is None:
        return True
    lower, upper = formula.slope_range(pred, label, cap)
    slopes = np.array(batch.gradient, float) * (1 - 2 * label) / factor
    is_within_bounds = (lower * (1 - LOSS_TOLERANCE) - LOSS_TOLERANCE <= slopes) & (
        slopes <= upper * (1 + LOSS_TOLERANCE) + LOSS_TOLERANCE
    )
    return bool(is_within_bounds[[value is not None for value in batch.gradient]].all())


def _is_capped(formula: Formula, ordinary: list[Batch], extremes: list[Batch]) -> bool:
    """Return True if, under some reduction, the cap estimated from `extremes` explains every batch."""
    batches = extremes + ordinary
    for _, factors in _iter_reductions(formula, batches):
        # The last of several batches is excluded: it may sweep the whole range without reaching the cap.
        caps = [
            _estimate_cap(formula, batch, factor)
            for batch, factor in zip(extremes[:-1] or extremes, factors, strict=False)
        ]
        cap = min(caps, default=0) - formula.cap_error
        pairs = zip(batches, factors, strict=True)
        if cap >= formula.lowest_cap and all(_fits_formula(formula, batch, factor, cap) for batch, factor in pairs):
            return True
    return False


def _estimate_cap(formula: Formula, batch: Batch, factor: float) -> float:
    """Return the cap on each term that would give the value of `batch` under the reduction `factor`."""
    terms = formula.terms(*batch.arrays).ravel()
    breakpoints = np.append(0, np.sort(terms))  # the loss is linear in the cap between these
    return float(np.interp(batch.value / factor, [np.minimum(terms, cap).sum() for cap in breakpoints], breakpoints))


def _format_example(evidence: Evidence, formula: Formula, batches: list[Batch]) -> str:
    """Describe the first of `batches` that does not match `formula`, or the first of all if each one matches."""
    batch = next(
        (candidate for candidate in batches if _match_reduction(formula, [candidate], formula.free_cap) != ""),
        batches[0],
    )
    pred, label = batch.arrays
    expected = float(formula.reductions(label)[0][1] * formula.terms(pred, label).sum())
    input_text = describe(evidence, batch.pred, batch.label)
    if _match_reduction(formula, [replace(batch, gradient=None)], formula.free_cap) == "":
        return f"For {input_text}: the value is right, but not the gradient {show(batch.gradient)}."
    return f"For {input_text}: expected value {show(expected)}, got {show(batch.value)}."
