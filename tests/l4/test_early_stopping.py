"""Early stopping of Lab 4's training: the rule on several data sets, and the report through the real sandbox."""

import numpy as np
import pytest

from grader.runner import cached_session
from grader.runner.baseline_builder import build_baseline
from grader.runner.evaluate import evaluate_submission_or_raise
from grader.runner.submission import Submission
from grader.sandbox.local_backend import LocalBackend
from reference.l4.checks.early_stopping import StoppingRule
from tests.support.cli_harness import L4, get_solution_text


def create_data(noise, row_count=300, threshold=0):
    """Return the arrays of a data set whose labels depend on the first feature."""
    rng = np.random.default_rng(0)
    data = {}
    for name, size in ("train", 1400), ("validation", row_count):
        data[name] = rng.normal(size=(size, 10))
        data[f"{name}_labels"] = (data[name][:, 0] + noise * rng.normal(size=size) > threshold).astype(int)
    return data


@pytest.mark.parametrize("model_type", ["svm", "ranking"])
@pytest.mark.parametrize(
    ("data_options", "model_noise", "expected"),
    [
        ({"noise": 0.45}, 0, True),
        ({"noise": 0}, 0, True),
        ({"noise": 0}, 0.7, False),  # about 0.8, where the solution scores 1
        ({"noise": 1.3, "row_count": 3000}, 0, True),  # the solution scores only 0.7
        ({"noise": 0.45, "row_count": 30}, 0, False),
        ({"noise": 3, "threshold": 4}, 0, False),  # one class has 90% of the rows
    ],
)
def test_stopping_rule_adapts_to_data_set(model_type, data_options, model_noise, expected):
    data = create_data(**data_options)
    rows = data["validation"]
    predictions = rows[:, 0] + model_noise * rows[:, 1] - data_options.get("threshold", 0)
    assert StoppingRule(model_type, data).has_learned(predictions) == expected


@pytest.mark.long
def test_only_correct_forward_and_loss_stop_early():
    program = get_solution_text(L4).replace("torch.relu(1 - sign * pred)", "torch.relu(1 - sign * pred).square()")
    with cached_session.open_session(L4, None, LocalBackend("native", [], print), 1) as session:
        baseline, _ = build_baseline(session)
        verdicts = evaluate_submission_or_raise(
            session, baseline, Submission({"assignment.py": program.encode()})
        ).verdicts
    assert len(baseline.solution["training.nll"].observation["losses"]) == 100
    for check_id, stops_early in ("training.nll", True), ("training.ranking", True), ("training.svm", False):
        verdict = verdicts[check_id]
        assert (verdict.share, verdict.flags, verdict.notes) == (1, (), ())
        [epoch_count] = {len(values) for curve in verdict.curves for values in (curve.student, curve.solution)}
        assert 10 <= epoch_count < 100 if stops_early else epoch_count == 100
