"""Measure the cost of a call, in counted work and in CPU time."""

from collections.abc import Callable
from time import process_time
from typing import Any

from grader.lab.tracing import count_work, silence

Call = Callable[[], object]
# A call slower than _FAST_CALL_SECONDS is timed up to _MAX_RUNS times, or until the repeats use up the budget.
_FAST_CALL_SECONDS = 0.005
_REPEAT_BUDGET_SECONDS = 0.5
_MAX_RUNS = 5


def measure(
    prepare: Callable[[], Call], counted: Callable[[], Call] | None = None, most: float = 0.06
) -> dict[str, Any]:
    """Time the call that `prepare` returns (`seconds`), and count the one that `counted` returns (`work`, `result`).

    `counted` should use different data, so that caching gains nothing. Work of `most` seconds or more is infinite.
    """
    seconds = fastest(prepare)
    result, work = count_work((counted or prepare)(), most)
    return {"result": result, "work": work, "seconds": seconds}


def fastest(prepare: Callable[[], Call]) -> float:
    """Return the minimum CPU time, in seconds, of two to five calls. `prepare` returns a new call for each run."""
    durations: list[float] = []
    with silence():
        while _needs_another_run(durations):
            call = prepare()
            start_time = process_time()
            call()
            durations.append(process_time() - start_time)
    return min(durations)


def _needs_another_run(durations: list[float]) -> bool:
    """Return True if the `durations` measured so far, in CPU seconds, are too few for a reliable minimum."""
    if len(durations) < 2:
        return True
    return (
        len(durations) < _MAX_RUNS
        and min(durations) > _FAST_CALL_SECONDS
        and sum(durations[1:]) < _REPEAT_BUDGET_SECONDS
    )
