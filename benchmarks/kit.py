"""Times the students' kit against importing the libraries that its lab needs."""

import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.timing import measure_median_seconds, time_grader
from grader.labspec.discovery import locate_lab
from grader.labspec.lab import read_lab

LIBRARIES = {
    "l4": "numpy, torch, pandas, matplotlib.pyplot, sklearn.model_selection",
    "accuracy": "numpy, torch",
    "weather": "numpy, nbformat",
}


def run_benchmarks(directory: Path) -> Iterator[tuple[str, str]]:
    for name, libraries in LIBRARIES.items():
        time_grader(directory, "handout", f"kit-{name}", "--lab", name, "--sandbox", "native")
        handout = directory / f"kit-{name}"
        for path, content in read_lab(locate_lab(name)).solution.items():
            (handout / path).write_bytes(content)
        kit_seconds = measure_median_seconds(handout, sys.executable, "check.py", "22b0001")
        import_seconds = measure_median_seconds(handout, sys.executable, "-c", f"import {libraries}")
        yield (
            f"check.py on {name}",
            f"{kit_seconds:.2f} s against {import_seconds:.2f} s: {kit_seconds / import_seconds:.2f} x",
        )
