"""Tests of the file-based workflow, for edge cases that were observed on a real Moodle site."""

import csv
import zipfile

import pytest

from grader.errors import InputError
from grader.intake.discovery import find_uploads
from grader.models import IgnoredFile, Layout
from grader.roster.matching import identify_students
from grader.roster.merge import merge_rosters
from grader.roster.reader import read_roster
from tests.intake.test_tables import save_table
from tests.support.archives import LAYOUT, build_zip
from tests.support.cli_harness import ROOT, create_template_harness
from tests.support.moodle_importer import HEADER

RECORDINGS_DIRECTORY = ROOT.parent / "shared/moodle/4.4"
DATE = "Friday, 1 January 2027, 9:05 PM"
INCORRECT_SOURCE = "def loss(pred, target):\n    return pred.sum()\n"


def make_worksheet_row(number, id_number, status="Submitted for grading", grade="", changeable="Yes"):
    return [
        f"Participant {number}",
        f"Made Up{number}",
        id_number,
        "",
        status,
        grade,
        "20.00",
        changeable,
        DATE,
        "-",
        "",
    ]


def read_published_csv(course, name, key):
    with (course.results / "publish" / name).open(encoding="utf-8-sig", newline="") as file:
        return {record[key]: record for record in csv.DictReader(file)}


def test_published_files_omit_locked_and_manual_grades(tmp_path):
    course = create_template_harness(tmp_path)
    with (tmp_path / "mse/lab.toml").open("a") as rubric:
        rubric.write("\n[late]\npercent_per_day = 10\n")
    archives = {n: course.submit(f"22b000{n}", course.solution).read_bytes() for n in range(1, 6)}
    archives[6] = archives[1][:50]
    entries = {f"Made Up{n}_{n}_assignsubmission_file/22b000{n}_L1.tar.gz": data for n, data in archives.items()}
    (tmp_path / "d.zip").write_bytes(build_zip(entries))
    rows = [
        make_worksheet_row(1, "22B0001"),
        make_worksheet_row(2, "22b0002", "Submitted for grading - 1 day 2 hours late"),
        make_worksheet_row(3, "22b0003", grade="5.00"),
        make_worksheet_row(4, "22b0004", changeable="No"),
        make_worksheet_row(5, ""),
        make_worksheet_row(6, "22b0006"),
    ]
    (tmp_path / "w.csv").write_bytes(save_table([HEADER, *rows]))
    course.grade("d.zip", "--roster", "w.csv")
    rows[0] = make_worksheet_row(1, "22B0001", "Reopened - 3 days late")
    (tmp_path / "w.csv").write_bytes(save_table([HEADER, *rows]))
    course.grade("--roster", "w.csv")
    assert course.totals()["22b0001"] == 10

    output = course.run("publish")
    assert "--overwrite ROLL replaces it):\n  22b0003" in output and "cannot be changed:\n  22b0004" in output
    worksheet = read_published_csv(course, "worksheet.csv", "Identifier")
    assert [record["Grade"] for record in worksheet.values()] == ["20.00", "16.00", "20.00", ""]
    assert worksheet["Participant 1"]["Last modified (grade)"] == DATE  # or to have been looked at would skip them
    assert "Late by 1 d 2 h, which cost 2 marks" in worksheet["Participant 2"]["Feedback comments"]
    assert "damaged" in worksheet["Participant 6"]["Feedback comments"]
    grades = {key: record["Grade"] for key, record in read_published_csv(course, "gradebook.csv", "ID number").items()}
    assert grades == {"22B0001": "20.00", "22b0002": "16.00"}
    course.run("publish", "--overwrite", "22b0003")
    assert read_published_csv(course, "worksheet.csv", "Identifier")["Participant 3"]["Grade"] == "20.00"


