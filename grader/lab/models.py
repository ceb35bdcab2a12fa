"""Build and call a student's model, independently of its layers and dtype."""

import ast
import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from grader.lab.tracing import syntax_tree

# Standard deviations for reinitialising weights. The increasing ones drive any unbounded output to extreme values.
TYPICAL_WEIGHT_STDS = [0.15] * 8
INCREASING_WEIGHT_STDS = np.geomspace(0.5, 500, 40).tolist()


def ready(student: Any, model: Any, rows: Tensor) -> Any:
    """Return `model` in eval mode after one call on `rows`, which initialises its lazy layers.

    After a RuntimeError, if the file of `student` mentions `set_default_`, convert `model` to float64 and retry.
    """
    model.eval()
    try:
        model(for_model(model, rows))
    except RuntimeError:
        if "set_default_" not in ast.dump(syntax_tree(student.__file__)):
            raise
        model.double()(rows.double())  # each check starts from float32, whatever the file's top level chose
    return model


def built_anyway(model_class: Any, *arguments: Any, **attributes: Any) -> Any:
    """Return `model_class(*arguments)`, even if `__init__` raises. In that case, set `attributes` on it instead.

    This is for checks that must not lose marks for an error in the layers.
    """
    model = model_class.__new__(model_class)
    try:
        model.__init__(*arguments)
    except (Exception, SystemExit):
        if not hasattr(model, "_modules"):
            torch.nn.Module.__init__(model)
        for name, value in attributes.items():
            setattr(model, name, value)
    return model


def for_model(model: Any, data: Any) -> Tensor:
    """Return a tensor copy of `data`. Floats get the precision of the largest parameter of `model`."""
    tensor = torch.as_tensor(data)
    if not tensor.is_floating_point():
        return tensor.clone()
    largest_parameter = max(model.parameters(), key=_count_elements, default=None)
    is_double = largest_parameter is not None and largest_parameter.dtype == torch.float64
    return tensor.to(torch.float64 if is_double else torch.float32, copy=True)


def _count_elements(parameter: Tensor) -> float:
    """Return the size of `parameter`. That of a lazy layer is unknown, and it counts as the largest."""
    return math.inf if torch.nn.parameter.is_lazy(parameter) else parameter.numel()


def predict(model: Any, data: Any) -> Tensor:
    """Switch `model` to eval mode, and return its outputs on `data`, cast by `for_model`, without gradients."""
    model.eval()
    with torch.no_grad():
        outputs: Tensor = model(for_model(model, data))
    return outputs


def redraw(model: Any, spread: float) -> None:
    """Reinitialise every weight of `model` from a normal distribution with standard deviation `spread`."""
    with torch.no_grad():
        for weight in model.parameters():
            if weight.is_floating_point():
                weight.normal_(0, spread)
