"""Lab 4's judges, and the plans that derive a check's arguments from earlier verdicts. They run outside the sandbox."""

from functools import partial
from typing import Any

from grader.judging.evidence import Evidence
from grader.judging.verdict import Verdict, failed
from grader.lab.judges.cost import Cost, within_cost, wrong_value
from grader.lab.judges.evaluation import after_one_batch
from grader.lab.judges.formula import by_formula, follows_formula
from grader.lab.judges.metric import by_metric, follows_metric
from grader.lab.judges.plans import Earlier, convention_of, returns_nothing, skip_after_timeout, skip_without_result

from . import end_to_end, public, trainer
from .formulas import LOSSES, METRICS
from .public import NOTE_TEMPLATES, Plan, plan_after_forward

UNVECTORISED_LOSS_EPOCHS = 10


def judge_evaluate(evidence: Evidence) -> Verdict:
    return by_metric(evidence, METRICS[evidence.case], templates=NOTE_TEMPLATES)


def describe_wrong_timed_value(evidence: Evidence, name: str, measured: Cost) -> str:
    """Return a message if the function `name` is correct on small inputs but wrong on the timed ones, otherwise ""."""
    case = evidence.case
    earlier_verdict = evidence.earlier[name]
    if not earlier_verdict.share or earlier_verdict.mistake in ("weight-penalty", f"{case}-capped"):
        return ""
    is_correct = partial(follows_formula, LOSSES[case]) if name == "loss" else partial(follows_metric, METRICS[case])
    return wrong_value(evidence, name, measured, is_correct)


def plan_batches(earlier: Earlier) -> Plan:
    return skip_after_timeout(earlier, "evaluate") or plan_after_forward(earlier)


def plan_training(earlier: Earlier) -> Plan:
    """Return the arguments of `training`, or a verdict if the `earlier` verdicts show that it cannot run."""
    for name in "forward", "loss":
        if returns_nothing(earlier[name]):
            return failed(f"There is nothing to train with: `{name}` returns no usable result.")
    plan = _get_conventions(earlier) | {
        "sound": trainer.has_correct_forward_and_loss(earlier),
        "may_stop_early": trainer.may_stop_early(earlier),
    }
    if earlier["vectorised"].mistake:
        plan["epochs"] = UNVECTORISED_LOSS_EPOCHS
    return skip_after_timeout(earlier, "forward", "loss", "evaluate", "batches") or plan


def plan_speed(earlier: Earlier) -> Plan:
    """Return the arguments of `speed`, or a verdict if the `earlier` verdicts already decide it."""
    if earlier["vectorised"].mistake:
        return failed("A loss that loops over samples is too slow.", where=earlier["vectorised"].where)
    use_separate_loaders = (
        earlier["batches"].share < earlier["evaluate"].share or "convention" not in earlier["batches"].facts
    )
    return skip_without_result(earlier, "loss", "evaluate") or _get_conventions(earlier) | {
        "apart": use_separate_loaders
    }


def _get_conventions(earlier: Earlier) -> dict[str, Any]:
    return {"loss": convention_of(earlier["loss"]), "evaluate": convention_of(earlier["batches"], earlier["evaluate"])}


JUDGES = public.JUDGES | {
    "loss": lambda evidence: by_formula(evidence, LOSSES[evidence.case], templates=NOTE_TEMPLATES),
    "evaluate": judge_evaluate,
    "batches": lambda evidence: after_one_batch(evidence, judge_evaluate(evidence), "evaluate"),
    "training": end_to_end.training,
    "speed": within_cost(20, "Use tensor operations.", describe_wrong_timed_value),
}
PLANS = public.PLANS | {"batches": plan_batches, "training": plan_training, "speed": plan_speed}
