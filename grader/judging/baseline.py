"""Judges a student's checks against the solution and its variants."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

import msgspec
from msgspec.structs import replace

from grader.judging.compare import ComparisonOptions
from grader.judging.evidence import Evidence, MalformedObservationError, by_equality
from grader.judging.marks import Where
from grader.judging.normalize import summarize_observation
from grader.judging.verdict import Verdict, add_hold, crashed, failed
from grader.labspec.config import Check, Variant
from grader.protocol.messages import ErrorInfo, ExecutionResult

MAX_TEXT_LENGTH = 1200
MAX_ATTEMPTS = 3

Judge = Callable[[Evidence], Verdict]
Plan = Callable[[Mapping[str, Verdict]], dict[str, Any] | Verdict]
"""Maps earlier verdicts to the check's keyword arguments, or to its verdict if it need not run."""
Observe = Callable[[dict[Check, dict[str, Any]], int], list[ExecutionResult]]
"""Runs checks, given their keyword arguments and the attempt index, and returns their execution results."""


@dataclass(frozen=True, kw_only=True)
class Baseline:
    """The observations of the solution and its variants, and the judges that compare a submission with them."""

    judges: Mapping[str, Judge]
    plans: Mapping[str, Plan]
    variants_by_id: Mapping[str, Variant]
    imports: Mapping[str, ExecutionResult]  # the solution's import results, by file path
    solution: Mapping[str, ExecutionResult]  # keyed by check id, as are `variants` and `comparisons`
    variants: Mapping[str, Sequence[tuple[Variant, Any]]]
    comparisons: Mapping[str, ComparisonOptions]
    hidden: Mapping[str, Any]
    samples: Mapping[str, Sequence[Any]] = field(default_factory=dict)  # solution observations under rounding noise
    scored_checks: Collection[str] = ()  # names of the checks whose judge reads hidden data

    def judge_rounds(
        self, checks: Sequence[Check], observe: Observe, preset_verdicts: Mapping[str, Verdict] = {}
    ) -> dict[str, Verdict]:
        """Plan, observe and judge `checks` in round order, and return the verdicts by check id.

        `preset_verdicts` covers checks that cannot run. A verdict with `again` set is retried, up to MAX_ATTEMPTS
        attempts in total, and the highest share is kept.
        """
        verdicts: dict[str, Verdict] = {}
        for _, round_checks in groupby(sorted(checks, key=lambda check: check.round), lambda check: check.round):
            plans = {check: preset_verdicts.get(check.id) or self._run_plan(check, verdicts) for check in round_checks}
            best_verdicts = {check.id: plan for check, plan in plans.items() if isinstance(plan, Verdict)}
            pending = {check: plan for check, plan in plans.items() if isinstance(plan, dict)}
            for attempt in range(MAX_ATTEMPTS):
                for check, outcome in zip(pending, observe(pending, attempt), strict=True):
                    verdict = self.judge(check, outcome, verdicts)
                    if check.id not in best_verdicts or verdict.share > best_verdicts[check.id].share:
                        best_verdicts[check.id] = verdict
                pending = {check: plan for check, plan in pending.items() if best_verdicts[check.id].again}
            verdicts |= {check.id: _normalize_for_storage(best_verdicts[check.id]) for check in plans}
        return verdicts

    def judge_for_storage(self, check: Check, outcome: ExecutionResult, verdicts: Mapping[str, Verdict]) -> Verdict:
        """Return the verdict of `judge`, with plain types and text of bounded length."""
        return _normalize_for_storage(self.judge(check, outcome, verdicts))

    def judge(self, check: Check, outcome: ExecutionResult, verdicts: Mapping[str, Verdict]) -> Verdict:
        """Return the verdict on `outcome`, with a hold if the sandbox may have caused the lost marks."""
        verdict = self._judge_observation(check, outcome, verdicts)
        if verdict.share == 1 or verdict.unsupported_feature or outcome.forbidden_call:
            return verdict
        hold_reason = outcome.environment_warning or (outcome.script_error.unserved if outcome.script_error else "")
        return add_hold(verdict, hold_reason) if hold_reason else verdict

    def _judge_observation(self, check: Check, outcome: ExecutionResult, verdicts: Mapping[str, Verdict]) -> Verdict:
        """Return the verdict for a forbidden call or an exception in `outcome`, or else that of the check's judge."""
        if forbidden_call := outcome.forbidden_call:
            return failed(forbidden_call.text, where=Where(forbidden_call.file, forbidden_call.line))
        if outcome.error:
            return judge_execution_error(outcome)
        evidence = Evidence(
            case=check.case,
            outcome=outcome,
            expected=outcome.solution_observation if check.timed else self.solution[check.id].observation,
            variants=self.variants.get(check.id, ()),
            variants_by_id=self.variants_by_id,
            earlier=_select_case_verdicts(check, verdicts),
            hidden_data=self.hidden,
            comparison=self.comparisons[check.id],
            samples=self.samples.get(check.id, ()),
        )
        try:
            verdict = self.judges.get(check.name, by_equality)(evidence)
        except MalformedObservationError as error:
            verdict = crashed(ErrorInfo(f"The reply was malformed: {error}"))
        if not isinstance(verdict, Verdict):
            raise TypeError(f"the judge of `{check.name}` must return `passed()` or `failed(message)`")
        if outcome.script_error and verdict.share < 1 and not verdict.mistake:
            crash = crashed(outcome.script_error)  # output written before the crash keeps its share
            if not verdict.share:
                return crash
            return replace(crash, status=verdict.status, share=verdict.share, behaviour=None)
        return verdict

    def _run_plan(self, check: Check, verdicts: Mapping[str, Verdict]) -> dict[str, Any] | Verdict:
        """Return the result of the plan of `check`, or no keyword arguments if it has no plan."""
        return self.plans[check.name](_select_case_verdicts(check, verdicts)) if check.name in self.plans else {}


def judge_execution_error(outcome: ExecutionResult) -> Verdict:
    """Return the verdict for an `outcome` that ended with an exception or exceeded a resource limit."""
    assert outcome.error
    verdict = crashed(outcome.error)
    if outcome.exceeded_limit:  # a resource limit explains the failure, so no ruling is needed
        return replace(verdict, status="timeout" if outcome.timed_out else "crashed", behaviour=None)
    return verdict


def _select_case_verdicts(check: Check, verdicts: Mapping[str, Verdict]) -> dict[str, Verdict]:
    """Return the `verdicts` that have the case of `check` or no case, keyed by check name instead of id."""
    selected = {}
    for check_id, verdict in verdicts.items():
        name, _, case = check_id.partition(".")
        if case in (check.case, ""):
            selected[name] = verdict
    return selected


def _normalize_for_storage(verdict: Verdict) -> Verdict:
    """Return `verdict` with NumPy values as built-in types, its text truncated, and its `behaviour` summarised.

    The text may quote untrusted output. Raises ValueError if `verdict.share` is outside [0, 1].
    """
    if not 0 <= verdict.share <= 1:
        raise ValueError(f"a judge gave the share {verdict.share}, which must be from 0 to 1")
    fields = msgspec.to_builtins(replace(verdict, behaviour=None, facts={}), enc_hook=lambda value: value.tolist())
    normalized = msgspec.convert(fields, Verdict)
    return replace(
        normalized,
        message=normalized.message[:MAX_TEXT_LENGTH],
        example=normalized.example[:MAX_TEXT_LENGTH],
        where=normalized.where and Where(normalized.where.file[:200], min(max(normalized.where.line, 0), 10**7)),
        behaviour=summarize_observation(verdict.behaviour),
        facts=verdict.facts,
    )
