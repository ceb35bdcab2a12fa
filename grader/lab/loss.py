"""Observe a loss that takes one prediction and one label per row."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

from grader.lab.conventions import Rows, Words, as_label, as_pred, survives, try_each, with_any_labels
from grader.lab.cost import measure
from grader.lab.models import for_model
from grader.lab.probe import gradient, number
from grader.lab.real_model import RealModel
from grader.lab.tracing import find_loop


class Loss:
    """Calls `owner.<name>(pred, label)`, where `owner` is the student's module or model.

    If it is a RealModel, the loss is its model's, and the predictions come from that model's `forward`.
    """

    def __init__(self, owner: Any, name: str) -> None:
        self._real_model = owner if isinstance(owner, RealModel) else None
        self._owner = self._real_model.model if self._real_model else owner
        self._name = name
        self._real_predictions: list[float] | None = None  # from `forward`, in the latest call

    def try_each(
        self, inputs: Sequence[Rows], form: Words = (), extremes: Sequence[Rows] = (), odd: Sequence[Rows] = ()
    ) -> dict[str, Any]:
        """Observe `inputs` with predictions in `form` and in the default form, with every label convention.

        `extremes` are inputs that reveal a clamp or an epsilon. A failure on `odd` only produces a note.
        """

        def observe_extras(convention: Words) -> dict[str, Any]:
            return {
                "sturdy": survives(self.observe, odd, convention),
                "detached_on_odd": any(self._returns_detached(rows, convention) for rows in odd),
                "weighted": self._depends_on_weights(inputs[0], convention),
                "extremes": [self.observe(extreme_rows, convention) for extreme_rows in extremes],
            }

        conventions = with_any_labels(form) if self._real_model else with_any_labels(form, ())
        return try_each(conventions, inputs, self.observe, observe_extras) | {"extremes": extremes}

    def calling(self, rows: Rows, convention: Words) -> Callable[[], object]:
        """Return a call of the loss on `rows`, with its arguments already built in `convention`.

        Stores the gradient's leaf tensor in `_leaf`. With a RealModel, also runs `forward` now, in eval mode.
        """
        if self._real_model:
            self._leaf = self._real_model.features(rows).requires_grad_()
            pred = self._owner.eval()(self._leaf.clone())
            self._real_predictions = pred.reshape(-1).tolist()
            self._prediction_gradients = _compute_feature_gradients(pred, self._leaf)
        else:
            self._leaf = torch.tensor(rows.pred[:, None], dtype=torch.float32, requires_grad=True)
            pred = as_pred(self._leaf, convention)
        label = as_label(rows.label, convention)
        return lambda: getattr(self._owner, self._name)(pred, label)

    def observe(self, rows: Rows, convention: Words) -> dict[str, Any]:
        """Return the `value` and its `gradient` with respect to the predictions. A RealModel adds them as `real`."""
        result = self.calling(rows, convention)()
        value = number(result)
        leaf_gradient = gradient(result, self._leaf)
        if not self._real_model:
            return {"value": value, "gradient": leaf_gradient}
        if leaf_gradient is None:
            return {"value": value, "real": self._real_predictions}
        # The loss may bypass `pred`, so its gradient is recovered from the features by inverting the chain rule.
        # That is impossible for a row whose prediction has a zero gradient.
        dot_products = (_compute_feature_gradients(result, self._leaf) * self._prediction_gradients).sum(1)
        squared_norms = self._prediction_gradients.square().sum(1)
        pred_gradient = [
            float(dot_product / squared_norm) if squared_norm else None
            for dot_product, squared_norm in zip(dot_products, squared_norms, strict=True)
        ]
        return {"value": value, "gradient": pred_gradient, "real": self._real_predictions}

    def loop(self, draw: Callable[[int], Rows], convention: Words) -> dict[str, Any] | None:
        """Return the location of the line that loops over rows, or None. `draw(size)` returns a batch."""

        def prepare(size: int) -> Callable[[], object]:
            call = self.calling(draw(size), convention)
            # The graph of a real prediction includes the loops of `forward`, so it is discarded.
            return (lambda: number(call())) if self._real_model else call

        return find_loop(prepare, (8, 40, 128))

    def cost(self, timed: Rows, counted: Rows, convention: Words) -> dict[str, Any]:
        """Return the result of `measure`, with the `counted` rows as `input` and the loss on them in `results`."""
        measurement = measure(lambda: self.calling(timed, convention), lambda: self.calling(counted, convention))
        results = [{"value": number(measurement.pop("result")), "real": self._real_predictions}]
        return measurement | {"input": counted, "batch_size": len(counted.pred), "results": results}

    def reads_what_forward_kept(self, rows: Rows, form: Words, width: int) -> bool:
        """Return True if the loss of `rows` depends on state that the model's `forward` stores.

        Switches the model to eval mode, and runs it on random rows. Returns False if that raises an exception.
        """
        model = self._owner

        def describe_result(convention: Words) -> str:
            try:
                return f"{number(self.calling(rows, convention)()):.6g}"
            except (Exception, SystemExit):
                return "a crash"

        with suppress(Exception, SystemExit):
            model.eval()
            data = torch.randn(len(rows.pred), width)
            for convention in with_any_labels(form):
                before = describe_result(convention)
                model(for_model(model, data.normal_()))
                if (after := describe_result(convention)) != "a crash":
                    model(for_model(model, data.normal_()))
                    return before != after or describe_result(convention) != after
        return False

    def _returns_detached(self, rows: Rows, convention: Words) -> bool:
        """Return True if the loss of `rows` is a number on which `backward` fails, such as the integer 0."""
        with suppress(Exception, SystemExit):
            result = self.calling(rows, convention)()
            number(result)
            return not (isinstance(result, Tensor) and result.requires_grad)
        return False

    def _depends_on_weights(self, rows: Rows, convention: Words) -> bool:
        """Return True if the loss includes a weight penalty. Large weights reveal one, however small its factor."""
        if not isinstance(self._owner, torch.nn.Module):
            return False
        weights = [weight for weight in self._owner.parameters() if not torch.nn.parameter.is_lazy(weight)]
        before = number(self.calling(rows, convention)())
        originals = [weight.data for weight in weights]
        after = before
        call = self.calling(rows, convention)
        for weight in weights:
            weight.data = weight.data + 1000
        with suppress(Exception):
            after = number(call())
        for weight, original in zip(weights, originals, strict=True):
            weight.data = original
        return abs(after - before) > 1e-3 * abs(before)


def _compute_feature_gradients(result: Any, features: Tensor) -> Tensor:
    """Return the gradient of `result.sum()` with respect to `features`, in float64."""
    return torch.autograd.grad(result.sum(), features, retain_graph=True)[0].double()
