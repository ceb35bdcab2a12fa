"""Submissions that were written from the handouts and the rubrics alone. The expected marks are model-labelled."""

import tomllib
from functools import cache
from pathlib import Path

import pytest

from grader.labspec.discovery import locate_lab
from grader.labspec.lab import read_lab
from tests.support.cli_harness import CliHarness
from tests.support.cli_harness import index_checks
from tests.support.cli_harness import get_lost_points

pytestmark = pytest.mark.long

CASE_DIRECTORY = Path(__file__).parent
EXPECTED = {lab: tomllib.loads((CASE_DIRECTORY / lab / "expected.toml").read_text()) for lab in ("l4", "accuracy")}


@pytest.fixture(scope="module")
def graded(tmp_path_factory):
    @cache
    def students(lab):
        course = CliHarness(tmp_path_factory.mktemp(lab), read_lab(locate_lab(lab)))
        for name in EXPECTED[lab]:
            home = CASE_DIRECTORY / lab / name
            files = {str(path.relative_to(home)): path.read_bytes() for path in home.rglob("*") if path.is_file()}
            course.submit(name, None, files)
        course.grade()
        return course.students()

    return students


@pytest.mark.timeout(900)
@pytest.mark.parametrize(("lab", "name"), [(lab, name) for lab in EXPECTED for name in EXPECTED[lab]])
def test_submission_gets_expected_marks_without_hold(graded, lab, name):
    student, case = graded(lab)[name], EXPECTED[lab][name]
    losses = {check: points for check, points in get_lost_points(student).items() if check not in case.get("either", [])}
    assert losses == case.get("lost", {}), {check: index_checks(student)[check]["message"] for check in losses}
    assert student["held"] == []
