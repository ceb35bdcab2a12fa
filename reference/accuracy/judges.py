"""Judging `training`, the one check that is not an equality."""

import numpy as np

from grader.judging.evidence import Evidence
from grader.judging.verdict import Verdict, failed, passed
from grader.lab.judges.held_out import guessing, halfway


def training(evidence: Evidence) -> Verdict:
    """Pass if the classifier's accuracy closes half of the gap between chance and the solution's accuracy."""
    labels = evidence.hidden["labels"]
    predictions = evidence.read(tuple[list[int], list[int]])
    if any(len(predicted) != len(labels) for predicted in predictions):
        return failed("The classifier does not give one prediction per row.")
    before, after, solution_accuracy = (
        np.mean(labels == predicted) for predicted in (*predictions, evidence.solution[1])
    )
    threshold = halfway(guessing(labels), solution_accuracy, least_gap=0.1)
    example = f"Its accuracy on held-out rows goes from {before:.2f} to {after:.2f}, and {threshold:.2f} is needed."
    return (
        passed() if after >= threshold else failed("The classifier learns too little from this loss.", example=example)
    )


JUDGES = {"training": training}
