"""After any sequence of uploads, lab edits, decisions, reads and kills, the scores equal those of a fresh run."""

import contextlib
import random
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

from grader.actions import decisions, grade, publish, rerun, results_directory
from grader.actions.session_cache import SessionCache
from grader.actions.transaction import ActionContext
from grader.errors import InputError
from grader.scoring.review import group_by_signature
from submissions.pack import build_archive
from tests.support import crashes
from tests.support.cli_harness import CliHarness

pytestmark = [pytest.mark.long, pytest.mark.timeout(900)]

RUBRIC = """name = "mse"\ntitle = "T"\nsuffix = "T"\nseed = {}
[[check]]\nid = "value"\ntitle = "V"\npoints = {}\nfunction = "f"
[[check]]\nid = "size"\ntitle = "S"\npoints = 2\nneeds = ["value"]\ntimed = {}"""
CHECKS = "def value(s, p): return [s.f(x) for x in {}]\ndef size(s, p): return s.f(int(p.data['x'][0]))"
JUDGES = """from .bar import BAR\nfrom grader.judging.verdict import failed, passed
JUDGES = {{{!r}: lambda e: passed() if e.read(float) <= BAR * e.solution else failed("Too large.")}}"""
DATA = """import numpy as np, pathlib\nfrom grader.lab.data import Dataset\ndef make(rng): pass
def split(table, rng): return Dataset({{"x": np.loadtxt(pathlib.Path(__file__).with_name("x.txt"), ndmin=1) + {}}})"""
SOLUTION = "def f(x):\n    # TODO\n    return {}\n    # Your code ends here\n"
VARIANT = (
    '[[variant]]\nid = "v"\nchecks = ["value"]\nshare = {}\nmessage = "Off."\nedits = [["return ", "return 1 + "]]'
)
LAB_FILE_VERSIONS = {  # each file's valid versions, then an invalid one
    "lab.toml": [RUBRIC.format(0, 4, "false"), RUBRIC.format(0, 6, "false"), RUBRIC.format(1, 4, "true"), "name ="],
    "checks.py": [CHECKS.format("(1, 2)"), CHECKS.format("(1, 2, 9)"), CHECKS.format("(1, y)")],
    "judges.py": [JUDGES.format("size"), "", JUDGES.format("sise")],
    "bar.py": ["BAR = 1", "BAR = 2", "BAR = 0"],
    "data.py": [DATA.format(0), DATA.format(3), DATA.format("z")],
    "x.txt": ["1", "4", "one"],
    "assignment.py": [SOLUTION.format("2 * x"), SOLUTION.format("3 * x"), SOLUTION.format("x /")],
    "variants.toml": ["", VARIANT.format(0.5), VARIANT.format(2)],
}
EXPRESSIONS = ["2 * x", "3 * x", "1 + 2 * x", "x * x + 1", "min(2 * x, 9)", "None", "x +"]
ROLLS = st.sampled_from(["s1", "s2", "s3"])


class SilentReporter:
    def warn(self, text):
        pass

    def track_progress(self, title, total):
        return contextlib.nullcontext(lambda _: None)


def grade_uploads(directory, lab, uploads):
    request = grade.GradeRequest(paths=[uploads], lab=str(lab), sandbox="native", jobs=1)
    return {
        student_grade.student.roll: student_grade
        for student_grade in grade.grade_class(directory, "ta", request, SilentReporter()).grades
    }


def get_scores(student_grade):
    return student_grade.total, {score.id: score.points for score in student_grade.check_scores}


