"""Find features for which the student's own model approximates given predictions.

This is for code that cannot be passed predictions directly: a loss that reads state stored by `forward`, or a scoring
function that calls the layers itself.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from grader.lab.conventions import Rows
from grader.lab.models import INCREASING_WEIGHT_STDS, TYPICAL_WEIGHT_STDS, for_model, redraw

_CANDIDATE_COUNT = 2048
_BATCH_SIZE = 128


class RealModel:
    """The student's model, with candidate feature rows sorted by their distance from the class boundary.

    `signed` maps outputs to signed distances from that boundary, or to NaN to exclude a row. `span` is the range of the
    predictions that will be requested, centred on the boundary.
    """

    def __init__(self, model: Any, width: int, signed: Callable[[Tensor], Tensor], span: tuple[float, float]) -> None:
        """Overwrite the weights of `model` with random ones, until enough candidate rows fall in each class."""
        self.model = model
        self._span = span
        scales = torch.logspace(-0.5, 0.6, _CANDIDATE_COUNT)[torch.randperm(_CANDIDATE_COUNT), None]
        self._features = for_model(model, torch.randn(_CANDIDATE_COUNT, width) * scales)
        for weight_std in TYPICAL_WEIGHT_STDS + INCREASING_WEIGHT_STDS:  # until enough rows fall on each side
            redraw(model, weight_std)
            scores = signed(self.predict(self._features, _BATCH_SIZE).double())
            order = scores.abs().argsort()
            self._positive_indices = order[scores[order] > 0]
            self._negative_indices = order[scores[order] < 0]
            if min(len(self._positive_indices), len(self._negative_indices)) > _CANDIDATE_COUNT / 6:
                break

    def features(self, rows: Rows) -> Tensor:
        """Return features whose predictions have the same order and classes as `rows.pred`.

        Raises ValueError if the model predicts only one class.
        """
        if not (len(self._positive_indices) and len(self._negative_indices)):
            raise ValueError("`forward` puts every row in the same class")
        low, high = self._span
        positions = (rows.pred - (low + high) / 2) / ((high - low) / 2)
        selected_indices = []
        for position in np.clip(positions, -0.999, 0.999):
            class_indices = self._positive_indices if position > 0 else self._negative_indices
            selected_indices.append(class_indices[int(abs(position) * len(class_indices))])
        return self._features[torch.stack(selected_indices)]

    def predict(self, features: Tensor, batch_size: int) -> Tensor:
        """Switch the model to eval mode, and return its flattened outputs on `features`, in batches of `batch_size`."""
        self.model.eval()
        with torch.no_grad():
            outputs = [self.model(batch.clone()).reshape(len(batch)) for batch in torch.split(features, batch_size)]
        return torch.cat(outputs)
