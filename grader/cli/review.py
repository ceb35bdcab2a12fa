"""The read-only commands: `show`, `review` and `log`. None executes student code."""

from typing import Annotated

import typer

from grader.actions import results_directory
from grader.cli.console import print_lines
from grader.cli.options import ResultsDirectoryOption, RollArgument
from grader.gradebook import audit_log
from grader.labspec import templating
from grader.reports import formatting, terminal
from grader.reports.formatting import DEFAULT_RESULTS_DIRECTORY
from grader.scoring import review as scoring_review


def show(
    roll: RollArgument,
    source: Annotated[bool, typer.Option("--source", help="Print their code.")] = False,
    out: ResultsDirectoryOption = DEFAULT_RESULTS_DIRECTORY,
) -> None:
    """Show a student's marks, and why each was lost.

    \b
    Example:
      grader show 22b0007
    """
    with results_directory.open_for_reading(out) as gradebook:
        grade = gradebook.compute_student_grade(roll)
        files = gradebook.get_files(grade)
        if not (source and files):
            print_lines(terminal.format_student_grade(grade, files, gradebook.get_plot_data(grade)))
            return
        source_texts = templating.decode_sources(files)
        for name, text in source_texts.items():
            if len(source_texts) > 1:
                print_lines(f"# ---- {name}")
            print_lines(text.removesuffix("\n"))


def review(
    show_all: Annotated[bool, typer.Option("--all", help="List every group, and not only the largest.")] = False,
    out: ResultsDirectoryOption = DEFAULT_RESULTS_DIRECTORY,
) -> None:
    """List what needs a person, most marks at stake first.

    \b
    Example:
      grader review
    """
    with results_directory.open_for_reading(out) as gradebook:
        grades = {grade.student.roll: grade for grade in gradebook.compute_grades()}
        review_queue = scoring_review.build_review_queue(list(grades.values()))
        item_limit = None if show_all else terminal.DEFAULT_REVIEW_ITEM_LIMIT
        print_lines(
            terminal.format_review_queue(review_queue, lambda roll: gradebook.get_files(grades[roll]), item_limit, out)
        )


def log(
    roll: Annotated[str | None, typer.Argument(metavar="[ROLL]")] = None,
    out: ResultsDirectoryOption = DEFAULT_RESULTS_DIRECTORY,
) -> None:
    """Show who changed which mark, when, from what and why.

    \b
    Example:
      grader log 22b0007
    """
    with results_directory.open_for_reading(out) as gradebook:
        lines = gradebook.read_log(roll)
    print_lines(map(_format_log_line, lines))


def _format_log_line(line: audit_log.LogEntry) -> str:
    """Format the audit log entry `line` as a single line of text."""
    score_change = (
        line.check and f"{line.check} {formatting.format_points(line.before)} -> {formatting.format_points(line.after)}"
    )
    return "  ".join(
        " ".join(part.split()) for part in (line.timestamp, line.username, line.roll, score_change, line.reason) if part
    )
