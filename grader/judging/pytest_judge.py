"""The judge of a check that is made of pytest tests."""

from msgspec import Struct
from msgspec.structs import replace

from grader.judging.evidence import Evidence, typed
from grader.judging.verdict import Verdict, crashed, failed, passed
from grader.protocol.messages import ErrorInfo

ACCEPTED_OUTCOMES = {"xfailed": ("xfailed", "passed")}  # by the solution's outcome. Otherwise, the test must pass


class PytestResult(Struct):
    outcomes: dict[str, str]
    reasons: dict[str, str]
    explanation: str
    crash: ErrorInfo | None


def judge_pytest_result(evidence: Evidence) -> Verdict:
    """Require each test to pass, unless the solution skips it, or both it and the solution fail as `xfail` expects."""
    actual = evidence.read(PytestResult)
    expected = typed(evidence.solution, PytestResult)
    required = {test: outcome for test, outcome in expected.outcomes.items() if outcome != "skipped"}
    failing_tests = [
        test
        for test, outcome in required.items()
        if actual.outcomes.get(test) not in ACCEPTED_OUTCOMES.get(outcome, ("passed",))
    ]
    if required and not failing_tests and not actual.explanation:
        return passed()
    if actual.crash:
        return crashed(actual.crash)
    if not required:
        reason = actual.explanation or next(iter(actual.reasons.values()), "")
        return failed("No test ran, so the check would pass any submission.", example=reason)
    explanation = actual.explanation
    if not explanation and failing_tests[0] in actual.reasons:
        explanation = (
            f"{failing_tests[0].rpartition('::')[2]} must pass, and was skipped. {actual.reasons[failing_tests[0]]}"
        )
    variant_verdict = evidence.match(evidence.seen)
    if variant_verdict.behaviour is None and variant_verdict.share < 1:
        return replace(variant_verdict, example=explanation)
    if not explanation:
        return failed("A test was skipped, or did not run.")
    return failed(explanation, behaviour=evidence.seen, blank=True)
