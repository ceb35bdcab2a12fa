"""The tolerance against the rounding error that is measured in the solution."""

import numpy as np
import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from grader.judging.compare import ComparisonOptions, agree
from grader.judging.tolerance import ERROR_MULTIPLIER, RTOL, ZERO_ATOL, measure_rounding_errors
from grader.protocol.messages import Perturbation
from grader.runner.stability import FLOAT32_NOISE, SAMPLE_COUNT
from grader.worker.perturbation import observe_perturbed
from tests.support.cli_harness import create_harness, get_lost_points, index_checks

UNARY_OPERATIONS = {
    "sine": torch.sin,
    "tanh": torch.tanh,
    "relu": torch.relu,
    "amplify": lambda x: x * 37.3,
    "shrink": lambda x: x / 1234.5,
    "offset": lambda x: x + 100.1,
    "centre": lambda x: x - x.mean(0),
    "softmax": lambda x: x.softmax(1),
    "cumsum": lambda x: x.cumsum(1),
    "root": lambda x: (x * x + 0.1).sqrt(),
    "shift": lambda x: x - x.amax(1, keepdim=True),
}
BINARY_OPERATIONS = {"add": torch.add, "subtract": torch.sub, "multiply": torch.mul, "matmul": torch.matmul}
expressions = st.recursive(
    st.integers(0, 2),
    lambda operands: (
        st.tuples(st.sampled_from(sorted(UNARY_OPERATIONS)), operands)
        | st.tuples(st.sampled_from(sorted(BINARY_OPERATIONS)), operands, operands)
    ),
    max_leaves=5,
)


def evaluate_expression(expression, inputs):
    if isinstance(expression, int):
        return inputs[expression]
    name, *operands = expression
    return (UNARY_OPERATIONS | BINARY_OPERATIONS)[name](*(evaluate_expression(part, inputs) for part in operands))


@settings(max_examples=300)
@given(expressions, st.integers(0, 1000), st.permutations([torch.float32, torch.float64]))
def test_float32_and_float64_forms_agree_and_a_changed_element_does_not(expression, seed, dtypes):
    generator = np.random.default_rng(seed)
    inputs = torch.tensor(generator.normal(size=(3, 12, 12)), dtype=torch.float32)

    def compute(dtype=dtypes[0]):
        return evaluate_expression(expression, inputs.to(dtype))

    expected, other_form = (compute(dtype).numpy() for dtype in dtypes)
    runs = [observe_perturbed(compute, Perturbation(FLOAT32_NOISE, salt)) for salt in range(SAMPLE_COUNT)]
    samples = [run["observation"].numpy() for run in runs]
    errors = measure_rounding_errors(expected, samples)
    comparison = ComparisonOptions(errors=errors)
    assume(errors.max() < 0.02 * max(abs(expected).max(), 1))  # `verify` reports larger errors as ill-conditioned
    assert agree(other_form, expected, comparison)

    index = tuple(generator.integers(12, size=2))
    changed = expected.astype(float)
    changed[index] += 1.01 * (RTOL * abs(changed[index]) + max(ERROR_MULTIPLIER * errors[index], ZERO_ATOL))
    assert not agree(changed, expected, comparison)
    # The measured error is of the size of the true one, so that the allowance hides no mistake.
    assert errors.max() <= 100 * max(abs(expected - other_form).max(), FLOAT32_NOISE * max(abs(expected).max(), 1))


@pytest.mark.parametrize(
    ("actual", "expected", "is_equal"),
    [
        (150001.0, 150000, False),
        (150001.0, 150000.0, False),
        (12345679.0, 12345678, False),
        ([2e7 + 2], [20_000_000], False),
        (float(np.float32(2**24 + 1)), 2**24 + 1, True),
        (150000.01, 150000, True),
        ([250000.5, 410000.25, -1.5], [250000.5, 410000.25, 0.87], False),
        ([1e9, 1e9, 2e-4], [1e9, 1e9, 1e-4], False),
        ([0.5, 5e-6], [0.5, 2e-6], False),
        ([0.5, 1 - np.float32(1 - 2e-6)], [0.5, 2e-6], True),
    ],
)
def test_large_values_hide_no_mistake(actual, expected, is_equal):
    assert agree(actual, expected) == is_equal


HEADER = "import math, numpy as np, pandas as pd, torch\npos, k = torch.arange(2000)[:, None], torch.arange(0, 64, 2)\n"
SINES = "torch.sin(pos * torch.exp(-k * math.log(10000) / 64))"
SINES_FLOAT64 = "torch.sin(pos.double() / 10000 ** (k.double() / 64))"
NUMPY_SINES = "np.sin(np.float32(pos) * np.exp(np.float32(-k) * math.log(10000) / 64))"
# By check: the solution, two other correct forms, and an incorrect one.
FORMS = {
    "sines": (SINES, "torch.sin(pos / 10000 ** (k / 64))", SINES_FLOAT64, "torch.sin(pos / 10001 ** (k / 64))"),
    "exact_sines": (SINES_FLOAT64, SINES, NUMPY_SINES, f"{SINES_FLOAT64} * 1.02"),
    "numpy_sines": (NUMPY_SINES, SINES, SINES_FLOAT64, "torch.sin((pos + 0.1) / 10000 ** (k / 64))"),
    "table": tuple(f"pd.DataFrame(np.asarray({form}))" for form in (SINES, SINES_FLOAT64, SINES, f"-{SINES}")),
    "product": ("x @ x * 1e4", "x.double() @ x.double() * 1e4", "(x * 100) @ (x * 100)", "x @ x * 1e4 + 3"),
    "cancelled": (
        "(x * 99 - (x * 99).mean(0)).mean(0)",
        "torch.zeros(200)",
        "(x.double() - x.double().mean(0)).mean(0)",
        "torch.full([200], 0.01)",
    ),
    "mixed": (
        "torch.stack([x.abs().sum() * 9, x.abs().sum() * 7, x[0, 0]])",
        "[9 * abs(x).sum(), 7 * abs(x).sum(), x[0, 0]]",
        "[9 * abs(x.double()).sum(), 7 * abs(x).sum(), x[0, 0]]",
        "[9 * abs(x).sum(), 7 * abs(x).sum(), x[0, 0] + 0.01]",
    ),
    "one_hot": ("(x == x.max()) * 1.0", "(x >= x.max()).double()", "x.eq(x.max())", "(x == x.max()) * 0.95"),
    "matched": (SINES, "torch.sin(pos / 10000 ** (k / 64))", SINES_FLOAT64, f"{SINES} * 1.02"),
}


def write_program(form_index):
    return HEADER + "".join(f"def f_{name}(x): return {forms[form_index]}\n" for name, forms in FORMS.items())


@pytest.fixture(scope="module")
def students(tmp_path_factory):
    check_source = "import torch\n" + "".join(
        f"def {name}(student, probe): return student.f_{name}(torch.randn(200, 200))\n" for name in FORMS
    )
    judges = "JUDGES = {'matched': lambda evidence: evidence.match(evidence.seen[1:], lambda rows: rows[1:])}"
    course = create_harness(tmp_path_factory.mktemp("tolerance"), write_program(0), check_source, {"judges.py": judges})
    for form_index in 1, 2, 3:
        course.submit(f"s{form_index}", write_program(form_index))
    course.grade()
    return course.students()


@pytest.mark.parametrize("name", FORMS)
def test_other_correct_forms_pass_and_an_incorrect_one_fails(students, name):
    for roll in "s1", "s2":
        assert name not in get_lost_points(students[roll]), index_checks(students[roll])[name]["message"]
    assert index_checks(students["s3"])[name]["status"] == "failed"
