"""Groups the files of one Moodle participant into uploads."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from grader.file_tree import is_ignored_name
from grader.intake.archives import is_archive
from grader.intake.entries import FileEntry
from grader.intake.extract import ExtractedUpload, extract_archive, extract_entries
from grader.intake.locate import is_lab_file
from grader.intake.moodle_filenames import MoodleName
from grader.models import IgnoredFile, Layout, Upload
from grader.reasons import ReadError

IGNORED_FILE_REASON = "It is an editor's or a system's own file."


class DownloadedFile(NamedTuple):
    """One file of a Moodle download, with the participant that its name identifies."""

    source_path: str
    owner: MoodleName
    entry: FileEntry


def extract_participant_uploads(
    downloaded_files: Sequence[DownloadedFile], layout: Layout, download: tuple[float, str], *, on_disk: bool
) -> Iterator[ExtractedUpload | IgnoredFile]:
    """Yield the uploads and ignored files among one participant's `downloaded_files`.

    Each archive is an upload. So is each unarchived copy of a required file, together with the other unarchived files.
    `download` is the timestamp and the path of the download.
    """
    files: list[tuple[Upload, FileEntry]] = []
    has_files = any(file.owner.plugin == "file" for file in downloaded_files)
    for source_path, owner, entry in downloaded_files:
        if owner.plugin == "onlinetext" and not has_files:
            upload = Upload(
                filename=entry.name,
                source_path=source_path,
                download=download,
                read_error=ReadError("only_online_text"),
            )
            yield replace(upload, participant=owner.participant, name=owner.name, team=owner.is_team), {}
            return
        if owner.plugin != "file" or not owner.parts:
            yield IgnoredFile(source_path, f"It is Moodle's {owner.plugin} entry, not an uploaded file.")
        elif any(map(is_ignored_name, owner.parts)):
            yield IgnoredFile(source_path, IGNORED_FILE_REASON)
        else:
            upload = Upload(filename=owner.parts[0], source_path=source_path, download=download)
            upload = replace(upload, participant=owner.participant, name=owner.name, team=owner.is_team)
            # The timestamp is that of the download, not of the student's file.
            files.append((upload, replace(entry, parts=owner.parts, modified=0)))

    has_lab_file = any(is_lab_file(entry.name, layout) for _, entry in files)
    unarchived = []
    for upload, entry in files:
        if (len(entry.parts) == 1 or not has_lab_file) and is_archive(entry):
            yield extract_archive(replace(upload, filename=entry.name), entry, layout)
        else:
            unarchived.append((upload, entry))

    copies = max((_find_copies(unarchived, path, layout) for path in layout.files), key=len)
    other_entries = [entry for _, entry in unarchived if all(entry is not copy for _, copy in copies)]
    if copies:
        for upload, entry in copies:
            yield extract_entries(upload, [entry, *other_entries], layout, on_disk=on_disk)
    elif unarchived and (has_lab_file or len(unarchived) == len(files)):
        upload, _ = min(
            unarchived, key=lambda pair: (not is_lab_file(pair[1].name, layout), not pair[1].name.endswith(".py"))
        )
        yield extract_entries(upload, other_entries, layout, on_disk=on_disk)
    else:
        for upload, _ in unarchived:
            yield IgnoredFile(upload.source_path, "It was uploaded beside an archive, and only the archive is graded.")


def _find_copies(
    files: Sequence[tuple[Upload, FileEntry]], path: str, layout: Layout
) -> list[tuple[Upload, FileEntry]]:
    """Return those of `files` that are at the top level and match `path`, which is one of `layout.files`."""
    single_file_layout = replace(layout, files=(path,))
    return [
        (upload, entry)
        for upload, entry in files
        if not entry.parts[1:] and is_lab_file(entry.name, single_file_layout)
    ]
