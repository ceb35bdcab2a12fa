"""Starts workers in Docker containers."""

import logging
import os
import platform
import re
import subprocess
from collections.abc import Callable, Mapping
from typing import IO
from uuid import uuid4

from grader.errors import InputError
from grader.protocol.messages import WorkerConfig
from grader.sandbox import image
from grader.sandbox.capacity import Capacity
from grader.sandbox.connection import build_environment
from grader.sandbox.engine import Engine

OWNER_LABEL = "grader.owner"
TMP_BYTES = 1 << 30  # a submission, and what it may write
WORKER_MEMORY_BYTES = 2 << 30
MAX_PAGE_BYTES = 1 << 16  # a file takes whole pages, of at most this size
# No --init: without Landlock, a submission could open its descriptors. The worker reaps its own children.
CONFINEMENT_OPTIONS = """--network none --read-only --user 65534:65534 --cap-drop ALL --security-opt no-new-privileges
    --ipc none --pids-limit 256 --log-driver none --pull never"""
# Under --read-only, Podman otherwise mounts a writable tmpfs on /run and /var/tmp. Docker rejects the option.
PODMAN_CONFINEMENT_OPTION = "--read-only-tmpfs=false"

logger = logging.getLogger(__name__)


class DockerLauncher:
    """A WorkerLauncher that runs each worker in its own container."""

    name = "docker"

    def __init__(self, report_progress: Callable[[str], None], requirements: Mapping[str, bytes] = {}) -> None:
        """Connect to the engine, build the image if it is missing, and remove orphaned containers.

        Raises InputError, with remediation advice, if Docker is unusable.
        """
        self._engine = Engine()
        try:
            self._tag = image.ensure_image(self._engine, report_progress, requirements)
        except OSError as error:
            raise InputError(f"Its image did not build.\n{error}") from None
        self.torch_version = image.read_torch_version()
        if not (image_id := self._engine.find_image_id(self._tag)):
            raise InputError(f"Its image did not build.\nThe engine has no image {self._tag} after `docker build`.")
        self.library_fingerprint = image_id
        self._owner = f"{platform.node()} {os.getpid()} {uuid4().hex}"
        self._engine_options = [PODMAN_CONFINEMENT_OPTION] if self._engine.is_podman else []
        self.clean_up()

    def get_capacity(self) -> Capacity:
        """Query the engine for its CPUs and total memory. Return zeros if it reports none."""
        return self._engine.get_capacity()

    def launch(self, config: WorkerConfig, stderr_file: IO[bytes]) -> subprocess.Popen[bytes]:
        """Start a confined container with a memory limit derived from `config`, and return the `docker run` process."""
        # The container's limit exceeds RLIMIT_AS, so that a submission gets a MemoryError and not the OOM killer.
        # A check's process and a script's each have that limit.
        shared_bytes = sum(len(content) + MAX_PAGE_BYTES for content in config.shared_files.values()) + (1 << 20)
        memory_bytes = 2 * config.memory_limit_bytes + WORKER_MEMORY_BYTES + TMP_BYTES + shared_bytes
        return subprocess.Popen(
            [
                *(
                    self._engine.executable,
                    "run",
                    "--interactive",
                    "--rm",
                    *CONFINEMENT_OPTIONS.split(),
                    *self._engine_options,
                ),
                *(f"--memory={memory_bytes}", f"--memory-swap={memory_bytes}", f"--label={OWNER_LABEL}={self._owner}"),
                f"--tmpfs=/tmp:size={TMP_BYTES},noexec,mode=1777",  # Podman takes no `uid=`, and there is only one user
                f"--tmpfs=/shelf:size={shared_bytes},noexec,mode=1777",
                *(f"--env={name}={value}" for name, value in build_environment("/tmp", config.hash_seed).items()),
                *(self._tag, "/dev/mqueue"),  # with --ipc none, the only other writable mount
            ],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=stderr_file,
            env=self._engine.build_command_environment(),
            start_new_session=True,
        )

    def clean_up(self) -> None:
        """Remove this launcher's containers, and those whose owner process on this machine has exited."""
        import psutil

        try:
            for container_id, owner in self._engine.list_label_values(OWNER_LABEL).items():
                if match := re.fullmatch(r"(.*) (\d+) \w+", owner):
                    host, pid = match.groups()
                    if owner == self._owner or (host == platform.node() and not psutil.pid_exists(int(pid))):
                        self._engine.remove_container(container_id)
        except InputError as error:  # the next run repeats the clean-up
            logger.debug("Container clean-up failed: %s", error)
