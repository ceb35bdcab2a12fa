"""Grades and the review queue as lines of plain text."""

import re
import shutil
import statistics
import textwrap
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from grader.file_tree import ReadOnlyFileTree
from grader.judging.marks import Where
from grader.labspec.templating import decode_source
from grader.reports.formatting import format_command, format_points, pluralize
from grader.scoring.models import (
    SUMMARY_STATUSES,
    CheckScore,
    FailureGroup,
    FixGroup,
    FlagGroup,
    PlotData,
    ReviewQueue,
    StudentGrade,
)

CONTROL_CHARACTER_PATTERN = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
MAX_LISTED_ROLLS = 12
DEFAULT_REVIEW_ITEM_LIMIT = 8  # for each category of the review queue
MISSING_LIBRARY_TEXT = "lacks the library"  # the kit searches verdict messages for it


def escape_control_characters(text: str) -> str:
    """Return `text` with terminal control and bidirectional characters replaced by escape sequences.

    Tabs and line feeds are preserved, and CRLF becomes LF.
    """
    return CONTROL_CHARACTER_PATTERN.sub(
        lambda match: match[0].encode("unicode_escape").decode(), text.replace("\r\n", "\n")
    )


def wrap_with_prefix(prefix: str, *texts: str) -> Iterator[str]:
    """Yield `texts` wrapped in a column to the right of `prefix`, or below it if the terminal is narrow."""
    width = min(shutil.get_terminal_size((120, 24)).columns, 120)
    if width - len(prefix) < 40 and prefix.strip():
        yield prefix.rstrip()
        prefix = "    "
    indent = " " * len(prefix)
    for text in filter(None, texts):
        for line in textwrap.wrap(text, max(width - len(indent), 20), break_on_hyphens=False):
            yield prefix + line
            prefix = indent
    if prefix.strip():
        yield prefix.rstrip()


def format_class_table(grades: Sequence[StudentGrade]) -> Iterator[str]:
    """Yield one entry for each of `grades`: the roll, the total, and a message or the failed checks."""
    roll_width = max((len(grade.student.roll) for grade in grades), default=0)
    for grade in grades:
        failed_ids = [score.id for score in grade.check_scores if score.status != "passed"]
        failed_summary = ", ".join(failed_ids[:4]) + (f" and {len(failed_ids) - 4} more" if len(failed_ids) > 4 else "")
        description = (
            f"{grade.status}: {grade.message}" if grade.status != "graded" else grade.message or failed_summary
        )
        prefix = f"{grade.student.roll:<{roll_width}}  {format_points(grade.total):>5}   "
        yield from wrap_with_prefix(
            prefix, " ".join([*(f"({label})" for label in _list_status_labels(grade)), description]).strip()
        )


def _list_status_labels(grade: StudentGrade) -> list[str]:
    return [label for label, applies in (("held", grade.holds), ("late", grade.student.late_seconds)) if applies]


def format_class_summary(grades: Sequence[StudentGrade]) -> str:
    """Return one line with the number of students by status, the number who were late, and the median total."""
    status_counts = Counter(grade.summary_status for grade in grades)
    totals = [grade.total for grade in grades if grade.total is not None]
    counts_text = ", ".join(
        f"{status_counts[status]} {status}"
        for status in SUMMARY_STATUSES
        if status_counts[status] or status == "graded"
    )
    median_text = f"   Median {format_points(statistics.median(totals))}." if totals else ""
    late_count = sum(bool(grade.student.late_seconds) for grade in grades)
    late_text = f"   {late_count} late." if late_count else ""
    return f"{pluralize(len(grades), 'student')}: {counts_text}.{late_text}{median_text}"


