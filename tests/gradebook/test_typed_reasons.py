"""Migration to format 3, on gradebooks that earlier releases write, and independence from the wording of messages."""

import json
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from grader import reasons
from grader.actions import results_directory
from grader.gradebook import migration, uploads
from grader.labspec.lab import read_lab
from tests.support.archives import build_zip
from tests.support.cli_harness import ROOT, CliHarness, create_template_harness
from tests.support.moodle_server import SAVE, TOKEN, Person, Server, Site

pytestmark = pytest.mark.long

FORMAT_COMMITS = {1: "19bc23b", 2: "b0af438"}
TAMPERING_CODE = "import gc\ngc.get_objects()\n"
MANUAL_CHECK_TOML = '\n[[check]]\nid = "answer"\ntitle = "The answer"\npoints = 6\nmanual = true\n'
REWORDED_MAIN = """
import runpy
from grader import reasons
for templates in reasons.HOLD_TEMPLATES, reasons.LAYOUT_ERROR_TEMPLATES, reasons.READ_ERROR_TEMPLATES:
    templates.update({kind: f"Reworded {kind}." for kind in templates})
runpy.run_module("grader", run_name="__main__")
"""


def create_old_harness(tmp_path_factory, version):
    """Return a harness for the template lab of the release that writes format `version`, and a function to run it."""
    release_directory, directory = tmp_path_factory.mktemp("release"), tmp_path_factory.mktemp("class")
    git_archive = subprocess.run(["git", "archive", FORMAT_COMMITS[version]], cwd=ROOT, capture_output=True)
    if git_archive.returncode:
        pytest.skip("this copy has no git history")
    subprocess.run(["tar", "x"], cwd=release_directory, input=git_archive.stdout, check=True)

    def run_old_release(*arguments):
        command = [sys.executable, "-m", "grader", *map(str, arguments)]
        env = os.environ | {"PYTHONPATH": str(release_directory), "MOODLE_TOKEN": TOKEN}
        process = subprocess.run(command, cwd=directory, env=env, capture_output=True, text=True)
        assert process.returncode == 0, process.stdout + process.stderr
        return process.stdout

    run_old_release("new", "mse")
    return CliHarness(directory, read_lab(directory / "mse")), run_old_release


def submit_invalid_uploads(harness):
    """Submit uploads with layout errors as 22b0011 to 22b0013, and unreadable ones as 22b0014 and 22b0015."""
    code = harness.solution.encode()
    (harness.uploads / "22b0011_L1.zip").write_bytes(build_zip({"a/b/Assignment.py": code + b"# 1"}))
    (harness.uploads / "22b0012_L1.zip").write_bytes(build_zip({"assignment.py": code + b"# 2"}))
    (harness.uploads / "22b0013_L1.zip").write_bytes(build_zip({"22b0099_L1/main.py": code + b"# 3"}))
    (harness.uploads / "22b0014_L1.tar.gz").write_bytes(b"damaged")
    (harness.uploads / "22b0015_L1.zip").write_bytes(build_zip({"notes.txt": b"No code."}))


def submit_duplicate_claims(harness):
    """Submit two uploads that claim one roll, which holds `participant-7` and `participant-8`."""
    for participant in 7, 8:
        (directory := harness.uploads / f"Some One_{participant}_assignsubmission_file").mkdir()
        harness.submit("22b0020", harness.solution).rename(directory / "22b0020_L1.tar.gz")


def read_rows(path, query):
    with closing(sqlite3.connect(path)) as database:
        return database.execute(query).fetchall()


def read_upload_ids(harness):
    with results_directory.open_for_reading(harness.results) as gradebook:
        return set(uploads.read_uploads(gradebook.database))


def summarize_students(harness):
    return {
        roll: (student["status"], student["total"], student["message"], bool(student["held"]), student["checks"][:1])
        for roll, student in harness.students().items()
    }


def copy_harness(harness, directory):
    shutil.copytree(harness.folder, directory, dirs_exist_ok=True)
    return CliHarness(directory, harness.lab)


