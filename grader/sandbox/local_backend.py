"""Selects the sandbox to use on this machine."""

import logging
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from grader.errors import GraderError, InputError
from grader.protocol.messages import WorkerConfig
from grader.sandbox.docker import DockerLauncher
from grader.sandbox.interfaces import Sandbox
from grader.sandbox.native import NativeLauncher
from grader.sandbox.pool import WorkerPool

SANDBOX_NAMES = "docker", "native"

logger = logging.getLogger(__name__)


class LocalBackend:
    """A SandboxBackend on this machine. There is no unconfined mode.

    `auto` selects the first available sandbox, and falls back to the next if no worker starts in it.
    """

    def __init__(
        self,
        sandbox_name: str,
        private_paths: Sequence[Path],
        report_progress: Callable[[str], None],
        preferred_name: str = "",
        requirements: Mapping[str, bytes] = {},
    ) -> None:
        """Create a launcher, which may build an image or install `requirements`. Raises InputError if all fail.

        No worker starts. `auto` tries `preferred_name` first. Submissions must not be able to read `private_paths`.
        """
        self._untried_names = (
            sorted(SANDBOX_NAMES, key=lambda name: name != preferred_name) if sandbox_name == "auto" else [sandbox_name]
        )
        self._private_paths = private_paths
        self._report_progress = report_progress
        self._requirements = requirements
        self._failure_messages: list[str] = []
        if not (launcher := self._create_next_launcher()):
            raise InputError(self._format_no_sandbox_error())
        self._select_launcher(launcher)

    @property
    def name(self) -> str:
        return self.launcher.name

    @property
    def torch_version(self) -> str:
        return self.launcher.torch_version

    @property
    def library_fingerprint(self) -> str:
        return self.launcher.library_fingerprint

    def open_sandbox(self, config: WorkerConfig, solution: Mapping[str, bytes], worker_count: int | None) -> Sandbox:
        """Return a pool whose workers start on demand. `worker_count` defaults to what the CPUs and memory allow."""
        # Each worker copies the shared files. They use memory in a container, and wherever /tmp is a tmpfs.
        bytes_per_job = config.memory_limit_bytes + sum(map(len, config.shared_files.values()))
        worker_count = worker_count or self.launcher.get_capacity().count_workers(bytes_per_job)
        logger.debug("Opening a pool with worker_count=%d", worker_count)
        return WorkerPool(self.launcher, config, solution, worker_count, self.fall_back)

    def fall_back(self, error: GraderError) -> DockerLauncher | NativeLauncher:
        """Switch to the next launcher after the first worker failed with `error`, and return it.

        Raises GraderError if there is none, or if it has a different torch version.
        """
        logger.debug("The first worker of the %s sandbox did not start: %s", self.name, error)
        if not self._untried_names:
            raise GraderError("\n".join([*self._failure_messages, str(error), "See: grader doctor"]))
        self._failure_messages.append(f"The {self.name} sandbox cannot be used. Its worker did not start.\n{error}")
        if not (launcher := self._create_next_launcher()):
            raise GraderError(self._format_no_sandbox_error())
        # By now the run has chosen which stored observations to reuse, and that depends on torch.
        if strip_local_version(launcher.torch_version) != strip_local_version(self.torch_version):
            self._failure_messages.append(
                f"The {launcher.name} sandbox has torch {launcher.torch_version}, "
                f"and this run began with {self.torch_version}. "
                f"To use it, give: --sandbox {launcher.name}"
            )
            raise GraderError(self._format_no_sandbox_error())
        self._select_launcher(launcher)
        return launcher

    def _create_next_launcher(self) -> DockerLauncher | NativeLauncher | None:
        """Pop `_untried_names` until a launcher can be created, recording each failure. Return None if none can."""
        while self._untried_names:
            name = self._untried_names.pop(0)
            try:
                return create_launcher(name, self._private_paths, self._report_progress, self._requirements)
            except InputError as error:
                logger.debug("The %s sandbox is unavailable: %s", name, error)
                self._failure_messages.append(f"The {name} sandbox cannot be used. {error}")
        return None

    def _select_launcher(self, launcher: DockerLauncher | NativeLauncher) -> None:
        """Set `launcher`, and report the first failure message if an earlier sandbox was unusable."""
        self.launcher = launcher
        logger.debug("Selected the %s sandbox, with torch %s", launcher.name, launcher.torch_version)
        if self._failure_messages:
            self._report_progress(
                f"Using the {launcher.name} sandbox. {self._failure_messages[0].splitlines()[0]} See: grader doctor"
            )

    def _format_no_sandbox_error(self) -> str:
        return "\n".join([*self._failure_messages, "Submissions never run unconfined. See: grader doctor"])


def create_launcher(
    name: str,
    private_paths: Sequence[Path],
    report_progress: Callable[[str], None],
    requirements: Mapping[str, bytes] = {},
) -> DockerLauncher | NativeLauncher:
    """Create the launcher for the sandbox `name`. Raises InputError if that sandbox is unavailable.

    This may build a Docker image or install `requirements`. Any `name` but "docker" selects the native sandbox.
    """
    return (
        DockerLauncher(report_progress, requirements)
        if name == "docker"
        else NativeLauncher(private_paths, requirements, report_progress)
    )


def strip_local_version(version: str) -> str:
    """Return `version` without its local label: `2.13.0` for `2.13.0+cpu`."""
    return version.partition("+")[0]
