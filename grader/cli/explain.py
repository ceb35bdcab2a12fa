"""The `grader explain` command."""

from typing import Annotated

import typer

from grader.cli import console
from grader.cli.console import print_lines, print_stale_directories
from grader.cli.options import JobsOption, ResultsDirectoryOption, SandboxOverrideOption
from grader.errors import GraderError
from grader.reports import terminal
from grader.reports.formatting import DEFAULT_RESULTS_DIRECTORY, format_command, pluralize
from grader.scoring.review import group_by_fix


def explain(
    roll: Annotated[str | None, typer.Argument(metavar="[ROLL]", help="By default, everyone who lost marks.")] = None,
    out: ResultsDirectoryOption = DEFAULT_RESULTS_DIRECTORY,
    jobs: JobsOption = None,
    sandbox: SandboxOverrideOption = None,
) -> None:
    """Find the smallest edit that makes a failed check pass. It changes no mark.

    \b
    Example:
      grader explain 22b0007
    """
    from grader.actions import explain as action

    with console.report_interruption():
        result = action.find_fixes(out, roll, sandbox, jobs, console)
    if roll:
        for group in group_by_fix(result.grades):
            print_lines(terminal.format_fix_group(group, out))
    fixed_count = sum(bool(grade.fixes) for grade in result.grades)
    print_lines(
        f"A fix is proved for {fixed_count} of {pluralize(len(result.grades), 'student')} who lost marks in their code."
    )
    print_stale_directories(result.stale_directories)
    if fixed_count and not roll:
        print_lines(f"Next: {format_command('review', out)}")
    if result.errors:
        failed_submissions = pluralize(len(result.errors), "submission")
        raise GraderError(
            f"The grader failed on {failed_submissions}. Run the same command to try again.\n{result.errors[0]}"
        )
