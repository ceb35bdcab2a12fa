"""Builds the state that the fork server prepares once and every sandboxed process inherits."""

import gc
import importlib
import os
import resource
import sys
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from grader.protocol import messages
from grader.protocol.messages import WorkerConfig
from grader.pysource.imports import list_lazy_torch_modules
from grader.runtime import shell
from grader.worker import landlock, seccomp, syscalls, tamper_detection, workspace
from grader.worker.check_runner import CheckRunner, load_checks
from grader.worker.tamper_detection import TamperDetector
from grader.worker.workspace import WorkerDirectories

RETAINED_ENVIRONMENT_VARIABLES = """HOME USER TMPDIR MPLCONFIGDIR MPLBACKEND MPL_IGNORE_SYSTEM_FONTS
    TORCHINDUCTOR_CACHE_DIR OMP_NUM_THREADS JOBLIB_MULTIPROCESSING LOKY_MAX_CPU_COUNT PYTEST_DISABLE_PLUGIN_AUTOLOAD"""
MAX_DESCRIPTORS = 256


@dataclass(frozen=True)
class PreloadedState:
    runner: CheckRunner
    landlock_rules: landlock.Rules | None
    seccomp_filter: bytes
    tamper_detector: TamperDetector
    address_space_bytes: int


def preload(config: WorkerConfig, directories: WorkerDirectories, uses_landlock: bool) -> PreloadedState:
    """Load the lab, and apply the confinement that still lets this process fork. Raises LabSetupError.

    Also hides the grader's modules, deletes most environment variables, and freezes the heap for cheaper forks.
    """
    tamper_detection.audit_signal_handlers()
    workspace.write_files(directories.home, config.files)
    workspace.create_symlinks(directories.home, config.symlink_paths, directories.shared)
    runner = load_checks(config)
    if config.has_notebook:
        shell.create_shell()
    workspace.clear_directories([directories.home])
    messages.get_decoder(messages.RequestEnvelope)

    rules = landlock.build_child_rules(directories) if uses_landlock else None
    seccomp_filter = seccomp.compile_filter()
    _confine(directories, uses_landlock)
    tamper_detector = tamper_detection.create_detector()
    _require_readable(config)
    for name in os.environ.keys() - RETAINED_ENVIRONMENT_VARIABLES.split():
        del os.environ[name]
    for finalizer in vars(weakref.finalize)["_registry"]:  # a script's exit must not run the libraries' own
        finalizer.atexit = False
    gc.freeze()  # or each fork's first collection would copy every page
    gc.enable()
    syscalls.use_huge_pages()
    address_space_bytes = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    return PreloadedState(runner, rules, seccomp_filter, tamper_detector, address_space_bytes)


def preload_for_sources(sources: Sequence[str]) -> None:
    """Import the torch modules that `sources` would load lazily, so that the time counts against no check."""
    for name in list_lazy_torch_modules(sources):
        importlib.import_module(name)


def set_resource_limit(resource_id: int, value: int) -> None:
    """Set the soft and hard limits of `resource_id` to `value`, or to the current hard limit if that is lower."""
    hard_limit = resource.getrlimit(resource_id)[1]
    value = value if hard_limit == resource.RLIM_INFINITY else min(value, hard_limit)
    resource.setrlimit(resource_id, (value, value))


def _confine(directories: WorkerDirectories, uses_landlock: bool) -> None:
    """Change to the home directory, drop privileges, set resource limits, and apply Landlock if `uses_landlock`."""
    os.chdir(directories.home)
    syscalls.drop_privileges()
    set_resource_limit(resource.RLIMIT_FSIZE, messages.MAX_WORKSPACE_BYTES)
    set_resource_limit(resource.RLIMIT_NOFILE, MAX_DESCRIPTORS)
    set_resource_limit(resource.RLIMIT_CORE, 1)  # unlike 0, this also stops a dump that would be piped to a program
    if uses_landlock:
        landlock.restrict_self(landlock.build_fork_server_rules(directories))


def _require_readable(config: WorkerConfig) -> None:
    """Raise OSError if a library cannot be read. A late import would fail, and the student would be blamed."""
    loaded_modules = [sys.modules[name] for name in ("json", "numpy", *config.imports) if name in sys.modules]
    for file in filter(None, (vars(module).get("__file__") for module in loaded_modules)):
        try:
            os.close(os.open(file, os.O_RDONLY))
        except OSError as error:
            raise OSError(f"The sandboxed process cannot read its libraries. {error}") from None
