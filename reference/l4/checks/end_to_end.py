"""Observes "End-to-End working": the submitted program, with its `__main__` block and its own `train`."""

import random
import sys
from collections.abc import Iterator
from contextlib import chdir, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from time import process_time
from typing import Any

import numpy as np
import torch
from torch.utils.data import TensorDataset

from grader.lab import Probe, number, predict, train
from grader.lab.conventions import Words, as_label, with_any_labels
from grader.lab.loaders import SlicingLoader
from grader.lab.main_block import ProgramRun, run_program
from grader.lab.models import for_model
from grader.lab.tracing import silence

from . import trainer
from .early_stopping import compute_ordered_fraction
from .models import BATCH_SIZE, RECIPE, create_model
from .monitor import LEARNED_THRESHOLD, TrainingMonitor, TrainingRecord

Observation = dict[str, Any]
MODEL_TYPES = "nll", "svm", "ranking"
PROGRAM_CPU_SECONDS = 24  # for all runs of the program together; 100 epochs of three models take about a third
CONTROL_CPU_SECONDS = 4  # for each control model
CONTROL_RECIPE = replace(RECIPE, epochs=10, work_for_steps=1)
MIN_CONTROL_LEAD = 0.15  # in the fraction of pairs in order, so that chance cannot explain it
MIN_STEP_COUNT = 10  # fewer steps are a test of the model, and no attempt to train it

_observations: dict[Any, Observation] = {}
"""By the student's module. The three `training` checks share one run."""


@dataclass(frozen=True)
class Attempt:
    run: ProgramRun
    monitor: TrainingMonitor

    @property
    def trained_records(self) -> list[TrainingRecord]:
        return [record for record in self.monitor.records if record.step_count >= MIN_STEP_COUNT]

    @property
    def has_learned(self) -> bool:
        return any(record.best_score >= LEARNED_THRESHOLD for record in self.monitor.records)

    @property
    def crash(self) -> Any:
        """The first fatal failure. One outside the block is ignored if there is a block, or the program learns."""
        for failure in self.run.failures:
            if failure.is_in_main_block or not (self.has_learned or self.run.has_main_block):
                return failure
        return None


def training(student: Any, probe: Probe, **plan: Any) -> Observation:
    """Observe the lab's own training loop, and add the outcome of the student's program as `program`."""
    started = process_time()
    observation = trainer.training(student, probe, **plan)
    if student not in _observations:
        if process_time() - started > probe.cpu - PROGRAM_CPU_SECONDS - 2 * CONTROL_CPU_SECONDS:
            return observation | {"program": {"outcome": "unfinished"}}
        with silence(), _restore_state():
            _observations[student] = _observe_program(student, probe)
    return observation | {"program": _observations[student]}


def _observe_program(student: Any, probe: Probe) -> Observation:
    """Return the fields of the judge's `ProgramOutcome`."""
    deadline = process_time() + PROGRAM_CPU_SECONDS
    attempt = _run_attempt(student, probe, deadline, may_shorten=True)
    if attempt.crash and attempt.monitor.has_shortened_a_loop:  # the code after the loop may depend on every epoch
        attempt = _run_attempt(student, probe, deadline, may_shorten=False)
    if attempt.crash and not attempt.trained_records:
        with _pad_dataset(probe):
            padded = _run_attempt(student, probe, deadline, may_shorten=False)
        attempt = attempt if padded.crash else padded
    return _classify_attempt(student, probe, attempt) | {"served_paths": attempt.run.served_paths[:1]}


def _run_attempt(student: Any, probe: Probe, deadline: float, may_shorten: bool) -> Attempt:
    """Run the student's program with fixed seeds, until the CPU time `deadline` but for at least one second.

    With `may_shorten`, epoch loops end once the model has learned.
    """
    random.seed(0)
    np.random.mtrand.seed(0)
    torch.default_generator.manual_seed(0)
    monitor = TrainingMonitor(probe)
    with monitor.watch():
        cpu_seconds = max(1, deadline - process_time())
        run = run_program(student, cpu_seconds, monitor.shorten_loop if may_shorten else None)
    return Attempt(run, monitor)


