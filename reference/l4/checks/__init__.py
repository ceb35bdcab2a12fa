"""Lab 4's checks. They run in the sandbox and only observe: no formula of the handout is here."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from grader.lab import Probe
from grader.lab.conventions import Words, fault_of
from grader.lab.models import for_model
from grader.lab.survey import survey

from .end_to_end import training as training
from .inputs import build_extreme_inputs, build_loss_inputs, create_sampler
from .models import BATCH_SIZE, create_model, get_feature_count, use_other_width, wrap_evaluate, wrap_loss

Observation = dict[str, Any]
OTHER_WIDTH = 123
EVALUATION_ROW_COUNT = 300


def forward(student: Any, probe: Probe) -> Observation:
    def run_at_other_width() -> None:
        with use_other_width(student, probe, OTHER_WIDTH) as model:
            model(for_model(model, torch.randn(16, OTHER_WIDTH))).reshape(16)

    extreme_range = (1e-5, 1 - 1e-5) if probe.case == "nll" else (-2, 2)
    observation = survey(create_model(student, probe), get_feature_count(probe), probe.rng, extreme_range)
    return observation | {"other_width": OTHER_WIDTH, "fault_there": fault_of(run_at_other_width)}


def loss(student: Any, probe: Probe, form: Words = (), forward_runs: bool = True) -> Observation:
    inputs = build_loss_inputs(probe)
    if forward_runs and wrap_loss(student, probe, form).reads_what_forward_kept(
        inputs[0], form, get_feature_count(probe)
    ):
        form = [*form, "real"]
    return wrap_loss(student, probe, form).try_each(
        inputs, form, build_extreme_inputs(probe), create_sampler(probe).odd_batches()
    )


def vectorised(student: Any, probe: Probe, convention: Words = ()) -> Observation:
    return {"loop": wrap_loss(student, probe, convention).loop(create_sampler(probe).balanced, convention)}


def evaluate(student: Any, probe: Probe, form: Words = (), forward_runs: bool = True) -> Observation:
    function = wrap_evaluate(student, probe, BATCH_SIZE, form, forward_runs)
    sampler = create_sampler(probe)
    model_factory = (lambda: create_model(student, probe)) if forward_runs else None
    return function.try_each(sampler.single_batches(), form, sampler.ties(), sampler.odd_batches(), model_factory)


def batches(student: Any, probe: Probe, form: Words = (), forward_runs: bool = True) -> Observation:
    batch_size, loaders = create_sampler(probe).uneven_batches()
    return wrap_evaluate(student, probe, batch_size, form, forward_runs).try_each(loaders, form) | {
        "batch_size": batch_size
    }


def speed(student: Any, probe: Probe, loss: Words = (), evaluate: Words = (), apart: bool = False) -> Observation:
    """Measure the work of `loss` and `evaluate`.

    With `apart`, each batch has its own loader, since another check deducts for an error in combining batches.
    """
    # The inputs are independent of the seed, since a worker measures the solution only once.
    sampler = create_sampler(replace(probe, rng=np.random.default_rng(0)))
    timed_batch, batch, timed_rows, rows = map(
        sampler.balanced, (BATCH_SIZE, BATCH_SIZE, EVALUATION_ROW_COUNT, EVALUATION_ROW_COUNT)
    )
    return {
        "loss": wrap_loss(student, probe, loss).cost(timed_batch, batch, loss),
        "evaluate": wrap_evaluate(student, probe, BATCH_SIZE, evaluate).cost(timed_rows, rows, evaluate, apart),
    }
