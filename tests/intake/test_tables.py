"""Parsing of rosters and datasets in the CSV dialects that spreadsheets write."""

import csv
import io

import pytest

from grader.errors import InputError
from grader.labspec.dataset import read_dataset
from grader.models import RosterRow, Upload
from grader.roster.moodle_roster import validate_worksheet_participants
from grader.roster.reader import read_roster
from tests.support.moodle_importer import HEADER

ROSTER_ROWS = [["Roll No.", "Name", "Email"], ["007", "Sample, Zoë", "z@example.org"], ["22E5", "José Test", ""]]
DATASET_ROWS = [["", "Feature 1", "Feature 2", "Output"], ["0", "-0.5", "1.5e-05", "1"], ["1", "1.125", "3", "0"]]
GERMAN_HEADER = [
    *("ID", "Vollständiger Name", "E-Mail-Adresse", "Status", "Bewertung", "Bestwertung"),
    *("Bewertung kann geändert werden", "Zuletzt geändert (Abgabe)", "Zuletzt geändert (Bewertung)", "Kommentar"),
]


def save_table(rows, encoding="utf-8", **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue().encode(encoding)


def build_worksheet(status="Submitted for grading", roll="22B0001", email="z@example.org"):
    return [HEADER, ["Participant 4711", "Zoë Sample", roll, email, status, "", "10.00", "Yes", "-", "-", ""]]


ENCODERS = {
    "clean": save_table,
    "BOM": lambda rows: save_table(rows, "utf-8-sig"),
    "UTF-16 and tabs": lambda rows: save_table(rows, "utf-16", delimiter="\t"),
    "Windows-1252 and semicolons": lambda rows: save_table(rows, "cp1252", delimiter=";"),
    "old Mac lines": lambda rows: save_table(rows, lineterminator="\r"),
    "spaces": lambda rows: save_table([[f" {cell}\xa0" for cell in row] for row in rows]),
    "empty rows": lambda rows: save_table([[], rows[0], ["", "", ""], *rows[1:], []]),
    "empty columns": lambda rows: save_table([[*row, "", ""] for row in rows]),
    "title": lambda rows: save_table(
        [["Made-up course, autumn"], ["Exported", "2027-01-01"], [], *rows], delimiter=";"
    ),
    "padded title": lambda rows: save_table([["Made-up course", "", ""], *rows]),
}


@pytest.mark.parametrize("dialect_name", ENCODERS)
def test_roster_parsing_is_independent_of_csv_dialect(dialect_name):
    assert read_roster(ENCODERS[dialect_name](ROSTER_ROWS)) == [
        RosterRow(roll="007", id_number="007", name="Sample, Zoë", email="z@example.org"),
        RosterRow(roll="22e5", id_number="22E5", name="José Test"),
    ]
    [row] = read_roster(ENCODERS[dialect_name](build_worksheet()))
    assert row == RosterRow(
        roll="22b0001",
        id_number="22B0001",
        name="Zoë Sample",
        email="z@example.org",
        participant="4711",
        state="submitted",
        maximum=10,
    )


@pytest.mark.parametrize("dialect_name", ENCODERS)
@pytest.mark.parametrize("start", [0, 1], ids=["index", "no index"])
def test_dataset_parsing_is_independent_of_csv_dialect(dialect_name, start):
    names, rows = read_dataset(ENCODERS[dialect_name]([row[start:] for row in DATASET_ROWS]))
    assert (names, rows.tolist()) == (DATASET_ROWS[0][1:], [[-0.5, 1.5e-05, 1], [1.125, 3, 0]])


@pytest.mark.parametrize("delimiter", ";\t,")
def test_decimal_commas_are_parsed(delimiter):
    _, rows = read_dataset(
        save_table([[cell.replace(".", ",") for cell in row] for row in DATASET_ROWS], delimiter=delimiter)
    )
    assert rows.tolist() == [[-0.5, 1.5e-05, 1], [1.125, 3, 0]]


def test_valid_utf8_is_decoded_as_utf8():
    assert read_dataset("a,b\n\u22120.7786,1\n".encode())[1].tolist() == [[-0.7786, 1]]


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("", "is empty"),
        ("a,b\n", "no rows"),
        ("1,2\n3,4\n", "no header"),
        ("a,b\n\nn/a,1\n2,0\n", "Line 3 .* 'n/a' under 'a'"),
        ("a,b\n1,1\ninf,0\n", "Line 3 .* 'inf'"),
        ("a,b,c\n1,2,1\n1,0\n", "Line 3 .* '' under 'c'"),
        ("a,b\n1,1\n1,5,0\n2,0\n", "Line 3 .* beyond the header"),
        ("a;b\n1,234;1\n", "Line 2 .* '1,234'.* decimals or thousands"),
        ("a;b\n0,5;1\n1.234;0\n", "Line 3 .* '1.234'"),
        ("a,,b\n1,0,1\n", "no name for the column"),
        ("PK\3\4", "Save it as CSV"),
    ],
)
def test_invalid_dataset_raises_with_cause(text, expected_message):
    with pytest.raises(InputError, match=expected_message):
        read_dataset(text.encode())


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("Name,Town\nA,B\n", "no roll column"),
        ("Roll,Name\n", "no students"),
        ("Roll,Name\n1,A\n,B\n", "Line 3 .*'B'.* no roll number"),
        ("Roll,Name\na1,A\nA1,B\n", "Lines 2 and 3 .* 'a1'"),
        ("Name,Roll\nSample, A,1\n", "Line 2 .* beyond the header"),
        ("Roll\n2.20E+06\n", "Line 2 .* '2.20E\\+06'.* spreadsheet"),
        ("Identifier,Grade\nParticipant 1,\nTotal,5\n", "Line 3 .* 'Total'"),
    ],
)
def test_invalid_roster_raises_with_cause(text, expected_message):
    with pytest.raises(InputError, match=expected_message):
        read_roster(text.encode())


