"""Lets `pytest path/to/lab` run `grader verify` on the lab."""

import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import pytest


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.File | None:
    return LabFile.from_parent(parent, path=file_path) if file_path.name == "lab.toml" else None


class LabFile(pytest.File):
    def collect(self) -> Iterator[pytest.Item]:
        yield pytest.Function.from_parent(self, name="verify", callobj=lambda: _run_verify(self.path.parent))


def _run_verify(lab_directory: Path) -> None:
    """Run `grader verify` on `lab_directory` in a subprocess, and fail the test with its output on a non-zero exit."""
    command = [sys.executable, "-m", "grader", "verify", "--lab", str(lab_directory)]
    process = subprocess.run(command, capture_output=True, text=True)
    if process.returncode:
        pytest.fail(process.stdout + process.stderr, pytrace=False)
