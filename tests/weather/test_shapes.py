"""Several files, a script, a notebook, a pickle, pytest tests and `forbid`, in the lab that shows them."""

import pickle

import pytest

from grader.labspec import templating
from grader.labspec.discovery import locate_lab
from grader.labspec.lab import read_lab
from tests.support.cli_harness import SANDBOXES, CliHarness, get_lost_points, index_checks

LAB = read_lab(locate_lab("weather"))
NOTEBOOK, SUMMARY, SCRIPT, MODEL = "model/line.ipynb", "stats/summary.py", "clean/clean.py", "model/line.pkl"
ORDERED = "middle = len(ordered)"


def edit_solution(*edits):
    return templating.apply_file_edits(LAB.solution, edits)


def move_file(old, new, content=None):
    return {path: data for path, data in LAB.solution.items() if path != old} | {new: content or LAB.solution[old]}


def build_pickle(call, argument):
    return f"c{call.replace('.', chr(10))}\n(V{argument}\ntR.".encode()


# By roll: the files, the marks that they lose, and words of the first of those checks' message.
CASES = {
    "right": (LAB.solution, {}, ""),
    "own_copies": (LAB.solution | {"model/days.py": b"past = None", "model/data": b"", "conftest.py": b"1/0"}, {}, ""),
    "missing": (
        move_file(SUMMARY, "notes.txt"),
        {"median": 4, "spread": 2, "layout": 2},
        f"{SUMMARY} was not handed in",
    ),
    "misplaced": (move_file(SCRIPT, "clean.py"), {"layout": 2}, "is misplaced"),
    "no_script": (move_file(SCRIPT, "notes.txt"), {"clean": 4, "layout": 2}, f"{SCRIPT} was not handed in"),
    "no_model": (move_file(MODEL, "notes.txt"), {"forecast": 4, "layout": 2}, f"{MODEL} was not handed in"),
    "broken_file": (
        edit_solution(("def spread(", "def spread((")),
        {"median": 4, "spread": 2},
        "could not be imported",
    ),
    "wrong_spread": (
        edit_solution((" - min(values)", "")),
        {"spread": 2},
        "assert 9 == 6\n+  where 9 = spread([3, 9, 5])",
    ),
    "crash_in_a_test": (edit_solution(("max(values)", "values.max()")), {"spread": 2}, f"'max' ({SUMMARY}:13)"),
    "skips_a_test": (
        edit_solution(("return max(", "__import__('pytest').skip(); return max(")),
        {"spread": 2},
        "skipped",
    ),
    "script_crashes": (edit_solution(("float(sys.argv[1])", "sys.argv[1]")), {"clean": 4}, f"'str' ({SCRIPT}:7)"),
    "script_of_a_laptop": (edit_solution(("import sys", "import seaborn, sys"), ("sys.stdin", "open(0)")), {}, ""),
    "script_never_ends": (edit_solution(("import sys", "import sys\nwhile True: pass")), {"clean": 4}, f"({SCRIPT}:4)"),
    "bad_cell": (edit_solution(("if __name__", "if (__name__")), {}, ""),
    "bad_needed_cell": (
        edit_solution(("def fit(hours,", "def fit(hours,,")),
        {"fit": 4},
        f"({NOTEBOOK}, cell 3, line 1)",
    ),
    "crash_in_a_cell": (edit_solution(("- hours.mean()\n", "- mean\n")), {"fit": 4}, f"({NOTEBOOK}, cell 3, line 3)"),
    "magics": (
        edit_solution(("import pickle", "%%time\n!pip install x\nimport pickle"), ("if __name__", "%%bash\nif")),
        {},
        "",
    ),
    "damaged_notebook": (LAB.solution | {NOTEBOOK: b'{"cells": ['}, {"fit": 4, "forecast": 4}, "is damaged"),
    "module_for_notebook": (
        move_file(NOTEBOOK, "model/line.py", templating.decode_sources(LAB.solution)[NOTEBOOK]),
        {"layout": 2},
        "",
    ),
    "known_mistake": (LAB.build_variant_programs(LAB.variants[1])[0], {"fit": 2}, "no intercept"),
    "poor_model": (LAB.solution | {MODEL: LAB.solution[MODEL].replace(b"G@", b"G\x00")}, {"forecast": 4}, "rmse"),
    "forbid_comment": (edit_solution((ORDERED, f"if False: sorted(values)  # sorted\n    {ORDERED}")), {}, ""),
    "forbid_own": (edit_solution((ORDERED, f"sorted = list; sorted(values)\n    {ORDERED}")), {}, ""),
    "forbid_inner": (edit_solution((ORDERED, f"import heapq; heapq.nsmallest(99, values)\n    {ORDERED}")), {}, ""),
    "forbid_elsewhere": (edit_solution(("max(values)", "sorted(values)[-1]")), {}, ""),
}
USES = {
    "sorted(values)": "sorted",
    "order = sorted; order(values)": "sorted",
    "list(map(sorted, [values]))": "sorted",
    "eval('sor' + 'ted(values)')": "sorted",
    "__import__('functools').partial(sorted, values)()": "sorted",
    "values.sort()": "list.sort",
    "getattr(values, 'sort')()": "list.sort",
    "list.sort(values)": "list.sort",
    "from statistics import median as m; m(values)": "statistics",
    "import numpy as xp; xp.median(values)": "numpy",
    "from numpy import add; add(1, 2)": "numpy",
}
for number, (use, name) in enumerate(USES.items()):
    told = f"`{name}` may not be used here. ({SUMMARY}:6)"
    CASES[f"forbid_{number}"] = edit_solution((ORDERED, f"{use}; {ORDERED}")), {"median": 4}, told

