"""Trace student code, to find the line that produced a result, detect loops and count work."""

import ast
import builtins
import functools
import gc
import itertools
import linecache
import math
import os
import re
import sys
import threading
import time
import tracemalloc
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from types import FrameType
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from grader.runtime.patching import replace_attributes
from grader.runtime.paths import LAB_DIRECTORY, get_relative_path, is_student_file

SourceLine = tuple[str, int]
LOOP_NODE_TYPES = (ast.For, ast.While, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
TRIVIAL_LINE_PATTERN = re.compile(r"\s*(return [\w.]+|.*:|print.*|[)\]]+)\s*(#.*)?$")  # computes nothing

# The cost of each unit of work in nanoseconds, approximately its time on one core.
LINE_NS = 25
LIBRARY_LINE_NS = 60
BUILTIN_CALL_NS = 40
NUMPY_CALL_NS = 350
TORCH_CALL_NS = 2200
TORCH_LOOKUP_NS = 300
AUTOGRAD_NS = 1200
SPLIT_CHUNK_NS = 700
ELEMENT_NS = 0.15
UNCACHED_ELEMENT_NS = 1.0
MULTIPLICATION_NS = 0.03
ALLOCATED_BYTE_NS = 0.25
BASE_CALL_NS = 12288  # keeps the ratio between two trivial calls near 1
MAX_CACHED_ELEMENTS = 1 << 18  # a larger tensor is assumed not to fit in the CPU cache
MEMORY_BLOCK_BYTES = 1 << 14  # memory is counted in whole blocks, since small allocations vary from run to run
MATMUL_FUNCTIONS = {"linear", "matmul", "mm", "bmm", "__matmul__"}

# Functions that loop without running a line of Python, as (module, name, index of the iterable argument).
IMPLICIT_LOOP_FUNCTIONS: list[tuple[Any, str, int]] = [
    (builtins, "sum", 0),
    (builtins, "map", 1),
    (builtins, "filter", 1),
    (functools, "reduce", 1),
    (itertools, "accumulate", 0),
    (itertools, "filterfalse", 1),
    (itertools, "starmap", 1),
    (math, "fsum", 0),
    (math, "prod", 0),
]
# Not counted: the grader and the lab, and libraries whose line count depends on timing or thread scheduling.
UNCOUNTED_PATH_PREFIXES = (LAB_DIRECTORY, f"{Path(__file__).parents[1]}{os.sep}")
NONDETERMINISTIC_PATH_PATTERN = re.compile(r"/(threading\.py|queue\.py|_weakrefset\.py|concurrent/futures/|tqdm/)")


def replaced(owner: object, **attributes: object) -> AbstractContextManager[None]:
    """Return a context in which `owner` has `attributes`."""
    return replace_attributes(owner, **attributes)


@contextmanager
def silence() -> Iterator[None]:
    """Return a context in which `print` does nothing, a tensor's `repr` is "tensor", and arrays are abbreviated.

    This makes the cost of debugging output negligible.
    """
    with (
        replaced(builtins, print=lambda *_, **__: None),
        replaced(torch.Tensor, __repr__=lambda *_, **__: "tensor"),
        np.printoptions(threshold=0, edgeitems=1),
    ):
        yield


@functools.cache
def syntax_tree(file: str) -> ast.Module:
    """Return the syntax tree of the student's module or notebook `file`."""
    return ast.parse("".join(linecache.getlines(file)))


def last_line(run: Callable[[], object]) -> dict[str, Any] | None:
    """Return the location of the line that most likely produced the result of `run`, or None if no student code ran.

    This is the last of the most deeply indented non-trivial lines in the first student function that `run` calls.
    """
    lines: dict[SourceLine, None] = {}
    entry_code = None

    def trace(frame: FrameType, event: str, _: object) -> Any:
        nonlocal entry_code
        if not is_student_file(frame.f_code.co_filename):
            return None
        if event == "line" and frame.f_code is (entry_code := entry_code or frame.f_code):
            lines.setdefault((frame.f_code.co_filename, frame.f_lineno))
        return trace

    sys.settrace(trace)
    try:
        run()
    finally:
        sys.settrace(None)
    computing_lines = [line for line in lines if not TRIVIAL_LINE_PATTERN.match(linecache.getline(*line))]
    return _to_location(max(reversed(computing_lines or list(lines)), key=_get_indentation)) if lines else None


def count_work(run: Callable[[], object], most: float) -> tuple[Any, float]:
    """Call `run` under `silence`, and return its result and its machine-independent counted work in seconds.

    Counting is slow, so it stops at `most` seconds and returns infinity. Call the code once beforehand, since a first
    call may import or cache something.
    """
    counter = _WorkCounter(most * 1e9, by_line=False)
    with silence():
        tracemalloc.start()  # NumPy's operators are visible only through their allocations
        try:
            result = counter.count_call(run)
        finally:
            _stop_tracemalloc()
    return result, round(counter.cost_ns) / 1e9 if counter.cost_ns < most * 1e9 else math.inf


def find_loop(prepare: Callable[[int], Callable[[], object]], sizes: Sequence[int]) -> dict[str, Any] | None:
    """Return the location of the line whose Python-level work grows over the input `sizes`, or None.

    `prepare(row_count)` returns the call to trace.
    """
    counter = _WorkCounter(math.inf, by_line=True)  # shared by all calls, since one thread may serve them all

    def count_steps(row_count: int) -> tuple[Counter[SourceLine], Counter[tuple[SourceLine, SourceLine]], int]:
        result = counter.count_call(prepare(row_count))
        return counter.steps, counter.library_steps, _count_graph_edges(result)

    with silence():
        count_steps(sizes[0])  # a first call may import or cache something
        steps, library_steps, edge_count = count_steps(sizes[0])
        for smaller_size, larger_size in itertools.pairwise(sizes):
            previous_steps = steps
            previous_library_steps = library_steps
            previous_edge_count = edge_count
            steps, library_steps, edge_count = count_steps(larger_size)
            # A loop over one class still grows by half of the added rows; a branch adds only a few steps.
            min_growth = max(12, (larger_size - smaller_size) / 4)
            if steps.total() - previous_steps.total() >= min_growth:
                return _to_location(_select_loop_line(steps - previous_steps))
            # A library may take a longer code path for a larger input, so a single library line must grow.
            for (caller, _), growth in (library_steps - previous_library_steps).most_common(1):
                if growth >= 1.5 * min_growth:
                    return _to_location(caller)
            # The autograd graph reveals a loop that Python does not run, such as TorchScript's.
            if edge_count - previous_edge_count >= 2 * min_growth:
                return _to_location(counter.line)
    return None


class _WorkCounter(TorchFunctionMode):
    """Counts the work of a call, in every thread that the call starts.

    With `by_line`, it also attributes steps to the student's lines. Those counters allocate an amount of memory that
    varies from run to run, so they are disabled when allocations count as work.
    """

    def __init__(self, limit_ns: float, by_line: bool) -> None:
        self._limit_ns = limit_ns
        self._by_line = by_line
        self._is_active = False

    def count_call(self, run: Callable[[], object]) -> Any:
        """Reset the counters, call `run` under tracing, and return its result."""
        self.line: SourceLine = ("", 0)  # the most recently executed student line
        self.steps: Counter[SourceLine] = Counter()  # student lines, torch calls and implicit loop iterations
        self.library_steps: Counter[tuple[SourceLine, SourceLine]] = Counter()  # by (student, library) line
        self.cost_ns: float = BASE_CALL_NS
        self._wrappers: dict[int, Any] = {}
        self._patched_namespace_ids: set[int] = set()
        with ExitStack() as self._cleanup:
            for owner, name, argument_index in IMPLICIT_LOOP_FUNCTIONS:
                original = getattr(owner, name)
                self._wrappers[id(original)] = wrapper = self._wrap_implicit_loop(original, argument_index)
                self._cleanup.enter_context(replaced(owner, **{name: wrapper}))
            self._patch_thread_entry_points()
            if gc.isenabled():  # a collection may run other code at any moment
                gc.disable()
                self._cleanup.callback(gc.enable)
            self._run_traced(lambda: None)  # from Python 3.12, the first trace allocates for each outer frame
            tracemalloc.reset_peak()  # exclude the allocations of the set-up above
            self._traced_bytes = tracemalloc.get_traced_memory()[0]
            self._is_active = True
            try:
                return self._run_traced(run)
            finally:
                self._is_active = False
                self._add_memory_cost()

    def _patch_thread_entry_points(self) -> None:
        """Patch `Thread.start` and `ThreadPoolExecutor.submit`, so that work in other threads is counted."""
        start, submit = threading.Thread.start, ThreadPoolExecutor.submit

        def start_traced(thread: Any) -> None:
            thread.run = functools.partial(self._run_traced, thread.run)
            start(thread)

        def submit_traced(pool: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
            return submit(pool, self._run_traced, functools.partial(function, *args, **kwargs))

        self._cleanup.enter_context(replaced(threading.Thread, start=start_traced))
        # A pool's threads may be older than this call.
        self._cleanup.enter_context(replaced(ThreadPoolExecutor, submit=submit_traced))

    def _run_traced(self, run: Callable[[], object]) -> Any:
        """Call `run` with tracing enabled in the current thread.

        The torch mode must not outlive `run`: torch would free it outside Python, undetected by `_stop_tracemalloc`.
        """
        if sys.gettrace() == self._on_call:
            return run()
        try:
            with self:
                sys.setprofile(self._on_builtin)
                sys.settrace(self._on_call)
                return run()
        finally:
            self._stop_tracing_thread()

    def _stop_tracing_thread(self) -> None:
        sys.settrace(None)
        sys.setprofile(None)

    def _on_call(self, frame: FrameType, event: str, arg: object) -> Any:
        """Return the line tracer for a new `frame`, or None if it is not counted. This is the `sys.settrace` hook."""
        code = frame.f_code
        if not self._is_active or not _is_counted(code.co_filename):
            return None
        if code.co_qualname == "vectorize._vectorize_call":
            self._add_steps(max(map(_count_items, frame.f_locals["args"]), default=1))
        if is_student_file(code.co_filename):
            self._patch_imported_loops(frame.f_globals)
            return self._on_student_line
        return self._on_library_line  # this includes what `eval` runs

    def _on_student_line(self, frame: FrameType, event: str, arg: object) -> Any:
        if event == "line":
            self.line = frame.f_code.co_filename, frame.f_lineno
            self._add_steps(1)
            self._add_memory_cost()
        return self._on_student_line

    def _on_library_line(self, frame: FrameType, event: str, arg: object) -> Any:
        if event == "line":
            if self._by_line:
                self.library_steps[self.line, (frame.f_code.co_filename, frame.f_lineno)] += 1
            self._add_cost(LIBRARY_LINE_NS)
        return self._on_library_line

    def _on_builtin(self, frame: FrameType, event: str, function: Any) -> None:
        """Add the cost of a call of the C function `function`. This is the `sys.setprofile` hook."""
        if event == "c_call" and self._is_active and frame.f_trace:  # only counted frames are traced
            owner = function.__self__
            in_numpy = isinstance(owner, np.ndarray | np.ufunc) or function.__module__ == "numpy"
            self._add_cost(NUMPY_CALL_NS if in_numpy else BUILTIN_CALL_NS)
            if isinstance(owner, np.ndarray) and owner.dtype == object:  # as `np.frompyfunc` makes, item by item
                self._add_steps(owner.size)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        # Under `jit.trace`, sizes are tensors.
        if self._is_active and self.cost_ns < self._limit_ns and not torch._C._is_tracing():
            name = getattr(func, "__name__", "")
            self._add_steps(args[0].numel() if name in ("apply_", "map_", "map2_") else 1)
            self._add_cost(_estimate_torch_cost(name, args, result))
        return result

    def _wrap_implicit_loop(self, function: Any, argument_index: int) -> Any:
        """Return a wrapper of `function` that counts a step for each item of the argument at `argument_index`."""

        def count_iterations(iterator: Iterator[object]) -> Iterator[object]:
            for item in iterator:
                self._add_steps(1)
                yield item

        def wrapper(*args: Any, **kwargs: Any) -> Any:
            file = sys._getframe(1).f_code.co_filename
            is_student_call = is_student_file(file) or file == "<string>"
            if is_student_call and len(args) > argument_index and self.cost_ns < self._limit_ns:
                args = (
                    *args[:argument_index],
                    count_iterations(iter(args[argument_index])),
                    *args[argument_index + 1 :],
                )
            return function(*args, **kwargs)

        return wrapper

    def _patch_imported_loops(self, namespace: dict[str, Any]) -> None:
        """Wrap the implicit loop functions that `namespace` binds directly, as `from itertools import starmap` does."""
        if id(namespace) not in self._patched_namespace_ids:
            self._patched_namespace_ids.add(id(namespace))
            imported = {name: value for name, value in namespace.items() if id(value) in self._wrappers}
            namespace.update({name: self._wrappers[id(value)] for name, value in imported.items()})
            self._cleanup.callback(namespace.update, imported)

    def _add_steps(self, count: int) -> None:
        if self._by_line:
            self.steps[self.line] += count
        self._add_cost(LINE_NS * count)

    def _add_memory_cost(self) -> None:
        """Add the cost of the peak allocation since the previous call."""
        current_bytes, peak_bytes = tracemalloc.get_traced_memory()
        retained_bytes = current_bytes - self._traced_bytes
        # Python fills caches when it first traces a function.
        cache_bytes = retained_bytes if 0 < retained_bytes < MEMORY_BLOCK_BYTES else 0
        block_count = max(0, peak_bytes - self._traced_bytes - cache_bytes) // MEMORY_BLOCK_BYTES
        self.cost_ns += block_count * MEMORY_BLOCK_BYTES * ALLOCATED_BYTE_NS
        self._traced_bytes = current_bytes
        tracemalloc.reset_peak()

    def _add_cost(self, nanoseconds: float) -> None:
        """Add `nanoseconds` to the cost, and stop tracing once it reaches the limit."""
        self.cost_ns += nanoseconds
        if self.cost_ns >= self._limit_ns:
            self._stop_tracing_thread()
            if threading.active_count() == 1:  # see `_stop_tracemalloc`
                tracemalloc.stop()


def _stop_tracemalloc() -> None:
    """Stop tracemalloc, but only while the other threads are idle.

    A thread that is allocating outside Python would crash (CPython issue 128679). If one stays busy, tracing stays on,
    which only costs time.
    """
    if threading.active_count() == 1 or any(_are_other_threads_idle() for _ in range(10)):
        tracemalloc.stop()


def _are_other_threads_idle() -> bool:
    """Return True if the other threads use almost no CPU time during a 20 ms sleep."""
    initial_seconds = time.process_time() - time.thread_time()
    time.sleep(0.02)
    return time.process_time() - time.thread_time() - initial_seconds < 1e-4


@functools.cache
def _is_counted(file: str) -> bool:
    return is_student_file(file) or not (
        file.startswith(UNCOUNTED_PATH_PREFIXES) or NONDETERMINISTIC_PATH_PATTERN.search(file)
    )


def _estimate_torch_cost(name: str, args: Sequence[Any], result: Any) -> float:
    """Return the cost in nanoseconds of the torch function `name`, which returned `result` for `args`."""
    if isinstance(result, tuple | list) and name in ("unbind", "split", "chunk", "tensor_split"):
        return TORCH_CALL_NS + SPLIT_CHUNK_NS * len(result)
    if isinstance(result, tuple) and result and isinstance(result[0], torch.Tensor):
        result = result[0]  # such as the values of `sort`
    if not isinstance(result, torch.Tensor) or name in ("__get__", "detach", "to", "cpu"):
        return TORCH_LOOKUP_NS
    cost: float = TORCH_CALL_NS + (AUTOGRAD_NS if result.requires_grad else 0)
    if result._base is not None:  # a view touches no element
        return cost
    input_sizes = (
        [] if name == "__getitem__" else [argument.numel() for argument in args if isinstance(argument, torch.Tensor)]
    )
    if name in MATMUL_FUNCTIONS and args and args[0].ndim:
        cost += MULTIPLICATION_NS * result.numel() * args[0].shape[-1]
    element_count = max([result.numel(), *input_sizes])
    return cost + element_count * (ELEMENT_NS if element_count <= MAX_CACHED_ELEMENTS else UNCACHED_ELEMENT_NS)


def _count_items(value: Any) -> int:
    """Return the element count of an array or tensor, the length of a list or tuple, or 1 for any other `value`."""
    if hasattr(value, "shape"):
        return int(math.prod(value.shape))
    return len(value) if isinstance(value, list | tuple) else 1


def _count_graph_edges(result: object) -> int:
    """Return the number of edges in the autograd graph of `result`."""
    stack = [getattr(result, "grad_fn", None)]
    visited = set()
    edge_count = 0
    while stack:
        if (node := stack.pop()) is not None and node not in visited:
            visited.add(node)
            stack += [input_node for input_node, _ in node.next_functions]
            edge_count += len(node.next_functions)
    return edge_count


def _select_loop_line(growth: Counter[SourceLine]) -> SourceLine:
    """Return the first line in `growth` that starts a loop or recurses, or else the one that grew most (`map`)."""
    for file in dict.fromkeys(file for file, _ in growth if file):
        if starts := [node.lineno for node in _iter_loop_nodes(syntax_tree(file)) if growth[file, node.lineno]]:
            return file, min(starts)
    return growth.most_common(1)[0][0]


def _iter_loop_nodes(tree: ast.AST) -> Iterator[ast.expr | ast.stmt]:
    """Yield the loops, comprehensions and directly recursive calls in `tree`."""
    for node in ast.walk(tree):
        if isinstance(node, LOOP_NODE_TYPES):
            yield node
        elif isinstance(node, ast.FunctionDef):
            calls = (child for child in ast.walk(node) if isinstance(child, ast.Call))
            yield from (call for call in calls if ast.unparse(call.func) in (node.name, f"self.{node.name}"))


def _get_indentation(line: SourceLine) -> int:
    text = linecache.getline(*line)
    return len(text) - len(text.lstrip())


def _to_location(line: SourceLine) -> dict[str, Any]:
    return {"file": get_relative_path(line[0]), "line": line[1]}
