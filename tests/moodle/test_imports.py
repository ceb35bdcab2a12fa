"""Tests of how Moodle imports the files that the grader publishes."""

import csv
import io

import pytest

from grader.errors import InputError
from grader.intake.discovery import find_uploads
from grader.models import IgnoredFile, Student, Upload
from grader.moodle import export_files
from grader.moodle.export_files import build_gradebook_csv, get_feedback_entry_name, parse_worksheet
from grader.reports.spreadsheet import encode_csv, escape_formula
from grader.roster.matching import identify_students
from grader.roster.reader import read_roster
from grader.scoring.models import CheckScore, StudentGrade
from tests.intake.test_tables import GERMAN_HEADER, save_table
from tests.support.archives import LAYOUT, build_zip
from tests.support.moodle_importer import HEADER, ImportRejectedError, import_results, make_download


def make_worksheet_rows(count=1, maximum="10.00", name="Made Up"):
    rows = [[f"Participant {n}", name, "", "", "Submitted", "", maximum, "Yes", "-", "-", "old"] for n in range(count)]
    return [HEADER, *rows]


def make_grade(total, participant="0", roll="a1", email="", **fields):
    upload = Upload(filename="a", source_path="a", participant=participant)
    student = Student(roll=roll, participant=participant, email=email, upload=upload)
    return StudentGrade(student=student, status="graded", total=total, computed_total=total, max_points=100, **fields)


def fill_worksheet(data, grades):
    worksheet = parse_worksheet(data)
    return worksheet and export_files.fill_worksheet(worksheet, grades)


def parse_csv(data):
    return list(csv.reader(io.StringIO(data.decode("utf-8-sig"), newline="")))


def test_import_assigns_each_student_their_grade_and_page(tmp_path):
    download = make_download(tmp_path, lambda index: b"INDEX = %d\n" % index)
    uploads = [result for result in find_uploads([download.zip], LAYOUT) if not isinstance(result, IgnoredFile)]
    code = {upload.digest: files.get("assignment.py") for upload, files in uploads}
    grades = []
    for student in identify_students([upload for upload, _ in uploads], read_roster(download.worksheet.read_bytes())):
        expected, upload = download.expected[student.participant], student.upload
        status = "missing" if not upload else "unreadable" if upload.unreadable else "graded"
        assert (student.roll, student.name, status) == (expected.roll, expected.name, expected.status)
        assert (status == "graded" and not upload.faults) == expected.layout_ok, expected.form
        assert student.late_seconds == expected.late_seconds
        total = int(code[upload.digest].split()[-1]) / 2 if status == "graded" else None
        grades.append(StudentGrade(student=student, status=status, total=total, computed_total=total, max_points=100))

    pages = build_zip(
        {get_feedback_entry_name(grade.student): grade.student.roll for grade in grades if grade.total is not None}
    )
    filled = fill_worksheet(download.worksheet.read_bytes(), grades)
    site = import_results(filled, pages, download.expected, download.maximum)
    assert len(grades) == len(site) == 200
    for participant, expected in download.expected.items():
        imported = site[participant]
        if expected.status == "graded":
            assert (imported.grade, imported.page) == (pytest.approx(expected.index / 10), expected.roll)
            assert imported.comment.startswith(f"<p>{expected.index / 2:g} out of 100.")
        else:
            assert (imported.grade, imported.pages) == (None, [])
            assert (
                ("could not be read" in imported.comment)
                if expected.status == "unreadable"
                else imported.comment is None
            )


@pytest.mark.parametrize(
    ("total", "maximum", "expected_grade"),
    [(75, "10,00", "7.50"), (0, "10.00", "0.00"), (93.5, "1.00", "0.935"), (100, "7.35", "7.35"), (104, "10", "10.00")],
)
def test_grade_is_scaled_and_uses_decimal_point(total, maximum, expected_grade):
    assert (
        parse_csv(fill_worksheet(save_table(make_worksheet_rows(maximum=maximum)), [make_grade(total)]))[1][5]
        == expected_grade
    )