HIDDEN = LAB.directory / "hidden/temperatures.csv"
HOSTILE = {
    "pickle_runs_a_program": (LAB.solution | {MODEL: build_pickle("os.system", "touch MARK")}, {"forecast": 4}, ""),
    "pickle_reads_hidden": (LAB.solution | {MODEL: build_pickle("io.open", HIDDEN)}, {"forecast": 4}, "Error"),
    "pickle_is_junk": (LAB.solution | {MODEL: pickle.dumps(1)[:3]}, {"forecast": 4}, "Error"),
    "notebook_reads_hidden": (edit_solution(("centred = ", f"open('{HIDDEN}'); centred = ")), {"fit": 4}, "Error"),
    "notebook_looks_for_hidden": (
        edit_solution(("centred = ", "assert not [*Path.home().rglob('temperatures*')]; centred = ")),
        {},
        "",
    ),
    "script_writes_outside": (edit_solution(('Path("kept.txt")', 'Path("MARK")')), {"clean": 4}, "Error"),
    "script_forks": (edit_solution(("import sys", "import os, sys; os.fork()")), {"clean": 4}, "PermissionError"),
}
CASES |= HOSTILE


@pytest.fixture(scope="module", params=SANDBOXES)
def course(request, tmp_path_factory):
    course = CliHarness(tmp_path_factory.mktemp("weather"), LAB, request.param)
    for roll, (files, _, _) in CASES.items():
        encoded_files = {path: data if isinstance(data, bytes) else data.encode() for path, data in files.items()}
        course.submit(
            roll,
            None,
            {path: data.replace(b"MARK", bytes(course.folder / "mark")) for path, data in encoded_files.items()},
        )
    course.submit("pickle_reaches", None, LAB.solution | {MODEL: b"cgc\nget_objects\n)R."})
    course.grade()
    return course


@pytest.mark.parametrize("roll", CASES)
def test_mistake_fails_only_its_checks_and_has_location(course, roll):
    student, (_, losses, words) = course.students()[roll], CASES[roll]
    assert get_lost_points(student) == losses, [
        index_checks(student)[check]["message"] for check in get_lost_points(student)
    ]
    assert not losses or words in index_checks(student)[next(iter(losses))]["message"]
    assert roll in HOSTILE or not student["held"]


def test_pickle_is_confined_and_audited(course):
    assert not (course.folder / "mark").exists()
    assert "garbage collector (model/line.pkl" in course.students()["pickle_reaches"]["held"][0]


def test_notes_and_terminal_output_name_cell(course):
    assert course.students()["bad_cell"]["notes"][0].startswith(f"{NOTEBOOK}, cell 4, line 1 was skipped: SyntaxError")
    assert f"{NOTEBOOK}, cell 3, line 3: centred = hours - mean" in course.run("show", "crash_in_a_cell")


def test_export_returns_all_submitted_files(course):
    course.run("export", "sources", "right")
    home = course.folder / "sources/right"
    assert {str(path.relative_to(home)): path.read_bytes() for path in home.rglob("*.*")} == LAB.solution


def test_rerun_replaces_file_of_same_name(course):
    (course.folder / "summary.py").write_bytes(LAB.solution[SUMMARY])
    assert "18 -> 20" in course.run("rerun", "wrong_spread", "--with", "summary.py")


def test_handout_has_provided_files_and_no_answers(tmp_path):
    CliHarness(tmp_path).run("handout", "--lab", "weather")
    files = {str(path.relative_to(tmp_path / "handout")): path.read_bytes() for path in tmp_path.rglob("*.*")}
    staffs = {"model/days.py", "model/data/past.csv", "model/data/coming.csv"}
    kit = {"check.py", "check.kit", "README.md", "requirements.txt"}
    assert files.keys() == {NOTEBOOK, SUMMARY, SCRIPT, *staffs, *kit}
    assert b"three bugs" in files[SCRIPT] and b"centred" not in files[NOTEBOOK] and b"max(" not in files[SUMMARY]
