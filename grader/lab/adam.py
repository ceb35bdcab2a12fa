"""`loss.backward()` and `torch.optim.Adam`, implemented by calling their kernels directly.

For a small model, their Python wrappers take as long as the arithmetic. Tests compare this with the stock loop.
"""

from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from grader.lab.probe import number

_backward = torch.autograd.Variable._execution_engine.run_backward
_set_grad_enabled = torch._C._set_grad_enabled
_BETA1, _BETA2, _EPSILON = 0.9, 0.999, 1e-8
_DEFAULTS: dict[str, Any] = {"beta1": _BETA1, "beta2": _BETA2, "eps": _EPSILON, "amsgrad": False, "maximize": False}
_FUSED_DTYPES = torch.float32, torch.float64


class MissingGradientError(RuntimeError):
    """The loss does not require a gradient."""


class _ParameterState:
    """Adam's moment estimates and step count for one parameter. The estimates are contiguous."""

    def __init__(self, parameter: Tensor) -> None:
        self.mean = torch.zeros_like(parameter, memory_format=torch.contiguous_format)
        self.square = torch.zeros_like(self.mean)
        self.fused_dtype = parameter.dtype if parameter.dtype in _FUSED_DTYPES else None
        count = np.zeros(1, np.float32)
        self.step_tensor = torch.from_numpy(count)
        self.step_count: Any = count.data  # writing to this view is the fastest way to change `step_tensor`


class Adam:
    """The Adam optimiser for the parameters of `model`, with learning rate `rate` and weight decay `decay`."""

    def __init__(self, model: Any, rate: float, decay: float = 0) -> None:
        self._learning_rate = rate
        self._weight_decay = decay
        self._update_fused = partial(torch._fused_adam_, lr=rate, weight_decay=decay, **_DEFAULTS)
        self._parameters = list(model.parameters())
        if not any(parameter.requires_grad for parameter in self._parameters):
            raise ValueError("the model has no parameters to train")
        self._states: dict[int, _ParameterState] = {}

    def step(self, loss: Any) -> float:
        """Run the backward pass and one update, clear the gradients, and return the value of `loss`.

        If `loss` has no gradient, return 0.0 without an update if it is zero, or else raise MissingGradientError.
        """
        if not (isinstance(loss, Tensor) and loss.requires_grad):
            if number(loss) == 0:  # for example, an empty sum over misordered pairs
                return 0.0
            raise MissingGradientError("the loss has no gradient, so `backward` cannot run")
        value: float = loss.item()
        _backward((loss,), _get_unit_gradient(loss.ndim), False, False, (), True, True)
        _set_grad_enabled(False)
        try:
            self._update_parameters()
        finally:
            _set_grad_enabled(True)
        return value

    def _update_parameters(self) -> None:
        """Update each parameter that has a gradient, and clear the gradient."""
        fused_arguments = []
        for index, parameter in enumerate(self._parameters):
            gradient = parameter.grad
            if gradient is None:  # frozen, or a layer for another model type
                continue
            parameter.grad = None
            if gradient.is_sparse:
                raise RuntimeError("Adam does not support sparse gradients")
            state = self._states.get(index)
            if state is None:
                state = self._states[index] = _ParameterState(parameter)
            state.step_count[0] += 1
            # The fused kernel ignores strides, and reads all four tensors as flat arrays of one dtype.
            is_dense = parameter.is_contiguous() and gradient.is_contiguous()
            if is_dense and parameter.dtype is gradient.dtype is state.fused_dtype:
                fused_arguments.append((parameter, gradient, state.mean, state.square, state.step_tensor))
            else:
                self._update_unfused(parameter, gradient, state)
        if fused_arguments:
            parameters, gradients, means, squares, step_tensors = zip(*fused_arguments, strict=True)
            self._update_fused(parameters, gradients, means, squares, (), step_tensors)

    def _update_unfused(self, parameter: Tensor, gradient: Tensor, state: _ParameterState) -> None:
        """Apply the operations of `torch.optim.Adam(foreach=False)`, which accept any strides and dtype."""
        tensors = [parameter, gradient.add(parameter, alpha=self._weight_decay), state.mean, state.square]
        if parameter.is_complex():
            tensors = [torch.view_as_real(tensor) for tensor in tensors]
        parameter, gradient, mean, square = tensors
        step_count = state.step_count[0]
        mean.lerp_(gradient, 1 - _BETA1)
        square.mul_(_BETA2).addcmul_(gradient, gradient, value=1 - _BETA2)
        denominator = (square.sqrt() / (1 - _BETA2**step_count) ** 0.5).add_(_EPSILON)
        parameter.addcdiv_(mean, denominator, value=-self._learning_rate / (1 - _BETA1**step_count))


@cache
def _get_unit_gradient(dimension_count: int) -> tuple[Tensor]:
    """Return the initial gradient for the backward pass of a one-element loss with `dimension_count` dimensions."""
    return (torch.ones([1] * dimension_count),)
