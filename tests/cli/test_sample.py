"""The sample class, as `make grade` grades it."""

import re
import subprocess
import sys

import pytest

from submissions.pack import pack
from tests.support.cli_harness import ROOT, SANDBOXES, CliHarness


@pytest.fixture(scope="module", params=SANDBOXES)
def sample(request, tmp_path_factory):
    course = CliHarness(tmp_path_factory.mktemp("sample"), sandbox=request.param)
    course.expected = {
        member.roll: member.total for member in pack(ROOT / "submissions/sample/class.toml", course.uploads).student
    }
    course.grade_output = course.grade()
    return course


def test_sample_totals_match_class_toml(sample):
    assert sample.totals() == sample.expected
    assert f"in the {sample.sandbox} sandbox" in sample.grade_output


def test_readme_output_matches_actual_output(sample):
    readme_blocks = re.findall(r"```text\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    actual_output = " ".join((sample.grade_output + sample.run("show", "99z0006")).split())
    readme_blocks = [
        block.replace(" --out results/sample", "").replace("results/sample/", "results/") for block in readme_blocks
    ]
    lines = [
        line.partition("   Median")[0] for block in readme_blocks for line in block.splitlines() if line[:1] not in "$."
    ]
    assert len(lines) > 8
    assert [line for line in lines if " ".join(line.split()) not in actual_output] == []


def test_changing_dataset_requires_force(sample):
    sample.run("handout")
    assert len((sample.folder / "handout/dataset.csv").read_text().splitlines()) == 1 + 1700
    assert "--force" in sample.grade(sample.uploads, "--dataset", "handout/dataset.csv", status=2)


@pytest.mark.docker
@pytest.mark.timeout(900)
@pytest.mark.parametrize(("sandbox", "jobs"), [("docker", 1), ("docker", 8), ("native", 1), ("native", 8)])
def test_scores_are_independent_of_sandbox_jobs_order_and_load(tmp_path, sandbox, jobs):
    course = CliHarness(tmp_path, sandbox=sandbox)
    members = pack(ROOT / "submissions/sample/class.toml", course.uploads).student
    load_processes = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(2 * (jobs > 1))]
    try:
        for half in members[8:], members[:8]:
            course.grade(*(course.uploads / f"{member.roll}_L4.tar.gz" for member in reversed(half)), "--jobs", jobs)
    finally:
        for process in load_processes:
            process.kill()
            process.wait()
    assert course.totals() == {member.roll: member.total for member in members}
