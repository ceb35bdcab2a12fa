"""The toolkit's training loop. tests/l4/test_trainer.py compares it with a stock loop."""

import math

import numpy as np
import pytest
import torch

from grader.judging.verdict import passed
from grader.lab import Probe, Recipe, train
from grader.lab.checkpoint import Checkpoint
from grader.lab.judges.held_out import Trained, with_curves

DATA, LABELS = torch.linspace(-1, 1, 128).view(64, 2), torch.arange(64.0) % 2


def train_model(score=None, nan_step=None, **settings):
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.BatchNorm1d(2), torch.nn.Dropout(), torch.nn.Linear(2, 1))
    steps = iter(range(1000))

    def loss(x, y):
        return (model(x)[:, 0] - y).square().mean() * (math.nan if next(steps) == nan_step else 1)

    recipe = Recipe(**{"epochs": 12, "batch_size": 32, "rate": 0.1, **settings})
    probe = Probe("", np.random.default_rng(0), {}, 1000)
    observation = train(model, loss, DATA, LABELS, recipe, probe, score and (lambda: score(model)))
    return observation, [values.tolist() for values in model.state_dict().values()]


def test_scoring_does_not_affect_training():
    observation, state = train_model(lambda model: model(DATA + 5).sum())
    assert [epoch for epoch, _ in observation["scores"]] == [1, 2, 4, 8, 12]
    assert state == train_model()[1]


def test_nan_loss_restores_last_finite_epoch():
    observation, state = train_model(nan_step=6)
    assert observation["diverged"] and len(observation["losses"]) == 2
    assert all(np.isfinite(values).all() for values in state)


def test_work_budget_reduces_epoch_count():
    observation, _ = train_model(work_for_steps=1e-6)
    assert (len(observation["losses"]), observation["epochs"]) == (2, 12)


def test_score_curve_interpolates_between_epochs():
    observation = Trained([], 5, [1.0] * 5, [(1, 0.0), (5, 4.0)], False, 1)
    assert with_curves(passed(), observation, observation).curves[1].student == [0, 1, 2, 3, 4]


def test_reassigned_parameter_data_is_restored():
    def rescale(model):
        model[2].weight.data = 2 * model[2].weight.data
        return 0

    observation, state = train_model(rescale)
    assert observation["score_changed_parameters"]
    assert state == train_model()[1]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_checkpoint_restores_scripted_module():
    model = torch.jit.script(torch.nn.Linear(2, 1))
    expected = model.weight.tolist()
    checkpoint = Checkpoint(model)
    assert not checkpoint.have_parameters_changed()
    model.weight.data += 1
    checkpoint.restore()
    assert model.weight.tolist() == expected
