"""The output commands: `report`, `publish`, `totals` and `export`."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from grader.actions import publish as action
from grader.actions.totals import read_course_totals
from grader.cli import console
from grader.cli.console import print_lines, print_rolls, warn
from grader.cli.moodle import confirm_sync, create_moodle_client, print_sync_problems
from grader.cli.options import ResultsDirectoryOption, get_username
from grader.errors import GraderError, InputError
from grader.moodle.comment import is_publishable
from grader.moodle.export_files import get_id_number, has_gradebook_identifier
from grader.reports.formatting import DEFAULT_RESULTS_DIRECTORY, format_command, pluralize
from grader.reports.tables import build_totals_csv
from grader.scoring.models import StudentGrade

FEEDBACK_PLUGIN_LABELS = {"comments": "feedback comments", "file": "feedback files"}


def report(out: ResultsDirectoryOption = DEFAULT_RESULTS_DIRECTORY) -> None:
    """Rebuild the class report, which opens from disk.

    \b
    Example:
      grader report
    """
    print_lines(f"Open {action.rebuild_report(out)}")


def publish(
    moodle: Annotated[bool, typer.Option("--moodle", help="Send it to the site, in place of writing files.")] = False,
    yes: Annotated[bool, typer.Option("--yes", help="With --moodle: do not ask first.")] = False,
    overwrite: Annotated[
        list[str] | None,
        typer.Option(metavar="ROLL|all", help="Replace what a person put in Moodle. It may be repeated."),
    ] = None,
    fixes: Annotated[
        bool, typer.Option("--fixes", help="Show students their fixes, which may quote the solution.")
    ] = False,
    out: ResultsDirectoryOption = DEFAULT_RESULTS_DIRECTORY,
) -> None:
    """Send grades, comments and pages to Moodle, or write the files that it imports.

    \b
    Example:
      grader publish --moodle
    """
    if moodle:
        _publish_to_moodle(out, yes, fixes, overwrite or [])
        return
    result = action.publish_files(out, fixes, overwrite or [])
    grades_with_total = [grade for grade in result.published_grades if grade.total is not None]
    print_lines([f"Published {pluralize(len(grades_with_total), 'student')}:", *(f"  {path}" for path in result.paths)])
    _print_excluded_students(result.grades)
    for title, grades in result.warnings.items():
        _print_students(title, grades)
    _print_students(
        "Left out of gradebook.csv, since no roster confirms their roll",
        (grade for grade in grades_with_total if not has_gradebook_identifier(grade.student)),
    )
    if any(has_gradebook_identifier(grade.student) and not get_id_number(grade.student) for grade in grades_with_total):
        print_lines("Some students have no ID number, so a gradebook import must match them by email address.")
    if not result.moodle_maximum:
        max_points = max((grade.max_points for grade in result.grades), default=0)
        print_lines(f"gradebook.csv is out of {max_points:g}. No roster has given Moodle's maximum.")
    if result.worksheet is None:
        print_lines(f"For a filled-in worksheet, first run: {format_command('grade --roster worksheet.csv', out)}")
        return
    _print_students(
        "Not on the worksheet: enter these by hand",
        (grade for grade in grades_with_total if grade.student.participant not in result.worksheet.rows),
    )
    print_lines(
        'Upload the worksheet first, then the zip. "Allow updating records" would overwrite changes made by hand.'
    )
    print_lines(
        "To publish again, first download the worksheet anew, and run: "
        f"{format_command('grade --roster worksheet.csv', out)}"
    )
    if not result.worksheet.is_english:
        print_lines(
            "Moodle reads only English dates, so it skips anyone who has been opened or graded. See docs/moodle.md."
        )


def _publish_to_moodle(
    results_directory: Path, skip_prompt: bool, with_fixes: bool, overwrite_rolls: list[str]
) -> None:
    """Send the grades to Moodle and print a summary. Raise GraderError if an update failed."""
    from grader.actions.publish_moodle import publish_to_moodle

    with console.report_interruption("What was sent stays"):
        result = publish_to_moodle(
            results_directory,
            get_username(),
            create_moodle_client,
            partial(confirm_sync, skip_prompt=skip_prompt),
            console,
            with_fixes,
            overwrite_rolls,
        )
    if result.declined:
        print_lines("Nothing was sent.")
        return
    step_counts = Counter(step.kind for step in result.steps)
    print_lines(
        f"Sent and read back: {pluralize(step_counts['sent'], 'student')}. Moodle had {step_counts['same']} already."
    )
    print_sync_problems(result)
    _print_excluded_students(result.grades)
    _print_students(
        "Left out, since they are not on the site",
        (grade for grade in result.grades if grade.total is not None and not grade.student.user),
    )
    if disabled_plugins := [
        name for plugin, name in FEEDBACK_PLUGIN_LABELS.items() if not result.settings.accepts_feedback(plugin)
    ]:
        print_lines(
            f"This assignment takes no {' and no '.join(disabled_plugins)}. "
            "A teacher can turn that on, under Feedback types."
        )
    if any(step.kind == "sent" and step.remote_state.is_hidden for step in result.steps):
        print_lines("Until a teacher releases the grades, students see nothing, and only the grades can be read back.")
    if step_counts["failed"]:
        raise GraderError(f"Moodle did not take everything for {pluralize(step_counts['failed'], 'student')}.")


def _print_excluded_students(grades: Sequence[StudentGrade]) -> None:
    """Print the students in `grades` who are held, have no total, or still await review."""
    _print_students(
        "Left out, since they are held (see grader review)",
        (grade for grade in grades if grade.holds and grade.total is not None),
    )
    for status in "missing", "error":
        _print_students(
            f"Left out, with no total ({status})",
            (grade for grade in grades if grade.total is None and grade.status == status),
        )
    _print_students(
        "No total, and a comment that says why (unreadable)",
        (grade for grade in grades if grade.total is None and is_publishable(grade)),
    )
    _print_students(
        "Still awaiting review (see grader review)",
        (grade for grade in grades if grade.total is not None and grade.pending_points and not grade.holds),
    )


def totals(
    directories: Annotated[list[Path], typer.Argument(metavar="DIR...", help="The results folder of each lab.")],
    weights: Annotated[str | None, typer.Option(metavar="N,N,...", help="What each lab is scaled to.")] = None,
) -> None:
    """Add up several labs, as CSV on standard output.

    \b
    Example:
      grader totals lab4 lab5 --weights 40,60 > course.csv
    """
    try:
        parsed_weights = (
            [float(weight.removesuffix("%")) for weight in re.split(r"[,;\s]+", weights.strip())] if weights else None
        )
    except ValueError:
        raise InputError("--weights takes a number for each folder, such as: --weights 40,60") from None
    lab_names, rows = read_course_totals(directories, parsed_weights)
    print_lines(build_totals_csv(lab_names, rows).decode().rstrip())
    if rolls_without_total := [row.roll for row in rows if row.total is None]:
        warn(f"No total for those who are held, unreadable or not graded in a lab: {', '.join(rolls_without_total)}")


def export(
    directory: Annotated[Path, typer.Argument(metavar="DIR")],
    rolls: Annotated[list[str] | None, typer.Argument(metavar="[ROLL]...")] = None,
    out: ResultsDirectoryOption = DEFAULT_RESULTS_DIRECTORY,
) -> None:
    """Write out what was handed in, a folder per student.

    \b
    Example:
      grader export sources 22b0007
    """
    grades = action.export_submissions(out, rolls or [], directory)
    print_lines(
        f"Wrote the files of {pluralize(sum(bool(grade.student.digest) for grade in grades), 'student')} to {directory}"
    )
    _print_students("They have no files", (grade for grade in grades if not grade.student.digest))


def _print_students(title: str, grades: Iterable[StudentGrade]) -> None:
    print_rolls(title, (grade.student.roll for grade in grades))
