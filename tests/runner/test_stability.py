"""Rejection of nondeterministic labs by `verify` and `grade`, and data isolation between checks."""

import pytest

from tests.support.cli_harness import create_harness, get_lost_points

VERIFY = "verify", "--lab", "lab", "--sandbox", "native", "--jobs", 1
WORDS = "[str(word) for word in probe.rng.choice(['ant', 'bee', 'cat', 'dog', 'eel', 'fox'], 30)]"


@pytest.mark.parametrize(
    ("solution", "argument", "advice"),
    [
        ("import torch\ndef f(x): return torch.rand(3), torch.rand(3)", "0", "draw inputs from `probe.rng`"),
        ("import random\nWEIGHT = random.random()\ndef f(x): return WEIGHT", "0", "draw inputs from `probe.rng`"),
        ("def f(words): return list(set(words))", WORDS, "the order of a set"),
        ("def f(words): return ' '.join({word for word in words})", WORDS, "the order of a set"),
        ("def f(words): return [*words]", f"set({WORDS})", "the order of a set"),
    ],
    ids=["torch", "at_import", "set", "set_comprehension", "set_argument"],
)
def test_grade_refuses_a_random_observation_before_any_student_runs(tmp_path, solution, argument, advice):
    harness = create_harness(tmp_path, solution, f"def result(student, probe): return student.f({argument})")
    harness.submit("s1", solution)
    output = " ".join(harness.grade(status=2).split())
    assert "`result`: The observation is random" in output
    assert advice in output
    assert not (harness.results / "results.json").exists()


def test_verify_reports_dependence_on_the_order_of_a_set(tmp_path):
    harness = create_harness(tmp_path, "def f(w): return list(set(w))", f"def result(s, probe): return s.f({WORDS})")
    assert "The observation is random" in " ".join(harness.run(*VERIFY, status=1).split())


def test_verify_accepts_sorted_sets_and_checks_for_unmodified_inputs(tmp_path):
    solution = """
def list_words(words): return sorted(set(words))
def double(x): return 2 * x
def duplicate(x): return x.copy()
def scale(values): return [3 * value for value in values]
"""
    check_source = f"""import numpy as np, torch
def words(student, probe): return student.list_words({WORDS})
def tensor(student, probe):
    x = torch.tensor(probe.rng.normal(size=3))
    before = x.clone()
    return student.double(x), torch.equal(x, before), int((x != before).sum())
def array(student, probe):
    x = probe.rng.normal(size=3)
    return np.array_equal(student.duplicate(x), x), x
def items(student, probe):
    values = probe.rng.normal(size=3).tolist()
    before = list(values)
    return student.scale(values), "same" if values == before else "modified"
"""
    harness = create_harness(tmp_path, solution, check_source)
    harness.run(*VERIFY)
    harness.submit("s1", solution.replace("2 * x", "x.mul_(2)"))
    harness.grade()
    assert get_lost_points(harness.students()["s1"]) == {"tensor": 1}


def test_each_check_has_its_own_copy_of_the_data(tmp_path):
    data = """from grader.lab.data import Dataset
def make(rng): return None
def split(table, rng): return Dataset(public={"x": rng.normal(5, 1, (9, 2))})
"""
    solution = "def centre(x): return x - x.mean(0)\ndef total(x): return x.sum()"
    check_source = """
def centre(student, probe): return student.centre(probe.data["x"])
def summed(student, probe): return student.total(dict(probe.data)["x"])
"""
    harness = create_harness(tmp_path, solution, check_source, {"data.py": data})
    harness.submit("s1", solution.replace("return x - x.mean(0)", "x -= x.mean(0); return x"))
    harness.grade()
    assert harness.totals() == {"s1": 2}
