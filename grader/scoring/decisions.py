"""Records of the TAs' decisions that affect a student's grade."""

from collections.abc import Collection, Mapping, Sequence

from msgspec import Struct

from grader.reasons import Hold
from grader.scoring.models import Fix


class Ruling(Struct, frozen=True):
    """The fraction of a check's points (`share`) that a TA awards for a failure signature."""

    share: float
    reason: str


class Comment(Struct, frozen=True):
    """A reusable comment on a `manual` check, which deducts `cost` points."""

    id: int
    check: str
    text: str
    cost: float


class Override(Struct, frozen=True):
    """Points that a TA set for one check, or for the total."""

    points: float  # before the costs of `comments` are deducted
    reason: str
    content_hash: str  # of the submission when the override was made
    replaced_points: float | None = None  # when the override was made: the computed total, or the check's maximum
    comments: tuple[Comment, ...] = ()

    def compute_net_points(self, max_points: float) -> float:
        """Return `points` minus the costs of `comments`. If there are comments, clamp to [0, `max_points`]."""
        if not self.comments:
            return self.points
        return round(min(max(self.points - sum(comment.cost for comment in self.comments), 0), max_points), 4)


class Extension(Struct, frozen=True):
    """A deadline extension for one student."""

    days: float
    reason: str


class Acceptance(Struct, frozen=True):
    """A decision to grade a submission as if `fix` were applied, minus `penalty` points."""

    fix: Fix
    penalty: float
    reason: str


class Decisions(Struct, frozen=True):
    """All active decisions that apply to one student."""

    rulings: Mapping[int, Ruling] = {}  # by failure signature id
    bound_rulings: Mapping[str, Ruling] = {}  # by check id; bound to the submission even if its signature changes
    overrides: Mapping[str, Override] = {}
    acceptances: Sequence[Acceptance] = ()
    clearances: Collection[Hold] = ()  # the holds that a TA has cleared
    extension: Extension | None = None

    @property
    def cleared_holds(self) -> set[str]:
        """The messages of `clearances`, for display."""
        return {hold.format_message() for hold in self.clearances}
