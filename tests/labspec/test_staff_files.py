"""Lab inputs supplied by the staff: markers, data, libraries and pytest files."""

import json
import os
import subprocess
import sys
import zipfile

import pytest

from grader.errors import InputError
from grader.labspec import templating
from grader.labspec.dataset import read_labels
from grader.labspec.lab import read_lab
from tests.support.cli_harness import SANDBOXES, CliHarness, create_harness, index_checks


@pytest.mark.parametrize(
    ("begin", "end"),
    [
        ("# TODO: add", "# Your code ends here."),
        ("## TODO", "## END TODO"),
        ("### BEGIN SOLUTION", "### END SOLUTION"),
        ("### START CODE HERE ###", "### END CODE HERE ###"),
        ("# *****START OF YOUR CODE (DO NOT DELETE)*****", "# *****END OF YOUR CODE (DO NOT DELETE)*****"),
        ("####TO DO####", "#####END TO DO#####"),
        ("######START: TO CODE######", "######END: TO CODE######"),
        ("# Start TODO", "# End ToDo"),
        ("# YOUR CODE HERE", "# END YOUR CODE"),
    ],
)
def test_common_markers_delimit_student_part(begin, end):
    function = "def f():\n    {}\n    {}\n    {}\n    return x\n"
    assert templating.blank_source(function.format(begin, "x = 1", end) * 2) == function.format(begin, "pass", end) * 2


def test_comment_mentioning_end_does_not_close_part():
    assert "secret" not in templating.blank_source(
        "# TODO\na = 1\n# At the end of this code, add it.\nsecret = 2\n# END TODO\n"
    )


@pytest.mark.parametrize(
    "text", ["1\n2.5\n", "Final labels\n\nid;label\n7;1\n8;2,5\n", "\ufeffy\r\n1\r\n2.5\r\n", "y,\n1,\n2.5,\n"]
)
def test_read_labels_accepts_common_csv_formats(tmp_path, text):
    (tmp_path / "labels.csv").write_text(text, encoding="utf-8")
    assert read_labels(tmp_path / "labels.csv").tolist() == [1, 2.5]


@pytest.mark.parametrize("text", ["y\nn/a\n1\n", "id,y\n1,\n2,5\n", "id;y\n1;1,200\n2;5\n"])
def test_read_labels_rejects_missing_or_ambiguous_value(tmp_path, text):
    (tmp_path / "labels.csv").write_text(text)
    with pytest.raises(InputError, match="Line 2 of"):
        read_labels(tmp_path / "labels.csv")


@pytest.mark.parametrize("sandbox", SANDBOXES)
def test_large_provided_files_are_shared_read_only(tmp_path, sandbox):
    extra_files = {f"provided/images/{number}.txt": "x" for number in range(1500)} | {
        "provided/big.txt": "y" * (80 << 20)
    }
    extra_files["provided/sizes.py"] = (
        "import os\ndef sizes(): return os.path.getsize('big.txt'), len(os.listdir('images'))"
    )
    solution = "from sizes import sizes\ndef f(): return sizes(), open('images/7.txt').read()"
    course = create_harness(
        tmp_path, solution, "import sizes\ndef c(s, p): return s.f(), sizes.sizes()", extra_files, sandbox=sandbox
    )
    write_attempts = (
        "open('big.txt', 'w')",
        "open('images/7.txt', 'w')",
        "open('images/new', 'w')",
        "os.remove('images/8.txt')",
    )
    course.submit("s1", "\n".join(["import os", *write_attempts, solution]), {"big.txt": "mine", "images/9.txt": ""})
    course.submit("s2", solution)
    course.grade()
    assert course.totals() == {"s1": 1, "s2": 1} and len(course.students()["s1"]["notes"]) == len(write_attempts)


