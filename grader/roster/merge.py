"""Merges rosters from the Moodle site, a worksheet and a download, which use different ids for a student."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TypeVar

from msgspec.structs import replace

from grader.models import RosterRow, Upload, build_user_participant_id, is_user_participant_id
from grader.roster.matching import tokenize_name
from grader.roster.moodle_roster import adjust_for_reopened_attempt
from grader.roster.teams import find_team_uploads

T = TypeVar("T")
IDENTITY_KEYS: tuple[Callable[[RosterRow], Hashable], ...] = (
    lambda row: row.user,
    lambda row: row.participant,
    lambda row: row.email.lower(),
    lambda row: row.roll,
)


def merge_rosters(
    new_rows: Sequence[RosterRow], existing_rows: Sequence[RosterRow], uploads: Sequence[Upload]
) -> list[RosterRow]:
    """Return the roster that results from importing `new_rows` over `existing_rows`.

    A roster file replaces an earlier file. Rows from the site and from a file fill in each other's missing fields.
    """
    has_site_rows = any(row.user for row in [*new_rows, *existing_rows])
    if has_site_rows and not any(row.participant for row in new_rows):
        new_rows, existing_rows = existing_rows, new_rows  # a plain roster only adds rolls
    pairs = _pair_rows(new_rows, existing_rows)
    rows = [
        adjust_for_reopened_attempt(row, pairs.get(index)) if row.user is None else row
        for index, row in enumerate(new_rows)
    ]
    if not has_site_rows:
        return rows
    rows = [_merge_row(row, pairs[index]) if index in pairs else row for index, row in enumerate(rows)]
    uploaders = {upload.participant for upload in uploads}
    paired_object_ids = {id(row) for row in pairs.values()}
    for row in existing_rows:  # keep rows that are visible only to another TA, or are only in a plain roster
        if id(row) not in paired_object_ids and (
            not row.participant or uploaders & {row.participant, build_user_participant_id(row.user), row.team_number}
        ):
            rows.append(row)
    return _infer_participant_numbers(rows, uploads)


def _pair_rows(new_rows: Sequence[RosterRow], existing_rows: Sequence[RosterRow]) -> dict[int, RosterRow]:
    """Return the row of `existing_rows` that describes the same student, by index in `new_rows`.

    Try each of IDENTITY_KEYS in order. Rows without a unique match, or with different user ids, are omitted.
    """
    pairs: dict[int, int] = {}
    for get_key in IDENTITY_KEYS:
        paired_indices = set(pairs.values())
        new_keys = ((get_key(row), index) for index, row in enumerate(new_rows) if index not in pairs)
        existing_keys = (
            (get_key(row), index) for index, row in enumerate(existing_rows) if index not in paired_indices
        )
        pairs |= {
            new_index: existing_index
            for new_index, existing_index in _find_unique_matches(new_keys, existing_keys)
            if _has_compatible_user_id(new_rows[new_index], existing_rows[existing_index])
        }
    return {new_index: existing_rows[existing_index] for new_index, existing_index in pairs.items()}


def _has_compatible_user_id(row: RosterRow, other: RosterRow) -> bool:
    """Return True if the rows have the same Moodle user id, or either has none."""
    return None in (row.user, other.user) or row.user == other.user


def _merge_row(row: RosterRow, other: RosterRow) -> RosterRow:
    """Return `row` with its missing fields filled in from `other`.

    `other` wins with a real participant number, a plain roster's roll, or the due date and penalty of a site row.
    """
    has_number = row.participant and not is_user_participant_id(row.participant)
    return replace(
        row,
        user=row.user or other.user,
        participant=row.participant if has_number or not other.participant else other.participant,
        roll=other.roll if other.roll and not other.participant and not row.id_number else row.roll or other.roll,
        id_number=row.id_number or other.id_number,
        name=row.name or other.name,
        email=row.email or other.email,
        due_date=row.due_date if row.user else other.due_date,
        has_moodle_penalty=row.has_moodle_penalty if row.user else other.has_moodle_penalty,
        team_number=row.team_number or (other.team_number if other.team == row.team else None),
    )


def _infer_participant_numbers(rows: list[RosterRow], uploads: Sequence[Upload]) -> list[RosterRow]:
    """Give rows from the site the participant numbers of a download, matching by name or by identical file.

    Modify `rows` in place and return it. Nothing changes in a group assignment.
    """
    if find_team_uploads(uploads, rows):
        return rows
    uploads_by_participant: dict[str | None, list[Upload]] = defaultdict(list)
    for upload in uploads:
        uploads_by_participant[None if upload.adopted_for else upload.participant].append(upload)
    key_functions: tuple[Callable[[Upload], Hashable], ...] = (
        lambda upload: (tokenize_name(upload.name), upload.filename, upload.content_hash),
        lambda upload: (tokenize_name(upload.name), upload.claimed_roll),
        lambda upload: tokenize_name(upload.name),
        lambda upload: upload.content_hash and (upload.filename, upload.content_hash),
    )
    for get_key in key_functions:
        assigned_participants = {row.participant for row in rows}
        unassigned_participants = [
            participant
            for participant in uploads_by_participant
            if participant and participant not in assigned_participants and not is_user_participant_id(participant)
        ]
        row_keys = (
            (get_key(upload), index)
            for index, row in enumerate(rows)
            if row.participant and is_user_participant_id(row.participant)
            for upload in uploads_by_participant[row.participant]
            or [Upload(filename="", source_path="", name=row.name, claimed_roll=row.roll)]
        )
        for index, number in _find_unique_matches(
            row_keys,
            (
                (get_key(upload), participant)
                for participant in unassigned_participants
                for upload in uploads_by_participant[participant]
            ),
        ):
            rows[index] = replace(rows[index], participant=number)
    return rows


def _find_unique_matches(
    left_items: Iterable[tuple[Hashable, int]], right_items: Iterable[tuple[Hashable, T]]
) -> list[tuple[int, T]]:
    """Return the pairs of values from `left_items` and `right_items` that share a key which is unique on both sides.

    Falsy keys are ignored. Each value occurs in at most one pair: the last match wins.
    """
    left: dict[Hashable, set[int]] = defaultdict(set)
    right: dict[Hashable, set[T]] = defaultdict(set)
    for key, left_value in left_items:
        left[key].add(left_value)
    for key, right_value in right_items:
        right[key].add(right_value)
    matches = {left[key].pop(): right[key].pop() for key in left if key and len(left[key]) == len(right[key]) == 1}
    return list({right_value: (left_value, right_value) for left_value, right_value in matches.items()}.values())
