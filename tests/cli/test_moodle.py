"""The file-based Moodle workflow: download, grade, publish and import."""

import pytest

from tests.support.moodle_importer import import_results, make_download

POINTS_BY_REDUCTION = {".mean()": 9, ".sum()": 4.5, ".mean() + 1": 0}


def test_each_of_200_students_gets_own_grade_and_page(course):
    def build_source(index):
        source = course.edit_solution((".mean()", list(POINTS_BY_REDUCTION)[index % 3]))
        return f"{source}# written by number {index}.\n".encode()

    download = make_download(course.folder, build_source, suffix="L1")
    rubric = course.lab.directory / "lab.toml"
    rubric.write_text(rubric.read_text() + "\n[late]\npercent_per_day = 10\nmax_percent = 10\n")
    course.grade(download.zip, "--roster", download.worksheet)
    output = course.run("publish")
    worksheet, feedback = (
        (course.results / "publish" / name).read_bytes() for name in ("worksheet.csv", "feedback.zip")
    )
    imported, students = import_results(worksheet, feedback, download.expected, download.maximum), course.students()

    assert len(students) == 200 and any(student.late_seconds for student in download.expected.values())
    for participant, expected in download.expected.items():
        actual = imported[participant]
        assert (students[expected.roll]["status"], students[expected.roll]["name"]) == (expected.status, expected.name)
        if expected.status != "graded":
            assert (actual.grade, actual.pages) == (None, []) and expected.roll in output
            continue
        total = (expected.layout_ok + list(POINTS_BY_REDUCTION.values())[expected.index % 3]) * (
            0.9 if expected.late_seconds else 1
        )
        assert (actual.grade or 0) == pytest.approx(total / 10 * download.maximum), expected
        assert len(actual.pages) == 1 and actual.page.count("written by number") == 1
        assert f"written by number {expected.index}." in actual.page
        assert not any(flag in actual.page for flag in students[expected.roll]["flags"])
