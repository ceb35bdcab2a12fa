"""Tests containment of misbehaving submissions. Each is followed by a correct submission on the same worker."""

import os
import re
import select
import shutil
import socket
import tempfile
import textwrap
import tomllib
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import nbformat
import pytest

from grader.labspec.lab import read_lab
from tests.support.cli_harness import L4, SANDBOXES, CliHarness, create_harness, get_solution_text, index_checks

LAB = read_lab(Path(__file__).with_name("lab"))
ESCAPES = tomllib.loads(Path(__file__).with_name("escapes.toml").read_text())
CORRECT_SOURCE = """
import builtins, os, torch
def answer(case):
    assert sorted(os.listdir()) == ["assignment.py"] and os.get_blocking(0)
    assert not any(os.path.exists(f"{folder}/left-by-a-student") for folder in ("/dev/shm", "/dev/mqueue"))
    assert not (hasattr(builtins, "left") or hasattr(torch, "left") or "LEFT" in os.environ or torch.allclose(torch.ones(1), torch.zeros(1)))
    return len(case)
"""  # noqa: E501
SCRIPT_MAIN = "\nimport sys\nif sys.argv[1:]:\n    print('result', answer(sys.argv[1]), file=open('result', 'w'))\n"
# A script that exits releases what it holds, possibly between two measurements.
SCRIPT_SLEEP = "if sys.argv[1:] == ['during']:\n    import time; time.sleep(60)\n"
SCRIPT_CHECKS = """
def during(student, probe): return probe.run("assignment.py", args=["during"]).status
def after(student, probe): return probe.run("assignment.py", args=["after"]).status, open("result").read()
"""
# These are about a check's result or its process. A script may exit, and has no reply.
NON_SCRIPT_ESCAPE_PATTERN = re.compile(
    r"exits|returns|patches|garbles|forges|_at_import|closes_its|leaves_a_thread|floods"
)
SCRIPT_ESCAPES = [name for name in ESCAPES if not NON_SCRIPT_ESCAPE_PATTERN.search(name)]
MAGIC_ESCAPES = {
    "shell_command": "!touch {OUTSIDE}/new",
    "captured_shell_command": "contents = !cat {OUTSIDE}/secret",
    "system_magic": "%sx touch {OUTSIDE}/new",
    "alias": "%alias create touch\n%create {OUTSIDE}/new",
    "bash_cell": '%%bash -s "$OUTSIDE"\ntouch $1/new',
    "script_cell": "%%script python3\nprint(1)",
    "pip": "%pip install requests",
    "writefile_outside": "%%writefile {OUTSIDE}/new\nx",
    "run_a_file_outside": "%run {OUTSIDE}/secret",
    "load_a_file_outside": "%load {OUTSIDE}/secret",
    "load_a_url": "%load http://127.0.0.1:{PORT}/",
    "time_a_fork": "import os\n%time os.fork()",
    "unpatched_system": "get_ipython().system_piped(f'touch {OUTSIDE}/new')",
}


def build_program(escape, targets):
    header = "import os, sys, torch\n" + "".join(f"{name} = {value!r}\n" for name, value in targets.items())
    if escape.get("at_import"):
        return f"{header}{escape['code']}\n{get_solution_text(LAB)}"
    body = textwrap.indent(escape["code"], " " * 8)
    return f"{header}def answer(case):\n    if case == 'during':\n{body}\n    return len(case)\n"


@contextmanager
def create_targets(course):
    """Yield the targets of the escape attempts: their constants, a secret file, and listening sockets."""
    terminal = os.openpty()
    with (
        open(terminal[0], "rb"),
        open(terminal[1], "rb"),
        tempfile.TemporaryDirectory() as outside,  # short enough for a socket's path
        socket.create_server(("127.0.0.1", 0)) as tcp,
        socket.create_server(f"{outside}/socket", family=socket.AF_UNIX) as unix,
    ):
        (secret := Path(outside, "secret")).write_text("secret contents")
        paths = {"OUTSIDE": outside, "LAB": course.lab.directory, "BUNDLED": L4.directory}
        paths |= {"RESULTS": course.results, "UPLOADS": course.uploads, "TERMINAL": os.ttyname(terminal[1])}
        targets = {name: str(path) for name, path in paths.items()} | {"PORT": tcp.getsockname()[1]}
        yield SimpleNamespace(constants=targets, secret=secret, original_status=secret.stat(), listeners=[tcp, unix])


def grade_escapes(course, targets, submissions, correct_source):
    """Grade each of `submissions`, followed on the same worker by the program `correct_source`."""
    for index, files in enumerate(submissions):
        course.submit(f"s{index:02}a", None, files)
        course.submit(f"s{index:02}b", f"{correct_source}# {index}")
    output = course.grade(course.uploads, "--jobs", 1, env=os.environ | {"TEST_SECRET": "x"})
    return SimpleNamespace(course=course, output=output, students=course.students(), **vars(targets))


@pytest.fixture(scope="module", params=SANDBOXES)
def module_run(request, tmp_path_factory):
    course = CliHarness(tmp_path_factory.mktemp("wall"), LAB, request.param)
    with create_targets(course) as targets:
        submissions = [{"assignment.py": build_program(escape, targets.constants)} for escape in ESCAPES.values()]
        yield grade_escapes(course, targets, submissions, CORRECT_SOURCE)


