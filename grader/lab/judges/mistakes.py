"""The mistakes that the toolkit's judges recognise. A variant with the same id sets the message and the share."""

from typing import Any

from grader.judging.evidence import Evidence
from grader.judging.verdict import Verdict, failed

MISTAKES = {
    "detached": "The loss has no gradient.",
    "broadcast": "The loss does not depend on which label goes with which prediction.",
    "weight-penalty": "The loss depends on the model's weights.",
    "capped": "The loss is too small where a prediction is far on the wrong side.",
    "loop": "The loss loops over rows in Python.",
    "constant": "The score is the same whatever the predictions.",
    "training-mode": "The model is scored in training mode.",
    "threshold": "The classes are divided at another threshold.",
    "one-class": "Every row is put in the same class.",
    "percent": "The accuracy is a percentage.",
    "pair-share": "The score is the share of the pairs, not their number.",
    "last-batch": "Only the last batch counts.",
    "second-batch-crash": "The code crashes once there are several batches.",
}


def named(evidence: Evidence, mistake: str, shown: str = "", **details: Any) -> Verdict:
    """Return the verdict of the variant `<case>-<mistake>` or `<mistake>`, or else a failure for a TA to rule on.

    It passes if that variant's share is 1. `shown` is the example of a failure.
    """
    for variant_id in f"{evidence.case}-{mistake}", mistake:
        if variant_id in evidence.variants_by_id:
            return evidence.diagnose(variant_id, shown, **details)
    return failed(MISTAKES.get(mistake, f"The mistake is `{mistake}`."), example=shown, behaviour=mistake, **details)
