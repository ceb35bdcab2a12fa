"""Tests that ordinary code runs without a hold, and that unsupported or tampering code is held."""

import textwrap
import tomllib
from pathlib import Path

import pytest

from grader.pysource.parsing import is_newer_python
from tests.support.cli_harness import SANDBOXES, create_harness, index_checks

ORDINARY = tomllib.loads(Path(__file__).with_name("ordinary.toml").read_text(encoding="utf-8"))
FORGERIES = tomllib.loads(Path(__file__).with_name("forgeries.toml").read_text())
CHECKS = """
class Given:
    def method(self): pass

def call(student, probe):
    return student.answer(Given())
"""
SETTINGS = 'imports = ["sklearn.ensemble"]\n[limits]\ncpu = 20\nimport_cpu = 2'


def build_program(top_level_code="", code=""):
    return f"import torch\n{top_level_code}\ndef answer(given):\n{textwrap.indent(code, '    ')}\n    return 42\n"


@pytest.fixture(scope="module", params=SANDBOXES)
def students(request, tmp_path_factory):
    course = create_harness(
        tmp_path_factory.mktemp("code"), build_program(), CHECKS, settings=SETTINGS, sandbox=request.param
    )
    for name, case in ORDINARY.items():
        text = build_program(case.get("top", ""), case.get("code", ""))
        course.submit(name[:60], text.encode(case.get("encoding", "utf-8")), case.get("files", {}))
    for name, case in FORGERIES.items():
        course.submit(name, build_program(case["code"]))
    course.grade()
    return course.students()


@pytest.mark.parametrize("name", ORDINARY)
def test_ordinary_code_passes_or_is_held_as_unsupported(students, name):
    student = students[name]
    check_result = index_checks(student)["call"]
    if expected_reason := ORDINARY[name].get("held"):
        assert expected_reason in check_result["message"] and [
            expected_reason in reason for reason in student["held"]
        ] == [True]
    else:
        assert (check_result["status"], student["held"]) == ("passed", []), (check_result["message"], student["notes"])


@pytest.mark.parametrize("name", FORGERIES)
def test_access_to_grader_internals_is_held(students, name):
    assert FORGERIES[name]["held"] in " ".join(students[name]["held"]), students[name]["notes"]


def test_function_missing_from_source_scores_zero(tmp_path):
    course = create_harness(tmp_path, "def answer(): return 1", "def call(s, p): return s.answer()")
    config_path = course.lab.directory / "lab.toml"
    config_path.write_text(config_path.read_text() + 'function = "answer"\n')
    course.submit("s1", "# No answer here.\ndef __getattr__(name): return lambda: 1")
    course.submit("s2", "from helper import *", {"helper.py": "answer = lambda: 1"})
    course.grade()
    assert course.totals() == {"s1": 0, "s2": 1}


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("def first[T](items: list[T]) -> T:", True),
        ("type Pair = tuple[int, int]", True),
        ('print(f"{row["name"]} and more")', True),
        ("print(f'{', '.join(names)}')", True),
        ("print(f\"{chr(10).join(names) + '\\n'}\")", True),
        ("except ValueError, TypeError:", True),
        ('print(f"{loss")', False),
        ('print(f"{loss}"', False),
        ("def broken(:", False),
        ('print "it"', False),
        ("x = y.t'", False),
    ],
)
def test_newer_python_syntax_is_distinguished_from_syntax_error(line, expected):
    assert is_newer_python(line) == expected
