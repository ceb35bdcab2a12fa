"""Locates the lab's required files among an upload's entries, and builds its file tree."""

from collections import Counter
from collections.abc import Iterator, Sequence
from hashlib import sha256
from pathlib import Path

from msgspec import Struct

from grader.file_tree import FileTree, get_alternate_path, is_ignored_name
from grader.intake import limits
from grader.intake.entries import FileEntry
from grader.intake.filenames import has_extension, parse_roll_before_suffix, strip_copy_suffix
from grader.intake.limits import UnreadableUploadError
from grader.intake.moodle_filenames import parse_moodle_name
from grader.models import Layout

OUTSIDE_ROOT_DIRECTORY = "_elsewhere"
"""The directory of the tree for entries that are outside the submission's root directory."""
PathParts = tuple[str, ...]


class LocatedFiles(Struct, frozen=True):
    """The file tree of an upload, and where its required files were located."""

    root: PathParts  # the directory that corresponds to `<roll>_<suffix>`
    required_entries: dict[str, FileEntry]  # by their path in the layout
    main_entry: FileEntry  # that of the layout's main file, or else the first
    files: FileTree
    flags: tuple[str, ...]
    omission_flags: tuple[str, ...]  # about the entries that are not in `files`


def is_lab_file(filename: str, layout: Layout) -> bool:
    """Return True if `filename` matches the name of a file that `layout` requires.

    Ignore the directory, case, a copy suffix, and a doubled or `.txt` extension.
    """
    return any(_matches_filename(filename, path) for path in layout.files)


def filter_student_entries(entries: Sequence[FileEntry], layout: Layout) -> list[FileEntry]:
    """Return `entries` without ignored files and virtual environments. As in tar, the last entry for a path wins."""
    entries_by_path = {
        entry.parts: entry
        for entry in entries
        if not any(is_ignored_name(part) for part in entry.parts if part != "..")
    }
    environments = {parts[:-1] for parts in entries_by_path if parts[-1] == "pyvenv.cfg"}
    environments |= {parts[:-2] for parts in entries_by_path if parts[-2:-1] == ("conda-meta",)}
    # `python -m venv .` makes the submission's own directory an environment.
    lab_file_ancestors = {
        parts[:depth] for parts in entries_by_path if is_lab_file(parts[-1], layout) for depth in range(len(parts))
    }
    environments -= lab_file_ancestors
    return [
        entry
        for entry in entries
        if entries_by_path.get(entry.parts) is entry
        and not any(entry.parts[:depth] in environments for depth in range(len(entry.parts)))
    ]


def filter_candidate_entries(entries: Sequence[FileEntry]) -> Sequence[FileEntry]:
    """Return `entries` without those named like a Moodle download's, which are other students', unless none remain."""
    return [entry for entry in entries if not parse_moodle_name(entry.parts)] or entries


def locate_files(entries: Sequence[FileEntry], layout: Layout, roll: str | None) -> LocatedFiles:
    """Locate the files of `layout` among a student's `entries`, and read the tree.

    `roll` is the one in the archive's name. Raises UnreadableUploadError if no required file can be identified.
    """
    locate = _locate_single_file if layout.files == (layout.main_file.rpartition("/")[2],) else _locate_multiple_files
    root, required_entries = locate(filter_candidate_entries(entries), layout, roll)
    flags = tuple(_generate_ambiguity_flags(entries, required_entries))
    files, omission_flags = read_files(entries, root, required_entries)
    main_entry = required_entries.get(layout.main_file) or next(iter(required_entries.values()))
    return LocatedFiles(root, required_entries, main_entry, files, flags, omission_flags)


def read_files(
    entries: Sequence[FileEntry], root: PathParts, required_entries: dict[str, FileEntry]
) -> tuple[FileTree, tuple[str, ...]]:
    """Read `entries` into a tree relative to `root`, and return it with flags about the entries that it omits.

    `required_entries` get their layout paths, and others outside `root` go under OUTSIDE_ROOT_DIRECTORY.
    """
    tree_paths, omitted_entries = _select_tree_entries(entries, root, required_entries)
    flags = []
    if not all(entry.is_regular for entry in entries):
        flags.append("The upload holds links, devices, or paths that are too long or lead outside. They were left out.")
    if omitted_entries:
        flags.append(
            f"These are past the limits on size or number, and were left out: {_summarize_paths(omitted_entries)}."
        )
    files = {tree_paths[entry.parts]: entry.read() for entry in entries if entry.parts in tree_paths}
    return dict(sorted(files.items())), tuple(flags)


def _matches_filename(filename: str, path: str) -> bool:
    """Return True if `filename` names `path`, ignoring case, a copy suffix and an extension hidden by Windows."""
    name = path.rpartition("/")[2].lower()
    return strip_copy_suffix(filename).lower() in (name, f"{name}.{name.rpartition('.')[2]}", f"{name}.txt")


