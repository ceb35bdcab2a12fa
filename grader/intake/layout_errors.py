"""Finds each difference between an upload and the required layout."""

from collections.abc import Iterator

from grader.intake.filenames import strip_copy_suffix
from grader.intake.locate import LocatedFiles
from grader.models import Layout
from grader.reasons import LayoutError, LayoutErrorKind

TAR_GZ = ("gzip", "tar")
# A browser can decompress a correct archive, or compress it again, so these formats are not penalised.
BROWSER_ALTERED_FORMATS = {("tar",): "a plain tar", ("gzip", "gzip", "tar"): "gzipped twice"}


def format_directory_name(roll: str | None, layout: Layout) -> str:
    """Return the required name of the submission's directory, with a placeholder if `roll` is None."""
    return f"{roll or '<your roll number>'}_{layout.suffix}"


def find_archive_errors(
    filename: str, formats: tuple[str, ...], roll: str | None, layout: Layout
) -> Iterator[LayoutError]:
    """Yield each error in the archive's `filename` and `formats`."""
    directory = format_directory_name(roll, layout)
    yield from _find_name_errors("archive_name", "archive_name_case", filename, f"{directory}.tar.gz")
    if formats != TAR_GZ and formats not in BROWSER_ALTERED_FORMATS:
        yield LayoutError("archive_format", (" in ".join(reversed(formats)), directory))


def build_no_archive_error(filename: str, roll: str | None, layout: Layout) -> LayoutError:
    """Return the error for `filename` having been submitted without an archive."""
    directory = format_directory_name(roll, layout)
    return LayoutError("no_archive", (filename, directory, layout.main_file))


def find_path_errors(located: LocatedFiles, roll: str | None, layout: Layout) -> Iterator[LayoutError]:
    """Yield an error for each directory or required file in `located` that is missing, misplaced or misnamed."""
    directory = format_directory_name(roll, layout)
    root = located.root
    main_path = next(path for path, entry in located.required_entries.items() if entry is located.main_entry)
    if not root:
        yield LayoutError("no_directory", (located.main_entry.path, f"{directory}/{main_path}"))
    elif len(root) > 1:
        depth = len(located.main_entry.parts) - 1
        yield LayoutError("nested_too_deep", (located.main_entry.path, str(depth), f"{directory}/{main_path}"))
    else:
        yield from _find_name_errors("directory_name", "directory_name_case", root[0], directory)
    for path in layout.files:
        *parent_parts, name = path.split("/")
        if (entry := located.required_entries.get(path)) is None:
            yield LayoutError("missing_file", (path,))
        elif entry.parts[:-1] != (*root, *parent_parts):
            yield LayoutError("misplaced_file", (entry.path, f"{directory}/{path}"))
        else:
            yield from _find_name_errors("file_name", "file_name_case", entry.name, name)


def _find_name_errors(
    kind: LayoutErrorKind, case_kind: LayoutErrorKind, name: str, expected: str
) -> Iterator[LayoutError]:
    """Yield an error if `name`, without its copy suffix, differs from `expected`, or the roll is unknown."""
    stripped_name = strip_copy_suffix(name)
    if stripped_name != expected or "<" in expected:
        differs_in_case = stripped_name != expected and stripped_name.lower() == expected.lower()
        yield LayoutError(case_kind if differs_in_case else kind, (name, expected))
