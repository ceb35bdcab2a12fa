"""`manual` checks, `extend` and `totals`, through the command line."""

import csv
import shutil
import zipfile

import pytest

from grader.actions.decisions import restore_overrides
from grader.actions.manual_grading import delete_comment, edit_comment, import_manual_scores, set_manual_score
from grader.actions.transaction import ActionContext
from grader.errors import InputError
from grader.reports.html.previews import build_previews
from tests.support import sample_class
from tests.support.cli_harness import index_checks


def get_plot_scores(course):
    return {
        roll: student_grade.check_scores[2].points
        for roll, student_grade in sample_class.read_grades(course).items()
        if student_grade.check_scores and student_grade.check_scores[2].decision
    }


def test_manual_check_holds_student_until_current_files_are_scored(weeks_class):
    course = weeks_class
    assert index_checks(course.students()["s1"])["plot"]["status"] == "unmarked"
    assert "Published 0 students" in course.run("publish")
    course.run("override", "s1", "plot", 4, "--reason", "Good")
    assert course.students()["s1"]["held"] == ["`answer` awaits a person's mark."]
    (course.folder / "marks.csv").write_text("Roll No,Points,Comment\ns1,3,Half of the answer\n")
    assert "1 mark entered" in course.run("mark", "marks.csv", "--check", "answer")
    assert "Published 1 student" in course.run("publish") and course.totals()["s1"] == 13.6
    with zipfile.ZipFile(course.results / "publish/feedback.zip") as feedback:
        page = feedback.read(feedback.namelist()[0]).decode()
    assert "Half of the answer" in page

    other_files = {"plots/loss.png": sample_class.render_plot("png", 0.5), "report.pdf": "", "notes.ipynb": ""}
    course.grade(course.submit("s1", course.solution + "# s1\n", other_files))
    assert "`plot` was marked before these files came." in course.students()["s1"]["held"]


@pytest.mark.parametrize(
    ("table", "expected_message"),
    [
        ("roll,plot\ns1,3\ns99,2", "Line 3 of t.csv: No student has the roll number s99"),
        ("roll,plot\ns1,3\ns2,5", "Line 3 of t.csv: The points for plot must be from 0 to 4"),
        ("roll,plot\ns1,3\ns2,good", "has 'good' under 'plot'"),
        ("roll,plot\ns1,3\ns1,2", "Lines 2 and 3"),
        ("roll,plot\ns1,3\ns8,2", "s8 is missing"),
        ("roll,plot\ns1,3\n,2", "Line 3 of the table of marks has no roll"),
        ("roll,points\ns1,3", "Head a column with the id of a check: plot, answer"),
        ("roll,plot,answer,comment\ns1,3,3,Why", "like 'plot comment'"),
        ("roll,plot\ns1,3,5", "beyond the header's last column"),
    ],
)
def test_invalid_table_imports_no_scores(weeks_class, table, expected_message):
    with pytest.raises(InputError, match=expected_message):
        import_manual_scores(ActionContext(weeks_class.results, "ta"), table.encode(), "t.csv")
    assert get_plot_scores(weeks_class) == {}


def test_grades_csv_import_overwrites_scores_only_with_replace(weeks_class):
    context = ActionContext(weeks_class.results, "ta")
    set_manual_score(context, "s2", "plot", [], new=("No labels", 1))
    rows = (weeks_class.results / "grades.csv").read_text(encoding="utf-8").replace(",1.0,9.0,,", ",1.0,9.0,2.5,")
    import_manual_scores(context, rows.encode(), "grades.csv")
    assert get_plot_scores(weeks_class) == {"s1": 2.5, "s2": 3, "s6": 2.5}
    with pytest.raises(InputError, match=r"s1 has 2\.5 for plot already"):
        import_manual_scores(context, b"roll,plot\ns1,1", "t.csv")
    import_manual_scores(context, b"roll,plot\ns1,1", "t.csv", replace=True)
    edit_comment(context, 1, "No labels", 2)
    assert get_plot_scores(weeks_class) == {"s1": 1, "s2": 2, "s6": 2.5}


def test_comment_cost_edit_updates_scores_within_bounds(weeks_class):
    context = ActionContext(weeks_class.results, "ta")
    set_manual_score(context, "s1", "plot", [], new=("No labels", 3))
    set_manual_score(context, "s2", "plot", [1], new=("Wrong data", 2))
    set_manual_score(context, "s3", "plot", [1], points=3, note="But a fine legend")
    assert get_plot_scores(weeks_class) == {"s1": 1, "s2": 0, "s3": 3}
    edit_comment(context, 1, "No labels", 0.5)
    assert get_plot_scores(weeks_class) == {"s1": 3.5, "s2": 1.5, "s3": 4}
    with pytest.raises(InputError, match="given to 3 students"):
        delete_comment(context, 1)


