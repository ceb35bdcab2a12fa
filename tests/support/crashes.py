"""Interrupts a run at a random time, and lists the processes and containers that remain."""

import contextlib
import signal
import subprocess
import time

import psutil

from tests.support.cli_harness import GRADER


def start_grading(course, *args):
    command = [*GRADER, *course.build_grade_arguments(course.uploads, *args)]
    # A shell starts background jobs with Ctrl-C ignored, and their children would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    return subprocess.Popen(command, cwd=course.folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result


def list_descendants(run):
    with contextlib.suppress(psutil.Error):
        return psutil.Process(run.pid).children(recursive=True)
    return []


def list_containers(run):
    listing = ["docker", "ps", "--all", "--filter=label=grader.owner", '--format={{.ID}} {{.Label "grader.owner"}}']
    rows = [line.split() for line in subprocess.check_output(listing, text=True).splitlines()]
    return [row[0] for row in rows if row[-2] == str(run.pid)]


def is_alive(process):
    with contextlib.suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def stop_at_random(course, rng, max_delay_seconds):
    """Runs `grade`, stops it with Ctrl-C or kill -9, and waits until nothing of it is left."""
    run = start_grading(course, "--jobs", 2)
    time.sleep(rng.uniform(0.1, max_delay_seconds))
    children = list_descendants(run)
    run.send_signal(rng.choice([signal.SIGKILL, signal.SIGKILL, signal.SIGINT]))
    run.communicate()
    wait_until(lambda: not any(map(is_alive, children)))
    if course.sandbox == "docker":
        wait_until(lambda: not list_containers(run))
