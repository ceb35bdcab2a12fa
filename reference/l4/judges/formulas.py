"""The handout's losses and scores in NumPy, for predictions that no run of the solution has seen."""

import math
from typing import Any

import numpy as np

from grader.judging.compare import agree
from grader.lab.judges.formula import Array, Formula, Range
from grader.lab.judges.metric import Accuracy, OrderedPairs
from grader.lab.judges.tries import Batch


class Nll(Formula):
    """The negative log-likelihood. An epsilon caps a term at -log(epsilon), and shifts the other terms too."""

    free_cap = -math.log(1.02e-4)
    lowest_cap = 2
    cap_error = 0.15

    def terms(self, pred: Array, label: Array) -> Any:
        return -np.log(np.clip(np.where(label == 1, pred, 1 - pred), 1e-300, 1))

    def reductions(self, label: Array) -> list[tuple[str, float]]:
        bases = [(f"nll-base-{base}", 1 / len(label) / np.log(base)) for base in (2, 10)]
        return [("", 1 / len(label)), ("nll-sum", 1), *bases]

    def value_range(self, pred: Array, label: Array, cap: float) -> Range:
        likelihood = np.exp(-self.terms(pred, label))
        epsilon = np.exp(-cap)
        rounding = 1.2e-7
        lowest = np.maximum(likelihood * (1 - 2 * epsilon) - rounding, 1e-300)
        return -np.log(likelihood + epsilon + rounding).sum(), -np.log(lowest).sum()

    def slope_range(self, pred: Array, label: Array, cap: float) -> Range:
        likelihood = np.exp(-self.terms(pred, label))
        epsilon = np.exp(-cap)
        boundary_distance = np.minimum(likelihood, 1 - likelihood)
        min_slope = np.where(boundary_distance > max(epsilon, 1e-3), (1 - 2 * epsilon) / (likelihood + epsilon), 0)
        return min_slope, np.where(
            boundary_distance > 1e-3, 1 / likelihood, np.inf
        )  # nearer 0 or 1, float32 is imprecise


class Hinge(Formula):
    def compute_slacks(self, pred: Array, label: Array) -> Any:
        return 1 - (2 * label - 1) * pred

    def terms(self, pred: Array, label: Array) -> Any:
        return np.maximum(0, self.compute_slacks(pred, label))

    def reductions(self, label: Array) -> list[tuple[str, float]]:
        return [("", 1 / len(label)), ("", 1)]

    def slope_range(self, pred: Array, label: Array, cap: float) -> Range:
        slack = self.compute_slacks(pred, label)
        return (slack > 1e-5) & (slack < cap), slack > -1e-5


class Ranking(Hinge):
    """A hinge on a matrix of positives by negatives."""

    def compute_slacks(self, pred: Array, label: Array) -> Any:
        return pred[label == 0] - pred[label == 1, None]

    def reductions(self, label: Array) -> list[tuple[str, float]]:
        row_count = len(label)
        pair_count = int(label.sum() * (len(label) - label.sum()))
        divisors = {"ranking-mean": pair_count, "ranking-mean-rows": row_count, "ranking-mean-square": row_count**2}
        return [("", 1), *((name, 1 / count) for name, count in divisors.items())]

    def slope_range(self, pred: Array, label: Array, cap: float) -> Range:
        min_slopes, max_slopes = super().slope_range(pred, label, cap)
        counts = np.zeros((2, len(label)))
        counts[:, label == 1] = min_slopes.sum(1), max_slopes.sum(1)
        counts[:, label == 0] = min_slopes.sum(0), max_slopes.sum(0)
        return counts[0], counts[1]

    def mistake(self, batches: list[Batch]) -> str:
        """Return "ranking-margin" if the margin that explains the first of `batches` explains them all, else ""."""
        values = [batch.value for batch in batches]
        gaps = [self.compute_slacks(*batch.arrays).ravel() for batch in batches]
        breakpoints = np.append(np.sort(-gaps[0]), 1000)  # the loss is linear in the margin between these
        for reduce in np.sum, np.mean:
            margin = np.interp(
                values[0],
                [reduce(np.maximum(0, gaps[0] + breakpoint_margin)) for breakpoint_margin in breakpoints],
                breakpoints,
            )
            if abs(margin) > 1e-5 and agree(values, [float(reduce(np.maximum(0, gap + margin))) for gap in gaps]):
                return "ranking-margin"
        return ""


LOSSES = {"nll": Nll(), "svm": Hinge(), "ranking": Ranking()}
METRICS = {"nll": Accuracy(0.5), "svm": Accuracy(0, inclusive=True), "ranking": OrderedPairs()}
