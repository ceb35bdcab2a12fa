"""Observe the raw outputs, under many weights, of any model that returns one number per row."""

from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor

from grader.lab.cost import fastest
from grader.lab.models import INCREASING_WEIGHT_STDS, TYPICAL_WEIGHT_STDS, for_model, redraw

_ROW_COUNT = 16
_DUPLICATE_ROW_COUNT = 4
_TIMED_ROW_COUNT = 128


def survey(model: Any, width: int, rng: np.random.Generator, past: tuple[float, float] = (-2, 2)) -> dict[str, Any]:
    """Return the observation for `judge_survey`. The weights grow until the outputs exceed both ends of `past`.

    Overwrites the weights of `model`, and does not restore them.
    """
    data = for_model(model, rng.standard_normal((_ROW_COUNT, width)))
    # Duplicate rows differ under dropout, but not under layers that are recreated on each call.
    data[-_DUPLICATE_ROW_COUNT:] = data[:_DUPLICATE_ROW_COUNT]
    output = model(data.clone())
    if not isinstance(output, Tensor):
        return {"rows": _ROW_COUNT, "returned": "None" if output is None else f"a {type(output).__name__}"}
    observation = {"rows": _ROW_COUNT, "twins": _DUPLICATE_ROW_COUNT, "shape": output.shape}
    if output.numel() != _ROW_COUNT:
        return observation

    batch = for_model(model, torch.randn(_TIMED_ROW_COUNT, width))
    used_parameters = _find_used_parameters(output)
    observation |= {
        "double": output.dtype == torch.float64,
        "initial": _to_flat_array(output),
        "new_weights": len(_find_used_parameters(model(data.clone())) - used_parameters),
        "seconds": fastest(lambda: lambda: model(batch)),
        "linear": _probe_linear_layer(
            model, [parameter for parameter in model.parameters() if parameter in used_parameters], data, rng
        ),
    }
    first_outputs = []
    second_outputs = []
    max_gradient = 0.0
    for weight_std in TYPICAL_WEIGHT_STDS:
        redraw(model, weight_std)
        output = model(data.clone())
        first_outputs.append(_to_flat_array(output))
        max_gradient = max_gradient or _compute_max_gradient(model, output)
        second_outputs.append(_to_flat_array(model(data.clone())))
    return observation | {
        "ordinary": first_outputs,
        "again": second_outputs,
        "gradient": max_gradient,
        "wide": _sample_with_increasing_weights(model, data, *past),
    }


def _sample_with_increasing_weights(model: Any, data: Tensor, low: float, high: float) -> list[Any]:
    """Return the outputs on `data` under increasing weights, until some are below `low` and some above `high`.

    Overwrites the weights of `model`. A draw for which it raises an exception is omitted.
    """
    outputs: list[Any] = []
    for weight_std in INCREASING_WEIGHT_STDS:
        redraw(model, weight_std)
        with suppress(Exception), torch.no_grad():  # correct code may raise on overflow
            outputs.append(_to_flat_array(model(data.clone()).reshape(_ROW_COUNT)))
        if (np.array(outputs) < low).any() and (np.array(outputs) > high).any():
            break
    return outputs


def _find_used_parameters(output: Tensor) -> set[Tensor]:
    """Return the parameters in the autograd graph of `output`. A model may have layers that it does not use."""
    stack: list[Any] = [output.grad_fn]
    visited = set()
    while stack:
        if (node := stack.pop()) is not None and node not in visited:
            visited.add(node)
            stack += [input_node for input_node, _ in node.next_functions]
    return {node.variable for node in visited if isinstance(getattr(node, "variable", None), torch.nn.Parameter)}


def _compute_max_gradient(model: Any, output: Tensor) -> float:
    """Return the largest absolute gradient of a random projection of `output` with respect to any parameter."""
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    if not (weights and output.requires_grad):
        return 0.0
    # Not the plain sum, which is constant for centred scores.
    gradients = torch.autograd.grad((output * torch.rand_like(output)).sum(), weights, allow_unused=True)
    return max(
        (float(gradient.nan_to_num().abs().max()) for gradient in gradients if gradient is not None), default=0.0
    )


def _probe_linear_layer(model: Any, parameters: list[Tensor], data: Tensor, rng: np.random.Generator) -> list[Any]:
    """Give a single linear layer seeded weights and a zero bias, and return two lists of outputs; otherwise [].

    The first list is for `data`, and the second for its first rows plus noise that is orthogonal to the weights.
    """
    parameters = sorted(parameters, key=lambda weight: -weight.numel())
    if [weight.numel() for weight in parameters] not in ([data.shape[1]], [data.shape[1], 1]):
        return []
    weights = torch.from_numpy(rng.normal(0, TYPICAL_WEIGHT_STDS[0], data.shape[1]))
    orthogonal_noise = torch.from_numpy(rng.standard_normal(data.shape))
    orthogonal_noise -= torch.outer(orthogonal_noise @ weights / (weights @ weights), weights)
    with torch.no_grad():
        parameters[0].copy_(weights.reshape(parameters[0].shape))
        for bias in parameters[1:]:
            bias.zero_()
        return [
            _to_flat_array(model(for_model(model, rows)))
            for rows in (data, (data + orthogonal_noise)[: _ROW_COUNT // 2])
        ]


def _to_flat_array(output: Tensor) -> Any:
    """Return a flattened float64 NumPy copy of `output`."""
    return output.detach().double().reshape(-1).numpy().copy()