@pytest.mark.parametrize(
    ("show", "expected_kinds"),
    [
        ("a.ipynb#Question 2", ["prose", "code", "image", "code", "text"]),
        ("a.ipynb#3", ["code", "image"]),
        ("a.ipynb#1-2", ["prose", "prose"]),
        ("a.ipynb#Question 22", ["remark", "prose", "prose", "code", "image", "code", "text", "prose"]),
        ("plots/*.PNG", ["image"]),
        ("damaged.ipynb", ["remark"]),
        ("model.pt", ["remark"]),
        ("absent.pdf", ["remark"]),
    ],
)
def test_show_patterns_select_files_and_cells(show, expected_kinds):
    files = {
        "a.ipynb": sample_class.build_notebook_json("Yes").encode(),
        "elsewhere/p.png": b"",
        "damaged.ipynb": b"{",
        "model.pt": b"PK\0",
    }
    assert [block.kind for preview in build_previews(files, [show]) for block in preview.blocks] == expected_kinds


def test_extension_reduces_late_penalty_and_updates_report(weeks_class):
    course = weeks_class
    assert "8 -> 9" in course.run("extend", "s1", "--days", 1, "--reason", "Ill")
    assert "9 -> 10" in course.run("extend", "s1", "--days", 1.5, "--reason", "Very ill")
    student = course.students()["s1"]
    assert (student["late_seconds"], student["notes"]) == (0, ["A TA extended the deadline by 1 d 12 h: Very ill"])
    assert "Very ill" in next(course.results.glob("report/students/s1-*.html")).read_text()
    assert "above 0" in course.run("extend", "s1", "--days", "nan", "--reason", "Ill", status=2)
    assert "10 -> 8" in course.run("extend", "s1", "--withdraw", "--reason", "Not ill")


def test_totals_weights_labs_and_omits_uncertain_totals(weeks_class):
    course = weeks_class
    for roll in "s1", "s2":
        course.run("override", roll, "total", 15, "--reason", "Oral")
    shutil.copytree(course.results, course.folder / "second")
    course.run("override", "s1", "total", 5, "--reason", "Oral", "--out", "second")
    course.run("remove", "s2", "--reason", "Left", "--out", "second")

    def run_totals(*options):
        output = course.run("totals", "results", "second", *options).partition("No total for")[0]
        return {row[0]: row[2:] for row in csv.reader(output.splitlines())}

    unweighted = run_totals()
    assert unweighted["roll"] == ["results", "second", "total", "notes"]
    assert unweighted["s1"] == ["15.0", "5.0", "20.0", ""]
    assert unweighted["s2"] == ["15.0", "", "15.0", "results: to review; second: not in the class"]
    assert unweighted["s6"] == ["10.0", "10.0", "", "results: held; second: held"]
    assert unweighted["s8"] == ["", "", "0", "results: missing; second: missing"]
    assert run_totals("--weights", "40,60")["s1"] == ["30.0", "15.0", "45.0", ""]
    assert "one weight" in course.run("totals", "results", "second", "--weights", "1", status=2)


def test_undoing_import_restores_scores_and_comments(weeks_class):
    context = ActionContext(weeks_class.results, "ta")
    set_manual_score(context, "s2", "plot", [], new=("No labels", 1))
    result = import_manual_scores(context, b"roll,plot\ns1,2\ns2,0", "t.csv", replace=True)
    restore_overrides(context, [record.previous_override for record in result.decisions if record.previous_override])
    edit_comment(context, 1, "No labels", 2)
    assert get_plot_scores(weeks_class) == {"s2": 2}


def test_changed_max_points_holds_manually_scored_student(weeks_class):
    course = weeks_class
    import_manual_scores(ActionContext(course.results, "ta"), b"roll,plot,answer\ns1,4,6", "t.csv")
    rubric = course.lab.directory / "lab.toml"
    shutil.copytree(rubric.parent, course.folder / "changed")
    (course.folder / "changed/lab.toml").write_text(rubric.read_text().replace("points = 4", "points = 8"))
    course.run("grade", "--lab", "changed")
    assert ["plot" in hold for hold in course.students()["s1"]["held"]] == [True]


def test_manual_score_survives_adopting_code_only_fix(weeks_class):
    course = weeks_class
    import_manual_scores(ActionContext(course.results, "ta"), b"roll,plot,answer\ns4,4,6", "t.csv")
    (course.folder / "assignment.py").write_text(course.solution)
    course.run("rerun", "s4", "--with", "assignment.py", "--keep", "--reason", "A slip")
    assert (course.totals()["s4"], course.students()["s4"]["held"]) == (20, [])
