"""The types that a lab's `data.py` returns."""

import io
from typing import Any

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray


class Table(Struct, frozen=True):
    """Column names and a 2-D array of rows."""

    columns: list[str]
    rows: NDArray[Any]

    def csv(self) -> bytes:
        """Return the table as CSV in pandas' format, with an unnamed index column first."""
        buffer = io.BytesIO()
        indexed_rows = np.column_stack([np.arange(len(self.rows)), self.rows])
        np.savetxt(
            buffer, indexed_rows, "%.7g", ",", header=",".join(["", *self.columns]), comments="", encoding="utf-8"
        )
        return buffer.getvalue()


class Dataset(Struct, frozen=True):
    """A lab's data, split by who may read it."""

    public: dict[str, NDArray[Any]] = {}  # for checks, as `probe.data`
    hidden: dict[str, NDArray[Any]] = {}  # for judges, as `evidence.hidden`; it never enters the sandbox
    handout: Table | None = None  # written to the handout as `dataset.csv`
