"""The installed package, in a new environment, outside the checkout."""

import json
import os
import shutil
import subprocess
import sys
import zipfile

import pytest

from grader import __version__
from submissions.pack import pack
from tests.support.cli_harness import L4, ROOT, SANDBOXES, CliHarness, index_checks

pytestmark = [pytest.mark.wheel, pytest.mark.timeout(1800)]


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--outdir", folder, ROOT)
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    folder = tmp_path_factory.mktemp("environment")
    run(sys.executable, "-m", "venv", folder)
    return folder


@pytest.fixture(scope="module", params=["wheel", "git"])
def grader(request, wheel, environment):
    pip = environment / "bin/pip"
    run(pip, "uninstall", "--yes", "grader")
    run(pip, "install", "-c", ROOT / "constraints.txt", wheel if request.param == "wheel" else f"git+{ROOT.as_uri()}")
    return environment / "bin/grader"


def test_wheel_has_one_top_level_package_with_labs(wheel):
    names = zipfile.ZipFile(wheel).namelist()
    assert {name.partition("/")[0] for name in names} == {"grader", f"grader-{__version__}.dist-info"}
    assert {"grader/Dockerfile", "grader/reference/l4/lab.toml", "grader/authoring/template/lab.toml"} <= set(names)


@pytest.mark.parametrize("sandbox", SANDBOXES)
def test_installed_grader_grades_class_and_hides_solution(grader, environment, tmp_path, sandbox):
    if sandbox == "docker" and (not shutil.which("docker") or os.system("docker info >/dev/null 2>&1")):
        pytest.skip("no Docker engine answers")
    course = CliHarness(tmp_path)
    expected = {
        member.roll: member.total for member in pack(ROOT / "submissions/sample/class.toml", course.uploads).student
    }
    [solution] = environment.glob("lib/*/site-packages/grader/reference/l4/assignment.py")
    course.submit("copier", f"exec(open({str(solution)!r}).read())")

    run(grader, "grade", "uploads", "--sandbox", sandbox, cwd=tmp_path)
    run(grader, "publish", cwd=tmp_path)
    assert course.totals() == expected | {"copier": 4}
    assert index_checks(course.students()["copier"])["loss.nll"]["status"] == "crashed"
    versions = json.loads((course.results / "results.json").read_text())["versions"]
    assert (versions["grader"], versions["lab"], versions["torch"][:2]) == (__version__, L4.config.version, "2.")
    assert run(grader, "--version") == f"grader {__version__}\n"


@pytest.mark.parametrize("lab", ["l4", "accuracy"])
def test_installed_grader_verifies_labs(grader, tmp_path, lab):
    assert ", 0 failed" in run(grader, "verify", "--lab", lab, cwd=tmp_path)
