"""End-to-end tests under settings that change Moodle's behaviour: groups, penalties, attempts and workflows."""

import csv
import io

import pytest

from tests.intake.test_tables import save_table
from tests.moodle.test_downloads import make_worksheet_row
from tests.moodle.test_site import (
    FEEDBACK_PATH,
    build_submission_files,
    create_empty_site,
    format_roll,
    run_cli,
    run_grade,
    run_publish,
)
from tests.support.archives import build_zip
from tests.support.cli_harness import create_template_harness
from tests.support.moodle_importer import HEADER
from tests.support.moodle_server import (
    DAY,
    DUE,
    HOUR,
    MANAGERS_TOKEN,
    SEPARATE_GROUPS,
    TEACHERS_TOKEN,
    VISIBLE_GROUPS,
    Server,
)

FIRST, SECOND, THIRD, FOURTH = range(11, 15)
LATE_TIME = DUE + 26 * HOUR
IMAGE_COMMENT = (
    '<p>See <a href="@@PLUGINFILE@@/plot.png">this</a> &amp; <a href="https://example.com/?a=1&amp;b=2">that</a>.</p>\n'
    '<p><img src="@@PLUGINFILE@@/plot.png" alt="plot"></p>'
)


@pytest.fixture
def course(tmp_path):
    """A course whose lab is out of 10, and deducts 10% a day."""
    course = create_template_harness(tmp_path)
    with (course.lab.directory / "lab.toml").open("a") as rubric:
        rubric.write("\n[late]\npercent_per_day = 10\n")
    return course


def create_site(course, times, groups=(), **settings):
    """Return a site on which each user in `times` has submitted a correct solution at that time."""
    site = create_empty_site(times, **settings)
    for user, group in dict(groups).items():
        site.people[user].group = group
    for user, time in times.items():
        site.hand_in(user, build_submission_files(course, user), time)
    return site


def override_total(course, user, total):
    course.run("override", format_roll(user), "total", total, "--reason", "Regraded")


def get_held_rolls(course):
    return {name for name, student in course.students().items() if student["held"]}


def create_grouped_site(course, **settings):
    """The TA's first group has 3 extra days. Only THIRD is on time, and FOURTH has an override."""
    times = {FIRST: LATE_TIME, SECOND: LATE_TIME, THIRD: DUE - HOUR, FOURTH: LATE_TIME}
    groups = {FIRST: 1, SECOND: 2, THIRD: 2, FOURTH: 2}
    overrides = {"group_due_overrides": {1: DUE + 3 * DAY}, "due_overrides": {FOURTH: DUE + 2 * DAY}}
    return create_site(course, times, groups, **overrides, **settings)


def test_due_date_is_the_students_and_not_the_callers(course):
    site = create_grouped_site(course, ta_groups=(1,))
    with Server(site) as server:
        run_grade(course, server.address)
        run_publish(course)
    assert site.gradebook == {FIRST: 20, SECOND: 16, THIRD: 20, FOURTH: 20}


def test_late_policy_added_after_fetch_uses_own_due_dates(tmp_path):
    course = create_template_harness(tmp_path)
    with Server(create_grouped_site(course, ta_groups=(1,))) as server:
        run_grade(course, server.address)
    late_seconds = [student["late_seconds"] for student in course.students().values()]
    assert late_seconds == [0, 26 * HOUR, 0, 0]


@pytest.mark.parametrize(
    "settings",
    [
        {"group_mode": VISIBLE_GROUPS, "ta_groups": (1,)},
        {"group_mode": SEPARATE_GROUPS, "ta_groups": (1, 2)},
        {"group_mode": SEPARATE_GROUPS, "ta_groups": (1, 2), "is_group_mode_forced": True},
    ],
    ids=["visible", "separate", "forced"],
)
def test_hidden_overrides_hold_late_students_until_cleared_or_fetched_by_a_teacher(course, settings):
    site = create_grouped_site(course, **settings)
    with Server(site) as server:
        run_grade(course, server.address)
        assert list(course.totals().values()) == [10, 8, 10, 8]
        assert get_held_rolls(course) == {format_roll(SECOND), format_roll(FOURTH)}
        course.run("clear", format_roll(SECOND), "--reason", "No override")
        run_publish(course)
        assert site.gradebook == {FIRST: 20, SECOND: 16, THIRD: 20}

        run_grade(course, server.address, token=TEACHERS_TOKEN)
        run_grade(course, server.address)
        assert get_held_rolls(course) == set()
        run_publish(course)
    assert site.gradebook == {FIRST: 20, SECOND: 16, THIRD: 20, FOURTH: 20}


