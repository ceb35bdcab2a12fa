"""Tests the sandbox with different installations, machine states and resources that a submission leaks."""

import os
import shutil
import subprocess
import sys
import sysconfig
from dataclasses import replace
from itertools import groupby
from pathlib import Path

import pytest

from grader.labspec.discovery import locate_lab
from grader.labspec.lab import read_lab
from grader.runner import cached_session
from grader.runner.baseline_builder import build_baseline
from grader.runner.evaluate import evaluate_submission
from grader.runner.submission import Submission
from grader.sandbox.local_backend import LocalBackend
from tests.support.cli_harness import ROOT, create_harness, index_checks

SITE_PACKAGES = sysconfig.get_path("purelib")


@pytest.mark.parametrize("install_location", ["user", "path"])
def test_user_site_and_pythonpath_libraries_are_readable_in_sandbox(course, tmp_path, install_location):
    base_command = [sys._base_executable, "-m", "grader"]
    environment = os.environ | {"HOME": str(tmp_path), "PYTHONPATH": str(ROOT)}
    if install_location == "user":
        user_site_packages = Path(sysconfig.get_path("purelib", "posix_user", {"userbase": tmp_path / ".local"}))
        user_site_packages.parent.mkdir(parents=True)
        user_site_packages.symlink_to(SITE_PACKAGES)
    else:
        environment["PYTHONPATH"] += os.pathsep + SITE_PACKAGES
    course.submit("s1", course.edit_solution(("return (", "import scipy.special; print(pred[:2]); return (")))
    subprocess.run([*base_command, *course.build_grade_arguments()], cwd=course.folder, env=environment, check=True)
    assert course.totals() == {"s1": 10}


def test_unreadable_library_is_grader_error(course, tmp_path):
    packages = tmp_path / "packages"
    (packages / "far-1.dist-info").mkdir(parents=True)
    (tmp_path / "elsewhere.py").touch()
    (packages / "far.py").symlink_to(tmp_path / "elsewhere.py")
    config_path = course.lab.directory / "lab.toml"
    config_path.write_text('imports = ["far"]\n' + config_path.read_text())
    course.submit("s1", course.solution)
    output = course.grade(status=1, env=os.environ | {"PYTHONPATH": f"{ROOT}{os.pathsep}{packages}"})
    assert "cannot read its libraries" in output and "far.py" in output


@pytest.mark.skipif(os.geteuid() != 0 or not shutil.which("unshare"), reason="mounts a small file system")
def test_full_temporary_directory_is_grader_error(course, tmp_path):
    small_directory = tmp_path / "small"
    small_directory.mkdir()
    course.submit("s1", course.edit_solution(("return (", "open('f', 'wb').write(bytes(1 << 24)); return (")))
    script = 'mount -t tmpfs -o size=8m none "$TMPDIR" && exec "$@"'
    command = [
        "unshare",
        "--mount",
        "sh",
        "-c",
        script,
        "sh",
        sys.executable,
        "-m",
        "grader",
        *course.build_grade_arguments(),
    ]
    completed = subprocess.run(
        command, cwd=course.folder, env=os.environ | {"TMPDIR": str(small_directory)}, capture_output=True
    )
    assert completed.returncode == 1 and b"is full" in completed.stderr


def test_idle_thread_or_large_import_does_not_trigger_reimport(tmp_path):
    checks_source = "".join(f"def c{index}(s, p): return s.calls()\n" for index in range(3))
    counter_template = "count = []\ndef calls():\n    count.append(1)\n    {}\n    return len(count)\n"
    course = create_harness(tmp_path, counter_template.format(""), checks_source, settings="[limits]\nmemory_mb = 256")
    judges_path = course.lab.directory / "judges.py"
    judges_path.write_text(
        "from grader.judging.verdict import failed, passed\n"
        "JUDGES = dict.fromkeys(['c0', 'c1', 'c2'], lambda e: passed(notes=(f'call {e.seen}',)))"
    )
    start_thread_source = "import threading, time; threading.Thread(target=time.sleep, args=[999]).start()"
    course.submit(
        "s1", f"{start_thread_source}\nbig = bytearray(100 << 20)\n{counter_template.format(start_thread_source)}"
    )
    course.grade()
    assert [check_result["message"] for check_result in index_checks(course.students()["s1"]).values()] == [
        "call 1",
        "call 2",
        "call 3",
    ]


def test_lab_without_torch_loads_it_only_on_student_import(tmp_path):
    course = create_harness(tmp_path, "import sys\ndef f(): return 'torch' in sys.modules", "def c(s, p): return s.f()")
    course.submit("s1", "def f(): return False")
    gpu_source = "\ndef f(): return torch.compile(lambda: torch.zeros(1).cuda().bool().item())()"
    course.submit("s2", "import torch" + gpu_source)
    course.submit("s3", "import math, torch" + gpu_source)
    course.submit("s4", "import sys\n# import torch\ndef f(): return 'torch' in sys.modules")
    course.grade()
    assert course.totals() == {"s1": 1, "s2": 1, "s3": 1, "s4": 1}


def test_each_file_is_imported_once_per_round():
    class RecordingSandbox:
        def __init__(self, sandbox):
            self.sandbox = sandbox
            self.files = []

        def observe(self, files, requests):
            self.files += [request.file for request in requests]
            return self.sandbox.observe(files, requests)

    lab = read_lab(locate_lab("weather"))
    with cached_session.open_session(lab, None, LocalBackend("native", [], print), 1) as session:
        baseline = build_baseline(session)[0]
        recorder = RecordingSandbox(session.sandbox)
        result = evaluate_submission(replace(session, sandbox=recorder), baseline, Submission(dict(lab.solution)))
    assert {verdict.share for verdict in result.verdicts.values()} == {1}
    assert [file for file, _ in groupby(recorder.files)] == ["stats/summary.py", "", "model/line.ipynb"]
