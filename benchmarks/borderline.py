"""Grades ten submissions whose work lies around the limit of `speed`, many times and under load.

Every run must give the same marks. Run it with `python -m benchmarks.borderline`.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.classes import LAB
from benchmarks.timing import time_grader
from grader.labspec import templating
from submissions.pack import build_archive

PAIRS = "right = pred[label == 1][:, None] > pred[label == 0]"
HINGE = "sign = 2 * label - 1"
CORRECT_COUNT = "correct += int(right.sum())"


def build_pair_loop_edit(comparison: str) -> tuple[str, str]:
    pairs = f"[{comparison} for p in pos for n in neg]"
    return PAIRS, f"pos, neg = pred[label == 1], pred[label == 0]; right = torch.tensor({pairs})"


def build_loss_edit(statement: str, repeat_count: int) -> tuple[str, str]:
    return HINGE, f"{HINGE}\n            for _ in range({repeat_count}): {statement}"


def build_evaluate_edit(statement: str, repeat_count: int) -> tuple[str, str]:
    return (
        CORRECT_COUNT,
        f"{CORRECT_COUNT}\n            for _ in range({repeat_count} if model_type == 'svm' else 0): {statement}",
    )


SUBMISSIONS = {
    "a loop over pairs": build_pair_loop_edit("bool(p > n)"),
    "a loop over pairs that subtracts": build_pair_loop_edit("bool(p - n > 0)"),
    "fewer torch calls in the loss": build_loss_edit("pred + 1", 222),
    "more torch calls in the loss": build_loss_edit("pred + 1", 245),
    "fewer Python lines in the loss": build_loss_edit("pass", 29_000),
    "more Python lines in the loss": build_loss_edit("pass", 33_500),
    "fewer elements in evaluate": build_evaluate_edit("torch.ones(len(label), 500).abs()", 410),
    "more elements in evaluate": build_evaluate_edit("torch.ones(len(label), 500).abs()", 490),
    "fewer NumPy calls in evaluate": build_evaluate_edit("np.zeros(8).copy()", 13_000),
    "more NumPy calls in evaluate": build_evaluate_edit("np.zeros(8).copy()", 15_500),
}


@contextmanager
def generate_cpu_load(process_count: int) -> Iterator[None]:
    """Return a context in which `process_count` processes run busy loops."""
    processes = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(process_count)]
    try:
        yield
    finally:
        for process in processes:
            process.kill()
            process.wait()


def grade_submissions(sandbox: str) -> dict[str, dict[str, float]]:
    """Return each submission's points by check. It uses a new results directory, so that nothing is cached."""
    rolls = {f"22b{number:04}": name for number, name in enumerate(SUBMISSIONS)}
    with tempfile.TemporaryDirectory() as directory:
        (uploads := Path(directory, "uploads")).mkdir()
        for roll, name in rolls.items():
            text = templating.apply_text_edits(LAB.solution[LAB.config.file].decode(), [SUBMISSIONS[name]])
            (uploads / f"{roll}_L4.tar.gz").write_bytes(build_archive({f"{roll}_L4/assignment.py": text.encode()}))
        time_grader(Path(directory), "grade", uploads, "--lab", "l4", "--sandbox", sandbox)
        students = json.loads(Path(directory, "results/results.json").read_text())["students"]
    return {
        rolls[student["roll"]]: {check["id"]: check["points"] for check in student["checks"]} for student in students
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=10)
    parser.add_argument("--busy", type=int, default=4, help="processes that spin beside the grader")
    parser.add_argument("--sandbox", default="native")
    options = parser.parse_args()
    with generate_cpu_load(options.busy):
        runs = [grade_submissions(options.sandbox) for _ in range(options.runs)]
    for name in SUBMISSIONS:
        print(f"{name:36}", *(f"{sum(run[name].values()):4g}" for run in runs))
    if any(run != runs[0] for run in runs):
        sys.exit("The marks differ between runs.")
    if {sum(points.values()) for points in runs[0].values()} != {97, 100}:
        sys.exit("The submissions should lie on both sides of the limit, and lose nothing else.")
    print(f"The same marks in each of {options.runs} runs, beside {options.busy} busy processes.")


if __name__ == "__main__":
    main()
