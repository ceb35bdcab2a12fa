"""A script that runs pytest on an author's project, and writes a JSON report of the tests and the files that it used.

Usage: python pytest_discovery.py REPORT_PATH PYTEST_ARGUMENT...
"""

import json
import os
import sys
from pathlib import Path
from typing import Any

import pytest


class Recorder:
    """A pytest plugin and audit hook that records the tests that run and the files that they write."""

    def __init__(self) -> None:
        self.tests: dict[str, bool] = {}  # by node id without parameters: whether a case was neither skipped nor xfail
        self.is_output: dict[str, bool] = {}  # by path: whether it was truncated before it was read

    def record_open(self, event: str, arguments: tuple[Any, ...]) -> None:
        """Record, for the first `open` audit event of each path, whether it truncates the file."""
        if event == "open" and not isinstance(arguments[0], int):
            self.is_output.setdefault(os.path.abspath(os.fsdecode(arguments[0])), bool(arguments[2] & os.O_TRUNC))

    def pytest_ignore_collect(self, collection_path: Path) -> bool | None:
        """Skip a directory that has a lab.toml. Return None otherwise, which defers to other plugins."""
        return True if (collection_path / "lab.toml").is_file() else None

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        """Register each collected test function as ungraded, under its node id without parameters."""
        for item in session.items:
            if isinstance(item, pytest.Function):
                self.tests[item.nodeid.partition("[")[0]] = False

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        """Mark the test of `report` as graded if any phase failed or its call passed."""
        test = report.nodeid.partition("[")[0]
        if test in self.tests and (report.failed or (report.when == "call" and report.passed)):
            self.tests[test] = True


def main(report_path: str, *arguments: str) -> int:
    """Run pytest with `arguments`, write the report to `report_path`, and return pytest's exit status.

    Prepends the working directory and its src/ to `sys.path`, and installs a permanent audit hook.
    """
    root = os.getcwd()
    sys.path[:0] = [root, os.path.join(root, "src")]
    recorder = Recorder()
    sys.addaudithook(recorder.record_open)
    status = pytest.main(list(arguments), plugins=[recorder])
    files = (getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values()))
    report = {
        "tests": recorder.tests,
        "modules": [os.path.abspath(file) for file in files if isinstance(file, str)],
        "outputs": [path for path, is_output in recorder.is_output.items() if is_output],
    }
    Path(report_path).write_text(json.dumps(report))
    return status


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
