"""A TA's workflow from grading to publishing, through the command line."""

import csv
import re
import sqlite3
import subprocess
import zipfile

import pytest

from tests.support.cli_harness import GRADER, CliHarness, index_checks


def build_doubled_solution(course, scaling=" * 2"):
    return course.edit_solution((".mean()", f".mean(){scaling}"))


def read_feedback_pages(course):
    with zipfile.ZipFile(course.results / "publish/feedback.zip") as feedback:
        return {name: feedback.read(name).decode() for name in feedback.namelist()}


def test_scores_and_log_through_grading_workflow(course):
    course.submit("s1", course.edit_solution(("** 2", "** 2.0")))
    course.submit("s2", build_doubled_solution(course))
    course.submit("s3", build_doubled_solution(course, " / 0.5"))
    course.submit("s4", course.solution + "def broken(:\n")
    (course.folder / "roster.csv").write_text("roll,name\n" + "".join(f"s{n},Name {n}\n" for n in range(1, 6)))
    assert "5 students: 1 graded, 3 to review, 1 missing." in course.grade(course.uploads, "--roster", "roster.csv")
    assert course.totals() == {"s1": 10, "s2": 1, "s3": 1, "s4": 1, "s5": None}

    queue = course.run("review")
    summary, _, rest = queue.partition("\n\n")
    assert summary == "Students: 1 with nothing that runs; 2 in 1 group to rule on; 1 flagged."
    assert re.match(r"s4 .*SyntaxError.*assignment.py:8", " ".join(rest.split()))
    assert "Group g1: 2 students, 18 marks at stake" in queue
    assert "Still awaiting review (see grader review):\n  s2, s3, s4" in course.run("publish")

    assert "is now stale" in course.run("rule", "g1", "--credit", 0.5, "--reason", "A factor of 2")
    course.run("override", "S1", "layout", 0, "--reason", "Sent by post")
    course.run("override", "s5", "total", 7, "--reason", "Oral exam")
    assert course.totals() == {"s1": 9, "s2": 5.5, "s3": 5.5, "s4": 1, "s5": 7}

    late_upload = course.submit("s6", build_doubled_solution(course, " * 4 / 2"))
    output = course.run("grade", late_upload, "--sandbox", "native")  # the lab and the roster are remembered
    assert "Ran the code of 1 student." in output and "s6  - -> 5.5" in output
    assert "Ran the code of 0 students.\nNo marks moved." in course.grade()

    rubric = course.lab.directory / "lab.toml"
    rubric.write_text(rubric.read_text().replace("points = 9", "points = 19"))
    output = course.grade()
    assert "Ran the code of 0 students." in output and "s2  5.5 -> 10.5   loss 4.5 -> 9.5" in output
    expected = {"s1": 19, "s2": 10.5, "s3": 10.5, "s4": 1, "s5": 7, "s6": 10.5}
    assert course.totals() == expected
    assert "Ran the code of 5 students.\nNo marks moved." in course.grade(course.uploads, "--force")

    course.run("publish")
    assert (
        "A factor of 2" in read_feedback_pages(course)["roll-s6.html"]
        and "Oral exam" in read_feedback_pages(course)["roll-s5.html"]
    )
    with (course.results / "grades.csv").open(encoding="utf-8-sig") as table:
        assert {row["roll"]: float(row["total"]) for row in csv.DictReader(table)} == expected

    course.run("rule", "g1", "--withdraw", "--reason", "Too kind")
    course.run("override", "s5", "total", "--withdraw", "--reason", "Wrong student")
    assert course.totals() == expected | {"s2": 1, "s3": 1, "s5": None, "s6": 1}
    assert [line.split("  ", 3)[3] for line in course.run("log", "s2").splitlines() if " total " in line] == [
        "total - -> 1  graded s2_L1.tar.gz",
        "total 1 -> 5.5  ruling on g1 (loss) keeps 50%: A factor of 2",
        "total 5.5 -> 10.5  the rubric changed",
        "total 10.5 -> 1  ruling on g1 (loss) withdrawn: Too kind",
    ]
    with pytest.raises(sqlite3.IntegrityError, match="append-only"):
        sqlite3.connect(course.results / "gradebook.sqlite").execute("DELETE FROM log")


