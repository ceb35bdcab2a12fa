"""`forbid` detects a function under each of its aliases."""

import pytest

from tests.support.cli_harness import create_harness, index_checks

HEADER = "import numpy as np, torch, torch.nn.functional as F\n"
SOLUTION = HEADER + "def compute(x): return (x - x.mean()).square().sum().sqrt() + x.unfold(0, 2, 1).sum()"
FORBIDDEN = ["torch.nn", "torch.std", "np.argsort", "torch.softmax", "torch.Tensor.clamp", "F.unfold"]
USES = {
    "x.std()": "torch.std",
    "torch.Tensor.std(x)": "torch.std",
    "list(map(torch.Tensor.std, [x]))": "torch.std",
    "F.conv1d(x.view(1, 1, -1), x.view(1, 1, -1))": "torch.nn",
    "F.linear(x, x)": "torch.nn",
    "F.pairwise_distance(x, x)": "torch.nn",
    "F.mse_loss(x, x)": "torch.nn",
    "x.numpy().argsort()": "np.argsort",
    "x.softmax(0)": "torch.softmax",
    "torch.special.softmax(x, 0)": "torch.softmax",
    "x.clone().clamp_(0)": "torch.Tensor.clamp",
    "torch.clamp(x, 0)": "torch.Tensor.clamp",
    "torch.relu(x) @ torch.exp(x).sort().values": None,
    "np.std(x.numpy()), x.argsort()": None,
}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    check_source = "import torch\ndef value(student, probe): return student.compute(torch.randn(5))"
    harness = create_harness(tmp_path_factory.mktemp("forbid"), SOLUTION, check_source)
    with open(harness.lab.directory / "lab.toml", "a") as config:
        config.write(f"forbid = {FORBIDDEN}\n")
    for index, use in enumerate(USES):
        harness.submit(f"s{index:02}", SOLUTION.replace("return", f"{use}; return"))
    harness.grade()
    return {use: index_checks(student)["value"] for use, student in zip(USES, harness.students().values(), strict=True)}


@pytest.mark.parametrize(("use", "name"), USES.items())
def test_only_forbidden_calls_fail(results, use, name):
    assert results[use]["points"] == (0 if name else 1)
    assert results[use]["message"].startswith(f"`{name}` may not be used here." if name else "")
