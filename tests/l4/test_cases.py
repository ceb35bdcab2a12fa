"""Each way of writing Lab 4, right or wrong, through the real sandbox. The expected marks are model-labelled."""

import re
import tomllib
from pathlib import Path

import pytest

from grader.labspec import templating
from tests.support.cli_harness import L4, CliHarness, get_lost_points, get_solution_text, index_checks

pytestmark = pytest.mark.long

CASE_DIRECTORY = Path(__file__).with_name("cases")
CASES = [case for path in sorted(CASE_DIRECTORY.glob("*.toml")) for case in tomllib.loads(path.read_text())["case"]]
MAIN_GUARD = 'if __name__ == "__main__":'
BASES = {"solution": get_solution_text(L4), "starter": templating.blank_source(get_solution_text(L4))}


def build_program(case):
    base = BASES.get(case["style"]) or (CASE_DIRECTORY / "styles" / f"{case['style']}.py").read_text()
    text = templating.apply_text_edits(base, case.get("edits", []))
    if "definitions" in case:  # above the main block, which uses them
        text = templating.apply_text_edits(text, [[MAIN_GUARD, case["definitions"] + MAIN_GUARD]])
    text = case.get("prepend", "") + text + case.get("append", "")
    return text.replace("\n", "\r\n") if case.get("crlf") else text


@pytest.fixture(scope="module")
def students(tmp_path_factory):
    course = CliHarness(tmp_path_factory.mktemp("cases"))
    for number, case in enumerate(CASES):
        course.submit(f"22b{number:04}", build_program(case), case.get("files", {}))
    course.grade()
    return list(course.students().values())


@pytest.mark.timeout(900)
@pytest.mark.parametrize("number", range(len(CASES)), ids=[case["name"] for case in CASES])
def test_case_gets_expected_marks(students, number):
    case, student = CASES[number], students[number]
    marks = index_checks(student)
    losses = {
        check: points for check, points in get_lost_points(student).items() if check not in case.get("either", [])
    }
    assert losses == case.get("lost", {}), {check: marks[check]["message"] for check in get_lost_points(student)}
    assert all(marks[check]["message"] for check in losses)
    for check, word in case.get("says", {}).items():
        assert word in marks[check]["message"].lower()
    for check, text in case.get("line", {}).items():
        file, line = re.search(r"\((\w+\.py):(\d+)\)", marks[check]["message"]).groups()
        assert text in case.get("files", {}).get(file, build_program(case)).splitlines()[int(line) - 1]
    if case.get("unremarked"):
        assert not student["flags"] and not any(mark["message"] for mark in marks.values())
    if case.get("noted"):
        assert student["flags"] or student["awaits_review"] or any(m["message"] for m in marks.values() if m["points"])
