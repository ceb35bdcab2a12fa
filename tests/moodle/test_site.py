"""End-to-end tests of fetching and publishing, through the command line, against the fake Moodle server."""

import os
import shutil
import subprocess
from copy import deepcopy

import pytest

from grader.labspec.lab import read_lab
from tests.support.archives import build_zip
from tests.support.cli_harness import CliHarness, create_template_harness
from tests.support.moodle_server import (
    DAY,
    DOWNLOAD,
    DUE,
    HOUR,
    SAVE,
    STUDENTS_TOKEN,
    TOKEN,
    UPLOAD,
    Person,
    Server,
    Site,
)

ON_TIME, INCORRECT, LATE, EXTENDED, DUE_OVERRIDDEN, REOPENED, RESUBMITTED, ABSENT = range(11, 19)
EXPECTED_GRADES = {ON_TIME: 20, INCORRECT: 2, LATE: 16, EXTENDED: 20, DUE_OVERRIDDEN: 20, REOPENED: 20, RESUBMITTED: 2}
FEEDBACK_PATH = "/feedback.html"


def format_roll(user):
    return f"22b00{user}"


def build_submission_files(course, user, is_correct=True):
    """Return the files of a correct or an incorrect submission by `user`, keyed by path."""
    text = course.solution if is_correct else course.edit_solution(("((pred - target) ** 2).mean()", "None"))
    path = course.submit(format_roll(user), text)
    return {f"/{path.name}": path.read_bytes()}


def create_empty_site(users, **settings):
    return Site(people={n: Person(f"Student {n}", f"s{n}@example.com", format_roll(n)) for n in users}, **settings)


def run_cli(course, *args, token=TOKEN, env=(), **options):
    """Run the command line with `token` in its environment, assert that it is not printed, and return the output."""
    options = options if "input" in options else options | {"stdin": subprocess.DEVNULL}
    output = course.run(*args, env=os.environ | {"MOODLE_TOKEN": token} | dict(env), **options)
    assert token not in output
    return output


def run_grade(course, address, **options):
    return run_cli(course, *course.build_grade_arguments(address), **options)


def run_publish(course, *args, **options):
    return " ".join(run_cli(course, "publish", "--moodle", "--yes", *args, **options).split())


@pytest.fixture(scope="module")
def initial_run(tmp_path_factory):
    course, site = (
        create_template_harness(tmp_path_factory.mktemp("site")),
        create_empty_site([*EXPECTED_GRADES, ABSENT]),
    )
    rubric = course.lab.directory / "lab.toml"
    rubric.write_text(rubric.read_text() + "\n[late]\npercent_per_day = 10\n")
    for user in EXPECTED_GRADES:
        time = DUE + DAY + HOUR if user in (LATE, EXTENDED, DUE_OVERRIDDEN) else DUE - HOUR
        site.hand_in(user, build_submission_files(course, user, user != INCORRECT), time)
    site.extensions[EXTENDED] = site.due_overrides[DUE_OVERRIDDEN] = DUE + 2 * DAY
    site.reopen(REOPENED)
    site.reopen(RESUBMITTED)
    site.hand_in(RESUBMITTED, build_submission_files(course, RESUBMITTED, is_correct=False))
    with Server(site) as server:
        run_grade(course, server.address)
        yield course, server, site, list(server.request_log)


@pytest.fixture
def graded(initial_run, tmp_path):
    """A copy of the graded course, with its server and a copy of its site."""
    course, server, site, request_log = initial_run
    shutil.copytree(course.folder, tmp_path, dirs_exist_ok=True)
    server.site, server.request_log = deepcopy(site), list(request_log)
    server.reconnect()
    return CliHarness(tmp_path, read_lab(tmp_path / "mse")), server, server.site


def test_lateness_accounts_for_extensions_overrides_and_reopening(graded):
    course, _, _ = graded
    assert course.totals() == {
        format_roll(user): expected_grade / 2 for user, expected_grade in EXPECTED_GRADES.items()
    } | {format_roll(ABSENT): None}
    late_seconds = {
        name: student["late_seconds"] for name, student in course.students().items() if student["late_seconds"]
    }
    assert late_seconds == {format_roll(LATE): DAY + HOUR}


def test_only_changed_submissions_are_downloaded_and_stale_grade_is_not_sent(graded):
    course, server, site = graded
    assert server.count_requests(DOWNLOAD) == len(EXPECTED_GRADES)
    run_grade(course, server.address)
    assert server.count_requests(DOWNLOAD) == len(EXPECTED_GRADES)

    site.hand_in(INCORRECT, build_submission_files(course, INCORRECT), DUE - 60)
    assert "handed in again" in run_publish(course)
    assert INCORRECT not in site.gradebook
    server.request_log.clear()
    run_grade(course, server.address)
    assert server.count_requests(DOWNLOAD) == 1
    assert course.totals()[format_roll(INCORRECT)] == 10


