"""Typed reasons for holds, layout errors and unreadable uploads, and their messages.

A reason is identified by its `kind` and `arguments`. The gradebook stores and hashes both, so changing either needs a
migration. The templates are for display only, and can be reworded. In the kind `other`, the argument is a message
that has no kind of its own.
"""

from typing import Literal

from msgspec import Struct

HoldKind = Literal[
    "no_roll",
    "duplicate_claim",
    "foreign_roll",
    "name_mismatch",
    "duplicate_roster_roll",
    "ambiguous_group",
    "new_draft",
    "unparsed_status",
    "overrides_hidden",
    "unmarked",
    "manual_score_outdated",
    "manual_maximum_changed",
    "override_outdated",
    "override_check_removed",
    "override_above_maximum",
    "fix_check_removed",
    "ruling_check_removed",
    "ruling_share_changed",
    "download_failed",
    "tampering",
    "missing_library",
    "sandbox_restriction",
    "python_too_old",
    "other",
]
LayoutErrorKind = Literal[
    "archive_name_case",
    "archive_name",
    "directory_name_case",
    "directory_name",
    "file_name_case",
    "file_name",
    "archive_format",
    "no_archive",
    "no_directory",
    "nested_too_deep",
    "misplaced_file",
    "missing_file",
    "other",
]
ReadErrorKind = Literal[
    "too_many_nested_archives",
    "too_many_members",
    "unpacked_too_large",
    "too_many_streams",
    "overhead_too_large",
    "nested_archive_too_large",
    "archive_too_large",
    "open_failed",
    "damaged_archive",
    "too_many_compression_layers",
    "empty_file",
    "unsupported_archive",
    "unknown_format",
    "encrypted_zip",
    "unsupported_zip_method",
    "ambiguous_main_file",
    "ambiguous_files",
    "no_files",
    "no_main_file",
    "upload_too_large",
    "only_online_text",
    "irregular_file",
    "source_too_large",
    "other",
]

# A hold from a submission's result has no template, since it carries its `message`.
HOLD_TEMPLATES: dict[HoldKind, str] = {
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
    "download_failed": "{0} could not be fetched.",
    "other": "{0}",
}
LAYOUT_ERROR_TEMPLATES: dict[LayoutErrorKind, str] = {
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
    "other": "{0}",
}
READ_ERROR_TEMPLATES: dict[ReadErrorKind, str] = {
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
    "ambiguous_main_file": "It is not clear which file is {0}: {1}.",
    "ambiguous_files": "It is not clear which file is which: {0}.",
    "no_files": "The upload holds no files. {0} was expected.",
    "no_main_file": "The upload holds no {0}, only {1}.",
    "upload_too_large": "The upload is larger than {0} MB, which is the limit.",
    "only_online_text": "Only online text was handed in, and no file.",
    "irregular_file": "{0} is a link, a device, or a path that is too long or leads outside the upload.",
    "source_too_large": "{0} is larger than {1} MB, the limit for a source file.",
    "other": "{0}",
}


class Hold(Struct, frozen=True, omit_defaults=True):
    """A reason why a student's total is provisional."""

    kind: HoldKind
    arguments: tuple[str, ...] = ()
    message: str = ""  # displayed instead of the template; it does not identify the hold

    def format_message(self) -> str:
        return self.message or HOLD_TEMPLATES[self.kind].format(*self.arguments)

    def is_cleared_by(self, clearance: "Hold") -> bool:
        """Return True if `clearance` has this `kind` and `arguments`."""
        return (self.kind, self.arguments) == (clearance.kind, clearance.arguments)


class LayoutError(Struct, frozen=True):
    """A difference between an upload and the required layout."""

    kind: LayoutErrorKind
    arguments: tuple[str, ...] = ()

    def format_message(self) -> str:
        return LAYOUT_ERROR_TEMPLATES[self.kind].format(*self.arguments)


class ReadError(Struct, frozen=True):
    """The reason why an upload cannot be graded."""

    kind: ReadErrorKind
    arguments: tuple[str, ...] = ()

    def format_message(self) -> str:
        return READ_ERROR_TEMPLATES[self.kind].format(*self.arguments)
