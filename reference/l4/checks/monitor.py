"""Watches the student's own program train its models, without changing what it computes."""

import functools
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import DataLoader

from grader.lab import Probe
from grader.lab.models import for_model
from grader.lab.tracing import replaced

from .early_stopping import compute_ordered_fraction

LEARNED_THRESHOLD = 0.8  # a fraction of pairs in order
SAMPLED_ROW_COUNT = 256
LEAK_CORRELATION = 0.99


@dataclass
class TrainingRecord:
    """What the program did with one model."""

    model: Any
    model_type: Any
    step_count: int = 0
    best_score: float = 0  # the fraction of pairs in order, on rows that it was not trained on
    label_convention: list[str] | None = None  # of the labels that `loss` was given
    latest_inputs: Tensor | None = None
    latest_pairs: tuple[Tensor, Tensor] | None = None  # predictions and labels
    sampled_rows: list[NDArray[Any]] = field(default_factory=list)  # batches of inputs, with the labels last

    def has_label_among_features(self) -> bool:
        if not self.sampled_rows:
            return False
        rows = np.concatenate(self.sampled_rows)
        with np.errstate(all="ignore"):
            correlations = np.corrcoef(rows, rowvar=False)[-1, :-1]
        return len(rows) >= SAMPLED_ROW_COUNT and bool((np.abs(correlations) > LEAK_CORRELATION).any())