def test_roster_accepts_single_column_and_split_names():
    assert read_roster(b"ROLL\n007\n") == [RosterRow(roll="007", id_number="007")]
    assert read_roster(b"First name,Surname,roll_number\nA,B,1\n") == [RosterRow(roll="1", id_number="1", name="A B")]
    assert read_roster(b"Identifier,Grade\ncs001,5\n") == [RosterRow(roll="cs001", id_number="cs001")]


@pytest.mark.parametrize(
    ("status", "seconds"),
    [
        ("Submitted for grading - 2 hours 5 mins late - ", 7501),
        ("Submitted for grading - 1 day 1 hour late - Graded", 90_001),
        ("Submitted for grading - 1 day late", 86_401),
        ("Submitted for grading - 1 hour late", 3601),
        ("Submitted for grading - 59 mins late", 3540),
        ("Submitted for grading - 1 sec late", 1),
        ("Submitted for grading - Extension granted until: Friday, 1 January 2027, 9:05 PM", 0),
        ("No submission - Assignment is overdue by: 2 days", 0),
    ],
)
def test_lateness_is_parsed_from_status(status, seconds):
    [row] = read_roster(save_table(build_worksheet(status)))
    assert (row.late_seconds, row.flags) == (seconds, ())


def test_draft_is_flagged():
    assert "draft" in read_roster(save_table(build_worksheet("Draft (not submitted) - ")))[0].flags[0]


@pytest.mark.parametrize(("email", "roll"), [("22B0001@example.org", "22b0001"), ("zoe.sample12@example.org", None)])
def test_roll_is_parsed_from_email_only_if_plausible(email, roll):
    assert read_roster(save_table(build_worksheet(roll="", email=email)))[0].roll == roll


def test_translated_worksheet_is_parsed_by_position_with_uncertain_lateness():
    cells = [
        "Teilnehmer/in4711",
        "Zoë",
        "007@example.org",
        "Abgegeben - 2 Stunden zu spät",
        "",
        "10,00",
        "Ja",
        "-",
        "-",
        "",
    ]
    [row] = read_roster(save_table([GERMAN_HEADER, cells]))
    assert (row.participant, row.roll, row.name, row.late_seconds) == ("4711", "007", "Zoë", 0)
    assert "2 Stunden zu spät" in row.late_doubt.format_message()


def test_worksheet_is_rejected_only_without_common_participants():
    uploads = [Upload(filename="a", source_path="a", participant=number) for number in ("1", "2")]
    validate_worksheet_participants([RosterRow(participant="2")], uploads)
    validate_worksheet_participants([RosterRow(roll="a1")], uploads)
    with pytest.raises(InputError, match="another assignment"):
        validate_worksheet_participants([RosterRow(participant="3")], uploads)
