"""Grade computation from verdicts, rulings, overrides and lateness."""

import pytest

from grader.judging.verdict import SubmissionResult, failed, passed, skipped
from grader.labspec.config import Check, Late, Rubric
from grader.models import Student, Upload
from grader.scoring.decisions import Decisions, Override, Ruling
from grader.scoring.score import compute_grade

CHECKS = (
    Check("layout", "", 10),
    Check("loss", "", 50),
    Check("loop", "", 20, ("loss",)),
    Check("speed", "", 20, ("loss",)),
)
UNEXPLAINED_VERDICTS = {
    "loss": failed("Wrong.", behaviour_id=1),
    "loop": passed(),
    "speed": skipped("Not run.", follows="loss"),
}
PASSING_VERDICTS = dict.fromkeys(UNEXPLAINED_VERDICTS, passed())


def make_grade(verdicts, rulings=None, overrides=None, late_seconds=0, late=None):
    student = Student(
        roll="s1", upload=Upload(filename="", source_path="", digest="d", content_hash="d"), late_seconds=late_seconds
    )
    return compute_grade(
        student,
        SubmissionResult(verdicts=verdicts),
        Rubric(CHECKS, late or Late()),
        Decisions(rulings or {}, {}, overrides or {}),
    )


def test_dependents_of_unexplained_failure_are_pending():
    assert (make_grade(UNEXPLAINED_VERDICTS).total, make_grade(UNEXPLAINED_VERDICTS).pending_points) == (10, 90)


def test_ruling_credits_passed_and_skipped_dependents():
    assert [
        check_score.points for check_score in make_grade(UNEXPLAINED_VERDICTS, {1: Ruling(0.5, "")}).check_scores
    ] == [
        10,
        25,
        20,
        10,
    ]


def test_zero_credit_ruling_clears_pending_points():
    grade = make_grade(UNEXPLAINED_VERDICTS, {1: Ruling(0, "")})
    assert (grade.total, grade.pending_points) == (10, 0)


def test_override_credits_passed_but_not_skipped_dependents():
    grade = make_grade(UNEXPLAINED_VERDICTS, overrides={"loss": Override(50, "", "d")})
    assert (grade.total, grade.pending_points) == (80, 0)


def test_zero_point_override_does_not_affect_dependents():
    assert make_grade(PASSING_VERDICTS, overrides={"loss": Override(0, "", "d")}).total == 50


def test_total_override_keeps_pending_points_and_flags_later_changes():
    overrides = {"total": Override(70, "", "d", replaced_points=10)}
    assert (
        make_grade(UNEXPLAINED_VERDICTS, overrides=overrides).pending_points,
        make_grade(UNEXPLAINED_VERDICTS, overrides=overrides).flags,
    ) == (90, ())
    grade = make_grade(UNEXPLAINED_VERDICTS, {1: Ruling(0.5, "")}, overrides)
    assert (grade.total, grade.flags) == (70, ("The total is set by hand. The checks then gave 10, and now 65.",))


@pytest.mark.parametrize(
    ("overrides", "expected_message"),
    [
        ({"loss": Override(50, "", "other work")}, "before this code came"),
        ({"gone": Override(5, "", "d")}, "no longer has"),
        ({"loss": Override(60, "", "d")}, "above its maximum"),
    ],
)
def test_stale_override_holds_student(overrides, expected_message):
    assert [expected_message in hold for hold in make_grade(PASSING_VERDICTS, overrides=overrides).holds] == [True]


@pytest.mark.parametrize(("seconds", "total"), [(600, 100), (601, 90), (86400, 90), (86401, 80), (10**7, 75)])
def test_late_penalty_applies_per_day_after_grace_period_up_to_cap(seconds, total):
    late = Late(percent_per_day=10, grace_minutes=10, max_percent=25)
    assert make_grade(PASSING_VERDICTS, late_seconds=seconds, late=late).total == total


def test_lateness_is_noted_without_penalty_by_default():
    grade = make_grade(PASSING_VERDICTS, late_seconds=7500)
    assert (grade.total, grade.notes) == (100, ("Late by 2 h 5 min.",))