def test_ta_review_notice_is_shown_only_for_held_student(tmp_path):
    course = create_harness(tmp_path, "def f(): return 2", "def c(s, p): return s.f()")
    course.submit("s1", "import course_tools\ndef f(): return 2")
    course.submit("s2", "import course_tools\ndef f(): return course_tools.TWO")
    course.grade()
    for roll, student in course.students().items():
        output = course.run("show", roll)
        assert "`course_tools`" in output
        assert ("TA will look" in " ".join(output.split())) == bool(student["held"]) == (roll == "s2")


def write_wheel(directory, version, extra_files=()):
    directory.mkdir(exist_ok=True)
    with zipfile.ZipFile(directory / f"course_tools-{version}-py3-none-any.whl", "w") as wheel:
        metadata_directory = f"course_tools-{version}.dist-info"
        for name, text in {"course_tools.py": f"VERSION = {version}", **dict(extra_files)}.items():
            wheel.writestr(name, text)
        wheel.writestr(
            f"{metadata_directory}/METADATA", f"Metadata-Version: 2.1\nName: course_tools\nVersion: {version}\n"
        )
        wheel.writestr(f"{metadata_directory}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{metadata_directory}/RECORD", "")


@pytest.mark.long
@pytest.mark.parametrize("sandbox", SANDBOXES)
def test_adding_missing_requirement_regrades_held_student(tmp_path, sandbox, monkeypatch):
    def write_requirements(line):
        (course.lab.directory / "requirements.txt").write_text(f"--no-index\n--find-links wheels\n{line}\n")

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    course = create_harness(tmp_path, "def f(): return 2", "def c(s, p): return s.f()", sandbox=sandbox)
    course.submit("s1", "import course_tools\ndef f(): return course_tools.VERSION")
    course.grade()
    assert "lacks the library `course_tools`" in course.run("review") and "requirements.txt" in course.run("review")
    for version in 1, 2:
        write_wheel(course.lab.directory / "wheels", version)

    write_requirements("course_tools==3")
    assert "course_tools==3" in course.grade(status=2).replace("-", "_")
    assert course.students()["s1"]["held"]
    for version, total in (1, 0), (2, 1):
        write_requirements(f"course_tools=={version}  # {os.getpid()}")
        assert "Installing the lab's requirements.txt" in course.grade()
        assert (course.totals(), course.students()["s1"]["held"]) == ({"s1": total}, [])
    assert "Installing" not in course.grade() + course.run("rerun", "s1")


