"""An existing pytest suite as a lab, through the real sandbox."""

import subprocess
import sys
import zipfile

import pytest

from grader.authoring.pytest_tree_shaking import extract_public_suite
from grader.authoring.scaffold import scaffold_lab
from grader.errors import InputError
from grader.filesystem import write_tree
from grader.labspec.lab import read_lab
from tests.support.cli_harness import CliHarness, get_lost_points, index_checks

MODULE = """import logging, os, warnings


def clip(value, low, high):
    # TODO: clip the value.
    if value > high:
        logging.getLogger(__name__).warning("clipped")
    return min(max(value, low), high)
    # Your code ends here.


def report(value):
    # TODO: print the value.
    warnings.warn("old", DeprecationWarning)
    print(value, os.environ.get("UNIT", ""))
    # Your code ends here.
"""
MODULE_PATH = "src/numbers_kit/limits.py"
PROJECT = {
    "pyproject.toml": '[tool.pytest.ini_options]\npythonpath = ["src", "support"]\ntestpaths = ["tests"]\n'
    'addopts = "--cov=numbers_kit --strict-markers"\ntimeout = 5\nmarkers = ["slow: a slow test"]\n',
    "src/numbers_kit/__init__.py": "from .limits import clip\n",
    MODULE_PATH: MODULE,
    "scripts/test_unrelated.py": "def test_never(): assert False\n",
    "support/builders.py": "import pytest\nSMALL = 3\nPRIVATE_CONSTANT = 918273\n",
    "expected/bounds.txt": "0 564738",
    "conftest.py": "import pytest\n@pytest.fixture\ndef low(): return 0\n"
    "@pytest.fixture\ndef secret(): return 192837\n",
    "tests/data/public.json": "[5, 0, 1]",
    "tests/data/private.json": "[675849, 0, 1]",
    "tests/helpers.py": """import json, pathlib
def load(name):
    return json.loads((pathlib.Path(__file__).parent / "data" / f"{name}.json").read_text())
""",
    "tests/test_clip.py": """import os, sys, unittest
import pytest
from builders import PRIVATE_CONSTANT, SMALL
from helpers import load
from numbers_kit.limits import clip, report

def test_public(low, caplog):
    assert clip(*load("public")) == 1 and clip(-SMALL, low, 1) == 0
    assert "clipped" in caplog.text

@pytest.mark.slow
def test_private(secret):
    assert clip(*load("private")) == 1
    assert clip(PRIVATE_CONSTANT + secret, *map(int, open("expected/bounds.txt").read().split())) == 564738

def test_fixtures(capfd, monkeypatch, recwarn, tmp_path):
    monkeypatch.setenv("UNIT", "m")
    monkeypatch.chdir(tmp_path)
    report(2)
    os.write(2, b"raw")
    assert capfd.readouterr() == ("2 m\\n", "raw") and len(recwarn) == 1

@pytest.mark.parametrize(
    "value",
    [-1, pytest.param("x", marks=pytest.mark.xfail), pytest.param(9, marks=pytest.mark.skipif(True, reason="off"))],
)
def test_cases(value):
    assert clip(value, 0, 1) == 0

@pytest.mark.xfail(reason="passes for the solution")
def test_xpass():
    assert clip(-2, 0, 1) == 0

@pytest.mark.xfail(strict=True)
def test_xfail():
    assert clip(None, 0, 1) == 0

@pytest.mark.skipif(sys.version_info > (3,), reason="Python 2")
def test_skipped():
    pass

class ClipTest(unittest.TestCase):
    def test_subtests(self):
        for value in -1, 0:
            with self.subTest(value=value):
                self.assertEqual(clip(value, 0, 1), 0)
""",
    "tests/unit/conftest.py": "import pytest\nimport numbers_kit\n@pytest.fixture\ndef low(low): return low + 1\n",
    "tests/unit/test_nested.py": """from numbers_kit import limits
def test_low(low, capsys):
    assert limits.clip(0, low, 5) == 1
""",
}
RUBRIC = 'name = "mse"\ntitle = "Test"\nsuffix = "T"\nfile = "{}"\n'
CHECK = '[[check]]\nid = "{0}"\ntitle = "{0}"\npoints = 1\npytest = "{1}"\n'


def write_files(directory, files):
    write_tree(directory, {path: text.encode() for path, text in files.items()})
    return directory


@pytest.fixture(scope="module")
def course(tmp_path_factory):
    directory = tmp_path_factory.mktemp("suite")
    write_files(directory / "project", PROJECT)
    CliHarness(directory).run("new", "mse", "--from", "project")
    rubric = directory / "mse/lab.toml"
    rubric.write_text(rubric.read_text().replace('::test_public"\n', '::test_public"\npublic = true\n'))
    return CliHarness(directory, read_lab(directory / "mse"))


