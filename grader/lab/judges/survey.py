"""Judge the observation of `survey`, for the defects that apply to a model in any lab."""

from collections.abc import Callable
from typing import Any

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from grader.judging.compare import show
from grader.judging.evidence import Evidence, MalformedObservationError
from grader.judging.marks import Timing
from grader.judging.verdict import Verdict, failed


class Survey(Struct):
    """The observation of `survey`: a model's outputs under several sets of weights."""

    returned: str = ""
    shape: list[int] = []
    twins: int = 0  # the number of trailing rows that duplicate the leading ones
    double: bool = False
    seconds: float = 0
    new_weights: int = 0  # parameters that a second call uses, and the first did not
    gradient: float = 0
    initial: list[float] = []
    ordinary: list[list[float]] = []  # under several draws of the weights
    again: list[list[float]] = []  # a second call under each draw
    wide: list[list[float]] = []  # under increasing weights
    linear: list[list[float]] = []

    @property
    def is_flat(self) -> bool:
        """Whether the output is one-dimensional, of shape B and not B x 1."""
        return len(self.shape) == 1

    @property
    def is_random(self) -> bool:
        """Whether two calls in eval mode differ."""
        return _outputs_differ(np.array(self.ordinary), np.array(self.again))

    @property
    def two_calls(self) -> str:
        """A sentence that shows the outputs of two calls if they differ, otherwise ""."""
        first = show(self.ordinary[0][:4])
        second = show(self.again[0][:4])
        return f"Two calls in eval mode gave {first} and {second}." if self.is_random else ""

    @property
    def makes_layers_anew(self) -> bool:
        """Whether `forward` seems to create new layers on each call.

        It does if a second call uses new parameters, or changes the outputs widely while duplicate rows still agree.
        """
        first_outputs = np.array(self.ordinary)
        second_outputs = np.array(self.again)
        has_large_change = (np.ptp(second_outputs - first_outputs, axis=1) > 0.2 * np.ptp(first_outputs, axis=1)).any()
        duplicates_differ = _outputs_differ(first_outputs[:, : self.twins], first_outputs[:, -self.twins :])
        return bool(self.new_weights or (has_large_change and not duplicates_differ))

    @property
    def is_softmax_over_rows(self) -> bool:
        """Whether the outputs sum to 1 over the batch under each draw of the weights. Only the sums are tested."""
        return bool((abs(np.sum(self.ordinary, axis=1) - 1) < 1e-3).all())

    @property
    def is_lone_linear(self) -> bool:
        """Whether the model is a single linear layer. If so, `linear[0]` was computed with the solution's weights.

        A step without weights, such as a normalisation, makes a row's output depend on more than its weighted sum.
        """
        if [len(values) for values in self.linear] != [len(self.initial), len(self.initial) // 2]:
            return False
        outputs = np.array(self.linear[0])
        perturbed_outputs = np.array(self.linear[1])
        return bool(abs(outputs[: len(perturbed_outputs)] - perturbed_outputs).max() < 1e-3 * np.ptp(outputs))


def judge_survey(evidence: Evidence, judge: Callable[[Evidence, Survey], Verdict]) -> Verdict:
    """Fail a model with a generic defect, or else return the verdict of `judge`.

    Unless the output's type or shape is wrong, `facts` is replaced by `form`, and `timings` by the time of `forward`.
    """
    survey = evidence.read(Survey)
    row_count = evidence.solution["rows"]
    if survey.returned:
        return failed(f"`forward` returns {survey.returned}, not a tensor.", facts={"returns_nothing": True})
    if survey.shape not in ([row_count], [row_count, 1]):
        example = f"For {row_count} rows: expected shape {evidence.solution['shape']}, got {survey.shape}."
        return failed("`forward` must return one value per row.", example=example)
    all_outputs = [survey.initial, *survey.ordinary, *survey.again, *survey.wide]
    if (
        not survey.ordinary
        or len(survey.again) != len(survey.ordinary)
        or any(len(outputs) != row_count for outputs in all_outputs)
    ):
        raise MalformedObservationError("the outputs do not have the shape that was reported")

    survey = replace(survey, twins=evidence.solution["twins"])
    with np.errstate(all="ignore"):
        verdict = _find_defect(survey) or judge(evidence, survey)
    form = [option for option, applies in {"flat": survey.is_flat, "double": survey.double}.items() if applies]
    timing_title = f"forward, {evidence.case}" if evidence.case else "forward"
    return replace(
        verdict,
        facts={"form": [*form, *verdict.facts.get("form", [])]},
        timings=(Timing(timing_title, survey.seconds, evidence.solution["seconds"]),),
    )


def logit(probability: Any) -> Any:
    """Return the log-odds of `probability`, clipped so that it is finite."""
    probability = np.clip(probability, 1e-15, 1 - 1e-15)
    return np.log(probability / (1 - probability))


def is_rescaled(theirs: Any, ours: Any, most: float = np.inf) -> bool:
    """Return True if `theirs` is a positive multiple of `ours` plus a shift. Magnitudes from `most` up are ignored.

    Also returns True if fewer than 3 distinct values of `ours` remain, since those cannot refute it.
    """
    mask = abs(theirs) < most
    if len(set(ours[mask])) < 3:
        return True
    scale, shift = np.polyfit(ours[mask], theirs[mask], 1)
    return bool(scale > 0 and abs(scale * ours + shift - theirs)[mask].max() < 2e-3 * np.ptp(theirs[mask]))


def _find_defect(survey: Survey) -> Verdict | None:
    """Return a failing verdict for non-finite outputs, constant outputs or no gradient, otherwise None."""
    if not np.isfinite(survey.initial).all():
        return failed("`forward` returns NaN or infinity for ordinary inputs.")
    if not (np.ptp([survey.initial, *survey.ordinary], axis=1) > 0).any():
        example = f"Got {survey.initial[0]:.4g} for each row."
        return failed("`forward` returns the same value whatever the input.", example=example)
    if not survey.gradient > 0 and not survey.makes_layers_anew:
        return failed("No gradient flows from `forward` to the model's parameters, so the model cannot learn.")
    return None


def _outputs_differ(first: Any, second: Any) -> bool:
    """Return True if any row of `first` and `second` differs by more than rounding error."""
    return bool((abs(first - second).max(axis=1) > 1e-4 * abs(first).max(axis=1)).any())