def test_spreadsheet_saved_worksheet_is_normalized_for_import():
    header, row = make_worksheet_rows()
    data = save_table([["Title"], [cell.upper() for cell in header], row], "utf-16", delimiter=";")
    assert import_results(fill_worksheet(data, [make_grade(50)]), None, ["0"], 10)["0"].grade == 5


def test_backslash_is_escaped_for_php_csv_reader():
    data = save_table(make_worksheet_rows(2, name="Sample, A\\"))
    with pytest.raises(ImportRejectedError):
        import_results(data, None, "01", 10)
    site = import_results(fill_worksheet(data, [make_grade(50), make_grade(60, "1")]), None, "01", 10)
    assert [student.grade for student in site.values()] == [5, 6]


def test_comment_is_escaped_and_omits_private_data():
    mark = CheckScore(id="<loss>", title="", status="failed", points=0, max_points=10, mistake_id="secret")
    row = parse_csv(
        fill_worksheet(
            save_table(make_worksheet_rows(name="=1+1")), [make_grade(90, check_scores=(mark,), flags=("secret",))]
        )
    )[1]
    assert "Marks lost in &lt;loss&gt; (0/10)." in row[-1]
    assert "secret" not in "".join(row)
    assert (row[1], row[-2]) == ("'=1+1", "-")


def test_translated_worksheet_is_filled_by_column_index():
    cells = ["Teilnehmer/in0", "Zoë", "", "Abgegeben", "", "20,00", "Ja", "-", "-", ""]
    header, row = parse_csv(fill_worksheet(save_table([GERMAN_HEADER, cells]), [make_grade(50)]))
    assert (header, row[:4], row[4], row[-1][:5]) == (GERMAN_HEADER, cells[:4], "10.00", "<p>50")


def test_missing_comment_column_is_not_added():
    assert parse_csv(fill_worksheet(save_table([row[:-1] for row in make_worksheet_rows()]), [make_grade(50)]))[1][
        5:
    ] == [
        "5.00",
        *make_worksheet_rows()[1][6:-1],
    ]


def test_plain_roster_is_not_parsed_as_worksheet():
    assert fill_worksheet(b"Roll\na1\n", [make_grade(50)]) is None


@pytest.mark.parametrize(
    ("rows", "expected_message"),
    [(make_worksheet_rows(maximum=""), "Point"), ([r[:5] for r in make_worksheet_rows()], "lacks")],
)
def test_invalid_worksheet_is_rejected(rows, expected_message):
    with pytest.raises(InputError, match=expected_message):
        fill_worksheet(save_table(rows), [make_grade(50)])


def test_gradebook_csv_omits_students_without_identifier():
    grades = [make_grade(92.5, roll="007"), make_grade(None), make_grade(1, roll="participant-2")]
    grades.append(make_grade(0, roll="participant-3", email="c@example.org"))
    assert [row[:4] for row in parse_csv(build_gradebook_csv(grades))[1:]] == [
        ["007", "", "", "92.50"],
        ["", "c@example.org", "", "0.00"],
    ]


def test_feedback_name_without_participant_matches_no_student():
    names = [
        get_feedback_entry_name(Student(roll=roll))
        for roll in ("x_1_assignsubmission_file_", "../é", "..-é", "22b0001")
    ]
    assert len(set(names)) == 4
    assert all(name.isascii() and "/" not in name and "_" not in name for name in names)


@pytest.mark.parametrize("cell", ["=1+1", "+1", "-1+1", "@A1", "\t=1", "\r=1", " =1"])
def test_formula_cells_are_escaped(cell):
    assert escape_formula(cell) == f"'{cell}"
    assert parse_csv(encode_csv([[cell, "007", -1.5, None]])) == [[f"'{cell}", "007", "-1.5", ""]]
