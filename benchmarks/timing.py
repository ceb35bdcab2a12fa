"""Timing the grader through its command line."""

import json
import os
import statistics
import subprocess
import sys
import time
import timeit
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import psutil

GRADER = str(Path(sys.executable).with_name("grader"))


class Cost(NamedTuple):
    seconds: float
    megabytes: float  # the peak resident memory of the command's own process


def measure_command(directory: Path, *command: object, **environment: str) -> Cost:
    """Run `command` in `directory` and return its wall time and peak memory. Raises RuntimeError if it fails."""
    started = time.perf_counter()
    peak_bytes = 0
    process = subprocess.Popen(
        list(map(str, command)), cwd=directory, stdout=subprocess.DEVNULL, env=os.environ | environment
    )
    while process.returncode is None:
        with suppress(psutil.Error):
            peak_bytes = max(peak_bytes, psutil.Process(process.pid).memory_info().rss)
        with suppress(subprocess.TimeoutExpired):
            process.wait(0.002 if time.perf_counter() - started < 1 else 0.02)
    if process.returncode:
        raise RuntimeError(f"{command} ended with status {process.returncode}")
    return Cost(time.perf_counter() - started, peak_bytes / 2**20)


def time_grader(directory: Path, *args: object) -> Cost:
    return measure_command(directory, GRADER, *args)


def time_earlier_grader(checkout: Path, directory: Path, *args: object) -> Cost:
    """Time the grader of `checkout`, with this environment's libraries."""
    return measure_command(directory, sys.executable, "-P", "-m", "grader", *args, PYTHONPATH=str(checkout.resolve()))


def measure_median_seconds(directory: Path, *command: object) -> float:
    """Return the median wall time of 7 runs of `command`. Memory is not sampled, since that would occupy a core."""
    run = partial(subprocess.run, list(map(str, command)), cwd=directory, stdout=subprocess.DEVNULL, check=True)
    return statistics.median(timeit.repeat(run, number=1, repeat=7))


def read_totals(results_directory: Path) -> dict[str, float]:
    """Return the total points by roll from `results_directory`."""
    return {
        student["roll"]: student["total"]
        for student in json.loads((results_directory / "results.json").read_text())["students"]
    }
