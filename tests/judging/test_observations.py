"""Each kind of result, from the solution and from students, through the real sandbox."""

import re

import pytest

from tests.support.cli_harness import create_harness, index_checks

HEADER = """
import dataclasses, fractions, numpy as np, pandas as pd, scipy.sparse, torch
Point = dataclasses.make_dataclass("Point", ["x"])
"""
# By check: the solution, another correct result, an incorrect one, and a substring of its failure message.
RESULT_TYPES = {
    "frame": (
        "pd.DataFrame({'a': [1., 2]})",
        "pd.DataFrame({'a': [1, 2]})",
        "pd.DataFrame({'a': [1, 3]})",
        "loc[1, a]",
    ),
    "series": ("pd.Series([1], ['a'])", "pd.Series({'a': 1})", "pd.Series([1], ['b'])", "index[0] a, got b"),
    "set": ("{1, 2}", "frozenset([2, 1])", "{1, 3}", "lacks [2]"),
    "complex": ("torch.tensor([1j])", "np.array([1j])", "torch.tensor([-1j])", "result[0]"),
    "fraction": ("fractions.Fraction(1, 3)", "1 / 3", "fractions.Fraction(1, 4)", "1/3, got 1/4"),
    "record": ("Point(1)", "Point(1.0)", "Point(2)", "x 1, got 2"),
    "sparse": ("scipy.sparse.eye(3)", "torch.eye(3).to_sparse()", "scipy.sparse.eye(3, k=1)", "result[0, 0]"),
    "raw": ("b'ab'", "bytearray(b'ab')", "b'ac'", "b'ab', got b'ac'"),
    "dtype": ("torch.float32", "torch.ones(1).dtype", "torch.float64", "float32, got float64"),
    "pair": ("(0.1, x)", "(0.1 + 1e-9, x.double() * (1 + 1e-6))", "(0.1, -x)", "result[1][0]"),
    "mask": ("torch.tensor([0, -torch.inf])", "[0, -np.inf]", "[-np.inf, -np.inf]", "result[0] 0, got -inf"),
    "rolling": ("pd.Series([1., 2]).rolling(2).mean()", "[np.nan, 1.5]", "[0, 1.5]", "nan, got 0"),
    "tiny": ("1e-8", "1.0000001e-8", "-1e-6", "1e-08, got -1e-06"),
    "count": ("10000", "10000.0", "10009.0", "10000, got 10009"),
    "noise": ("(x - x.mean()).mean()", "(x.double() - x.double().mean()).mean()", "x.mean()", "Expected"),
    "own_input": ("{'input': x, 'n': 1}", "dict(n=1, input=x)", "{'input': -x, 'n': 1}", "input[0]"),
    "image": ("torch.ones(3, 224, 224)", "np.ones((3, 224, 224))", "torch.ones(224, 224, 3)", "shape [224, 224, 3]"),
    "large": ("torch.ones(1 << 24)", "np.ones(1 << 24, 'f')", "torch.arange(1 << 24) != 40", "result[40] 1"),
    "loose": ("1.0", "1.04", "1.06", "got 1.06"),
}
CHECKS = "import torch\n" + "".join(
    f"def {name}(s, p):\n    return s.f_{name}(torch.randn(99))\n" for name in RESULT_TYPES
)
INPUT_CHECK = """
def described(student, probe):
    given = torch.ones(2)
    return {"input": given, "result": student.double(given)}
"""
DOUBLE_FORMS = "{'input': 2 * x}", "{'input': x.mul_(2)}", "{'input': x}"


def write_program(form_index):
    functions = "".join(f"def f_{name}(x): return {forms[form_index]}\n" for name, forms in RESULT_TYPES.items())
    return f"{HEADER}{functions}def double(x): return {DOUBLE_FORMS[form_index]}\n"


