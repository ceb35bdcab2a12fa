"""Convert a training curve to SVG paths on a square grid, which the template scales."""

from math import ceil, isfinite

from msgspec import Struct

from grader.judging.marks import Curve

GRID_SIZE = 1000
MAX_POINTS = 200  # a small plot cannot show more
SEPARATE_AXIS_RATIO = 5  # above this ratio of magnitudes, a shared axis would flatten one line


class Line(Struct, frozen=True):
    """One series: its SVG path, and the values for its legend."""

    path: str
    last_value: float | None
    non_finite_count: int  # epochs whose value is NaN or infinite
    epoch_count: int
    low: float  # of its axis
    high: float


class Plot(Struct, frozen=True, kw_only=True):
    """The student's and the solution's series for one curve."""

    title: str
    student: Line
    solution: Line
    epoch_count: int
    grid_size: int = GRID_SIZE


def build_plot(curve: Curve) -> Plot:
    """Plot both series of `curve`, on one y axis unless their magnitudes differ by more than SEPARATE_AXIS_RATIO."""
    student_axis, solution_axis = (list(filter(isfinite, values)) for values in (curve.student, curve.solution))
    smaller, larger = sorted(max(map(abs, values), default=0) for values in (student_axis, solution_axis))
    if not 0 < smaller < larger / SEPARATE_AXIS_RATIO:
        student_axis = solution_axis = student_axis + solution_axis
    epoch_count = max(len(curve.student), len(curve.solution))
    return Plot(
        title=curve.title,
        student=_build_line(curve.student, student_axis, epoch_count),
        solution=_build_line(curve.solution, solution_axis, epoch_count),
        epoch_count=epoch_count,
    )


def _build_line(values: list[float], axis_values: list[float], epoch_count: int) -> Line:
    """Downsample `values` to a path scaled to the range of `axis_values`. A non-finite value leaves a gap."""
    low, high = min(axis_values, default=0), max(axis_values, default=0)
    if not values:
        return Line("", None, 0, 0, low, high)
    half_range = high / 2 - low / 2  # halved, because the distance between two finite numbers can overflow
    x_step = GRID_SIZE / max(epoch_count - 1, 1)
    last_index = len(values) - 1
    commands = []
    is_previous_finite = False
    for epoch in (*range(0, last_index, ceil(len(values) / MAX_POINTS)), last_index):
        value = values[epoch]
        if isfinite(value):
            x = int(epoch * x_step)
            y = int((high / 2 - value / 2) / half_range * GRID_SIZE) if half_range else GRID_SIZE // 2
            commands.append(f"L{x} {y}" if is_previous_finite else f"M{x} {y}h0")  # h0 makes a lone point a dot
        is_previous_finite = isfinite(value)
    non_finite_count = len(values) - sum(map(isfinite, values))
    return Line("".join(commands), values[last_index], non_finite_count, len(values), low, high)
