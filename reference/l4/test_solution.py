"""The solution, held to the handout's formulas as naive loops, and to torch's and scikit-learn's own functions."""

import math

import pytest
import torch
from assignment import ModelClass, evaluate, objectview
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=40)
scores = st.integers(-24, 24).map(lambda eighths: eighths / 8)  # exact, and with ties, 0 and the hinge's kinks
rows = st.lists(st.tuples(scores, st.integers(0, 1)), max_size=30).map(lambda more: [(0.0, 1), (0.0, 0), *more])
near_the_threshold = rows.map(lambda some: [*some, (0.0, 1), (0.004, 1), (-0.004, 0)])


def close(value):
    return pytest.approx(float(value), rel=1e-9, abs=1e-9)


def sigmoid(score):
    return 1 / (1 + math.exp(-score))


def passing_on(model_type):
    """A model whose score is its one feature."""
    model = ModelClass(objectview({"model_type": model_type}), 1).double()
    torch.nn.init.ones_(model.linear.weight)
    torch.nn.init.zeros_(model.linear.bias)
    return model


def tensors(rows):
    return torch.tensor([[score] for score, _ in rows], dtype=torch.float64), torch.tensor([label for _, label in rows])


def loss(model_type, rows):
    model, (data, label) = passing_on(model_type), tensors(rows)
    return model.loss(model(data), label).item()


def score(model_type, rows, batch_size):
    return evaluate(DataLoader(TensorDataset(*tensors(rows)), batch_size), passing_on(model_type))


def pairs(rows):
    return [(p, n) for p, label in rows if label == 1 for n, other in rows if other == 0]


@pytest.mark.parametrize("model_type", ["nll", "svm", "ranking"])
def test_forward_is_the_weighted_sum_with_a_sigmoid_for_nll(model_type):
    torch.manual_seed(0)
    model, data = ModelClass(objectview({"model_type": model_type}), 5).double(), torch.randn(7, 5).double()
    [weights], [bias] = model.linear.weight.tolist(), model.linear.bias.tolist()
    sums = [sum(w * x for w, x in zip(weights, row, strict=True)) + bias for row in data.tolist()]
    assert model(data).tolist() == [[close(sigmoid(each) if model_type == "nll" else each)] for each in sums]


@seeded
@given(rows)
def test_the_nll_is_the_handouts_and_the_libraries(rows):
    data, label = tensors(rows)
    naive = -sum(math.log(sigmoid(s) if t == 1 else 1 - sigmoid(s)) for s, t in rows) / len(rows)
    assert loss("nll", rows) == close(naive)
    assert loss("nll", rows) == close(functional.binary_cross_entropy_with_logits(data[:, 0], label.double()))
    assert loss("nll", rows) == close(metrics.log_loss(label, data[:, 0].sigmoid()))


@seeded
@given(rows)
def test_the_hinge_loss_is_the_handouts_and_the_libraries(rows):
    data, label = tensors(rows)
    assert loss("svm", rows) == close(sum(max(0, 1 - (s if t == 1 else -s)) for s, t in rows) / len(rows))
    assert loss("svm", rows) == close(metrics.hinge_loss(label.numpy(), data[:, 0].numpy()))


@seeded
@given(rows)
def test_the_ranking_loss_is_the_handouts_and_the_libraries(rows):
    positive, negative = torch.tensor(pairs(rows), dtype=torch.float64).T
    library = functional.margin_ranking_loss(positive, negative, torch.ones_like(positive), reduction="sum")
    assert loss("ranking", rows) == close(sum(max(0, n - p) for p, n in pairs(rows)))
    assert loss("ranking", rows) == close(library)


@seeded
@given(near_the_threshold, st.integers(1, 40))
def test_accuracy_is_over_all_rows_whatever_the_batch_size(rows, batch_size):
    labels = [label for _, label in rows]
    assert score("nll", rows, batch_size) == close(metrics.accuracy_score(labels, [sigmoid(s) > 0.5 for s, _ in rows]))
    assert score("svm", rows, batch_size) == close(metrics.accuracy_score(labels, [s >= 0 for s, _ in rows]))


@seeded
@given(near_the_threshold)
def test_the_ranking_score_counts_the_pairs_in_order(rows):
    area = metrics.roc_auc_score([label for _, label in rows], [s for s, _ in rows])
    assert score("ranking", rows, len(rows)) == sum(p > n for p, n in pairs(rows))
    assert score("ranking", rows, len(rows)) == close(area * len(pairs(rows)) - sum(p == n for p, n in pairs(rows)) / 2)
