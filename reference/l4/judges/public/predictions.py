"""Judging `forward`, from its raw outputs under many weights."""

from typing import Any

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from grader.judging.compare import show
from grader.judging.evidence import Evidence
from grader.judging.verdict import Verdict, crashed, failed, passed
from grader.lab.judges.survey import Survey, is_rescaled, judge_survey, logit
from grader.protocol.messages import ErrorInfo

MAX_EPSILON = 1.02e-4
SATURATION_SCORE = 7  # beyond this score, a sigmoid has too little precision to invert


class OtherWidth(Struct):
    fault_there: ErrorInfo | None = None


def forward(evidence: Evidence) -> Verdict:
    return judge_survey(evidence, _judge_predictions)


def _judge_predictions(evidence: Evidence, survey: Survey) -> Verdict:
    """Return the verdict for the first mistake that `survey` shows, or that of the output range."""
    if evidence.case != "ranking" and survey.is_softmax_over_rows:
        return failed("`forward` takes a softmax over the batch, so a row's prediction depends on the other rows.")
    if survey.makes_layers_anew:
        return evidence.diagnose("layer-made-anew", survey.two_calls)
    verdict = _judge_output_range(evidence, survey)
    if not verdict.share:
        return verdict
    if survey.is_lone_linear and not _matches_solution_score(evidence, np.array(survey.linear[0])):
        example = f"Expected {show(evidence.solution['linear'][0])} or a rescaling of it, got {show(survey.linear[0])}."
        message = "The predictions differ from the handout's formula under the same weights."
        return failed(message, example=example, behaviour=survey.linear[0])
    if fault := evidence.read(OtherWidth).fault_there:
        text = f"The model must work for any input_dim. With {evidence.solution['other_width']}: {fault.text}"
        return crashed(replace(fault, text=text))
    if survey.is_random:
        return evidence.diagnose("dropout-in-eval", survey.two_calls, notes=verdict.notes)
    if verdict.share == 1 and survey.is_flat:
        example = f"For {len(survey.initial)} rows: expected shape {evidence.solution['shape']}, got {survey.shape}."
        return evidence.diagnose("flat-forward", example, notes=verdict.notes)
    return verdict


def _judge_output_range(evidence: Evidence, survey: Survey) -> Verdict:
    """Judge the range of the outputs. For any layers, large enough weights must take the score beyond 1 and -1."""
    case = evidence.case
    ordinary = np.array([survey.initial, *survey.ordinary])
    samples = np.array([survey.initial, *survey.ordinary, *survey.wide])
    low, high = np.nanmin(samples), np.nanmax(samples)
    range_description = (
        f"Over many inputs and weights, small and large, it gave only values from {low:.3g} to {high:.3g}."
    )
    if case == "nll":
        if not -1e-3 <= low <= high <= 1 + 1e-3:  # an epsilon may be added here too
            example = f"Expected values from 0 to 1, got {np.nanmin(ordinary):.3g} to {np.nanmax(ordinary):.3g}."
            is_out_of_range = ((ordinary < 0) | (ordinary > 1)).any()
            return evidence.diagnose(
                "logits", example if is_out_of_range else range_description, facts={"form": ["logits"]}
            )
        if logit(low) > -1.001 or logit(high) < 1.001:
            return evidence.diagnose("nll-bounded", range_description)
        # A bound that many samples reach exactly is a clamp.
        clamp_bounds = [bound for bound in (low, high) if (samples == bound).any(axis=1).sum() >= 5]
        if any(MAX_EPSILON < bound < 1 - MAX_EPSILON for bound in clamp_bounds):
            return evidence.diagnose("nll-clamped", range_description)
        return passed()
    is_in_unit_interval = low >= 0 and high <= 1
    # A sigmoid is exactly 0 only on huge scores, where it is exactly 1 too.
    if low >= 0 and (ordinary == 0).any() and not (is_in_unit_interval and (ordinary == 1).any()):
        return evidence.diagnose("relu-score", range_description)
    if case == "svm" and (low > -1.001 or high < 1.001):
        return evidence.diagnose("svm-sigmoid" if is_in_unit_interval else "svm-bounded", range_description)
    if case == "ranking" and low >= -1 and high <= 1:
        return evidence.diagnose("ranking-sigmoid" if is_in_unit_interval else "ranking-tanh")
    return passed()


def _matches_solution_score(evidence: Evidence, outputs: Any) -> bool:
    """Return True if `outputs` equal the solution's under the same weights, up to a scale and shift of the score."""
    scores = np.array(evidence.solution["linear"][0])
    inverse_sigmoid = logit(outputs)
    inverse_tanh = logit((outputs + 1) / 2)
    if evidence.case == "nll":
        return is_rescaled(inverse_sigmoid, logit(scores), SATURATION_SCORE)
    inversions = [inverse_sigmoid] if outputs.min() >= 0 else []
    inversions += [inverse_tanh] if outputs.min() >= -1 else []
    allowed = inversions if evidence.case == "ranking" and outputs.max() <= 1 else []
    return is_rescaled(outputs, scores) or any(is_rescaled(inverted, scores, SATURATION_SCORE) for inverted in allowed)
