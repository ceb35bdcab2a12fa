"""Observing `training`: the starter's `train`, then raw predictions for the held-out rows."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.utils.data import TensorDataset

from grader.lab import Probe, predict, train
from grader.lab.conventions import Words, as_label
from grader.lab.loaders import SlicingLoader
from grader.lab.models import for_model
from grader.lab.tracing import silence
from grader.lab.trainer import GradientsDisabledError, without_short_batch

from .early_stopping import MIN_EPOCHS, StoppingRule, compute_ordered_fraction
from .models import BATCH_SIZE, RECIPE, create_model
from .monitor import LEARNED_THRESHOLD


def training(
    student: Any,
    probe: Probe,
    epochs: int = RECIPE.epochs,
    loss: Words = (),
    evaluate: Words = (),
    sound: bool = False,
    may_stop_early: bool = False,
) -> dict[str, Any]:
    """Train the student's model, and return the training record with predictions for the held-out rows.

    `sound` means that `forward` and `loss` are correct, so the handout's loss may be the cause of a failure. With
    `may_stop_early`, training ends once `StoppingRule` is satisfied. The solution trains for all `epochs`.
    """
    model = create_model(student, probe)
    recipe = replace(RECIPE, epochs=epochs)
    validation = SlicingLoader(TensorDataset(*_load_split(model, probe, "validation", evaluate)), BATCH_SIZE)
    data, labels = _load_split(model, probe, "train", loss)
    try:
        observation = train(
            model,
            lambda x, y: model.loss(model(x), y),
            data,
            labels,
            recipe,
            probe,
            lambda: student.evaluate(validation, model),
            _build_stop_condition(model, probe) if may_stop_early else None,
        )
    except GradientsDisabledError:
        torch.set_grad_enabled(True)
        return {"aborted_by_evaluate": True}
    observation["predictions"] = predict(model, probe.data["held_out"]).reshape(-1)
    if observation["stopped_early"]:
        return observation
    if sound and (
        observation["diverged"]
        or (probe.case == "ranking" and _compute_validation_score(model, probe) < LEARNED_THRESHOLD)
    ):
        with suppress(Exception), silence():
            control_model = create_model(student, probe)
            remaining_probe = replace(probe, cpu=probe.cpu - observation["seconds"])
            data, labels = _load_split(control_model, probe, "train", ())
            train(
                control_model,
                lambda x, y: _compute_safe_loss(probe.case, control_model(x).reshape(-1), y),
                data,
                labels,
                recipe,
                remaining_probe,
            )
            observation["under_safe_loss"] = predict(control_model, probe.data["held_out"]).reshape(-1)
    return observation


def _build_stop_condition(model: Any, probe: Probe) -> Callable[[int], bool]:
    """Return the `should_stop` of `train`, which applies the stopping rule every MIN_EPOCHS epochs."""
    rule = StoppingRule(probe.case, probe.data)

    def should_stop(epoch: int) -> bool:
        if epoch % MIN_EPOCHS == 0:
            with suppress(Exception):  # the final prediction reports any error of the model
                return rule.has_learned(_predict_validation(model, probe))
        return False

    return should_stop


def _predict_validation(model: Any, probe: Probe) -> Any:
    return predict(model, probe.data["validation"]).reshape(-1).double().numpy()


def _load_split(model: Any, probe: Probe, name: str, convention: Words) -> tuple[Tensor, Tensor]:
    """Return the features and labels of the split `name`, converted for `model` and the label `convention`."""
    data = for_model(model, probe.data[name])
    labels = as_label(probe.data[f"{name}_labels"], convention)
    return without_short_batch(data, BATCH_SIZE), without_short_batch(labels, BATCH_SIZE)


def _compute_validation_score(model: Any, probe: Probe) -> float:
    return compute_ordered_fraction(_predict_validation(model, probe), probe.data["validation_labels"])


def _compute_safe_loss(case: str, pred: Tensor, label: Tensor) -> Tensor:
    """Return a binary cross-entropy that neither diverges nor collapses, for the control model."""
    if case == "nll":
        return functional.binary_cross_entropy(pred, label.to(pred.dtype))
    return functional.binary_cross_entropy_with_logits(pred - pred.mean(), label.to(pred.dtype))
