"""Parses the messages that formats 1 and 2 stored. The tables describe existing files, so they must never be reworded.

The first template that matches is used.
"""

import re
from collections.abc import Mapping
from functools import cache
from typing import TypeVar

from grader.reasons import Hold, HoldKind, LayoutError, LayoutErrorKind, ReadError, ReadErrorKind
from grader.scoring.result_holds import classify_result_hold

Kind = TypeVar("Kind")

CONFLICTING_ROLLS_FLAG = "The archive's name and the names inside it give different roll numbers."
_NO_DUE_DATE_MESSAGE = (
    "The work is late unless their due date was overridden, and Moodle would not say. Clear the filters of your "
    "grading table in Moodle, and run `grader grade` with the address again."
)
_HOLD_TEMPLATES: dict[HoldKind, str] = {
    "no_roll": "No roll number was found in the upload's names or on the roster.",
    "duplicate_claim": "More than one student claims the roll number {0}.",
    "foreign_roll": "The upload claims the roll number {0}, which the roster gives to someone else.",
    "name_mismatch": ("The download gives their number to someone else: {0}. Is the worksheet this assignment's?"),
    "duplicate_roster_roll": "The roster gives the roll number {0} to more than one student.",
    "ambiguous_group": "Several groups have their group's name, so it is not clear whose upload this is.",
    "new_draft": (
        "A draft was begun after the due date, and may be a copy of work that came in time. No lateness is added."
    ),
    "unparsed_status": (
        "The status may say that the work is late: {0}. Give an English worksheet, or the assignment's address."
    ),
    "overrides_hidden": (
        "Moodle hides from this account whether their due date was overridden, so the assignment's date is used. If"
        " they have no override, clear the hold. Or run `grader grade` with the address as an editing teacher whose"
        " grading table has no filter."
    ),
    "unmarked": "`{0}` awaits a person's mark.",
    "manual_score_outdated": "`{0}` was marked before these files came.",
    "manual_maximum_changed": "`{0}` was marked out of {1}, and its maximum is now {2}.",
    "override_outdated": "The override of {0} was made before this code came.",
    "override_check_removed": "The override of {0} is for a check that the lab no longer has.",
    "override_above_maximum": "The override of {0} is above its maximum, which is now {1}.",
    "fix_check_removed": "An accepted fix is for {0}, which the lab no longer has.",
    "ruling_check_removed": "A ruling on {0} is for a check that the lab no longer has.",
    "ruling_share_changed": "A ruling on {0} gave {1}, and the lab now gives {2}.",
    "download_failed": "{0} could not be fetched. {1}",
}
_LAYOUT_ERROR_TEMPLATES: dict[LayoutErrorKind, str] = {
    "archive_name_case": "The archive is named {0}. Expected {1}. Capitals and small letters matter.",
    "archive_name": "The archive is named {0}. Expected {1}.",
    "directory_name_case": "The folder is named {0}. Expected {1}. Capitals and small letters matter.",
    "directory_name": "The folder is named {0}. Expected {1}.",
    "file_name_case": "The file is named {0}. Expected {1}. Capitals and small letters matter.",
    "file_name": "The file is named {0}. Expected {1}.",
    "archive_format": "The upload's format is {0}, not tar in gzip. Pack it with: tar -zcvf {1}.tar.gz {1}",
    "no_archive": "{0} was handed in without an archive. Expected {1}.tar.gz, holding {1}/{2}.",
    "no_directory": "{0} is in no folder. Expected {1}.",
    "nested_too_deep": "{0} is {1} folders deep. Expected {2}.",
    "misplaced_file": "{0} is misplaced. Expected {1}.",
    "missing_file": "{0} is missing.",
}
_READ_ERROR_TEMPLATES: dict[ReadErrorKind, str] = {
    "too_many_nested_archives": "The upload nests more than {0} archives, which is the limit.",
    "too_many_members": "The upload holds more than {0} files and folders, which is the limit.",
    "unpacked_too_large": "The upload unpacks to more than {0} MB, which is the limit.",
    "too_many_streams": "The archive is compressed in more than {0} pieces, which is the limit.",
    "overhead_too_large": "The archive holds more than {0} MB that unpacks to nothing, which is the limit.",
    "nested_archive_too_large": (
        "The upload holds an archive of more than {0} MB and twice its own size, which is the limit. It has to be "
        "packed only once."
    ),
    "archive_too_large": "The archive is larger than {0} MB, which is the limit.",
    "open_failed": "The file could not be opened: {0}.",
    "damaged_archive": "The archive is damaged or cut short. It has to be packed and sent again.",
    "too_many_compression_layers": "The upload is compressed more than {0} times, which is the limit.",
    "empty_file": "The file is empty.",
    "unsupported_archive": "The upload is a {0} archive, which cannot be opened. A .tar.gz was expected.",
    "unknown_format": "The file is neither an archive nor Python source.",
    "encrypted_zip": "The zip is protected by a password.",
    "unsupported_zip_method": "The zip uses a compression method other than deflate. A .tar.gz was expected.",
    "ambiguous_files": "It is not clear which file is which: {0}.",
    "ambiguous_main_file": "It is not clear which file is {0}: {1}.",
    "no_files": "The upload holds no files. {0} was expected.",
    "no_main_file": "The upload holds no {0}, only {1}.",
    "upload_too_large": "The upload is larger than {0} MB, which is the limit.",
    "only_online_text": "Only online text was handed in, and no file.",
    "irregular_file": "{0} is a link, a device, or a path that is too long or leads outside the upload.",
    "source_too_large": "{0} is larger than {1} MB, the limit for a source file.",
}


def parse_hold(message: str) -> Hold:
    """Return the hold that was stored as `message`.

    A message that matches no template is passed to `classify_result_hold`.
    """
    if message == _NO_DUE_DATE_MESSAGE:
        return Hold("overrides_hidden", message=message)
    if not (match := _match_template(_HOLD_TEMPLATES, message)):
        return classify_result_hold(message)
    kind, arguments = match
    return Hold(kind, arguments[:1], message) if kind == "download_failed" else Hold(kind, arguments)


def parse_layout_error(message: str) -> LayoutError:
    """Return the layout error that was stored as `message`. Its kind is `other` if no template matches."""
    match = _match_template(_LAYOUT_ERROR_TEMPLATES, message)
    return LayoutError(*match) if match else LayoutError("other", (message,))


def parse_read_error(message: str) -> ReadError:
    """Return the read error that was stored as `message`. Its kind is `other` if no template matches."""
    match = _match_template(_READ_ERROR_TEMPLATES, message)
    return ReadError(*match) if match else ReadError("other", (message,))


def _match_template(templates: Mapping[Kind, str], message: str) -> tuple[Kind, tuple[str, ...]] | None:
    """Return the key and the arguments of the first of `templates` that matches `message`, or None."""
    for kind, template in templates.items():
        if match := _compile_template(template).fullmatch(message):
            return kind, match.groups()
    return None


@cache
def _compile_template(template: str) -> re.Pattern[str]:
    """Return a pattern with a group for each placeholder of `template`. A repeated placeholder is a backreference."""
    pattern = re.escape(template)
    for index in range(template.count("{")):
        placeholder = re.escape(f"{{{index}}}")
        pattern = pattern.replace(placeholder, "(.*)", 1).replace(placeholder, rf"(?:\{index + 1})")
    return re.compile(pattern, re.DOTALL)
