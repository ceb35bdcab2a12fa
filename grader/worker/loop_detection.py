"""Detects `while` loops that provably never end, so that they are stopped before the CPU limit.

A loop is infinite if it uses only primitive data and pure functions, no other thread or timer is active, and it returns
to its first line with identical data. Any other loop keeps running.
"""

import _thread
import ast
import builtins
import faulthandler
import io
import linecache
import math
import pickle
import signal
import sys
from collections import ChainMap
from contextlib import suppress
from functools import cache, partial
from os import _exit
from types import FrameType, ModuleType
from typing import Any, NamedTuple

from grader.protocol.messages import INFINITE_LOOP_EXIT_STATUS
from grader.protocol.serialize import is_instance
from grader.runtime.paths import is_student_file
from grader.worker import syscalls

# These limit one inspection to a few milliseconds.
MAX_TRACE_EVENTS = 2000
MAX_STATE_BYTES = 1 << 19
PLAIN_DATA_TYPES = type(None), bool, int, float, str, bytes, list, tuple, dict  # equal sets may differ in their order
PURE_BUILTIN_NAMES = """abs all any bool dict divmod enumerate filter float int isinstance len list map max min pow
    range reversed round set sorted str sum tuple zip"""
PURE_MODULE_NAMES = "math", "numpy", "torch"
PURE_ARRAY_ATTRIBUTES = """T abs all any argmax argmin clamp clone detach dim dot item matmul max mean min ndim norm
    numel relu reshape shape sigmoid sign size square squeeze sum tolist unsqueeze view where"""

_PURE_BUILTIN_IDS = {id(getattr(builtins, name)) for name in PURE_BUILTIN_NAMES.split()}
_ALLOWED_ATTRIBUTES = {
    *PURE_ARRAY_ATTRIBUTES.split(),
    *(name for owner in (*PLAIN_DATA_TYPES, math) for name in dir(owner) if name[0] != "_"),
}
_IMPURE_NODES = ast.Import, ast.ImportFrom, ast.Yield, ast.YieldFrom, ast.Await, ast.MatchClass
_COMPREHENSION_NODES = ast.ListComp, ast.SetComp, ast.DictComp


class Loop(NamedTuple):
    """The line range of a `while` loop, and the variable names that it uses."""

    lines: range
    names: tuple[str, ...]


def install_signal_handler(stack_fd: int) -> None:
    """Inspect the running loop on each LOOP_CHECK_SIGNAL. If it is infinite, dump the stack to `stack_fd` and exit."""
    signal.signal(syscalls.LOOP_CHECK_SIGNAL, partial(_start_inspection, stack_fd))


def _start_inspection(stack_fd: int, _: int, frame: FrameType | None) -> None:
    """Attach a _LoopTracer to the innermost student frame, if its file has a pure loop."""
    if sys.gettrace() or sys.getprofile():  # a check is tracing, or the previous inspection is still active
        return
    with suppress(Exception):  # it would be raised in the student's code
        while frame and not _is_student_statement_frame(frame):
            frame = frame.f_back
        if frame and (loops := _find_pure_loops(frame.f_code.co_filename)):
            frame.f_trace = tracer = _LoopTracer(frame, loops, stack_fd)
            sys.settrace(tracer)


def _is_student_statement_frame(frame: FrameType) -> bool:
    """Return whether `frame` runs a student's module or named function, and not a lambda or comprehension."""
    code = frame.f_code
    return is_student_file(code.co_filename) and (code.co_name == "<module>" or code.co_name.isidentifier())


def _has_no_threads_or_timers() -> bool:
    """Return whether no timer or other thread is active. Either could end any loop."""
    timers = (signal.getitimer(timer)[0] for timer in (signal.ITIMER_REAL, signal.ITIMER_VIRTUAL, signal.ITIMER_PROF))
    return not (any(timers) or _thread._count())  # `sys._current_frames` can deadlock Python 3.11


@cache
def _find_pure_loops(file: str) -> list[Loop]:
    """Return the `while` loops in `file` whose behaviour depends only on the values of their variables."""
    source = "".join(linecache.getlines(file))
    if "while" not in source:
        return []
    loops = []
    for loop in ast.walk(ast.parse(source)):
        if isinstance(loop, ast.While) and all(_is_pure_node(node, loop) for node in ast.walk(loop)):
            names = sorted({node.id for node in ast.walk(loop) if isinstance(node, ast.Name)})
            loops.append(Loop(range(loop.lineno, (loop.end_lineno or 0) + 1), tuple(names)))
    return loops