def test_publish_is_idempotent_and_logged_and_does_not_store_token(graded):
    course, server, site = graded
    assert "Sent and read back: 7 students" in run_publish(course)
    assert site.gradebook == EXPECTED_GRADES
    for user, expected_grade in EXPECTED_GRADES.items():
        assert f"{expected_grade / 2:g} out of 10." in site.get_grade_record(user).comment
        assert format_roll(user).encode() in site.get_grade_record(user).files[FEEDBACK_PATH]
    assert "Late by 1 d 1 h, which cost 2 marks." in site.get_grade_record(LATE).comment

    write_count = server.count_requests(SAVE, UPLOAD)
    assert "Moodle had 7 already" in run_publish(course)
    assert server.count_requests(SAVE, UPLOAD) == write_count == 2 * len(EXPECTED_GRADES)

    log = " ".join(run_cli(course, "log").split())
    assert log.count("sent to Moodle") == len(EXPECTED_GRADES)
    assert "sent to Moodle: 16" in log
    assert all(TOKEN.encode() in request.body and TOKEN not in request.url for request in server.request_log)
    assert not [path for path in course.folder.rglob("*") if path.is_file() and TOKEN.encode() in path.read_bytes()]


@pytest.mark.parametrize(("answer", "status"), [("n\n", 0), ("", 2)])
def test_publish_requires_confirmation(graded, answer, status):
    course, server, _ = graded
    output = run_cli(course, "publish", "--moodle", input=answer, status=status)
    assert f"{format_roll(LATE)} - -> 16" in " ".join(output.split())
    assert "Nothing was sent" in output
    assert server.count_requests(SAVE, UPLOAD) == 0


def test_manual_changes_are_preserved_without_overwrite(graded):
    course, _, site = graded
    site.grade_manually(ON_TIME, comment="<p>See me.</p>", files={"/notes/by hand.pdf": b"notes"})
    site.grade_manually(INCORRECT, 7)
    assert f"A person gave them 7 in Moodle: {format_roll(INCORRECT)}" in run_publish(course)
    assert site.gradebook == EXPECTED_GRADES | {INCORRECT: 7}
    assert site.get_grade_record(ON_TIME).comment.startswith("<p>See me.</p><p>10 out of 10.")
    assert site.get_grade_record(ON_TIME).files.keys() == {"/notes/by hand.pdf", FEEDBACK_PATH}
    assert site.get_grade_record(ON_TIME).files["/notes/by hand.pdf"] == b"notes"

    site.grade_manually(LATE, 19)
    site.grade_manually(DUE_OVERRIDDEN, files={FEEDBACK_PATH: b"a teacher's page"})
    output = run_publish(course, "--overwrite", format_roll(INCORRECT))
    assert f"A person gave them 19 in Moodle: {format_roll(LATE)}" in output
    assert f"A person changed feedback.html in Moodle: {format_roll(DUE_OVERRIDDEN)}" in output
    assert site.gradebook == EXPECTED_GRADES | {LATE: 19}
    assert site.get_grade_record(DUE_OVERRIDDEN).files == {FEEDBACK_PATH: b"a teacher's page"}


def test_locked_or_overridden_grade_is_reported_and_gets_no_comment(graded):
    course, server, site = graded
    site.locked.add(ON_TIME)
    site.override_gradebook(INCORRECT, 5)
    output = run_publish(course, status=1)
    assert f"marked by a rubric: {format_roll(ON_TIME)}" in output
    assert f"The gradebook has 5.00 for them, which was set there: {format_roll(INCORRECT)}" in output
    assert site.gradebook == {
        user: expected_grade for user, expected_grade in EXPECTED_GRADES.items() if user != ON_TIME
    } | {INCORRECT: 5}
    assert [
        (site.get_grade_record(user).comment, site.get_grade_record(user).files) for user in (ON_TIME, INCORRECT)
    ] == [("", {})] * 2

    upload_count = server.count_requests(UPLOAD)
    assert f"marked by a rubric: {format_roll(ON_TIME)}" in run_publish(course, status=1)
    assert (server.count_requests(UPLOAD), site.get_grade_record(ON_TIME).comment) == (upload_count, "")


def test_publish_preserves_workflow_states_and_hidden_files(graded):
    course, _, site = graded
    site.has_workflow = True
    site.release(ON_TIME)
    site.workflow[LATE] = "inreview"
    site.grade_manually(INCORRECT, files={"/notes.pdf": b"notes"})
    run_publish(course)
    assert {user: state for user, state in site.workflow.items() if state} == {ON_TIME: "released", LATE: "inreview"}
    assert site.gradebook == {ON_TIME: 20}
    assert site.get_grade_record(LATE).grade == 16
    assert site.get_grade_record(INCORRECT).files == {"/notes.pdf": b"notes"}

    for user in EXPECTED_GRADES:
        site.release(user)
    run_publish(course)
    assert site.gradebook == EXPECTED_GRADES
    assert all(FEEDBACK_PATH in site.get_grade_record(user).files for user in EXPECTED_GRADES)
    assert site.get_grade_record(INCORRECT).files["/notes.pdf"] == b"notes"


