"""Grades the sample class and the submissions of `cases.toml` in one run, and holds each to all of its marks."""

import json
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from grader.labspec import templating
from grader.labspec.discovery import locate_lab
from grader.labspec.lab import read_lab
from submissions.pack import build_archive, pack
from tests.support.cli_harness import get_solution_text

LAB = read_lab(locate_lab("accuracy"))
SAMPLE = Path(__file__).parents[2] / "submissions/sample-accuracy/class.toml"
MEMBERS = {member["roll"]: member for member in tomllib.loads(SAMPLE.read_text())["student"]}
CASES = tomllib.loads(Path(__file__).with_name("cases.toml").read_text())
ROLLS = {name: f"23c{number:04}" for number, name in enumerate(CASES)}

FULL = {item.id: item.points for item in LAB.rubric.checks}
NUM_BATCHES = ["num_batches.none", "num_batches.fewer", "num_batches.more"]
SAMPLE_KEEPS = {
    "23b0001": {},
    "23b0002": {},
    "23b0003": {"last_token": 0, "loss": 4, "training": 0},
    "23b0004": {"totals": 6, "num_batches.fewer": 2},
    "23b0005": {"eval_mode": 0, "no_grad": 0},
    "23b0006": {"totals": 6, "device": 0, "loss_device": 0},
    "23b0007": {"ratio": 3, **dict.fromkeys(["last_token", "totals", *NUM_BATCHES], 0)},
    "23b0008": {"loss": 0, "loss_device": 0},
    "23b0009": {"layout": 0, "loss": 8},
    "23b0010": dict.fromkeys(FULL.keys() - {"layout"}, 0),
}


def build_program(case):
    accuracy, loss = templating.get_part_bodies(get_solution_text(LAB))
    text = templating.fill_parts(get_solution_text(LAB), [case.get("accuracy", accuracy), case.get("loss", loss)])
    return templating.apply_text_edits(text, case.get("edits", []))


@pytest.fixture(scope="module")
def students(tmp_path_factory):
    uploads, results = tmp_path_factory.mktemp("uploads"), tmp_path_factory.mktemp("results")
    pack(SAMPLE, uploads)
    for name, case in CASES.items():
        folder = f"{ROLLS[name]}_ACC"
        (uploads / f"{folder}.tar.gz").write_bytes(
            build_archive({f"{folder}/assignment.py": build_program(case).encode()})
        )
    options = ["--lab", "accuracy", "--sandbox", "native", "--out", results]
    subprocess.run([sys.executable, "-m", "grader", "grade", uploads, *options], check=True)
    return {student["roll"]: student for student in json.loads((results / "results.json").read_text())["students"]}


def index_field_by_check(student, field):
    return {check["id"]: check[field] for check in student["checks"]}


@pytest.mark.parametrize("roll", MEMBERS)
def test_sample_class_gets_expected_marks(students, roll):
    assert index_field_by_check(students[roll], "points") == FULL | SAMPLE_KEEPS[roll]
    assert (students[roll]["total"], students[roll]["max"]) == (MEMBERS[roll]["total"], 100)


@pytest.mark.parametrize("name", CASES)
def test_case_gets_expected_marks_and_messages(students, name):
    student, case = students[ROLLS[name]], CASES[name]
    messages = index_field_by_check(student, "message")
    assert index_field_by_check(student, "points") == FULL | case.get("keeps", {}), messages
    for check, words in case.get("says", {}).items():
        assert words in messages[check]
