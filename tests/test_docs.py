"""The commands and the example that the docs show, run as they are written."""

import re
import shlex
import shutil

import pytest

from grader.authoring.scaffold import TEMPLATE_DIRECTORY
from submissions.pack import pack
from tests.support.cli_harness import ROOT, CliHarness

pytestmark = pytest.mark.long

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", ROOT / "CHANGELOG.md", *ROOT.glob("docs/*.md")]


def read_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def run_commands(course, page):
    commands = [
        shlex.split(line, comments=True) for block in read_code_blocks(page, "sh") for line in block.splitlines()
    ]
    grader_commands = [command[1:] for command in commands if command[:1] == ["grader"] and "--cluster" not in command]
    assert grader_commands
    for command in grader_commands:
        course.run(*command, *["--sandbox", "native"] * (command[0] in ("grade", "verify")))


def test_grading_page_commands_run_in_order(tmp_path):
    course = CliHarness(tmp_path)
    pack(ROOT / "submissions/sample/class.toml", course.uploads)
    rows = ['Identifier,"ID number",Status,Grade,"Maximum grade","Last modified (grade)"']
    for number in 6, 11, 12, 14:
        student_directory = tmp_path / "download" / f"Made Up_{number}_assignsubmission_file"
        student_directory.mkdir(parents=True)
        shutil.move(course.uploads / f"99z{number:04}_L4.tar.gz", student_directory)
        rows.append(f"Participant {number},99z{number:04},Submitted for grading,,100,-")
    shutil.make_archive(tmp_path / "download", "zip", tmp_path / "download")
    (tmp_path / "worksheet.csv").write_text("\n".join(rows))
    (tmp_path / "mended.py").write_text(course.edit_solution(("import random", "import random  # mended")))
    shutil.copy(course.uploads / "99z0005_L4.tar.gz", tmp_path)

    run_commands(course, "docs/grading.md")
    assert course.totals() == {"99z0005": 95, "99z0006": 78, "99z0011": 96, "99z0012": 100, "99z0014": 95}
    assert (
        "Participant 14,99z0014,Submitted for grading,95.00" in (course.results / "publish/worksheet.csv").read_text()
    )


def test_accuracy_page_commands_run(tmp_path):
    (sample := tmp_path / "submissions/sample-accuracy").mkdir(parents=True)
    members = pack(ROOT / "submissions/sample-accuracy/class.toml", sample).student
    run_commands(CliHarness(tmp_path), "docs/accuracy.md")
    assert (tmp_path / "results/accuracy/grades.csv").read_text().count("\n") == 1 + len(members)


def test_labs_page_commands_run_and_examples_match_template(tmp_path):
    course = CliHarness(tmp_path)
    run_commands(course, "docs/labs.md")
    shown = read_code_blocks("docs/labs.md", "toml") + read_code_blocks("docs/labs.md", "python")
    assert [path.name for path in TEMPLATE_DIRECTORY.glob("*.*") if path.read_text() not in shown] == []
    assert "** 2" not in (tmp_path / "mylab-handout/assignment.py").read_text()


def test_labs_page_example_judge_runs(course):
    course.submit("s1", course.edit_solution((".mean()", ".mean() / 2")))
    (course.lab.directory / "variants.toml").unlink()
    check = (
        "import torch\ndef training(student, probe):\n    return student.squared_error(torch.ones(1), torch.zeros(1))"
    )
    (course.lab.directory / "checks.py").write_text(check)
    (course.lab.directory / "judges.py").write_text(read_code_blocks("docs/labs.md", "python")[-1])
    rubric = course.lab.directory / "lab.toml"
    rubric.write_text(rubric.read_text().replace('"loss"', '"training"'))
    course.grade()
    assert "The accuracy is only 0.50." in course.run("show", "s1")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    links = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []
