"""Converts one archive, or one set of unpacked files, to an upload and its file tree."""

from collections.abc import Sequence

from msgspec.structs import replace

from grader.file_tree import FileTree, compute_tree_digest, get_alternate_path, match_paths
from grader.intake import limits
from grader.intake.archives import open_archive
from grader.intake.entries import FileEntry
from grader.intake.filenames import (
    ARCHIVE_EXTENSIONS,
    CONFLICTING_ROLLS_FLAG,
    has_extension,
    is_artifact,
    parse_leading_roll,
    parse_roll_before_suffix,
)
from grader.intake.layout_errors import (
    BROWSER_ALTERED_FORMATS,
    build_no_archive_error,
    find_archive_errors,
    find_path_errors,
    format_directory_name,
)
from grader.intake.limits import UnreadableUploadError
from grader.intake.locate import (
    OUTSIDE_ROOT_DIRECTORY,
    LocatedFiles,
    filter_candidate_entries,
    filter_student_entries,
    get_tree_path,
    is_lab_file,
    locate_files,
    read_files,
)
from grader.models import Layout, Origin, Upload
from grader.reasons import LayoutError

ExtractedUpload = tuple[Upload, FileTree]
_NO_ROOT = ("/",)  # matches no entry, so each keeps its full path under OUTSIDE_ROOT_DIRECTORY


class NoGradableFiles(dict[str, bytes]):
    """The empty tree of an unreadable upload. `origin_files` is the tree that its `origin` names, to be stored."""

    def __init__(self, origin_files: FileTree) -> None:
        super().__init__()
        self.origin_files = origin_files


def extract_archive(upload: Upload, entry: FileEntry, layout: Layout) -> ExtractedUpload:
    """Return `upload` completed from the archive `entry`, and its files. A read error gives an unreadable upload.

    A sole nested archive that holds the submission is opened too, up to MAX_NESTED_ARCHIVES.
    """
    archive_names = [entry.name]
    try:
        archive = open_archive(entry, layout.main_file, entry.size)
        formats = archive.formats
        entries = filter_student_entries(archive.entries, layout)
        while nested_archive := _find_nested_archive(entries, layout):
            if len(archive_names) == limits.MAX_NESTED_ARCHIVES:
                raise UnreadableUploadError("too_many_nested_archives", str(limits.MAX_NESTED_ARCHIVES))
            archive_names.append(nested_archive.name)
            archive = open_archive(nested_archive, layout.main_file, entry.size)
            formats += archive.formats
            entries = filter_student_entries(archive.entries, layout)
    except UnreadableUploadError as error:
        return build_unreadable_upload(upload, error, layout, archive_names)
    return read_upload(upload, entries, Origin(archive_names=tuple(archive_names), formats=formats), layout)


def extract_entries(upload: Upload, entries: Sequence[FileEntry], layout: Layout, *, on_disk: bool) -> ExtractedUpload:
    """Return `upload` completed from unarchived `entries`, and its files.

    If `on_disk` is true, a directory is assumed to have been unpacked by the TA.
    """
    return read_upload(upload, filter_student_entries(entries, layout) or entries, Origin(on_disk=on_disk), layout)


def read_upload(upload: Upload, entries: Sequence[FileEntry], origin: Origin, layout: Layout) -> ExtractedUpload:
    """Read `entries`, packed as `origin` says. Return `upload` with its `layout`-dependent fields set, and its files.

    If the lab's files cannot be located or read, return an unreadable upload instead of raising.
    """
    archive_roll = parse_roll_before_suffix(origin.archive_names[0], layout.suffix) if origin.archive_names else None
    try:
        located = locate_files(entries, layout, archive_roll)
    except UnreadableUploadError as error:
        names = [*(origin.archive_names or [upload.filename]), *_get_sole_top_directory(entries)]
        return _retain_entries(build_unreadable_upload(upload, error, layout, names)[0], entries, origin, layout)

    names = [*origin.archive_names, *located.main_entry.parts]
    roll = find_claimed_roll(names, layout)
    layout_errors, flags = _check_packing(entries, located, origin, roll, layout)
    has_conflicting_rolls = len({parse_roll_before_suffix(name, layout.suffix) for name in names} - {None}) > 1
    if has_conflicting_rolls:
        flags.append(CONFLICTING_ROLLS_FLAG)
    upload, files = attach_files(upload, located.files, layout)
    origin = replace(
        origin,
        digest=upload.digest,
        root=located.root,
        original_paths=tuple(
            (get_tree_path(entry, path), entry.path) for path, entry in located.required_entries.items()
        ),
        omission_flags=located.omission_flags,
        modified=located.main_entry.modified,
    )
    flags += [*located.flags, *located.omission_flags]
    upload = replace(
        upload,
        claimed_roll=roll,
        layout_errors=layout_errors,
        has_conflicting_rolls=has_conflicting_rolls,
        flags=tuple(flags),
        modified=origin.modified,
        origin=origin,
    )
    return upload, files


