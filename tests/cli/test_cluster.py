"""`grade --cluster`, on a real Dask cluster on this machine."""

import os
import subprocess
import sys
from contextlib import contextmanager

import psutil
import pytest
from distributed import Client, LocalCluster

from tests.cli.test_crashes import count_results
from tests.support import crashes
from tests.support.fake_docker import install_fake_docker

pytestmark = pytest.mark.long


def test_cluster_scores_are_unchanged_when_worker_is_killed(course):
    for index in range(12):
        text = course.edit_solution((".mean()", ".sum()")) if index % 2 else course.solution
        course.submit(f"s{index:02}", f"{text}import time; time.sleep(0.2)  # {index}\n")
    with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster:
        with Client(cluster) as client:
            workers = list(client.run(os.getpid).values())
        process = crashes.start_grading(course, "--cluster", cluster.scheduler_address)
        crashes.wait_until(lambda: count_results(course) >= 2)
        busy_worker = next(worker for worker in map(psutil.Process, workers) if worker.children())
        sandboxes = busy_worker.children(recursive=True)
        busy_worker.kill()
        assert count_results(course) < 12
        output = process.communicate()[0]
    assert process.returncode == 0, output
    assert course.totals() == {f"s{index:02}": 5.5 if index % 2 else 10 for index in range(12)}
    crashes.wait_until(lambda: not any(map(crashes.is_alive, sandboxes)))


WITHOUT_GRADER = "import sys; sys.modules['grader'] = None; "
DASK = "from dask.cli import run_cli; run_cli()"


@contextmanager
def run_dask(*arguments, prelude="", env=None):
    command = [sys.executable, "-c", prelude + DASK, *map(str, arguments), "--host", "127.0.0.1", "--no-dashboard"]
    with subprocess.Popen(command, env=env) as process:
        try:
            yield
        finally:
            process.terminate()


@contextmanager
def start_single_worker_cluster(directory, scheduler=None, worker=None):
    scheduler_file = directory / "scheduler.json"
    with (
        run_dask(
            "scheduler",
            "--port",
            0,
            "--scheduler-file",
            scheduler_file,
            "--dashboard-address",
            "127.0.0.1:0",
            **scheduler or {},
        ),
        run_dask("worker", "--scheduler-file", scheduler_file, "--no-nanny", "--nthreads", 1, **worker or {}),
        Client(scheduler_file=scheduler_file, set_as_default=False) as client,
    ):
        client.wait_for_workers(1)
        yield client


@pytest.mark.parametrize("machine", ["scheduler", "worker"])
def test_error_names_machine_without_grader(course, machine):
    course.submit("s1", course.solution)
    with start_single_worker_cluster(course.folder, **{machine: {"prelude": WITHOUT_GRADER}}) as client:
        output = course.grade(course.uploads, "--cluster", client.scheduler.address, status=2)
    assert f"The Dask {machine} at tcp://127.0.0.1" in output and "Install grader" in output


def test_worker_stays_responsive_during_image_build_and_falls_back(course):
    build_started_path, build_finished_path = course.folder / "building", course.folder / "done"
    build = f"touch {build_started_path}; until [ -e {build_finished_path} ]; do sleep 0.1; done"
    env = install_fake_docker(course.folder, image="exit 1", build=build)
    course.submit("s1", course.solution)
    course.sandbox = "auto"
    with start_single_worker_cluster(course.folder, worker={"env": env}) as client:
        process = crashes.start_grading(course, "--cluster", client.scheduler.address)
        try:
            crashes.wait_until(build_started_path.exists)
            assert client.run(os.getpid)  # on the loop that sends its heartbeats
        finally:
            build_finished_path.touch()
        output = process.communicate()[0]
    assert "in the native sandbox" in output
    assert course.totals() == {"s1": 10}
