"""A failure that the sandbox may have caused creates a hold with that cause. An ordinary mistake creates none."""

import nbformat
import pytest

from tests.support.cli_harness import create_harness, get_lost_points, index_checks

CENTRE = "import numpy as np\ndef centre(xs): return np.asarray(xs) - np.mean(xs)"
WRONG_CENTRE = CENTRE.replace("np.mean", "np.median")
ANSWER = "answer = float(np.loadtxt('data.csv').mean())"
SLOW = "w = 0\nfor step in range(10**10):\n    w += step"
MODEL = "class Model:\n    weight = 0.0\n    def fit(self, rows): self.weight = 2.0\nmodel = Model()"
CHECKS = """
def centre(student, probe): return student.centre(probe.rng.normal(size=4).round(1).tolist())
def answer(student, probe): return student.answer
"""
# By roll: the cells, the failed checks, a substring of their message, and a substring of the hold's reason.
CASES = {
    "private_path": ([CENTRE, ANSWER.replace("np.loadtxt('data.csv')", "np.loadtxt(open('C:\\\\me\\\\Data.csv'))")],),
    "shell_commands": (["!pip install numpy\n%pip install x\nfiles = !ls", "%%bash\nls", CENTRE, ANSWER],),
    "failure_in_the_same_cell": ([f"1 / 0\n{CENTRE}\nundefined\n{ANSWER}"],),
    "slow_cells_below": ([CENTRE, ANSWER, *[SLOW] * 5],),
    "slow_cells_above": ([*[SLOW] * 4, CENTRE, "answer = 2.0"],),
    "main_block_has_the_answer": ([CENTRE, f"if __name__ == '__main__':\n    {ANSWER}"],),
    "timeit": ([CENTRE, "%timeit centre([1, 2])", ANSWER],),
    "missing_library": (
        [CENTRE, "import polars as pl", "table = pl.read_csv('data.csv')", "answer = table.mean()"],
        {"answer"},
        "No module named 'polars'",
        "`polars`. Add it to the lab's requirements.txt",
    ),
    "missing_library_leaves_an_old_value": (
        [CENTRE, "answer = None\nimport polars as pl", "answer = pl.read_csv('data.csv').mean()"],
        {"answer"},
        "got None",
        "`polars`",
    ),
    "older_numpy": ([CENTRE.replace("asarray", "asfarray"), ANSWER], {"centre"}, "asfarray", "numpy<2"),
    "answer_needs_a_slow_cell": (
        [CENTRE, "totals = [0.0]", "for step in range(10**10):\n    totals[0] += 2e-10", "answer = totals[0]"],
        {"answer"},
        "got 0",
        "raise `import_cpu`",
    ),
    "download_was_skipped": (
        [CENTRE, "!wget example.org/more.csv", "answer = float(open('more.csv').read())"],
        {"answer"},
        "more.csv",
        "shell command",
    ),
    "download_function_failed": (
        [CENTRE, "import gdown\ngdown.download(id='1')", "answer = float(open('more.csv').read())"],
        {"answer"},
        "an earlier statement that failed",
        "`gdown`",
    ),
    "wrong_path_beside_a_missing_library": (
        [CENTRE, "import seaborn as sns\nsns.set()", "answer = float(open('more.csv').read())"],
        {"answer"},
        "more.csv",
    ),
    "colab_upload": (
        [CENTRE, "from google.colab import files", "answer = len(files.upload())"],
        {"answer"},
        "needs Colab",
        "provided/",
    ),
    "two_failed_star_imports": (
        [CENTRE, "from polars import *\nfrom my_helpers import *", "answer = read_csv('data.csv').mean()"],
        {"answer"},
        "No module named 'polars'",
        "`polars`",
    ),
    **{
        f"model_is_untrained_{index}": (
            [CENTRE, MODEL, "import h5py\ndata = h5py.File('data.h5')", training, "answer = model.weight"],
            {"answer"},
            "got 0",
            "`h5py`",
        )
        for index, training in enumerate(
            [
                "history = model.fit(data)",
                "def train(net, rows): net.fit(rows)\ntrain(model, data)",
                "def train(rows): model.fit(rows)\ntrain(data)",
            ]
        )
    },
    "unreliable_value_is_stored": (
        [CENTRE, "scores = {}\nbest = 0.0", "import h5py\nbest = h5py.x", "scores[1] = best", "answer = scores[1]"],
        {"answer"},
        "got 0",
        "`h5py`",
    ),
    "random_value_below_a_slow_cell": (
        [CENTRE, SLOW, "answer = np.random.rand()"],
        {"answer"},
        "got 0",
        "raise `import_cpu`",
    ),
    "seeded_value_below_a_slow_cell": (
        [CENTRE, SLOW, "np.random.seed(0)", "answer = np.random.rand()"],
        {"answer"},
        "got 0",
    ),
    "line_magic_of_a_missing_extension": (
        [CENTRE, "%load_ext sql", "answer = %sql SELECT 2"],
        {"answer"},
        "`%sql` not found",
        "library `sql`",
    ),
    "cell_magic_of_a_missing_extension": (
        [CENTRE, "%load_ext sql", "%%sql rows <<\nSELECT 2", "answer = rows[0][0]"],
        {"answer"},
        "`%%sql` not found",
        "library `sql`",
    ),
    "own_module_missing": (["from my_helpers import centre", "answer = 2.0"], {"centre"}, "was not handed in"),
    "earlier_mistake": (
        [CENTRE, "values = np.loadtxt('data.csv')\ncount = values.lenght", "answer = values.sum() / count"],
        {"answer"},
        "has no attribute 'lenght' (assignment.ipynb, cell 2, line 2)",
    ),
    "mistake_beside_a_missing_library": (
        ["import seaborn as sns\nsns.set()", WRONG_CENTRE, ANSWER, "sns.histplot(centre([1, 2]))"],
        {"centre"},
        "differs",
    ),
    "mistake_above_a_slow_cell": ([WRONG_CENTRE, ANSWER, SLOW], {"centre"}, "differs"),
    "mistake_in_a_timed_cell": (
        ["import numpy as np", "\n%%time\ndef centre(xs):\n    return xs.mean()", ANSWER],
        {"centre"},
        "(assignment.ipynb, cell 2, line 4)",
    ),
}


