"""Tests of work counting and loop detection, and that tracing restores what it patches."""

import builtins
import itertools
import math
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from grader.lab import tracing

SOURCE = """
import numpy as np
import torch
from itertools import starmap
from threading import Thread

def vectorised(x):
    return (x * 2).sum()

def looping(x):
    total = 0
    for each in x:
        total = total + each * 2
    return total

def hidden(x):
    return list(starmap(max, zip(x.tolist(), x.tolist())))

def arrays(x):
    return (np.ones((len(x), 1000)) + 1).sum()

def crashing(x):
    raise ValueError

def in_threads(job):
    threads = [Thread(target=job) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()

class Adder(Thread):
    def run(self):
        for item in self.items:
            pass

def in_a_subclass(x):
    thread = Adder()
    thread.items = x.tolist()
    thread.start()
    thread.join()
"""


@pytest.fixture
def student(tmp_path, monkeypatch):
    (path := tmp_path / "work.py").write_text(SOURCE)
    monkeypatch.setattr(tracing, "is_student_file", lambda file: file == str(path))
    exec(compile(SOURCE, str(path), "exec"), namespace := {})
    return namespace


def measure_work(function, row_count, limit_seconds=10):
    data = torch.ones(row_count)
    function(data)
    return tracing.count_work(lambda: function(data), limit_seconds)[1]


def find_loop_source(function):
    location = tracing.find_loop(lambda row_count: lambda: function(torch.ones(row_count)), (8, 40, 128))
    return location and SOURCE.splitlines()[location["line"] - 1].strip()


@pytest.mark.parametrize("name", ["vectorised", "looping", "hidden", "arrays"])
def test_counted_work_is_deterministic(student, name):
    assert len({measure_work(student[name], 200) for _ in range(5)}) == 1


@pytest.mark.parametrize("name", ["looping", "hidden", "arrays"])
def test_counted_work_grows_with_input_size(student, name):
    assert measure_work(student[name], 2000) > 5 * measure_work(student[name], 200)


def test_loop_costs_more_than_vectorised_sum(student):
    assert measure_work(student["looping"], 200) > 50 * measure_work(student["vectorised"], 200)


def test_call_completes_after_work_limit_is_reached(student):
    assert tracing.count_work(lambda: student["looping"](torch.ones(200)), 1e-5) == (400, math.inf)


def test_find_loop_returns_looping_line(student):
    assert find_loop_source(student["vectorised"]) is None
    assert find_loop_source(student["arrays"]) is None
    assert find_loop_source(student["looping"]) == "for each in x:"
    assert "starmap" in find_loop_source(student["hidden"])
    assert find_loop_source(student["in_a_subclass"]) == "for item in self.items:"


def test_patches_are_restored_after_exception(student):
    def get_patched_state():
        hooks = sys.getprofile(), threading.gettrace(), threading.Thread.start, tracemalloc.is_tracing()
        return builtins.sum, builtins.map, builtins.print, itertools.starmap, student["starmap"], *hooks

    before = get_patched_state()
    with pytest.raises(ValueError):
        tracing.count_work(lambda: student["crashing"](None), 1)
    assert get_patched_state() == before


def test_replaced_restores_inherited_attribute():
    class Child(torch.nn.Sequential):
        pass

    with tracing.replaced(Child, forward=None):
        assert Child.forward is None
    assert "forward" not in vars(Child)


def run_in_subprocess(code):
    preamble = f"""
from grader.lab import tracing
tracing.is_student_file = lambda file: file == "work.py"
exec(compile({SOURCE!r}, "work.py", "exec"))
data = torch.ones(200)
"""
    return subprocess.run([sys.executable, "-c", preamble + code], capture_output=True, text=True, check=True).stdout


def test_first_count_in_process_equals_later_counts():
    code = "arrays(data); print(len({tracing.count_work(lambda: arrays(data), 10)[1] for _ in range(200)}))"
    assert run_in_subprocess(code) == "1\n"


def test_torch_mode_is_removed_before_thread_exits(student):
    """Otherwise torch would free the mode after the thread has left Python, which can crash."""
    thread_local, modes = threading.local(), []

    class ThreadExitRecorder:
        def __del__(self):
            modes.append(torch._C._len_torch_function_stack())

    def job():
        thread_local.recorder = ThreadExitRecorder()

    tracing.count_work(lambda: student["in_threads"](job), 1)
    assert modes == [0] * 4


def test_reaching_work_limit_does_not_crash_numpy_threads():
    code = """
keys = np.arange(6000).reshape(3000, 2).T % 7
job = lambda: [np.lexsort(keys) for _ in range(20)]
print({tracing.count_work(lambda: in_threads(job), 5e-5)[1] for _ in range(100)})
"""
    assert run_in_subprocess(code) == "{inf}\n"


def test_numpy_thread_may_outlive_count():
    code = """
keys, done = np.arange(600).reshape(300, 2).T % 7, []
def sort():
    for _ in range(200):
        np.lexsort(keys)
    done.append(True)
for _ in range(100):
    threads = [Thread(target=sort) for _ in range(2)]
    for thread in threads:
        thread.start()
    tracing.count_work(data.sum, 1)
    for thread in threads:
        thread.join()
print(len(done))
"""
    assert run_in_subprocess(code) == "200\n"


def test_tracemalloc_stops_with_idle_thread_pool():
    with ThreadPoolExecutor(2) as pool:
        assert tracing.count_work(lambda: pool.submit(abs, -1).result(), 1)[0] == 1
        assert not tracemalloc.is_tracing()
