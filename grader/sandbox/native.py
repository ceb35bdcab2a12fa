"""Starts workers as processes on this machine."""

import ctypes.util
import os
import platform
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Mapping
from importlib.metadata import version
from pathlib import Path
from typing import IO

from grader.errors import InputError
from grader.protocol.messages import WorkerConfig
from grader.sandbox import capacity, virtualenv
from grader.sandbox.connection import build_environment
from grader.temporary import create_directory, remove_directory
from grader.worker import path_policy


class NativeLauncher:
    """A WorkerLauncher that confines workers with Landlock and seccomp, without a container."""

    name = "native"

    def __init__(
        self,
        private_paths: Iterable[Path] = (),
        requirements: Mapping[str, bytes] = {},
        report_progress: Callable[[str], None] = print,
    ) -> None:
        """Verify Landlock and seccomp support, and install `requirements` in a cached virtual environment.

        Raise InputError if this machine lacks support, or if a submission could read any of `private_paths`.
        """
        if sys.platform != "linux":
            raise InputError("It needs Linux. Install Docker Desktop instead: https://docs.docker.com/get-docker/")
        from grader.worker import landlock

        if not landlock.get_abi_version():
            raise InputError(
                "This kernel has no Landlock. It needs Linux 5.13 or later, with `landlock` in the `lsm=` boot "
                "option (see: cat /sys/kernel/security/lsm)."
            )
        if not ctypes.util.find_library("seccomp"):
            raise InputError("libseccomp is missing. Install it: sudo apt-get install libseccomp2")
        readable_paths = set(path_policy.list_readable_paths())
        for path in private_paths:
            if exposed := readable_paths.intersection([path.resolve(), *path.resolve().parents]):
                raise InputError(f"Submissions could read {path}, since it lies in {min(exposed)}. Move it elsewhere.")
        _require_landlock_support([*sorted(readable_paths), Path(tempfile.gettempdir()).resolve()])
        self.torch_version = version("torch")
        self._package_directories = path_policy.list_package_directories()
        if requirements:
            lab_site_packages = virtualenv.ensure_installed(
                requirements,
                self._package_directories,
                _compute_library_fingerprint(self._package_directories),
                report_progress,
            )
            self._package_directories = [lab_site_packages, *self._package_directories]
        self.library_fingerprint = _compute_library_fingerprint(self._package_directories)
        self._worker_directories: list[Path] = []

    def get_capacity(self) -> capacity.Capacity:
        return capacity.get_process_capacity()

    def launch(self, config: WorkerConfig, stderr_file: IO[bytes]) -> subprocess.Popen[bytes]:
        """Start a worker process with a new temporary home directory, which `clean_up` removes."""
        directory = create_directory("worker").resolve()
        self._worker_directories.append(directory)
        home = f"{directory}/home"
        os.mkdir(home)
        python_path = os.pathsep.join([*self._package_directories, str(path_policy.GRADER_DIRECTORY.parent)])
        # A Python from a server's module system may need LD_LIBRARY_PATH to start.
        search_paths = {"PYTHONPATH": python_path, "LD_LIBRARY_PATH": os.environ.get("LD_LIBRARY_PATH", "")}
        return subprocess.Popen(
            [sys.executable, "-P", "-m", "grader.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=stderr_file,
            cwd="/",
            env=build_environment(home, config.hash_seed) | search_paths,
            start_new_session=True,  # only the grader receives Ctrl-C, and submissions have no controlling terminal
        )

    def clean_up(self) -> None:
        """Remove the temporary directories of all workers that this launcher started, even those still running."""
        while self._worker_directories:
            remove_directory(self._worker_directories.pop())


def _compute_library_fingerprint(package_directories: Iterable[str]) -> str:
    """Return the Python version and the name and version of each distribution in `package_directories`."""
    distributions = (
        dist_info.name for directory in package_directories for dist_info in sorted(Path(directory).glob("*.dist-info"))
    )
    return " ".join([platform.python_version(), *distributions])


def _require_landlock_support(granted_paths: Iterable[Path]) -> None:
    """Raise InputError if any of `granted_paths` is on a 9p file system.

    A Landlock rule refers to an inode, and 9p creates a new inode on each lookup, so the rule would grant nothing.
    """
    import psutil

    filesystem_types = {Path(mount.mountpoint): mount.fstype for mount in psutil.disk_partitions(all=True)}
    if "9p" not in filesystem_types.values():
        return
    for path in granted_paths:
        mount = next((directory for directory in (path, *path.parents) if directory in filesystem_types), None)
        if mount and filesystem_types[mount] == "9p":
            raise InputError(
                f"Landlock cannot grant {path}, since {mount} is a 9p file system, as Windows drives are in WSL.\n"
                "Keep Python, its environment and TMPDIR on a Linux disk, such as your home folder in WSL."
            )
