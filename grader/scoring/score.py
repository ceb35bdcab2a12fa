"""Computes a student's grade from verdicts, decisions and the rubric."""

import math
from collections.abc import Iterator, Mapping, Sequence
from datetime import timedelta

from msgspec.structs import replace

from grader.judging.verdict import SubmissionResult, Verdict, failed, passed, skipped, status_of
from grader.labspec.config import LAYOUT_CHECK_ID, TOTAL_ID, Check, Late, Rubric
from grader.models import Student, Upload
from grader.reasons import Hold
from grader.scoring.decisions import Acceptance, Decisions, Override, Ruling
from grader.scoring.models import CheckScore, Fix, StudentGrade, StudentStatus
from grader.scoring.result_holds import classify_result_hold

NOT_GRADED_MESSAGE = "Not graded yet. Run `grader grade` again."
UNMARKED_VERDICT = Verdict(status="unmarked", message="A TA has not marked this yet.")
SECONDS_PER_DAY = 86400


def compute_grade(
    student: Student, result: SubmissionResult | None, rubric: Rubric, decisions: Decisions, fixes: Sequence[Fix] = ()
) -> StudentGrade:
    """Return the grade of `student`, with `decisions` and the late penalty applied. `result` is None if not judged.

    Also derive the notes, flags and uncleared holds. An extension reduces `late_seconds` in the returned student.
    """
    status, message = _determine_status(student, result)
    result = result if result and status == "graded" else SubmissionResult()
    check_scores: list[CheckScore] = []
    total = None
    pending_points = 0.0 if status == "missing" else rubric.max_points
    notes = list(result.notes)
    if student.upload and status == "graded":
        check_scores = score_checks(
            {LAYOUT_CHECK_ID: _build_layout_verdict(student.upload), **result.verdicts}, rubric, decisions
        )
        check_scores = [_attach_fix_location(check_score, fixes) for check_score in check_scores]
        for acceptance in decisions.acceptances:
            check_scores = list(_apply_acceptance(check_scores, acceptance, decisions))
        total = sum(check_score.points for check_score in check_scores)
        pending_points = _sum_pending_points(check_scores, result)
    if extension := decisions.extension:
        extension_seconds = round(extension.days * SECONDS_PER_DAY)
        student = replace(student, late_seconds=max(student.late_seconds - extension_seconds, 0))
        notes.append(f"A TA extended the deadline by {format_duration(extension_seconds)}: {extension.reason}")
    late_policy = Late() if student.has_moodle_penalty else rubric.late
    if student.late_seconds:
        penalty = _compute_late_fraction(student.late_seconds, late_policy) * (total or 0)
        penalty_text = f", which costs {penalty:.4g} marks" if penalty else ""
        notes.append(f"Late by {format_duration(student.late_seconds)}{penalty_text}.")
        if total:
            total -= penalty
    if total is not None:
        total = round(total, 2)
    computed_total = total

    stale_decisions = list(_find_stale_decisions(student, result, rubric, decisions))
    flags = [*student.flags, *(hold.format_message() for hold in stale_decisions), *result.flags]
    flags += [flag for verdict in result.verdicts.values() for flag in verdict.flags]
    holds = [*student.holds, *stale_decisions, *map(classify_result_hold, result.holds)]
    if student.late_doubt and student.upload:
        flags.append(student.late_doubt.format_message())
    if override := decisions.overrides.get(TOTAL_ID):
        total = round(override.points, 2)
        if message:  # the submission could not run, so the override resolves all of its points
            pending_points = 0
        notes.append(f"A TA set the total to {override.points:g}: {override.reason}")
        if None not in (computed_total, override.replaced_points) and computed_total != override.replaced_points:
            flags.append(
                f"The total is set by hand. The checks then gave {override.replaced_points:g}, "
                f"and now {computed_total:g}."
            )
    else:
        holds += _list_unsupported_features(check_scores, result)
        if student.late_doubt and total and late_policy.percent_per_day and not decisions.extension:
            holds.append(student.late_doubt)
        holds += [
            Hold("unmarked", (check_score.id,)) for check_score in check_scores if check_score.status == "unmarked"
        ]
    active_holds = tuple(
        hold for hold in dict.fromkeys(holds) if not any(map(hold.is_cleared_by, decisions.clearances))
    )
    return StudentGrade(
        student=student,
        status=status,
        total=total,
        computed_total=computed_total,
        max_points=rubric.max_points,
        message=message,
        check_scores=tuple(check_scores),
        notes=tuple(notes),
        fixes=tuple(fixes),
        flags=tuple(dict.fromkeys(flags)),
        pending_points=round(pending_points, 2),
        holds=tuple(dict.fromkeys(hold.format_message() for hold in active_holds)),
        hold_reasons=active_holds,
    )