def _is_pure_node(node: ast.AST, loop: ast.While) -> bool:
    """Return whether `node`, a descendant of `loop`, uses no state other than the loop's variables."""
    # Whenever the first line is reached, no value may be half computed, since it would be in no variable.
    on_first_line = isinstance(node, ast.expr) and node.lineno == loop.lineno
    if on_first_line and (isinstance(node, _COMPREHENSION_NODES) or getattr(node, "end_lineno", 0) != loop.lineno):
        return False
    if isinstance(node, ast.Name):
        return not node.id.startswith("__")  # in a class, such a name is mangled
    if isinstance(node, ast.Attribute):
        return node.attr in _ALLOWED_ATTRIBUTES and isinstance(node.ctx, ast.Load)
    return not isinstance(node, _IMPURE_NODES)


class _LoopTracer:
    """A trace function that follows one frame until it leaves its pure loops, or MAX_TRACE_EVENTS is reached."""

    def __init__(self, frame: FrameType, loops: list[Loop], stack_fd: int) -> None:
        self._states: dict[Loop, set[bytes]] = {loop: set() for loop in loops}
        self._frame = frame
        self._stack_fd = stack_fd
        self._remaining_events = MAX_TRACE_EVENTS
        self._remaining_bytes = MAX_STATE_BYTES

    def __call__(self, frame: FrameType, event: str, _: object) -> Any:
        self._remaining_events -= 1
        if self._remaining_events > 0 and event == "call":
            return None
        with suppress(Exception):
            if self._remaining_events > 0 and event == "line" and self._record_line(frame):
                return self
        sys.settrace(None)
        self._frame.f_trace = None
        return None

    def _record_line(self, frame: FrameType) -> bool:
        """Record the state at a loop's first line, and return whether to continue tracing.

        If the state repeats, dump the stack and exit the process with INFINITE_LOOP_EXIT_STATUS.
        """
        enclosing_loops = [loop for loop in self._states if frame.f_lineno in loop.lines]
        for loop, states in list(self._states.items()):
            if loop not in enclosing_loops:
                states.clear()  # an outer loop may have advanced
            elif frame.f_lineno == loop.lines.start:
                if not _has_no_threads_or_timers():
                    return False
                try:
                    state = self._serialize_state(frame, loop)
                except pickle.PicklingError:
                    del self._states[loop]  # a loop inside it may still be pure
                    continue
                if state in states:
                    faulthandler.dump_traceback(self._stack_fd, all_threads=False)
                    _exit(INFINITE_LOOP_EXIT_STATUS)
                states.add(state)
        return bool(enclosing_loops)

    def _serialize_state(self, frame: FrameType, loop: Loop) -> bytes:
        """Pickle the variables of `loop`, and charge them to `_remaining_bytes`. Raises PicklingError.

        Pickling distinguishes two aliases of one list from two equal lists.
        """
        scopes = ChainMap(frame.f_locals, frame.f_globals, frame.f_builtins)
        state = io.BytesIO()
        pickler = _StatePickler(state)
        pickler.remaining_bytes = self._remaining_bytes
        try:
            pickler.dump([frame.f_lasti, {name: scopes[name] for name in loop.names if name in scopes}])
        finally:
            self._remaining_bytes = pickler.remaining_bytes
        return state.getvalue()


class _StatePickler(pickle.Pickler):
    """A pickler that raises PicklingError for a value that may have hidden state, or beyond `remaining_bytes`."""

    remaining_bytes = 0

    def persistent_id(self, value: Any) -> object:
        """Return None for plain data, and a comparable substitute for a pure function, a pure module or an array."""
        value_type = type(value)
        if value_type in PLAIN_DATA_TYPES:
            self._consume_budget(sys.getsizeof(value))
            return None
        if id(value) in _PURE_BUILTIN_IDS or (value_type is ModuleType and value.__name__ in PURE_MODULE_NAMES):
            return id(value)
        if value_type.__module__ == "torch" and is_instance(value, "torch", "Tensor"):
            self._consume_budget(8 * value.numel())
            return value.data_ptr(), tuple(value.shape), value.stride(), str(value.dtype), value.tolist()
        if value_type.__module__ == "numpy" and is_instance(value, "numpy", "ndarray", "generic"):
            self._consume_budget(8 * value.size)
            data_address = value.__array_interface__["data"] if is_instance(value, "numpy", "ndarray") else None
            return data_address, value.shape, value.strides, value.dtype.str, value.tolist()
        raise pickle.PicklingError("value is of a type that may have hidden state")

    def _consume_budget(self, size: int) -> None:
        self.remaining_bytes -= size
        if self.remaining_bytes < 0:
            raise pickle.PicklingError(f"loop states exceed the limit of {MAX_STATE_BYTES} bytes")
