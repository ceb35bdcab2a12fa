"""Matching of uploads to students, and selection of the graded upload."""

from itertools import permutations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from grader.models import RosterRow, Upload
from grader.reasons import LayoutError, ReadError
from grader.roster.matching import identify_students


def make_upload(
    claimed_roll="a1",
    participant=None,
    content_hash="x",
    *,
    filename=None,
    source_path=None,
    name="",
    read_error=None,
    layout_errors=(),
    modified=0,
    sequence_number=0,
    adopted_for=None,
):
    return Upload(
        filename=filename or f"{claimed_roll}_L4.tar.gz",
        source_path=source_path or f"/in/{participant}/{claimed_roll}/{content_hash}",
        participant=participant,
        name=name,
        claimed_roll=claimed_roll,
        digest=content_hash,
        content_hash=content_hash,
        read_error=read_error,
        layout_errors=layout_errors,
        modified=modified,
        sequence_number=sequence_number,
        adopted_for=adopted_for,
    )


def make_unreadable_upload(**fields):
    return make_upload(content_hash="", read_error=ReadError("damaged_archive"), **fields)


def get_digests_by_roll(uploads, roster=()):
    return {student.roll: student.upload and student.upload.digest for student in identify_students(uploads, roster)}


def test_undisputed_claim_becomes_roll():
    [student] = identify_students([make_upload("007", "1", name="Made Up")], [])
    assert (student.roll, student.participant, student.name, student.flags) == ("007", "1", "Made Up", ())


def test_duplicate_or_missing_claim_gets_placeholder_roll():
    students = identify_students(
        [make_upload("a1", "1", "x"), make_upload("a1", "2", "y"), make_upload(None, "3", "z")], []
    )
    assert [(student.roll, student.upload.digest) for student in students] == [
        (f"participant-{number}", digest) for number, digest in enumerate("xyz", 1)
    ]
    assert students[0].flags == students[1].flags == ("More than one student claims the roll number a1.",)
    assert "No roll number" in students[2].flags[0]


def test_worksheet_overrides_claim_and_adds_missing_students():
    roster = [RosterRow(roll="a1", participant="1"), RosterRow(roll="b2", participant="2", name="B", late_seconds=60)]
    missing, student = identify_students([make_upload("a1", "2")], roster)
    assert (missing.roll, missing.upload, missing.flags) == ("a1", None, ())
    assert (student.roll, student.name, student.late_seconds) == ("b2", "B", 60)
    assert "differs from the roster's" in student.flags[0]


def test_claim_cannot_take_roll_of_another_participant():
    assert get_digests_by_roll([make_upload("a1", "2")], [RosterRow(roll="a1", participant="1")]) == {
        "a1": None,
        "participant-2": "x",
    }


def test_email_address_resolves_disputed_claim():
    roster = [RosterRow(participant="1", email="A1@example.org"), RosterRow(participant="2", email="b@example.org")]
    assert get_digests_by_roll([make_upload("a1", "1", "x"), make_upload("a1", "2", "y")], roster) == {
        "a1": "x",
        "participant-2": "y",
    }


@pytest.mark.parametrize("impostor", ["Bo Sample", "Cy Nobody"])
def test_plain_roster_resolves_claim_by_name(impostor):
    roster = [RosterRow(roll="a1", name="Sample, Zoë"), RosterRow(roll="b2", name="Bo Sample")]
    uploads = [make_upload("a1", "1", "x", name="Zoe T Sample"), make_upload("a1", "2", "y", name=impostor)]
    assert get_digests_by_roll(uploads, roster) == {"a1": "x", "b2": None, "participant-2": "y"}


def test_duplicate_worksheet_roll_gets_placeholder_roll():
    roster = [RosterRow(roll="a1", participant="1"), RosterRow(roll="a1", participant="2")]
    assert get_digests_by_roll([make_upload("a1", "1")], roster) == {"participant-1": "x", "participant-2": None}


def test_student_not_on_roster_is_flagged():
    assert identify_students([make_upload("a1")], [RosterRow(roll="b2")])[0].flags == (
        "The student is not on the roster.",
    )


def test_standalone_archive_is_matched_by_roll():
    [student] = identify_students(
        [make_upload("a1", "1", "x", sequence_number=1), make_upload("a1", None, "y", sequence_number=2)], []
    )
    assert (student.participant, student.upload.digest, len(student.others)) == ("1", "y", 1)


def test_standalone_archive_with_disputed_roll_is_not_merged():
    students = identify_students(
        [make_upload("a1", "1", "x"), make_upload("a1", "2", "y"), make_upload("a1", None, "z")], []
    )
    assert [(student.roll, student.others) for student in students[:1]] == [("a1", ())]
    assert len({student.flags for student in students}) == 1