def test_extension_before_a_later_due_date_is_not_a_deadline(course):
    overrides = {"extensions": {FIRST: DUE + HOUR}, "due_overrides": {FIRST: DUE + 2 * DAY}}
    with Server(create_site(course, {FIRST: LATE_TIME}, **overrides)) as server:
        run_grade(course, server.address)
    assert course.totals() == {format_roll(FIRST): 10}


def test_moodle_penalty_replaces_lab_penalty_and_is_not_a_conflict(course):
    site = create_site(course, {FIRST: LATE_TIME, SECOND: DUE - HOUR}, penalty_percent=25)
    with Server(site) as server:
        run_grade(course, server.address)
        run_publish(course)
        assert site.gradebook == {FIRST: 15, SECOND: 20}
        assert "Late by 1 d 2 h. Moodle applies its own late penalty" in site.get_grade_record(FIRST).comment
        assert "Moodle had 2 already" in run_publish(course, "--overwrite", "all")

        override_total(course, FIRST, 9)
        run_publish(course)
        assert site.gradebook == {FIRST: 13, SECOND: 20}
        assert site.get_grade_record(FIRST).comment.startswith("<p>9 out of 10.")
        assert site.get_grade_record(FIRST).comment.count("penalty") == 1
        assert FEEDBACK_PATH in site.get_grade_record(FIRST).files

        course.run("extend", format_roll(FIRST), "--days", 2, "--reason", "Ill")
        assert f"granted in Moodle removes it: {format_roll(FIRST)}" in run_publish(course)


def test_moodle_penalty_enabled_after_fetch_is_not_added_to_lab_penalty(course):
    site = create_site(course, {FIRST: LATE_TIME, SECOND: DUE - HOUR})
    with Server(site) as server:
        run_grade(course, server.address)
        site.enable_penalty(25)
        assert "Grade penalties" in run_publish(course, status=1)
        assert site.gradebook == {SECOND: 20}
        run_grade(course, server.address)
        run_publish(course)
    assert site.gradebook == {FIRST: 15, SECOND: 20}


def test_moodle_penalty_without_rules_is_reported(course):
    with Server(create_site(course, {FIRST: LATE_TIME}, penalty_percent=0)) as server:
        run_grade(course, server.address)
        assert f"deducted nothing: {format_roll(FIRST)}" in run_publish(course)


def test_overwrite_of_a_gradebook_override_preserves_generated_feedback(course):
    site = create_site(course, {FIRST: DUE})
    with Server(site) as server:
        run_grade(course, server.address)
        run_publish(course)
        before = site.get_grade_record(FIRST).comment, dict(site.get_grade_record(FIRST).files)
        site.override_gradebook(FIRST, 5)
        run_publish(course, "--overwrite", "all", status=1)
    assert (site.get_grade_record(FIRST).comment, site.get_grade_record(FIRST).files) == before


def test_teachers_comment_keeps_its_source(course):
    site = create_site(course, dict.fromkeys([FIRST, SECOND, THIRD], DUE))
    with Server(site) as server:
        site.grade_manually(FIRST, comment=IMAGE_COMMENT, images={"/plot.png": b"image"})
        site.grade_manually(SECOND, comment="One\nTwo")
        site.grade_manually(THIRD, 20, IMAGE_COMMENT, images={"/plot.png": b"image"})
        site.reopen(THIRD)
        run_grade(course, server.address)
        run_publish(course)
        override_total(course, FIRST, 9)
        run_publish(course)
    assert site.get_grade_record(FIRST).comment.startswith(f"{IMAGE_COMMENT}<p>9 out of 10.")
    assert site.get_grade_record(FIRST).images == {"/plot.png": b"image"}
    assert site.get_grade_record(SECOND).comment.startswith("One\nTwo<p>10 out of 10.")
    assert [site.get_grade_record(user).comment_format for user in (FIRST, SECOND)] == [1, 0]
    assert site.grade_records[THIRD, 0].comment == IMAGE_COMMENT
    assert site.get_grade_record(THIRD).comment.count(f'="{server.url}/pluginfile.php/') == 2