@pytest.fixture(scope="module")
def format_2_harness(tmp_path_factory):
    """Return a harness with cleared holds, removed students, an accepted fix and manual scores, and its log."""
    harness, run_old_release = create_old_harness(tmp_path_factory, 2)
    with (harness.folder / "mse/lab.toml").open("a") as rubric:
        rubric.write(MANUAL_CHECK_TOML)
    harness.submit("22b0001", TAMPERING_CODE + harness.solution)
    harness.submit("22b0002", "import einops\n" + harness.edit_solution((".mean()", ".mean() * einops.one")))
    harness.submit("22b0003", harness.edit_solution(("pred - target", "pred + target")))
    harness.submit("22b0004", harness.solution + "# First.")
    harness.submit("22b0005", TAMPERING_CODE + harness.solution + "# Not cleared.")
    harness.submit("22b0006", harness.edit_solution(("return (", "open('/etc/shadow'); return (")))
    submit_invalid_uploads(harness)
    submit_duplicate_claims(harness)
    (harness.folder / "worksheet.csv").write_text(
        'Identifier,"Full name","ID number",Status,Grade,"Maximum grade","Last modified (grade)"\n'
        "Participant 1,Bo Madeup,22b0001,Abgegeben - 2 Stunden zu spät,,20,-\n"
        "Participant 7,Some One,,Submitted for grading,,20,-\n"
        "Participant 8,Some One,,Submitted for grading,,20,-\n",
        encoding="utf-8",
    )
    with (harness.folder / "mse/lab.toml").open("a") as rubric:
        rubric.write("\n[late]\npercent_per_day = 10\n")
    run_old_release(*harness.build_grade_arguments(harness.uploads, "--roster", "worksheet.csv"))
    run_old_release("explain", "22b0003")
    run_old_release("accept", harness.students()["22b0003"]["fixes"][0]["group"], "--penalty", 2, "--reason", "A sign")
    rows = [f"{roll},4\n" for roll, student in harness.students().items() if student["status"] == "graded"]
    (harness.folder / "marks.csv").write_text("roll,answer\n" + "".join(rows))
    run_old_release("mark", "marks.csv")
    harness.submit("22b0004", harness.solution + "# Second.")
    run_old_release(*harness.build_grade_arguments())
    for roll in "22b0001", "22b0002", "22b0004", "22b0006", "participant-7":
        run_old_release("clear", roll, "--reason", "Checked")
    for roll in "22b0011", "22b0014", "22b0015":
        run_old_release("remove", roll, "--reason", "Left")
    assert [roll for roll, student in harness.students().items() if student["held"]] == ["22b0005", "participant-8"]
    return harness, run_old_release("log")


def test_format_2_migration_preserves_results_and_creates_backup(format_2_harness, tmp_path):
    old_harness, old_log = format_2_harness
    harness = copy_harness(old_harness, tmp_path)
    assert harness.run("log") == old_log
    assert read_rows(harness.results / "gradebook.sqlite", "PRAGMA user_version") == [(3,)]
    with (
        closing(sqlite3.connect(harness.results / "gradebook.format-2.sqlite")) as backup,
        closing(sqlite3.connect(old_harness.results / "gradebook.sqlite")) as original,
    ):
        assert list(backup.iterdump()) == list(original.iterdump())
    (harness.results / "results.json").unlink()
    harness.run("publish")
    assert harness.students() == old_harness.students()


def test_format_2_decisions_persist_after_regrade(format_2_harness, tmp_path):
    old_harness, _ = format_2_harness
    harness = copy_harness(old_harness, tmp_path)
    upload_ids = read_upload_ids(harness)
    assert len(upload_ids) == len(read_rows(old_harness.results / "gradebook.sqlite", "SELECT id FROM uploads"))
    harness.grade(old_harness.uploads)
    assert summarize_students(harness) == summarize_students(old_harness)
    assert harness.totals()["22b0003"] == 12 and read_upload_ids(harness) == upload_ids
    harness.run("clear", "22b0002", "--withdraw", "--reason", "Undo")
    assert "lacks the library `einops`" in harness.students()["22b0002"]["held"][0]
    harness.run("remove", "22b0011", "--withdraw", "--reason", "Undo")
    harness.grade(old_harness.uploads)  # the previous run skipped the removed student
    assert harness.totals()["22b0011"] == 13


def test_failed_format_2_migration_leaves_database_unchanged(format_2_harness, tmp_path, monkeypatch):
    harness = copy_harness(format_2_harness[0], tmp_path)
    original_content = (harness.results / "gradebook.sqlite").read_bytes()
    monkeypatch.setattr(migration, "_migrate_roster", lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError), results_directory.open_for_reading(harness.results):
        pass
    assert (harness.results / "gradebook.sqlite").read_bytes() == original_content


