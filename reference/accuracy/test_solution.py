"""Holds the solution to naive loops and to scikit-learn, and the task to what the handout promises."""

import math

import numpy as np
import pytest
import torch
from assignment import TokenClassifier, calc_accuracy_loader, calc_loss_batch, train
from data import VOCABULARY_SIZE, make
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import accuracy_score, log_loss
from torch.utils.data import DataLoader, TensorDataset

CPU = torch.device("cpu")
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=40)


@st.composite
def examples(draw):
    """A model in evaluation mode, inputs, targets, and the last token's logits of each row, computed alone."""
    torch.manual_seed(draw(st.integers(0, 1000)))
    rows, tokens = draw(st.integers(1, 30)), draw(st.integers(1, 6))
    model, inputs, targets = TokenClassifier(9).eval(), torch.randint(9, (rows, tokens)), torch.randint(2, (rows,))
    return model, inputs, targets, [model(row[None]).tolist()[0][tokens - 1] for row in inputs]


@seeded
@given(examples(), st.integers(1, 8), st.none() | st.integers(1, 12))
def test_the_accuracy_is_that_of_the_rows_in_the_first_batches(example, batch_size, num_batches):
    model, inputs, targets, logits = example
    rows = num_batches and num_batches * batch_size
    expected = accuracy_score(targets[:rows], [int(spam > other) for other, spam in logits[:rows]])
    loader = DataLoader(TensorDataset(inputs, targets), batch_size)
    assert calc_accuracy_loader(loader, model.train(), CPU, num_batches) == pytest.approx(expected)


@seeded
@given(examples())
def test_the_loss_is_the_log_loss_of_the_last_token(example):
    model, inputs, targets, logits = example
    spam_chances = [math.exp(spam) / (math.exp(other) + math.exp(spam)) for other, spam in logits]
    expected = log_loss(targets, spam_chances, labels=[0, 1])
    assert calc_loss_batch(inputs, targets, model, CPU).item() == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("seed", [0, 1, 123])
def test_the_classifier_starts_near_chance_and_ends_well_above_it(seed):
    rows = torch.from_numpy(make(np.random.default_rng(seed)).rows)
    training, held_out = (DataLoader(TensorDataset(part[:, :-1], part[:, -1]), 64) for part in rows.split(1100))
    torch.manual_seed(seed)
    model = TokenClassifier(VOCABULARY_SIZE)
    assert 0.4 < calc_accuracy_loader(held_out, model, CPU) < 0.6
    train(training, model, CPU)
    assert calc_accuracy_loader(held_out, model, CPU) > 0.9
