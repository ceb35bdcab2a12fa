"""Simulate a GPU on the CPU, to detect device errors."""

import re
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map

from grader.lab.tracing import replaced

CPU, GPU = torch.device("cpu"), torch.device("cuda", 0)


def gpu_faults(model: nn.Module, run: Callable[[], object]) -> list[str]:
    """Call `run` with `model` on a simulated GPU, and return the device errors that a real one would raise.

    CUDA is reported as available during the call. Other exceptions propagate.
    """
    simulator = _GpuSimulator(model)
    with replaced(torch.cuda, is_available=lambda: True), simulator:
        run()
    return sorted(simulator.errors)


class _GpuSimulator(TorchFunctionMode):
    """Runs everything on the CPU, tracks which tensors would be on a GPU, and records device errors."""

    CROSS_DEVICE_OPERATIONS = re.compile(r"__[gs]etitem__|__set__|copy_|index_put_?|\w+_as|_has_compatible\w+")
    # The result of these is on the device of their first argument.
    FIRST_ARGUMENT_DEVICE_OPERATIONS = re.compile(r"\w+_as|(as_)?tensor")

    def __init__(self, model: nn.Module) -> None:
        self.gpu_tensors: dict[int, Tensor] = {id(tensor): tensor for tensor in (*model.parameters(), *model.buffers())}
        self.errors: set[str] = set()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = func.__name__
        kwargs = kwargs or {}
        tensors = [value for value in tree_leaves((args, kwargs)) if isinstance(value, Tensor)]
        on_gpu = any(id(value) in self.gpu_tensors for value in tensors)
        if name == "__get__" and (attribute := func.__self__.__name__) in ("device", "is_cuda", "is_cpu"):
            return {"device": GPU if on_gpu else CPU, "is_cuda": on_gpu, "is_cpu": not on_gpu}[attribute]
        if name in ("device", "_parse_to"):  # these only read a device's name
            return func(*args, **kwargs)
        if name in ("cuda", "cpu", "pin_memory"):
            return self._copy_to_device(args[0], name == "cuda")
        if name == "to" and type(args[-1]) is int:  # a GPU index
            return self._copy_to_device(args[0], to_gpu=True)
        if name == "type" and isinstance(args[-1], type):  # such as `torch.FloatTensor`, a CPU type
            return self._copy_to_device(func(*args, **kwargs), to_gpu=False)
        if name in ("to", "type_as") and len(tensors) == 2:
            return self._copy_to_device(func(*args, **kwargs), id(tensors[1]) in self.gpu_tensors)
        if device_names := [str(value) for value in tree_leaves((args, kwargs)) if _is_device(value)]:
            args, kwargs = tree_map(lambda value: CPU if _is_device(value) else value, (args, kwargs))
            return self._copy_to_device(func(*args, **kwargs), device_names[0].startswith("cuda"))

        has_cpu_tensor = any(value.dim() and id(value) not in self.gpu_tensors for value in tensors)
        if on_gpu and has_cpu_tensor and not self.CROSS_DEVICE_OPERATIONS.fullmatch(name):
            self.errors.add("inputs on the CPU" if name == "embedding" else "CPU and GPU tensors mixed")
        if on_gpu and name in ("numpy", "__array__") and not kwargs.get("force"):
            self.errors.add("a GPU tensor given to NumPy")
        result = func(*args, **kwargs)
        if args and self.FIRST_ARGUMENT_DEVICE_OPERATIONS.fullmatch(name):
            on_gpu = id(args[0]) in self.gpu_tensors
        if on_gpu:
            self.gpu_tensors |= {id(value): value for value in tree_leaves(result) if isinstance(value, Tensor)}
        return result

    def _copy_to_device(self, tensor: Tensor, to_gpu: bool) -> Tensor:
        """Return a copy of `tensor` on the simulated device. As with `.to`, the original does not move."""
        copy = tensor.clone()
        if to_gpu:
            self.gpu_tensors[id(copy)] = copy
        return copy


def _is_device(value: object) -> bool:
    return isinstance(value, str | torch.device) and bool(re.fullmatch(r"(cpu|cuda)(:\d+)?", str(value)))
