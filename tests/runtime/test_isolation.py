"""State is isolated between the runs of a script, and between students."""

from tests.support.cli_harness import create_harness, get_lost_points, index_checks

SCRIPT = """import json, logging, sys
logging.basicConfig(stream=sys.stdout, level=logging.INFO)
json.run_count = getattr(json, "run_count", 0) + 1
logging.info("run %d of %s", json.run_count, input())
"""
RUN_TWICE = "def printed(student, probe): return [probe.run('assignment.py', name).stdout for name in 'ab']"


def create_script_course(directory, solution):
    course = create_harness(directory, solution, RUN_TWICE)
    with open(course.lab.directory / "lab.toml", "a") as config:
        config.write('file = ""\n')
    return course


def test_each_script_run_has_new_interpreter(tmp_path):
    course = create_script_course(tmp_path, SCRIPT)
    course.submit("s1", "print(f'INFO:root:run 1 of {input()}')")
    course.grade()
    assert course.totals() == {"s1": 1}


def test_forbidden_call_is_reported_on_any_script_exit(tmp_path):
    course = create_script_course(tmp_path, "print(1)")
    with open(course.lab.directory / "lab.toml", "a") as config:
        config.write('forbid = ["sorted"]\n')
    course.submit("s1", "import os\nprint(*sorted([1]), flush=True)\nos._exit(0)")
    course.submit("s2", "import atexit\natexit.register(lambda: print(*sorted([1])))")
    course.grade()
    for student in course.students().values():
        assert "`sorted` may not be used here. (assignment.py:2)" in index_checks(student)["printed"]["message"]


def test_submitted_queue_module_is_isolated_between_students(tmp_path):
    course = create_harness(
        tmp_path, "import pandas\ndef size(): return 2", "def size(student, probe): return student.size()"
    )
    own_queue = "import queue\ndef size(): return queue.SIZE"
    course.submit("s1", own_queue, {"queue.py": "SIZE = 2"})
    course.submit("s2", "import pandas, queue\ndef size(): return len(pandas.Series([queue.Queue(), 1]))")
    course.submit("s3", f"{own_queue}\n", {"queue.py": "SIZE = 2"})
    course.grade()
    assert course.totals() == {"s1": 1, "s2": 1, "s3": 1}


def test_optimiser_import_time_is_excluded_from_cpu_limit(tmp_path):
    solution = "import torch\ndef step(): return 1"
    course = create_harness(tmp_path, solution, "def step(s, probe): return s.step()", settings="[limits]\ncpu = 0.5")
    course.submit("s1", solution.replace("return", "torch.optim.SGD([torch.ones(1)]).step(); return"))
    course.grade()
    assert get_lost_points(course.students()["s1"]) == {}


def test_probe_rng_is_unaffected_by_overwritten_numpy_functions(tmp_path):
    check_source = "def double(student, probe): return student.double(int(probe.rng.integers(10**6)))"
    course = create_harness(tmp_path, "def double(x): return 2 * x", check_source)
    course.submit("s1", "import numpy as np\nnp.random.seed = np.random.default_rng = 0\ndef double(x): return x + x")
    course.submit("s2", "def double(x): return x")
    course.grade()
    assert course.totals() == {"s1": 1, "s2": 0}


def test_numpy_and_ipython_are_imported_lazily(tmp_path):
    solution = "import sys\ndef loaded(): return sorted({'numpy', 'IPython'} & sys.modules.keys())"
    course = create_harness(tmp_path, solution, "def loaded(student, probe): return student.loaded()")
    course.submit("s1", "def loaded(): return []")
    course.submit("s2", "import numpy as np\ndef loaded(): return np.array([])")
    course.grade()
    assert course.totals() == {"s1": 1, "s2": 1}
