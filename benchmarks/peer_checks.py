"""Lab 4, tested with pytest alone. It runs in a directory with a student's file, the solution and the data."""

import ast
import importlib
import inspect
import textwrap
import timeit
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, TensorDataset

student = importlib.import_module("assignment")
solution = importlib.import_module("solution")
pytestmark = [pytest.mark.parametrize("kind", ["nll", "svm", "ranking"]), pytest.mark.timeout(5)]


@cache
def load_data() -> dict[str, torch.Tensor]:
    return {name: torch.from_numpy(array) for name, array in np.load(Path(__file__).with_name("data.npz")).items()}


def create_model(module: Any, kind: str) -> Any:
    torch.manual_seed(0)
    args = SimpleNamespace(model_type=kind, batch_size=128, epochs=100, opt="adam", lr=0.01, weight_decay=0.005)
    return module.ModelClass(args, 80)


def compute_loss(module: Any, kind: str) -> Any:
    model = create_model(module, kind)
    return model.loss(model(load_data()["train"][:128]), load_data()["train_labels"][:128])


def compute_score(module: Any, kind: str, batch_size: int) -> float:
    loader = DataLoader(TensorDataset(load_data()["validation"], load_data()["validation_labels"]), batch_size)
    return float(module.evaluate(loader, create_model(module, kind)))


def test_forward(kind: str) -> None:
    torch.testing.assert_close(
        *(create_model(module, kind)(load_data()["validation"]) for module in (student, solution))
    )


def test_loss(kind: str) -> None:
    expected = compute_loss(solution, kind).item()
    assert compute_loss(student, kind).item() in map(
        pytest.approx, [expected, 128 * expected] if kind == "svm" else [expected]
    )


def test_vectorised(kind: str) -> None:
    tree = ast.parse(textwrap.dedent(inspect.getsource(student.ModelClass.loss)))
    assert not any(isinstance(node, ast.For | ast.While | ast.comprehension) for node in ast.walk(tree))


def test_evaluate(kind: str) -> None:
    assert compute_score(student, kind, 300) == pytest.approx(compute_score(solution, kind, 300))


def test_batches(kind: str) -> None:
    assert compute_score(student, kind, 128) == pytest.approx(compute_score(solution, kind, 128))


@pytest.mark.timeout(30)
def test_training(kind: str) -> None:
    model = create_model(student, kind)
    arrays = (load_data()[name] for name in ("train", "train_labels", "validation", "validation_labels"))
    student.train(model.args, *arrays, model)
    predictions = model(load_data()["validation"]).reshape(-1)
    labels = load_data()["validation_labels"]
    assert (predictions[labels == 1, None] > predictions[labels == 0]).float().mean() > 0.7


def test_speed(kind: str) -> None:
    def measure_seconds(module: Any) -> float:
        return timeit.timeit(lambda: (compute_loss(module, kind), compute_score(module, kind, 128)), number=1)

    assert measure_seconds(student) < 20 * measure_seconds(solution)
