"""A failure of the grader loses no result, and never produces a zero score."""

import random
import resource
import signal
import sqlite3
import subprocess
from contextlib import closing

import pytest

from tests.support import crashes
from tests.support.cli_harness import SANDBOXES, create_template_harness

pytestmark = pytest.mark.long

STUDENT_COUNT = 16


@pytest.fixture(params=SANDBOXES)
def slow_course(request, tmp_path):
    course = create_template_harness(tmp_path, request.param)
    for index in range(STUDENT_COUNT):
        text = course.edit_solution((".mean()", ".sum()")) if index % 2 else course.solution
        course.submit(f"s{index:02}", f"{text}import time; time.sleep(0.3)  # {index}\n")
    return course


EXPECTED_TOTALS = {f"s{index:02}": 5.5 if index % 2 else 10 for index in range(STUDENT_COUNT)}


def count_results(course):
    try:
        with closing(sqlite3.connect(f"file:{course.results}/gradebook.sqlite?mode=ro", uri=True)) as database:
            return database.execute("SELECT count(*) FROM results").fetchone()[0]
    except sqlite3.Error:
        return 0


def test_random_kills_preserve_results(slow_course):
    rng = random.Random(3)
    for _ in range(4):
        previous_count = count_results(slow_course)
        crashes.stop_at_random(slow_course, rng, max_delay_seconds=5)
        assert count_results(slow_course) >= previous_count
    slow_course.grade()
    assert slow_course.totals() == EXPECTED_TOTALS
    assert len(slow_course.run("log").splitlines()) == STUDENT_COUNT


def test_sigint_preserves_results_and_next_run_resumes(slow_course):
    process = crashes.start_grading(slow_course, "--jobs", 1)
    crashes.wait_until(lambda: count_results(slow_course) >= 2)
    process.send_signal(signal.SIGINT)
    output = process.communicate()[0]
    assert "same command resumes" in output and "Traceback" not in output
    assert set(slow_course.totals().values()) == {10, 5.5, None}
    assert f"Ran the code of {STUDENT_COUNT - count_results(slow_course)} students" in slow_course.grade()
    assert slow_course.totals() == EXPECTED_TOTALS


def test_killed_worker_gives_error_that_next_run_retries(slow_course):
    process = crashes.start_grading(slow_course, "--jobs", 1)
    crashes.wait_until(lambda: count_results(slow_course) >= 1)
    if slow_course.sandbox == "docker":
        subprocess.run(["docker", "kill", *crashes.list_containers(process)], check=True)
    else:
        crashes.list_descendants(process)[0].kill()
    assert "The grader failed on 1 student" in process.communicate()[0]
    assert process.returncode == 1
    assert [student["total"] for student in slow_course.students().values() if student["status"] == "error"] == [None]
    assert "Ran the code of 1 student." in slow_course.grade()
    assert slow_course.totals() == EXPECTED_TOTALS


def test_concurrent_run_is_rejected_while_other_commands_work(slow_course):
    process = crashes.start_grading(slow_course, "--jobs", 1)
    crashes.wait_until(lambda: count_results(slow_course) >= 1)
    assert "Another `grader grade`, `explain` or `publish --moodle` is running" in slow_course.grade(status=2)
    assert "10/10" in slow_course.run("show", "s00")
    slow_course.run("override", "s00", "loss", 3, "--reason", "meanwhile")
    process.communicate()
    assert process.returncode == 0
    assert slow_course.totals() == EXPECTED_TOTALS | {"s00": 4}


def test_full_disk_gives_error_instead_of_zero(course):
    course.submit("s1", course.solution)
    course.grade()
    course.submit("s2", f"{course.solution}print('x' * 60_000)")
    size_bytes = (course.results / "gradebook.sqlite").stat().st_size
    output = course.grade(
        status=1, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size_bytes, size_bytes))
    )
    assert "No mark is lost" in output
    assert (course.totals(), course.students()["s2"]["status"]) == ({"s1": 10, "s2": None}, "error")
    course.grade()
    assert course.totals() == {"s1": 10, "s2": 10}
