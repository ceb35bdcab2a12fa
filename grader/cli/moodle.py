"""Terminal interaction for Moodle: login, confirmation and problem reports."""

import os
import sys
from collections import defaultdict
from typing import TYPE_CHECKING

import typer

from grader.cli.console import print_lines, print_rolls, warn
from grader.cli.verbose import register_secret
from grader.errors import InputError
from grader.moodle.launch_link import describe_single_sign_on, extract_token
from grader.reports.formatting import format_points, pluralize

if TYPE_CHECKING:
    from grader.actions.publish_moodle import SyncReport
    from grader.moodle.client import MoodleClient

TOKEN_VARIABLE = "MOODLE_TOKEN"


def create_moodle_client(site_url: str) -> "MoodleClient":
    """Return a client for `site_url`, authenticated by MOODLE_TOKEN or an interactive login.

    Raise InputError if there is neither a token nor a terminal.
    """
    from grader.moodle.client import MoodleClient

    if token := os.environ.pop(TOKEN_VARIABLE, "").strip():  # removed so that child processes do not inherit it
        return MoodleClient(site_url, _register_token(token))
    if not sys.stdin.isatty():
        raise InputError(
            f"Set {TOKEN_VARIABLE} to your token for {site_url}, or run this in a terminal to log in. "
            f"{describe_single_sign_on(site_url)} That link serves as the token."
        )
    warn(f"Log in to {site_url}. With single sign-on, leave the username empty.")
    username = typer.prompt("Username", default="", show_default=False, err=True)
    if not username:
        warn(describe_single_sign_on(site_url))
        return MoodleClient(site_url, _register_token(typer.prompt("Link", hide_input=True, err=True).strip()))
    client = MoodleClient(site_url)
    client.log_in(username, register_secret(typer.prompt("Password", hide_input=True, err=True)))
    register_secret(client.token)
    return client


def _register_token(token_or_link: str) -> str:
    """Return the token in `token_or_link`, and redact both from the log."""
    return register_secret(extract_token(register_secret(token_or_link)))


def confirm_sync(plan: "SyncReport", skip_prompt: bool) -> bool:
    """Print `plan`, and return True if the user confirms it or `skip_prompt` is set. Raise InputError on abort."""
    pending_steps = [step for step in plan.steps if step.kind == "send"]
    print_lines(f"{plan.settings.name}, out of {plan.settings.grade:g}, at {plan.address}")
    roll_width = max(len(step.update.roll) for step in pending_steps)
    for step in pending_steps:
        update = step.update
        remote_grade = step.remote_state.grade
        attachments = "comment and page" if step.with_page else "comment"
        overwrite_note = "   overwriting whatever a person set" if update.overwrite else ""
        print_lines(
            f"  {update.roll:<{roll_width}}  {format_points(remote_grade):>5} -> {format_points(update.grade):<5}  "
            f"with its {attachments}{overwrite_note}"
        )
    if skip_prompt:
        return True
    print_sync_problems(plan)
    try:
        return typer.confirm(f"Send these {pluralize(len(pending_steps), 'student')} to Moodle? They may be notified")
    except typer.Abort:
        raise InputError("Nothing was sent. To send without being asked, add --yes.") from None


def print_sync_problems(report: "SyncReport") -> None:
    """Print the students in `report` whose step has a reason, such as a skip or a failure, grouped by reason."""
    rolls_by_title: dict[str, list[str]] = defaultdict(list)
    for step in report.steps:
        if step.reason:
            title = {"leave": "Left as it is. ", "failed": "Failed. "}.get(step.kind, "")
            rolls_by_title[title + step.reason].append(step.update.roll)
    for title, rolls in rolls_by_title.items():
        print_rolls(title, rolls)
    if any(step.kind == "leave" and "person" in step.reason for step in report.steps):
        print_lines("To replace what a person set, add: --overwrite ROLL")
