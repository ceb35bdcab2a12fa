"""Ingestion of the inputs of `grader grade`. It stores files under their hashes, and changes no score."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct, json
from msgspec.structs import replace

from grader.errors import InputError
from grader.file_tree import FileTree
from grader.gradebook import file_store, rekey, uploads
from grader.gradebook.database import transaction
from grader.gradebook.gradebook import Gradebook
from grader.intake.discovery import find_uploads
from grader.intake.extract import NoGradableFiles
from grader.intake.reread import reread_upload
from grader.labspec import templating
from grader.labspec.lab import Lab
from grader.models import IgnoredFile, Layout, RosterRow, Upload
from grader.moodle.url import AssignmentUrl
from grader.roster.merge import merge_rosters
from grader.roster.moodle_roster import validate_worksheet_participants
from grader.roster.reader import read_roster

if TYPE_CHECKING:
    from grader.moodle.assignment import Assignment
    from grader.moodle.client import MoodleClient

MAX_BATCH_BYTES = 16 << 20  # per transaction, so that other processes do not wait long for the write lock


ClientFactory = Callable[[str], "MoodleClient"]
"""A function from a Moodle site's URL to an authenticated client."""


@dataclass(frozen=True)
class IntakeResult:
    """Uploads and rosters that have been read, but not yet added to the gradebook."""

    uploads: list[Upload]
    ignored: list[IgnoredFile]
    roster: tuple[bytes, list[RosterRow]] | None
    moodle_data: tuple["MoodleSource", list[RosterRow]] | None = None
    reread_uploads: dict[str, Upload] = field(default_factory=dict)  # stored uploads under the lab's new layout, by ID

    def store(self, gradebook: Gradebook) -> None:
        """Add the uploads to `gradebook`, and merge the rosters into its roster.

        Also replace the reread uploads, rekey their decisions, and store the roster file and the Moodle source.
        """
        rekey.replace_uploads(gradebook, self.reread_uploads)
        uploads.add_uploads(gradebook.database, self.uploads)
        all_uploads = list(uploads.read_uploads(gradebook.database).values())
        rows = gradebook.get_roster()
        if self.roster:
            roster_content, roster_rows = self.roster
            gradebook.set_setting("roster", roster_content)
            rows = merge_rosters(roster_rows, rows, all_uploads)
        elif (
            any(upload.participant for upload in self.uploads)
            and not self.moodle_data
            and get_stored_address(gradebook)
        ):
            # Resetting the versions makes the next fetch download the files again.
            rows = merge_rosters([replace(row, version="") for row in rows], rows, all_uploads)
        if self.moodle_data:
            source, moodle_rows = self.moodle_data
            gradebook.set_setting("site", json.encode(source))
            rows = merge_rosters(moodle_rows, rows, all_uploads)
        if rows:
            gradebook.set_setting("roster rows", json.encode(rows))


class MoodleSource(Struct, frozen=True):
    """The Moodle assignment that the class was fetched from, and the layout used to extract its files."""

    address: AssignmentUrl
    layout: Layout


def get_stored_address(gradebook: Gradebook) -> AssignmentUrl | None:
    """Return the URL of the Moodle assignment of `gradebook`, or None if it was never fetched."""
    source = _get_moodle_source(gradebook)
    return source.address if source else None


def ingest_paths(
    gradebook: Gradebook, lab: Lab, paths: Sequence[Path], roster_path: Path | None, excluded_paths: Sequence[Path]
) -> IntakeResult:
    """Read the roster at `roster_path` and the uploads under `paths`, reread stale uploads, and store their files.

    Raise InputError if `paths` contain no submission, or the roster does not match the uploads.
    """
    roster = None
    if roster_path:
        content = roster_path.read_bytes()
        roster = content, read_roster(content)
    rows = roster[1] if roster else gradebook.get_roster()
    stored_uploads = uploads.read_uploads(gradebook.database)
    reread_uploads = _reread_stale_uploads(gradebook, stored_uploads, lab.layout)
    known_uploads = list((stored_uploads | reread_uploads).values())
    rolls = {*(row.roll for row in rows), *(upload.claimed_roll for upload in known_uploads)}
    entries = find_uploads(paths, lab.layout, excluded_paths, frozenset(filter(None, rolls)))
    new_uploads, ignored_files = _store_upload_files(gradebook, lab, entries, bool(known_uploads))
    if paths and not new_uploads:
        reasons = "".join(f"\n  {file.source_path}: {file.reason}" for file in ignored_files[:10])
        expected = f"<roll>_{lab.config.suffix}.tar.gz files, a folder of them, or Moodle's download"
        raise InputError(f"No submission was found in {', '.join(map(str, paths))}. Give {expected}.{reasons}")
    validate_worksheet_participants(rows, [*known_uploads, *new_uploads])
    return IntakeResult(new_uploads, ignored_files, roster, reread_uploads=reread_uploads)


