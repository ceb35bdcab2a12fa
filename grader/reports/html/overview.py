"""Class statistics for the index page: totals, pass rates and common mistakes."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from hashlib import sha256
from statistics import fmean, median

from msgspec import Struct

from grader.labspec.config import LAYOUT_CHECK_ID
from grader.scoring.models import SUMMARY_STATUSES, CheckScore, StudentGrade

HISTOGRAM_BIN_COUNT = 10


class HistogramBin(Struct, frozen=True):
    """A histogram bin of totals from `low` up to `high`. Only the last bin includes its `high`."""

    low: float
    high: float
    student_count: int


class CheckStatistics(Struct, frozen=True, kw_only=True):
    """The pass rates of one check."""

    id: str
    title: str
    passed_fraction: float  # a fraction of the graded students
    partial_fraction: float
    tag: str


class Mistake(Struct, frozen=True, kw_only=True):
    """One mistake, with the checks that detect it and the students who made it."""

    message: str
    checks: tuple[str, ...]
    rolls: frozenset[str]
    tag: str


class StudentRow(Struct, frozen=True):
    """One row of the student table."""

    grade: StudentGrade
    failed_check_ids: tuple[str, ...]  # every check that is not passed
    tags: tuple[str, ...]  # the filters that match this row; no tag contains a space


class Overview(Struct, frozen=True, kw_only=True):
    """The statistics and table rows of the index page."""

    status_counts: dict[str, int]
    median: float | None
    mean: float | None
    bins: list[HistogramBin]  # empty if nobody has a total
    checks: list[CheckStatistics]  # in the rubric's order
    mistakes: list[Mistake]  # commonest first
    rows: list[StudentRow]


def build_overview(grades: Sequence[StudentGrade]) -> Overview:
    """Compute the statistics and table rows for `grades`."""
    totals = [grade.total for grade in grades if grade.total is not None]
    failed_scores = [[score for score in grade.check_scores if score.status != "passed"] for grade in grades]
    mistakes = _group_mistakes(grades, failed_scores)
    status_counts = Counter(grade.summary_status for grade in grades)
    mistake_tags_by_roll: dict[str, list[str]] = defaultdict(list)
    for mistake in mistakes:
        for roll in mistake.rolls:
            mistake_tags_by_roll[roll].append(mistake.tag)
    checks = _compute_check_statistics(grades, failed_scores)
    return Overview(
        status_counts={status: status_counts[status] for status in SUMMARY_STATUSES if status_counts[status]},
        median=median(totals) if totals else None,
        mean=fmean(totals) if totals else None,
        bins=_build_histogram(totals, max(grade.max_points for grade in grades)) if totals else [],
        checks=list(checks.values()),
        mistakes=mistakes,
        rows=[
            _build_student_row(grade, scores, checks, mistake_tags_by_roll)
            for grade, scores in zip(grades, failed_scores, strict=True)
        ],
    )


def _build_histogram(totals: list[float], max_points: float) -> list[HistogramBin]:
    """Count `totals` in HISTOGRAM_BIN_COUNT equal bins from 0 to `max_points`."""
    # Rounded, so that a total on an edge is in the bin that starts there: 3 * 0.1 is above 0.3.
    edges = [round(max_points * index / HISTOGRAM_BIN_COUNT, 6) for index in range(HISTOGRAM_BIN_COUNT + 1)]
    counts = Counter(sum(round(total, 6) >= edge for edge in edges[1:-1]) for total in totals)
    return [HistogramBin(edges[index], edges[index + 1], counts[index]) for index in range(HISTOGRAM_BIN_COUNT)]


def _compute_check_statistics(
    grades: Sequence[StudentGrade], failed_scores: Sequence[Sequence[CheckScore]]
) -> dict[str, CheckStatistics]:
    """Return the pass rates by check id. `failed_scores` has one list for each of `grades`."""
    graded = [grade for grade in grades if grade.check_scores]
    failure_counts = Counter(score.id for scores in failed_scores for score in scores)
    partial_counts = Counter(score.id for scores in failed_scores for score in scores if score.status == "partial")
    titles = {
        score.id: score.title
        for scores in (graded[0].check_scores if graded else (), *failed_scores)
        for score in scores
    }
    return {
        check_id: CheckStatistics(
            id=check_id,
            title=title,
            passed_fraction=1 - failure_counts[check_id] / len(graded),
            partial_fraction=partial_counts[check_id] / len(graded),
            tag=_build_tag("check", check_id),
        )
        for check_id, title in titles.items()
    }


def _group_mistakes(grades: Sequence[StudentGrade], failed_scores: Sequence[Sequence[CheckScore]]) -> list[Mistake]:
    """Group `failed_scores` by cause, most common first. Unnamed causes with the same set of students are merged.

    Scores that are "skipped" or "unmarked", or have no message, are ignored.
    """
    scores_by_cause: dict[tuple[object, ...], list[CheckScore]] = defaultdict(list)
    rolls_by_cause: dict[tuple[object, ...], set[str]] = defaultdict(set)
    for grade, scores in zip(grades, failed_scores, strict=True):
        for score in scores:
            if score.message and score.status not in ("skipped", "unmarked"):
                scores_by_cause[cause := _get_cause_key(score)].append(score)
                rolls_by_cause[cause].add(grade.student.roll)
    cause_groups: dict[object, list[tuple[object, ...]]] = defaultdict(list)
    for cause, scores in scores_by_cause.items():
        cause_groups[
            cause if scores[0].mistake_id or scores[0].id == LAYOUT_CHECK_ID else frozenset(rolls_by_cause[cause])
        ].append(cause)
    mistakes = [
        Mistake(
            message=_describe_mistake(scores_by_cause[causes[0]]),
            checks=tuple(dict.fromkeys(score.id for cause in causes for score in scores_by_cause[cause])),
            rolls=frozenset(rolls_by_cause[causes[0]]),
            tag=_build_tag("mistake", causes[0]),
        )
        for causes in cause_groups.values()
    ]
    return sorted(mistakes, key=lambda mistake: -len(mistake.rolls))


def _get_cause_key(score: CheckScore) -> tuple[object, ...]:
    """Return the grouping key of `score`: its named mistake, or else its message and failure signature."""
    if score.mistake_id or score.id == LAYOUT_CHECK_ID:
        return (score.mistake_id,)
    return score.message, None if score.status == "crashed" else score.signature_id


def _describe_mistake(scores: Sequence[CheckScore]) -> str:
    """Return the commonest message of `scores`, with the first one's example if it has a failure signature.

    The layout check has a fixed description.
    """
    if scores[0].id == LAYOUT_CHECK_ID:
        return "The upload is not named or packed as the handout says."
    message = Counter(score.message for score in scores).most_common(1)[0][0]
    return message if scores[0].signature_id is None else f"{message} {scores[0].example}".strip()


def _build_tag(kind: str, name: object) -> str:
    """Return a filter tag for `name`. It is stable between runs, because URLs contain it."""
    return f"{kind}-{sha256(ascii(name).encode()).hexdigest()[:8]}"


def _build_student_row(
    grade: StudentGrade,
    failed_scores: Sequence[CheckScore],
    checks: dict[str, CheckStatistics],
    mistake_tags_by_roll: dict[str, list[str]],
) -> StudentRow:
    """Return the table row of `grade`, with filter tags for its status, failed checks, mistakes, flags and lateness."""
    tags = [
        grade.summary_status.replace(" ", "-"),
        *(checks[score.id].tag for score in failed_scores),
        *mistake_tags_by_roll[grade.student.roll],
    ]
    if grade.non_hold_flags:
        tags.append("flagged")
    if grade.student.late_seconds:
        tags.append("late")
    return StudentRow(grade, tuple(score.id for score in failed_scores), tuple(tags))
