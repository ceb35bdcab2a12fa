"""Packs a student's submission, runs the public checks on it and prints the results."""

import ast
import re
import sys
import time
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from msgspec import msgpack
from msgspec.structs import replace

from grader.errors import InputError
from grader.file_tree import FileTree
from grader.filesystem import replace_file
from grader.intake.entries import build_file_entry
from grader.intake.extract import extract_archive, extract_entries
from grader.intake.filenames import ARCHIVE_EXTENSIONS, has_extension, parse_roll_before_suffix
from grader.intake.layout_errors import format_directory_name
from grader.judging.verdict import Verdict
from grader.kit import MANIFEST_FILENAME, packing
from grader.kit.local_runner import LocalRunner
from grader.kit.manifest import KitManifest
from grader.labspec import templating
from grader.labspec.config import LAYOUT_CHECK_ID
from grader.models import Student, Upload
from grader.pysource.parsing import parse_tree
from grader.reports import terminal
from grader.reports.formatting import pluralize
from grader.scoring.decisions import Decisions
from grader.scoring.score import compute_grade


def run_self_check(directory: Path, kit_directory: Path, roll_or_archive: str, runner: LocalRunner) -> bool:
    """Check the archive or source file `roll_or_archive`, or pack `directory` for that roll and check it.

    Prints the results, and returns True if all pass. Packing writes an archive to `directory`. Raises InputError.
    """
    manifest = msgpack.decode((kit_directory / MANIFEST_FILENAME).read_bytes(), type=KitManifest)
    should_pack = not (Path(roll_or_archive).is_file() or has_extension(roll_or_archive, ARCHIVE_EXTENSIONS))
    path = (
        _pack_submission(directory, roll_or_archive, manifest, runner.setup.files)
        if should_pack
        else Path(roll_or_archive)
    )
    if not path.is_file():
        raise InputError(f"There is no file {roll_or_archive}.")
    upload = Upload(filename=path.name, source_path=str(path))
    entry = build_file_entry(path, (path.name,), follow_symlinks=True)
    if has_extension(path.name, (".py", ".ipynb")):
        upload, files = extract_entries(upload, [entry], manifest.layout, on_disk=True)
    else:
        upload, files = extract_archive(upload, entry, manifest.layout)
    if upload.unreadable:
        _print_lines(terminal.wrap_with_prefix("", f"The grader cannot read {path.name}. {upload.unreadable}"))
        return False

    passed = _run_checks(manifest, upload, files, runner)
    for file, line, library in _find_unavailable_imports(files | runner.setup.files, runner.libraries):
        message = f"The grader has no library `{library}`, which {file}:{line} imports."
        _print_lines(
            terminal.wrap_with_prefix("Note:  ", f"{message} If it is a module of yours, put it beside that file.")
        )
    if manifest.private_check_ids:
        names = ", ".join(dict.fromkeys(check_id.partition(".")[0] for check_id in manifest.private_check_ids))
        _print_lines(terminal.wrap_with_prefix("", f"These checks are not public, and were not run: {names}."))
    if should_pack:
        _print_lines([f"{'Hand in' if passed else 'Not everything passed. It is packed all the same, as'} {path.name}"])
    return passed


def _pack_submission(directory: Path, roll_argument: str, manifest: KitManifest, provided: FileTree) -> Path:
    """Write the submission's archive to `directory`, print what was and was not packed, and return its path.

    Replaces an earlier archive. Raises InputError for an invalid roll or no files.
    """
    layout = manifest.layout
    roll = re.sub(rf"_{re.escape(layout.suffix)}$", "", roll_argument.strip(), flags=re.IGNORECASE).lower()
    if roll != parse_roll_before_suffix(name := format_directory_name(roll, layout), layout.suffix):
        raise InputError("Give your own roll number, such as: python check.py 22b0001")
    staff_paths = {*manifest.staff_paths} - {*packing.find_modified_staff_modules(directory, provided)}
    files = packing.collect_submission_files(directory, layout, staff_paths)
    if not files:
        raise InputError(f"There is nothing to pack: {directory} has no {layout.main_file}.")
    path = directory / f"{name}.tar.gz"
    replace_file(path, packing.build_archive({f"{name}/{file}": files[file] for file in files}, time.time()))
    _print_lines(terminal.wrap_with_prefix("Packed:     ", ", ".join(files)))
    if omitted_paths := packing.list_omitted_paths(directory, files, manifest.staff_paths):
        _print_lines(terminal.wrap_with_prefix("Not packed: ", ", ".join(omitted_paths)))
    return path


def _run_checks(manifest: KitManifest, upload: Upload, files: FileTree, runner: LocalRunner) -> bool:
    """Run the public checks on `files` and print the scores. Return True if all pass and there is no syntax error."""
    result = manifest.evaluate_submission(files, runner.setup, runner)
    if result.error:
        raise InputError(f"The checks could not run. {result.error}")
    _require_installed(result.verdicts.values(), runner.libraries)
    unmarked_ids = [name for name, verdict in result.verdicts.items() if verdict.status == "unmarked"]
    rubric = manifest.config.build_rubric()
    checks = (
        replace(check, needs=tuple(name for name in check.needs if name not in unmarked_ids)) for check in rubric.checks
    )
    rubric = replace(rubric, checks=tuple(check for check in checks if check.id not in unmarked_ids))
    grade = compute_grade(Student(roll=upload.claimed_roll or "", upload=upload), result, rubric, Decisions())
    _print_lines(["", *terminal.format_check_scores(grade.check_scores, files), ""])
    for name in unmarked_ids:
        _print_lines(terminal.wrap_with_prefix(f"{name}   ", result.verdicts[name].message))
    syntax_errors = list(_find_syntax_errors(files, manifest))
    for note in *syntax_errors, *grade.notes, *(upload.faults if LAYOUT_CHECK_ID not in rubric.check_ids else ()):
        _print_lines(terminal.wrap_with_prefix("Note:  ", note))
    passed_count = sum(mark.status == "passed" for mark in grade.check_scores)
    _print_lines([f"{passed_count} of {pluralize(len(grade.check_scores), 'check')} passed."])
    return passed_count == len(grade.check_scores) and not syntax_errors


def _require_installed(verdicts: Iterable[Verdict], libraries: Collection[str]) -> None:
    """Raise InputError if one of `verdicts` failed because one of the grader's `libraries` is not installed here."""
    for verdict in verdicts:
        if (match := re.search(rf"{terminal.MISSING_LIBRARY_TEXT} `(\w+)`", verdict.message)) and match[1] in libraries:
            raise InputError(f"Your code needs `{match[1]}`. The grader has it, so install it too, and check again.")


def _find_syntax_errors(files: FileTree, manifest: KitManifest) -> Iterator[str]:
    """Yield the syntax errors of required files that no public check loads. A notebook's invalid cell is tolerated."""
    for path in files.keys() & set(manifest.layout.files) - {check.file for check in manifest.checks}:
        try:
            parse_tree(templating.decode_source(path, files[path]) if path.endswith(".py") else "")
        except SyntaxError as error:
            yield f"{path}:{error.lineno} is not valid Python, so nothing in the file can run: {error.msg}."


def _find_unavailable_imports(files: FileTree, libraries: Collection[str]) -> Iterator[tuple[str, int, str]]:
    """Yield the path, line and name of the first import of each module that is not in `files` or `libraries`."""
    known_modules = {
        *libraries,
        *sys.stdlib_module_names,
        *(Path(part).stem for path in files for part in path.split("/")),
    }
    for path, text in templating.decode_sources(files).items():
        for node in packing.walk_source(text):
            if isinstance(node, ast.Import) or (isinstance(node, ast.ImportFrom) and not node.level):
                modules = [alias.name for alias in node.names] if isinstance(node, ast.Import) else [node.module or ""]
                for library in sorted({module.partition(".")[0] for module in modules} - known_modules):
                    known_modules.add(library)
                    yield path, node.lineno, library


def _print_lines(lines: Iterable[str]) -> None:
    """Print `lines`, replacing the characters that the terminal cannot display."""
    encoding = sys.stdout.encoding or "utf-8"
    for line in lines:
        print(terminal.escape_control_characters(line).encode(encoding, "replace").decode(encoding), flush=True)
