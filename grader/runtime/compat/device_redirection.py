"""Runs the operations that name a GPU device on the CPU."""

import re
import threading
from collections.abc import Callable
from functools import wraps
from typing import Any

GPU_DEVICE_PATTERN = re.compile(r"(cuda|mps)(:\d+)?")


def is_gpu_device(value: object) -> bool:
    """Return True if `value` is a device index, or a string or `torch.device` that names a GPU."""
    if type(value) is int:
        return True
    is_device = isinstance(value, str) or type(value).__name__ == "device"
    return is_device and bool(GPU_DEVICE_PATTERN.fullmatch(str(value)))


class DeviceRedirector:
    """Owns the torch function mode that replaces GPU devices with the CPU.

    The mode slows every torch operation, so it is inactive until a submission is found to need it.
    """

    def __init__(self, torch: Any) -> None:
        self._torch = torch
        self._is_activated = False
        self._thread_state = threading.local()  # torch's mode stack is thread-local

    def install_triggers(self) -> None:
        """Activate at the first transfer to a GPU, for a device that the sources do not show, as from a JSON file."""
        torch = self._torch
        for owner in torch.Tensor, torch.nn.Module:
            owner.to = self._wrap_transfer(owner.to)
        # The parameters of lazy modules accept only the methods in this list, which they compare by identity.
        torch.nn.parameter.UninitializedTensorMixin._allowed_methods.append(torch.Tensor.to)

    def activate(self) -> None:
        """Redirect in the calling thread, and in every thread that starts later."""
        if not self._is_activated:
            self._is_activated = True
            _redirect_constructors(self._torch)
            self._activate_in_new_threads()
        if not getattr(self._thread_state, "has_mode", False):
            self._thread_state.has_mode = True
            _insert_mode(self._torch, _create_mode(self._torch))

    def _wrap_transfer(self, transfer: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(transfer)
        def activate_and_transfer(source: object, /, *args: Any, **kwargs: Any) -> Any:
            # CUDA is reported as available only while a check simulates a GPU with a mode of its own.
            if is_gpu_device(args[0] if args else kwargs.get("device")) and not self._torch.cuda.is_available():
                self.activate()
            return transfer(source, *args, **kwargs)

        return activate_and_transfer

    def _activate_in_new_threads(self) -> None:
        thread_class: Any = threading.Thread
        bootstrap = thread_class._bootstrap_inner  # unlike `run`, subclasses do not override it

        def activate_and_bootstrap(thread: threading.Thread) -> None:
            self.activate()
            bootstrap(thread)

        thread_class._bootstrap_inner = activate_and_bootstrap


def _create_mode(torch: Any) -> Any:
    class CpuRedirectionMode(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
        def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            return _call_on_cpu(function, args, kwargs)

    return CpuRedirectionMode()


def _insert_mode(torch: Any, mode: Any) -> None:
    """Insert `mode` below the active modes, which pop the top of the stack when their `with` blocks end."""
    overrides = torch.overrides
    modes = overrides._get_current_function_mode_stack()
    for _ in modes:
        overrides._pop_mode()
    # torch requires the mode of `set_default_device` to stay at the bottom.
    index = int(getattr(torch._GLOBAL_DEVICE_CONTEXT, "device_context", None) in modes)
    for stacked_mode in (*modes[:index], mode, *modes[index:]):
        overrides._push_mode(stacked_mode)


def _call_on_cpu(function: Any, args: Any, kwargs: Any) -> Any:
    """Call the torch `function` with GPU devices and tensor types replaced by the CPU's, and without pinning.

    `cuda` and `pin_memory` return their tensor unchanged, and `record_stream` does nothing.
    """
    name = getattr(function, "__name__", "")
    if name in ("cuda", "pin_memory"):
        return args[0]
    if name == "record_stream":
        return None
    if name in ("to", "_parse_to"):
        index = int(name == "to")
        args = (*args[:index], *map(_redirect_device, args[index : index + 1]), *args[index + 1 :])
    elif name == "type":
        args = tuple(map(_redirect_tensor_type, args))
    elif name == "device" and args and type(args[0]) is int:
        args = ("cuda", *args)
    if kwargs and ("device" in kwargs or "pin_memory" in kwargs):
        kwargs = {key: _redirect_device(value) if key == "device" else value for key, value in kwargs.items()}
        kwargs.pop("pin_memory", None)
    return function(*args, **(kwargs or {}))


def _redirect_constructors(torch: Any) -> None:
    """Patch the calls that take a device and bypass torch function modes."""
    from torch.utils._device import DeviceContext

    generator_class = torch.Generator
    initialize_context = DeviceContext.__init__
    set_default_tensor_type = torch.set_default_tensor_type

    class CpuGeneratorType(type):
        def __instancecheck__(cls, instance: object) -> bool:
            return isinstance(instance, generator_class)

        def __call__(cls, device: object = "cpu") -> Any:
            return generator_class(_redirect_device(device))

    torch.Generator = CpuGeneratorType("Generator", (), {})
    torch.set_default_tensor_type = lambda t: set_default_tensor_type(_redirect_tensor_type(t))
    DeviceContext.__init__ = lambda self, device: initialize_context(self, _redirect_device(device))  # type: ignore[method-assign]


def _redirect_device(device: Any) -> Any:
    return "cpu" if is_gpu_device(device) else device


def _redirect_tensor_type(tensor_type: object) -> object:
    return tensor_type.replace(".cuda.", ".") if isinstance(tensor_type, str) else tensor_type
