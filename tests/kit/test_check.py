"""End-to-end tests of `check.py`, run from a handout as a student would."""

import os
import subprocess
import sys
import sysconfig
import tarfile
import venv
import zipfile
from pathlib import Path
from shutil import copytree

import pytest

from grader.filesystem import write_tree
from grader.labspec.discovery import locate_lab
from grader.labspec.lab import read_lab
from submissions.pack import pack
from tests.support.cli_harness import ROOT, CliHarness, index_checks
from tests.weather.test_shapes import CASES, HOSTILE

LAB = """name = "sums"
title = "Sums"
suffix = "S"
[limits]
cpu = 0.5
import_cpu = 0.5
[[check]]
id = "layout"
title = "Layout"
points = 1
[[check]]
id = "added"
title = "Added"
points = 3
public = true
[[check]]
id = "largest"
title = "Largest"
points = 3
public = true
[[check]]
id = "smallest"
title = "Smallest"
points = 3
hide_inputs = true
"""
SOLUTION = """def added(values):
    # TODO
    return sum(value for value in values)
    # END TODO


def largest(values):
    # TODO
    return max(values)
    # END TODO


def smallest(values):
    # TODO
    return min(values)
    # END TODO
"""
CHECKS = """PRIVATE = [4711, 4712]


def observed(function, values):
    return {"input": values, "result": function(values)}


def added(student, probe):
    return observed(student.added, probe.rng.integers(1000, size=3).tolist())  # a remark


def largest(student, probe):
    return observed(student.largest, probe.rng.integers(1000, size=3).tolist())


def smallest(student, probe):
    return observed(student.smallest, PRIVATE)
"""


def create_sums_course(directory, **extra_modules):
    files = {"lab.toml": LAB, "assignment.py": SOLUTION, "checks.py": CHECKS}
    files |= {f"{name}.py": text for name, text in extra_modules.items()}
    write_tree(directory / "sums", {name: text.encode() for name, text in files.items()})
    return CliHarness(directory, read_lab(directory / "sums"))


def build_handout(course):
    course.run("handout", "--lab", course.lab.directory, "--sandbox", "native")
    return course.folder / "handout"


def run_check_script(handout, *args, status, command=("check.py",), python=sys.executable, **env):
    """Run `check.py` in `handout` with `args`, assert its exit `status`, and return its output on one line."""
    env.setdefault("XDG_CACHE_HOME", str(handout.parent / "cache"))
    result = subprocess.run(
        [python, *command, *map(str, args)], cwd=handout, capture_output=True, text=True, env=os.environ | env
    )
    assert result.returncode == status and "Traceback" not in result.stderr, result.stdout + result.stderr
    return " ".join((result.stdout + result.stderr).split())


@pytest.fixture(scope="module")
def shared_handout(tmp_path_factory):
    return build_handout(create_sums_course(tmp_path_factory.mktemp("kit")))


@pytest.fixture
def handout(shared_handout, tmp_path):
    return copytree(shared_handout, tmp_path / "my wörk")


def write_assignment(handout, old="", new=""):
    """Write the solution with `old` replaced by `new`, or with `new` prepended if `old` is empty."""
    (handout / "assignment.py").write_text(SOLUTION.replace(old, new) if old else new + SOLUTION)


def test_packs_referenced_files_and_lists_omitted_files(handout):
    write_assignment(handout, new="import helper\n")
    write_tree(handout, {"helper.py": b"open('data/w.txt').close()", "data/w.txt": b"", "diary.txt": b""})
    output = run_check_script(handout, "22B0001", status=0)
    assert "Not packed: diary.txt" in output and "not public, and were not run: smallest." in output
    with tarfile.open(handout / "22b0001_S.tar.gz") as archive:
        assert archive.getnames() == [f"22b0001_S/{name}" for name in ("assignment.py", "helper.py", "data/w.txt")]


