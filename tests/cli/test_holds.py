"""Held students, from `grade` to `publish`."""

import zipfile

TAMPERING_CODE = "import gc\ngc.get_objects()\n"


def publish_and_list_rolls(course):
    output = course.run("publish")
    with zipfile.ZipFile(course.results / "publish/feedback.zip") as feedback:
        rolls = [name.removeprefix("roll-").removesuffix(".html") for name in feedback.namelist()]
    table = (course.results / "publish/gradebook.csv").read_text()
    assert [line.partition(",")[0] for line in table.splitlines()[1:]] == rolls
    return rolls, output


def list_held_rolls(course):
    return [roll for roll, student in course.students().items() if student["held"]]


def test_held_student_is_unpublished_until_hold_ends(course):
    course.submit("s1", course.edit_solution((".mean()", ".mean() * 2")))
    course.submit("s2", TAMPERING_CODE + course.solution)
    course.submit("s3", "import einops\n" + course.edit_solution((".mean()", ".mean() * einops.one")))
    for participant in 7, 8:
        (directory := course.uploads / f"Some One_{participant}_assignsubmission_file").mkdir()
        course.submit("s4", course.solution).rename(directory / "s4_L1.tar.gz")
    assert "5 students: 0 graded, 1 to review, 4 held." in course.grade()
    assert list_held_rolls(course) == ["participant-7", "participant-8", "s2", "s3"]
    assert list(course.totals().values()) == [10, 10, 1, 10, 1]
    summary, _, queue = course.run("review").partition("\n\n")
    assert summary.startswith("Students: 4 held;")
    assert queue.startswith("Held: The code reached for the garbage collector (assignment.py:2)")
    assert "provisional" in course.run("show", "s2")
    rolls, output = publish_and_list_rolls(course)
    assert rolls == ["s1"] and "held (see grader review):\n  participant-7, participant-8, s2, s3" in output

    assert "s1 is not held" in course.run("clear", "s1", "--reason", "Why not", status=2)
    course.run("clear", "s2", "--reason", "It looks for a leak")
    course.run("override", "s3", "loss", 9, "--reason", "Right, with einops")
    course.grade(course.uploads, "--force")
    assert publish_and_list_rolls(course)[0] == ["s1", "s2", "s3"]
    assert "hold cleared: It looks for a leak" in course.run("log", "s2")

    course.submit("s2", TAMPERING_CODE + course.solution + "# Other code, which nobody has looked at.\n")
    course.grade()
    assert list_held_rolls(course)[2:] == ["s2"]