def _sum_pending_points(check_scores: Sequence[CheckScore], result: SubmissionResult) -> float:
    """Return the deducted points that await a ruling, or that an import error cost and no decision covers."""
    return sum(
        check_score.max_points - check_score.points
        for check_score in check_scores
        if check_score.pending_signature_id is not None or (result.import_error and not check_score.decision)
    )


def _list_unsupported_features(check_scores: Sequence[CheckScore], result: SubmissionResult) -> list[Hold]:
    """Return the unsupported-feature holds of the checks that lost points and have no decision."""
    unresolved_ids = [
        check_score.id
        for check_score in check_scores
        if check_score.points < check_score.max_points and not check_score.decision
    ]
    return [
        classify_result_hold(verdict.unsupported_feature)
        for check_id, verdict in result.verdicts.items()
        if verdict.unsupported_feature and check_id in unresolved_ids
    ]


def score_checks(verdicts: Mapping[str, Verdict], rubric: Rubric, decisions: Decisions) -> list[CheckScore]:
    """Return the score of each check in `rubric`, with rulings, prerequisites and overrides applied.

    A check runs even if its `needs` fail, and its points are withheld here, so a decision never has to run code.
    """
    verdicts = {**verdicts, **dict.fromkeys(rubric.manual_checks, UNMARKED_VERDICT)}
    check_scores: dict[str, CheckScore] = {}
    satisfied_ids: set[str] = set()  # checks that earn points, before or after an override
    for check in rubric.checks:
        verdict = verdicts[check.id]
        root_id = _find_root_cause_check(check, verdicts)
        signature_id = None if root_id in decisions.overrides else verdicts[root_id].behaviour_id
        ruling = _find_ruling(root_id, verdicts[root_id], decisions) if verdict.share < 1 else None
        if ruling:
            status = status_of(ruling.share) if ruling.share else verdict.status
            verdict = replace(verdict, status=status, share=ruling.share)
            signature_id = None
        if unmet_ids := [prerequisite for prerequisite in check.needs if prerequisite not in satisfied_ids]:
            can_earn_points = verdict.share > 0 or signature_id is not None
            verdict = skipped(f"It needs {' and '.join(unmet_ids)} to earn marks.")
            ruling = None
            signature_id = check_scores[unmet_ids[0]].pending_signature_id if can_earn_points else None
        check_score = _build_check_score(check, verdict, signature_id, ruling)
        if override := decisions.overrides.get(check.id):
            check_score = (
                _apply_manual_score(check_score, override) if check.manual else _apply_override(check_score, override)
            )
        check_scores[check.id] = check_score
        if verdict.share > 0 or check_score.points > 0:
            satisfied_ids.add(check.id)
    return list(check_scores.values())


def score_automatic_checks(result: SubmissionResult, rubric: Rubric) -> list[CheckScore]:
    """Return the scores of the checks in `result`, assuming a correct layout and no decisions."""
    check_scores = score_checks({LAYOUT_CHECK_ID: passed(), **result.verdicts}, rubric, Decisions())
    return [check_score for check_score in check_scores if check_score.id in result.verdicts]


def _find_root_cause_check(check: Check, verdicts: Mapping[str, Verdict]) -> str:
    """Return the id of the check whose ruling also applies to `check`, which may be its own id."""
    verdict = verdicts[check.id]
    if verdict.status == "crashed":
        for prerequisite in check.needs:
            if (verdicts[prerequisite].message, verdicts[prerequisite].where) == (verdict.message, verdict.where):
                return prerequisite  # both checks hit the same exception
    candidate_ids = f"{verdict.follows}.{check.case}", verdict.follows
    return next((check_id for check_id in candidate_ids if check_id in verdicts), check.id)