@pytest.mark.parametrize(
    ("code", "expected_text"),
    [
        ("while True: pass", "Stopped after 0.5 seconds of CPU time"),
        ("while True: __import__('time').sleep(0.01)", "Stopped after 1.5 seconds"),
        ("return 9**9**9", "Stopped after 1.5 seconds"),
        ("import ctypes; ctypes.string_at(0)", "crashed the Python interpreter"),
        ("import os; os._exit(3)", "the code exits the program"),
        ("return input()", "waits for input"),
        ("print('noise'); return 1 / 0", "ZeroDivisionError"),
    ],
)
def test_timeout_or_crash_fails_only_its_check(handout, code, expected_text):
    write_assignment(handout, "return sum(value for value in values)", code)
    output = run_check_script(handout, "s1", status=1)
    assert (
        expected_text in output
        and "assignment.py:3:" in output
        and "largest 3/3" in output
        and "noise" not in output.split("3:")[0]
    )
    assert "packed all the same, as s1_S.tar.gz" in output and (handout / "s1_S.tar.gz").is_file()


def test_top_level_infinite_loop_is_skipped(handout):
    write_assignment(handout, new="while True: pass\n")
    assert "assignment.py:1 was skipped" in run_check_script(handout, "s1", status=0)


def test_library_missing_from_grader_is_reported_and_blocked(handout, tmp_path):
    write_tree(tmp_path / "site", {"fancy.py": b"top = max"})
    write_assignment(handout, "return max(values)", "import fancy; return fancy.top(values)")
    output = run_check_script(handout, "s1", status=1, PYTHONPATH=str(tmp_path / "site"))
    assert "no library `fancy`, which assignment.py:9 imports" in output and "largest 0/3" in output


@pytest.fixture(scope="module")
def bare_python(tmp_path_factory):
    """Return an interpreter that has this environment's libraries, except torch and SciPy."""
    venv.create(directory := tmp_path_factory.mktemp("venv"), symlinks=True)
    [site] = directory.glob("lib/*/site-packages")
    for library in Path(sysconfig.get_path("purelib")).iterdir():
        if library.name not in ("torch", "scipy"):
            (site / library.name).symlink_to(library)
    return directory / "bin/python"


@pytest.mark.parametrize("line", ["import torch", "# import torch"])
def test_unused_library_is_not_required(handout, bare_python, line):
    write_assignment(handout, new=f"{line}\n")
    assert "3 of 3 checks passed" in run_check_script(handout, "s1", status=0, python=bare_python)


def test_library_missing_locally_prompts_installation(handout, bare_python):
    write_assignment(handout, "return max(values)", "import scipy; return max(values)")
    output = run_check_script(handout, "s1", status=2, python=bare_python)
    assert "needs `scipy`. The grader has it" in output and "0/3" not in output
    assert (handout / "s1_S.tar.gz").is_file()
    run_check_script(handout, "s1", status=0)


def test_existing_archive_is_checked_without_repacking(handout):
    with zipfile.ZipFile(handout / "s1_S.zip", "w") as archive:
        archive.writestr("work/assignment.py", SOLUTION + "def broken(:\n")
    output = run_check_script(handout, "s1_S.zip", status=1)
    assert "The folder is named work. Expected s1_S." in output and "SyntaxError" in output
    assert not list(handout.glob("*.tar.gz"))


@pytest.mark.parametrize(
    ("args", "expected_text"),
    [([], "Usage"), (["ROLL"], "your own roll"), (["../x"], "your own roll"), (["s1_S.tar.gz"], "no file")],
)
def test_invalid_arguments_print_error_message(handout, args, expected_text):
    assert expected_text in run_check_script(handout, *args, status=2)


def test_runs_twice_in_one_interpreter_without_unix_modules(handout):
    write_assignment(handout)
    session = """import os, runpy, subprocess, sys
del os.fork
sys.modules.update(dict.fromkeys(["resource", "termios", "pyseccomp"]))
for _ in range(2):
    try:
        runpy.run_path("check.py", run_name="__main__")
    except SystemExit as end:
        print("status", end.code, "grader" in sys.modules)
"""
    assert run_check_script(handout, "s1", status=0, command=("-c", session)).count("status 0 False") == 2