def _check_packing(
    entries: Sequence[FileEntry], located: LocatedFiles, origin: Origin, roll: str | None, layout: Layout
) -> tuple[tuple[LayoutError, ...], list[str]]:
    """Return the layout errors, and the flags about how the upload was packed."""
    flags = []
    if origin.archive_names:
        filename = origin.archive_names[0]
        formats = origin.formats
        if formats in BROWSER_ALTERED_FORMATS and has_extension(filename, ".tar.gz"):
            flags.append(
                f"The .tar.gz is {BROWSER_ALTERED_FORMATS[formats]}. A browser can do that, so it costs nothing."
            )
        return (*find_archive_errors(filename, formats, roll, layout), *find_path_errors(located, roll, layout)), flags
    expected_archive_name = f"{format_directory_name(roll, layout)}.tar.gz"
    if any(has_extension(entry.name, ARCHIVE_EXTENSIONS) and entry.name != expected_archive_name for entry in entries):
        flags.append("Archives inside the student's folder were not opened.")
    if origin.on_disk and len(located.main_entry.parts) > 1:
        return tuple(find_path_errors(located, roll, layout)), flags
    return (build_no_archive_error(located.main_entry.path, roll, layout),), flags


def _retain_entries(upload: Upload, entries: Sequence[FileEntry], origin: Origin, layout: Layout) -> ExtractedUpload:
    """Attach the `entries` to an unreadable `upload`, since another layout may find its files among them.

    Return it with an origin and a NoGradableFiles, or unchanged with {} if the entries cannot be stored.
    """
    if any(not entry.is_regular and is_lab_file(entry.name, layout) for entry in entries):
        return upload, {}  # a tree cannot hold that link, and another file would be graded instead
    try:
        files, omission_flags = read_files(entries, _NO_ROOT, {})
    except UnreadableUploadError:
        return upload, {}
    modified = max((entry.modified for entry in entries), default=0)
    origin = replace(origin, digest=compute_tree_digest(files), omission_flags=omission_flags, modified=modified)
    return replace(upload, origin=origin), NoGradableFiles(files)


def attach_files(upload: Upload, files: FileTree, layout: Layout) -> ExtractedUpload:
    """Return `upload` with its hashes computed from `files` under `layout`, and `files`."""
    reviewed_paths = {path for pattern in layout.shown for path in match_paths(pattern, files)}
    content_files = {
        path: content
        for path, content in files.items()
        if path in reviewed_paths or _affects_content_hash(path, files, layout)
    }
    tree_digest = compute_tree_digest(files)
    content_hash = tree_digest if content_files == files else compute_tree_digest(content_files)
    source_hash = layout.compute_source_hash(files)
    upload = replace(
        upload,
        digest=tree_digest,
        content_hash=content_hash,
        source_hash=source_hash,
        layout_hash=layout.compute_hash(),
    )
    return upload, files


def _affects_content_hash(path: str, files: FileTree, layout: Layout) -> bool:
    """Return True unless `path` is an artifact, a large file or outside the root, and `layout` does not require it."""
    is_incidental = (
        path.startswith(f"{OUTSIDE_ROOT_DIRECTORY}/")
        or len(files[path]) > limits.MAX_SOURCE_BYTES
        or is_artifact(path.rpartition("/")[2])
    )
    return (
        path in layout.files
        or (get_alternate_path(path) in layout.files and get_alternate_path(path) not in files)
        or not is_incidental
    )


def build_unreadable_upload(
    upload: Upload, error: UnreadableUploadError, layout: Layout, names: Sequence[str] = ()
) -> ExtractedUpload:
    """Return `upload` marked unreadable because of `error`, with the roll that `names` or its filename claim."""
    claimed_roll = find_claimed_roll(names or [upload.filename], layout)
    return replace(upload, claimed_roll=claimed_roll, read_error=error.reason, layout_hash=layout.compute_hash()), {}


def find_claimed_roll(names: Sequence[str], layout: Layout) -> str | None:
    """Return the first roll in `names`, which are outermost first. A roll before the lab's suffix takes precedence."""
    rolls = [*(parse_roll_before_suffix(name, layout.suffix) for name in names), *map(parse_leading_roll, names)]
    return next(filter(None, rolls), None)


def _get_sole_top_directory(entries: Sequence[FileEntry]) -> list[str]:
    """Return a list of the top-level directory of `entries` if there is exactly one, and otherwise an empty list."""
    top_directories = {entry.parts[0] for entry in entries if len(entry.parts) > 1}
    return list(top_directories) if len(top_directories) == 1 else []


def _find_nested_archive(entries: Sequence[FileEntry], layout: Layout) -> FileEntry | None:
    """Return the only archive among `entries` if it, rather than the other entries, is the submission."""
    entries = filter_candidate_entries(entries)
    archives = [entry for entry in entries if entry.is_regular and has_extension(entry.name, ARCHIVE_EXTENSIONS)]
    if len(archives) != 1 or any(is_lab_file(entry.name, layout) for entry in entries):
        return None
    has_source = any(
        has_extension(entry.name, ".py") or is_lab_file(get_alternate_path(entry.name), layout) for entry in entries
    )
    return archives[0] if not has_source or parse_roll_before_suffix(archives[0].name, layout.suffix) else None