def _is_submission_directory(root: PathParts, layout: Layout, roll: str | None) -> bool:
    """Return True if `root` is a top-level directory named `<roll>_<suffix>`. Any roll matches if `roll` is None."""
    directory_roll = parse_roll_before_suffix(root[0], layout.suffix) if len(root) == 1 else None
    return directory_roll is not None and roll in (None, directory_roll)


def _locate_single_file(
    entries: Sequence[FileEntry], layout: Layout, roll: str | None
) -> tuple[PathParts, dict[str, FileEntry]]:
    """Return the root and the entry for a layout with one top-level file. The root is that file's directory.

    Match by name, then alternate name, then extension. Raises UnreadableUploadError if absent, irregular or ambiguous.
    """
    name_matches = [entry for entry in entries if _matches_filename(entry.name, layout.main_file)]
    exact_matches = [entry for entry in name_matches if entry.name == layout.main_file]
    in_root = [entry for entry in name_matches if _is_submission_directory(entry.parts[:-1], layout, roll)]
    alternates = [entry for entry in entries if _matches_filename(entry.name, get_alternate_path(layout.main_file))]
    same_type = [entry for entry in entries if has_extension(entry.name, Path(layout.main_file).suffix)]
    alternate_type = [
        entry for entry in entries if has_extension(entry.name, Path(get_alternate_path(layout.main_file)).suffix)
    ]
    exact_in_root = [entry for entry in in_root if entry in exact_matches]
    best_matches = (
        exact_in_root or in_root or exact_matches or name_matches or alternates or same_type or alternate_type
    )
    if not best_matches:
        raise _build_missing_file_error(entries, layout)
    regular_matches = [entry for entry in best_matches if entry.is_regular]
    if not regular_matches:
        raise UnreadableUploadError("irregular_file", best_matches[0].path)
    if _have_different_content(regular_matches):
        raise UnreadableUploadError("ambiguous_main_file", layout.main_file, _summarize_paths(regular_matches))
    selected = min(regular_matches, key=lambda entry: (len(entry.parts), entry.parts))
    return selected.parts[:-1], {layout.main_file: selected}


def _locate_multiple_files(
    entries: Sequence[FileEntry], layout: Layout, roll: str | None
) -> tuple[PathParts, dict[str, FileEntry]]:
    """Return the root and the entries by required path.

    The root is the directory under which most required files have their correct path. The others are located by name.
    """
    name_matches = {
        path: [entry for entry in entries if entry.is_regular and _matches_filename(entry.name, path)]
        for path in layout.files
    }
    alternates = {
        path: [
            entry for entry in entries if entry.is_regular and _matches_filename(entry.name, get_alternate_path(path))
        ]
        for path in name_matches
    }
    matches_by_path = {
        path: name_matches[path] + (alternates[path] if get_alternate_path(path) not in name_matches else [])
        for path in name_matches
    }
    roots = {
        (path, entry.parts): _infer_root(entry, path) for path in matches_by_path for entry in matches_by_path[path]
    }
    root_counts = Counter(root for _, root in {(path, root) for (path, _), root in roots.items()} if root is not None)
    top_directories = [entry.parts[:-1][:1] for matches in matches_by_path.values() for entry in matches]
    if not top_directories:
        raise _build_missing_file_error(entries, layout)
    submission_directories = {
        directory for directory in top_directories if _is_submission_directory(directory, layout, roll)
    }
    root = min(
        {*root_counts, *submission_directories} or top_directories,
        key=lambda parts: (-root_counts[parts], parts not in submission_directories, len(parts), parts),
    )

    required_entries: dict[str, FileEntry] = {}
    for path in layout.files:
        if in_root := [entry for entry in matches_by_path[path] if roots[path, entry.parts] == root]:
            required_entries[path] = min(
                in_root, key=lambda entry: (not entry.path.endswith(path), entry in alternates[path], entry.parts)
            )
    misplaced = {
        path: [entry for entry in matches_by_path[path] if entry not in required_entries.values()]
        for path in matches_by_path
        if path not in required_entries
    }
    for path, matches in misplaced.items():
        suffix_matches = [entry for entry in matches if roots[path, entry.parts] is not None]
        competing_paths = [
            other_path for other_path in misplaced if other_path != path and misplaced[other_path] == matches
        ]
        if competing_paths and not suffix_matches:
            continue
        best_matches = suffix_matches or matches
        if best_matches and not _have_different_content(best_matches):
            required_entries[path] = min(best_matches, key=lambda entry: entry.parts)
    if not required_entries:
        raise UnreadableUploadError("ambiguous_files", _summarize_paths(entries))
    return root, required_entries


