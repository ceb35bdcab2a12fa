"""A training loop with Adam, without the data loading and overhead that dominate a stock loop's time."""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from time import process_time
from typing import Any

import numpy as np
import torch
from torch import Tensor

from grader.lab.adam import Adam, MissingGradientError
from grader.lab.checkpoint import Checkpoint
from grader.lab.probe import Probe, number
from grader.lab.tracing import count_work, silence
from grader.runtime.exceptions import Unusable

_MIN_BATCH_SIZE = 16  # a smaller batch may have one class or one row, on which correct code may crash
_STEP_TO_LOSS_WORK_RATIO = 3  # a whole step also includes the backward pass and the update
_DEADLINE_CPU_FRACTION = 0.7  # of the CPU limit; this bounds work that `count_work` cannot measure


class GradientsDisabledError(RuntimeError):
    """`score` froze the parameters or disabled gradients, so the next step could not run."""


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """Training settings. Slow code runs fewer epochs, to stay within `work_for_steps` seconds of counted work."""

    epochs: int
    batch_size: int
    rate: float
    decay: float = 0
    work_for_steps: float = 10
    time_for_scores: float = 2  # CPU seconds, after which scoring stops


def train(
    model: Any,
    batch_loss: Callable[[Tensor, Tensor], Any],
    data: Tensor,
    labels: Tensor,
    recipe: Recipe,
    probe: Probe,
    score: Callable[[], object] | None = None,
    should_stop: Callable[[int], bool] | None = None,
) -> dict[str, Any]:
    """Train `model` in place, calling `score` after epochs 1, 2, 4, 8 and so on, and the last. Return the history.

    Training ends early after an epoch for which `should_stop(epoch)` is true, or at the work or CPU time limit.
    At NaN, the last finite epoch is restored. Rows that `without_short_batch` drops are never used.
    Raises GradientsDisabledError if a step fails because of what `score` did.
    """
    start_time = process_time()
    deadline = start_time + _DEADLINE_CPU_FRACTION * probe.cpu
    batch_size = recipe.batch_size
    epoch_limit = recipe.epochs
    data = without_short_batch(data, batch_size)
    labels = without_short_batch(labels, batch_size)
    epoch_batches = _iter_epochs(data, labels, batch_size, probe.rng)
    optimizer = Adam(model, recipe.rate, recipe.decay)
    scorer = _Scorer(model, score, recipe.time_for_scores)
    checkpoint = Checkpoint(model)
    initial_non_finite_count = checkpoint.count_non_finite()  # a buffer may be a mask of infinities
    diverged = stopped_early = False
    losses: list[float] = []
    with ExitStack() as after_first_epoch:
        while len(losses) < epoch_limit and not stopped_early and process_time() < deadline:
            model.train()
            try:
                epoch_loss = sum([optimizer.step(batch_loss(x, y)) for x, y in next(epoch_batches)])
            except MissingGradientError:
                if scorer.has_disabled_gradients():
                    raise GradientsDisabledError("the scoring function disables the model's gradients") from None
                raise
            epoch_checkpoint = Checkpoint(model)
            if not math.isfinite(epoch_loss) or epoch_checkpoint.count_non_finite() > initial_non_finite_count:
                checkpoint.restore()
                diverged = True
                break
            checkpoint = epoch_checkpoint
            losses.append(epoch_loss)
            epoch = len(losses)
            if should_stop and epoch < epoch_limit:
                with _preserve_state(checkpoint):
                    stopped_early = should_stop(epoch)
            if stopped_early or epoch == epoch_limit or epoch.bit_count() == 1:
                scorer.record_score(epoch, checkpoint)
            if epoch == 1:
                after_first_epoch.enter_context(silence())
                model.train()
                batch_work_budget = recipe.work_for_steps / _STEP_TO_LOSS_WORK_RATIO / math.ceil(len(data) / batch_size)
                max_epochs = _count_calls_within_budget(
                    lambda: batch_loss(data[:batch_size].clone(), labels[:batch_size].clone()), batch_work_budget
                )
                epoch_limit = min(epoch_limit, max_epochs)
    return {
        "epochs": recipe.epochs,
        "losses": losses,
        "scores": scorer.scores,
        "diverged": diverged,
        "seconds": process_time() - start_time,
        "stopped_early": stopped_early,
        "score_changed_parameters": scorer.changed_parameters,
        "score_disabled_gradients": scorer.has_disabled_gradients(),
    }


