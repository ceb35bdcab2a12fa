"""Neither a published seed nor another student's feedback reveals the graded inputs or labels."""

import os
import re
import shutil
import zlib

import numpy as np
import pytest

from tests.support.cli_harness import L4, CliHarness, create_harness, get_lost_points, index_checks

WITHOUT_FIXED_SECRET = {name: value for name, value in os.environ.items() if name != "GRADER_SECRET"}
SOLUTION = "def square(x): return x * x"
CHECKS = """
def square(student, probe):
    x = int(probe.rng.integers(10**9))
    return {"input": x, "value": student.square(x)}
"""
DATA = """import numpy as np
from grader.lab.data import Dataset, Table
def make(rng):
    features = rng.normal(size=(300, 8))
    return Table([*"abcdefgh", "label"], np.column_stack([features, features @ rng.normal(size=8) > 0]))
def split(table, rng):
    rows = table.rows[rng.permutation(300)]
    handout = Table(table.columns, rows[100:]) if {has_handout} else None
    public = {{"train": rows[100:], "test": rows[:100, :-1]}}
    return Dataset(public=public, hidden={{"labels": rows[:100, -1]}}, handout=handout)
"""
SCALE = 'scale = { metric = "accuracy", zero = 0.75, full = 0.75 }\n'
FIT = "import numpy as np\ndef fit(rows): return np.linalg.lstsq(rows[:, :-1], 2 * rows[:, -1] - 1)[0]\n"
PREDICT = "def predicted(student, probe): return probe.data['test'] @ student.fit(probe.data['train']) > 0"


def create_scored_harness(directory, has_handout):
    harness = create_harness(directory, FIT, PREDICT, {"data.py": DATA.format(has_handout=has_handout)})
    with open(harness.lab.directory / "lab.toml", "a") as config:
        config.write(SCALE)
    return harness


def build_constant_fit_source(weights):
    return f"import numpy as np\ndef fit(rows): return np.array({weights.tolist()})"


def test_constants_from_default_seed_score_zero(tmp_path):
    harness = create_harness(tmp_path, SOLUTION, CHECKS)
    seeds = [zlib.crc32(f"0 square {attempt}".encode()) for attempt in range(3)]
    inputs = [int(np.random.default_rng(seed).integers(10**9)) for seed in seeds]
    harness.submit("s1", f"def square(x): return { ({x: x * x for x in inputs}) }.get(x, 0)")
    harness.grade(env=WITHOUT_FIXED_SECRET)
    student = harness.students()["s1"]
    assert student["total"] == 0
    assert "The inputs that were marked are secret" in index_checks(student)["square"]["message"]
    assert not re.search(r"\d{6}", index_checks(student)["square"]["message"])


def test_value_from_another_students_feedback_scores_zero(tmp_path):
    harness = create_harness(tmp_path, SOLUTION, CHECKS)
    harness.submit("s1", "def square(x): return x")
    harness.grade(env=WITHOUT_FIXED_SECRET)
    message = index_checks(harness.students()["s1"])["square"]["message"]
    x, expected = re.search(r"For (\d+): expected value (\d+)", message).groups()
    assert int(expected) == int(x) ** 2
    harness.submit("s2", f"def square(x): return {expected}")
    harness.grade(env=WITHOUT_FIXED_SECRET)
    harness.run("rerun", "s2", env=WITHOUT_FIXED_SECRET)
    assert harness.totals() == {"s1": 0, "s2": 0}


def test_inputs_are_stable_per_results_directory(tmp_path):
    harness = create_harness(tmp_path, SOLUTION, CHECKS)
    harness.submit("s1", "def square(x): raise ValueError(x)")

    def grade_and_get_message(*arguments):
        harness.grade(harness.uploads, *arguments, env=WITHOUT_FIXED_SECRET)
        return index_checks(harness.students()["s1"])["square"]["message"]

    first = grade_and_get_message()
    assert grade_and_get_message("--force") == first
    shutil.rmtree(harness.results)
    assert grade_and_get_message() != first


def test_weights_from_default_data_seed_score_zero(tmp_path):
    harness = create_scored_harness(tmp_path, has_handout=False)
    generator = np.random.default_rng(1).spawn(2)[0]
    generator.normal(size=(300, 8))
    harness.submit("s1", build_constant_fit_source(generator.normal(size=8)))
    harness.submit("s2", FIT)
    harness.grade()
    assert harness.totals() == {"s1": 0, "s2": 1}


def test_weights_trained_on_handout_score_full_marks(tmp_path):
    harness = create_scored_harness(tmp_path, has_handout=True)
    harness.run("handout", "handout", "--lab", "lab", "--sandbox", "native")
    rows = np.loadtxt(tmp_path / "handout/dataset.csv", delimiter=",", skiprows=1)[:, 1:]
    harness.submit("s1", build_constant_fit_source(np.linalg.lstsq(rows[:, :-1], 2 * rows[:, -1] - 1)[0]))
    harness.grade(env=WITHOUT_FIXED_SECRET)
    assert harness.totals() == {"s1": 1}


@pytest.mark.long
def test_weights_from_lab_4_data_seed_fail_training_checks(tmp_path):
    generator = np.random.default_rng(L4.config.data_seed).spawn(2)[0]
    generator.standard_normal((2000, 80))
    weights = generator.standard_normal(80).tolist()
    harness = CliHarness(tmp_path)
    fixed_score = f"0 * self.linear(data) + (data[:, :80] @ torch.tensor({weights}))[:, None] / 9"
    harness.submit("s1", harness.edit_solution(("= self.linear(data)", f"= {fixed_score}")))
    harness.grade()
    assert {"training.nll", "training.svm", "training.ranking"} <= get_lost_points(harness.students()["s1"]).keys()
