"""Judge counted work against the solution's. CPU times are reported, and fail only far beyond the limit."""

import math
from collections.abc import Callable
from typing import Any

from msgspec import Struct

from grader.judging.baseline import Judge
from grader.judging.compare import show
from grader.judging.evidence import Evidence, MalformedObservationError, typed
from grader.judging.marks import Timing
from grader.judging.verdict import Verdict, failed, passed
from grader.lab.judges.plans import convention_of
from grader.lab.judges.tries import Batch, batches_of

# To catch work that `count_work` cannot measure, a CPU time fails if it exceeds both of these.
_TIME_LIMIT_MULTIPLIER = 10  # times the work limit
_MIN_TIME_LIMIT_SECONDS = 0.01


class Cost(Struct):
    """One measurement: counted work and CPU time, both in seconds, and the measured call's result."""

    work: float
    seconds: float
    result: Any = None  # from `measure`
    results: list[dict[str, Any]] = []  # from `Loss.cost` and `Evaluation.cost`


def within_cost(limit: float, advice: str = "", wrong: Callable[[Evidence, str, Cost], str] | None = None) -> Judge:
    """Return a judge of `measure` results by function name. Each may do `limit` times the solution's work.

    `wrong(evidence, name, cost)` describes an incorrect result, which earns nothing, or returns "".
    """

    def judge(evidence: Evidence) -> Verdict:
        actual_costs = evidence.read(dict[str, Cost])
        expected_costs = typed(evidence.solution, dict[str, Cost])
        if actual_costs.keys() != expected_costs.keys():
            raise MalformedObservationError("other functions were measured")
        case_suffix = f", {evidence.case}" if evidence.case else ""
        timings = tuple(
            Timing(name + case_suffix, actual_costs[name].seconds, expected.seconds)
            for name, expected in expected_costs.items()
        )
        for name, expected in expected_costs.items():
            actual = actual_costs[name]
            details: dict[str, Any] = {"timings": timings, "facts": {"function": name}}
            if not 0 < actual.work <= limit * expected.work:
                message = f"`{name}` does more than {limit:g} times the solution's work. {advice}".strip()
                return failed(message, example=_describe_work_ratio(actual, expected), **details)
            # The work may include data loading, which is counted but not executed.
            reference_seconds = max(expected.seconds, expected.work)
            if actual.seconds > max(_TIME_LIMIT_MULTIPLIER * limit * reference_seconds, _MIN_TIME_LIMIT_SECONDS):
                max_ratio = _TIME_LIMIT_MULTIPLIER * limit
                message = f"`{name}` takes more than {max_ratio:g} times as long as the solution's."
                return failed(message, **details)
            if wrong and (example := wrong(evidence, name, actual)):
                return failed(f"`{name}` gives a wrong value on the rows that were timed.", example=example, **details)
        return passed(timings=timings)

    return judge


def wrong_value(evidence: Evidence, check: str, measured: Cost, is_right: Callable[[Batch, bool], bool]) -> str:
    """Describe the first result of `Loss.cost` or `Evaluation.cost` that `is_right(batch, logits)` rejects, or "".

    The measurement must be named after the earlier `check` that determined the function's convention.
    """
    pred, label = evidence.solution[check]["input"]
    batch_size = evidence.solution[check]["batch_size"] if len(measured.results) > 1 else len(pred)
    inputs = [
        (pred[start : start + batch_size], label[start : start + batch_size])
        for start in range(0, len(pred), batch_size)
    ]
    is_real = any(result.get("real") is not None for result in measured.results)
    uses_logits = is_real and "logits" in convention_of(evidence.earlier[check])
    for batch in batches_of(measured.results, inputs, is_real):
        if not is_right(batch, uses_logits):
            return f"For {len(batch.pred)} rows it returned {show(batch.value)}."
    return ""


def _describe_work_ratio(actual: Cost, expected: Cost) -> str:
    """Return a sentence with the ratio of the counted work, or "" if that ratio is not finite."""
    ratio = actual.work / expected.work
    return f"Its lines, calls and elements come to {ratio:.1f} times as much." if math.isfinite(ratio) else ""
