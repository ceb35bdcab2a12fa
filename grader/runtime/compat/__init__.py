"""Every patch that lets code written for a personal computer or Colab run in the sandbox.

No module of this package imports a third-party library at module level. A confined process cannot import the grader's
modules, so importing this package loads all of them, and each library is patched when it is imported.
"""

from collections.abc import Sequence

from grader.runtime.compat.import_hooks import PostImportFinder
from grader.runtime.compat.stdlib_patches import patch_standard_library
from grader.runtime.compat.torch_compile import force_eager_execution
from grader.runtime.compat.torch_patches import TorchPatcher
from grader.runtime.compat.tqdm_patches import patch_tqdm

__all__ = ["install_patches", "prepare_for_sources", "reset_state"]

_TORCH_PATCHER = TorchPatcher()


def install_patches() -> None:
    """Patch the standard library now, and each third-party library once it is imported. Call once per process."""
    patch_standard_library()
    hooks = {"torch": _TORCH_PATCHER.patch, "torch._dynamo": force_eager_execution, "tqdm": patch_tqdm}
    PostImportFinder(hooks).install()


def prepare_for_sources(sources: Sequence[str]) -> None:
    """Redirect GPU devices to the CPU if `sources` request one. Call once, before the submission's code runs."""
    _TORCH_PATCHER.prepare_for_sources(sources)


def reset_state(seed: int) -> None:
    """Restore torch's global settings and seed it with `seed`: now if it is loaded, otherwise when it is imported."""
    _TORCH_PATCHER.reset_state(seed)