def test_runs_without_writable_cache(handout):
    write_assignment(handout)
    assert "3 of 3 checks passed" in run_check_script(handout, "s1", status=0, XDG_CACHE_HOME=str(handout / "check.py"))


@pytest.fixture(scope="module")
def two_file_handout(tmp_path_factory):
    directory = tmp_path_factory.mktemp("two")
    lab = LAB.replace('"Largest"', '"Largest"\nfile = "b/second.py"')
    files = {"solution/a/first.py": SOLUTION, "solution/b/second.py": SOLUTION, "checks.py": CHECKS}
    files["lab.toml"] = lab.replace("[limits]", 'file = "a/first.py"\n[limits]')
    write_tree(directory / "sums", {name: text.encode() for name, text in files.items()})
    return build_handout(CliHarness(directory, read_lab(directory / "sums")))


@pytest.mark.parametrize(
    ("side_effect", "isolation_condition"),
    [
        ("import helper", "__import__('helper').FOLDER == 'b'"),
        ("open('../left', 'w').close()", "not os.path.exists('../left')"),
        ("sys.modules['numpy'].pi = 3", "sys.modules['numpy'].pi > 3"),
        ("import json; json.JSONEncoder.left = 1", "not hasattr(__import__('json').JSONEncoder, 'left')"),
        ("os.environ['LEFT'] = '1'", "'LEFT' not in os.environ"),
    ],
)
def test_side_effects_are_isolated_between_files(two_file_handout, tmp_path, side_effect, isolation_condition):
    handout = copytree(two_file_handout, tmp_path / "work")
    imports = "import os, sys\nimport helper\n"
    second = SOLUTION.replace("return max(values)", f"return max(values) if {isolation_condition} else None")
    files = {"a/first.py": f"{imports}{side_effect}\n{SOLUTION}", "b/second.py": imports + second}
    for name, text in (files | {f"{directory}/helper.py": f"FOLDER = {directory!r}" for directory in "ab"}).items():
        (handout / name).write_text(text)
    run_check_script(handout, "s1", status=0)


def test_omitted_file_in_subdirectory_is_listed(two_file_handout, tmp_path):
    handout = copytree(two_file_handout, tmp_path / "work")
    write_tree(handout, {"a/utils.py": b"", "a/__pycache__/first.pyc": b"", "old/a.py": b""})
    assert "Not packed: a/utils.py, old layout" in run_check_script(handout, "s1", status=1)


def test_modified_staff_module_is_packed_and_reported_as_unused(tmp_path):
    course = create_sums_course(tmp_path, **{"provided/tools": "ONE = 1\n", "provided/more": "TWO = 2\n"})
    handout = build_handout(course)
    write_assignment(handout, "return max(values)", "import more, tools; return tools.top(values)")
    (handout / "tools.py").write_text("ONE = 1\ntop = max\n")
    (handout / "more.py").write_bytes(b"TWO = 2\r\n")
    note = "tools.py is the staff's file, so your changes to it are not used."
    output = run_check_script(handout, "s1", status=1)
    assert note in output and "Packed: assignment.py, tools.py layout" in output
    course.grade(handout / "s1_S.tar.gz")
    assert course.totals() == {"s1": 7} and course.students()["s1"]["notes"] == [note]


def test_kit_excludes_private_and_sandbox_code(shared_handout):
    with zipfile.ZipFile(shared_handout / "check.kit") as kit:
        names = kit.namelist()
        kit_content = b"".join(map(kit.read, kit.namelist()))
    assert b"def largest(student, probe)" in kit_content
    for secret in (
        b"for value in values)",
        b"4711, 4712",
        b"student.smallest",
        b"a remark",
        b"os.fork",
        b"import pyseccomp",
    ):
        assert secret not in kit_content
    assert not [name for name in names if "repair" in name or "worker/child_" in name]