def test_regrade_uses_no_attempt_and_reports_the_stale_gradebook(course):
    site = create_site(course, {FIRST: DUE}, reopen_method="automatic", max_attempts=4)
    with Server(site) as server:
        run_grade(course, server.address)
        run_publish(course)
        assert (site.get_latest_attempt_number(FIRST), site.gradebook) == (1, {FIRST: 20})
        assert "Moodle had 1 already" in run_publish(course)

        for total in 8, 9:
            override_total(course, FIRST, total)
            for _ in range(2):
                assert f"enter the grade in the gradebook: {format_roll(FIRST)}" in run_publish(course, status=1)
            assert (site.get_latest_attempt_number(FIRST), site.grade_records[FIRST, 0].grade) == (1, 2 * total)
        assert site.grade_records[FIRST, 0].comment.startswith("<p>9 out of 10.")
        assert (site.get_grade_record(FIRST).comment, site.gradebook) == ("", {FIRST: 20})

        site.override_gradebook(FIRST, 18)
        assert "Moodle had 1 already" in run_publish(course)


@pytest.mark.parametrize(("max_attempts", "latest_number"), [(2, 1), (-1, 2)], ids=["last attempt", "unlimited"])
def test_regrade_reaches_the_gradebook_when_it_costs_no_attempt(course, max_attempts, latest_number):
    site = create_site(course, {FIRST: DUE}, reopen_method="automatic", max_attempts=max_attempts)
    with Server(site) as server:
        run_grade(course, server.address)
        run_publish(course)
        override_total(course, FIRST, 9)
        run_publish(course)
        assert "Moodle had 1 already" in run_publish(course)
    assert (site.get_latest_attempt_number(FIRST), site.gradebook) == (latest_number, {FIRST: 18})


def test_team_is_reopened_once_and_every_member_is_in_the_gradebook(course):
    members = [FIRST, SECOND, THIRD]
    site = create_empty_site(members, has_teams=True, reopen_method="automatic", max_attempts=5)
    for user in members:
        site.people[user].group = 1
    site.hand_in(FIRST, build_submission_files(course, FIRST))
    with Server(site) as server:
        run_grade(course, server.address)
        run_publish(course)
        assert "Moodle had 3 already" in run_publish(course)
    assert (site.get_latest_attempt_number(FIRST), site.gradebook) == (1, dict.fromkeys(members, 20))
    assert all(format_roll(user).encode() in site.grade_records[user, 0].files[FEEDBACK_PATH] for user in members)


def test_released_grade_is_reported_as_locked_and_sent_once_unlocked(course):
    site = create_site(course, {FIRST: DUE, SECOND: DUE}, has_workflow=True, version=(5, 3))
    with Server(site) as server:
        run_grade(course, server.address)
        run_publish(course)
        for user in FIRST, SECOND:
            site.release(user)
        site.grade_manually(
            FIRST, comment=f"<p>See me.</p>{site.get_grade_record(FIRST).comment}", files={"/notes.pdf": b"notes"}
        )
        run_publish(course)
        before = site.get_grade_record(FIRST).comment, dict(site.get_grade_record(FIRST).files)
        for user in FIRST, SECOND:
            override_total(course, user, 9)
        for _ in range(2):
            output = run_publish(course, status=1)
            assert "workflow state locks the grade" in output
            assert "rubric" not in output
        assert (site.get_grade_record(FIRST).comment, site.get_grade_record(FIRST).files) == before

        for user in FIRST, SECOND:
            site.set_workflow_state(user, "inmarking")
        site.grade_manually(SECOND, comment="<p>Hidden.</p>")
        assert f"hides their feedback: {format_roll(SECOND)}" in run_publish(course)
        site.release(FIRST)
        run_publish(course)
    assert site.gradebook == {FIRST: 18}
    assert site.get_grade_record(FIRST).comment.startswith("<p>See me.</p><p>9 out of 10.")
    assert site.get_grade_record(FIRST).files.keys() == {"/notes.pdf", FEEDBACK_PATH}
    assert site.get_grade_record(FIRST).files[FEEDBACK_PATH] != before[1][FEEDBACK_PATH]
    assert site.get_grade_record(SECOND).comment == "<p>Hidden.</p>"