def test_substitute_file_is_tried_adopted_and_survives_regrade(course):
    upload = course.submit("22b0001", course.edit_solution(("return ((", "print('here'); return 1 / 0 + ((")))
    course.grade()
    course.run("override", "22b0001", "layout", 0.5, "--reason", "Late")
    (course.folder / "mended.py").write_text(course.solution)
    archive_bytes = upload.read_bytes()
    upload.unlink()

    output = course.run("rerun", "22b0001", "--check", "loss")
    assert "No marks moved" in output and "Output of loss:\nhere" in output and "line 6, in squared_error" in output
    log = course.run("log")
    assert "0.5 -> 9.5 of 10\n  loss  0 -> 9" in course.run("rerun", "22b0001", "--with", "mended.py")
    assert (course.totals(), course.run("log")) == ({"22b0001": 0.5}, log)

    course.run("rerun", "22b0001", "--with", "mended.py", "--keep", "--reason", "Sent by email")
    upload.write_bytes(archive_bytes)
    assert "Ran the code of 0 students" in course.grade()
    assert course.totals() == {"22b0001": 9.5}
    assert course.students()["22b0001"]["flags"] == ["The override of layout was made before this code came."]
    assert "kept mended.py: Sent by email" in course.run("log", "22b0001")
    assert course.run("show", "22b0001", "--source") == course.solution


def test_reverted_upload_is_regraded_and_duplicates_are_flagged(course):
    for text, total in (course.solution, 10), (build_doubled_solution(course), 1), (course.solution, 10):
        course.submit("s1", text)
        course.grade()
        assert course.totals() == {"s1": total}
    course.run("handout", "--lab", course.lab.directory)
    starter = (course.folder / "handout/assignment.py").read_text()
    for roll, text in {"s2": course.solution, "s3": starter, "s4": starter}.items():
        course.submit(roll, text)
    course.grade()
    duplicate_rolls = [
        roll for roll, student in course.students().items() if "byte for byte" in "".join(student["flags"])
    ]
    assert duplicate_rolls == ["s1", "s2"]

    course.run("export", "sources", "s2")
    assert [path.read_text() for path in course.folder.glob("sources/*/*")] == [course.solution]
    (course.folder / "sources/s2/assignment.py").write_text("my edits")
    assert "exists and differs" in course.run("export", "sources", status=2)


def test_concurrent_overrides_are_all_stored(course):
    rolls = [f"s{index}" for index in range(8)]
    for roll in rolls:
        course.submit(roll, course.solution)
    course.grade()
    commands = [[*GRADER, "override", roll, "loss", roll[1], "--reason", "At once"] for roll in rolls]
    processes = [subprocess.Popen(command, cwd=course.folder, stdout=subprocess.DEVNULL) for command in commands]
    assert [process.wait() for process in processes] == [0] * 8
    assert course.totals() == {roll: 1 + int(roll[1]) for roll in rolls}
    assert course.run("log").count(" loss 9 -> ") == 8


HINGE, NLL = "torch.relu(1 - sign * pred).mean()", "-(label * torch.log(pred) + (1 - label) * torch.log(1 - pred))"
PAIRS, SCORE = "torch.relu(negative - positive[:, None]).sum()", "else correct / total"
UNSHAPED = ("pred, label = pred.r", "given = pred, label\n        pred, label = pred.r")  # right for B x 1 labels only
UNKNOWN_MISTAKES = [
    [  # a margin of 2
        [(HINGE, "torch.relu(2 - sign * pred).mean()")],
        [(HINGE, "(2 - torch.where(label == 1, pred, -pred)).clamp(min=0).sum() / len(pred)")],
        [(HINGE, "torch.relu(2 - (2 * given[1] - 1) * given[0]).mean()"), UNSHAPED],
    ],
    [  # halved
        [(NLL, f"0.5 * {NLL}")],
        [(NLL, "(torch.nn.functional.binary_cross_entropy(pred, label.float()) / 2)")],
        [(NLL, "-torch.where(label == 1, pred, 1 - pred).sqrt().log()")],
    ],
    [  # squared
        [(PAIRS, "torch.relu(negative - positive[:, None]).square().sum()")],
        [(PAIRS, "((pred - pred[:, None]).clamp(min=0) ** 2 * (label[:, None] > label)).sum()")],
    ],
    [  # the error rate
        [(SCORE, "else 1 - correct / total")],
        [("(pred > 0.5) == label", "pred.round() != label"), ("(pred >= 0) == label", "(pred < 0) == label")],
    ],
]


def test_four_rulings_resolve_forty_students_with_four_unknown_mistakes(tmp_path):
    course = CliHarness(tmp_path)
    for index in range(200):
        implementations = UNKNOWN_MISTAKES[index % 4] if index < 40 else [[]]
        course.submit(f"22b{index:04}", course.edit_solution(*implementations[index // 4 % len(implementations)]))
    assert "200 students: 160 graded, 40 to review." in course.grade()
    groups = re.findall(r"Group (g\d+): (\d+) students", course.run("review"))
    assert [size for _, size in groups] == ["10"] * 4
    for group, _ in groups:
        course.run("rule", group, "--credit", 0.5, "--reason", "Close enough")
    students = course.students()
    assert "Group" not in course.run("review") and not any(student["awaits_review"] for student in students.values())
    assert [students[f"22b{index:04}"]["total"] for index in range(40)] == [95, 95, 95, 93] * 10
    assert index_checks(students["22b0000"])["vectorised.svm"]["status"] == "passed"
