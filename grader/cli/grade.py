"""The `grader grade` command."""

import time
from pathlib import Path
from typing import Annotated

import typer

from grader.cli import console
from grader.cli.console import print_lines, print_score_changes, print_stale_directories
from grader.cli.moodle import create_moodle_client
from grader.cli.options import (
    DatasetOption,
    JobsOption,
    ResultsDirectoryOption,
    SandboxKind,
    SandboxOption,
    get_username,
)
from grader.errors import GraderError, InputError
from grader.moodle import url
from grader.reports import terminal
from grader.reports.formatting import DEFAULT_RESULTS_DIRECTORY, format_command, pluralize

MAX_LISTED_STUDENTS = 50  # in a larger class, only held students and PROBLEM_STATUSES are listed
PROBLEM_STATUSES = "unreadable", "error"


def grade(
    paths: Annotated[
        list[str] | None,
        typer.Argument(metavar="[URL|PATH]...", help="The assignment's address, or Moodle's zip, archives or folders."),
    ] = None,
    lab: Annotated[str | None, typer.Option(metavar="NAME|DIR", help="By default the gradebook's, or l4.")] = None,
    out: ResultsDirectoryOption = DEFAULT_RESULTS_DIRECTORY,
    jobs: JobsOption = None,
    sandbox: SandboxOption = SandboxKind.auto,
    dataset: DatasetOption = None,
    roster: Annotated[Path | None, typer.Option(metavar="CSV", help="Moodle's worksheet, or a table of rolls.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Run everyone again, or change the data set.")] = False,
    cluster: Annotated[str | None, typer.Option(metavar="ADDRESS", help="A Dask scheduler to run on.")] = None,
) -> None:
    """Grade a class, or add late uploads to it.

    Only what has changed runs again, so the same command resumes a run that was stopped.

    \b
    Example:
      grader grade https://moodle.example.edu/mod/assign/view.php?id=123
      grader grade download.zip --roster worksheet.csv
    """
    from grader.actions import grade as action

    start_time = time.monotonic()
    assignment_urls = {url.parse_assignment_url(argument) for argument in paths or [] if url.is_url(argument)}
    if len(assignment_urls) > 1:
        raise InputError("Give one assignment at a time, each with its own --out.")
    request = action.GradeRequest(
        paths=[Path(argument) for argument in paths or [] if not url.is_url(argument)],
        site=(assignment_urls.pop(), create_moodle_client) if assignment_urls else None,
        lab=lab,
        dataset=dataset,
        roster=roster,
        force=force,
        sandbox=sandbox,
        jobs=jobs,
        cluster=cluster,
    )
    with console.report_interruption():
        result = action.grade_class(out, get_username(), request, console)

    grades = result.grades
    for file in result.ignored:
        print_lines(terminal.wrap_with_prefix("Left out: ", f"{file.source_path}: {file.reason}"))
    print_lines(
        terminal.format_class_table(
            [
                student_grade
                for student_grade in grades
                if len(grades) <= MAX_LISTED_STUDENTS or student_grade.holds or student_grade.status in PROBLEM_STATUSES
            ]
        )
    )
    if not result.is_first_run:
        print_lines(f"\nRan the code of {pluralize(result.executed_count, 'student')}.")
        print_score_changes(result.score_changes)
    print_stale_directories(result.stale_directories)
    elapsed_seconds = time.monotonic() - start_time
    print_lines(f"\n{terminal.format_class_summary(grades)}   {elapsed_seconds:.0f} s in the {result.sandbox} sandbox.")
    if any(student_grade.needs_review or student_grade.flags for student_grade in grades):
        next_command = "review"
    else:
        next_command = "publish --moodle" if request.site else "publish"
    print_lines(f"Next: {format_command(next_command, out)}, or open {result.report_path}")
    if error_count := sum(student_grade.status == "error" for student_grade in grades):
        raise GraderError(
            f"The grader failed on {pluralize(error_count, 'student')}. Run the same command to try again."
        )