def test_standalone_archives_with_same_roll_are_flagged():
    [student] = identify_students([make_upload(content_hash="x"), make_upload(content_hash="y")], [])
    assert "may be different people's" in student.flags[0]


def test_anonymous_uploads_get_distinct_stable_rolls():
    first, second = (
        make_upload(None, source_path="/a/ROLL_NUMBER_L4.tar.gz"),
        make_upload(None, source_path="/b/ROLL_NUMBER_L4.tar.gz"),
    )
    assert (
        get_digests_by_roll([first, second]).keys()
        == get_digests_by_roll([first]).keys() | get_digests_by_roll([second]).keys()
    )
    assert len(get_digests_by_roll([first, second])) == 2


def test_uploads_rank_by_readability_sequence_copy_number_time_and_name():
    ranked = [
        make_upload(content_hash="1", sequence_number=2, filename="a"),
        make_upload(content_hash="2", sequence_number=1, filename="a.tar (10).gz"),
        make_upload(content_hash="3", sequence_number=1, filename="a (2).tar.gz", modified=9),
        make_upload(content_hash="4", sequence_number=1, filename="a", modified=9),
        make_upload(content_hash="5", sequence_number=1, filename="b"),
        make_unreadable_upload(sequence_number=3),
    ]
    for order in permutations(ranked):
        [student] = identify_students(order, [])
        assert [student.upload, *student.others] == ranked
    assert "unreadable" in student.flags[0]


def test_duplicate_content_prefers_correct_layout_without_flag():
    [student] = identify_students(
        [
            make_upload(filename="a.zip", layout_errors=(LayoutError("archive_format", ("zip", "a")),), modified=9),
            make_upload(filename="a.tar.gz"),
        ],
        [],
    )
    assert (student.upload.faults, student.flags) == ((), ())


@pytest.mark.parametrize("key", ["participant:1", "roll:a1"])
def test_adopted_upload_ignores_claimed_roll(key):
    [student] = identify_students(
        [
            make_upload("a1", "1", sequence_number=1),
            make_upload("b2", content_hash="mended", adopted_for=key, sequence_number=2),
        ],
        [],
    )
    assert (student.roll, student.upload.digest, student.flags) == ("a1", "mended", ())


@pytest.mark.parametrize(
    "first", [make_upload("a1", "1", sequence_number=1), make_unreadable_upload(participant="1", sequence_number=1)]
)
def test_repeated_download_does_not_supersede_adopted_upload(first):
    repeated = make_upload(
        "a1", "1", first.digest, read_error=first.read_error, source_path="/again", sequence_number=3
    )
    [student] = identify_students(
        [first, make_upload(content_hash="mended", adopted_for="participant:1", sequence_number=2), repeated], []
    )
    assert (student.upload.digest, student.flags) == ("mended", ())


def test_new_content_supersedes_adopted_upload_with_flag():
    [student] = identify_students(
        [
            make_upload(content_hash="mended", adopted_for="roll:a1", sequence_number=1),
            make_upload(content_hash="new", sequence_number=2),
        ],
        [],
    )
    assert (student.upload.digest, student.flags) == ("new", ("A newer upload replaced the file that a TA had kept.",))


roll_strategy = st.sampled_from([None, "a1", "b2", "c3"])
upload_strategy = st.builds(
    make_upload,
    roll_strategy,
    st.sampled_from([None, "1", "2", "3"]),
    st.sampled_from("xyz"),
    sequence_number=st.integers(0, 2),
    adopted_for=st.sampled_from([None, None, None, "roll:a1", "participant:2"]),
)
row_strategy = st.builds(RosterRow, roll=roll_strategy, participant=st.sampled_from("1234"))


@settings(derandomize=True, database=None, deadline=None)
@given(
    st.lists(upload_strategy, max_size=6, unique=True), st.lists(row_strategy, unique_by=lambda row: row.participant)
)
def test_every_upload_has_exactly_one_owner_in_any_order(uploads, roster):
    students = identify_students(uploads, roster)
    assert students == identify_students(uploads[::-1], roster[::-1])
    assert [student.roll for student in students] == sorted({student.roll for student in students})
    owned = [(student, upload) for student in students for upload in (student.upload, *student.others) if upload]
    assert sorted(repr(upload) for _, upload in owned) == sorted(map(repr, uploads))
    for student, upload in owned:
        assert (
            upload.adopted_for in student.keys
            if upload.adopted_for
            else upload.participant in (None, student.participant)
        )