def test_project_files_are_classified(course):
    assert set(course.lab.solution) == {"src/numbers_kit/__init__.py", MODULE_PATH}
    assert set(course.lab.tests) == PROJECT.keys() - course.lab.solution.keys() - {"scripts/test_unrelated.py"}
    assert not course.lab.provided
    names = "public", "private", "fixtures", "cases", "xpass", "cliptest_subtests"
    assert course.lab.rubric.check_ids == ["layout", *(f"clip_{name}" for name in names), "nested_low"]


def test_project_is_graded(course):
    package = {"src/numbers_kit/__init__.py": PROJECT["src/numbers_kit/__init__.py"]}
    student_suite = {
        "pytest.ini": "[pytest]\npython_functions = none\n",
        "tests/__init__.py": "",
        "tests/helpers.py": "",
    }
    course.submit("s1", None, package | student_suite | {MODULE_PATH: MODULE})
    course.submit("s2", None, package | {MODULE_PATH: MODULE.replace("max(value, low)", "value")})
    course.submit("s3", None, package | {MODULE_PATH: MODULE.replace('.warning("clipped")', "")})
    course.grade()
    students = course.students()
    assert not any(student["held"] for student in students.values())
    assert get_lost_points(students["s1"]) == {}
    assert set(get_lost_points(students["s2"])) == {
        "clip_public",
        "clip_cases",
        "clip_xpass",
        "clip_cliptest_subtests",
        "nested_low",
    }
    assert "assert -2 == 0" in index_checks(students["s2"])["clip_xpass"]["message"]
    assert "-1 != 0" in index_checks(students["s2"])["clip_cliptest_subtests"]["message"]
    assert set(get_lost_points(students["s3"])) == {"clip_public"}


