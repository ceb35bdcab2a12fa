"""`grader verify` and lab loading detect invalid labs."""

import shutil
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from tests.support.cli_harness import L4, get_solution_text

pytestmark = pytest.mark.long

VARIANT = '\n[[variant]]\nid = "extra"\nchecks = ["loss"]\nmessage = "Wrong."\nedits = [[".mean()", "{}"]]\n'


def edit_lab_file(course, file, old, new):
    path = course.lab.directory / file
    text = path.read_text() if path.exists() else ""
    assert old in text
    path.write_text(text.replace(old, new) if old else text + new)


def run_verify(course, *args, status):
    return " ".join(
        course.run("verify", "--lab", "mse", "--sandbox", "native", "--jobs", 1, *args, status=status).split()
    )


def test_incorrect_solution_fails_in_junit_report(course):
    edit_lab_file(course, "assignment.py", "** 2", "** 2 * 1.001")
    run_verify(course, "--junit", "out/junit.xml", status=1)
    cases = list(ElementTree.parse(course.folder / "out/junit.xml").iter("testcase"))
    assert len(cases) == 11
    assert [case.get("name") for case in cases if len(case)] == ["test_the_solution_equals_torchs_own"]


def test_indistinguishable_variants_fail(course):
    edit_lab_file(
        course,
        "variants.toml",
        "",
        VARIANT.format(".mean() * 1") + VARIANT.format(".sum() * 1").replace("extra", "twin"),
    )
    output = run_verify(course, status=1)
    assert "FAILED extra, seed 0 In loss it looks like right work" in output
    assert "FAILED twin, seed 2 In loss it looks like `summed`" in output


def test_weak_check_fails_on_starter_and_mutants(course):
    (course.lab.directory / "variants.toml").unlink()
    (course.lab.directory / "checks.py").write_text(
        "def loss(student, probe):\n    return callable(student.squared_error)\n"
    )
    assert "FAILED the starter, seed 0 It earns 9 in loss" in run_verify(course, status=1)
    assert "+ return ((pred - target) ** 3).mean() No [[survivor]]" in run_verify(course, "--mutants", status=1)


def test_pytest_plugin_verifies_lab(course):
    process = subprocess.run(
        [sys.executable, "-m", "pytest", "-v", "mse"], cwd=course.folder, capture_output=True, text=True
    )
    assert "lab.toml::verify PASSED" in process.stdout and "2 passed" in process.stdout


@pytest.mark.parametrize(
    ("file", "old", "new", "expected_message"),
    [
        (
            "lab.toml",
            "points = 9",
            'points = "nine"',
            "lab.toml: Expected `float | object`, got `str` - at `$.check[1].points`",
        ),
        ("lab.toml", "suffix", "sufix", "lab.toml: Object contains unknown field `sufix`"),
        ("lab.toml", "points = 9", 'points = 9\nneeds = ["later"]', "lab.toml: check `loss`: `needs`"),
        ("checks.py", "def loss", "def los", "checks.py: there is no function `loss`"),
        ("lab.toml", "suffix", 'imports = ["torhc"]\nsuffix', "lab.toml: `imports`"),
        (
            "variants.toml",
            '[".mean()"',
            '[".average()"',
            "variants.toml: variant `summed`: '.average()' must occur once",
        ),
        ("checks.py", "for size in", "for size", "checks.py: invalid syntax"),
        ("checks.py", "import torch\n", "import torhc\n", "checks.py:4: ModuleNotFoundError"),
        ("checks.py", "normal(", "nromal(", "(checks.py:11): AttributeError"),
        ("judges.py", "", "JUDGES = {'loss': lambda evidence: 1 / 0}\n", "judges.py:1: ZeroDivisionError"),
        ("judges.py", "", "JUDGES = {'los': None}\n", "JUDGES names `los`"),
    ],
)
def test_lab_error_is_reported_before_grading(course, file, old, new, expected_message):
    course.submit("s1", course.solution)
    edit_lab_file(course, file, old, new)
    assert expected_message in course.grade(status=2)


def test_judge_exception_gives_error_instead_of_zero(course):
    judge = "\nJUDGES = {'loss': lambda evidence: 1 / evidence.seen[0]['value'] and evidence.match(evidence.seen)}"
    edit_lab_file(course, "judges.py", "", judge)
    course.submit("s1", course.edit_solution((".mean()", ".mean() * 0")))
    assert "judges.py:2: ZeroDivisionError" in "".join(course.grade(status=1).split("\n  ")).replace("  ", "")
    assert course.totals() == {"s1": None}


def test_lab4_solution_tests_detect_incorrect_formulas(tmp_path):
    incorrect_edits = [
        ("torch.log(pred)", "torch.log(pred + 1e-4)"),
        ("(1 - sign", "(1.001 - sign"),
        ("pred > 0.5", "pred > 0.502"),
    ]
    text = get_solution_text(L4)
    for old, new in incorrect_edits:
        text = text.replace(old, new)
    (tmp_path / "assignment.py").write_text(text)
    shutil.copy(L4.directory / "test_solution.py", tmp_path)
    process = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "--tb=no"], cwd=tmp_path, capture_output=True, text=True
    )
    assert "3 failed, 5 passed" in process.stdout


def test_solution_tests_killed_by_signal_fail(course):
    edit_lab_file(course, "test_solution.py", "", "\n\ndef test_dies():\n    import os\n\n    os.abort()\n")
    assert "pytest ended with status -6" in run_verify(course, status=1)


def test_method_call_on_number_can_be_mutated(course):
    edit_lab_file(
        course, "assignment.py", "((pred - target) ** 2).mean()", "torch.max(ZERO, (pred - target) ** 2).mean()"
    )
    edit_lab_file(course, "assignment.py", "from torch", "import torch\nZERO = torch.zeros(())\nfrom torch")
    edit_lab_file(course, "assignment.py", "    return", "    max(0, 1).bit_length()\n    return")
    assert "+ (0).bit_length()" in run_verify(course, "--mutants", status=1)