def _infer_root(entry: FileEntry, path: str) -> PathParts | None:
    """Return the directory relative to which `entry` has `path`, or None if its parent directories do not match."""
    depth = path.count("/") + 1
    directories = [strip_copy_suffix(part).lower() for part in entry.parts[-depth:-1]]
    return entry.parts[:-depth] if directories == path.lower().split("/")[:-1] else None


def _generate_ambiguity_flags(entries: Sequence[FileEntry], required_entries: dict[str, FileEntry]) -> Iterator[str]:
    """Yield a flag for each required file that was selected by extension alone, or from differing versions."""
    for path, selected in required_entries.items():
        other_matches = [
            entry
            for entry in entries
            if entry.is_regular and _matches_filename(entry.name, path) and entry not in required_entries.values()
        ]
        if not (_matches_filename(selected.name, path) or _matches_filename(selected.name, get_alternate_path(path))):
            yield f"No file is named {path}, so the only one of its kind was graded."
        elif _have_different_content([selected, *other_matches]):
            yield f"The upload holds different versions of {path}. The best named and placed was graded."


def _have_different_content(entries: Sequence[FileEntry]) -> bool:
    """Return True if any two of `entries` differ. If all have the same size, read and hash their contents."""
    if len(entries) < 2:
        return False
    if len({entry.size for entry in entries}) > 1:
        return True
    return len({sha256(entry.read(limits.MAX_FILE_BYTES)).digest() for entry in entries}) > 1


def _build_missing_file_error(entries: Sequence[FileEntry], layout: Layout) -> UnreadableUploadError:
    if not entries:
        return UnreadableUploadError("no_files", layout.main_file)
    return UnreadableUploadError("no_main_file", layout.main_file, _summarize_paths(entries))


def _summarize_paths(entries: Sequence[FileEntry]) -> str:
    """Return the first four paths of `entries` in sorted order, and the number of remaining ones."""
    paths = sorted(entry.path for entry in entries)
    return ", ".join(paths[:4]) + (f" and {len(paths) - 4:,} more" if len(paths) > 4 else "")


def _select_tree_entries(
    entries: Sequence[FileEntry], root: PathParts, required_entries: dict[str, FileEntry]
) -> tuple[dict[PathParts, str], list[FileEntry]]:
    """Return the tree path of each entry within the limits, and the omitted entries. Required files take precedence.

    Raises UnreadableUploadError if a Python file under `root` exceeds MAX_SOURCE_BYTES.
    """
    required_paths = {
        entry.parts: tuple(get_tree_path(entry, path).split("/")) for path, entry in required_entries.items()
    }
    tree_paths: dict[PathParts, str] = {}
    omitted_entries: list[FileEntry] = []
    file_paths: set[PathParts] = set()
    directory_paths: set[PathParts] = set()
    remaining_bytes = limits.MAX_TREE_BYTES
    regular_entries = [entry for entry in entries if entry.is_regular]
    for entry in sorted(
        regular_entries,
        key=lambda entry: (entry.parts not in required_paths, not entry.name.endswith(".py"), entry.size, entry.parts),
    ):
        is_under_root = entry.parts[:-1][: len(root)] == root
        parts = required_paths.get(entry.parts) or (
            entry.parts[len(root) :] if is_under_root else (OUTSIDE_ROOT_DIRECTORY, *entry.parts)
        )
        if parts[-1].endswith(".py") and parts[0] != OUTSIDE_ROOT_DIRECTORY and entry.size > limits.MAX_SOURCE_BYTES:
            raise UnreadableUploadError("source_too_large", entry.path, str(limits.MAX_SOURCE_BYTES // limits.MB))
        ancestors = {parts[:depth] for depth in range(1, len(parts))}
        has_conflict = parts in file_paths or parts in directory_paths or not ancestors.isdisjoint(file_paths)
        if (
            has_conflict
            or not _is_portable_path(parts)
            or len(tree_paths) == limits.MAX_TREE_FILES
            or entry.size > min(remaining_bytes, limits.MAX_FILE_BYTES)
        ):
            omitted_entries.append(entry)
            continue
        tree_paths[entry.parts] = "/".join(parts)
        file_paths.add(parts)
        directory_paths |= ancestors
        remaining_bytes -= entry.size
    return tree_paths, omitted_entries


def get_tree_path(entry: FileEntry, path: str) -> str:
    """Return the required `path`, or its alternate if `entry` is a notebook instead of a module or the reverse."""
    return get_alternate_path(path) if has_extension(entry.name, Path(get_alternate_path(path)).suffix) else path


def _is_portable_path(parts: PathParts) -> bool:
    """Return True if `parts` has no backslash, at most 255 bytes in each component and at most 512 in total."""
    byte_lengths = [len(part.encode()) for part in parts]
    return max(byte_lengths) <= 255 and sum(byte_lengths) <= 512 and not any("\\" in part for part in parts)