def test_migration_does_not_use_current_templates(format_2_harness, tmp_path, monkeypatch):
    expected_ids = read_upload_ids(copy_harness(format_2_harness[0], tmp_path / "current"))
    for templates in reasons.HOLD_TEMPLATES, reasons.LAYOUT_ERROR_TEMPLATES, reasons.READ_ERROR_TEMPLATES:
        for kind in templates:
            monkeypatch.setitem(templates, kind, "Reworded.")
    harness = copy_harness(format_2_harness[0], tmp_path / "reworded")
    assert read_upload_ids(harness) == expected_ids
    with results_directory.open_for_reading(harness.results) as gradebook:
        held_rolls = [grade.student.roll for grade in gradebook.compute_grades() if grade.holds]
    assert held_rolls == ["22b0005", "participant-8"]


def test_format_1_uploads_and_overrides_persist_after_regrade(tmp_path_factory):
    harness, run_old_release = create_old_harness(tmp_path_factory, 1)
    harness.submit("22b0001", harness.solution)
    submit_invalid_uploads(harness)
    run_old_release(*harness.build_grade_arguments())
    run_old_release("override", "22b0012", "loss", 5, "--reason", "Copied")
    expected_students, expected_totals, old_log = harness.students(), harness.totals(), run_old_release("log")
    assert harness.run("log") == old_log
    assert read_rows(harness.results / "gradebook.format-1.sqlite", "PRAGMA user_version") == [(1,)]
    harness.run("publish")
    assert harness.students() == {
        roll: student | {"held": [], "fixes": []} for roll, student in expected_students.items()
    }
    upload_ids = read_upload_ids(harness)
    harness.grade()
    assert harness.totals() == expected_totals and read_upload_ids(harness) == upload_ids


def test_format_2_moodle_grades_and_comments_are_recognised(tmp_path_factory):
    harness, run_old_release = create_old_harness(tmp_path_factory, 2)
    site = Site(people={user: Person(f"Student {user}", "", f"22b00{user}") for user in (11, 12, 13)})
    for user in 11, 12:
        path = harness.submit(f"22b00{user}", harness.solution + f"# {user}")
        site.hand_in(user, {f"/{path.name}": path.read_bytes()})
    site.hand_in(13, {"/22b0013_L1.tar.gz": b"damaged"})
    options = {"env": os.environ | {"MOODLE_TOKEN": TOKEN}, "stdin": subprocess.DEVNULL}
    with Server(site) as server:
        run_old_release(*harness.build_grade_arguments(server.address))
        run_old_release("publish", "--moodle", "--yes")
        assert site.gradebook[11] == site.gradebook[12] == 20
        expected_records = read_rows(harness.results / "gradebook.sqlite", "SELECT * FROM sent")
        old_comments = {user: site.get_grade_record(user).comment for user in site.people}
        site.grade_manually(12, grade=7)
        harness.grade(server.address, **options)
        assert read_rows(harness.results / "gradebook.sqlite", "SELECT * FROM sent") == expected_records
        harness.run("override", "22b0011", "loss", 4, "--reason", "Copied")
        server.request_log.clear()
        harness.run("publish", "--moodle", "--yes", **options)
        assert sum(request.endpoint == SAVE for request in server.request_log) == 1
    assert (site.gradebook[11], site.gradebook[12]) == (10, 7)
    assert site.get_grade_record(11).comment.count("out of") == 1
    assert site.get_grade_record(13).comment == old_comments[13] != ""


def test_rewording_keeps_clearances_and_removals(tmp_path):
    harness = create_template_harness(tmp_path)
    submit_invalid_uploads(harness)
    submit_duplicate_claims(harness)
    harness.grade()
    harness.run("clear", "participant-7", "--reason", "Checked")
    for roll in "22b0011", "22b0014":
        harness.run("remove", roll, "--reason", "Left")
    expected_totals, upload_ids = harness.totals(), read_upload_ids(harness)
    command = [sys.executable, "-c", REWORDED_MAIN, *harness.build_grade_arguments()]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    students = harness.students()
    assert (students["participant-7"]["held"], students["participant-8"]["held"]) == ([], ["Reworded duplicate_claim."])
    assert "Reworded no_directory." in json.dumps(students["22b0012"])
    assert harness.totals() == expected_totals and read_upload_ids(harness) == upload_ids
