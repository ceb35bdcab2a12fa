"""Computes how many workers fit in a machine's CPU and memory limits."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

IDLE_WORKER_BYTES = 600 << 20
CGROUP_ROOT = Path("/sys/fs/cgroup")
CGROUP_MEMBERSHIP_PATH = Path("/proc/self/cgroup")
# The files that hold a limit, in cgroup v2 and in v1.
MEMORY_LIMIT_FILES = "memory.max", "memory.limit_in_bytes"
CPU_QUOTA_FILES = ("cpu.max",), ("cpu.cfs_quota_us", "cpu.cfs_period_us")


@dataclass(frozen=True)
class Capacity:
    """The CPUs and memory that are available to workers."""

    cpu_count: int
    memory_bytes: int

    def count_workers(self, bytes_per_job: int) -> int:
        """Return one worker per CPU, or fewer if memory cannot give each `bytes_per_job`. The minimum is 1."""
        return max(1, min(self.cpu_count, self.memory_bytes // (bytes_per_job + IDLE_WORKER_BYTES)))


def get_process_capacity() -> Capacity:
    """Return the capacity that this process's CPU affinity, cgroups and free memory allow. Linux only."""
    import psutil

    cpu_count = min([len(os.sched_getaffinity(0)), *read_cgroup_cpu_limits()])
    return Capacity(cpu_count, min([psutil.virtual_memory().available, *read_cgroup_memory_limits()]))


def read_cgroup_memory_limits(root: Path = CGROUP_ROOT, membership_path: Path = CGROUP_MEMBERSHIP_PATH) -> list[int]:
    """Return the memory limits, in bytes, of this process's cgroup and its ancestors."""
    limits = []
    for directory in _iter_cgroup_directories("memory", root, membership_path):
        for name in MEMORY_LIMIT_FILES:
            with suppress(OSError, ValueError):  # absent, or "max"
                limits.append(int((directory / name).read_text()))
    return limits


def read_cgroup_cpu_limits(root: Path = CGROUP_ROOT, membership_path: Path = CGROUP_MEMBERSHIP_PATH) -> list[int]:
    """Return the CPU quotas of this process's cgroup and its ancestors, rounded up to whole CPUs."""
    limits = []
    for directory in _iter_cgroup_directories("cpu", root, membership_path):
        for names in CPU_QUOTA_FILES:
            with suppress(OSError, ValueError):  # absent, or "max"
                quota, period = (int(token) for name in names for token in (directory / name).read_text().split())
                if quota > 0:
                    limits.append(math.ceil(quota / period))
    return limits


def _iter_cgroup_directories(controller: str, root: Path, membership_path: Path) -> Iterator[Path]:
    """Yield the directories of this process's cgroup for `controller`, and of its ancestors."""
    if not membership_path.exists():
        return
    for line in membership_path.read_text().splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            for directory in Path(group), *Path(group).parents:
                yield root / controllers / os.path.relpath(directory, "/")
