"""`grader explain` and `grader accept`, through the real sandbox."""

import re
import subprocess
import zipfile

import pytest

from tests.support.cli_harness import SANDBOXES, CliHarness, create_harness, create_template_harness, index_checks

SOLUTION = """
def positives(numbers):
    kept = []
    for number in numbers:
        if number > 0:
            kept.append(number)
    return kept

def mean(numbers):
    return sum(numbers) / len(numbers)
"""
CHECKS = """
def positives(student, probe):
    for size in 0, 1, 4, 9:
        yield student.positives([0, *probe.rng.integers(-50, 50, size).tolist(), 7])

def mean(student, probe):
    for size in 1, 4, 9:
        yield student.mean(probe.rng.integers(1, 50, size).tolist())
"""
BUG_EDITS = {
    "threshold": [("> 0", ">= 0")],
    "indent": [("    return kept", "        return kept")],
    "typo": [("return kept", "return kpet")],
    "colon": [("in numbers:", "in numbers")],
    "endless": [("    return kept", "    while len(kept) > 0:\n        pass\n    return kept")],
    "two": [("> 0", "< 0"), ("/ len", "// len")],
}


def apply_edits(edits):
    text = SOLUTION
    for old, new in edits:
        text = text.replace(old, new)
    return text


def publish_and_read_feedback(harness, roll, *options):
    harness.run("publish", *options)
    with zipfile.ZipFile(harness.results / "publish/feedback.zip") as pages:
        return pages.read(f"roll-{roll}.html").decode()


def get_fix_group(harness, roll):
    return harness.students()[roll]["fixes"][0]["group"]


@pytest.mark.parametrize("sandbox", SANDBOXES)
def test_patches_apply_and_earn_full_marks_and_search_changes_no_grade(tmp_path, sandbox):
    harness = create_harness(tmp_path, SOLUTION, CHECKS, settings="[limits]\ncpu = 1", sandbox=sandbox)
    texts = {name: apply_edits(edits) for name, edits in BUG_EDITS.items()}
    texts["windows"] = "\ufeff" + texts["threshold"].replace("\n", "\r\n").rstrip()
    texts["latin"] = texts["threshold"].replace("kept = []", "kept = []  # gardé").encode("cp1252")
    texts["declared"] = b"# coding: latin-1" + texts["latin"]
    for name, text in (texts | {"right": SOLUTION}).items():
        harness.submit(f"{name}1", text)
    harness.grade()
    before = harness.totals()
    assert f"A fix is proved for {len(texts)} of {len(texts)} students" in harness.run("explain")
    assert harness.totals() == before

    harness.run("export", "sources")
    for name in texts:
        [file] = (tmp_path / "sources").glob(f"{name}1*/assignment.py")
        for fix in harness.students()[f"{name}1"]["fixes"]:
            subprocess.run(["patch", "-p1", "--binary"], cwd=file.parent, input=fix["patch"].encode(), check=True)
        harness.submit(f"{name}1", file.read_bytes())
    harness.grade()
    assert set(harness.totals().values()) == {before["right1"]}


def test_edit_that_overfits_seed_or_breaks_another_check_is_rejected(tmp_path):
    solution = "def square(a):\n    return a * a\n\ndef offset(a):\n    return a + 5\n\ndef base():\n    return 3\n"
    tests = (
        "def square(student, probe):\n    return student.square(int(probe.rng.integers(99, 9999)))\n\n"
        "def offset(student, probe):\n    return student.offset(1)\n\n"
        "def base(student, probe):\n    return student.base()\n"
    )
    harness = create_harness(tmp_path, solution, tests)
    harness.submit("s1", solution.replace("a + 5", "a + base() + 1"))
    harness.submit("s2", solution.replace("a * a", "0"))
    harness.submit("s3", "def square(a):\n    import os; os._exit(0)\n")
    harness.grade()
    [answer] = re.findall(r"\d{4,}", index_checks(harness.students()["s2"])["square"]["message"])
    harness.submit("s2", solution.replace("a * a", f"{answer} + 1"))
    harness.grade()
    harness.run("explain")
    patches = {roll: "".join(fix["patch"] for fix in student["fixes"]) for roll, student in harness.students().items()}
    assert re.findall(r"(?m)^- +(.*)", patches["s1"]) == ["return a + base() + 1"]
    assert not re.search(rf"(?m)^\+.*{answer}", patches["s2"])