class GradebookStateMachine(RuleBasedStateMachine):
    """Compares an incremental gradebook with a fresh run on the lab and uploads that `grade` last accepted."""

    @initialize()
    def set_up_lab(self):
        self.root = Path(tempfile.mkdtemp())
        self.lab, self.uploads, self.results = (self.root / name for name in ("lab", "uploads", "results"))
        self.lab.mkdir()
        self.uploads.mkdir()
        self.expressions = {}
        self.overrides = {}
        self.group_by_expression = {}
        self.rulings = {}
        for name, versions in LAB_FILE_VERSIONS.items():
            (self.lab / name).write_text(versions[0])
        for roll, expression in zip(("s1", "s2", "s3"), EXPRESSIONS[::2], strict=False):
            self.write_upload(roll, expression)
        self.grade_and_compare()

    def teardown(self):
        shutil.rmtree(self.root)

    def write_upload(self, roll, expression):
        self.expressions[roll] = expression
        archive_bytes = build_archive({f"{roll}_T/assignment.py": SOLUTION.format(expression).encode()})
        (self.uploads / f"{roll}_T.tar.gz").write_bytes(archive_bytes)

    def read_grades(self):
        with results_directory.open_for_reading(self.results) as gradebook:
            return {student_grade.student.roll: student_grade for student_grade in gradebook.compute_grades()}

    def grade_and_compare(self):
        try:
            fresh_grades = grade_uploads(Path(tempfile.mkdtemp(dir=self.root)), self.lab, self.uploads)
        except InputError:
            with pytest.raises(InputError):
                grade_uploads(self.results, self.lab, self.uploads)
        else:
            grade_uploads(self.results, self.lab, self.uploads)
            self.fresh_grades = fresh_grades
            self.graded_expressions = dict(self.expressions)
        self.assert_expected_scores()

    def compute_expected_scores(self, roll):
        """Return the fresh run's scores for `roll`, with the decisions applied by this test's own model."""
        value = self.fresh_grades[roll].check_scores[0]
        earned = value.points
        if (group := self.group_by_expression.get(self.graded_expressions[roll])) and earned < value.max_points:
            earned = self.rulings[group] * value.max_points
        if earned == value.points and roll not in self.overrides:
            return get_scores(self.fresh_grades[roll])[1]
        return {"value": self.overrides.get(roll, earned)}  # `size` may be unblocked here, but not in the fresh run

    def assert_expected_scores(self):
        for roll, student_grade in self.read_grades().items():
            ruled_check_ids = [score.id for score in student_grade.check_scores if "ruled" in score.decision]
            if (
                ruled_check_ids
                and self.graded_expressions[roll] not in self.group_by_expression
                and ruled_check_ids == ["value"]
            ):
                self.record_inherited_ruling(roll, student_grade)
            expected = self.compute_expected_scores(roll)
            assert {
                check: score for check, score in get_scores(student_grade)[1].items() if check in expected
            } == expected, roll

    def record_inherited_ruling(self, roll, student_grade):
        """Record that `roll` inherited a ruling, which requires a failure signature and an existing ruling."""
        assert self.fresh_grades[roll].check_scores[0].behaviour is not None and self.rulings
        self.group_by_expression[self.graded_expressions[roll]] = student_grade.check_scores[0].decision.split()[-1]

    @rule(roll=ROLLS, work=st.sampled_from(EXPRESSIONS))
    def upload_submission(self, roll, work):
        self.write_upload(roll, work)
        self.grade_and_compare()

    @rule(name=st.sampled_from(sorted(LAB_FILE_VERSIONS)), data=st.data())
    def edit_lab(self, name, data):
        before = (self.lab / name).read_text()
        text = data.draw(st.sampled_from(LAB_FILE_VERSIONS[name]))
        (self.lab / name).write_text(text)
        self.assert_expected_scores()  # an edit alone changes no score
        self.grade_and_compare()
        if text == LAB_FILE_VERSIONS[name][-1] and data.draw(st.integers(0, 3)):
            (self.lab / name).write_text(before)

    @rule(roll=ROLLS, value=st.sampled_from([0, 3, 99, None]))
    def set_override(self, roll, value):
        with contextlib.suppress(InputError):
            decisions.set_override(ActionContext(self.results, "ta"), roll, "value", value, "Because")
            self.overrides[roll] = value
            self.overrides = {roll: value for roll, value in self.overrides.items() if value is not None}
        self.assert_expected_scores()

    @rule(share=st.sampled_from([0, 0.25, 1]))
    def set_ruling(self, share):
        for group in group_by_signature(list(self.read_grades().values())):
            if "value" in [score.id for score in group.check_scores]:
                decisions.set_ruling(ActionContext(self.results, "ta"), group.id, "value", share, group.id)
                self.rulings[group.id] = share
                self.group_by_expression |= {self.graded_expressions[roll]: group.id for roll in group.rolls}
                break
        self.assert_expected_scores()

    @precondition(lambda self: self.rulings)
    @rule()
    def withdraw_ruling(self):
        group, _ = self.rulings.popitem()
        decisions.set_ruling(ActionContext(self.results, "ta"), group, "value", None, "After all")
        self.group_by_expression = {
            expression: ruled_group
            for expression, ruled_group in self.group_by_expression.items()
            if ruled_group != group
        }
        self.assert_expected_scores()

    @rule(roll=ROLLS)
    def run_read_only_actions(self, roll):
        before = self.read_grades()
        publish.publish_files(self.results)
        publish.export_submissions(self.results, [], Path(tempfile.mkdtemp(dir=self.root)))
        with contextlib.closing(SessionCache(print)) as session_cache:
            rerun.rerun_student(ActionContext(self.results, "ta"), rerun.RerunRequest(roll=roll), session_cache)
        assert self.read_grades() == before

    @rule(name=st.sampled_from(sorted(LAB_FILE_VERSIONS)), version=st.integers(0, 1), seed=st.integers(0, 99))
    def edit_and_kill(self, name, version, seed):
        """Kill a run after a lab edit, and assert that each student has the old scores, the new ones or none."""
        old_grades = self.read_grades()
        (self.lab / name).write_text(LAB_FILE_VERSIONS[name][version])
        course = CliHarness(self.root)
        course.build_grade_arguments = lambda *_: ["grade", "uploads", "--lab", "lab", "--sandbox", "native"]
        crashes.stop_at_random(course, random.Random(seed), max_delay_seconds=1.2)
        interrupted_grades = self.read_grades()
        self.grade_and_compare()
        for roll, new_grade in self.read_grades().items():
            assert interrupted_grades[roll].status == "error" or get_scores(interrupted_grades[roll]) in (
                get_scores(old_grades[roll]),
                get_scores(new_grade),
            )


TestGradebookStateMachine = GradebookStateMachine.TestCase
TestGradebookStateMachine.settings = settings(
    max_examples=6, stateful_step_count=18, phases=[Phase.generate], suppress_health_check=list(HealthCheck)
)
