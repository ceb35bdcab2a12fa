"""The records that intake produces. The gradebook stores them, so a new field needs a default."""

from collections.abc import Mapping
from hashlib import sha256

from msgspec import Struct, field

from grader.file_tree import CODE_SUFFIXES, get_alternate_path
from grader.reasons import Hold, LayoutError, ReadError


class Layout(Struct, frozen=True):
    """The required structure of a submission: `<roll>_<suffix>.tar.gz`, containing `files` in `<roll>_<suffix>/`."""

    suffix: str
    files: tuple[str, ...] = ("assignment.py",)
    shown: tuple[str, ...] = ()  # glob patterns of the manually graded files

    @property
    def main_file(self) -> str:
        """The first required source file, or else the first required file, for use in messages."""
        return next((path for path in self.files if path.endswith(CODE_SUFFIXES)), self.files[0])

    def compute_hash(self) -> str:
        return sha256(repr((self.suffix, self.files, self.shown)).encode()).hexdigest()[:16]

    def compute_source_hash(self, files: Mapping[str, bytes]) -> str:
        """Hash the required source files in `files`, for duplicate detection.

        A missing or empty file is replaced by its alternate (module or notebook), or else contributes no bytes.
        """
        sources = (
            files.get(path) or files.get(get_alternate_path(path), b"")
            for path in self.files
            if path.endswith(CODE_SUFFIXES)
        )
        return sha256(b"".join(sources)).hexdigest()


def build_user_participant_id(user_id: int | None) -> str:
    """Return a substitute participant ID for `user_id`, since Moodle's API does not expose the real one."""
    return f"u{user_id}"


def is_user_participant_id(participant: str) -> bool:
    """Return True if `participant` was built by `build_user_participant_id`."""
    return participant.startswith("u")


class Origin(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Packaging metadata, sufficient to reread an upload under another layout without its archive."""

    archive_names: tuple[str, ...] = ()  # outermost first; empty if the files were not archived
    formats: tuple[str, ...] = ()  # of those archives
    on_disk: bool = False  # the files may have been unpacked by the TA
    digest: str = ""  # of the stored tree that holds the files
    root: tuple[str, ...] = ()  # the directory of the upload that is the root of that tree
    original_paths: tuple[tuple[str, str], ...] = ()  # (path in the tree, path in the upload) of the lab's files
    omission_flags: tuple[str, ...] = ()  # warnings about entries omitted from the tree
    modified: float = 0


class Upload(Struct, frozen=True, kw_only=True):
    """The metadata of one submitted archive, directory or file."""

    filename: str  # as the student named it
    source_path: str = field(name="place")  # an absolute path, plus the entry name if inside a download
    participant: str | None = None  # Moodle's participant ID: the only identifier that a student cannot choose
    name: str = ""  # the student's name in a Moodle download, or their team's
    team: bool = False  # known to be a team upload, so `participant` is the group ID
    claimed_roll: str | None = field(default=None, name="claim")  # the lower-case roll in the upload's names
    digest: str = ""  # of its files; empty if it is unreadable
    content_hash: str = field(default="", name="work")  # excludes artifacts; decisions are tied to this hash
    source_hash: str = field(default="", name="code")  # from `Layout.compute_source_hash`
    read_error: ReadError | None = field(default=None, name="unreadable")  # set if it cannot be graded
    layout_errors: tuple[LayoutError, ...] = field(default=(), name="faults")
    has_conflicting_rolls: bool = False  # the archive's name and the names inside it give different rolls
    flags: tuple[str, ...] = ()  # warnings that only the TA sees
    modified: float = 0  # modification time of the lab's file, according to the archive
    download: tuple[float, str] | None = None  # creation time and path of the download that contained it
    sequence_number: int = field(default=0, name="arrival")  # incremented by the gradebook per run and download
    adopted_for: str | None = field(default=None, name="kept")  # a student key, set by `rerun --keep`
    origin: Origin | None = None  # with `adopted_for`, it determines only `layout_errors`
    layout_hash: str = ""  # of the layout from which `claimed_roll` to `flags` were derived

    @property
    def unreadable(self) -> str | None:
        """The message of `read_error`, for display."""
        return self.read_error.format_message() if self.read_error else None

    @property
    def faults(self) -> tuple[str, ...]:
        """The messages of `layout_errors`, for display."""
        return tuple(error.format_message() for error in self.layout_errors)


class IgnoredFile(Struct, frozen=True):
    """An input file that is not a submission, and the reason."""

    source_path: str = field(name="place")
    reason: str


class RosterRow(Struct, frozen=True, kw_only=True):
    """One student's entry in a roster, a Moodle worksheet or Moodle's participant list."""

    roll: str | None = None
    name: str = ""
    email: str = ""
    participant: str | None = None
    late_seconds: int = 0
    flags: tuple[str, ...] = ()
    holds: tuple[Hold, ...] = ()
    late_doubt: Hold | None = None  # the reason why lateness cannot be determined
    state: str = ""  # from a worksheet: draft, submitted or reopened
    id_number: str | None = None  # as the roster spells it; empty if it has none for them
    team: str = ""
    team_number: str | None = None
    maximum: float | None = None  # of the assignment in Moodle
    user: int | None = None  # Moodle user ID
    version: str = ""  # of the files that were fetched from the site
    attempt: int = 0  # the Moodle attempt of those files
    due_date: int | None = None  # as last fetched, including Moodle overrides; 0 if there is none
    has_moodle_penalty: bool = False  # Moodle's late penalty applies, in place of the lab's


class Student(Struct, frozen=True, kw_only=True):
    """A student's identity, and the upload selected for grading."""

    roll: str  # unique in the class, in lower case
    name: str = ""
    email: str = ""
    participant: str | None = None
    upload: Upload | None = None  # None if they are missing
    others: tuple[Upload, ...] = ()  # their uploads that are not graded
    late_seconds: int = 0
    flags: tuple[str, ...] = ()  # all identity and upload warnings, including those of `upload`
    holds: tuple[Hold, ...] = ()  # reasons why authorship is uncertain; `flags` has their messages
    confirmed: bool = True  # False if the roll comes only from a student-chosen name that a roster could verify
    late_doubt: Hold | None = None  # this and the following fields are copied from RosterRow
    id_number: str | None = None
    team: str = ""
    team_number: str | None = None
    user: int | None = None
    has_moodle_penalty: bool = False

    @property
    def digest(self) -> str:
        """Return the tree digest of the graded upload, or "" if the upload is missing or unreadable."""
        return self.upload.digest if self.upload else ""

    @property
    def content_hash(self) -> str:
        """Return the content hash of the graded upload, to which decisions are tied, or "" if there is no upload."""
        return self.upload.content_hash if self.upload else ""

    @property
    def key(self) -> str:
        """The key under which decisions are stored. It is stable across a change of roll."""
        return self.keys[0]

    @property
    def keys(self) -> list[str]:
        """All keys in order of preference, including those used before the participant ID was known."""
        participant_ids = filter(None, [self.participant, self.user and build_user_participant_id(self.user)])
        return [*(f"participant:{participant_id}" for participant_id in participant_ids), f"roll:{self.roll}"]


class SyncRecord(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The state of one student's synchronisation with Moodle."""

    grades: tuple[float, ...] = ()  # every published grade that Moodle may hold
    digest: str = ""  # of the grade, comment and page that were last read back
    changed: int = 0  # Moodle's modification time of that grade
    attempt: int = 0
    page: bool = False
    sending: bool = False  # a write has begun, and has not been read back
    dropped: str = ""  # the digest of the update that Moodle discarded
    comment: str = ""  # as Moodle had it at `changed`, for when a marking workflow hides it
    locked_grader: int = 0  # our user id, if the last write was dropped because of the workflow state
