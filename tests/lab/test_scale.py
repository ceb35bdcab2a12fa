"""Tests of the `on_scale` judge."""

import math

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

from grader.errors import InputError
from grader.judging.evidence import Evidence
from grader.lab.judges.scale import METRICS, on_scale
from grader.protocol.messages import CheckRequest, ExecutionResult

LABELS = np.array([0, 1, 1, 0, 1])
PREDICTIONS = [0, 1, 0, 1, 1]  # three are correct
SKLEARN_METRICS = {
    "accuracy": metrics.accuracy_score,
    "f1": metrics.f1_score,
    "auc": metrics.roc_auc_score,
    "mse": metrics.mean_squared_error,
    "rmse": metrics.root_mean_squared_error,
    "mae": metrics.mean_absolute_error,
    "r2": metrics.r2_score,
}


def run_judge(judge, predictions, labels=LABELS):
    outcome = ExecutionResult(request=CheckRequest("scale", "", 1), observation=predictions)
    return judge(Evidence("", outcome, labels, (), {}, {}, {"labels": labels}))


@pytest.mark.parametrize("metric", METRICS)
def test_metric_matches_scikit_learn(metric):
    share = run_judge(on_scale(metric, -1, 1), PREDICTIONS).share
    assert 2 * share - 1 == pytest.approx(SKLEARN_METRICS[metric](LABELS, PREDICTIONS))


def test_multiclass_f1_is_macro_average():
    labels, predictions = np.array([0, 1, 2, 2, 1]), [0, 2, 2, 2, 1]
    expected = metrics.f1_score(labels, predictions, average="macro")
    assert run_judge(on_scale("f1", 0, 1), predictions, labels).share == pytest.approx(expected)


@pytest.mark.parametrize(
    ("metric", "zero", "full", "share"),
    [
        ("accuracy", 0.5, 0.9, 0.25),
        ("accuracy", 0.7, 0.9, 0),
        ("accuracy", 0.2, 0.5, 1),
        ("accuracy", 0.6, 0.6, 1),
        ("accuracy", 0.7, 0.7, 0),
        ("mse", 0.5, 0.1, 0.25),
        ("mse", 0.5, 0.5, 1),
        ("mse", 0.3, 0.3, 0),
    ],
)
def test_share_is_linear_and_message_states_score(metric, zero, full, share):
    verdict = run_judge(on_scale(metric, zero, full), PREDICTIONS)
    assert verdict.share == pytest.approx(share)
    assert f"is {SKLEARN_METRICS[metric](LABELS, PREDICTIONS):g}." in verdict.message


@pytest.mark.parametrize("container", [LABELS[:, None], LABELS == 1, tuple(LABELS.tolist()), pd.Series(LABELS)])
def test_predictions_are_accepted_in_any_container(container):
    assert run_judge(on_scale("accuracy", 0, 1), container).share == 1


@pytest.mark.parametrize(
    "invalid_predictions",
    [None, 1, "01101", {}, [], [0, 1], [[0], [1, 1]], np.eye(5), [math.nan] * 5, [1e308] * 5, [10**400] * 5],
)
@pytest.mark.parametrize("metric", ["accuracy", "r2"])
def test_invalid_predictions_get_zero_share(metric, invalid_predictions):
    verdict = run_judge(on_scale(metric, 0, 1), invalid_predictions)
    assert verdict.share == 0 and verdict.message


def test_unknown_metric_or_array_raises_input_error():
    with pytest.raises(InputError, match="accuracy, f1"):
        on_scale("recall", 0, 1)
    with pytest.raises(InputError, match="targets"):
        run_judge(on_scale("mse", 1, 0, "targets"), PREDICTIONS)