@pytest.mark.long
def test_requirement_that_breaks_library_import_is_rejected(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    extra_files = {"requirements.txt": "--no-index\n--find-links wheels\ncourse_tools"}
    course = create_harness(tmp_path, "def f(): return 2", "def c(s, p): return s.f()", extra_files)
    write_wheel(course.lab.directory / "wheels", 1, {"threadpoolctl.py": "raise ValueError('binary incompatibility')"})
    course.submit("s1", course.solution)
    assert "binary incompatibility" in course.grade(status=2)


def test_script_crash_is_reported_under_any_judge_and_self_seeding_verifies(tmp_path):
    script = "import random\nrandom.seed(1)\nprint(random.random())"
    check = "def c(s, p): return p.run('assignment.py').stdout\ndef d(s, p): return p.run('assignment.py').stdout"
    judges = "from grader.judging.verdict import *\nJUDGES = {'d': lambda e: passed() if e.seen else failed('Empty.')}"
    course = create_harness(
        tmp_path, script, check, {"judges.py": judges, "solution/assignment.py": script}, 'file = ""'
    )
    assert ", 0 failed" in course.run("verify", "--lab", "lab", "--sandbox", "native")
    course.submit("s1", None, {"assignment.py": "import lightgbm\nlightgbm.fit()"})
    course.submit("s2", None, {"assignment.py": "import numpy\nnumpy.float_(1)"})
    course.grade()
    for roll, expected_message, line in ("s1", "lacks the library `lightgbm`", 1), ("s2", "needs NumPy before 2.0", 2):
        student = course.students()[roll]
        assert (
            expected_message in index_checks(student)["d"]["message"]
            and f"assignment.py:{line}" in index_checks(student)["d"]["message"]
        )
        assert student["held"]


TESTS = """
import json, pytest
from shapes import area

def test_square(side):
    assert area(side, side) == 9

class TestEdges:
    @pytest.mark.parametrize("width", [-1, -2])
    def test_negative(self, width, tmp_path, capsys):
        with pytest.raises(ValueError):
            area(width, 1)

def test_table():
    assert [area(*row) for row in json.load(open("rows.json"))] == pytest.approx([6])
"""
SHAPES = "def area(w, h):\n    if w < 0:\n        raise ValueError\n    return w * h\n"


def test_new_creates_lab_from_pytest_file(tmp_path):
    conftest = "import pytest\n@pytest.fixture\ndef side(): return 3"
    for name, text in {
        "test_shapes.py": TESTS,
        "shapes.py": SHAPES,
        "conftest.py": conftest,
        "rows.json": "[[2, 3]]",
    }.items():
        (tmp_path / name).write_text(text)
    CliHarness(tmp_path).run("new", "--from", "test_shapes.py")
    course = CliHarness(tmp_path, read_lab(tmp_path / "shapes-lab"))
    assert course.lab.rubric.check_ids == ["layout", "square", "edges_negative", "table"]
    assert ", 0 failed" in course.run("verify", "--lab", "shapes-lab", "--sandbox", "native")
    course.submit("s1", SHAPES)
    course.submit("s2", "def area(w, h): return w + h")
    course.submit("s3", "def other(): pass")
    course.grade()
    assert course.totals() == {"s1": 4, "s2": 1, "s3": 1}
    messages = {check: result["message"] for check, result in index_checks(course.students()["s2"]).items()}
    assert "assert 6 == 9" in messages["square"] and "DID NOT RAISE" in messages["edges_negative"]
    assert "cannot import name 'area'" in index_checks(course.students()["s3"])["square"]["message"]


def test_notebook_is_accepted_in_place_of_module(course):
    cells = ["%matplotlib inline\nfrom torch import Tensor", "oops(", course.solution, "squared_error(1, 2)"]
    cells = [{"cell_type": "code", "source": source, "metadata": {}, "outputs": []} for source in cells]
    notebook = json.dumps({"cells": cells, "metadata": {}, "nbformat": 4, "nbformat_minor": 2})
    course.submit("s1", None, {"assignment.ipynb": notebook})
    course.submit("s2", None, {"assignment.ipynb": notebook.replace(".mean()", ".average()")})
    course.grade()
    assert course.totals() == {"s1": 9, "s2": 0}
    assert "(assignment.ipynb, cell 3, line 6)" in index_checks(course.students()["s2"])["loss"]["message"]
    (course.folder / "sent.ipynb").write_text(notebook)
    assert "0 -> 9" in course.run("rerun", "s2", "--with", "sent.ipynb")


@pytest.mark.parametrize(
    "save_statement", ["torch.save(net, file)", "pickle.dump(net, file)", "joblib.dump(net, file)"]
)
def test_saved_model_with_class_in_main_module_loads(tmp_path, save_statement):
    code = "import joblib, pickle, torch\nclass Net(torch.nn.Linear): pass\n"
    save = f"net = Net(1, 1, bias=False)\nnet.weight.data[:] = 2\nwith open('net.bin', 'wb') as file: {save_statement}"
    subprocess.run([sys.executable, "-c", code + save], cwd=tmp_path, check=True)
    files = {"assignment.py": code.encode(), "net.bin": (tmp_path / "net.bin").read_bytes()}
    extra_files = {f"solution/{name}": content for name, content in files.items()}
    course = create_harness(tmp_path, code, "def c(s, p): return p.load('net.bin').weight", extra_files)
    course.submit("s1", None, files)
    course.grade()
    assert course.totals() == {"s1": 1}
