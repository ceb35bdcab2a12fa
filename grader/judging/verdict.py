"""The verdict on one check, and the result of a whole submission."""

from typing import Any

from msgspec import Struct, field
from msgspec.structs import replace

from grader.judging.marks import CheckStatus, Curve, Timing, Where
from grader.protocol.messages import ErrorInfo

MAX_CAUSE_LENGTH = 300


class Verdict(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A judge's result for one check. `share` is the fraction of the points earned."""

    status: CheckStatus
    share: float = 0
    message: str = ""
    example: str = ""
    where: Where | None = None
    function: str = ""  # the function that contains the error, if the line is unknown
    traceback: str = ""
    notes: tuple[str, ...] = ()  # for the student
    flags: tuple[str, ...] = ()  # for the TA
    mistake: str = ""  # the id of the matching variant
    behaviour: Any = None  # a wrong result that matches no variant; students whose behaviours agree form a group
    blank: bool = False  # `behaviour` is a crash or an empty result, which unrelated mistakes can share
    behaviour_id: int | None = None  # the gradebook's id for `behaviour`
    follows: str = ""  # the name of a check whose ruling also applies to this one
    # The feature that the sandbox could not provide. The student is held until a TA decides the check.
    unsupported_feature: str = field(default="", name="unserved")
    again: bool = False  # the failure may be random: retry with another seed, and keep the best verdict
    facts: dict[str, Any] = {}  # for the plans and judges of later rounds
    curves: tuple[Curve, ...] = ()
    timings: tuple[Timing, ...] = ()


class SubmissionResult(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The verdicts of one submission by check id, with its submission-wide notes, flags and holds."""

    verdicts: dict[str, Verdict] = {}
    notes: tuple[str, ...] = ()
    flags: tuple[str, ...] = ()
    holds: tuple[str, ...] = ()
    import_error: str = field(default="", name="stuck")  # set if no source file could be imported
    error: str = ""  # an internal error of the grader

    def list_behaviour_ids(self) -> list[int]:
        """Return the `behaviour_id` of each verdict that has one."""
        return [verdict.behaviour_id for verdict in self.verdicts.values() if verdict.behaviour_id is not None]


def status_of(share: float) -> CheckStatus:
    """Return the status of a check that earned the fraction `share` of its points."""
    if share >= 1:
        return "passed"
    return "partial" if share > 0 else "failed"


def passed(**details: Any) -> Verdict:
    """Return a verdict of full marks. `details` are further Verdict fields."""
    return Verdict(status="passed", share=1, **details)


def failed(message: str, share: float = 0, **details: Any) -> Verdict:
    """Return a verdict with `message` that awards the fraction `share` of the points.

    Its status follows `share`, so it may be "partial" or even "passed".
    """
    return Verdict(status=status_of(share), share=share, message=message, **details)


def skipped(message: str, follows: str = "") -> Verdict:
    """Return the verdict of a check that was not run. A ruling on the check `follows` also applies to it."""
    return Verdict(status="skipped", message=message, follows=follows)


def undecided() -> Verdict:
    """Return the verdict of a public judge on code that only a private judge can assess."""
    return Verdict(status="unmarked", message="Code of this form can be judged only by the grader. It may be right.")


def add_hold(verdict: Verdict, cause: str) -> Verdict:
    """Return `verdict` with a hold. `cause` explains how the sandbox may have caused the lost marks."""
    cause = cause[:MAX_CAUSE_LENGTH]
    return replace(verdict, message=f"{verdict.message} {cause} A TA will look at this.", unsupported_feature=cause)


def crashed(fault: ErrorInfo) -> Verdict:
    """Return the verdict for the exception that `fault` describes, with a hold if `fault.unserved` is set."""
    where = Where(fault.file, fault.line) if fault.file else None
    return Verdict(
        status="crashed",
        message=f"{fault.text} A TA will look at this." if fault.unserved else fault.text,
        where=where,
        traceback=fault.traceback,
        unsupported_feature=fault.unserved[:MAX_CAUSE_LENGTH],
        behaviour=None if fault.explained else {"crash": fault.text[:1000]},
        blank=True,
    )
