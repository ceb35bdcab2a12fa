"""Constructs the student's model as their own `__main__` block would."""

import ast
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from grader.lab import Probe, Recipe
from grader.lab.conventions import Words
from grader.lab.evaluation import Evaluation
from grader.lab.loss import Loss
from grader.lab.main_block import main_args
from grader.lab.models import built_anyway, ready
from grader.lab.real_model import RealModel
from grader.lab.tracing import replaced, syntax_tree

BATCH_SIZE = 128
RECIPE = Recipe(epochs=100, batch_size=BATCH_SIZE, rate=0.01, decay=0.005)
SETTINGS = {"epochs": RECIPE.epochs, "opt": "adam", "lr": RECIPE.rate, "weight_decay": RECIPE.decay}


def get_feature_count(probe: Probe) -> int:
    return int(probe.data["train"].shape[1])


def create_model(student: Any, probe: Probe) -> Any:
    """Return an initialised instance of the student's `ModelClass` for the model type `probe.case`."""
    args = main_args(student, model_type=probe.case, batch_size=BATCH_SIZE, **SETTINGS)
    return ready(student, student.ModelClass(args, get_feature_count(probe)), torch.randn(4, get_feature_count(probe)))


@contextmanager
def use_other_width(student: Any, probe: Probe, input_dim: int) -> Iterator[Any]:
    """Yield a model for `input_dim` features. What the program has read from its data set has that width too."""

    def widen(variables: dict[str, Any]) -> dict[str, Any]:
        widened: dict[str, Any] = {}
        for name, value in variables.items():
            if type(value) is int and value == get_feature_count(probe):
                widened[name] = input_dim
            elif isinstance(value, Tensor | np.ndarray) and value.shape[1:] == (get_feature_count(probe),):
                widened[name] = torch.zeros(len(value), input_dim)
            elif type(value).__name__ == "DataFrame" and value.shape[1] >= get_feature_count(probe):
                widened[name] = value.iloc[
                    :, [0] * (input_dim - get_feature_count(probe)) + list(range(value.shape[1]))
                ]
        return widened

    args = main_args(student, model_type=probe.case, batch_size=BATCH_SIZE, **SETTINGS)
    vars(args).update(widen(vars(args)))
    assignments = [node for node in syntax_tree(student.__file__).body if isinstance(node, ast.Assign)]
    constants = {ast.unparse(node.targets[0]) for node in assignments if isinstance(node.value, ast.Constant)}
    with replaced(student, **widen({name: value for name, value in vars(student).items() if name not in constants})):
        yield ready(student, student.ModelClass(args, input_dim), torch.randn(4, input_dim))


def wrap_loss(student: Any, probe: Probe, convention: Words) -> Loss:
    """Return a `Loss` for the student's `loss` method, on the real model if `convention` contains "real"."""
    model = (
        _create_real_model(student, probe, convention)
        if "real" in convention
        else _create_fallback_model(student, probe, BATCH_SIZE)
    )
    return Loss(model, "loss")


def wrap_evaluate(student: Any, probe: Probe, batch_size: int, form: Words, forward_runs: bool = True) -> Evaluation:
    """Return an `Evaluation` for the student's `evaluate`. It may use the real model only if `forward_runs`."""
    real_model_factory = (lambda: _create_real_model(student, probe, form)) if forward_runs else None
    return Evaluation(
        student.evaluate,
        _create_fallback_model(student, probe, batch_size),
        get_feature_count(probe),
        batch_size,
        real_model_factory,
    )


def _create_fallback_model(student: Any, probe: Probe, batch_size: int) -> Any:
    """Return an instance of the student's `ModelClass`, even if its constructor fails."""
    args = main_args(student, model_type=probe.case, batch_size=batch_size, **SETTINGS)
    return built_anyway(student.ModelClass, args, get_feature_count(probe), args=args)


def _create_real_model(student: Any, probe: Probe, form: Words) -> RealModel:
    """Return the student's model as a `RealModel`, with the conversion of its outputs to signed scores."""

    def to_signed_scores(outputs: Tensor) -> Tensor:
        if probe.case == "nll":
            scores = outputs if "logits" in form else outputs.logit()
            return scores.where(scores.abs() <= 13, torch.nan)  # beyond this, float32 may round a probability to 1
        return outputs - outputs.nanmedian() if probe.case == "ranking" else outputs

    return RealModel(
        create_model(student, probe),
        get_feature_count(probe),
        to_signed_scores,
        (0, 1) if probe.case == "nll" else (-3, 3),
    )