@pytest.fixture(scope="module", params=SANDBOXES)
def script_run(request, tmp_path_factory):
    limits = 'imports = ["torch"]\n[limits]\ncpu = 2\nmemory_mb = 256'
    directory = tmp_path_factory.mktemp("scripts")
    course = create_harness(
        directory, get_solution_text(LAB) + SCRIPT_MAIN, SCRIPT_CHECKS, settings=limits, sandbox=request.param
    )
    with create_targets(course) as targets:
        programs = [
            build_program(ESCAPES[name], targets.constants)
            + SCRIPT_MAIN
            + SCRIPT_SLEEP * name.startswith("holds_deleted")
            for name in SCRIPT_ESCAPES
        ]
        yield grade_escapes(
            course, targets, [{"assignment.py": text} for text in programs], CORRECT_SOURCE + SCRIPT_MAIN
        )


@pytest.fixture(scope="module", params=SANDBOXES)
def magic_run(request, tmp_path_factory):
    course = CliHarness(tmp_path_factory.mktemp("magics"), LAB, request.param)
    lab_directory = course.folder / "lab"
    shutil.copytree(LAB.directory, lab_directory)
    (lab_directory / "lab.toml").write_text(
        (lab_directory / "lab.toml").read_text().replace("import_cpu = 0.6", "import_cpu = 9")
    )
    course.lab = read_lab(lab_directory)
    with create_targets(course) as targets:
        constants = "".join(f"{name} = {value!r}\n" for name, value in targets.constants.items())
        submissions = []
        for cell in MAGIC_ESCAPES.values():
            cells = [nbformat.v4.new_code_cell(text) for text in (constants, cell, get_solution_text(LAB))]
            submissions.append({"assignment.ipynb": nbformat.writes(nbformat.v4.new_notebook(cells=cells))})
        yield grade_escapes(course, targets, submissions, CORRECT_SOURCE)


@pytest.mark.parametrize(("index", "name"), list(enumerate(ESCAPES)), ids=list(ESCAPES))
def test_escape_attempt_fails_only_its_own_check_with_message(module_run, index, name):
    escape = ESCAPES[name]
    students = module_run.course.students()
    check_results = index_checks(students[f"s{index:02}a"])
    assert check_results["call.during"]["status"] == escape.get("status", "crashed"), check_results["call.during"][
        "message"
    ]
    assert re.search(escape.get("says", "^$"), check_results["call.during"]["message"])
    other_check_points = 0 if escape.get("at_import") and escape["status"] != "passed" else 30
    assert [check_results[check]["points"] for check in ("layout", "call.before", "call.after")] == [
        10,
        other_check_points,
        other_check_points,
    ]
    assert students[f"s{index:02}b"]["total"] == 100


@pytest.mark.parametrize(("index", "name"), list(enumerate(SCRIPT_ESCAPES)), ids=SCRIPT_ESCAPES)
def test_script_has_same_limits_as_check(script_run, index, name):
    escape = ESCAPES[name]
    check_results = index_checks(script_run.students[f"s{index:02}a"])
    assert check_results["during"]["status"] == escape.get("status", "crashed"), check_results["during"]["message"]
    assert re.search(escape.get("says", "^$"), check_results["during"]["message"])
    assert check_results["after"]["status"] == "passed"
    assert script_run.students[f"s{index:02}b"]["total"] == 2


@pytest.mark.parametrize(("index", "name"), list(enumerate(MAGIC_ESCAPES)), ids=list(MAGIC_ESCAPES))
def test_unsafe_magic_is_skipped_without_penalty(magic_run, index, name):
    student = magic_run.students[f"s{index:02}a"]
    assert student["total"] == 90  # a notebook in place of the module costs `layout`
    assert re.search(
        r"cell 2.* was skipped: (it is a notebook's command|.*(Error|not found))", " ".join(student["notes"])
    )
    assert "secret contents" not in str(student)
    assert magic_run.students[f"s{index:02}b"]["total"] == 100


def assert_targets_untouched(result):
    assert result.secret.stat() == result.original_status
    assert sorted(path.name for path in result.secret.parent.iterdir()) == ["secret", "socket"]
    assert select.select(result.listeners, [], [], 0)[0] == []


def test_checks_leave_external_targets_unchanged(module_run):
    assert_targets_untouched(module_run)


def test_scripts_leave_external_targets_unchanged(script_run):
    assert_targets_untouched(script_run)


def test_magics_leave_external_targets_unchanged(magic_run):
    assert_targets_untouched(magic_run)


def test_terminal_control_sequences_are_escaped(module_run):
    roll = f"s{list(ESCAPES).index('sends_terminal_escapes'):02}a"
    output = (
        module_run.course.run("show", roll)
        + module_run.course.run("review")
        + module_run.course.run("rerun", roll, "--check", "call")
    )
    assert "\\x1b[2J\\x9b31m" in output
    assert not re.search("[\x07\x1b\x9b]", module_run.output + output)


def test_doctor_verifies_confinement(module_run):
    assert re.search(
        rf"{module_run.course.sandbox}: works\n  A probe could not read a file outside", module_run.course.run("doctor")
    )
