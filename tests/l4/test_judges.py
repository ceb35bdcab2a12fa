"""Lab 4's judges read observations that a student may have forged."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from grader.runner import cached_session
from grader.runner.baseline_builder import build_baseline
from grader.sandbox.local_backend import LocalBackend
from tests.support.cli_harness import L4

NUMBERS = [None, True, 0, -1, 1e308, 2**63 - 1, math.nan, math.inf, "nan", "inf", "x"]
CONTAINERS = [[], [[]], [1.0], [math.nan], ["x"], {}, [{}], {"x": 1}, np.zeros(3), np.zeros((2, 2))]
junk = st.sampled_from(NUMBERS + CONTAINERS)


def copy_as_mutable(value):
    """A copy made of lists and dictionaries, so that any one number in it can be changed."""
    if isinstance(value, dict):
        return {key: copy_as_mutable(item) for key, item in value.items()}
    if isinstance(value, np.ndarray):
        return value.tolist()
    return [copy_as_mutable(item) for item in value] if isinstance(value, list | tuple) else value


@pytest.fixture(scope="module")
def baseline_session():
    with cached_session.open_session(L4, None, LocalBackend("native", [], print)) as running:
        baseline, _ = build_baseline(running)
        yield baseline, baseline.judge_rounds(L4.checks, lambda planned, _: [baseline.solution[c.id] for c in planned])


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@settings(max_examples=1000)
@given(st.sampled_from(L4.checks), st.data())
def test_judge_does_not_raise_on_forged_observation(baseline_session, check, data):
    baseline, verdicts = baseline_session
    holder = {"seen": copy_as_mutable(baseline.solution[check.id].observation)}
    parent, key = holder, "seen"
    while parent[key] and isinstance(parent[key], dict | list) and data.draw(st.integers(0, 5)):
        parent = parent[key]
        keys = [key for key in parent if key != "inputs"] if isinstance(parent, dict) else range(len(parent))
        key = data.draw(st.sampled_from(keys))
    parent[key] = data.draw(junk)
    verdict = baseline.judge(check, replace(baseline.solution[check.id], observation=holder["seen"]), verdicts)
    assert verdict.share == 1 or verdict.message


@pytest.mark.parametrize(
    "check", [check for check in L4.checks if check.name == "evaluate"], ids=lambda check: check.id
)
@pytest.mark.parametrize("claim", ["constant", "the labels"])
def test_forged_predictions_earn_no_points(baseline_session, check, claim):
    baseline, verdicts = baseline_session
    results = []
    for _, label in copy_as_mutable(baseline.solution[check.id].observation)["inputs"]:
        label = np.array(label)
        if claim == "constant":
            real, value = np.ones(len(label)), 0 if check.case == "ranking" else label.mean()
        else:
            real = 2.0 * label - 1 + np.linspace(0, 0.01, len(label))
            value = label.sum() * (1 - label).sum() if check.case == "ranking" else 1
        results.append({"value": float(value), "real": real})
    tries = [{"convention": convention, "results": results} for convention in ([], ["real"])]
    assert (
        baseline.judge(check, replace(baseline.solution[check.id], observation={"tries": tries}), verdicts).share == 0
    )


@pytest.mark.parametrize(("values", "blank"), [([0.5] * 5, True), ([math.nan] * 5, True), ([9, 8, 7, 6, 5], False)])
def test_constant_or_nan_loss_has_blank_signature(baseline_session, values, blank):
    baseline, verdicts = baseline_session
    check = next(check for check in L4.checks if check.id == "loss.svm")
    seen = copy_as_mutable(baseline.solution[check.id].observation)
    seen["tries"] = seen["tries"][:1]
    for result, value in zip(seen["tries"][0]["results"], values, strict=True):
        result["value"] = value
    verdict = baseline.judge(check, replace(baseline.solution[check.id], observation=seen), verdicts)
    assert verdict.share == 0
    assert verdict.blank == (blank and verdict.behaviour is not None)
    assert verdict.behaviour is not None or verdict.mistake == "broadcast"
