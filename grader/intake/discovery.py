"""Finds uploads under the input paths. Every file becomes part of an upload, or is reported as ignored."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from grader.errors import InputError
from grader.file_tree import FileTree, is_ignored_name
from grader.intake import limits
from grader.intake.archives import detect_format, is_archive, list_zip_entries
from grader.intake.entries import (
    FileEntry,
    build_file_entry,
    is_directory,
    list_children,
    list_directory_entries,
    wrap_read_errors,
)
from grader.intake.extract import ExtractedUpload, build_unreadable_upload, extract_archive, extract_entries
from grader.intake.filenames import (
    ARCHIVE_EXTENSIONS,
    has_extension,
    parse_leading_roll,
    parse_roll_before_suffix,
    replace_unprintable,
)
from grader.intake.limits import UnreadableUploadError
from grader.intake.locate import is_lab_file
from grader.intake.moodle_download import IGNORED_FILE_REASON, DownloadedFile, extract_participant_uploads
from grader.intake.moodle_filenames import SUBMISSION_MARKER, MoodleName, parse_moodle_name
from grader.models import IgnoredFile, Layout, Upload


def find_uploads(
    paths: Sequence[Path],
    layout: Layout,
    excluded_paths: Sequence[Path] = (),
    known_rolls: frozenset[str] = frozenset(),
) -> Iterator[tuple[Upload, FileTree] | IgnoredFile]:
    """Yield the uploads and ignored files under `paths` lazily, in a fixed order, with one archive in memory at a time.

    `excluded_paths` are skipped inside directories. `known_rolls` help to distinguish a student's directory or zip from
    a class's. Raises InputError, before reading anything, if a path does not exist.
    """
    for path in paths:
        if not path.exists():
            raise InputError(
                f"{replace_unprintable(str(path))} does not exist. Give archives, folders or Moodle's download."
            )
    # A link to a file keeps its own name, which may hold the roll number.
    input_paths = dict.fromkeys(
        path.resolve() if path.is_dir() else path.parent.resolve() / path.name for path in paths
    )
    walker = _UploadWalker(
        layout, frozenset(path.resolve() for path in excluded_paths), frozenset(input_paths), known_rolls
    )
    return _deduplicate(walker.visit(list(input_paths), 0))


def _deduplicate(results: Iterator[ExtractedUpload | IgnoredFile]) -> Iterator[ExtractedUpload | IgnoredFile]:
    """Yield each of `results` once. A file may be passed both directly and through its directory."""
    yielded_records: set[Upload | IgnoredFile] = set()
    for result in results:
        record = result if isinstance(result, IgnoredFile) else result[0]
        if record not in yielded_records:
            yielded_records.add(record)
            yield result


def _format_source_path(path: Path) -> str:
    return replace_unprintable(str(path))


class _UploadWalker(Struct, frozen=True):
    """Traverses the input paths and classifies each file and directory."""

    layout: Layout
    excluded_paths: frozenset[Path]
    input_paths: frozenset[Path]
    known_rolls: frozenset[str]

    def visit(self, paths: Sequence[Path], depth: int) -> Iterator[ExtractedUpload | IgnoredFile]:
        """Yield the uploads in `paths`, which are `depth` levels below an input path."""
        participants: defaultdict[tuple[Path, str], list[tuple[Path, MoodleName]]] = defaultdict(list)
        for path in paths:
            name = replace_unprintable(path.name)
            # A path inside a participant's directory belongs to that participant.
            owner = parse_moodle_name([replace_unprintable(path.parent.name), name]) or parse_moodle_name([name])
            if path in self.excluded_paths:
                yield IgnoredFile(_format_source_path(path), "It is the roster, the data set or the results folder.")
            elif owner:
                download_directory = path.parent.parent if SUBMISSION_MARKER in path.parent.name else path.parent
                participants[download_directory, owner.participant].append((path, owner))
            else:
                try:
                    yield from self.visit_directory(path, depth) if is_directory(path) else self.visit_file(path)
                except UnreadableUploadError as error:
                    yield self.report_unreadable(path, error)
        for participant_paths in participants.values():
            yield from self.visit_participant(participant_paths)

    def report_unreadable(self, path: Path, error: UnreadableUploadError) -> ExtractedUpload | IgnoredFile:
        """Return an unreadable upload if the name of `path` has a roll, and otherwise an ignored file.

        The roll must precede the lab's suffix. Nothing is printed or logged.
        """
        upload = Upload(filename=replace_unprintable(path.name), source_path=_format_source_path(path))
        if parse_roll_before_suffix(upload.filename, self.layout.suffix):
            return build_unreadable_upload(upload, error, self.layout)
        return IgnoredFile(upload.source_path, str(error))

    def visit_participant(
        self, participant_paths: Sequence[tuple[Path, MoodleName]]
    ) -> Iterator[ExtractedUpload | IgnoredFile]:
        """Yield the uploads of one participant of an unpacked Moodle download."""
        downloaded_files = []
        for path, owner in participant_paths:
            try:
                if is_directory(path):
                    entries = list_directory_entries(path, self.excluded_paths)
                else:
                    entries = [build_file_entry(path, (path.name,), follow_symlinks=path in self.input_paths)]
            except UnreadableUploadError as error:
                upload = Upload(
                    filename=replace_unprintable(path.name),
                    source_path=_format_source_path(path),
                    participant=owner.participant,
                    name=owner.name,
                )
                yield replace(upload, read_error=error.reason), {}
                continue
            for entry in sorted(entries, key=lambda entry: entry.parts):
                relative_parts = entry.parts[1:]
                downloaded_files.append(
                    DownloadedFile(
                        _format_source_path(path.joinpath(*relative_parts)),
                        owner._replace(parts=owner.parts + relative_parts),
                        entry,
                    )
                )
        directory = participant_paths[0][0].parent
        yield from extract_participant_uploads(
            downloaded_files, self.layout, (directory.stat().st_mtime, _format_source_path(directory)), on_disk=True
        )

    def visit_directory(self, path: Path, depth: int) -> Iterator[ExtractedUpload | IgnoredFile]:
        """Yield `path` as one upload if it is a student's directory, and otherwise the uploads in it."""
        if is_ignored_name(path.name) and path not in self.input_paths:
            yield IgnoredFile(_format_source_path(path), IGNORED_FILE_REASON)
        elif depth > limits.MAX_PATH_DEPTH:
            yield IgnoredFile(_format_source_path(path), f"It is more than {limits.MAX_PATH_DEPTH} folders deep.")
        elif self.is_student_directory(path, child_paths := list_children(path, self.excluded_paths)):
            # Strip leading dots, so that a directory such as `.fixed` is not ignored as hidden.
            name = replace_unprintable(path.name).lstrip(".")
            entries = [
                replace(entry, parts=(name, *entry.parts[1:]))
                for entry in list_directory_entries(path, self.excluded_paths)
            ]
            yield extract_entries(
                Upload(filename=name, source_path=_format_source_path(path)), entries, self.layout, on_disk=True
            )
        elif child_paths:
            yield from self.visit(child_paths, depth + 1)
        else:
            yield IgnoredFile(_format_source_path(path), "The folder is empty.")

    def is_student_directory(self, directory: Path, child_paths: Sequence[Path]) -> bool:
        """Return True if `directory` holds one student's submission rather than a class's.

        A class's directory may also be named like a student's, or contain a copy of the lab's file.
        """
        names = [path.name for path in child_paths if not is_ignored_name(path.name)]
        roll = parse_roll_before_suffix(directory.name, self.layout.suffix)
        top_level_names = {path.partition("/")[0] for path in self.layout.files}
        has_lab_file = any(is_lab_file(name, self.layout) or name in top_level_names for name in names)
        if roll in self.known_rolls and roll:
            return has_lab_file or not any(parse_roll_before_suffix(name, self.layout.suffix) == roll for name in names)
        other_rolls = {parse_roll_before_suffix(name, self.layout.suffix) for name in names} - {roll, None}
        if roll and has_lab_file:
            return len(other_rolls) < 2 and sum(bool(parse_moodle_name([name])) for name in names) < 2
        if other_rolls or any(has_extension(name, ARCHIVE_EXTENSIONS) or parse_moodle_name([name]) for name in names):
            return False
        class_patterns = (f"[!.]*/{self.layout.main_file}", f"*/*_{self.layout.suffix}*", f"*/*{SUBMISSION_MARKER}*")
        with wrap_read_errors():
            return bool(roll) or (has_lab_file and not any(any(directory.glob(pattern)) for pattern in class_patterns))

    def visit_file(self, path: Path) -> Iterator[ExtractedUpload | IgnoredFile]:
        """Yield the uploads in the file `path`: several for a download, and otherwise one upload or ignored file."""
        is_input_path = path in self.input_paths
        entry = build_file_entry(path, (path.name,), follow_symlinks=is_input_path)
        upload = Upload(filename=entry.name, source_path=_format_source_path(path))
        if (
            is_input_path
            and entry.is_regular
            and has_extension(entry.name, (".py", ".ipynb"))
            and not is_archive(entry)
        ):
            yield extract_entries(upload, [entry], self.layout, on_disk=True)
        elif is_ignored_name(entry.name) or not entry.is_regular or detect_format(header := entry.read(512)) != "zip":
            yield self.classify_standalone_file(upload, entry)
        else:
            with wrap_read_errors():
                file = path.open("rb")
            with file:
                try:
                    entries = list_zip_entries(file, limits.MAX_DOWNLOAD_MEMBERS)
                except UnreadableUploadError:
                    if SUBMISSION_MARKER.encode() in header:
                        yield IgnoredFile(
                            upload.source_path, "This Moodle download is damaged or cut short. Download it again."
                        )
                        return
                    entries = []
                if self.is_download(entry.name, entries):
                    yield from self.visit_download(upload.source_path, entries)
                else:
                    yield self.classify_standalone_file(upload, entry)

    def is_download(self, filename: str, entries: Sequence[FileEntry]) -> bool:
        """Return True if the zip with `entries` is a Moodle download, or contains several students' archives."""
        non_moodle_entries = [entry for entry in entries if not parse_moodle_name(entry.parts)]
        has_lab_file = any(is_lab_file(entry.name, self.layout) for entry in non_moodle_entries)
        if sender_roll := parse_roll_before_suffix(filename, self.layout.suffix) or parse_leading_roll(filename):
            has_own_submission = has_lab_file or any(
                parse_roll_before_suffix(entry.parts[0], self.layout.suffix) == sender_roll
                for entry in non_moodle_entries
            )
            if has_own_submission or sender_roll in self.known_rolls:
                return False  # a student's zip must not create uploads for other students
        rolls = {
            parse_roll_before_suffix(entry.name, self.layout.suffix)
            for entry in non_moodle_entries
            if has_extension(entry.name, ARCHIVE_EXTENSIONS)
        }
        return len(non_moodle_entries) < len(entries) or (not has_lab_file and len(rolls - {None}) > 1)

    def visit_download(
        self, download_path: str, entries: Sequence[FileEntry]
    ) -> Iterator[ExtractedUpload | IgnoredFile]:
        """Yield the uploads among `entries` of the zip at `download_path`."""
        participants: defaultdict[str, list[DownloadedFile]] = defaultdict(list)
        for entry in sorted(entries, key=lambda entry: entry.parts):
            source_path = f"{download_path}/{entry.path}"
            if owner := parse_moodle_name(entry.parts):
                participants[owner.participant].append(DownloadedFile(source_path, owner, entry))
            elif any(map(is_ignored_name, entry.parts)):
                yield IgnoredFile(source_path, IGNORED_FILE_REASON)
            else:
                yield self.classify_standalone_file(
                    Upload(filename=entry.name, source_path=source_path), replace(entry, parts=(entry.name,))
                )
        download_time = max(entry.modified for entry in entries)  # Moodle gives each entry the time of the download
        for downloaded_files in participants.values():
            yield from extract_participant_uploads(
                downloaded_files, self.layout, (download_time, download_path), on_disk=False
            )

    def classify_standalone_file(self, upload: Upload, entry: FileEntry) -> ExtractedUpload | IgnoredFile:
        """Extract `entry`, which is outside any participant's or student's directory, and return it as an upload.

        Return an IgnoredFile unless it is a regular file that is an archive, or is named like a lab file or by a roll.
        """
        if is_ignored_name(entry.name):
            return IgnoredFile(upload.source_path, IGNORED_FILE_REASON)
        if not entry.is_regular:
            return IgnoredFile(
                upload.source_path, "It is a link or a device. A link is followed only when it is given by name."
            )
        if is_archive(entry):
            return extract_archive(upload, entry, self.layout)
        is_named_by_roll = has_extension(entry.name, ".py") and parse_leading_roll(entry.name)
        if (
            is_lab_file(entry.name, self.layout)
            or parse_roll_before_suffix(entry.name, self.layout.suffix)
            or is_named_by_roll
        ):
            return extract_entries(upload, [entry], self.layout, on_disk=True)
        return IgnoredFile(
            upload.source_path, f"It is no archive, and is not named {self.layout.main_file} or after a student."
        )
