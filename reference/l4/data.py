"""The data set: 2,000 rows of 80 features, on which a linear model reaches an accuracy of about 0.84."""

import numpy as np

from grader.errors import InputError
from grader.lab.data import Dataset, Table

ROW_COUNT = 2000
FEATURE_COUNT = 80
NOISE_STANDARD_DEVIATION = 0.48  # the signal's standard deviation is 1
MIN_ROW_COUNT = 200


def make(rng: np.random.Generator) -> Table:
    """Generate ROW_COUNT rows from `rng`, labelled by a noisy linear score."""
    features = rng.standard_normal((ROW_COUNT, FEATURE_COUNT)).round(4)
    direction = rng.standard_normal(FEATURE_COUNT)
    score = features @ direction / np.linalg.norm(direction) + NOISE_STANDARD_DEVIATION * rng.standard_normal(ROW_COUNT)
    columns = [f"Feature {index + 1}" for index in range(FEATURE_COUNT)]
    return Table([*columns, "Output"], np.column_stack([features, score > np.median(score)]))


def split(table: Table, rng: np.random.Generator) -> Dataset:
    """Split `table` into 70% training, 15% validation and 15% held-out rows, whose labels are hidden.

    Raises InputError if `table` is too small or its labels are not 0 and 1.
    """
    features, labels = table.rows[:, :-1].astype(np.float32), table.rows[:, -1]
    if set(np.unique(labels)) != {0, 1}:
        raise InputError(f"The data set's last column, `{table.columns[-1]}`, must hold the labels 0 and 1.")
    if len(labels) < MIN_ROW_COUNT or features.shape[1] < 2:
        raise InputError(f"The data set needs at least {MIN_ROW_COUNT} rows and 2 features.")
    labels = labels.astype(np.int64)
    train, validation, held_out = np.split(
        rng.permutation(len(labels)), [len(labels) * percent // 100 for percent in (70, 85)]
    )
    return Dataset(
        public={
            "train": features[train],
            "train_labels": labels[train],
            "validation": features[validation],
            "validation_labels": labels[validation],
            "held_out": features[held_out],
        },
        hidden={"labels": labels[held_out]},
        handout=Table(table.columns, np.delete(table.rows, held_out, axis=0)),
    )
