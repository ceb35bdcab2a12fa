"""Opening a results directory, writing its output files, and tracking whether they are stale."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from msgspec import json

from grader.errors import InputError
from grader.filesystem import replace_file
from grader.gradebook import database
from grader.gradebook.cache import MemoCache
from grader.gradebook.connection import open_database
from grader.gradebook.database import transaction
from grader.gradebook.gradebook import Gradebook
from grader.reports.formatting import format_command
from grader.reports.tables import build_grades_csv, build_results_json
from grader.scoring.models import StudentGrade
from grader.scoring.review import build_review_queue

# Each output directory is named after the command that writes it.
REPORT_DIRECTORY = "report"
PUBLISH_DIRECTORY = "publish"
STALE_NOTICE_FILENAME = "OUT-OF-DATE.txt"


@contextmanager
def open_for_reading(directory: Path) -> Iterator[Gradebook]:
    """Yield the gradebook in `directory`, first rewriting its tables if they are stale and it is writable."""
    with open_database(directory) as connection:
        gradebook = Gradebook(directory, connection)
        if (directory / STALE_NOTICE_FILENAME).exists() and database.is_writable(directory):
            with suppress(InputError):  # on failure the stale notice remains
                write_tables(gradebook)  # a command was killed after its commit, before writing them
        yield gradebook


@contextmanager
def open_for_writing(directory: Path, create: bool = False, cache: MemoCache | None = None) -> Iterator[Gradebook]:
    """Yield the gradebook in `directory`, creating it if `create`. Raise InputError if it is not writable."""
    with open_database(directory, create) as connection:
        database.require_writable(directory)
        yield Gradebook(directory, connection, cache or MemoCache())


@contextmanager
def write_transaction(gradebook: Gradebook) -> Iterator[None]:
    """Run a transaction. If it modifies `gradebook`, mark the output files stale before committing."""
    with transaction(gradebook.database):
        initial_change_count = gradebook.database.total_changes
        yield
        if gradebook.database.total_changes != initial_change_count:
            for subdirectory, rebuild_command in {
                "": REPORT_DIRECTORY,
                REPORT_DIRECTORY: REPORT_DIRECTORY,
                PUBLISH_DIRECTORY: PUBLISH_DIRECTORY,
            }.items():
                output_directory = gradebook.results_directory / subdirectory
                if output_directory.is_dir() and not (output_directory / STALE_NOTICE_FILENAME).exists():
                    _write_stale_notice(gradebook, subdirectory, rebuild_command)


def write_tables(gradebook: Gradebook) -> list[StudentGrade]:
    """Write results.json and grades.csv, delete the stale notices that no longer apply, and return the grades.

    The files are replaced under the write lock, so that after concurrent actions they contain all changes.
    """
    version = get_data_version(gradebook)
    grades, tables = _render_tables(gradebook)  # outside the lock, so that other writers are not blocked
    with transaction(gradebook.database):
        if get_data_version(gradebook) != version:
            grades, tables = _render_tables(gradebook)
        for filename, content in tables.items():
            replace_file(gradebook.results_directory / filename, content)
        (gradebook.results_directory / STALE_NOTICE_FILENAME).unlink(missing_ok=True)
        notice_path = gradebook.results_directory / PUBLISH_DIRECTORY / STALE_NOTICE_FILENAME
        if notice_path.exists() and gradebook.get_setting(PUBLISH_DIRECTORY) == _hash_published_state(
            gradebook, grades
        ):
            notice_path.unlink()
    return grades


def write_report(gradebook: Gradebook, grades: Sequence[StudentGrade], version: int) -> Path:
    """Write the report for `grades`, which were read at data `version`. Return the path of its index page.

    Also delete the report's stale notice, or write one if the grades have changed since `version`.
    """
    from grader.reports import html

    html.write_report(
        gradebook.results_directory / REPORT_DIRECTORY,
        gradebook.get_snapshot().title,
        grades,
        build_review_queue(grades),
        gradebook,
    )
    update_stale_notice(gradebook, REPORT_DIRECTORY, grades, version)
    return gradebook.results_directory / REPORT_DIRECTORY / "index.html"


def write_pages(gradebook: Gradebook, grades: Sequence[StudentGrade]) -> None:
    """Write the report's student pages for `grades` in advance, so that `write_report` can skip them."""
    from grader.reports import html

    html.write_pages(gradebook.results_directory / REPORT_DIRECTORY, gradebook.get_snapshot().title, grades, gradebook)


def write_files(gradebook: Gradebook) -> Path:
    """Write the tables and the report. Return the path of the report's index page."""
    version = get_data_version(gradebook)
    return write_report(gradebook, write_tables(gradebook), version)


def update_stale_notice(gradebook: Gradebook, subdirectory: str, grades: Sequence[StudentGrade], version: int) -> None:
    """Mark `subdirectory` current, or stale if the `grades` it was written from have changed since data `version`.

    For PUBLISH_DIRECTORY, also store a hash of the published state, which `write_tables` compares.
    """
    with transaction(gradebook.database):
        if subdirectory == PUBLISH_DIRECTORY:
            gradebook.set_setting(PUBLISH_DIRECTORY, _hash_published_state(gradebook, grades))
        if version == get_data_version(gradebook) or grades == gradebook.compute_grades():
            (gradebook.results_directory / subdirectory / STALE_NOTICE_FILENAME).unlink(missing_ok=True)
        else:
            _write_stale_notice(gradebook, subdirectory, subdirectory)


def get_data_version(gradebook: Gradebook) -> int:
    """Return SQLite's data version, which changes when another connection commits."""
    return int(gradebook.database.execute("PRAGMA data_version").fetchone()[0])


def needs_rebuild(directory: Path) -> bool:
    """Return True if the tables or the report in `directory` are stale."""
    return any((directory / subdirectory / STALE_NOTICE_FILENAME).exists() for subdirectory in ("", REPORT_DIRECTORY))


def list_stale_directories(gradebook: Gradebook) -> list[Path]:
    """Return the output directories of `gradebook` that contain a stale notice."""
    return [
        gradebook.results_directory / name
        for name in (REPORT_DIRECTORY, PUBLISH_DIRECTORY)
        if (gradebook.results_directory / name / STALE_NOTICE_FILENAME).exists()
    ]


def _render_tables(gradebook: Gradebook) -> tuple[list[StudentGrade], dict[str, bytes]]:
    """Compute all grades, and return them with the contents of results.json and grades.csv by filename."""
    snapshot = gradebook.get_snapshot()
    grades = gradebook.compute_grades()
    return grades, {
        "results.json": build_results_json(snapshot.name, snapshot.versions, snapshot.sandbox, grades),
        "grades.csv": build_grades_csv(snapshot.rubric.check_ids, grades),
    }


def _write_stale_notice(gradebook: Gradebook, subdirectory: str, rebuild_command: str) -> None:
    command_line = format_command(rebuild_command, gradebook.results_directory.resolve())
    message = f"The marks have changed since these files were written. Run: {command_line}\n"
    (gradebook.results_directory / subdirectory / STALE_NOTICE_FILENAME).write_text(
        message, encoding="utf-8", errors="replace"
    )


def _hash_published_state(gradebook: Gradebook, grades: Sequence[StudentGrade]) -> bytes:
    """Hash the inputs of the published files: the lab's title, the roster and `grades`."""
    return hashlib.sha256(
        json.encode([gradebook.get_snapshot().title, gradebook.get_setting("roster"), grades])
    ).digest()