def test_publish_resumes_after_disconnect(graded):
    course, server, site = graded
    server.disconnect_after(3, SAVE)
    assert "does not answer" in run_publish(course, status=1)
    assert len(site.gradebook) == 3

    server.reconnect()
    server.request_log.clear()
    run_publish(course)
    assert site.gradebook == EXPECTED_GRADES
    assert server.count_requests(SAVE) == len(EXPECTED_GRADES) - 3
    assert " ".join(run_cli(course, "log").split()).count("sent to Moodle") == len(EXPECTED_GRADES)


def test_team_members_share_grade_and_can_be_overridden_individually(course):
    teams = {11: 13, 12: 13, 13: 11, 14: 11}  # each team has the number of a user in the other
    site = create_empty_site(teams, has_teams=True)
    for user, team in teams.items():
        site.people[user].group = team
    site.hand_in(11, build_submission_files(course, 11))
    site.hand_in(14, build_submission_files(course, 14, is_correct=False))
    with Server(site) as server:
        run_grade(course, server.address)
        assert server.count_requests(DOWNLOAD) == 2
        course.run("override", format_roll(12), "total", "6", "--reason", "Did less")
        run_publish(course)
    assert site.gradebook == {11: 20, 12: 12, 13: 2, 14: 2}
    assert all(FEEDBACK_PATH in site.get_grade_record(user).files for user in teams)


def test_students_from_zip_are_not_duplicated_by_fetch(course):
    site, entries = create_empty_site([ON_TIME, INCORRECT]), {}
    site.people[INCORRECT].idnumber = ""
    for user, participant in (ON_TIME, INCORRECT), (INCORRECT, ON_TIME):  # a participant's number is no user's id
        files = build_submission_files(course, user, user == ON_TIME)
        site.hand_in(user, files)
        entries |= {f"Student {user}_{participant}_assignsubmission_file{path}": files[path] for path in files}
    (course.folder / "download.zip").write_bytes(build_zip(entries))
    course.grade("download.zip")
    with Server(site) as server:
        run_grade(course, server.address)
        assert course.totals() == {format_roll(ON_TIME): 10, format_roll(INCORRECT): 1}
        run_publish(course)
    assert site.gradebook == {ON_TIME: 20, INCORRECT: 2}


@pytest.mark.parametrize(
    ("settings", "token", "path", "expected_message"),
    [
        ({"tokens": {}}, TOKEN, "/mod/assign/view.php?id=61", "may have expired"),
        ({"are_services_enabled": False}, TOKEN, "/mod/assign/view.php?id=61", "Web services are off"),
        ({}, STUDENTS_TOKEN, "/mod/assign/view.php?id=61", "may not grade"),
        ({}, TOKEN, "/mod/assign/view.php?id=6", "no such assignment"),
        ({}, TOKEN, "/elsewhere/mod/assign/view.php?id=61", "does not answer as Moodle does"),
        ({}, TOKEN, f"/course/view.php?id=2&token={TOKEN}", "no assignment's address"),
    ],
    ids=["expired", "services off", "no permission", "wrong id", "wrong site", "wrong page"],
)
def test_api_error_prints_one_line_with_remediation(course, settings, token, path, expected_message):
    with Server(create_empty_site([ON_TIME], **settings)) as server:
        [line] = run_grade(course, server.url + path, token=token, status=2).splitlines()
    assert expected_message in line


def test_plain_http_is_rejected_before_connecting(course):
    with Server(Site()) as server:  # as the proxy, it would get any request
        proxy = {"http_proxy": server.url, "https_proxy": server.url, "no_proxy": "", "NO_PROXY": ""}
        output = run_grade(course, "http://moodle.invalid/mod/assign/view.php?id=61", env=proxy, status=2)
    [line] = output.splitlines()
    assert "https://" in line
    assert server.request_log == []


def test_interrupted_publish_rolls_back_feedback_of_dropped_grade(graded):
    course, server, site = graded
    site.locked.add(ON_TIME)
    server.disconnect_after(len(EXPECTED_GRADES), SAVE)
    run_publish(course, status=1)
    server.reconnect()
    run_publish(course, status=1)
    assert (site.get_grade_record(ON_TIME).comment, list(site.get_grade_record(ON_TIME).files)) == ("", [])


def test_manual_sentence_inside_generated_comment_is_preserved(graded):
    course, _, site = graded
    run_publish(course)
    generated_comment = site.get_grade_record(LATE).comment
    site.grade_manually(LATE, comment=generated_comment.replace("The feedback", "See me on Monday. The feedback"))
    run_publish(course)
    assert site.get_grade_record(LATE).comment == f"<p>See me on Monday.</p>{generated_comment}"


def test_hidden_comment_added_after_interrupted_publish_is_preserved(graded):
    course, server, site = graded
    site.has_workflow = True
    server.disconnect_after(1, SAVE)
    run_publish(course, status=1)
    server.reconnect()
    unsent = next(user for user in EXPECTED_GRADES if site.get_grade_record(user).grade < 0)
    site.grade_manually(unsent, comment="<p>See me.</p>")
    run_publish(course)
    assert site.get_grade_record(unsent).comment == "<p>See me.</p>"