def test_released_grade_is_changed_where_release_does_not_lock_it(course):
    site = create_site(course, {FIRST: DUE}, has_workflow=True, version=(5, 0))
    with Server(site) as server:
        run_grade(course, server.address)
        run_publish(course)
        site.release(FIRST)
        override_total(course, FIRST, 9)
        run_publish(course)
    assert site.gradebook == {FIRST: 18}
    assert site.get_grade_record(FIRST).comment.startswith("<p>9 out of 10.")


def test_gradebook_lock_is_retried_until_unlocked(course):
    site = create_site(course, {FIRST: DUE})
    with Server(site) as server:
        run_grade(course, server.address)
        site.set_locked(FIRST, True)
        for _ in range(2):
            run_publish(course, status=1)
            assert (site.get_grade_record(FIRST).comment, site.get_grade_record(FIRST).files) == ("", {})
        site.set_locked(FIRST, False)
        run_publish(course)
    assert site.gradebook == {FIRST: 20}
    assert FEEDBACK_PATH in site.get_grade_record(FIRST).files


def test_maintenance_mode_prints_one_line_after_one_request(course):
    site = create_site(course, {FIRST: DUE})
    with Server(site) as server:
        site.set_maintenance(True)
        [line] = run_grade(course, server.address, status=2).splitlines()
        assert "down for maintenance" in line
        assert len(server.request_log) == 1


def test_online_text_without_a_file_is_reported(course):
    site = create_empty_site([FIRST, SECOND, THIRD])
    site.hand_in(FIRST, {}, text="<p>My answer</p>")
    site.hand_in(SECOND, build_submission_files(course, SECOND), text="<p>Attached</p>")
    with Server(site) as server:
        run_grade(course, server.address)
        run_publish(course)
    assert [student["status"] for student in course.students().values()] == ["unreadable", "graded", "missing"]
    assert "Only online text was handed in" in site.get_grade_record(FIRST).comment
    assert site.gradebook == {SECOND: 20}


def test_manager_who_is_not_enrolled_can_grade(course):
    site = create_site(course, {FIRST: LATE_TIME})
    with Server(site) as server:
        run_grade(course, server.address, token=MANAGERS_TOKEN)
        run_publish(course, token=MANAGERS_TOKEN)
    assert site.gradebook == {FIRST: 16}
    assert FEEDBACK_PATH in site.get_grade_record(FIRST).files


def test_launch_link_serves_as_the_token(course):
    site = create_site(course, {FIRST: DUE})
    with Server(site) as server:
        output = course.grade(server.address, status=2, input="")
        assert f"{server.url}/admin/tool/mobile/launch.php?service=moodle_mobile_app&passport=1&confirmed=1" in output
        assert "holds no token" in run_grade(course, server.address, token="https://example.com/my", status=2)
        link = server.fetch_launch_link()
        run_grade(course, server.address, token=link)
        run_publish(course, token=link)
    assert site.gradebook == {FIRST: 20}


def test_files_with_a_truncated_span_or_only_online_text(course):
    archive = course.submit("22b0001", course.solution).read_bytes()
    entries = {
        "Made Up1_1_assignsubmission_file/22b0001_L1.tar.gz": archive,
        "Made Up2_2_assignsubmission_onlinetext/onlinetext.html": b"<p>My answer</p>",
    }
    (course.folder / "download.zip").write_bytes(build_zip(entries))
    rows = [make_worksheet_row(1, "22b0001", "Submitted for grading - 1 day late"), make_worksheet_row(2, "22b0002")]
    rows[1][-1] = "See this."
    (course.folder / "worksheet.csv").write_bytes(save_table([HEADER, *rows]))
    course.grade("download.zip", "--roster", "worksheet.csv")
    output = run_cli(course, "publish")
    assert "remove [late] from lab.toml and grade again:\n  22b0001\n" in output
    assert "use `publish --moodle`:\n  22b0002\n" in output
    text = (course.results / "publish/worksheet.csv").read_text("utf-8-sig")
    late_row, text_row = csv.DictReader(io.StringIO(text))
    assert late_row["Grade"] == "16.00"
    assert "Late by 1 d 1 s, which cost 2 marks." in late_row["Feedback comments"]
    assert "Only online text was handed in" in text_row["Feedback comments"]
