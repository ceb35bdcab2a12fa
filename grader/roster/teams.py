"""Matches uploads to teams. In a download, only its name shows that an upload's number is a group's."""

import re
from collections import defaultdict
from collections.abc import Sequence

from grader.intake.moodle_filenames import DEFAULT_TEAM_NUMBER
from grader.models import RosterRow, Upload
from grader.reasons import Hold

NO_GROUP_FLAG = "They are in no group, so Moodle counts the upload of its default group as theirs."


def find_team_uploads(uploads: Sequence[Upload], roster: Sequence[RosterRow]) -> dict[str, list[Upload]]:
    """Return the uploads of each participant's team. The result is empty unless students submit in groups."""
    team_names = {_normalize_team_name(row.team) for row in roster if row.team}
    if not team_names:
        return {}
    team_numbers = {row.team_number for row in roster}
    uploads_by_name: dict[str, list[Upload]] = defaultdict(list)
    uploads_by_number: dict[str | None, list[Upload]] = defaultdict(list)
    for upload in uploads:
        if upload.participant and not upload.adopted_for:
            if _normalize_team_name(upload.name) in team_names:
                uploads_by_name[_normalize_team_name(upload.name)].append(upload)
            if upload.participant in team_numbers and (upload.team or _normalize_team_name(upload.name) in team_names):
                uploads_by_number[upload.participant].append(upload)
    if not (uploads_by_name or uploads_by_number):
        return {}
    return {
        row.participant: uploads_by_number[row.team_number]
        if row.team_number
        else uploads_by_name[_normalize_team_name(row.team)]
        for row in roster
        if row.participant and row.team
    }


def find_team_number(row: RosterRow, uploads: Sequence[Upload]) -> str | None:
    """Return the team number from `row` or from the team's `uploads`, or None if it is unknown or ambiguous."""
    numbers = {upload.participant for upload in uploads}
    return row.team_number or (numbers.pop() if len(numbers) == 1 else None)


def get_team_holds(row: RosterRow, uploads: Sequence[Upload]) -> list[Hold]:
    """Return an `ambiguous_group` hold if `row` and its team's `uploads` give no unique team number, else []."""
    return [Hold("ambiguous_group")] if find_team_number(row, uploads) is None else []


def get_team_flags(row: RosterRow, uploads: Sequence[Upload]) -> list[str]:
    """Return NO_GROUP_FLAG in a list if `row`, whose team has `uploads`, is in Moodle's default group, else []."""
    return [NO_GROUP_FLAG] if find_team_number(row, uploads) == DEFAULT_TEAM_NUMBER else []


def _normalize_team_name(name: str) -> str:
    """Return `name` without whitespace and the characters that Moodle replaces or drops in a download's filenames."""
    return re.sub(r"""[_\s&<>"`|':\\/]+""", "", name)
