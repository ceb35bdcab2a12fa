"""Generates the predictions and labels that are passed to `loss`."""

import numpy as np

from grader.lab import Probe
from grader.lab.conventions import Rows
from grader.lab.draws import Draws, relabelled


def create_sampler(probe: Probe) -> Draws:
    """Return the input sampler for the model type `probe.case`."""
    return Draws(probe.rng, probabilities=probe.case == "nll")


def build_loss_inputs(probe: Probe) -> list[Rows]:
    """Return the ordinary inputs of the `loss` check for `probe.case`."""
    sampler = create_sampler(probe)
    inputs = [
        sampler.at([0.5, -0.25, 0.25, -0.75, 0.75], [1, 1, 0, 0, 0]),
        sampler.random(19, 16),
        sampler.random(128, 9),
    ]
    if probe.case == "ranking":  # close scores show a small margin
        close_rows = sampler.random(11, 5)
        inputs.append(Rows((close_rows.pred / 20).round(4), close_rows.label))
    base_rows = sampler.noisy((12, 3))
    inputs += [base_rows, relabelled(base_rows)]
    if probe.case == "nll":  # from 0.14 to 0.86, an epsilon that is allowed is within the tolerance of a comparison
        inputs = [Rows((0.5 + 0.75 * (rows.pred - 0.5)).round(4), rows.label) for rows in inputs]
    return inputs


def build_extreme_inputs(probe: Probe) -> list[Rows]:
    """Return inputs that reveal an epsilon, a clamp or a cap: each class strongly misclassified, then a sweep."""
    is_nll = probe.case == "nll"
    low, high = (2**-17, 1 - 2**-17) if is_nll else (-200.0, 200.0)
    labels = np.array([1, 1, 0, 0])
    misclassified = [[low] * 4, [high] * 4] if probe.case != "ranking" else [[low, low, high, high]]
    sweep = np.array([0.002, 0.01, 0.05, 0.95, 0.99, 0.998] if is_nll else [-60.0, -15, -6, 5, 12, 50])
    sweep_rows = Rows(np.concatenate([sweep, sweep if is_nll else sweep + 2]), np.repeat([1, 0], len(sweep)))
    return [*(Rows(np.array(pred), labels) for pred in misclassified), sweep_rows]
