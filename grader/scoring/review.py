"""Builds the review queue by grouping students with the same failure, fix, flag or hold."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Literal

from grader.scoring.models import CheckScore, FailureGroup, Fix, FixGroup, FlagGroup, ReviewQueue, StudentGrade


def build_review_queue(grades: Sequence[StudentGrade]) -> ReviewQueue:
    """Return the items in `grades` that need a TA's review."""
    unrunnable = [grade for grade in grades if grade.message and grade.pending_points]
    unrunnable.sort(key=lambda grade: grade.status != "graded")  # files with syntax errors come first
    return ReviewQueue(
        tuple(unrunnable),
        group_by_signature(grades),
        group_by_flag(grades, "plain_flags"),
        group_by_flag(grades, "held"),
        group_by_fix(grades),
    )


def group_by_fix(grades: Sequence[StudentGrade]) -> tuple[FixGroup, ...]:
    """Group the students by fix, counting only fixes that would recover points on checks without a decision."""
    members_by_group: dict[str, list[tuple[Fix, str, float]]] = defaultdict(list)
    for grade in grades:
        for fix in grade.fixes:
            recoverable_points = sum(
                check_score.max_points - check_score.points
                for check_score in grade.check_scores
                if check_score.id in fix.checks and not check_score.decision
            )
            if recoverable_points:
                members_by_group[fix.group].append((fix, grade.student.roll, recoverable_points))
    unsorted_groups = []
    for members in members_by_group.values():
        first_fix, _, _ = members[0]
        rolls = tuple(roll for _, roll, _ in members)
        pending_points = sum(points for _, _, points in members)
        unsorted_groups.append(FixGroup(fix=first_fix, rolls=rolls, pending_points=pending_points))
    return tuple(sorted(unsorted_groups, key=lambda group: -group.pending_points))


def group_by_flag(grades: Sequence[StudentGrade], kind: Literal["plain_flags", "held"]) -> tuple[FlagGroup, ...]:
    """Group the students by hold if `kind` is "held", and otherwise by non-hold flag. Smallest groups come first."""
    rolls_by_text: dict[str, list[str]] = defaultdict(list)
    for grade in grades:
        texts = grade.holds if kind == "held" else grade.non_hold_flags
        for text in texts:
            rolls_by_text[text].append(grade.student.roll)
    hold_kinds = {hold.format_message(): hold.kind for grade in grades for hold in grade.hold_reasons if kind == "held"}
    flag_groups = [FlagGroup(text, tuple(rolls), hold_kinds.get(text)) for text, rolls in rolls_by_text.items()]
    return tuple(sorted(flag_groups, key=lambda group: len(group.rolls)))


def group_by_signature(grades: Sequence[StudentGrade]) -> tuple[FailureGroup, ...]:
    """Group the students by pending failure signature, in descending order of pending points.

    Signatures with exactly the same students form one group, since they are one bug detected by several checks.
    """
    scores_by_signature: dict[int, dict[str, list[CheckScore]]] = defaultdict(lambda: defaultdict(list))
    for grade in grades:
        for check_score in grade.check_scores:
            if check_score.pending_signature_id is not None:
                scores_by_signature[check_score.pending_signature_id][grade.student.roll].append(check_score)
    signature_ids_by_rolls: dict[tuple[str, ...], list[int]] = defaultdict(list)
    for signature_id in sorted(scores_by_signature):
        signature_ids_by_rolls[tuple(scores_by_signature[signature_id])].append(signature_id)
    failure_groups = [
        FailureGroup(
            id=f"g{signature_ids[0]}",
            rolls=rolls,
            check_scores=tuple(
                check_score
                for signature_id in signature_ids
                for check_score in scores_by_signature[signature_id][rolls[0]]
                if check_score.status != "skipped"
            ),
            pending_points=sum(
                check_score.max_points - check_score.points
                for signature_id in signature_ids
                for roll in rolls
                for check_score in scores_by_signature[signature_id][roll]
            ),
        )
        for rolls, signature_ids in signature_ids_by_rolls.items()
    ]
    return tuple(sorted(failure_groups, key=lambda group: -group.pending_points))
