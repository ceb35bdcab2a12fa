"""Observe a function that scores the student's model on a loader, with the model's `forward` stubbed."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils.data import TensorDataset

from grader.lab.conventions import Rows, Words, as_label, as_pred, survives, try_each, with_any_labels
from grader.lab.cost import measure
from grader.lab.loaders import SlicingLoader
from grader.lab.models import TYPICAL_WEIGHT_STDS, for_model, redraw
from grader.lab.probe import number
from grader.lab.real_model import RealModel
from grader.lab.tracing import replaced


class Evaluation:
    """Calls `function(loader, model)` with `forward` replaced by a stub that predicts each row's first feature.

    The stub is patched onto the model's class, and only during the call, so the model may be copied or saved. `real`
    builds the model for a function that bypasses the stub.
    """

    def __init__(
        self, function: Any, model: Any, width: int, batch_size: int, real: Callable[[], RealModel] | None = None
    ) -> None:
        self._function = function
        self._model = model
        self._width = width
        self._batch_size = batch_size
        self._get_real_model = cache(real) if real else None
        self._training_modes: list[bool] = []  # each layer's `training` flag when the stub was called
        self._real_predictions: list[float] | None = None  # from `forward`, in the latest call without the stub

    def try_each(
        self,
        inputs: Sequence[Rows],
        form: Words = (),
        ties: Rows | None = None,
        odd: Sequence[Rows] = (),
        build: Callable[[], Any] | None = None,
    ) -> dict[str, Any]:
        """Observe `inputs` with predictions in `form` and in the default form, with every label convention.

        Falls back to real predictions if no convention works or the function bypasses the stub. Behaviour on `ties` and
        `odd` only produces notes. `build` returns a new model, to test whether training mode changes its outputs.
        """

        def observe_extras(convention: Words) -> dict[str, Any]:
            extras: dict[str, Any] = {}
            if ties and "real" not in convention:
                with suppress(Exception, SystemExit):
                    extras["ties"] = self.observe(ties, convention)["value"]
            if build and "real" not in convention:
                with suppress(Exception, SystemExit):
                    extras["modes"] = self._predict_in_both_modes(build)
            return extras | {"sturdy": survives(self.observe, odd, convention)}

        observation = try_each(with_any_labels(form, ()), inputs, self.observe, observe_extras)
        valid_conventions = [entry["convention"] for entry in observation["tries"] if "results" in entry]
        if self._get_real_model and (not valid_conventions or self._bypasses_stub(inputs[0], valid_conventions[0])):
            observation["tries"] += try_each(with_any_labels([*form, "real"]), inputs, self.observe, observe_extras)[
                "tries"
            ]
        return observation

    def observe(self, rows: Rows, convention: Words) -> dict[str, Any]:
        """Return the function's `value` on `rows`, and the model's predictions as `real` under that convention."""
        value = number(self.calling(rows, convention)())
        return {"value": value, "real": self._real_predictions} if "real" in convention else {"value": value}

    def calling(self, rows: Rows, convention: Words) -> Callable[[], object]:
        """Return a prepared call of the function on `rows`. The model is set to training mode, as in a training loop.

        Also resets the state that describes the latest call: `_loader`, `_training_modes` and any `_real_predictions`.
        """
        if self._get_real_model and "real" in convention:
            model = self._get_real_model().model
            data = self._get_real_model().features(rows)
            self._real_predictions = self._get_real_model().predict(data, self._batch_size).tolist()
        else:
            model = self._model
            data = for_model(model, torch.randn(len(rows.pred), self._width))
            data[:, 0] = torch.from_numpy(rows.pred)
        loader = self._loader = SlicingLoader(TensorDataset(data, as_label(rows.label, convention)), self._batch_size)
        model.train()
        self._training_modes = []
        zero = torch.zeros((), requires_grad=True)  # outside `no_grad`, real predictions need `detach` too

        def stub_forward(module: Any, *args: Any, **kwargs: Any) -> Tensor:
            self._training_modes = self._training_modes or [layer.training for layer in module.modules()]
            features = next(iter((*args, *kwargs.values())))
            return as_pred(features[..., :1] + zero, convention)

        patches = {} if "real" in convention else {"forward": stub_forward}

        def call() -> object:
            with replaced(type(model), **patches):
                return self._function(loader, model)

        return call

    def cost(self, timed: Rows, counted: Rows, convention: Words, apart: bool = False) -> dict[str, Any]:
        """Measure cost as `Loss.cost` does. With `apart`, each batch has its own loader and its own result."""
        size = self._batch_size if apart else len(counted.pred)
        loaders: list[SlicingLoader] = []  # of the latest measurement

        def prepare(rows: Rows) -> Callable[[], object]:
            calls = []
            loaders.clear()
            for batch in rows.batches(size):
                calls.append((self.calling(batch, convention), self._real_predictions))
                loaders.append(self._loader)
            return lambda: [{"value": number(call()), "real": predicted} for call, predicted in calls]

        measurement = measure(lambda: prepare(timed), lambda: prepare(counted))
        measurement["work"] += sum(loader.work_saved for loader in loaders)
        measurement["results"] = measurement.pop("result")
        return measurement | {"input": counted, "batch_size": self._batch_size}

    def _predict_in_both_modes(self, build: Callable[[], Any]) -> list[Tensor]:
        """Return a new model's outputs in eval mode and in the latest call's modes, or [] if those were all eval."""
        if not any(self._training_modes):
            return []
        model = build()
        redraw(model, TYPICAL_WEIGHT_STDS[0])
        data = for_model(model, torch.randn(24, self._width))
        outputs = []
        for modes in [False] * len(self._training_modes), self._training_modes:
            for layer, mode in zip(model.modules(), modes, strict=True):
                layer.training = mode
            with torch.random.fork_rng(devices=[]):  # randomness in both modes is a bug in `forward` instead
                outputs.append(model(data.clone()).detach().reshape(-1))
        return outputs

    def _bypasses_stub(self, rows: Rows, convention: Words) -> bool:
        """Run the function on `rows`, and return True if it uses the parameters directly or never calls the stub."""
        call = self.calling(rows, convention)
        with suppress(Exception, SystemExit), _ParameterUseDetector() as detector:
            call()
        return detector.has_used_parameter or not self._training_modes


class _ParameterUseDetector(TorchFunctionMode):
    """Detects whether any torch operation computes a tensor from a parameter."""

    has_used_parameter = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        self.has_used_parameter |= isinstance(result, Tensor) and any(
            isinstance(argument, torch.nn.Parameter) for argument in args
        )
        return result
