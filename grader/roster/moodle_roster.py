"""Builds the roster, including lateness, from Moodle's grading worksheet."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from grader.errors import InputError
from grader.models import RosterRow, Upload, is_user_participant_id
from grader.reasons import Hold
from grader.roster.columns import (
    ROLL_HEADINGS,
    find_column,
    find_email,
    get_cell_text,
    parse_roll,
    parse_roll_from_email,
)
from grader.roster.moodle_worksheet import Worksheet, parse_number
from grader.roster.teams import find_team_uploads

DRAFT_FLAG = "The upload is a draft: the student did not submit it for grading."
REOPENED_FLAG = (
    "The attempt was reopened, so the worksheet's time is not that of the work. Lateness stays as it was known."
)
SECONDS_PER_UNIT = 1, 60, 3600, 86_400, 604_800, 31_536_000
MIN_TRUNCATED_SECONDS = 3600


class StatusLocale(NamedTuple):
    """The text of a worksheet's Status column in one language."""

    states: dict[str, str]  # submission state by the prefix of the first segment
    late_pattern: str  # matches the segment that states lateness
    units: tuple[str, ...]  # prefixes of the time units, in the order of SECONDS_PER_UNIT


STATUS_LOCALES = (
    StatusLocale(
        {"no submission": "", "draft": "draft", "submitted": "submitted", "reopened": "reopened"},
        r" late$",
        ("sec", "min", "hour", "day", "week", "year"),
    ),
    StatusLocale(
        {"нет ответа": "", "черновик": "draft", "отправлено": "submitted", "возобновлено": "reopened"},
        r"^срок выполнения закончился",
        ("сек", "мин", "час", "д", "нед", "г"),  # noqa: RUF001
    ),
)


def parse_worksheet_roster(worksheet: Worksheet) -> list[RosterRow]:
    """Return a roster row for each participant in `worksheet`."""
    roll_column_index = find_column(worksheet.header, *ROLL_HEADINGS)
    roster = []
    for participant, (line_number, cells) in worksheet.rows.items():
        email = find_email(worksheet.header, cells)
        id_number = get_cell_text(cells, roll_column_index)
        roll = parse_roll(id_number, line_number)
        row = RosterRow(
            roll=roll or parse_roll_from_email(email),
            id_number=id_number.removeprefix("'") if roll else "",
            name=get_cell_text(cells, worksheet.name_column),
            email=email,
            participant=participant,
            team=get_cell_text(cells, worksheet.team_column),
            maximum=parse_number(get_cell_text(cells, worksheet.max_grade_column)),
        )
        roster.append(_apply_status(row, get_cell_text(cells, worksheet.status_column)))
    return roster


def _apply_status(row: RosterRow, status: str) -> RosterRow:
    """Return `row` with the state, lateness and draft flag that `status` gives.

    In an unknown language, set only `late_doubt`, and only if `status` appears to contain a duration.
    """
    first_segment, *other_segments = re.split(r" [-\u2013](?: |$)", status.lower())
    for locale in STATUS_LOCALES:
        for prefix, state in locale.states.items():
            if first_segment.startswith(prefix):
                late_seconds = sum(
                    _parse_lateness(segment, locale)
                    for segment in other_segments
                    if re.search(locale.late_pattern, segment)
                )
                return replace(
                    row, state=state, late_seconds=late_seconds, flags=(DRAFT_FLAG,) if state == "draft" else ()
                )
    # A segment with a number and no year is a duration.
    has_duration = any(
        re.search(r"[0-9]", segment) and not re.search(r"[0-9]{4}", segment) for segment in other_segments
    )
    return replace(row, late_doubt=Hold("unparsed_status", (status,)) if has_duration else None)


def _parse_lateness(span: str, locale: StatusLocale) -> int:
    """Return the seconds in `span`, plus one if Moodle has truncated it.

    Moodle writes only the two largest units, so "1 day" is 24:00:00 to 24:59:59: part of a second day.
    """
    units = list(zip(locale.units, SECONDS_PER_UNIT, strict=True))
    counts = re.findall(r"([0-9]{1,6}) (\w+)", span)
    seconds = sum(
        int(count) * unit_seconds for count, word in counts for unit, unit_seconds in units if word.startswith(unit)
    )
    return seconds + 1 if seconds >= MIN_TRUNCATED_SECONDS else seconds


def adjust_for_reopened_attempt(row: RosterRow, previous_row: RosterRow | None) -> RosterRow:
    """Return `row` with the lateness of `previous_row` and a flag or `late_doubt` if the attempt was reopened.

    A draft after a submission counts as reopened, with a `new_draft` hold, only if `late_seconds` has increased.
    The worksheet times the latest attempt, which may not be graded.
    """
    was_submitted = previous_row is not None and (
        previous_row.state in ("submitted", "reopened") or bool(previous_row.version)
    )
    previous = previous_row or RosterRow()
    if row.state == "reopened":
        return replace(row, late_seconds=previous.late_seconds, late_doubt=previous.late_doubt, flags=(REOPENED_FLAG,))
    if row.state == "draft" and was_submitted and row.late_seconds > previous.late_seconds:
        return replace(row, state="reopened", late_seconds=previous.late_seconds, late_doubt=Hold("new_draft"))
    return row


def validate_worksheet_participants(roster: Sequence[RosterRow], uploads: Sequence[Upload]) -> None:
    """Raise InputError if `roster` and `uploads` share no participant, as Moodle's numbers are per assignment.

    Skip the check in a group assignment, or if either side has no real participant number.
    """
    roster_participants = {
        row.participant for row in roster if row.participant and not is_user_participant_id(row.participant)
    }
    upload_participants = {
        upload.participant
        for upload in uploads
        if upload.participant and not is_user_participant_id(upload.participant)
    }
    if (
        roster_participants
        and upload_participants
        and roster_participants.isdisjoint(upload_participants)
        and not find_team_uploads(uploads, roster)
    ):
        raise InputError(
            f"The worksheet has none of the download's participants (such as {min(upload_participants)}), "
            "so it belongs to another assignment, or to another group of students. "
            "Download this assignment's grading worksheet, and give it to `grader grade` as --roster."
        )
