"""A library that the sandbox did not preload is patched when the confined process imports it."""

import pytest

from tests.support.cli_harness import create_harness, index_checks

CHECKS = """
def seeded(student, probe):
    return student.draw()

def text_bar(student, probe):
    return student.count()
"""
SOLUTION = """
import importlib

def draw():
    torch = importlib.import_module("torch")
    return torch.rand(3).tolist()

def count():
    return list(importlib.import_module("tqdm.notebook").trange(2))
"""
OWN_TQDM = """
import tqdm

def count():
    return tqdm.VALUES
"""


@pytest.fixture(scope="module")
def students(tmp_path_factory):
    course = create_harness(tmp_path_factory.mktemp("hooks"), SOLUTION, CHECKS, settings="[limits]\ncpu = 30")
    course.submit("import_in_check", SOLUTION.replace("rand(3)", 'rand(3, device="cuda")'))
    course.submit("import_at_top_level", f"import torch\n{SOLUTION}")
    course.submit("own_tqdm", OWN_TQDM, {"tqdm.py": "VALUES = [0, 1]"})
    course.grade()
    return course.students()


@pytest.mark.parametrize(
    ("name", "check_id"),
    [
        ("import_in_check", "seeded"),
        ("import_in_check", "text_bar"),
        ("import_at_top_level", "seeded"),
        ("own_tqdm", "text_bar"),
    ],
)
def test_check_passes_without_hold(students, name, check_id):
    check = index_checks(students[name])[check_id]
    assert (check["status"], students[name]["held"]) == ("passed", []), check["message"]
