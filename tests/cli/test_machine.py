"""Behaviour under different host configurations."""

import codecs
import json
import os
import pwd

import pytest

from tests.support.cli_harness import CliHarness, create_template_harness
from tests.support.fake_docker import DAEMON_ERROR, install_fake_docker, pop_docker_commands

# Windows refuses to replace a file that Excel has open.
LOCKED_FILE_PATCH = """
import os
def replace(draft, path, replace=os.replace):
    if os.path.basename(path) == "grades.csv":
        raise PermissionError(13, "Access is denied", str(draft))
    replace(draft, path)
os.replace = replace
"""


@pytest.fixture(scope="module")
def graded_course(tmp_path_factory):
    course = create_template_harness(tmp_path_factory.mktemp("machine"))
    course.submit("s1", course.solution)
    (course.folder / "roster.csv").write_text("Roll,Name\ns1,Zoë Müller\n", encoding="utf-8")
    course.grade(course.uploads, "--roster", "roster.csv")
    return course


def test_grades_csv_has_utf8_bom(graded_course):
    table = (graded_course.results / "grades.csv").read_bytes()
    assert table.startswith(codecs.BOM_UTF8 + b"roll,") and "Zoë Müller".encode() in table


def test_log_username_ignores_environment(graded_course):
    forged_variables = dict.fromkeys(("USER", "LOGNAME", "LNAME", "USERNAME", "SUDO_USER"), "professor")
    graded_course.run("override", "s1", "loss", 3, "--reason", "Forged", env=os.environ | forged_variables)
    usernames = {line.split("  ")[1] for line in graded_course.run("log").splitlines()}
    assert usernames == {pwd.getpwuid(os.getuid()).pw_name}


def test_decision_is_stored_when_grades_csv_is_locked(graded_course, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(LOCKED_FILE_PATCH)
    env = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")])}
    output = graded_course.run("override", "s1", "loss", 6, "--reason", "While open", env=env, status=2)
    assert "is stored" in output and "results/grades.csv" in output and "close it" in output
    assert "While open" in graded_course.run("log")
    assert graded_course.totals() == {"s1": 7}
    assert not list(graded_course.results.glob(".grades.csv*"))
    graded_course.run("report")
    assert "graded,7" in (graded_course.results / "grades.csv").read_text(encoding="utf-8-sig")


def test_auto_falls_back_when_no_container_starts(course):
    course = CliHarness(course.folder, course.lab, "auto")
    env = install_fake_docker(course.folder)
    for index in range(3):
        course.submit(f"s{index}", f"{course.solution}# {index}")
    output = course.grade(course.uploads, "--jobs", 2, env=env)
    assert output.count("Using the native sandbox. The docker sandbox cannot be used.") == 1
    assert "s in the native sandbox" in output
    assert course.totals() == {"s0": 10, "s1": 10, "s2": 10}
    assert "run" in pop_docker_commands(course.folder)

    assert "Ran the code of 0 students" in course.grade(env=env)
    assert "run" not in pop_docker_commands(course.folder)
    assert json.loads((course.results / "results.json").read_text())["sandbox"] == "native"


def test_explicit_sandbox_has_no_fallback(course):
    course.sandbox = "docker"
    course.submit("s1", course.solution)
    output = course.grade(env=install_fake_docker(course.folder), status=1)
    assert DAEMON_ERROR in output and "native" not in output
