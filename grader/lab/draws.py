"""Generate binary predictions and labels as test inputs for a loss or a scoring function."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from grader.lab.conventions import Rows

_STEPS = np.arange(-299, 300)
_POSITIONS = _STEPS[(_STEPS != 0) & (abs(abs(_STEPS) - 100) > 2)] / 300  # no score lies on a kink at -1, 0 or 1


@dataclass(frozen=True)
class Draws:
    """A generator of scores from -3 to 3, or of probabilities. A position is in (-1, 1); the class boundary is 0."""

    rng: np.random.Generator
    probabilities: bool = False

    def at(self, positions: Any, labels: Any) -> Rows:
        """Return rows with `labels`, and `positions` scaled to scores or probabilities and rounded to 4 decimals."""
        positions = np.asarray(positions)
        return Rows((0.5 + 0.48 * positions if self.probabilities else 3 * positions).round(4), np.asarray(labels))

    def random(self, size: int, positives: int) -> Rows:
        """Return `size` rows without ties, `positives` of them positive. A positive scores lowest, so no loss is 0."""
        positions = self.rng.choice(_POSITIONS, size, replace=False)
        labels = self.rng.permutation(size) < positives
        swap_indices = [positions.argmin(), labels.argmax()]
        positions[swap_indices] = positions[swap_indices[::-1]]
        return self.at(positions, labels.astype(int))

    def balanced(self, size: int) -> Rows:
        """Return `size` random rows of which `size // 2 - 1` are positive, so the classes are never equal in size."""
        return self.random(size, size // 2 - 1)

    def noisy(self, *batches: tuple[int, int]) -> Rows:
        """Return rows with roughly balanced classes. Each of `batches` is (row count, misclassified row count)."""
        labels = []
        signs = []
        for size, error_count in batches:
            order = self.rng.permutation(size)
            labels += list(order % 2)
            signs += list(np.where((order % 2 == 1) ^ (order < error_count), 1, -1))
        return self.at(self.rng.choice(_POSITIONS[_POSITIONS > 0], len(labels), replace=False) * signs, labels)

    def single_batches(self) -> list[Rows]:
        """Return inputs for a scoring function: a short example, one that separates thresholds, a relabelled pair."""
        example_rows = self.at([0.75, -0.125, 0.125, -0.75, 0.25, -0.5, 0.5], [1, 0, 1, 0, 1, 1, 0])
        # All rows but the two outermost are classified correctly, so any other threshold gives a lower accuracy.
        positions = np.array([1, 4, 12, 30, 45, 80, 120, 200, 290, -1, -5, -14, -33, -70, -130, -280]) / 300
        order = self.rng.permutation(len(positions))
        noisy_rows = self.noisy((23, 6))
        threshold_rows = self.at(positions[order], ((positions > 0) ^ (abs(positions) > 0.9))[order].astype(int))
        return [example_rows, threshold_rows, noisy_rows, relabelled(noisy_rows)]

    def uneven_batches(self) -> tuple[int, list[Rows]]:
        """Return a batch size, and inputs whose batches differ in accuracy and end with a short batch."""
        long_rows = self.noisy((8, 1), (8, 3), (8, 2), (5, 3))
        labels = np.concatenate([relabelled(batch).label for batch in long_rows.batches(8)])
        return 8, [self.noisy((8, 1), (4, 2)), long_rows, Rows(long_rows.pred, labels)]

    def ties(self) -> Rows:
        """Return rows of which three lie exactly on the class boundary."""
        return self.at([0, 0, 0, 0.5, -0.5], [1, 1, 0, 1, 0])

    def odd_batches(self) -> list[Rows]:
        """Return the edge cases: a batch of one row, and a batch of one class."""
        return [self.at([0.25], [1]), self.at([0.25, -0.5, 0.5], [0, 0, 0])]


def relabelled(given: Rows) -> Rows:
    """Return `given` with its labels permuted so that positives score lowest. A B x B broadcast is unaffected."""
    return Rows(given.pred, np.sort(given.label)[::-1][given.pred.argsort().argsort()])