class TrainingMonitor:
    """Records the training steps and best score of each `ModelClass` instance that a program creates."""

    def __init__(self, probe: Probe) -> None:
        self.records: list[TrainingRecord] = []
        self.has_shortened_a_loop = False
        self._rows = probe.data["validation"]
        self._labels = probe.data["validation_labels"]
        self._datasets: list[Any] = []  # of the program's loaders
        self._current: TrainingRecord | None = None
        self._is_scoring = False

    @contextmanager
    def watch(self) -> Iterator[None]:
        """Return a context in which each new `ModelClass` gets a record."""
        init_module = torch.nn.Module.__init__
        init_loader = DataLoader.__init__
        patched_classes: set[type] = set()

        def init_and_record(model: Any, *args: Any, **kwargs: Any) -> None:
            init_module(model, *args, **kwargs)
            if type(model).__name__ == "ModelClass":
                self.records.append(TrainingRecord(model, None))
                if type(model) not in patched_classes:
                    patched_classes.add(type(model))
                    self._patch_class(type(model), patches)

        def init_and_record_dataset(loader: Any, dataset: Any, *args: Any, **kwargs: Any) -> None:
            init_loader(loader, dataset, *args, **kwargs)
            self._datasets.append(dataset)

        with ExitStack() as patches:
            patches.enter_context(replaced(torch.nn.Module, __init__=init_and_record))
            patches.enter_context(replaced(DataLoader, __init__=init_and_record_dataset))
            yield
        for record in self.records:
            record.model_type = record.model_type or _read_model_type(record.model)
        self._score_current_model()

    def shorten_loop(self, iterable: Iterable[Any]) -> Iterable[Any]:
        """Return `iterable`. If it counts epochs, it ends once the current model reaches LEARNED_THRESHOLD."""
        is_range = isinstance(getattr(iterable, "iterable", iterable), range)  # tqdm wraps one
        return self._iterate_until_learned(iterable) if is_range and self.records and not self._is_scoring else iterable

    def _iterate_until_learned(self, iterable: Iterable[Any]) -> Iterator[Any]:
        model_count = len(self.records)
        for item in iterable:
            steps_before = self._count_steps()
            yield item
            if self._count_steps() > steps_before + 1 and self._current and len(self.records) == model_count:
                self._score_current_model()
                if self._current.best_score >= LEARNED_THRESHOLD:
                    self.has_shortened_a_loop = True
                    return

    def _count_steps(self) -> int:
        return sum(record.step_count for record in self.records)

    def _patch_class(self, model_class: Any, patches: ExitStack) -> None:
        for name, record_call in ("forward", self._record_forward), ("loss", self._record_loss):
            if callable(method := getattr(model_class, name, None)):
                patches.enter_context(replaced(model_class, **{name: self._wrap_method(method, record_call)}))

    def _wrap_method(self, method: Any, record_call: Callable[..., None]) -> Callable[..., Any]:
        @functools.wraps(method)
        def record_and_call(model: Any, *args: Any, **kwargs: Any) -> Any:
            record = next((record for record in reversed(self.records) if record.model is model), None)
            if record and not self._is_scoring:
                record_call(record, *args, *kwargs.values())
            return method(model, *args, **kwargs)

        return record_and_call

    def _record_forward(self, record: TrainingRecord, inputs: Any = None, *_: object) -> None:
        if not (torch.is_grad_enabled() and isinstance(inputs, Tensor)):
            return
        if record is not self._current:
            self._score_current_model()
            self._current = record
        record.model_type = record.model_type or _read_model_type(record.model)
        record.step_count += 1
        record.latest_inputs = inputs

    def _record_loss(self, record: TrainingRecord, pred: Any = None, label: Any = None, *_: object) -> None:
        if not (isinstance(pred, Tensor) and isinstance(label, Tensor)):
            return
        record.label_convention = ["column"] * (label.ndim == 2) + ["float"] * label.is_floating_point()
        record.latest_pairs = pred.detach().clone(), label.detach().clone()  # `loss` may change them in place
        inputs = record.latest_inputs
        if inputs is not None and inputs.ndim == 2 and sum(map(len, record.sampled_rows)) < SAMPLED_ROW_COUNT:
            with suppress(RuntimeError):  # the shapes do not fit
                rows = torch.cat([inputs.detach().double(), label.detach().double().reshape(-1, 1)], dim=1)
                record.sampled_rows.append(rows.numpy())

    def _score_current_model(self) -> None:
        """Score it on the lab's validation rows and, since the program may transform the features, on its own."""
        if (record := self._current) is None:
            return
        modes = [(layer, layer.training) for layer in record.model.modules()]
        self._is_scoring = True
        with torch.no_grad(), torch.random.fork_rng(devices=[]):
            record.model.eval()
            for score in self._score_on_lab_rows, self._score_on_own_rows:
                if record.best_score < LEARNED_THRESHOLD:
                    with suppress(Exception):  # the model may take another number of features
                        record.best_score = max(record.best_score, score(record))
        self._is_scoring = False
        for layer, mode in modes:
            layer.training = mode

    def _score_on_lab_rows(self, record: TrainingRecord) -> float:
        return _compute_score(record.model(for_model(record.model, self._rows)), self._labels)

    def _score_on_own_rows(self, record: TrainingRecord) -> float:
        """Use the smallest of the program's data sets. If it has only one, the latest batch is all that there is."""
        datasets = sorted(self._datasets, key=len)
        if datasets and len(datasets[0]) < len(datasets[-1]):
            inputs, labels = torch.utils.data.default_collate([datasets[0][row] for row in range(len(datasets[0]))])
            return _compute_score(record.model(inputs), labels)
        if record.latest_pairs is None or self._has_untransformed_inputs(record):
            return 0
        return _compute_score(*record.latest_pairs)

    def _has_untransformed_inputs(self, record: TrainingRecord) -> bool:
        """Return whether the model is trained on the data set's rows as they are. The lab's rows then decide."""
        if (
            not record.sampled_rows
            or (rows := np.concatenate(record.sampled_rows)[:, :-1]).shape[1:] != self._rows.shape[1:]
        ):
            return False
        return bool((np.abs(rows[:, None, :4] - self._rows[:, :4]).max(axis=2) < 1e-4).any())


def _compute_score(outputs: Tensor, labels: Any) -> float:
    labels = np.asarray(labels).reshape(-1)
    scores = outputs.reshape(len(labels), -1)[:, -1].double().numpy()
    return compute_ordered_fraction(scores, (labels == labels.max()).astype(int))


def _read_model_type(model: Any) -> Any:
    return getattr(getattr(model, "args", None), "model_type", None) or getattr(model, "model_type", None)
