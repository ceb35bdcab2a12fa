"""The review queue: one item for each pending decision."""

import re
import zlib
from collections.abc import Sequence
from typing import NamedTuple

from msgspec import Struct

from grader.actions.decisions import get_clearable_holds
from grader.reports.formatting import pluralize
from grader.scoring.models import Fix, StudentGrade
from grader.scoring.review import build_review_queue


class ReviewItem(Struct, frozen=True, kw_only=True):
    """A held student, a submission that could not run, a proposed fix, or a group with one failure signature."""

    id: str
    title: str
    rolls: tuple[str, ...]
    checks: tuple[str, ...] = ()
    pending_points: float = 0
    group: str = ""  # to rule on
    fix: Fix | None = None  # to accept
    holds: tuple[str, ...] = ()  # to clear


class Shard(NamedTuple):
    """One TA's partition of the review work: shard `number`, counted from 1, of `shard_count`."""

    number: int = 1
    shard_count: int = 1

    @classmethod
    def parse(cls, text: str) -> "Shard":
        """Parse `text` such as `2of5`. Return the single shard `1of1` if it is invalid."""
        match = re.fullmatch(r"([0-9]{1,3})of([0-9]{1,3})", text)
        if match and 1 <= int(match[1]) <= int(match[2]):
            return cls(int(match[1]), int(match[2]))
        return cls()

    def __str__(self) -> str:
        return f"{self.number}of{self.shard_count}"

    def includes(self, index: int) -> bool:
        """Return True if `index`, a zero-based position or a hash, belongs to this shard modulo `shard_count`."""
        return index % self.shard_count == self.number - 1

    def select_items(self, items: Sequence[ReviewItem]) -> list[ReviewItem]:
        """Return the `items` in this shard. They are partitioned by id, so resolving one reassigns no other."""
        return [item for item in items if self.includes(zlib.crc32(item.id.encode()))]


def build_review_items(grades: Sequence[StudentGrade]) -> list[ReviewItem]:
    """Return the review items for `grades`, in the order of `grader review`."""
    queue = build_review_queue(grades)
    # `queue.holds` is grouped by text, but a TA clears all the holds of one student together.
    hold_items = [
        ReviewItem(
            id=f"held-{grade.student.roll}",
            title=f"{grade.student.roll} is held",
            rolls=(grade.student.roll,),
            holds=tuple(holds),
        )
        for grade in grades
        if (holds := get_clearable_holds(grade))
    ]
    unrunnable_items = [
        ReviewItem(
            id=f"stuck-{grade.student.roll}",
            title=f"Nothing of {grade.student.roll} could run",
            rolls=(grade.student.roll,),
            pending_points=grade.pending_points,
        )
        for grade in queue.unrunnable
    ]
    fix_items = [
        ReviewItem(
            id=fix_group.fix.group,
            title=f"A fix for {_describe_students(fix_group.rolls)}",
            rolls=fix_group.rolls,
            checks=fix_group.fix.checks,
            pending_points=fix_group.pending_points,
            fix=fix_group.fix,
        )
        for fix_group in queue.fixes
    ]
    group_items = [
        ReviewItem(
            id=group.id,
            title=f"Group {group.id}: {_describe_students(group.rolls)}",
            rolls=group.rolls,
            checks=tuple(score.id for score in group.check_scores),
            pending_points=group.pending_points,
            group=group.id,
        )
        for group in queue.groups
    ]
    return [*hold_items, *unrunnable_items, *fix_items, *group_items]


def _describe_students(rolls: Sequence[str]) -> str:
    """Return the roll itself if `rolls` has one element, and otherwise a count such as "3 students"."""
    return pluralize(len(rolls), "student") if rolls[1:] else rolls[0]
