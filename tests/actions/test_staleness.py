"""Scores are recomputed when their inputs change, and only then."""

import csv
import os
import shutil
import subprocess
import zipfile

import pytest

from tests.support.cli_harness import GRADER, create_harness, index_checks

SOLUTION = "def f(x):\n    return [x * 2, x + 1]"
CHECK = "def c(s, p):\n    return [s.f(x) for x in (1, 2)]"
WRONG_SOLUTION = SOLUTION.replace("* 2", "* 3")


def edit_lab_file(course, file, old, new):
    path = course.lab.directory / file
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def get_holds(course):
    return {roll: " ".join(student["held"]) for roll, student in course.students().items() if student["held"]}


@pytest.fixture
def graded_course(tmp_path):
    course = create_harness(tmp_path, SOLUTION, CHECK)
    course.submit("s1", SOLUTION)
    course.submit("s2", WRONG_SOLUTION)
    course.grade()
    return course


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("judges.py", "JUDGES = {'cc': None}"),
        ("judges.py", "from grader.judging.verdict import failed\nJUDGES = {'c': lambda _: failed('No.')}"),
        ("checks.py", "def c(s, p): return s.g()"),
        ("data.py", "def make(rng): raise SystemExit"),
        ("lab.toml", "name ="),
    ],
)
def test_invalid_lab_is_rejected_without_changes(graded_course, file, text):
    (graded_course.lab.directory / file).write_text(text)
    graded_course.submit("s3", SOLUTION)
    log = graded_course.run("log")
    graded_course.grade(status=2)
    graded_course.run("report")
    assert (graded_course.totals(), graded_course.run("log")) == ({"s1": 1, "s2": 0}, log)
    assert "1 -> 1" in graded_course.run("rerun", "s1")


def test_judge_and_data_dependencies_invalidate_cache(tmp_path):
    extra_files = {
        "judges.py": "from .bar import BAR\nfrom grader.judging.verdict import failed, passed\n"
        "JUDGES = {'c': lambda e: passed() if e.seen <= BAR * e.hidden['most'] else failed('Too much.')}",
        "bar.py": "BAR = 1",
        "data.py": "import numpy as np, pathlib\nfrom grader.lab.data import Dataset\ndef make(rng): pass\n"
        f"def split(table, rng): return Dataset(hidden={{'most': np.loadtxt({str(tmp_path / 'most.txt')!r})}})",
    }
    (tmp_path / "most.txt").write_text("2")
    course = create_harness(tmp_path, "def f(): return 1", "def c(s, p): return s.f()", extra_files)
    course.submit("s1", "def f(): return 3")
    for change, total in (lambda: None, 0), (lambda: edit_lab_file(course, "bar.py", "1", "2"), 1):
        change()
        course.grade()
        assert course.totals() == {"s1": total}
    (tmp_path / "most.txt").write_text("1")
    assert "Ran the code of 0 students" in course.grade()
    assert course.totals() == {"s1": 0}


def test_timed_check_is_rerun_after_solution_edit(graded_course):
    edit_lab_file(graded_course, "lab.toml", "points = 1", "points = 1\ntimed = true")
    graded_course.grade()
    edit_lab_file(graded_course, "assignment.py", "* 2", "* 3")
    graded_course.grade()
    assert graded_course.totals() == {"s1": 0, "s2": 1}


def test_only_grade_reads_lab_directory(graded_course):
    edit_lab_file(graded_course, "lab.toml", "points = 1", "points = 5")
    assert "1/1" in graded_course.run("show", "s1")
    shutil.rmtree(graded_course.lab.directory)
    for command in ["review"], ["rerun", "s2"], ["publish"], ["export", "sources"]:
        graded_course.run(*command)
    assert "used as it was last graded" in graded_course.run("grade", graded_course.submit("s3", SOLUTION + "\n"))
    assert graded_course.totals() == {"s1": 1, "s2": 0, "s3": 1}