def without_short_batch(rows: Tensor, batch_size: int) -> Tensor:
    """Return `rows` without a final batch of fewer than _MIN_BATCH_SIZE rows, unless that is the only batch."""
    remainder = len(rows) % batch_size
    return rows[: len(rows) - remainder] if remainder < _MIN_BATCH_SIZE and len(rows) > batch_size else rows


class _Scorer:
    """Calls `score` until it has used `cpu_seconds`, and records its results and its side effects on `model`."""

    def __init__(self, model: Any, score: Callable[[], object] | None, cpu_seconds: float) -> None:
        self.scores: list[tuple[int, float]] = []
        self.changed_parameters = False
        self._model = model
        self._score = score
        self._remaining_seconds = cpu_seconds
        self._frozen_parameters: list[Tensor] = []
        self._disabled_grad_mode = False

    def record_score(self, epoch: int, checkpoint: Checkpoint) -> None:
        """Append the result of `score` to `scores` if it is a number other than NaN. Does nothing once time is used up.

        Restores `checkpoint` and clears gradients: CPU time decides how often it runs, so it must not change weights.
        """
        if self._score is None or self._remaining_seconds <= 0:
            return
        start_time = process_time()
        trainable = [parameter for parameter in self._model.parameters() if parameter.requires_grad]
        with _preserve_state(checkpoint):
            with suppress(Unusable):
                if not math.isnan(value := number(self._score())):
                    self.scores.append((epoch, value))
            self.changed_parameters |= checkpoint.have_parameters_changed()
        for parameter in trainable:
            parameter.grad = None  # as `zero_grad` does at the start of a stock step
        self._frozen_parameters += [parameter for parameter in trainable if not parameter.requires_grad]
        self._disabled_grad_mode |= not torch.is_grad_enabled()
        self._remaining_seconds -= process_time() - start_time

    def has_disabled_gradients(self) -> bool:
        """Return True if `score` froze a parameter or disabled grad mode, and `model.train()` does not revert that.

        If `score` did either, this calls `model.train()` to find out.
        """
        if not (self._frozen_parameters or self._disabled_grad_mode):
            return False
        self._model.train()  # an override may enable them again
        if self._disabled_grad_mode and not torch.is_grad_enabled():
            return True
        return not all(parameter.requires_grad for parameter in self._frozen_parameters)


@contextmanager
def _preserve_state(checkpoint: Checkpoint) -> Iterator[None]:
    """Restore `checkpoint` and torch's generator after the block, unless it raises an exception."""
    random_state = torch.get_rng_state()
    yield
    torch.set_rng_state(random_state)
    checkpoint.restore()


def _count_calls_within_budget(run: Callable[[], object], budget_seconds: float) -> int:
    """Return how many calls of `run` fit in `budget_seconds` of counted work.

    If fewer than 10 fit, return 2, because counting such a call to the end would be slow.
    """
    work = count_work(run, budget_seconds / 10)[1]
    return max(2, int(budget_seconds / max(work, 1e-6)))


def _iter_epochs(
    data: Tensor, labels: Tensor, batch_size: int, rng: np.random.Generator
) -> Iterator[list[tuple[Tensor, Tensor]]]:
    """Yield each epoch's shuffled batches. They are views of buffers that are overwritten for every epoch."""
    sources = data.numpy(), labels.numpy()
    x, y = buffers = [np.empty_like(source) for source in sources]
    starts = range(0, len(data), batch_size)
    batches = [
        (torch.from_numpy(x[start : start + batch_size]), torch.from_numpy(y[start : start + batch_size]))
        for start in starts
    ]
    while True:
        order = rng.permutation(len(data))
        for source, buffer in zip(sources, buffers, strict=True):
            source.take(order, 0, buffer, "clip")
        yield batches
