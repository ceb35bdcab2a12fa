"""Stubs for torch's GPU management and deserialisation. They cost nothing until they are called."""

import time
from contextlib import nullcontext
from functools import partial
from types import SimpleNamespace
from typing import Any

from grader.runtime.compat.device_redirection import is_gpu_device

TENSOR_TYPES = "Float", "Double", "Half", "BFloat16", "Long", "Int", "Short", "Char", "Byte", "Bool"
MEMORY_BYTES = 1 << 34
DESERIALIZER_PRIORITY = 1  # torch tries the lowest first, and its own start at 10


class StreamStub:
    """Replaces `torch.cuda.Stream`. CPU operations are synchronous, so there is never anything to wait for."""

    def __init__(self, *_args: object, **_kwargs: object) -> None:
        pass

    def synchronize(self, *_args: object, **_kwargs: object) -> None:
        pass

    wait = wait_event = wait_stream = synchronize

    def query(self) -> bool:
        return True


class EventStub(StreamStub):
    """Replaces `torch.cuda.Event`, and measures wall time."""

    def __init__(self, *_args: object, **_kwargs: object) -> None:
        self.record()

    def record(self, stream: object = None) -> None:
        self._timestamp = time.perf_counter()

    def elapsed_time(self, end_event: "EventStub") -> float:
        """Return the milliseconds between this event and `end_event`."""
        return 1000 * (end_event._timestamp - self._timestamp)


def install_gpu_stubs(torch: Any) -> None:
    """Make GPU management calls succeed, and load checkpoints on the CPU. `is_available()` stays false."""
    _stub_management_functions(torch)
    _load_on_cpu(torch)
    torch.backends.mps.is_available = lambda: False  # the students' kit may run on a Mac
    for tensor_type in TENSOR_TYPES:
        setattr(torch.cuda, f"{tensor_type}Tensor", getattr(torch, f"{tensor_type}Tensor"))


def _stub_management_functions(torch: Any) -> None:
    properties = SimpleNamespace(name="CPU", total_memory=MEMORY_BYTES, major=8, minor=0, multi_processor_count=1)
    return_values = {
        **dict.fromkeys(["init", "synchronize", "empty_cache", "set_device", "ipc_collect", "set_rng_state"]),
        **dict.fromkeys(["reset_peak_memory_stats", "reset_accumulated_memory_stats"]),
        **dict.fromkeys(["reset_max_memory_allocated", "reset_max_memory_cached", "set_per_process_memory_fraction"]),
        **dict.fromkeys(["current_device", "current_allocated_memory", "driver_allocated_memory"], 0),
        **dict.fromkeys(["current_stream", "default_stream"], StreamStub()),
        "stream": nullcontext(),
        "get_device_name": properties.name,
        "get_device_properties": properties,
        "get_device_capability": (properties.major, properties.minor),
        "get_rng_state": torch.Generator().get_state(),
        "mem_get_info": (MEMORY_BYTES, MEMORY_BYTES),
        "memory_summary": "",
    }
    for module in torch.cuda, torch.mps:
        for name in return_values.keys() & vars(module).keys():
            setattr(module, name, partial(_return_constant, return_values[name]))
        module.Event = EventStub
    torch.cuda.Stream = StreamStub
    torch.cuda.device = _DeviceContextStub


class _DeviceContextStub(nullcontext[None]):
    """Replaces the context manager `torch.cuda.device`."""

    def __init__(self, device: object) -> None:
        super().__init__()


def _load_on_cpu(torch: Any) -> None:
    """Handle checkpoints that were saved on a GPU, or that `map_location` sends to one."""
    torch.serialization.register_package(
        DESERIALIZER_PRIORITY,
        lambda storage: None,
        lambda storage, location: storage if is_gpu_device(location) else None,
    )
    torch.UntypedStorage.cuda = lambda storage, device=None, non_blocking=False: storage
    validate_map_location = torch.jit._serialization.validate_map_location

    def validate_on_cpu(map_location: object = None) -> Any:
        # With None, `torch.jit.load` would restore the devices that the archive was saved on.
        return validate_map_location("cpu" if map_location is None or is_gpu_device(map_location) else map_location)

    torch.jit._serialization.validate_map_location = validate_on_cpu


def _return_constant(value: object, /, *_args: object, **_kwargs: object) -> object:
    return value
