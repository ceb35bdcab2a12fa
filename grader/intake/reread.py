"""Reads a stored upload again, after the lab's layout has changed."""

from collections.abc import Callable
from contextlib import suppress

from msgspec.structs import replace

from grader.file_tree import FileTree, ReadOnlyFileTree, resolve_submitted_path
from grader.intake.entries import FileEntry
from grader.intake.extract import ExtractedUpload, attach_files, find_claimed_roll, read_upload
from grader.intake.limits import UnreadableUploadError
from grader.intake.locate import OUTSIDE_ROOT_DIRECTORY, locate_files
from grader.models import Layout, Origin, Upload
from grader.reasons import LayoutError

TreeLoader = Callable[[str], ReadOnlyFileTree]
"""Returns the stored tree that has a digest."""


def reread_upload(upload: Upload, load_tree: TreeLoader, layout: Layout) -> ExtractedUpload:
    """Return `upload` as intake would read it under `layout`, and its files.

    The sender, `sequence_number` and `adopted_for` are preserved.
    """
    if upload.origin and not upload.adopted_for:
        return _reread_origin(upload, upload.origin, load_tree, layout)
    if upload.read_error:
        claimed_roll = upload.claimed_roll or find_claimed_roll([upload.filename], layout)
        return replace(upload, claimed_roll=claimed_roll, layout_hash=layout.compute_hash()), {}
    files = _relocate_lab_files(dict(load_tree(upload.digest)), layout)
    original_upload = _reread_origin(upload, upload.origin, load_tree, layout)[0] if upload.origin else None
    layout_errors = (
        original_upload.layout_errors if original_upload else _update_missing_file_errors(upload, files, layout)
    )
    return attach_files(replace(upload, layout_errors=layout_errors), files, layout)


def _reread_origin(upload: Upload, origin: Origin, load_tree: TreeLoader, layout: Layout) -> ExtractedUpload:
    """Rebuild the original entries of `upload` from `origin`, and read them under `layout`."""
    tree = load_tree(origin.digest)
    original_paths = dict(origin.original_paths)
    entries = []
    for path in tree:
        if path in original_paths:
            parts = original_paths[path].split("/")
        elif path.startswith(f"{OUTSIDE_ROOT_DIRECTORY}/"):
            parts = path.split("/")[1:]
        else:
            parts = [*origin.root, *path.split("/")]
        entries.append(_build_entry(parts, tree[path], origin.modified))
    # An upload that becomes unreadable needs a content hash as the key of its decisions, until it is readable again.
    content_hash = f"unreadable:{origin.digest}" if upload.content_hash else ""
    reset_upload = replace(
        upload,
        digest="",
        content_hash=content_hash,
        source_hash="",
        read_error=None,
        layout_errors=(),
        has_conflicting_rolls=False,
        flags=(),
        modified=0,
    )
    new_upload, files = read_upload(reset_upload, entries, origin, layout)
    omission_flags = () if new_upload.read_error else origin.omission_flags
    return replace(new_upload, origin=origin, flags=(*new_upload.flags, *omission_flags)), dict(files)


def _relocate_lab_files(files: FileTree, layout: Layout) -> FileTree:
    """Return a tree with the files of `layout` relocated to their required paths, if any is missing from `files`.

    Return `files` itself, which is never modified, if none is missing or none can be located.
    """
    if _list_missing_paths(files, layout):
        entries = [_build_entry(path.split("/"), content, 0) for path, content in files.items()]
        with suppress(UnreadableUploadError):
            return locate_files(entries, layout, None).files
    return files


def _update_missing_file_errors(upload: Upload, files: FileTree, layout: Layout) -> tuple[LayoutError, ...]:
    """Return the layout errors of an `upload` without an origin. Only missing files can be derived from `files`."""
    layout_errors = tuple(
        error for error in upload.layout_errors if error.kind != "missing_file" or error.arguments[0] in layout.files
    )
    if layout_errors or upload.adopted_for:
        return layout_errors
    return tuple(LayoutError("missing_file", (path,)) for path in _list_missing_paths(files, layout))


def _list_missing_paths(files: FileTree, layout: Layout) -> list[str]:
    """Return the required paths of `layout` that `files` has neither as a module nor as a notebook."""
    return [path for path in layout.files if resolve_submitted_path(path, files) not in files]


def _build_entry(parts: list[str], content: bytes, modified: float) -> FileEntry:
    return FileEntry(tuple(parts), len(content), modified, lambda max_bytes: content[:max_bytes])
