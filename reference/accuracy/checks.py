"""Checks of the lab's two functions. Each check is insensitive to the mistakes that the others detect."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, RandomSampler

from grader.lab import Probe, Recipe, gradient, number, train
from grader.lab.pretend_gpu import CPU, GPU, gpu_faults
from grader.lab.scripted import Scripted

Observation = dict[str, Any]
# An argmax over the wrong axis crashes unless a batch has as many rows as there are classes.
SQUARE_BATCH_SIZE = 2


def build_scripted_model(probe: Probe, is_correct: Any) -> Scripted:
    """Return a model with examples. `is_correct[row][token]` is whether that token's logits favour the row's target."""
    rows, tokens = np.shape(is_correct)
    targets = probe.rng.integers(2, size=(rows, 1))
    favoured = np.eye(2)[np.where(is_correct, targets, 1 - targets)]
    logits = probe.rng.normal(size=(rows, tokens, 1)) + favoured * probe.rng.uniform(0.5, 3, (rows, tokens, 1))
    return Scripted(logits.round(1), targets[:, 0])


def build_uniform_token_model(probe: Probe, is_correct: Any) -> Scripted:
    """Return a model whose tokens agree within each row, so that reading the wrong token fails only `last_token`."""
    return build_scripted_model(probe, np.column_stack([is_correct] * 3))


def build_random_model(probe: Probe, row_count: int) -> Scripted:
    """Return a model with `row_count` examples, each predicted correctly with probability 0.5."""
    return build_uniform_token_model(probe, probe.rng.random(row_count) < 0.5)


def compute_accuracy(student: Any, loader: DataLoader[Any], model: Scripted, device: torch.device = CPU) -> float:
    """Return the student's accuracy for `model` on all batches of `loader`."""
    try:
        return number(student.calc_accuracy_loader(loader, model, device))
    except TypeError:  # failing on None deducts only from `num_batches.none`
        return number(student.calc_accuracy_loader(loader, model, device, len(loader)))


def ratio(student: Any, probe: Probe) -> Iterator[Observation]:
    for row_count in *[SQUARE_BATCH_SIZE] * 16, 7, 20:
        model = build_random_model(probe, row_count)
        try:
            result: float | str = compute_accuracy(student, model.loader(row_count), model)
        except (RuntimeError, ValueError):
            if row_count == SQUARE_BATCH_SIZE:
                raise
            result = "an error"  # the two-row cases can still identify the mistake
        yield {"input": model.shown(), "accuracy": result}


def last_token(student: Any, probe: Probe) -> Iterator[Observation]:
    for token_count in 4, 7:
        models_by_position = [
            build_scripted_model(probe, [np.arange(token_count) == position] * 8) for position in range(token_count)
        ]
        read_positions = [
            position
            for position, model in enumerate(models_by_position)
            if compute_accuracy(student, model.loader(8), model) > 0
        ]
        yield {"input": {"tokens": token_count}, "predictions from positions": read_positions}


def totals(student: Any, probe: Probe) -> Iterator[Observation]:
    for sizes, counts in ([5, 5, 3], [5, 3, 1]), ([8, 8, 8, 8, 2], [1, 6, 0, 4, 2]):
        model = build_uniform_token_model(probe, _build_prefix_mask(sizes, counts))
        inputs = {"batch sizes": sizes, "right predictions": counts}
        yield {"input": inputs, "accuracy": compute_accuracy(student, model.loader(sizes[0]), model)}


def num_batches(student: Any, probe: Probe) -> Iterator[Observation]:
    """Compare with the student's own results on shorter loaders, so that the averaging over batches is irrelevant."""
    batch_size = 13
    batch_count = 12 if probe.case == "none" else 6  # 12, since the handout's example stops at 10
    model = build_uniform_token_model(probe, _build_prefix_mask([batch_size] * batch_count, range(2, batch_count + 2)))
    prefix_accuracies = {
        count: compute_accuracy(student, model.loader(batch_size, count * batch_size), model)
        for count in range(1, batch_count + 1)
    }
    calls: dict[str, list[list[int | None]]] = {"none": [[], [None]], "fewer": [[2], [5]], "more": [[6], [7], [100]]}
    for arguments in calls[probe.case]:
        result = number(student.calc_accuracy_loader(model.loader(batch_size), model, CPU, *arguments))
        matching_counts = [
            count for count in prefix_accuracies if math.isclose(prefix_accuracies[count], result, rel_tol=1e-4)
        ]
        yield {
            "input": {"batches": batch_count, "num_batches": arguments[0] if arguments else "left out"},
            "the result of": f"the first {matching_counts[0]}" if matching_counts else f"none of them ({result:.3f})",
        }


