"""Running a lab's own `test_*.py` on its solution."""

import os
import subprocess
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from xml.etree import ElementTree

from grader.temporary import temporary_directory

Finding = tuple[str, list[str]]
"""The name of a verification step, and its error messages. The step passed if there are none."""


@contextmanager
def start_tests(lab_directory: Path, excluded_names: Collection[str]) -> Iterator[Iterator[Finding]]:
    """Start pytest on the `test_*.py` of `lab_directory`, and yield an iterator that waits for its findings.

    These tests compare the solution with an independent reference. `excluded_names` are the test files that run in
    the sandbox as checks. The pytest process is killed when the context exits.
    """
    test_paths = sorted(path for path in lab_directory.glob("test_*.py") if path.name not in excluded_names)
    if not test_paths:
        yield iter(())
        return
    with temporary_directory("tests") as working_directory:
        report_path = Path(working_directory, "junit.xml")
        options = ["-q", "-c", os.devnull, f"--rootdir={lab_directory}", "-p", "no:cacheprovider", "--timeout=300"]
        import_paths = [str(lab_directory / "solution"), str(lab_directory / "provided")]
        if inherited_path := os.environ.get("PYTHONPATH"):
            import_paths.append(inherited_path)
        environment = {"MPLBACKEND": "Agg", "OMP_NUM_THREADS": "1", "PYTHONPATH": os.pathsep.join(import_paths)}
        process = subprocess.Popen(
            [sys.executable, "-B", "-m", "pytest", *options, f"--junitxml={report_path}", *test_paths],
            cwd=working_directory,
            env=os.environ | environment,
            stdout=subprocess.DEVNULL,
        )

        def collect_findings() -> Iterator[Finding]:
            """Wait for pytest, then yield a finding for each test case, and one more if pytest exited abnormally."""
            status = process.wait()
            if report_path.exists():
                for case in ElementTree.parse(report_path).iter("testcase"):
                    errors = [element.get("message", "") for element in case if element.tag in ("failure", "error")]
                    yield case.get("name", ""), errors
            # Status 5 means that the files are only helper modules. A negative status is a signal.
            if status not in (0, 1, 5) or not report_path.exists():
                yield "the lab's own tests run", [f"pytest ended with status {status}. Try: pytest {test_paths[0]}"]

        try:
            yield collect_findings()
        finally:
            process.kill()
            process.wait()
