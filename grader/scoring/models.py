"""The grade records that reports read, derived from verdicts, decisions and the rubric.

`field(name=...)` fixes a JSON key: the gradebook stores each Fix, and a hash of the encoded grades that were published.
"""

import builtins
from typing import Literal

from msgspec import Struct, field
from msgspec.structs import replace

from grader.judging.marks import CheckStatus, Curve, Timing, Where
from grader.models import Student
from grader.reasons import Hold, HoldKind

StudentStatus = Literal["graded", "missing", "unreadable", "error"]
SUMMARY_STATUSES = "graded", "to review", "held", "unreadable", "missing", "error"


class Fix(Struct, frozen=True, kw_only=True):
    """A small edit that makes `checks` pass without failing any other check."""

    group: str  # equal for students with the same fix; the argument of `grader accept`
    checks: tuple[str, ...]
    locations: tuple[Where, ...] = field(name="places")
    patch: str  # for `patch -p1` in the submission directory
    changed_lines: str = field(name="shown")  # the removed and added lines of `patch`


class CheckScore(Struct, frozen=True, kw_only=True):
    """One student's score on one check. All fields but `mistake_id` and the signature ids are student-visible."""

    id: str
    title: str
    status: CheckStatus
    points: float
    max_points: float = field(name="max")
    message: str = ""  # why points were deducted
    example: str = ""  # a small input, with the expected and the actual value
    where: Where | None = None  # a verified location: of a crash, an infinite loop or a fix
    location_text: str = field(default="", name="place")  # a sentence that describes the location of the bug
    edit: str = ""  # the fix, once a TA has accepted or published it
    notes: tuple[str, ...] = ()  # informational; no points are deducted
    decision: str = ""  # a TA's ruling or override, with its reason
    mistake_id: str = field(default="", name="mistake")  # set if the failure matches a known mistake
    # the failure signature that matches no known mistake
    signature_id: int | None = field(default=None, name="unexplained")
    # the failure signature whose ruling this check awaits
    pending_signature_id: int | None = field(default=None, name="behaviour")
    hides_inputs: bool = False  # if true, the student sees the result of `redact_inputs`

    def redact_inputs(self) -> "CheckScore":
        """Return a copy without the example, and without any generated message, since either may quote an input.

        It does not test `hides_inputs`: the caller must.
        """
        if self.status == "crashed":
            exception_name = self.message.partition(":")[0]
            message = f"It crashes with {exception_name}" if exception_name in vars(builtins) else "It crashes"
        elif self.mistake_id or self.status not in ("failed", "partial"):
            return replace(self, example="")
        else:
            message = "The result is not the expected one"
        return replace(self, message=f"{message}. This check does not show its inputs.", example="")


class StudentGrade(Struct, frozen=True, kw_only=True):
    """One student's grade on one lab."""

    student: Student
    status: StudentStatus
    total: float | None  # None unless graded or overridden
    max_points: float = field(name="max")
    computed_total: float | None = field(default=None, name="earned")  # the total before any override of it
    message: str = ""  # why the submission is not graded
    # in the rubric's order; empty unless graded
    check_scores: tuple[CheckScore, ...] = field(default=(), name="marks")
    notes: tuple[str, ...] = ()  # for the student: skipped statements, lateness and its cost, an overridden total
    flags: tuple[str, ...] = ()  # visible to TAs only; includes `student.flags`
    pending_points: float = field(default=0, name="at_stake")  # points that await a TA's review
    fixes: tuple[Fix, ...] = ()  # visible to TAs only
    hold_reasons: tuple[Hold, ...] = ()  # why the total is provisional; visible to TAs only
    holds: tuple[str, ...] = field(default=(), name="held")  # the messages of `hold_reasons`
    has_page: bool = True  # whether a feedback page is published
    # decisions for this student only, if the page is their team's
    individual_notes: tuple[str, ...] = field(default=(), name="own_remarks")

    @property
    def needs_review(self) -> bool:
        """Return True if points await a TA's review, or the student is held."""
        return self.pending_points > 0 or bool(self.holds)

    def scale_total(self, new_maximum: float) -> float:
        """Return the total rescaled and clamped to [0, `new_maximum`], or 0 if `total` is None or `max_points` is 0."""
        return min(max((self.total or 0) / self.max_points, 0), 1) * new_maximum if self.max_points else 0

    @property
    def summary_status(self) -> str:
        """The one of SUMMARY_STATUSES under which summaries count this student."""
        if self.holds:
            return "held"
        return "to review" if self.status == "graded" and self.pending_points else self.status

    @property
    def non_hold_flags(self) -> list[str]:
        """The flags that are not also holds."""
        return [flag for flag in self.flags if flag not in self.holds]


class PlotData(Struct, frozen=True):
    """The curves and timings that are plotted on a student's page."""

    curves: tuple[Curve, ...] = ()
    timings: tuple[Timing, ...] = ()


class FailureGroup(Struct, frozen=True, kw_only=True):
    """Students with the same unexplained failure signatures, in one or more checks."""

    id: str  # the argument of `grader rule`
    rolls: tuple[str, ...]
    check_scores: tuple[CheckScore, ...]  # the first student's, one for each check
    pending_points: float  # summed over the students


class FixGroup(Struct, frozen=True, kw_only=True):
    """Students with the same fix."""

    fix: Fix  # the first student's
    rolls: tuple[str, ...]
    pending_points: float


class FlagGroup(Struct, frozen=True):
    """The text of one flag or hold, and the rolls of the students who have it."""

    text: str
    rolls: tuple[str, ...]
    hold_kind: HoldKind | None = None  # None for a flag


class ReviewQueue(Struct, frozen=True):
    """The items that need a TA's review, in priority order."""

    unrunnable: tuple[StudentGrade, ...]  # syntax error, unreadable upload or grading error; see `message`
    groups: tuple[FailureGroup, ...]  # in descending order of pending points
    flags: tuple[FlagGroup, ...]
    holds: tuple[FlagGroup, ...] = ()  # reviewed before the other items
    fixes: tuple[FixGroup, ...] = ()  # in descending order of pending points