def test_handout_has_only_public_tests_and_data(course):
    course.run("handout", "handout", "--lab", "mse", "--sandbox", "native")
    handout = course.folder / "handout"
    contents = [path.read_bytes() for path in handout.rglob("*") if path.is_file()]
    with zipfile.ZipFile(handout / "check.kit") as kit:
        contents += map(kit.read, kit.namelist())
    for secret in b"918273", b"564738", b"192837", b"675849", b"def test_private":
        assert not any(secret in content for content in contents)
    (handout / MODULE_PATH).write_text(MODULE)
    process = subprocess.run([sys.executable, "check.py", "s1"], cwd=handout, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout + process.stderr


def test_handwritten_checks(tmp_path):
    test = "import pytest\nfrom helpers import VALUE\nfrom work import get\ndef test_x(): assert get() == VALUE\n"
    tests = {
        "first": "first/test_a.py::test_x",
        "second": "second/test_a.py::test_x",
        "xfail": "first/test_a.py::test_xfail",
        "data": "test_data.py",
        "conftest": "third/test_b.py",
    }
    module = "def get(): return 1\ndef create(): return 2\n"
    files = {
        "lab.toml": RUBRIC.format("src/work.py") + "".join(CHECK.format(*item) for item in tests.items()),
        "solution/src/work.py": module,
        "work.py": module,
        "first/test_a.py": test + "@pytest.mark.xfail\ndef test_xfail(): assert get() == 5\n",
        "first/helpers.py": "VALUE = 1\n",
        "second/test_a.py": test.replace("== VALUE", "== VALUE - 1"),
        "second/helpers.py": "VALUE = 2\n",
        "test_data.py": "import work\ndef test_x(): assert work.get() == int(open('data/one.txt').read())\n",
        "data/one.txt": "1",
        "third/conftest.py": "from work import create\n",
        "third/test_b.py": "def test_x(): pass\n",
        "hidden/labels.txt": "1",
    }
    course = CliHarness(tmp_path, read_lab(write_files(tmp_path / "lab", files)))
    assert not {"work.py", "hidden/labels.txt", "lab.toml"} & course.lab.tests.keys()
    course.submit("s1", module)
    course.submit("s2", "def get(): return 5\n")
    course.grade()
    students = course.students()
    assert get_lost_points(students["s1"]) == {}
    assert set(get_lost_points(students["s2"])) == {"first", "second", "data", "conftest"}
    assert "cannot import name 'create'" in index_checks(students["s2"])["conftest"]["message"]


def test_tests_run_in_directory_of_check_file(tmp_path):
    module = "def read(): return open('data.txt').read()\n"
    files = {
        "lab.toml": RUBRIC.format("q1/main.py") + CHECK.format("read", "test_main.py"),
        "solution/q1/main.py": module,
        "provided/q1/data.txt": "x",
        "test_main.py": "import main\ndef test_read(): assert main.read() == open('data.txt').read()\n",
    }
    course = CliHarness(tmp_path, read_lab(write_files(tmp_path / "lab", files)))
    course.submit("s1", module)
    course.grade()
    assert course.totals() == {"s1": 1}


@pytest.mark.parametrize("target", ["tests", "tests/test_a.py"])
def test_module_above_test_directory(tmp_path, target):
    files = {
        "work.py": "def copy(path): open(path, 'w').write(open('input.txt').read())\n",
        "input.txt": "x",
        "tests/test_a.py": "import work\ndef test_a():\n    work.copy('out.txt')\n    assert open('out.txt').read()\n",
    }
    scaffold_lab(tmp_path / "lab", write_files(tmp_path / "project", files) / target)
    expected = {"lab.toml", "solution/work.py", "provided/input.txt", "tests/test_a.py"}
    assert read_lab(tmp_path / "lab").files.keys() == expected


def test_suite_without_solution_is_rejected(tmp_path):
    project = write_files(tmp_path / "project", {"test_a.py": "def test_a(): pass\n"})
    with pytest.raises(InputError, match="imports no module"):
        scaffold_lab(tmp_path / "lab", project / "test_a.py")


@pytest.mark.parametrize(
    ("public_expression", "private_expression", "expected"),
    [
        ("Path('data', 'open').glob('*.json')", "Path('data', 'closed').glob('*.json')", {"data/open/a.json"}),
        ("'data/open/a.json'", "'data/closed/a.json'", {"data/open/a.json"}),
        ("os.listdir('data/open')", "0", {"data/open/a.json"}),
        ("calculate('data', '*')", "0", set()),
        ("Path('data').glob('*.json')", "'data/case_2.json'", {"data/case_1.json"}),
        ("f'data/case_{1}.json'", "f'data/case_{2}.json'", {"data/case_1.json"}),
    ],
)
def test_public_suite_excludes_private_data(public_expression, private_expression, expected):
    code = f"def test_public(): x = {public_expression}\ndef test_private(): x = {private_expression}\n"
    data = dict.fromkeys(["data/open/a.json", "data/closed/a.json", "data/case_1.json", "data/case_2.json"], b"1")
    files = extract_public_suite(
        {"test_a.py": code.encode(), **data}, ["test_a.py::test_public"], ["test_a.py::test_private"]
    )
    assert files.keys() - {"test_a.py"} == expected


PACKAGE = {"shapes/__init__.py": "", "shapes/area.py": "def square(side): return side * side\n"}
ASSERTION = "from shapes.area import square\ndef test_square(side): assert square(side) == 9\n"
FIXTURE = "import pytest\n@pytest.fixture\ndef side(): return 3\n"
LAYOUTS = {
    "tests_inside_package": {
        **PACKAGE,
        "shapes/tests/__init__.py": "",
        "shapes/tests/conftest.py": FIXTURE,
        "shapes/tests/test_a.py": ASSERTION.replace("shapes.area", "..area"),
    },
    "plugin_module_and_importlib_mode": {
        **PACKAGE,
        "pytest.ini": "[pytest]\naddopts = --import-mode=importlib\npythonpath = .\nfilterwarnings = error\n",
        "conftest.py": "pytest_plugins = ['tests.plugin']\n",
        "tests/plugin.py": FIXTURE,
        "tests/a/test_a.py": ASSERTION,
        "tests/b/test_a.py": ASSERTION,
    },
    "pythonpath_without_packages": {
        "setup.cfg": "[tool:pytest]\npythonpath = lib\n",
        "lib/shapes/area.py": "from shapes.base import product\ndef square(side): return product(side, side)\n",
        "lib/shapes/base.py": "def product(a, b): return a * b\n",
        "test_helpers.py": FIXTURE,
        "test_a.py": f"from test_helpers import *\n{ASSERTION}",
    },
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layout_passes_verify_with_public_checks(tmp_path, layout):
    scaffold_lab(tmp_path / "mse", write_files(tmp_path / "project", LAYOUTS[layout]))
    rubric = tmp_path / "mse/lab.toml"
    rubric.write_text(rubric.read_text().replace("\npytest =", "\npublic = true\npytest ="))
    assert ", 0 failed" in CliHarness(tmp_path).run("verify", "--lab", "mse", "--sandbox", "native", "--jobs", 1)
