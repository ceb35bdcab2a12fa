import os
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from grader import resources
from grader.errors import InputError
from grader.protocol.messages import WorkerConfig
from grader.sandbox import capacity, local_backend
from grader.sandbox.native import NativeLauncher
from grader.worker import path_policy
from tests.support.cli_harness import ROOT


def test_private_path_in_readable_directory_is_rejected():
    with pytest.raises(InputError, match="Submissions could read"):
        NativeLauncher([Path(pytest.__file__).parent / "results"])


def test_readable_paths_exclude_grader_directory(tmp_path, monkeypatch):
    for name in "grader/reference", "torch":
        (tmp_path / name).mkdir(parents=True)
    (tmp_path / "alias").symlink_to(tmp_path)
    monkeypatch.setattr(path_policy, "list_library_paths", lambda: [tmp_path])
    assert path_policy.list_readable_paths() == [tmp_path / "torch"]


def test_no_available_sandbox_reports_every_reason(monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setenv("PATH", os.devnull)
    with pytest.raises(InputError, match=r"(?s)Docker is not installed.*needs Linux.*never run unconfined"):
        local_backend.LocalBackend("auto", [], print)


def test_memory_limits_are_read_from_cgroup_v1_and_v2(tmp_path):
    limits = {"a/memory.max": "4096", "a/b/memory.max": "max", "memory/c/memory.limit_in_bytes": "8192"}
    for name, limit in limits.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{limit}\n")
    (tmp_path / "membership").write_text("0::/a/b\n4:memory:/c\n3:cpu:/a\n")
    assert capacity.read_cgroup_memory_limits(tmp_path, tmp_path / "membership") == [4096, 8192]


def test_cpu_quotas_are_read_from_cgroup_v1_and_v2(tmp_path):
    quotas = {"a/cpu.max": "250000 100000", "a/b/cpu.max": "max 100000"}
    quotas |= {"cpu,cpuacct/c/cpu.cfs_quota_us": "50000", "cpu,cpuacct/c/cpu.cfs_period_us": "100000"}
    quotas |= {"cpu,cpuacct/cpu.cfs_quota_us": "-1", "cpu,cpuacct/cpu.cfs_period_us": "100000"}
    for name, quota in quotas.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{quota}\n")
    (tmp_path / "membership").write_text("0::/a/b\n4:cpu,cpuacct:/c\n3:cpuset:/a\n")
    assert capacity.read_cgroup_cpu_limits(tmp_path, tmp_path / "membership") == [3, 1]


def test_memory_limit_above_capacity_gives_one_worker():
    assert NativeLauncher().get_capacity().count_workers(1 << 50) == 1


def test_worker_count_accounts_for_shared_files(monkeypatch):
    monkeypatch.setattr(
        NativeLauncher,
        "get_capacity",
        lambda _: capacity.Capacity(cpu_count=8, memory_bytes=4 * capacity.IDLE_WORKER_BYTES),
    )
    for shared_files, expected_worker_count in ({}, 4), ({"data": bytes(1 << 20)}, 3):
        config = WorkerConfig(
            imports=(),
            checks={},
            functions=(),
            files={},
            given=(),
            import_cpu=0,
            memory_limit_bytes=0,
            shared_files=shared_files,
        )
        assert (
            local_backend.LocalBackend("native", [], print).open_sandbox(config, {}, None).worker_count
            == expected_worker_count
        )


def test_cpu_count_follows_process_affinity():
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(allowed)])
    try:
        assert NativeLauncher().get_capacity().cpu_count == 1
    finally:
        os.sched_setaffinity(0, allowed)


def stub_mounts(monkeypatch, filesystem_types):
    mounts = [
        SimpleNamespace(mountpoint=str(directory), fstype=filesystem_type)
        for directory, filesystem_type in filesystem_types.items()
    ]
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: mounts)


@pytest.mark.parametrize("drive", [sys.prefix, tempfile.gettempdir()], ids=["environment", "temporary folder"])
def test_9p_file_system_is_reported_as_unsupported(monkeypatch, drive):
    stub_mounts(monkeypatch, {"/": "ext4", Path(drive).resolve(): "9p"})
    with pytest.raises(InputError, match=r"(?s)9p file system.*on a Linux disk"):
        NativeLauncher()


def test_private_paths_on_9p_are_accepted(monkeypatch):
    stub_mounts(monkeypatch, {"/": "ext4", "/mnt/c": "9p"})
    assert NativeLauncher([Path("/mnt/c/results")]).name == "native"


def test_dockerignore_matches_worker_source_packages():
    allowed = [line[1:] for line in (ROOT / ".dockerignore").read_text().splitlines() if line.startswith("!grader")]
    assert allowed == [
        "grader/__init__.py",
        *(f"grader/{directory}/*.py" for directory in resources.SANDBOXED_PACKAGES),
    ]