@pytest.fixture(scope="module")
def students(tmp_path_factory):
    course = create_harness(tmp_path_factory.mktemp("kinds"), write_program(0), CHECKS + INPUT_CHECK)
    rubric = course.lab.directory / "lab.toml"
    rubric.write_text(rubric.read_text().replace('id = "loose"', 'id = "loose"\nrtol = 0\natol = 0.05'))
    course.submit("right", write_program(1))
    course.submit("wrong", write_program(2))
    course.grade()
    assert (course.results / "gradebook.sqlite").stat().st_size < 8 << 20
    return {roll: index_checks(student) for roll, student in course.students().items()}


@pytest.mark.parametrize("name", RESULT_TYPES)
def test_correct_result_passes_and_incorrect_result_reports_difference(students, name):
    assert students["right"][name]["status"] == "passed", students["right"][name]["message"]
    assert students["wrong"][name]["status"] == "failed"
    assert RESULT_TYPES[name][3] in students["wrong"][name]["message"]


def test_check_input_is_displayed_and_student_input_key_is_compared(students):
    assert students["right"]["described"]["status"] == "passed"
    assert "For [1, 1]: expected result['input'][0] 2, got 1" in students["wrong"]["described"]["message"]


def test_unsupported_observation_type_rejects_lab(tmp_path):
    course = create_harness(tmp_path, "import torch\ndef f(): return [torch.nn.ReLU()]", "def c(s, p): return s.f()")
    course.submit("s1", course.solution)
    assert "`c` observes a ReLU, which cannot be compared" in course.grade(status=2)


def test_verify_reports_only_random_and_ill_conditioned_observations(tmp_path):
    solution = """import random, numpy as np, torch
def dropped(x): return torch.nn.functional.dropout(x)
def drawn(x): return random.random()
def unseeded(x): return np.random.default_rng().random()
def raw_variance(x): return (x ** 2).mean() - x.mean() ** 2
def steady(x): return (x > 0).sum(), x.sort().values
"""
    calls = dict.fromkeys(("dropped", "drawn", "unseeded"), "torch.randn(50)")
    check_source = "import torch\n" + "".join(
        f"def {name}(s, p): return s.{name}({argument})\n" for name, argument in calls.items()
    )
    course = create_harness(
        tmp_path, solution, check_source + "def steady(s, p): return [s.steady(torch.randn(9)) for _ in 'ab']"
    )
    output = " ".join(course.run("verify", "--lab", "lab", "--sandbox", "native", "--jobs", 1, status=1).split())
    assert all(f"`{name}`: The observation is random" in output for name in ("dropped", "drawn", "unseeded"))
    assert "`steady`" not in output

    (course.lab.directory / "checks.py").write_text(
        "import torch\ndef dropped(s, p): return s.raw_variance(torch.randn(50) + 3000)\n"
        + "".join(f"def {name}(s, p): return s.steady(torch.randn(9))\n" for name in ("drawn", "unseeded", "steady"))
    )
    output = " ".join(course.run("verify", "--lab", "lab", "--sandbox", "native", "--jobs", 1, status=1).split())
    assert set(re.findall(r"`(\w+)`: The observation is ill-conditioned", output)) == {"dropped"}


def test_numpy_share_in_judge_and_lazy_import_in_check(tmp_path):
    judges = """import numpy as np
from grader.judging.verdict import failed, passed
def c(evidence):
    share = np.mean(np.array(evidence.seen) == evidence.solution, dtype=np.float32)
    return passed() if evidence.seen == evidence.solution else failed("Partly.", share=share, again=share < 0)
JUDGES = {"c": c}
"""
    check = (
        "def c(s, p):\n    from grader.lab.tracing import silence\n    from . import late\n    return s.f(late.size())"
    )
    extra_files = {"judges.py": judges, "checks/__init__.py": check, "checks/late.py": "def size(): return 4"}
    course = create_harness(tmp_path, "import torch\ndef f(n): return torch.arange(n)", check, extra_files)
    (course.lab.directory / "checks.py").unlink()
    course.submit("s1", "def f(n): return [0, 1, 2, 0]")
    course.grade()
    assert course.totals() == {"s1": 0.75}
