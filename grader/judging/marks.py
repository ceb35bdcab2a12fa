"""The parts of a verdict that reports display: status, source location, curves and timings."""

from typing import Literal

from msgspec import Struct, field

CheckStatus = Literal["passed", "partial", "failed", "crashed", "timeout", "skipped", "unmarked"]


class Where(Struct, frozen=True):
    """A line of the student's code."""

    file: str
    line: int
    # For a notebook: the cell, and the line within it. `line` is then numbered across all code cells.
    cell_location: str = field(default="", name="place")

    def __str__(self) -> str:
        return f"{self.file}, {self.cell_location}" if self.cell_location else f"{self.file}:{self.line}"


class Curve(Struct, frozen=True):
    """One value per epoch, for the student and for the solution."""

    title: str
    student: list[float]
    solution: list[float]


class Timing(Struct, frozen=True):
    """The CPU seconds of the student's code and of the solution."""

    title: str
    student: float
    solution: float