def test_team_grade_reaches_members_when_group_id_equals_another_participant_id(tmp_path):
    course = create_template_harness(tmp_path)
    entries = {
        "Team A_3_assignsubmission_file/s1_L1.tar.gz": course.submit("s1", course.solution).read_bytes(),
        "Team B_1_assignsubmission_file/s3_L1.tar.gz": course.submit("s3", INCORRECT_SOURCE).read_bytes(),
    }
    (tmp_path / "d.zip").write_bytes(build_zip(entries))
    rows = [
        [*make_worksheet_row(n, f"s{n}"), team] for n, team in enumerate(["Team_A", "Team_A", "Team_B", "Team_B"], 1)
    ]
    (tmp_path / "w.csv").write_bytes(save_table([[*HEADER, "Group"], *rows]))
    course.grade("d.zip")
    course.grade("--roster", "w.csv")
    course.run("override", "s2", "loss", 5, "--reason", "Did less")
    assert course.totals() == {"s1": 10, "s2": 6, "s3": 1, "s4": 1}
    course.run("publish")
    assert "Did less" in read_published_csv(course, "worksheet.csv", "Identifier")["Participant 2"]["Feedback comments"]
    with zipfile.ZipFile(course.results / "publish/feedback.zip") as pages:
        assert sorted(pages.namelist()) == [f"Group_{n}_assignsubmission_file_feedback.html" for n in (1, 3)]
        assert b"Did less" not in pages.read("Group_3_assignsubmission_file_feedback.html")


def identify_recorded_students(directory, *worksheets):
    if not RECORDINGS_DIRECTORY.is_dir():
        pytest.skip("The files that Moodle made are not here.")
    results = find_uploads([RECORDINGS_DIRECTORY / directory / "download-folders.zip"], LAYOUT)
    uploads, roster = [result[0] for result in results if not isinstance(result, IgnoredFile)], []
    for name in worksheets:
        roster = merge_rosters(read_roster((RECORDINGS_DIRECTORY / directory / name).read_bytes()), roster, uploads)
    return {student.roll: student for student in identify_students(uploads, roster)}


@pytest.mark.parametrize(
    ("directory", "worksheets", "expected_lateness"),
    [
        ("edge", ["worksheet.csv", "worksheet-reopened.csv"], {"22b0007": 93_601}),
        ("edge", ["worksheet-reopened.csv"], {"22b0007": 93_601}),
        ("edge", ["worksheet-override.csv"], {}),
        ("edge", ["worksheet-override-ru.csv"], {}),
        ("workflow", ["worksheet-ru.csv"], {"22b0007": 93_601}),
        ("plain", ["worksheet-idnumber.csv"], {"22b0007": 93_601, "22b0016": 11_101}),
    ],
)
def test_lateness_in_recorded_worksheets(directory, worksheets, expected_lateness):
    students = identify_recorded_students(directory, *worksheets)
    assert {
        roll: student.late_seconds for roll, student in students.items() if student.late_seconds
    } == expected_lateness
    assert students["22b0002"].id_number == "22B0002"


@pytest.mark.parametrize("directory", ["team", "team-overlap"])
def test_recorded_team_members_share_upload(directory):
    students = identify_recorded_students(directory, "worksheet.csv")
    assert [students[f"22b000{n}"].upload.claimed_roll for n in range(1, 6)] == [f"22b000{n}" for n in (1, 1, 3, 3, 5)]


def test_header_only_worksheet_suggests_marker_allocation():
    with pytest.raises(InputError, match="allocate"):
        identify_recorded_students("workflow", "worksheet.csv")


@pytest.mark.parametrize(
    ("names", "contents"),
    [(["a.py", "b.py"], [[b"0", b"1"]]), (["a.py", "b.py", "b (1).py"], [[b"0", b"1"], [b"0", b"2"]])],
)
def test_multiple_unarchived_files_form_one_upload(tmp_path, names, contents):
    directory = tmp_path / "Made Up_7_assignsubmission_file"
    directory.mkdir()
    for index, name in enumerate(names):
        (directory / name).write_text(str(index))
    uploads = find_uploads([tmp_path], Layout("L1", ("a.py", "b.py")))
    assert sorted([files["a.py"], files["b.py"]] for _, files in uploads) == contents
