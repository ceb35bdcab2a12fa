"""A killed grader leaves no temporary directory beyond the next run."""

import os
import signal
import subprocess
import tempfile
import time

import psutil
import pytest

from grader.temporary import create_directory, temporary_directory
from tests.support.cli_harness import GRADER, create_harness

SOLUTION = "def f(): return 1"
UNUSED_PID = 999_999_999


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGKILL])
def test_directories_of_a_killed_grader_are_removed(tmp_path, signal_number):
    course = create_harness(tmp_path, SOLUTION, "def c(s, p): return s.f()", {"hidden/labels.txt": "1"})
    course.submit("s1", "import time\ndef f():\n    open('started', 'w').close()\n    time.sleep(600)")
    (temporary_root := tmp_path / "tmp").mkdir()
    environment = os.environ | {"TMPDIR": str(temporary_root)}
    with psutil.Popen([*GRADER, *course.build_grade_arguments()], cwd=tmp_path, env=environment) as grader:
        while not any("started" in names for _, _, names in os.walk(temporary_root)):
            assert grader.poll() is None
            time.sleep(0.05)
        workers = grader.children() if signal_number == signal.SIGKILL else []
        for worker in workers:
            worker.suspend()  # or it would remove its own directory
        for process in grader, *workers:
            process.send_signal(signal_number)
    if signal_number == signal.SIGKILL:
        assert sorted(path.name.split("-")[1] for path in temporary_root.iterdir()) == ["lab", "worker"]
        course.submit("s1", SOLUTION)
        course.grade(env=environment)
    assert list(temporary_root.iterdir()) == []


def test_only_orphans_of_this_host_are_removed(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    live = create_directory("lab")
    orphan = live.with_name(live.name.replace(f"-{os.getpid()}-", f"-{UNUSED_PID}-"))
    subprocess.run(["mkdir", "-p", orphan / ("d/" * 1500)], check=True)
    unrelated = [tmp_path / "grader-lab-notes", tmp_path / f"grader-lab-00000000-{UNUSED_PID}-abc"]
    for directory in unrelated:
        directory.mkdir()
    with temporary_directory("lab") as directory:
        assert set(tmp_path.iterdir()) == {live, directory, *unrelated}
    assert not directory.exists()
