"""Tests that loop detection stops a loop only if it is infinite."""

import textwrap

import pytest

from tests.support.cli_harness import SANDBOXES, create_harness, index_checks

SOLUTION = """import itertools, math, random, signal, threading, time
import numpy as np, torch

def answer():
    items = [3, 1, 2]
    return 42
"""
CHECKS = "def answer(student, probe):\n    return student.answer()\n"
# In each program, the last `while` is infinite.
INFINITE_LOOPS = {
    "bare": "while True:\n    pass",
    "no_step": "i = 0\nwhile i < len(items):\n    if items[i] in items[:i]:\n        items.pop(i)",
    "inner_for": "while items:\n    best = items[0]\n    for each in items:\n        best = max(best, each)",
    "goes_round": "while items:\n    items.append(items.pop(0))",
    "inner_loop": "while time.time():\n    j = 0\n    while j < 3:\n        j += j",
    "lambdas": "while items:\n    first = sorted([each for each in items], key=lambda each: -each)[0]",
    "tensor": "sign = torch.tensor([-1.0, 1.0])\nwhile sign.min() < 0:\n    sign.abs()",
    "array": "w = np.ones(3)\nwhile np.abs(w).max() > math.sqrt(0.01):\n    new = w / 2",
}
# Each program terminates, but runs long enough to be inspected, and the values of its variables may repeat.
FINITE_LOOPS = {
    "counter": "i = 0\nwhile i < 5_000_000:\n    i += 1",
    "outer_for": "for _ in itertools.repeat(0, 2_000_000):\n    go = True\n    while go:\n        go = False",
    "for_between": "while items:\n for _ in [0] * 2_000_000:\n  go = True\n  while go:\n   go = False\n break",
    "inner_for": "while items:\n    for _ in [0] * 10_000_000:\n        pass\n    break",
    "first_line": "while [0 for _ in [0] * 10_000_000] and not items: pass",
    "clock": "until = time.process_time() + 0.3\nwhile time.process_time() < until: pass",
    "iterator": "ones = itertools.repeat(1, 5_000_000)\nwhile next(ones, 0): pass",
    "method": "pop = ([0] + [1] * 5_000_000).pop\nwhile pop(): pass",
    "on_a_module": "math.count = 0\nwhile math.count < 5_000_000:\n    math.count += 1",
    "imported": "while True:\n    from time import process_time as e\n    e = e() > 0.4\n    if e: break",
    "chance": "torch.manual_seed(0)\np = torch.tensor(1e-5)\nwhile not p.bernoulli(): pass",
    "in_place": "w = torch.zeros(2)\nwhile w[0] < 30_000:\n    w += 1",
    "thread": "threading.Timer(0.3, items.clear).start()\nwhile items: pass",
    "alarm": "signal.signal(signal.SIGALRM, lambda *_: items.clear())\nsignal.alarm(1)\nwhile items: pass",
    "generator": "def ones():\n    while True:\n        yield 1\nsum(itertools.islice(ones(), 10_000_000))",
}


def build_program(code):
    return SOLUTION.replace("    return 42", f"{textwrap.indent(code, '    ')}\n    return 42")


@pytest.fixture(scope="module", params=SANDBOXES)
def check_results(request, tmp_path_factory):
    course = create_harness(tmp_path_factory.mktemp("loops"), SOLUTION, CHECKS, (), "[limits]\ncpu = 20", request.param)
    for kind, programs in {"endless": INFINITE_LOOPS, "slow": FINITE_LOOPS}.items():
        for name, code in programs.items():
            course.submit(f"{kind}_{name}", build_program(code))
    course.grade()
    assert not any(student["held"] for student in course.students().values())
    return {roll: index_checks(student)["answer"] for roll, student in course.students().items()}


@pytest.mark.parametrize("name", INFINITE_LOOPS)
def test_loop_with_repeated_state_is_stopped_with_location(check_results, name):
    check_result = check_results[f"endless_{name}"]
    lines = build_program(INFINITE_LOOPS[name]).split("\n")
    expected_line = max(line_number for line_number, text in enumerate(lines, 1) if "while" in text)
    assert check_result["status"] == "timeout"
    assert f"as they were. (assignment.py:{expected_line})" in check_result["message"]


@pytest.mark.parametrize("name", FINITE_LOOPS)
def test_slow_finite_loop_runs_to_completion(check_results, name):
    assert check_results[f"slow_{name}"]["status"] == "passed", check_results[f"slow_{name}"]["message"]
