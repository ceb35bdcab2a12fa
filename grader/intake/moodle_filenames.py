"""Parses the names that Moodle gives to the entries of a download."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from grader.file_tree import is_ignored_name

SUBMISSION_MARKER = "_assignsubmission_"
# The group of the students who are in no other group. Its entries have no number.
DEFAULT_TEAM_NUMBER = "0"
DEFAULT_TEAM_NAME = "Default group"
_ENTRY_NAME_PATTERN = re.compile(r"(?:([^_]+)|(.*?)_([0-9]+))_assignsubmission_([a-z0-9]+)(?:_(.*))?")


class MoodleName(NamedTuple):
    """The fields encoded in the path of a download's entry."""

    name: str
    participant: str
    plugin: str
    parts: tuple[str, ...]  # the path that the student uploaded
    is_team: bool = False  # the entry is known to belong to a team


def parse_moodle_name(parts: Sequence[str]) -> MoodleName | None:
    """Parse the first of `parts` that has Moodle's format, or return None. The student controls the later parts."""
    for index, part in enumerate(parts):
        # A name may begin with a dot: people with one name often have "." for the other.
        if not part.startswith("._") and (match := _ENTRY_NAME_PATTERN.fullmatch(part)):
            team_name, name, participant, plugin, filename = match.groups()
            student_parts = (filename, *parts[index + 1 :]) if filename else tuple(parts[index + 1 :])
            if team_name:
                return MoodleName(team_name.strip(), DEFAULT_TEAM_NUMBER, plugin, student_parts, is_team=True)
            return MoodleName("" if name == "Participant" else name.strip(), participant, plugin, student_parts)
        if is_ignored_name(part):
            break
    return None