def create_download(course, name, sources, day):
    with zipfile.ZipFile(course.folder / name, "w") as archive:
        for participant, (roll, text) in sources.items():
            upload = course.submit(roll, text)
            entry = f"Some One{participant}_{participant}_assignsubmission_file/{upload.name}"
            archive.writestr(zipfile.ZipInfo(entry, (2024, 1, day, 0, 0, 0)), upload.read_bytes())
            upload.unlink()
    return course.folder / name


@pytest.mark.parametrize("single_run", [False, True])
def test_resubmitted_earlier_version_is_graded(tmp_path, single_run):
    course = create_harness(tmp_path, SOLUTION, CHECK)
    versions = zip("zyx", (SOLUTION, WRONG_SOLUTION, SOLUTION), (1, 2, 3), strict=True)
    paths = [create_download(course, f"{name}.zip", {1: ("s1", text)}, day) for name, text, day in versions]
    for batch in [paths] if single_run else [[path] for path in paths]:
        course.grade(*batch)
    assert course.totals() == {"s1": 1}
    course.grade(paths[1])
    assert course.totals() == {"s1": 1}


def test_newer_download_does_not_replace_emailed_upload(tmp_path):
    course = create_harness(tmp_path, SOLUTION, CHECK)
    course.grade(create_download(course, "first.zip", {1: ("s1", WRONG_SOLUTION)}, 1))
    course.grade(course.submit("s1", SOLUTION))
    course.grade(create_download(course, "second.zip", {1: ("s1", WRONG_SOLUTION)}, 2))
    assert course.totals() == {"s1": 1}


@pytest.mark.parametrize("own_entry", ["22b0003_T/assignment.py", "22b0003_T.tar.gz"])
def test_late_zip_cannot_replace_another_students_upload(tmp_path, own_entry):
    course = create_harness(tmp_path, SOLUTION, CHECK)
    course.grade(create_download(course, "download.zip", {2: ("22b0002", SOLUTION)}, 1))
    with zipfile.ZipFile(tmp_path / "22b0003_T.zip", "w") as archive:
        archive.write(course.submit("22b0002", WRONG_SOLUTION), "x_2_assignsubmission_file/22b0002_T.tar.gz")
        archive.writestr(
            own_entry, SOLUTION if own_entry.endswith(".py") else course.submit("22b0003", SOLUTION).read_bytes()
        )
    course.grade(tmp_path / "22b0003_T.zip")
    assert course.totals() == {"22b0002": 1, "22b0003": 1}


def test_unconfirmed_roll_is_excluded_from_gradebook_csv(tmp_path):
    def publish_and_list_rolls():
        output = course.run("publish")
        with (course.results / "publish/gradebook.csv").open() as table:
            return [row["ID number"] for row in csv.DictReader(table)], output

    course = create_harness(tmp_path, SOLUTION, CHECK)
    course.grade(create_download(course, "download.zip", {1: ("22b0001", SOLUTION)}, 1))
    assert publish_and_list_rolls()[0] == []
    (tmp_path / "roster.csv").write_text("roll\n22b0001\n22b0002\n")
    course.grade(course.submit("22b0020", SOLUTION), "--roster", "roster.csv")
    rolls, output = publish_and_list_rolls()
    assert rolls == ["22b0001"] and "no roster confirms their roll:\n  22b0020" in output


@pytest.mark.parametrize("check", [CHECK, "def c(s, p): return s.f(1)[0]"], ids=["no result", "a crash"])
def test_group_contains_only_equivalent_submissions(tmp_path, check):
    course = create_harness(
        tmp_path, "def f(x):\n    # TODO: double it.\n    return [x * 2]\n    # Your code ends here.", check
    )
    (course.lab.directory / "assignment.py").write_text(course.solution.partition("\n")[2].rpartition("# Your")[0])
    course.submit("forgot", "def f(x):\n    result = [x * 2]")
    course.submit("forgot_too", "def f(value):\n    # Twice.\n    out = [value * 2]\ndef other(): pass")
    course.submit("unlike", "def f(x):\n    result = [x * 7]")
    course.submit("blank", "def f(x):\n    pass")
    course.grade()
    group = course.run("review").partition(": 2 students")[0].split()[-1]
    course.run("rule", group, "--credit", 1, "--reason", "Only the return is missing")
    assert course.totals() == {"blank": 0, "forgot": 1, "forgot_too": 1, "unlike": 0}
    assert not course.students()["blank"]["awaits_review"]