def _classify_attempt(student: Any, probe: Probe, attempt: Attempt) -> Observation:
    """Return the `outcome` of `attempt`, with its error or scores where the judge needs them."""
    run = attempt.run
    records = attempt.monitor.records
    crash = attempt.crash
    if any(record.has_label_among_features() for record in records):
        return {"outcome": "label_leak"}
    if not (run.has_main_block or attempt.trained_records or ".csv" in run.source):
        return {"outcome": "no_program"}
    if crash and crash.needs_authors_machine:
        return {"outcome": "learned"} if attempt.has_learned else {"outcome": "not_runnable", "fault": crash.fault}
    if crash:
        if records and _run_control(student, probe, records[-1]) is None:
            return {"outcome": "fault_in_model"}
        return {"outcome": "crashed", "fault": crash.fault}
    if run.timed_out and not attempt.has_learned:
        return {"outcome": "unfinished"}
    if not attempt.trained_records and not (run.has_main_block and records and ".csv" in run.source):
        return {"outcome": "no_program"}
    return _find_untrained_type(student, probe, [] if run.timed_out else attempt.trained_records or records)


def _find_untrained_type(student: Any, probe: Probe, records: list[TrainingRecord]) -> Observation:
    """Compare the best model of each type with one that the lab's own loop trains."""
    best_by_type = {str(record.model_type): record for record in sorted(records, key=lambda record: record.best_score)}
    for record in best_by_type.values():
        if record.best_score < LEARNED_THRESHOLD and (control := _run_control(student, probe, record)) is not None:
            score = max(record.best_score, 0.5)
            if score < (0.5 + control) / 2 and control - score >= MIN_CONTROL_LEAD:
                return {
                    "outcome": "not_learned",
                    "scores": [record.best_score, control],
                    "is_trained": bool(record.step_count),
                }
    return {"outcome": "learned"}


def _run_control(student: Any, probe: Probe, record: TrainingRecord) -> float | None:
    """Train and evaluate a model like that of `record` in the lab's loop, and return its score.

    Return None if that fails too. The fault is then in the model or in `evaluate`, which other checks mark.
    """
    conventions = with_any_labels(()) if record.label_convention is None else [record.label_convention]
    scores = []
    for model_type in [record.model_type] if record.model_type in MODEL_TYPES else MODEL_TYPES:
        typed_probe = replace(probe, case=model_type, cpu=CONTROL_CPU_SECONDS)
        attempts = (_train_control(student, typed_probe, convention) for convention in conventions)
        if (score := next((score for score in attempts if score is not None), None)) is None:
            return None
        scores.append(score)
    return min(scores)


def _train_control(student: Any, probe: Probe, convention: Words) -> float | None:
    """Train a new model with labels in `convention`. Return its validation score, or None if it fails or diverges."""
    with suppress(Exception, SystemExit):
        torch.set_grad_enabled(True)
        model = create_model(student, probe)
        rows, validation_rows = (for_model(model, probe.data[name]) for name in ("train", "validation"))
        labels, validation_labels = (
            as_label(probe.data[f"{name}_labels"], convention) for name in ("train", "validation")
        )
        result = train(model, lambda x, y: model.loss(model(x), y), rows, labels, CONTROL_RECIPE, probe)
        number(student.evaluate(SlicingLoader(TensorDataset(validation_rows, validation_labels), BATCH_SIZE), model))
        scores = predict(model, validation_rows).reshape(-1).double().numpy()
        if not result["diverged"]:
            return compute_ordered_fraction(scores, probe.data["validation_labels"])
    return None


@contextmanager
def _pad_dataset(probe: Probe) -> Iterator[None]:
    """Return a context in which dataset.csv has as many rows as the whole table, for code that assumes so."""
    path = Path("dataset.csv")
    if not path.is_file():
        yield
        return
    original = path.read_text()
    _, *rows = original.splitlines()
    repeated = [f"{len(rows) + index},{row.partition(',')[2]}\n" for index, row in enumerate(rows)]
    path.write_text(original + "".join(repeated[: len(probe.data["held_out"])]))
    try:
        yield
    finally:
        path.write_text(original)


@contextmanager
def _restore_state() -> Iterator[None]:
    """Return a context after which the program's figures are closed, and the working directory is as before."""
    with chdir(Path.cwd()):
        yield
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")
