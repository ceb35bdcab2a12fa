"""One check for each submitted file."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from grader.lab.probe import Probe


def median(student: Any, probe: Probe) -> Iterator[dict[str, Any]]:
    for size in 3, 4, 1, 2, 15, 16:
        values = probe.rng.normal(20, 5, size).round(1).tolist()
        yield {"input": values, "median": student.median(list(values))}


def clean(student: Any, probe: Probe) -> Iterator[dict[str, Any]]:
    valid_readings = probe.rng.uniform(0, 30, 2).round(1)
    for max_reading, readings in (50, f"{valid_readings[0]}\n999\n50\n-90\n"), (30, f"31\n-89\n{valid_readings[1]}\n"):
        result = probe.run("clean/clean.py", stdin=readings, args=[max_reading])
        kept_readings = [float(line) for line in Path("clean/kept.txt").read_text().split()]
        printed = " ".join(result.stdout.split())
        yield {
            "input": {"highest": max_reading, "readings": readings.split()},
            "printed": printed,
            "kept": kept_readings,
        }


def fit(student: Any, probe: Probe) -> dict[str, Any]:
    hours, temperatures = probe.rng.normal(size=(2, 5)).round(1)
    line = student.fit(hours.copy(), temperatures.copy())
    return {"input": {"hours": hours, "temperatures": temperatures}, "slope": line.slope, "intercept": line.intercept}


def forecast(student: Any, probe: Probe) -> Any:
    return probe.load("model/line.pkl").predict(np.loadtxt("data/coming.csv", skiprows=1))
