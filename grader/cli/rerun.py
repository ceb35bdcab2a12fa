"""The `grader rerun` command."""

from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from grader.actions.decisions import withdraw_adopted_upload
from grader.cli.console import print_action_result, print_lines, print_stale_directories, warn
from grader.cli.options import (
    ResultsDirectoryOption,
    RollArgument,
    SandboxOverrideOption,
    WithdrawOption,
    create_action_context,
)
from grader.errors import InputError
from grader.gradebook import audit_log
from grader.labspec.config import TOTAL_ID
from grader.protocol.messages import IMPORT_CHECK_ID
from grader.reports import terminal
from grader.reports.formatting import DEFAULT_RESULTS_DIRECTORY, format_points

if TYPE_CHECKING:
    from grader.actions.rerun import RerunResult


def rerun(
    roll: RollArgument,
    substitute: Annotated[Path | None, typer.Option("--with", metavar="FILE", help="Try this file or archive.")] = None,
    keep: Annotated[bool, typer.Option("--keep", help="Adopt the file that --with names.")] = False,
    reason: Annotated[str | None, typer.Option(metavar="TEXT", help="Why it is kept.")] = None,
    withdraw: WithdrawOption = False,
    check: Annotated[str | None, typer.Option(metavar="ID", help="Show this check's output and traceback.")] = None,
    out: ResultsDirectoryOption = DEFAULT_RESULTS_DIRECTORY,
    sandbox: SandboxOverrideOption = None,
) -> None:
    """Grade one student again, or try a mended file.

    \b
    Example:
      grader rerun 22b0007 --with assignment.py --keep --reason "Sent by email"
    """
    if withdraw:
        if substitute or keep:
            raise InputError("--withdraw takes back the file that was kept. It goes with --reason alone.")
        print_action_result(withdraw_adopted_upload(create_action_context(out), roll, reason or ""))
        return
    from grader.actions import rerun as action
    from grader.actions.session_cache import SessionCache

    request = action.RerunRequest(roll=roll, substitute=substitute, keep=keep, reason=reason, check=check)
    with closing(SessionCache(warn, sandbox, jobs=1)) as session_cache:
        rerun_result = action.rerun_student(create_action_context(out), request, session_cache)
    _print_rerun_result(rerun_result, rerun_result.checks)
    if rerun_result.action_result:
        print_stale_directories(rerun_result.action_result.stale_directories)
    else:
        print_lines("Nothing was stored. To adopt this file, add: --keep --reason TEXT")


def _print_rerun_result(rerun_result: "RerunResult", check_ids: tuple[str, ...]) -> None:
    """Print the score changes and feedback of `rerun_result`, with the output and tracebacks of `check_ids`."""
    old_grade = rerun_result.before
    new_grade = rerun_result.after
    print_lines(
        f"{new_grade.student.roll}  {format_points(old_grade.total)} -> "
        f"{format_points(new_grade.total)} of {format_points(new_grade.max_points)}"
    )
    changes = [
        change
        for change in audit_log.diff_points(
            audit_log.get_points_by_check(old_grade), audit_log.get_points_by_check(new_grade)
        )
        if change[0] != TOTAL_ID
    ]
    for check_id, old_points, new_points in changes:
        if not check_ids or check_id in check_ids:
            print_lines(f"  {check_id}  {format_points(old_points)} -> {format_points(new_points)}")
    if old_grade.total == new_grade.total and not changes:
        print_lines("No marks moved.")
    displayed_scores = [
        score
        for score in new_grade.check_scores
        if (score.id in check_ids if check_ids else score.points < score.max_points)
    ]
    print_lines(terminal.format_check_scores(displayed_scores, rerun_result.submission.files))
    if not check_ids:
        return
    for execution in rerun_result.submission.outcomes:
        if execution.output and execution.request.check in (IMPORT_CHECK_ID, *check_ids):
            print_lines(f"\nOutput of {execution.request.check}:\n{execution.output.rstrip()}")
    for check_id, verdict in rerun_result.result.verdicts.items():
        if verdict.traceback and check_id in check_ids:
            print_lines(f"\nTraceback of {check_id}:\n{verdict.traceback.rstrip()}")
