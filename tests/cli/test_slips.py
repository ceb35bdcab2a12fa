"""Common usage errors produce a message with the remedy, and lose no data."""

import os
import re
import shutil
import sqlite3
import stat
import subprocess
import sys
from contextlib import closing

import pytest

from grader.cli import app
from tests.support.cli_harness import CliHarness, create_template_harness

WORKSHEET = 'Identifier,Status,Grade,"Maximum grade","Last modified (grade)"\nParticipant 9,No submission,,10,-\n'


@pytest.fixture(scope="module")
def graded_course(tmp_path_factory):
    course = create_template_harness(tmp_path_factory.mktemp("slips") / "mes élèves")
    upload = course.submit("22b0001", course.edit_solution((".mean()", ".sum()")))
    (course.uploads / "Ana Example_4711_assignsubmission_file").mkdir()
    upload.rename(course.uploads / "Ana Example_4711_assignsubmission_file" / upload.name)
    course.grade()
    (course.folder / "empty").mkdir()
    (course.folder / "other.csv").write_text(WORKSHEET)
    return course


@pytest.mark.parametrize(
    ("command", "expected_message"),
    [
        ("grade nowhere", "does not exist"),
        ("grade empty", "No submission was found"),
        ("grade --out fresh", "Give the submissions"),
        ("grade uploads --lab l5", "There is no lab `l5`"),
        ("grade uploads --lab l4", "holds the lab mse"),
        ("grade uploads --lab l4 --out fresh", "Give the right lab"),
        ("grade uploads --roster other.csv", "another assignment"),
        ("grade uploads --roster empty", "Is a directory"),
        ("grade uploads --dataset other.csv --force", "takes no --dataset"),
        ("grade uploads --out other.csv", "give another"),
        ("grade uploads --jobs 0", "--jobs"),
        ("show 22b001", "Did you mean 22b0001?"),
        ("show 22b0001 --out empty", "There is no gradebook"),
        ("override 22b0001 los 1 --reason x", "There are: layout, loss, total"),
        ("override 22b0001 loss 9.5 --reason x", "from 0 to 9"),
        ("override 22b0001 loss nan --reason x", "from 0 to 9"),
        ("override 22b0001 loss -1 --reason x", "from 0 to 9"),
        ("override 22b0001 loss --withdraw --reason x", "no override"),
        ("override 22b0001 loss 1", "--reason"),
        ("rule g7 --credit 0.5 --reason x", "There is no group g7"),
        ("rule g1 --credit 50 --reason x", "from 0 to 1"),
        ("rerun 22b0001 --check nope", "there is no check"),
        ("rerun 22b0001 --with nowhere.py", "does not exist"),
        ("rerun 22b0001 --with other.csv --keep", "--reason"),
        ("handout mse --lab mse", "exists and differs"),
    ],
)
def test_usage_error_prints_advice_and_changes_no_score(graded_course, command, expected_message):
    sandbox = ["--sandbox", "native"] * command.startswith("grade")
    assert expected_message in graded_course.run(*command.split(), *sandbox, status=2)
    assert "5.5/10" in graded_course.run("show", "22b0001")


def test_newer_gradebook_format_is_rejected_unmodified(graded_course, tmp_path):
    gradebook_path = shutil.copy(graded_course.results / "gradebook.sqlite", tmp_path)
    with closing(sqlite3.connect(gradebook_path)) as database:
        database.execute("PRAGMA user_version = 4")
    original_content = (tmp_path / "gradebook.sqlite").read_bytes()
    assert "Upgrade grader" in graded_course.grade(graded_course.uploads, "--out", tmp_path, status=2)
    assert (tmp_path / "gradebook.sqlite").read_bytes() == original_content


def test_output_fits_narrow_ascii_terminal(graded_course):
    output = graded_course.run("show", "22b0001", env=os.environ | {"COLUMNS": "40", "PYTHONIOENCODING": "ascii"})
    assert max(map(len, output.splitlines())) <= 40


def test_new_results_directory_is_owner_only(graded_course):
    assert stat.S_IMODE(graded_course.results.stat().st_mode) == 0o700


def test_group_writable_results_directory_keeps_group_permissions(course):
    course.submit("s1", course.solution)
    course.results.mkdir()
    course.results.chmod(0o770)
    course.grade(umask=0o022)
    course.run("publish", umask=0o077)
    assert {path.stat().st_mode & 0o067 for path in course.results.rglob("*")} == {0o060}


@pytest.mark.parametrize("command", [command.callback.__name__ for command in app.registered_commands])
def test_every_command_help_has_example(tmp_path, command):
    assert re.search(rf"Example:\s+grader {command}", CliHarness(tmp_path).run(command, "--help"))


def test_cli_import_loads_no_heavy_library():
    code = "import sys, grader.cli; print({'numpy', 'torch', 'docker', 'rich', 'jinja2'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