def ingest_from_moodle(
    intake: IntakeResult,
    gradebook: Gradebook,
    lab: Lab,
    assignment: "Assignment",
    force: bool,
    advance: Callable[[int], None],
) -> IntakeResult:
    """Return `intake` plus the roster of `assignment` and the uploads that `gradebook` lacks (all if `force`).

    Download those uploads and store their files. A changed layout also downloads all of them.
    """
    from grader.moodle.fetch import SubmissionFetcher

    stored_rows = gradebook.get_roster() if get_stored_address(gradebook) == assignment.address else []
    fetcher = SubmissionFetcher(assignment, stored_rows)
    source = MoodleSource(assignment.address, lab.layout)
    known_versions = {}
    if _get_moodle_source(gradebook) == source and not force:
        known_versions = {row.user: row.version for row in gradebook.get_roster()}
    entries = fetcher.iter_uploads(lab.layout, known_versions, advance)
    new_uploads, ignored_files = _store_upload_files(
        gradebook, lab, entries, bool(uploads.read_encoded_uploads(gradebook.database))
    )
    return IntakeResult(
        [*intake.uploads, *new_uploads],
        [*intake.ignored, *ignored_files],
        intake.roster,
        (source, fetcher.rows),
        intake.reread_uploads,
    )


def _reread_stale_uploads(gradebook: Gradebook, stored_uploads: dict[str, Upload], layout: Layout) -> dict[str, Upload]:
    """Reread under `layout` the `stored_uploads` of another layout. Store their new trees, and return them by ID."""
    layout_hash = layout.compute_hash()
    reread_uploads: dict[str, Upload] = {}
    for upload_id, stored_upload in stored_uploads.items():
        if stored_upload.layout_hash != layout_hash:
            upload, files = reread_upload(stored_upload, partial(file_store.StoredFileTree, gradebook.database), layout)
            if files and not file_store.has_tree(gradebook.database, upload.digest):
                _flush_trees(gradebook, {upload.digest: files})
            reread_uploads[upload_id] = upload
    return reread_uploads


def _get_moodle_source(gradebook: Gradebook) -> MoodleSource | None:
    """Return the stored Moodle assignment and layout, or None if the class was never fetched."""
    return json.decode(gradebook.get_setting("site") or b"null", type=MoodleSource | None)


def _store_upload_files(
    gradebook: Gradebook, lab: Lab, entries: Iterable[tuple[Upload, FileTree] | IgnoredFile], is_addition: bool
) -> tuple[list[Upload], list[IgnoredFile]]:
    """Store the file trees of `entries` in batches, and return the uploads and the ignored files.

    Raise InputError if no readable upload appears to be for `lab`. If `is_addition`, tolerate up to two such uploads.
    """
    new_uploads: list[Upload] = []
    ignored_files: list[IgnoredFile] = []
    pending_trees: dict[str, FileTree] = {}
    pending_bytes = 0
    matching_count = 0
    for entry in entries:
        if isinstance(entry, IgnoredFile):
            ignored_files.append(entry)
            continue
        upload, files = entry
        new_uploads.append(upload)
        tree = files.origin_files if isinstance(files, NoGradableFiles) else files
        if upload.origin and not file_store.has_tree(gradebook.database, upload.origin.digest):
            pending_trees[upload.origin.digest] = tree
            pending_bytes += sum(map(len, tree.values()))
        if files and (not upload.layout_errors or _defines_lab_function(lab, files)):
            matching_count += 1
        if pending_bytes > MAX_BATCH_BYTES:
            _flush_trees(gradebook, pending_trees)
            pending_bytes = 0
    readable_count = sum(not upload.read_error for upload in new_uploads)
    if not matching_count and readable_count > (2 if is_addition else 0):  # a late upload may merely be incomplete
        raise InputError(
            f"No submission is named for the lab {lab.config.name} (<roll>_{lab.config.suffix}), and none defines "
            "its functions. Give the right lab with --lab."
        )
    _flush_trees(gradebook, pending_trees)
    return new_uploads, ignored_files


def resolve_dataset(gradebook: Gradebook, path: Path | None, may_change: bool) -> bytes | None:
    """Return the dataset CSV to grade with: the stored one, unless `path` contains different data.

    Raise InputError if the data differ and `may_change` is False.
    """
    stored_content = gradebook.get_setting("dataset")
    if path is None or (content := path.read_bytes()) == stored_content:
        return stored_content
    from grader.labspec.dataset import read_dataset

    if stored_content and read_dataset(stored_content)[1].tolist() == read_dataset(content)[1].tolist():
        return stored_content  # only the formatting differs
    if not may_change:
        raise InputError(
            f"{gradebook.results_directory} was graded on another data set. Add --force to grade everyone on {path}."
        )
    return content


def _flush_trees(gradebook: Gradebook, pending_trees: dict[str, FileTree]) -> None:
    """Store `pending_trees`, keyed by digest, in one transaction, then clear the dictionary."""
    with transaction(gradebook.database):
        for tree_digest, files in pending_trees.items():
            file_store.store_tree(gradebook.database, files, tree_digest)
    pending_trees.clear()


def _defines_lab_function(lab: Lab, files: FileTree) -> bool:
    """Return True if `files` define a function that `lab` checks, or if `lab` names none."""
    names = {check.function for check in lab.checks} - {""}
    return not names or any(
        f"def {name}" in text for text in templating.decode_sources(files).values() for name in names
    )
