"""Course totals, computed from the results directories of several labs."""

import math
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from grader.actions import results_directory
from grader.errors import InputError
from grader.scoring.totals import CourseTotal, LabGrades, compute_course_totals


def read_course_totals(
    directories: Sequence[Path], weights: Sequence[float] | None
) -> tuple[list[str], list[CourseTotal]]:
    """Return the names of the labs in `directories`, and a row per student, with each lab scaled to its weight.

    Raise InputError if a directory is repeated or `weights` is invalid.
    """
    if len({directory.resolve() for directory in directories}) < len(directories):
        raise InputError("A folder is given twice.")
    if weights and (len(weights) != len(directories) or not all(0 <= weight < math.inf for weight in weights)):
        raise InputError(f"Give one weight, from 0 up, for each of the {len(directories)} folders, in their order.")
    lab_results = []
    for directory in directories:
        with results_directory.open_for_reading(directory) as gradebook:
            lab_results.append((gradebook.get_snapshot(), gradebook.compute_grades()))
    name_counts = Counter(snapshot.name for snapshot, _ in lab_results)
    labs = []
    for index, (snapshot, grades) in enumerate(lab_results):
        name = snapshot.name if name_counts[snapshot.name] == 1 else str(directories[index])
        scale = weights[index] / (snapshot.rubric.max_points or math.inf) if weights else 1
        labs.append(LabGrades(name, grades, scale))
    return [lab.name for lab in labs], compute_course_totals(labs)
