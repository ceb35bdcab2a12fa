"""Patches of torch, and the state in which each check finds it."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

from grader.runtime.compat.device_redirection import DeviceRedirector
from grader.runtime.compat.gpu_detection import requests_gpu
from grader.runtime.compat.gpu_stubs import install_gpu_stubs
from grader.runtime.compat.torch_compile import patch_compile


class TorchPatcher:
    """Patches torch, and applies the requests that were made before torch was imported."""

    def __init__(self) -> None:
        self._seed: int | None = None
        self._is_gpu_requested = False
        self._redirector: DeviceRedirector | None = None
        self._restore_defaults: Callable[[int], None] | None = None

    def patch(self, torch: Any) -> None:
        """Patch the module `torch`, which has just been imported."""
        _disable_loader_workers(torch.utils.data.DataLoader)
        patch_compile(torch)
        # The default before torch 2.6. `weights_only` guards against a pickle's code, which is the submission's own.
        torch.serialization._default_to_weights_only = lambda pickle_module: False
        install_gpu_stubs(torch)
        self._redirector = DeviceRedirector(torch)
        self._redirector.install_triggers()
        if self._is_gpu_requested:
            self._redirector.activate()
        self._restore_defaults = _build_defaults_restorer(torch)
        if self._seed is not None:
            self._restore_defaults(self._seed)

    def prepare_for_sources(self, sources: Sequence[str]) -> None:
        """Activate the GPU-to-CPU redirection if `sources` request a GPU: now, or when torch is imported."""
        self._is_gpu_requested = requests_gpu(sources)
        if self._is_gpu_requested and self._redirector:
            self._redirector.activate()

    def reset_state(self, seed: int) -> None:
        """Seed torch, and reset its grad mode, default dtype and anomaly mode: now, or when it is imported."""
        self._seed = seed
        if self._restore_defaults:
            self._restore_defaults(seed)


def _build_defaults_restorer(torch: Any) -> Callable[[int], None]:
    """Return a function that seeds torch, and resets its grad mode, default dtype and anomaly mode.

    It binds torch's functions now, since a submission may assign to them, as in `torch.set_grad_enabled = False`.
    """
    set_seed = torch.default_generator.manual_seed
    set_grad_enabled = torch.set_grad_enabled
    set_default_dtype = torch.set_default_dtype
    set_anomaly_enabled = torch.set_anomaly_enabled
    float32 = torch.float32

    def restore_defaults(seed: int) -> None:
        set_seed(seed)
        set_grad_enabled(True)
        set_default_dtype(float32)
        set_anomaly_enabled(False)

    return restore_defaults


def _disable_loader_workers(loader_class: Any) -> None:
    """Make every `DataLoader` load in the calling process, since the sandbox allows no other."""
    create_iterator = loader_class.__iter__

    def iterate_without_workers(loader: Any) -> Any:
        if loader.num_workers:
            loader = copy.copy(loader)  # the submission's loader keeps its settings
            vars(loader).update(num_workers=0, timeout=0, persistent_workers=False)
        return create_iterator(loader)

    loader_class.__iter__ = iterate_without_workers
