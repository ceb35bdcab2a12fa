"""Migration of a gradebook written by release 0.1.0, which is extracted from the git history."""

import json
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from grader.actions import results_directory
from grader.gradebook import migration
from tests.support.cli_harness import ROOT, CliHarness

pytestmark = pytest.mark.long

RELEASE_COMMIT = "19bc23b"
HINGE_LOSS = "torch.relu(1 - sign * pred).mean()"
EXPECTED_TOTALS = {"22b0001": 98, "22b0002": 95, "22b0003": 100, "22b0004": 92, "22b0005": None, "22b0006": 55}


@pytest.fixture(scope="module")
def format_1_harness(tmp_path_factory):
    """Return a harness whose gradebook release 0.1.0 has graded, with rulings, overrides and an adopted upload."""
    release_directory = tmp_path_factory.mktemp("release")
    harness = CliHarness(tmp_path_factory.mktemp("old"))
    git_archive = subprocess.run(["git", "archive", RELEASE_COMMIT], cwd=ROOT, capture_output=True)
    if git_archive.returncode:
        pytest.skip("this copy has no git history")
    subprocess.run(["tar", "x"], cwd=release_directory, input=git_archive.stdout, check=True)

    def run_old_release(*arguments):
        command = [sys.executable, "-m", "grader", *map(str, arguments)]
        env = os.environ | {"PYTHONPATH": str(release_directory)}
        return subprocess.run(command, cwd=harness.folder, env=env, check=True, capture_output=True, text=True).stdout

    extra_files = {"plot.png": "a plot", "helper.py": "X = 1"}
    harness.submit("22b0001", harness.solution, extra_files)
    harness.submit("22b0002", harness.edit_solution((HINGE_LOSS, HINGE_LOSS.replace("1 -", "2 -"))), extra_files)
    harness.submit("22b0003", harness.solution + "def broken(:", extra_files)
    harness.submit("22b0004", harness.edit_solution((HINGE_LOSS, "undefined")))
    (harness.uploads / "22b0005_L4.tar.gz").write_bytes(b"damaged")
    (harness.folder / "roster.csv").write_text("roll\n" + "\n".join(EXPECTED_TOTALS))
    (harness.folder / "mended.py").write_text(harness.solution + "# Mended.")
    run_old_release("grade", "uploads", "--roster", "roster.csv", "--sandbox", "native")
    review_output = run_old_release("review")
    for roll, share in ("22b0002", 0.5), ("22b0004", 0.5):
        group_id = review_output.partition(f"Students: {roll}")[0].rpartition("Group ")[2].partition(":")[0]
        run_old_release("rule", group_id, "--credit", share, "--reason", f"For {roll}")
    run_old_release("override", "22b0004", "training.svm", 6, "--reason", "It would train")
    run_old_release("override", "22b0001", "layout", 2, "--reason", "By post")
    run_old_release("override", "22b0006", "total", 55, "--reason", "Oral exam")
    run_old_release("rerun", "22b0003", "--with", "mended.py", "--keep", "--reason", "A stray line")
    harness.log = run_old_release("log")
    harness.students_before = harness.students()
    assert (
        harness.totals() == EXPECTED_TOTALS
        and json.loads((harness.results / "results.json").read_text())["format"] == 1
    )
    return harness


@pytest.fixture
def harness(format_1_harness, tmp_path):
    shutil.copytree(format_1_harness.folder, tmp_path, dirs_exist_ok=True)
    return CliHarness(tmp_path)


def read_format_version(path):
    with closing(sqlite3.connect(path)) as database:
        return database.execute("PRAGMA user_version").fetchone()[0]


def test_migration_creates_backup_and_preserves_data(format_1_harness, harness):
    assert harness.run("log") == format_1_harness.log
    assert (
        read_format_version(harness.results / "gradebook.sqlite"),
        read_format_version(harness.results / "gradebook.format-1.sqlite"),
    ) == (3, 1)
    harness.run("publish")
    assert harness.students() == {
        roll: student | {"held": [], "fixes": []} for roll, student in format_1_harness.students_before.items()
    }
    harness.run("export", "sources")
    assert (harness.folder / "sources/22b0003/assignment.py").read_text().endswith("# Mended.")
    assert (harness.folder / "sources/22b0003/helper.py").read_text() == "X = 1"
    assert "95 -> 95" in harness.run("rerun", "22b0002")


def test_migrated_decisions_persist_after_regrade(harness):
    assert "Ran the code of 4 students.\nNo marks moved." in harness.grade()
    assert harness.totals() == EXPECTED_TOTALS and not any(student["held"] for student in harness.students().values())
    harness.run("export", "sources", "22b0001")
    assert (harness.folder / "sources/22b0001/plot.png").read_text() == "a plot"
    harness.grade(harness.submit("22b0007", harness.edit_solution((HINGE_LOSS, "(2 - sign * pred).relu().mean()"))))
    assert harness.totals()["22b0007"] == 95


def test_failed_migration_leaves_database_unchanged(harness, monkeypatch):
    before = (harness.results / "gradebook.sqlite").read_bytes()
    monkeypatch.setattr(migration, "_migrate_verdicts", lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError), results_directory.open_for_reading(harness.results):
        pass
    assert (harness.results / "gradebook.sqlite").read_bytes() == before


def test_read_only_gradebook_is_migrated_in_memory(harness, monkeypatch):
    monkeypatch.setattr(os, "access", lambda *_: False)  # root may write anything
    with results_directory.open_for_reading(harness.results) as gradebook:
        assert {grade.student.roll: grade.total for grade in gradebook.compute_grades()} == EXPECTED_TOTALS
    assert read_format_version(harness.results / "gradebook.sqlite") == 1
