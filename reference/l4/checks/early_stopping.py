"""Deciding from the validation rows that a model has already passed `training`, whatever the data set.

The pass mark is halfway from chance to the solution's held-out score, and neither is known in the sandbox. A converged
linear model approximates the solution, and the student's model must exceed the estimate by more than sampling error.
"""

import math
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

MIN_EPOCHS = 10
MARGIN_STANDARD_ERRORS = 3
MAX_STANDARD_DEVIATION = 0.5  # of a value between 0 and 1
MAX_FEATURES = 400  # beyond this, fitting the baseline takes longer than the epochs that it would save
NEWTON_ITERATIONS = 8
RIDGE_PENALTY = 1.0


class StoppingRule:
    """The rule for one `model_type`, on the lab's public arrays `data`."""

    def __init__(self, model_type: str, data: Mapping[str, Any]) -> None:
        self._model_type = model_type
        self._data = data

    def has_learned(self, predictions: NDArray[Any]) -> bool:
        """Return True if `predictions`, one for each validation row, exceed the estimated pass mark by the margin."""
        labels = self._data["validation_labels"]
        minority_count = min(labels.sum(), len(labels) - labels.sum())
        if not minority_count or self._data["train"].shape[1] > MAX_FEATURES:
            return False
        if predictions.shape != labels.shape or not np.isfinite(predictions).all():
            return False
        if self._model_type == "ranking":
            chance, sample_size = 0.5, minority_count
        else:
            chance, sample_size = 1 - minority_count / len(labels), len(labels)
        score = self._compute_score(predictions - 0.5 if self._model_type == "nll" else predictions)
        pass_mark = (chance + max(score, self._baseline_score)) / 2
        # The validation and held-out rows are two independent samples of the same size.
        standard_error = MAX_STANDARD_DEVIATION * math.sqrt(2 / sample_size)
        return bool(score >= pass_mark + MARGIN_STANDARD_ERRORS * standard_error)

    @cached_property
    def _baseline_score(self) -> float:
        data = self._data
        return self._compute_score(_fit_and_predict(data["train"], data["train_labels"], data["validation"]))

    def _compute_score(self, scores: NDArray[Any]) -> float:
        """Return the fraction of ordered pairs or, with the class boundary at 0, the accuracy. A tie is an error."""
        labels = self._data["validation_labels"]
        if self._model_type == "ranking":
            return compute_ordered_fraction(scores, labels)
        return float(np.where(labels == 1, scores > 0, scores < 0).mean())


def compute_ordered_fraction(scores: NDArray[Any], labels: NDArray[Any]) -> float:
    """Return the fraction of pairs in which the positive row has a higher score than the negative row."""
    return float(np.greater.outer(scores[labels == 1], scores[labels == 0]).mean())


def _fit_and_predict(features: NDArray[Any], labels: NDArray[Any], test_features: NDArray[Any]) -> NDArray[Any]:
    """Fit a logistic regression to `features` by Newton's method, and return its logits for `test_features`."""
    mean = features.mean(0, dtype=float)
    deviation = features.std(0, dtype=float) + 1e-12
    design, test_design = (
        np.column_stack([(rows - mean) / deviation, np.ones(len(rows))]) for rows in (features, test_features)
    )
    weights = np.zeros(design.shape[1])
    for _ in range(NEWTON_ITERATIONS):
        probabilities = (1 + np.tanh(design @ weights / 2)) / 2
        gradient = design.T @ (probabilities - labels) + RIDGE_PENALTY * weights
        hessian = (design.T * (probabilities * (1 - probabilities))) @ design + RIDGE_PENALTY * np.eye(len(weights))
        weights -= np.linalg.solve(hessian, gradient)
    return np.asarray(test_design @ weights)