def eval_mode(student: Any, probe: Probe) -> Observation:
    model = build_random_model(probe, 3 * SQUARE_BATCH_SIZE)
    compute_accuracy(student, model.loader(SQUARE_BATCH_SIZE), model)
    return {"dropout": "on" if model.dropped else "off"}


def no_grad(student: Any, probe: Probe) -> Observation:
    model = build_random_model(probe, 3 * SQUARE_BATCH_SIZE)
    compute_accuracy(student, model.loader(SQUARE_BATCH_SIZE), model)
    return {"gradients while measuring": model.tracked, "gradients afterwards": model(model.inputs).requires_grad}


def device(student: Any, probe: Probe) -> Observation:
    model = build_random_model(probe, 3 * SQUARE_BATCH_SIZE)
    faults = gpu_faults(model, lambda: compute_accuracy(student, model.loader(SQUARE_BATCH_SIZE), model, GPU))
    return {"input": "a model on a GPU", "faults": faults}


def seed(student: Any, probe: Probe) -> Observation:
    model = build_random_model(probe, 200)
    results = set()
    for _ in range(10):
        torch.manual_seed(123)
        loader = model.loader(SQUARE_BATCH_SIZE, sampler=RandomSampler(range(200), num_samples=24))
        results.add(round(compute_accuracy(student, loader, model), 4))
    return {"input": "ten calls on shuffled rows", "results": "the same" if len(results) == 1 else "that differ"}


def loss(student: Any, probe: Probe) -> Iterator[Observation]:
    for shape in (2, 3), (5, 4), (16, 7):
        model = build_scripted_model(probe, probe.rng.random(shape) < 0.5)
        result = student.calc_loss_batch(model.inputs.clone(), model.targets.clone(), model, CPU)
        yield {"input": model.shown(), "loss": number(result), "gradient": gradient(result, model.logits)}


def loss_device(student: Any, probe: Probe) -> Observation:
    model = build_random_model(probe, 5)
    faults = gpu_faults(model, lambda: student.calc_loss_batch(model.inputs, model.targets, model, GPU))
    return {"input": "a model on a GPU", "faults": faults}


def training(student: Any, probe: Probe) -> list[Tensor]:
    """Return predictions for the held-out rows before and after training. Only the student's loss function is used."""
    tokens, labels, held_out = (torch.tensor(probe.data[name]) for name in ("tokens", "labels", "held_out"))
    model = Classifier(int(max(tokens.max(), held_out.max())) + 1)
    before = model.predict(held_out)

    def compute_batch_loss(inputs: Tensor, targets: Tensor) -> Any:
        return student.calc_loss_batch(inputs, targets, model, CPU)

    train(model, compute_batch_loss, tokens, labels, Recipe(epochs=3, batch_size=64, rate=0.05), probe)
    return [before, model.predict(held_out)]


class Classifier(nn.Module):
    """The starter's `TokenClassifier`, which the student may have changed."""

    def __init__(self, vocabulary: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocabulary, 16)
        self.head = nn.Sequential(nn.Dropout(0.1), nn.Linear(16, 2))

    def forward(self, tokens: Tensor) -> Any:
        return self.head(self.embedding(tokens).cumsum(dim=1) / tokens.shape[1])

    def predict(self, tokens: Tensor) -> Any:
        return self.eval()(tokens)[:, -1].argmax(dim=1)


def _build_prefix_mask(sizes: Sequence[int], counts: Sequence[int]) -> list[bool]:
    """Return a mask that is true for the first `counts[i]` rows of each batch of `sizes[i]` rows."""
    return [row < count for size, count in zip(sizes, counts, strict=True) for row in range(size)]
