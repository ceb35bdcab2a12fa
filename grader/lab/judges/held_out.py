"""Judge a trained model on held-out rows, against the majority-class baseline and the solution."""

from typing import Any

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from grader.errors import InputError
from grader.judging.marks import Curve, Timing
from grader.judging.verdict import Verdict


class Trained(Struct):
    """What `train` returned, with the predictions that the check added."""

    predictions: list[float]
    epochs: int  # the requested number
    losses: list[float]  # one for each completed epoch
    scores: list[tuple[int, float]]  # (epoch, score)
    diverged: bool
    seconds: float
    stopped_early: bool = False  # by `should_stop`, and not by a limit
    score_changed_parameters: bool = False
    score_disabled_gradients: bool = False


def guessing(labels: Any) -> float:
    """Return the accuracy of always predicting the most frequent class in `labels`."""
    return float(np.unique(labels, return_counts=True)[1].max() / len(labels))


def halfway(chance: float, solution: float, least_gap: float = 0.05) -> float:
    """Return the midpoint of `chance` and `solution`. Raises InputError unless `solution >= chance + least_gap`."""
    if not solution >= chance + least_gap:
        raise InputError(f"On this data set the solution scores {solution:.2f}, and guessing {chance:.2f}.")
    return (chance + solution) / 2


def with_curves(verdict: Verdict, seen: Trained, solution: Trained, case: str = "") -> Verdict:
    """Return `verdict` with its curves and timings replaced by those that a report shows beside the solution's.

    After an early stop, the solution's curves and time cover the same number of epochs as the student's.
    """
    suffix = f", {case}" if case else ""
    title_suffix = suffix
    epoch_count = solution.epochs
    solution_seconds = solution.seconds
    if seen.stopped_early and 0 < len(seen.losses) < len(solution.losses):
        epoch_count = len(seen.losses)
        title_suffix += f" (learned by epoch {epoch_count})"
        solution_seconds *= epoch_count / len(solution.losses)
    curves = [Curve(f"Training loss{title_suffix}", seen.losses[:epoch_count], solution.losses[:epoch_count])]
    if solution.scores:
        actual = _interpolate_scores(seen.scores, solution.epochs)[:epoch_count]
        expected = _interpolate_scores(solution.scores, solution.epochs)[:epoch_count]
        curves.append(Curve(f"Validation score{title_suffix}", actual, expected))
    timing = Timing(f"training{suffix}", seen.seconds, solution_seconds)
    return replace(verdict, curves=tuple(curves), timings=(timing,))


def _interpolate_scores(scores: list[tuple[int, float]], epoch_count: int) -> list[float]:
    """Return a linearly interpolated score for each epoch, up to the last in `scores`."""
    valid_scores = sorted((epoch, value) for epoch, value in scores if 1 <= epoch <= epoch_count)
    if not valid_scores:
        return []
    scored_epochs, values = zip(*valid_scores, strict=True)
    return [float(value) for value in np.interp(range(1, scored_epochs[-1] + 1), scored_epochs, values)]