def _find_ruling(check_id: str, verdict: Verdict, decisions: Decisions) -> Ruling | None:
    """Return the ruling for a failed `verdict`. One bound to the submission takes precedence over its signature's.

    Return None if `verdict` has full credit or no ruling applies.
    """
    if verdict.share == 1:
        return None
    signature_ruling = None if verdict.behaviour_id is None else decisions.rulings.get(verdict.behaviour_id)
    return decisions.bound_rulings.get(check_id) or signature_ruling


def _find_stale_decisions(
    student: Student, result: SubmissionResult, rubric: Rubric, decisions: Decisions
) -> Iterator[Hold]:
    """Yield a hold for each decision that no longer matches the submission or the rubric."""
    max_points = {check.id: check.points for check in rubric.checks} | {TOTAL_ID: rubric.max_points}
    for check_id, override in decisions.overrides.items():
        if check_id in rubric.manual_checks and override.content_hash != student.content_hash:
            yield Hold("manual_score_outdated", (check_id,))
        elif check_id in rubric.manual_checks and override.replaced_points not in (None, max_points[check_id]):
            yield Hold(
                "manual_maximum_changed", (check_id, f"{override.replaced_points:g}", f"{max_points[check_id]:g}")
            )
        elif override.content_hash != student.content_hash:
            yield Hold("override_outdated", (check_id,))
        elif check_id not in max_points:
            yield Hold("override_check_removed", (check_id,))
        elif override.compute_net_points(max_points[check_id]) > max_points[check_id]:
            yield Hold("override_above_maximum", (check_id, f"{max_points[check_id]:g}"))
    for removed_id in sorted(
        {check_id for acceptance in decisions.acceptances for check_id in acceptance.fix.checks} - max_points.keys()
    ):
        yield Hold("fix_check_removed", (removed_id,))
    for check_id, ruling in decisions.bound_rulings.items():
        verdict = result.verdicts.get(check_id)
        if check_id not in max_points:
            yield Hold("ruling_check_removed", (check_id,))
        elif verdict and verdict.behaviour_id is None and verdict.share not in (0, 1, ruling.share):
            yield Hold("ruling_share_changed", (check_id, f"{ruling.share:.0%}", f"{verdict.share:.0%}"))


def _determine_status(student: Student, result: SubmissionResult | None) -> tuple[StudentStatus, str]:
    """Return the student's status, and the reason if their code could not be run.

    The reason is otherwise empty. A submission without a `result` is "error"; one that fails to import is "graded".
    """
    if student.upload is None:
        return "missing", "Nothing was handed in."
    if student.upload.read_error:
        return "unreadable", student.upload.read_error.format_message()
    if result is None or result.error:
        return "error", result.error if result else NOT_GRADED_MESSAGE
    return "graded", result.import_error


def _build_layout_verdict(upload: Upload) -> Verdict:
    return failed(" ".join(upload.faults)) if upload.layout_errors else passed()


def _build_check_score(
    check: Check, verdict: Verdict, pending_signature_id: int | None, ruling: Ruling | None
) -> CheckScore:
    """Return the score that `verdict` gives on `check`. Failure details are included only if points are deducted."""
    has_deduction = verdict.share < 1
    return CheckScore(
        id=check.id,
        title=check.title,
        status=verdict.status,
        points=round(check.points * verdict.share, 4),
        max_points=check.points,
        message=verdict.message if has_deduction else "",
        example=verdict.example if has_deduction else "",
        where=verdict.where if has_deduction else None,
        location_text=f"The fault is in `{verdict.function}`, and its line is not known."
        if has_deduction and verdict.function
        else "",
        notes=verdict.notes,
        decision=f"A TA ruled that this keeps {ruling.share:.0%}: {ruling.reason}" if ruling else "",
        mistake_id=verdict.mistake,
        signature_id=verdict.behaviour_id,
        pending_signature_id=pending_signature_id,
        hides_inputs=check.hide_inputs,
    )


