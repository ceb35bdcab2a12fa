"""The data set: messages of token ids. Half of them are spam, which has a different token distribution."""

import numpy as np

from grader.errors import InputError
from grader.lab.data import Dataset, Table

ROW_COUNT = 1500
WORDS_PER_MESSAGE = 15
VOCABULARY_SIZE = 200
START_TOKEN = 0  # the first token of every message, so position 0 is independent of the class
MIN_ROW_COUNT = 200
MAX_TOKEN_ID = 65535


def make(rng: np.random.Generator) -> Table:
    """Generate ROW_COUNT labelled messages from `rng`."""
    labels = rng.permutation(ROW_COUNT) % 2
    words = rng.integers(1, VOCABULARY_SIZE, (ROW_COUNT, WORDS_PER_MESSAGE))
    # Spam is biased towards odd ids, and other messages towards even ids.
    class_tokens = 2 * rng.integers(1, VOCABULARY_SIZE // 2, words.shape) + labels[:, None]
    words = np.where(rng.random(words.shape) < 0.5, class_tokens, words)
    columns = [f"Token {index}" for index in range(WORDS_PER_MESSAGE + 1)]
    return Table([*columns, "Label"], np.column_stack([np.full(ROW_COUNT, START_TOKEN), words, labels]))


def split(table: Table, rng: np.random.Generator) -> Dataset:
    """Hold out a quarter of the rows of `table`, with hidden labels. Raises InputError if `table` is invalid."""
    tokens, labels = table.rows[:, :-1], table.rows[:, -1]
    if set(labels) != {0, 1}:
        raise InputError(f"The data set's last column, `{table.columns[-1]}`, must hold the labels 0 and 1.")
    if len(labels) < MIN_ROW_COUNT or not tokens.size or not np.isin(tokens, np.arange(MAX_TOKEN_ID + 1)).all():
        raise InputError(f"The data set needs at least {MIN_ROW_COUNT} rows of token ids from 0 to {MAX_TOKEN_ID}.")
    tokens, labels = tokens.astype(np.int64), labels.astype(np.int64)
    held_out, train = np.split(rng.permutation(len(labels)), [len(labels) // 4])
    return Dataset(
        public={"tokens": tokens[train], "labels": labels[train], "held_out": tokens[held_out]},
        hidden={"labels": labels[held_out]},
        handout=Table(table.columns, table.rows[train]),
    )