def test_hardcoded_kit_values_score_zero(handout, tmp_path):
    expected = run_check_script(handout, "s1", status=1).partition("expected result ")[2].partition(",")[0]
    write_assignment(handout, "sum(value for value in values)", expected)
    run_check_script(handout, "s1", status=0)
    course = create_sums_course(tmp_path)
    course.grade(handout / "s1_S.tar.gz")
    assert index_checks(course.students()["s1"])["added"]["points"] == 0


@pytest.mark.parametrize("code", ["return 0", "raise ValueError(values)"])
def test_hide_inputs_omits_inputs_from_feedback(tmp_path, code):
    course = create_sums_course(tmp_path)
    course.grade(course.submit("s1", SOLUTION.replace("return min(values)", code)))
    course.run("publish")
    with zipfile.ZipFile(course.results / "publish/feedback.zip") as pages:
        page = pages.read(pages.namelist()[0]).decode()
    assert "does not show its inputs" in page and "4712" not in page
    assert "4712" in course.run("show", "s1")


@pytest.mark.parametrize(
    ("files", "expected_text"),
    [
        ({"checks": CHECKS.replace("probe.rng.integers(1000, size=3).tolist())  #", "[1, 2])  #")}, "any seed"),
        ({"checks": CHECKS.replace("(student.largest,", "(smallest and student.largest,")}, "private check `smallest`"),
        (
            {
                "checks": CHECKS.replace(
                    '    return {"in', '    if not values: return sum(value for value in values)\n    return {"in'
                )
            },
            "a line of the solution",
        ),
        (
            {"judges": "from grader.judging.evidence import by_equality\nJUDGES = {'added': by_equality}"},
            "judges/public",
        ),
        ({"judges/__init__": "", "judges/public": "import grader.lab.judges.metric"}, "the formulas of"),
    ],
)
def test_verify_detects_leaks_in_kit(tmp_path, files, expected_text):
    course = create_sums_course(tmp_path, **files)
    assert expected_text in " ".join(course.run("verify", "--lab", "sums", "--sandbox", "native", status=1).split())


@pytest.mark.long
@pytest.mark.parametrize("name", ["l4", "accuracy", "weather"])
def test_solution_packed_from_handout_gets_full_marks(tmp_path, name):
    course = CliHarness(tmp_path, read_lab(locate_lab(name)))
    handout = build_handout(course)
    for path, content in course.lab.solution.items():
        (handout / path).write_bytes(content)
    run_check_script(handout, "s1", status=0)
    course.grade(handout / f"s1_{course.lab.config.suffix}.tar.gz")
    assert course.totals() == {"s1": course.lab.rubric.max_points}


@pytest.mark.long
@pytest.mark.timeout(900)
@pytest.mark.parametrize(("name", "sample"), [("l4", "sample"), ("accuracy", "sample-accuracy")])
def test_kit_matches_grade_on_sample_class(tmp_path, name, sample):
    course = CliHarness(tmp_path, read_lab(locate_lab(name)))
    pack(ROOT / "submissions" / sample / "class.toml", course.uploads)
    assert_kit_matches_grade(course)


def assert_kit_matches_grade(course):
    handout = build_handout(course)
    public = [spec.id for spec in course.lab.checks if spec.public]
    course.grade()
    for roll, student in course.students().items():
        marks = [index_checks(student)[check_id] for check_id in ("layout", *public)] if student["checks"] else []
        status = int(not marks or any(mark["points"] < mark["max"] for mark in marks))
        output = run_check_script(handout, course.uploads / f"{roll}_{course.lab.config.suffix}.tar.gz", status=status)
        for mark in marks:
            assert f"{mark['id']} {mark['points']:g}/{mark['max']:g}" in output, (roll, output)


@pytest.mark.long
@pytest.mark.timeout(900)
def test_kit_matches_grade_on_multi_file_lab(tmp_path):
    course = CliHarness(tmp_path, read_lab(locate_lab("weather")))
    for roll in CASES.keys() - HOSTILE.keys():
        files = {
            path: content if isinstance(content, bytes) else content.encode()
            for path, content in CASES[roll][0].items()
        }
        course.submit(roll, None, files)
    assert_kit_matches_grade(course)