def _attach_fix_location(check_score: CheckScore, fixes: Sequence[Fix]) -> CheckScore:
    """Return `check_score` with the location of the first of `fixes` that makes it pass, if there is one."""
    fix = next(
        (fix for fix in fixes if check_score.id in fix.checks and check_score.points < check_score.max_points), None
    )
    if not fix:
        return check_score
    lines_text = " and ".join(location.cell_location or f"line {location.line}" for location in fix.locations)
    changes_text = "one change" if len(fix.locations) == 1 else "a change in each"
    outcome_text = {1: "passes", 2: "and one other pass"}.get(len(fix.checks), f"and {len(fix.checks) - 1} others pass")
    return replace(
        check_score,
        where=fix.locations[0],
        location_text=f"The fault is on {lines_text}: with {changes_text} there, this check {outcome_text}.",
    )


def _apply_acceptance(
    check_scores: Sequence[CheckScore], acceptance: Acceptance, decisions: Decisions
) -> Iterator[CheckScore]:
    """Yield `check_scores` with `acceptance` applied.

    The penalty is deducted check by check from the points that the fix recovers, so no score decreases.
    """
    remaining_penalty = acceptance.penalty
    decision = (
        f"A TA graded this as if it were fixed, with a penalty of {acceptance.penalty:g} in all: {acceptance.reason}"
    )
    for check_score in check_scores:
        if (
            check_score.id in acceptance.fix.checks
            and check_score.points < check_score.max_points
            and check_score.id not in decisions.overrides
        ):
            deduction = min(remaining_penalty, check_score.max_points - check_score.points)
            remaining_penalty -= deduction
            points = round(check_score.max_points - deduction, 4)
            status = status_of(points / check_score.max_points)
            if check_score.status == "skipped":
                check_score = replace(check_score, message="")
            check_score = replace(
                check_score,
                points=points,
                status=status,
                decision=decision,
                edit=acceptance.fix.changed_lines,
                pending_signature_id=None,
            )
        yield check_score


def _apply_override(check_score: CheckScore, override: Override) -> CheckScore:
    """Return the score of an automatic check with `override` applied."""
    points = override.compute_net_points(check_score.max_points)
    status = status_of(points / check_score.max_points) if check_score.max_points else check_score.status
    decision = f"A TA set this mark to {points:g}: {override.reason}"
    return replace(check_score, points=points, status=status, decision=decision, pending_signature_id=None)


def _apply_manual_score(check_score: CheckScore, override: Override) -> CheckScore:
    """Return the score of a `manual` check with the points and comments of `override`."""
    points = override.compute_net_points(check_score.max_points)
    show_costs = override.points == check_score.max_points  # otherwise the costs would not sum to the deduction
    comment_lines = [
        f"{comment.text} (-{comment.cost:g})" if comment.cost and show_costs else comment.text
        for comment in override.comments
    ]
    decision = "\n".join(filter(None, ["Marked by a TA.", *comment_lines, override.reason]))
    status = status_of(points / check_score.max_points if check_score.max_points else 1)
    return replace(check_score, points=points, status=status, message="", decision=decision, pending_signature_id=None)


def _compute_late_fraction(late_seconds: int, policy: Late) -> float:
    """Return the fraction of the total that `policy` deducts for `late_seconds`. A partial day counts as a day.

    Lateness within the grace period costs nothing, and the fraction is capped by `policy.max_percent`.
    """
    days = math.ceil(late_seconds / SECONDS_PER_DAY) if late_seconds > policy.grace_minutes * 60 else 0
    return min(days * policy.percent_per_day, policy.max_percent) / 100


def format_duration(seconds: int) -> str:
    """Format `seconds` in days, hours and minutes, such as "2 h 5 min"."""
    span = timedelta(seconds=seconds)
    parts = zip((span.days, span.seconds // 3600, span.seconds // 60 % 60), ("d", "h", "min"), strict=True)
    text = " ".join(f"{count} {unit}" for count, unit in parts if count)
    if span.days and 0 < span.seconds < 60:  # these seconds begin another day of the late penalty
        return f"{text} {span.seconds} s"
    return text or f"{seconds} s"
