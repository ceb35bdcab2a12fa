"""Award marks in proportion to a metric on hidden rows."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from grader.errors import InputError
from grader.judging.baseline import Judge
from grader.judging.evidence import Evidence
from grader.judging.verdict import Verdict, failed, passed

Column = NDArray[np.float64]


def _compute_accuracy(predictions: Column, labels: Column) -> float:
    return float(np.mean(predictions == labels))


def _compute_f1(predictions: Column, labels: Column) -> float:
    """Return the F1 score of class 1 for labels {0, 1} or {-1, 1}, otherwise the macro average."""
    classes = set(labels.tolist())
    scored_classes = {1.0} if classes in ({0, 1}, {-1, 1}) else classes
    scores = []
    for class_label in sorted(scored_classes):
        predicted = predictions == class_label
        actual = labels == class_label
        scores.append(2 * np.sum(predicted & actual) / (predicted.sum() + actual.sum()))
    return float(np.mean(scores))


def _compute_auc(predictions: Column, labels: Column) -> float:
    """Return the fraction of pairs in which the row with the larger label scores higher. A tie counts as half."""
    if len(np.unique(labels)) != 2:
        raise InputError("The metric `auc` needs hidden labels of exactly two classes.")
    positive = labels == labels.max()
    negatives = np.sort(predictions[~positive])
    below = np.searchsorted(negatives, predictions[positive], side="left")
    not_above = np.searchsorted(negatives, predictions[positive], side="right")
    return float(np.mean(below + not_above) / 2 / len(negatives))


def _compute_mse(predictions: Column, labels: Column) -> float:
    return float(np.mean((predictions - labels) ** 2))


def _compute_rmse(predictions: Column, labels: Column) -> float:
    return math.sqrt(_compute_mse(predictions, labels))


def _compute_mae(predictions: Column, labels: Column) -> float:
    return float(np.mean(abs(predictions - labels)))


def _compute_r2(predictions: Column, labels: Column) -> float:
    if not labels.var():
        raise InputError("The metric `r2` needs hidden labels that differ.")
    return 1 - _compute_mse(predictions, labels) / float(labels.var())


_METRIC_FUNCTIONS: dict[str, Callable[[Column, Column], float]] = {
    "accuracy": _compute_accuracy,
    "f1": _compute_f1,
    "auc": _compute_auc,
    "mse": _compute_mse,
    "rmse": _compute_rmse,
    "mae": _compute_mae,
    "r2": _compute_r2,
}
METRICS = tuple(_METRIC_FUNCTIONS)
_ERROR_METRICS = "mse", "rmse", "mae"  # lower is better
_CLASSIFICATION_METRICS = "accuracy", "f1"


def on_scale(metric: str, zero: float, full: float, labels: str = "labels") -> Judge:
    """Return a judge that scores predictions with `metric` against `evidence.hidden[labels]`.

    The share rises linearly from the score `zero` to the score `full`. If the two are equal, they are a threshold.
    Raises InputError for an unknown `metric` or a non-finite bound.
    """
    if metric not in METRICS:
        raise InputError(f"There is no metric `{metric}`. Choose from {', '.join(METRICS)}.")
    if not (math.isfinite(zero) and math.isfinite(full)):
        raise InputError("A scale's `zero` and `full` must be finite numbers.")

    def judge(evidence: Evidence) -> Verdict:
        true_labels = _read_hidden_labels(evidence, labels)
        predictions = _to_column(evidence.seen)
        if predictions is None:
            return failed("The predictions must be numbers, one for each row.")
        if len(predictions) != len(true_labels):
            return failed(f"There are {len(predictions):,} predictions for {len(true_labels):,} rows.")
        if not np.isfinite(predictions).all():
            return failed("The predictions hold NaN or infinity.")
        with np.errstate(over="ignore"):
            score = _METRIC_FUNCTIONS[metric](predictions, true_labels)
        share = _compute_share(metric, score, zero, full)
        score_text = f"The {metric} on the hidden rows is {score:.4g}."
        if share == 1:
            return passed(message=score_text)
        scale_text = (
            f"Full marks need {full:g}." if zero == full else f"Marks start at {zero:g}, and are full at {full:g}."
        )
        if metric in _CLASSIFICATION_METRICS and not np.isin(predictions, true_labels).all():
            scale_text += " Some predictions are not among the labels' classes."
        return failed(f"{score_text} {scale_text}", share)

    return judge


def _compute_share(metric: str, score: float, zero: float, full: float) -> float:
    """Map `score` linearly from [`zero`, `full`] to [0, 1] and clamp it, or apply a threshold if the two are equal."""
    if zero != full:
        return min(1.0, max(0.0, (score - zero) / (full - zero)))
    meets_threshold = score <= full if metric in _ERROR_METRICS else score >= full
    return 1.0 if meets_threshold else 0.0


def _read_hidden_labels(evidence: Evidence, name: str) -> Column:
    """Return the hidden array `name` as a column. Raises InputError if it is missing, empty or not finite."""
    if name not in evidence.hidden:
        raise InputError(f"The scale needs the hidden array `{name}`, and the lab has none of that name.")
    labels = _to_column(evidence.hidden[name])
    if labels is None or not len(labels) or not np.isfinite(labels).all():
        raise InputError(f"The hidden array `{name}` must hold one finite number for each row.")
    return labels


def _to_column(values: Any) -> Column | None:
    """Return `values` as a flat float64 array if they are numbers of shape B or B x 1, otherwise None."""
    try:
        array = np.asarray(values)
    except ValueError:  # rows of different lengths
        return None
    if array.dtype.kind not in "biuf" or array.ndim == 0 or array.shape[1:] not in ((), (1,)):
        return None
    return array.reshape(-1).astype(np.float64)
