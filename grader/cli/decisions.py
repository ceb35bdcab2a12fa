"""The commands that record a TA's decision. None executes student code."""

from pathlib import Path
from typing import Annotated

import typer

from grader.actions import decisions, results_directory
from grader.actions.manual_grading import import_manual_scores
from grader.cli.console import print_action_result, print_lines, print_score_changes, print_stale_directories
from grader.cli.options import ReasonOption, ResultsDirectoryOption, RollArgument, WithdrawOption, create_action_context
from grader.errors import InputError
from grader.reports.formatting import DEFAULT_RESULTS_DIRECTORY


def rule(
    group: Annotated[str, typer.Argument(metavar="GROUP", help="As `grader review` names it.")],
    reason: ReasonOption,
    credit: Annotated[float | None, typer.Option(metavar="SHARE", help="The share kept, from 0 to 1.")] = None,
    check: Annotated[str | None, typer.Option(metavar="ID", help="Rule on only this check of the group.")] = None,
    withdraw: WithdrawOption = False,
    out: ResultsDirectoryOption = DEFAULT_RESULTS_DIRECTORY,
) -> None:
    """Settle a whole group, later arrivals included.

    \b
    Example:
      grader rule g1 --credit 0.5 --reason "Right but for a factor of 2"
    """
    _require_value_or_withdraw(credit, "--credit SHARE", withdraw)
    print_action_result(decisions.set_ruling(create_action_context(out), group, check, credit, reason))


def accept(
    fix: Annotated[str, typer.Argument(metavar="FIX", help="As `grader review` names it.")],
    reason: ReasonOption,
    penalty: Annotated[float | None, typer.Option(metavar="MARKS", help="What the slip costs each student.")] = None,
    withdraw: WithdrawOption = False,
    out: ResultsDirectoryOption = DEFAULT_RESULTS_DIRECTORY,
) -> None:
    """Grade everyone who has a fix as if they had made it, less a penalty.

    \b
    Example:
      grader accept f3a91c07e --penalty 2 --reason "A slip of one character"
    """
    _require_value_or_withdraw(penalty, "--penalty MARKS", withdraw)
    print_action_result(decisions.accept_fix(create_action_context(out), fix, penalty, reason))


def override(
    roll: RollArgument,
    check: Annotated[str, typer.Argument(metavar="CHECK", help="A check's id, or `total`.")],
    reason: ReasonOption,
    points: Annotated[float | None, typer.Argument(metavar="POINTS")] = None,
    withdraw: WithdrawOption = False,
    out: ResultsDirectoryOption = DEFAULT_RESULTS_DIRECTORY,
) -> None:
    """Set one student's mark for a check, or their total.

    \b
    Example:
      grader override 22b0007 layout 4 --reason "Moodle renamed the file"
    """
    _require_value_or_withdraw(points, "POINTS", withdraw)
    print_action_result(decisions.set_override(create_action_context(out), roll, check, points, reason))


def mark(
    table: Annotated[Path, typer.Argument(metavar="CSV", help="A roll column, and a column for each check.")],
    check: Annotated[str | None, typer.Option(metavar="ID", help="The check that a `points` column is for.")] = None,
    reason: Annotated[str, typer.Option(metavar="TEXT", help="For the rows that have no comment.")] = "",
    replace: Annotated[bool, typer.Option("--replace", help="Also where a mark was given already.")] = False,
    out: ResultsDirectoryOption = DEFAULT_RESULTS_DIRECTORY,
) -> None:
    """Enter the marks of `manual` checks from a table.

    \b
    Example:
      grader mark plots.csv
    """
    result = import_manual_scores(create_action_context(out), table.read_bytes(), table.name, check, reason, replace)
    print_lines(f"{result.description}.")
    print_action_result(result)


def extend(
    roll: RollArgument,
    reason: ReasonOption,
    days: Annotated[float | None, typer.Option(metavar="N", help="Beyond any extension in Moodle.")] = None,
    withdraw: WithdrawOption = False,
    out: ResultsDirectoryOption = DEFAULT_RESULTS_DIRECTORY,
) -> None:
    """Move a student's deadline, and so waive or lessen a late penalty.

    \b
    Example:
      grader extend 22b0007 --days 2 --reason "A medical note"
    """
    _require_value_or_withdraw(days, "--days N", withdraw)
    print_action_result(decisions.set_extension(create_action_context(out), roll, days, reason))


def clear(
    roll: RollArgument,
    reason: ReasonOption,
    withdraw: WithdrawOption = False,
    out: ResultsDirectoryOption = DEFAULT_RESULTS_DIRECTORY,
) -> None:
    """End a student's hold, so that their marks are published.

    \b
    Example:
      grader clear 22b0007 --reason "Only a debugging aid"
    """
    action = decisions.withdraw_clearance if withdraw else decisions.clear_holds
    result = action(create_action_context(out), roll, reason)
    with results_directory.open_for_reading(out) as gradebook:
        holds = gradebook.compute_student_grade(roll).holds
    print_lines(f"{roll} is held: {' '.join(holds)}" if holds else f"{roll} is no longer held.")
    print_stale_directories(result.stale_directories)


def remove(
    roll: RollArgument,
    reason: ReasonOption,
    withdraw: WithdrawOption = False,
    out: ResultsDirectoryOption = DEFAULT_RESULTS_DIRECTORY,
) -> None:
    """Take a student out of the class. Their files are kept.

    \b
    Example:
      grader remove 22b0007 --reason "A test account"
    """
    action = decisions.restore_student if withdraw else decisions.remove_student
    result = action(create_action_context(out), roll, reason)
    print_lines(f"{roll} is back in the class." if withdraw else f"{roll} is removed. --withdraw brings them back.")
    if result.score_changes:
        print_score_changes(result.score_changes)
    print_stale_directories(result.stale_directories)


def _require_value_or_withdraw(value: float | None, option: str, withdraw: bool) -> None:
    """Raise InputError unless exactly one of `value` and `withdraw` is given. `option` names `value` in the message."""
    if withdraw == (value is not None):
        raise InputError(f"Give either {option} or --withdraw.")
