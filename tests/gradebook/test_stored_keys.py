"""The keys and kinds that the gradebook stores. Renaming or removing one needs a new format and a migration."""

from typing import get_args

import pytest
from msgspec import inspect

from grader import reasons
from grader.actions.ingest import MoodleSource
from grader.gradebook import legacy_messages
from grader.gradebook.gradebook import LabSnapshot
from grader.gradebook.uploads import compute_upload_id
from grader.judging.verdict import SubmissionResult
from grader.models import RosterRow, SyncRecord, Upload
from grader.reasons import Hold, LayoutError, ReadError
from grader.runtime.sandbox_causes import NOT_ALLOWED
from grader.scoring.decisions import Acceptance
from grader.scoring.models import PlotData
from grader.scoring.result_holds import classify_result_hold

# Observations are omitted: they are a cache.
STORED_TYPES = Upload, RosterRow, SyncRecord, LabSnapshot, MoodleSource, SubmissionResult, Acceptance, PlotData, Hold
EXPECTED_KEYS = {
    "Upload": (
        "filename place participant name team claim digest work code unreadable faults has_conflicting_rolls flags "
        "modified download arrival kept origin layout_hash"
    ),
    "ReadError": "kind arguments",
    "LayoutError": "kind arguments",
    "Origin": "archive_names formats on_disk digest root original_paths omission_flags modified",
    "RosterRow": (
        "roll name email participant late_seconds flags holds late_doubt state id_number team team_number maximum "
        "user version attempt due_date has_moodle_penalty"
    ),
    "Hold": "kind arguments message",
    "SyncRecord": "grades digest changed attempt page sending dropped comment locked_grader",
    "LabSnapshot": "lab tree key name title rubric starter sandbox versions",
    "Rubric": "checks late",
    "Check": (
        "id title points needs file function round cpu timed rtol atol forbid pytest scale manual show public "
        "hide_inputs"
    ),
    "Scale": "metric zero full labels",
    "Late": "percent_per_day grace_minutes max_percent",
    "MoodleSource": "address layout",
    "AssignmentUrl": "site module",
    "Layout": "suffix files shown",
    "SubmissionResult": "verdicts notes flags holds stuck error",
    "Verdict": (
        "status share message example where function traceback notes flags mistake behaviour blank behaviour_id "
        "follows unserved again facts curves timings"
    ),
    "Where": "file line place",
    "Curve": "title student solution",
    "Timing": "title student solution",
    "Acceptance": "fix penalty reason",
    "Fix": "group checks places patch shown",
    "PlotData": "curves timings",
}
EXPECTED_KINDS = {
    "HoldKind": (
        "no_roll duplicate_claim foreign_roll name_mismatch duplicate_roster_roll ambiguous_group new_draft "
        "unparsed_status overrides_hidden unmarked manual_score_outdated manual_maximum_changed override_outdated "
        "override_check_removed override_above_maximum fix_check_removed ruling_check_removed ruling_share_changed "
        "download_failed tampering missing_library sandbox_restriction python_too_old other"
    ),
    "LayoutErrorKind": (
        "archive_name_case archive_name directory_name_case directory_name file_name_case file_name archive_format "
        "no_archive no_directory nested_too_deep misplaced_file missing_file other"
    ),
    "ReadErrorKind": (
        "too_many_nested_archives too_many_members unpacked_too_large too_many_streams overhead_too_large "
        "nested_archive_too_large archive_too_large open_failed damaged_archive too_many_compression_layers "
        "empty_file unsupported_archive unknown_format encrypted_zip unsupported_zip_method ambiguous_main_file "
        "ambiguous_files no_files no_main_file upload_too_large only_online_text irregular_file source_too_large "
        "other"
    ),
}


def collect_keys(type_info, keys_by_struct):
    """Add the encoded keys of each struct in `type_info` to `keys_by_struct`, and return it."""
    children = [getattr(type_info, name, None) for name in ("item_type", "value_type")]
    children += [*getattr(type_info, "types", ()), *getattr(type_info, "item_types", ())]
    if isinstance(type_info, inspect.StructType):
        keys_by_struct[type_info.cls.__name__] = [field.encode_name for field in type_info.fields]
        children += [field.type for field in type_info.fields]
    for child in children:
        if child is not None:
            collect_keys(child, keys_by_struct)
    return keys_by_struct


def test_stored_keys_are_unchanged():
    actual_keys = collect_keys(inspect.type_info(tuple[STORED_TYPES]), {})
    assert {name: set(keys) for name, keys in actual_keys.items()} == {
        name: set(keys.split()) for name, keys in EXPECTED_KEYS.items()
    }


@pytest.mark.parametrize("name", EXPECTED_KINDS)
def test_stored_kinds_are_unchanged(name):
    assert set(get_args(getattr(reasons, name))) == set(EXPECTED_KINDS[name].split())


def test_upload_id_is_unchanged():
    upload = Upload(filename="a.zip", source_path="/a.zip", layout_errors=(LayoutError("missing_file", ("a.py",)),))
    assert compute_upload_id(upload) == "69d9b12ff0b0962c5c3b8dce87de8d3b000c54f899826319978259d7fccbe270"


def test_each_error_kind_has_a_template():
    assert set(reasons.LAYOUT_ERROR_TEMPLATES) == set(get_args(reasons.LayoutErrorKind))
    assert set(reasons.READ_ERROR_TEMPLATES) == set(get_args(reasons.ReadErrorKind))


@pytest.mark.parametrize(
    ("templates", "parse", "reason_type"),
    [
        (legacy_messages._HOLD_TEMPLATES, legacy_messages.parse_hold, Hold),
        (legacy_messages._LAYOUT_ERROR_TEMPLATES, legacy_messages.parse_layout_error, LayoutError),
        (legacy_messages._READ_ERROR_TEMPLATES, legacy_messages.parse_read_error, ReadError),
    ],
)
def test_each_legacy_message_parses_to_its_kind(templates, parse, reason_type):
    for kind, template in templates.items():
        arguments = tuple(value for index, value in enumerate(["a (1).py", "{b}", "c/d"]) if f"{{{index}}}" in template)
        message = template.format(*arguments)
        expected = Hold(kind, arguments[:1], message) if kind == "download_failed" else reason_type(kind, arguments)
        assert parse(message) == expected
    assert parse("Unknown {0}.") == reason_type("other", ("Unknown {0}.",))


def test_clearance_applies_only_to_the_same_cause():
    clearance = legacy_messages.parse_hold("The sandbox lacks the library `einops`")
    assert classify_result_hold("The sandbox lacks the library `einops`. Add it.").is_cleared_by(clearance)
    assert not classify_result_hold("The sandbox lacks the library `timm`. Add it.").is_cleared_by(clearance)
    assert not classify_result_hold(NOT_ALLOWED).is_cleared_by(clearance)
    assert classify_result_hold(NOT_ALLOWED).kind == "sandbox_restriction"
