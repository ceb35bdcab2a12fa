"""The judges in the students' kit. They compare with the solution's observations, and contain no formula."""

from typing import Any

from grader.judging.verdict import Verdict
from grader.lab.judges.evaluation import same_score
from grader.lab.judges.loss import no_loop, same_loss
from grader.lab.judges.plans import Earlier, convention_of, skip_without_result
from grader.lab.judges.tries import NoteTemplates

from . import predictions

Plan = dict[str, Any] | Verdict

NOTE_TEMPLATES = NoteTemplates(
    label_format="`{function}` needs labels {requirements}, but the starter passes flat integers.",
    tie_breaking="`{function}` breaks ties (p = 0.5, s = 0, or equal scores) differently from the handout.",
)


def plan_after_forward(earlier: Earlier) -> Plan:
    """Return the output form that `forward` was found to have, and whether it runs, as a check's arguments."""
    facts = earlier["forward"].facts
    return {"form": facts.get("form", []), "forward_runs": "form" in facts}


def plan_vectorised(earlier: Earlier) -> Plan:
    return skip_without_result(earlier, "loss") or {"convention": convention_of(earlier["loss"])}


JUDGES = {
    "forward": predictions.forward,
    "loss": lambda evidence: same_loss(evidence, epsilon=evidence.case == "nll", templates=NOTE_TEMPLATES),
    "vectorised": no_loop,
    "evaluate": lambda evidence: same_score(evidence, templates=NOTE_TEMPLATES),
}
PLANS = {"loss": plan_after_forward, "evaluate": plan_after_forward, "vectorised": plan_vectorised}
