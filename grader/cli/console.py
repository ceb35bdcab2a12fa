"""Console output. All commands print through this module, which escapes control characters in untrusted text."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from grader.actions.transaction import ActionResult
from grader.gradebook.audit_log import LogEntry
from grader.labspec.config import TOTAL_ID
from grader.reports.formatting import format_command, format_points
from grader.reports.terminal import escape_control_characters, wrap_with_prefix

PROGRESS_INTERVAL_SECONDS = 30  # between progress lines when stderr is not a terminal


def print_lines(lines: str | Iterable[str]) -> None:
    """Print `lines` to stdout with control characters escaped. Print nothing if the text is empty."""
    if text := lines if isinstance(lines, str) else "\n".join(lines):
        print(escape_control_characters(text))


def warn(text: str) -> None:
    """Print `text` to stderr with control characters escaped."""
    print(escape_control_characters(text), file=sys.stderr)


def print_rolls(title: str, rolls: Iterable[str]) -> None:
    """Print `rolls` under `title`, or nothing if there are none."""
    if roll_list := ", ".join(rolls):
        print_lines([f"{title.removesuffix('.')}:", *wrap_with_prefix("  ", roll_list)])


def print_score_changes(lines: Sequence[LogEntry]) -> None:
    """Print the score changes in the audit log `lines`, one line per student."""
    changes_by_roll: dict[str, list[LogEntry]] = {}
    for line in lines:
        changes_by_roll.setdefault(line.roll, []).append(line)
    for roll, changes in sorted(changes_by_roll.items()):
        transitions = {
            change.check: f"{format_points(change.before)} -> {format_points(change.after)}" for change in changes
        }
        total = transitions.pop(TOTAL_ID, "the same total")
        print_lines(
            wrap_with_prefix(
                f"{roll}  {total}   ", ", ".join(f"{check} {transition}" for check, transition in transitions.items())
            )
        )
    if not changes_by_roll:
        print_lines("No marks moved.")


def print_stale_directories(directories: Iterable[Path]) -> None:
    """Print the command that rebuilds each of the stale `directories`."""
    for directory in directories:
        print_lines(f"{directory} is now stale. Rebuild it with: {format_command(directory.name, directory.parent)}")


def print_action_result(result: ActionResult) -> None:
    print_score_changes(result.score_changes)
    print_stale_directories(result.stale_directories)


@contextmanager
def report_interruption(preserved_message: str = "Finished students are kept") -> Iterator[None]:
    """On KeyboardInterrupt, print `preserved_message` and how to resume, then re-raise."""
    try:
        yield
    except KeyboardInterrupt:
        warn(f"Stopped. {preserved_message}, and the same command resumes.")
        raise


@contextmanager
def track_progress(title: str, total: int | None) -> Iterator[Callable[[int], None]]:
    """Yield a function that advances a progress bar, or prints periodic lines if stderr is not a terminal."""
    if not sys.stderr.isatty():
        yield _build_line_progress(title, total)
        return
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True, refresh_per_second=2) as bar:
        task = bar.add_task(title, total=total)
        yield lambda increment: bar.advance(task, increment)


def _build_line_progress(title: str, total: int | None) -> Callable[[int], None]:
    """Return a function that counts progress, and prints it at most once per PROGRESS_INTERVAL_SECONDS."""
    completed_count = 0
    next_report_time = time.monotonic() + PROGRESS_INTERVAL_SECONDS

    def advance(increment: int) -> None:
        nonlocal completed_count, next_report_time
        completed_count += increment
        if time.monotonic() >= next_report_time:
            warn(f"{title}: {completed_count:,}" + (f" of {total:,}" if total else ""))
            next_report_time = time.monotonic() + PROGRESS_INTERVAL_SECONDS

    return advance