def write_notebook(cells):
    return nbformat.writes(nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in cells]))


@pytest.fixture(scope="module")
def students(tmp_path_factory):
    files = {"provided/data.csv": "1\n2\n3\n"}
    settings = "[limits]\nimport_cpu = 1.5"
    course = create_harness(tmp_path_factory.mktemp("holds"), f"{CENTRE}\n{ANSWER}", CHECKS, files, settings)
    for roll, (cells, *_) in CASES.items():
        course.submit(roll, None, {"assignment.ipynb": write_notebook(cells)})
    course.submit("notebook_named_py", write_notebook([CENTRE, ANSWER]))
    course.submit("python_named_ipynb", None, {"assignment.ipynb": f"{CENTRE}\n{ANSWER}"})
    course.submit("time_magic_in_a_module", f"{CENTRE}\n{ANSWER.replace('= ', '= %time ')}")
    course.grade()
    return course.students()


@pytest.mark.parametrize("roll", CASES)
def test_only_sandbox_causes_create_hold(students, roll):
    student = students[roll]
    _, failed_checks, message, hold = (*CASES[roll], *(set(), "", "")[len(CASES[roll]) - 1 :])
    assert get_lost_points(student).keys() == failed_checks, [check["message"] for check in student["checks"]]
    assert all(message in index_checks(student)[check]["message"] for check in failed_checks), student["checks"]
    assert [hold in cause for cause in student["held"]] == ([True] if hold else [])


@pytest.mark.parametrize("roll", ["notebook_named_py", "python_named_ipynb", "time_magic_in_a_module"])
def test_file_format_is_detected_from_content(students, roll):
    assert (students[roll]["total"], students[roll]["notes"]) == (2, [])