def test_ruling_survives_lab_change(graded_course):
    graded_course.run("rule", "g1", "--credit", 0.5, "--reason", "A slip")
    edit_lab_file(graded_course, "checks.py", "(1, 2)", "(1, 2, 5)")
    graded_course.grade()
    graded_course.grade(graded_course.submit("s3", WRONG_SOLUTION + "\n"))
    assert (
        graded_course.totals() == {"s1": 1, "s2": 0.5, "s3": 0.5}
        and "A slip" in index_checks(graded_course.students()["s2"])["c"]["message"]
    )
    graded_course.run("rule", "g1", "--withdraw", "--reason", "No")
    assert graded_course.totals() == {"s1": 1, "s2": 0, "s3": 0}


def test_ruling_does_not_spread_when_lab_change_merges_groups(graded_course):
    graded_course.submit("s3", SOLUTION.replace("* 2", "* 4"))
    graded_course.grade()
    graded_course.run("rule", "g1", "--credit", 0.5, "--reason", "A slip")
    edit_lab_file(graded_course, "checks.py", "s.f(x) for", "s.f(x)[0] == 2 * x for")
    graded_course.grade()
    assert graded_course.totals() == {"s1": 1, "s2": 0.5, "s3": 0}


def test_outdated_decisions_hold_students(graded_course):
    graded_course.run("rule", "g1", "--credit", 0.5, "--reason", "A slip")
    graded_course.run("override", "s1", "c", 0.2, "--reason", "Copied")
    graded_course.grade(graded_course.submit("s1", SOLUTION + "\n# My own."))
    assert get_holds(graded_course) == {"s1": "The override of c was made before this code came."}
    edit_lab_file(graded_course, "lab.toml", 'id = "c"', 'id = "d"')
    edit_lab_file(graded_course, "checks.py", "def c", "def d")
    graded_course.grade()
    assert "no longer has" in get_holds(graded_course)["s2"]
    graded_course.run("override", "s1", "c", "--withdraw", "--reason", "New work")
    assert list(get_holds(graded_course)) == ["s2"]


def test_removed_student_returns_only_on_restore_or_new_upload(graded_course):
    graded_course.run("remove", "s2", "--reason", "A test account")
    graded_course.grade()
    assert graded_course.totals() == {"s1": 1} and "removed: A test account" in graded_course.run("log", "s2")
    graded_course.run("remove", "s2", "--withdraw", "--reason", "A real one")
    assert graded_course.totals() == {"s1": 1, "s2": 0}
    graded_course.run("remove", "s2", "--reason", "Left the course")
    graded_course.grade(graded_course.submit("s2", SOLUTION + "\n"))
    assert graded_course.totals() == {"s1": 1, "s2": 1}


def test_published_files_are_marked_stale(graded_course):
    notice = graded_course.results / "publish/OUT-OF-DATE.txt"
    graded_course.run("publish")
    assert "stale" not in graded_course.grade(graded_course.uploads, "--force") and not notice.exists()
    assert "publish is now stale" in graded_course.grade(graded_course.submit("s2", SOLUTION)) and notice.exists()
    graded_course.run("publish")
    assert not list(graded_course.results.rglob(notice.name))


def test_tables_are_marked_stale_after_kill_and_rebuilt_by_next_command(graded_course, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import os\nos.replace = lambda *_: os.kill(os.getpid(), 9)")
    env = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")])}
    assert subprocess.run(
        [*GRADER, "override", "s2", "c", "1", "--reason", "x"], cwd=graded_course.folder, env=env
    ).returncode
    assert graded_course.totals()["s2"] == 0 and (graded_course.results / "OUT-OF-DATE.txt").exists()
    graded_course.run("show", "s1")
    assert graded_course.totals()["s2"] == 1 and not (graded_course.results / "OUT-OF-DATE.txt").exists()