def test_feedback_shows_fix_location_and_shows_diff_only_when_enabled(tmp_path):
    harness = create_template_harness(tmp_path)
    for roll, name in ("s1", "pred"), ("s2", "guess"):
        harness.submit(roll, harness.edit_solution(("pred - target", "pred + target")).replace("pred", name))
    harness.submit("s3", harness.edit_solution((".mean()", ".mean() * 2")))
    harness.grade()
    assert "It is twice the right value." in " ".join(harness.run("show", "s3").split())
    assert "its line is not known" in index_checks(harness.students()["s1"])["loss"]["message"]

    harness.run("explain")
    fix = get_fix_group(harness, "s1")
    assert get_fix_group(harness, "s2") == fix != get_fix_group(harness, "s3")
    assert f"Fix {fix}: 2 students, 18 marks at stake" in harness.run("review")
    page = publish_and_read_feedback(harness, "s1")
    assert "The fault is on line 6" in page and "pred - target" not in page
    assert "pred - target" in publish_and_read_feedback(harness, "s1", "--fixes")

    harness.run("accept", fix, "--penalty", 2, "--reason", "A slip of one sign")
    harness.grade(harness.uploads, "--force")
    assert harness.totals() == {"s1": 8, "s2": 8, "s3": 1}
    page = publish_and_read_feedback(harness, "s1")
    assert "A slip of one sign" in page and "pred - target" in page
    assert "accepted, less 2 marks" in harness.run("log", "s1")
    assert f"Fix {fix}" not in harness.run("review")

    harness.submit("s2", harness.edit_solution(("pred - target", "pred * target")))
    harness.grade()
    assert harness.totals()["s2"] == 1, "the decision was made on other work"
    harness.run("accept", fix, "--penalty", 50, "--reason", "More than is at stake")
    assert harness.totals()["s1"] == 1
    harness.run("accept", fix, "--penalty", 0, "--reason", "No cost")
    assert harness.totals()["s1"] == 10
    harness.run("accept", fix, "--withdraw", "--reason", "Second thoughts")
    assert harness.totals()["s1"] == 1
    assert "There is no fix f00000" in harness.run("accept", "f00000", "--penalty", 1, "--reason", "None", status=2)
    assert "from 0 up" in harness.run("accept", fix, "--penalty", "nan", "--reason", "None", status=2)


def test_lab_change_invalidates_fixes(tmp_path):
    harness = create_harness(tmp_path, SOLUTION, CHECKS)
    harness.submit("s1", apply_edits(BUG_EDITS["threshold"]))
    harness.grade()
    harness.run("explain", "s1")
    assert harness.students()["s1"]["fixes"]
    (harness.lab.directory / "checks.py").write_text(CHECKS.replace("1, 4, 9", "1, 4, 11"))
    harness.grade()
    assert harness.students()["s1"]["fixes"] == []


def test_review_output_is_truncated_for_many_groups(tmp_path):
    harness = create_harness(tmp_path, SOLUTION, CHECKS)
    for number in range(2, 42):
        harness.submit(f"s{number}", apply_edits([("/ len(numbers)", f"/ len(numbers) + {number}")]))
    harness.grade()
    queue = harness.run("review")
    assert queue.startswith("Students: 40 in 40 groups to rule on.") and "32 more are not shown" in queue
    assert (queue.count("Group g"), harness.run("review", "--all").count("Group g")) == (8, 40)


@pytest.mark.long
@pytest.mark.timeout(900)
def test_reported_lines_in_lab_4_variants_are_modified_lines(tmp_path):
    harness = CliHarness(tmp_path)
    texts = {f"v{index}": harness.edit_solution(*variant.edits) for index, variant in enumerate(harness.lab.variants)}
    for roll, text in texts.items():
        harness.submit(roll, text)
    harness.grade()
    reported_lines = [
        (roll, texts[roll].splitlines()[int(line) - 1])
        for roll, student in harness.students().items()
        for check in student["checks"]
        for line in re.findall(r"\(assignment.py:(\d+)\)", check["message"])
    ]
    assert [(roll, line) for roll, line in reported_lines if line in harness.solution.splitlines()] == []
    assert reported_lines


def test_grader_error_on_one_submission_does_not_abort_others(tmp_path):
    judges = "from grader.judging.verdict import passed\nJUDGES = {'d': lambda e: passed(notes=(f'{1 / e.seen}',))}"
    check_source = "def c(s, p): return s.f()\ndef d(s, p): return s.g()"
    harness = create_harness(
        tmp_path, "def f():\n    return 1\ndef g():\n    return 5", check_source, {"judges.py": judges}
    )
    # Once this one is fixed, the judge divides by 0.
    harness.submit("s1", "def f():\n    return 2\ndef g():\n    return f() - 1")
    harness.submit("s2", "def f():\n    return 2\ndef g():\n    return 5")
    harness.grade()
    output = harness.run("explain", status=1)
    assert "The grader failed on 1 submission" in output and "ZeroDivisionError" in output
    assert {roll: len(student["fixes"]) for roll, student in harness.students().items()} == {"s1": 0, "s2": 1}