def format_student_grade(grade: StudentGrade, files: ReadOnlyFileTree, plot_data: PlotData) -> Iterator[str]:
    """Yield the lines of one student's report. `files` supplies the quoted source lines."""
    total_text = f"{format_points(grade.total)}/{format_points(grade.max_points)}"
    yield "  ".join(filter(None, [grade.student.roll, grade.student.name, total_text, grade.summary_status]))
    yield from wrap_with_prefix("", grade.message)
    for reason in grade.holds:
        yield from wrap_with_prefix("Held:  ", reason)
    if grade.check_scores and grade.computed_total != grade.total:
        yield f"The total is set by hand. The checks give {format_points(grade.computed_total)}."
    if grade.holds:
        yield "The total is provisional, and is not published."
    reported_scores = [
        score for score in grade.check_scores if score.status != "passed" or score.notes or score.decision
    ]
    if reported_scores:
        yield ""
        yield from format_check_scores(reported_scores, files)
    if passed_count := sum(score.status == "passed" for score in grade.check_scores):
        yield f"\n{passed_count} of {pluralize(len(grade.check_scores), 'check')} passed."
    time_ratios = [
        f"{timing.title} {timing.student / timing.solution:.1f}x" for timing in plot_data.timings if timing.solution
    ]
    if time_ratios:
        yield from wrap_with_prefix("Time:  ", f"{'; '.join(time_ratios)} the solution's")
    for note in grade.notes:
        yield from wrap_with_prefix("Note:  ", note)
    for flag in grade.flags:
        if flag not in (*grade.notes, *grade.holds, grade.message):
            yield from wrap_with_prefix("Flag:  ", flag)
    for upload in grade.student.others:
        yield from wrap_with_prefix("Other: ", f"{upload.source_path} does not count. {upload.unreadable or ''}")


def format_check_scores(scores: Sequence[CheckScore], files: ReadOnlyFileTree) -> Iterator[str]:
    """Yield the points and feedback of each of `scores`, abbreviating feedback that repeats the previous one."""
    id_width = max((len(score.id) for score in scores), default=0)
    previous_texts = None
    for score in scores:
        source_quote = ""
        if score.where:
            source_lines = _read_source_lines(files, score.where)[score.where.line - 1 : score.where.line]
            source_quote = f"{score.where}: {''.join(source_lines).strip()[:200]}"
        texts = (
            score.message,
            score.example,
            score.location_text,
            source_quote,
            *score.decision.split("\n"),
            *score.edit.split("\n")[1:],
            *(f"Note: {note}" for note in score.notes),
        )
        prefix = f"{score.id:<{id_width}}  {f'{format_points(score.points)}/{format_points(score.max_points)}':>6}   "
        yield from wrap_with_prefix(prefix, *(["The same."] if texts == previous_texts and any(texts) else texts))
        previous_texts = texts


def format_review_queue(
    review: ReviewQueue, get_files: Callable[[str], ReadOnlyFileTree], limit: int | None, results_directory: Path
) -> Iterator[str]:
    """Yield a summary of `review`, all of its holds, then at most `limit` items of each other category (all if None).

    `get_files` maps a roll to that student's files. Suggested commands refer to `results_directory`.
    """
    student_counts = {
        "held": len({roll for hold in review.holds for roll in hold.rolls}),
        "with nothing that runs": len(review.unrunnable),
        f"with {pluralize(len(review.fixes), 'kind')} of proved fix": _count_students(review.fixes),
        f"in {pluralize(len(review.groups), 'group')} to rule on": _count_students(review.groups),
        "flagged": _count_students(review.flags),
    }
    if not any(student_counts.values()):
        yield f"Nothing awaits review. Next: {format_command('publish', results_directory)}"
        return
    counts_text = "; ".join(f"{count} {category}" for category, count in student_counts.items() if count)
    yield from wrap_with_prefix("Students: ", counts_text + ".")
    yield ""
    for hold in review.holds:
        yield from wrap_with_prefix("Held: ", hold.text, _format_rolls(hold.rolls))
    if any(hold.hold_kind == "missing_library" for hold in review.holds):
        command = format_command("grade", results_directory)
        yield f"To add a library, name it in the lab's requirements.txt, and run: {command}"
    if any(hold.hold_kind != "unmarked" for hold in review.holds):
        clear_command = format_command("clear ROLL --reason TEXT", results_directory)
        yield f"They are not published. Mend the cause, or release one with: {clear_command}\n"
    for grade in review.unrunnable[:limit]:
        yield from wrap_with_prefix(
            f"{grade.student.roll}  {format_points(grade.pending_points)} marks at stake  ", grade.message
        )
    if review.unrunnable:
        yield f"Mend one with: {format_command('rerun ROLL --with FILE', results_directory)}\n"
    for fix in review.fixes[:limit]:
        yield from format_fix_group(fix, results_directory)
    for group in review.groups[:limit]:
        pending_points = format_points(group.pending_points)
        yield f"Group {group.id}: {pluralize(len(group.rolls), 'student')}, {pending_points} marks at stake"
        yield from wrap_with_prefix("Students: ", _format_rolls(group.rolls))
        yield f"Example, from {group.rolls[0]}:"
        files = get_files(group.rolls[0])
        yield from format_check_scores(group.check_scores[:limit], files)
        yield from _format_source_excerpt(group.check_scores, files)
        rule_command = format_command(f"rule {group.id} --credit SHARE --reason TEXT", results_directory)
        yield f"Settle it with: {rule_command}\n"
    for flag in review.flags[:limit]:
        yield from wrap_with_prefix("Flag: ", flag.text, _format_rolls(flag.rolls))
    categories = review.unrunnable, review.fixes, review.groups, review.flags
    if limit and (omitted_count := sum(len(items[limit:]) for items in categories)):
        yield f"{omitted_count} more are not shown. See them with: {format_command('review --all', results_directory)}"
    yield f"To do all this in a browser, and to mark by hand: {format_command('serve', results_directory)}"


def format_fix_group(group: FixGroup, results_directory: Path) -> Iterator[str]:
    """Yield the students and checks of `group`, an example diff, and the command that accepts the fix."""
    fix = group.fix
    pending_points = format_points(group.pending_points)
    yield f"Fix {fix.group}: {pluralize(len(group.rolls), 'student')}, {pending_points} marks at stake"
    yield from wrap_with_prefix("Students: ", _format_rolls(group.rolls))
    yield from wrap_with_prefix("It mends: ", ", ".join(fix.checks))
    yield f"Example, from {group.rolls[0]} ({' and '.join(map(str, fix.locations))}):"
    yield from (f"  {line[:200]}" for line in fix.changed_lines.split("\n") if not line.startswith("@@"))
    accept_command = format_command(f"accept {fix.group} --penalty MARKS --reason TEXT", results_directory)
    yield f"Grade them as if fixed with: {accept_command}\n"


def _count_students(groups: Iterable[FixGroup | FailureGroup | FlagGroup]) -> int:
    """Return the number of distinct rolls in `groups`."""
    return len({roll for group in groups for roll in group.rolls})


def _format_source_excerpt(scores: Sequence[CheckScore], files: ReadOnlyFileTree) -> Iterator[str]:
    """Yield the numbered source lines around the first location in `scores`, if there is one."""
    location = next((score.where for score in scores if score.where), None)
    if location is None:
        return
    lines = list(enumerate(_read_source_lines(files, location), 1))
    for line_number, line in lines[max(location.line - 7, 0) : location.line + 2]:
        yield f"  {'>' if line_number == location.line else ' '} {line_number:>4}  {line[:200]}".rstrip()


def _format_rolls(rolls: Sequence[str]) -> str:
    """Join the first MAX_LISTED_ROLLS of `rolls`, followed by the number of omitted ones."""
    omitted_count = len(rolls) - MAX_LISTED_ROLLS
    suffix = f" and {omitted_count} more" if omitted_count > 0 else ""
    return ", ".join(rolls[:MAX_LISTED_ROLLS]) + suffix


def _read_source_lines(files: ReadOnlyFileTree, location: Where) -> list[str]:
    """Return all lines of the file of `location`, with a notebook converted to text. A missing file counts as empty."""
    return decode_source(location.file, files.get(location.file, b"")).split("\n")
