"""The fast training loop against the starter's own."""

import numpy as np
import pytest
import torch

from grader.lab import Probe
from grader.runner import lab_modules
from reference.l4 import assignment
from reference.l4.checks import trainer
from tests.support.cli_harness import L4

with lab_modules.load_lab_modules(L4) as loaded:
    DATA = loaded.build_dataset(None).public
TENSORS = {name: torch.from_numpy(array) for name, array in DATA.items()}


class Deep(assignment.ModelClass):
    def __init__(self, args, input_dim):
        super().__init__(args, input_dim)
        self.unused = torch.nn.Linear(3, 3)
        self.linear = torch.nn.Sequential(torch.nn.Linear(input_dim, 8), torch.nn.Tanh(), torch.nn.Linear(8, 1))


@pytest.mark.parametrize("model_class", [assignment.ModelClass, Deep])
@pytest.mark.parametrize("model_type", ["nll", "svm", "ranking"])
def test_training_matches_starter_loop_on_same_batches(monkeypatch, model_type, model_class):
    monkeypatch.setattr(assignment, "ModelClass", model_class)
    torch.manual_seed(0)
    fast = trainer.training(assignment, Probe(model_type, np.random.default_rng(0), DATA, 1000), epochs=2)

    orders = np.random.default_rng(0)
    monkeypatch.setattr(torch.utils.data.RandomSampler, "__iter__", lambda _: iter(orders.permutation(1400).tolist()))
    torch.manual_seed(0)
    args = assignment.args
    args.epochs, model = 2, model_class(args, 80)
    parts = (TENSORS[name] for name in ("train", "train_labels", "validation", "validation_labels"))
    scores, losses = assignment.train(args, *parts, model)

    assert fast["losses"] == pytest.approx(losses, rel=1e-3)
    assert dict(fast["scores"]) == pytest.approx(dict(enumerate(scores, 1)), rel=5e-3)
    # The ranking loss does not depend on the last bias, so Adam moves that by rounding errors alone.
    predictions = model(TENSORS["held_out"]).detach().reshape(-1)
    centred = (scores - scores.mean() * (model_type == "ranking") for scores in (fast["predictions"], predictions))
    torch.testing.assert_close(*centred, rtol=0, atol=1e-3)
