"""After a change of the lab's layout, stored uploads are graded as a fresh run would grade them."""

import shutil
import sqlite3
from contextlib import closing

import pytest

from tests.support.archives import build_zip
from tests.support.cli_harness import CliHarness, create_harness

SOLUTION = "def f(): return 1"
WRONG = "def f(): return 2"
SETTINGS = '[[check]]\nid = "layout"\ntitle = "Layout"\npoints = 2\n'
REASON = "--reason", "Agreed"


@pytest.fixture
def course(tmp_path):
    files = {"solution/assignment.py": f"# TODO\n{SOLUTION}\n# END TODO\n", "solution/scratch.txt": "notes"}
    return create_harness(tmp_path, SOLUTION, "def c(s, p): return s.f()", files, SETTINGS)


def grade_stored(course):
    return course.run("grade", "--sandbox", "native", "--jobs", 1)


def grade_fresh(course):
    fresh = CliHarness(course.folder / "fresh", course.lab)
    fresh.grade(course.uploads)
    return fresh.students()


def test_deleting_a_solution_file_matches_a_fresh_run(course):
    course.submit("s1", SOLUTION)
    course.submit("s2", None, {"renamed.py": SOLUTION})
    course.submit("s3", SOLUTION, {"notes/scratch.txt": "misplaced"})
    (course.uploads / "s4_T.zip").write_bytes(build_zip({"s4_T/assignment.py": SOLUTION}))
    course.grade()
    assert course.totals() == {"s1": 1, "s2": None, "s3": 1, "s4": 1}
    (course.lab.directory / "solution/scratch.txt").unlink()
    expected = grade_fresh(course)
    shutil.rmtree(course.uploads)
    grade_stored(course)
    assert course.totals() == {"s1": 3, "s2": 1, "s3": 3, "s4": 1}
    assert course.students() == expected


def test_decisions_survive_a_layout_change_and_a_repeated_upload(course):
    for roll in "overridden", "removed", "kept":
        course.submit(roll, f"{WRONG}  # {roll}", {"plot.png": roll})
    course.submit("ruled", "def f(): return 3", {"plot.png": "ruled"})
    course.grade()
    (course.folder / "fixed.py").write_text(SOLUTION)
    course.run("remove", "removed", *REASON)
    course.run("rerun", "kept", "--with", "fixed.py", "--keep", *REASON)
    for group in "g1", "g2":
        course.run("rule", group, "--credit", 0.5, *REASON)
    course.run("override", "overridden", "c", 0.25, *REASON)

    (course.lab.directory / "solution/scratch.txt").rename(course.lab.directory / "solution/plot.png")
    for grade in grade_stored, CliHarness.grade:
        grade(course)
        assert course.totals() == {"overridden": 2.25, "kept": 3, "ruled": 2.5}
        assert not any(student["held"] for student in course.students().values())
    course.run("remove", "removed", "--withdraw", *REASON)
    assert course.students()["removed"]["status"] != "missing"


def test_repeating_an_old_upload_does_not_replace_a_newer_one(course):
    old_archive = shutil.copy(course.submit("s1", WRONG), course.folder)
    course.grade(old_archive)
    course.submit("s1", SOLUTION)
    course.grade()
    (course.lab.directory / "solution/scratch.txt").unlink()
    course.grade(old_archive)
    assert course.totals() == {"s1": 3}


def test_uploads_without_an_origin_follow_deleted_and_added_files(course):
    course.submit("s1", SOLUTION)
    course.submit("s2", WRONG)
    course.grade()
    course.run("remove", "s2", *REASON)
    with closing(sqlite3.connect(course.results / "gradebook.sqlite")) as database, database:
        update = "UPDATE uploads SET upload = json_remove(CAST(upload AS TEXT), '$.origin', '$.layout_hash')"
        database.execute(update)
    (course.lab.directory / "solution/scratch.txt").unlink()
    grade_stored(course)
    assert course.totals() == {"s1": 3}
    (course.lab.directory / "solution/report.txt").write_text("report")
    for grade in grade_stored, CliHarness.grade:
        grade(course)
        assert course.totals() == {"s1": 1}


def test_decisions_survive_a_layout_under_which_the_upload_is_unreadable(course):
    scratch = course.lab.directory / "solution/scratch.txt"
    scratch.unlink()
    for roll in "s1", "s2":
        course.submit(roll, None, {"renamed.py": WRONG})
    course.grade()
    course.run("override", "s1", "c", 0.5, *REASON)
    course.run("remove", "s2", *REASON)
    scratch.write_text("notes")
    course.grade()
    assert course.totals() == {"s1": None}
    scratch.unlink()
    course.grade()
    assert course.totals() == {"s1": 0.5}
    assert not course.students()["s1"]["held"]
