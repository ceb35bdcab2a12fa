"""What the grader is compared with: one pytest process per student, and Otter."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks.classes import LAB
from grader.runner import lab_modules

CHECKS = Path(__file__).with_name("peer_checks.py")
# One thread each is the fastest way to run a process per core.
ENVIRONMENT = os.environ | {"OMP_NUM_THREADS": "1", "MPLBACKEND": "Agg", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
OTTER_TEST = """
from otter.test_files import test_case
OK_FORMAT = False
name = "lab"

@test_case(points=1)
def test_everything(env):
    import sys, types
    sys.modules["assignment"] = types.SimpleNamespace(**env)
    sys.path.insert(0, "support")
    import peer_checks
    for kind in "nll", "svm", "ranking":
        for check in "forward", "loss", "evaluate", "batches", "training", "speed":
            getattr(peer_checks, f"test_{check}")(kind)
"""


def time_pytest(programs: Sequence[str], jobs: int, must_pass: bool, tests: str = "") -> float:
    """Return the wall seconds per student for `programs`, `jobs` at a time. Non-empty `tests` replace Lab 4's."""

    def grade(directory: Path) -> None:
        if tests:
            (directory / CHECKS.name).write_text(tests)
        command = [sys.executable, "-m", "pytest", "-q", "--tb=line", "-p", "pytest_timeout", CHECKS.name]
        subprocess.run(command, cwd=directory, env=ENVIRONMENT, stdout=subprocess.DEVNULL, check=must_pass)

    return _time_per_student(grade, programs, jobs)


def time_otter(otter: str, programs: Sequence[str], jobs: int) -> float:
    """Return the wall seconds per student for grading `programs` with the executable `otter`, `jobs` at a time."""
    with tempfile.TemporaryDirectory() as build_directory:
        Path(build_directory, "support").mkdir()  # Otter rejects a second .py file beside the submission
        _write_support_files(Path(build_directory, "support"))
        Path(build_directory, "tests").mkdir()
        Path(build_directory, "tests/lab.py").write_text(OTTER_TEST)
        subprocess.run([otter, "generate", "support"], cwd=build_directory, check=True)
        environment = ENVIRONMENT | {"PATH": f"{Path(otter).parent}{os.pathsep}{os.environ['PATH']}"}

        def grade(directory: Path) -> None:
            script = directory / "assignment.py"  # Otter runs the file as a script, so remove the main block
            script.write_text(script.read_text().partition("if __name__")[0])
            command = [otter, "run", "--no-logo", "-a", f"{build_directory}/autograder.zip", script.name]
            result = subprocess.run(command, cwd=directory, env=environment, capture_output=True, text=True)
            if "(100.000%)" not in result.stdout:
                raise RuntimeError(f"Otter failed a correct student:\n{result.stdout}{result.stderr}")

        return _time_per_student(grade, programs, jobs)


def _time_per_student(grade: Callable[[Path], None], programs: Sequence[str], jobs: int) -> float:
    def time_grading(directory: Path) -> float:
        started = time.perf_counter()
        grade(directory)
        return time.perf_counter() - started

    with tempfile.TemporaryDirectory() as root, ThreadPoolExecutor(jobs) as threads:
        directories = [Path(root, str(number)) for number in range(len(programs))]
        for directory, text in zip(directories, programs, strict=True):
            directory.mkdir()
            _write_support_files(directory)
            (directory / "assignment.py").write_text(text)
        # Not the batch's wall time: in a small sample, the idle core at its end would count against the peer.
        return sum(threads.map(time_grading, directories)) / len(directories) / jobs


def _write_support_files(directory: Path) -> None:
    """Write the pytest file, the solution and the data set to `directory`."""
    shutil.copy(CHECKS, directory)
    (directory / "solution.py").write_text(LAB.solution[LAB.config.file].decode())
    with lab_modules.load_lab_modules(LAB) as loaded:
        np.savez(directory / "data.npz", allow_pickle=False, **loaded.build_dataset(None).public)
