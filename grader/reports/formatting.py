"""Formatting of numbers, commands and file names, shared by all reports."""

import math
import re
import shlex
from collections.abc import Callable
from functools import partial
from pathlib import Path

from grader.judging.marks import Timing

DEFAULT_RESULTS_DIRECTORY = Path("results")


def format_command(arguments: str, results_directory: Path) -> str:
    """Return the `grader` command line for `arguments`, with `--out` unless `results_directory` is the default."""
    if results_directory == DEFAULT_RESULTS_DIRECTORY:
        return f"grader {arguments}"
    return f"grader {arguments} --out {shlex.quote(str(results_directory))}"


def encode_file_name(roll: str) -> str:
    """Percent-encode each character of `roll` other than a-z, 0-9 and the hyphen, for use as a file name.

    Underscores are encoded too, since Moodle matches names by them.
    """
    return re.sub(r"[^a-z0-9-]", lambda match: "%" + match[0].encode().hex("%"), roll)


def format_points(value: float | None, placeholder: str = "-") -> str:
    """Format `value` with at most two decimals, or return `placeholder` if it is None."""
    return placeholder if value is None else f"{round(value, 2):g}"


def format_measurement(value: float) -> str:
    """Format `value` with three significant digits, or as an integer from 100 up to 100,000."""
    return f"{value:,.0f}" if 100 <= abs(value) < 100_000 else f"{value:.3g}"


def pluralize(count: float, noun: str) -> str:
    """Return `count` followed by `noun`, with a plural s unless `count` is 1."""
    return f"{format_points(count)} {noun}{'' if count == 1 else 's'}"


def format_percent(fraction: float) -> str:
    """Format `fraction` as a percentage. Only exactly 1 gives 100%, and only exactly 0 gives 0%."""
    return f"{min(max(fraction, 0.01), 0.99) if 0 < fraction < 1 else fraction:.0%}"


def format_duration(seconds: float) -> str:
    """Format `seconds` in the largest unit that fits, or as a dash if it is not finite."""
    if not math.isfinite(seconds):
        return "\N{EN DASH}"
    for unit, unit_seconds in (("h", 3600), ("min", 60), ("s", 1), ("ms", 1e-3)):
        if seconds >= unit_seconds:
            return f"{format_measurement(seconds / unit_seconds)} {unit}"
    return f"{format_measurement(seconds * 1e6)} \N{MICRO SIGN}s"


def format_time_ratio(timing: Timing) -> str:
    """Format the student's CPU time as a multiple of the solution's, or as a dash if that is undefined."""
    factor = timing.student / timing.solution if timing.solution > 0 else math.nan
    return f"{format_measurement(round(factor, 2))} \N{MULTIPLICATION SIGN}" if math.isfinite(factor) else "\N{EN DASH}"


# Jinja filters, by the name that templates use.
TEMPLATE_FILTERS: dict[str, Callable[..., str]] = {
    "measured": format_measurement,
    "counted": pluralize,
    "percent": format_percent,
    "duration": format_duration,
    "ratio": format_time_ratio,
    "points": partial(format_points, placeholder="\N{EN DASH}"),
}
