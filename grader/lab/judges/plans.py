"""Helpers for plans: read earlier verdicts, and skip a check that depends on a failed one."""

from collections.abc import Mapping

from grader.judging.verdict import Verdict, skipped

Earlier = Mapping[str, Verdict]


def skip_without_result(earlier: Earlier, *names: str) -> Verdict | None:
    """Return a skip if any check in `names` gave no result, otherwise None. A ruling on that check covers the skip."""
    for name in names:
        if earlier[name].status in ("crashed", "timeout", "skipped") or returns_nothing(earlier[name]):
            return skipped(f"Not run, since `{name}` gave no result.", follows=name)
    return None


def skip_after_timeout(earlier: Earlier, *names: str) -> Verdict | None:
    """Return a skip if any check in `names` timed out, otherwise None. This avoids running an infinite loop twice."""
    for name in names:
        if earlier[name].status == "timeout":
            return skipped(f"Not run, since the `{name}` check ran out of time.")
    return None


def returns_nothing(verdict: Verdict) -> bool:
    """Return True if `best_try` or `judge_survey` found that the function returns no number."""
    return bool(verdict.facts.get("returns_nothing"))


def convention_of(*verdicts: Verdict) -> list[str]:
    """Return the convention that `best_try` recorded in the first of `verdicts` that has one, or []."""
    for verdict in verdicts:
        if "convention" in verdict.facts:
            return list(verdict.facts["convention"])
    return []
