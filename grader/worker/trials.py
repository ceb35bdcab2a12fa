"""Runs a check on many edits of the student's code in one process, and traces the lines that a check executes."""

import __future__

import ast
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from types import FrameType, ModuleType
from typing import Any

from grader.protocol import serialize
from grader.protocol.messages import CheckRequest, TrialResult
from grader.runtime.forbidden_calls import FORBIDDEN_CALL_MONITOR
from grader.runtime.time_limit import TimeLimitExceeded, limit_cpu_time

MAX_TRACED_LINES = 1 << 17  # by then an infinite loop has executed each of its lines
MAX_OBSERVATION_BYTES = 1 << 18  # per trial
LAZY_ANNOTATIONS_FLAG = __future__.annotations.compiler_flag  # annotations may refer to undefined names


def run_trials(student: ModuleType, request: CheckRequest, observe: Callable[[], Any]) -> Iterator[TrialResult]:
    """Yield the result of `observe` with each definition in `request.trials` substituted for the student's.

    The globals of `student` are restored after each. A forbidden call or an oversized observation gives "refused".
    """
    original_globals = dict(vars(student))
    file = str(student.__file__)
    for definition in request.trials:
        observation: Any = None
        error_name = ""
        FORBIDDEN_CALL_MONITOR.start_check(request.forbid)
        try:
            with limit_cpu_time(request.trial_cpu_limit):
                code = (
                    FORBIDDEN_CALL_MONITOR.instrument_calls(ast.parse(definition), file)
                    if FORBIDDEN_CALL_MONITOR.enabled
                    else definition
                )
                exec(compile(code, file, "exec", LAZY_ANNOTATIONS_FLAG, dont_inherit=True), vars(student))
                if isinstance(observation := observe(), Iterator):
                    cases = observation
                    observation = []
                    observation.extend(cases)  # keeps the cases that precede an exception
                packed = serialize.pack(observation)
        except BaseException as error:
            error_name = type(error).__name__
            packed = b""
            with suppress(Exception):
                if isinstance(observation, list) and not isinstance(error, TimeLimitExceeded):
                    packed = serialize.pack(observation)
        finally:
            vars(student).clear()
            vars(student).update(original_globals)
        yield (
            TrialResult(b"", "refused")
            if FORBIDDEN_CALL_MONITOR.first_violation or len(packed) > MAX_OBSERVATION_BYTES
            else TrialResult(packed, error_name)
        )
    FORBIDDEN_CALL_MONITOR.start_check(())


def trace_executed_lines(student: ModuleType, observe: Callable[[], Any]) -> tuple[Sequence[int], int]:
    """Call `observe`. Return the executed lines of the student's file, and the first that raised an exception, or 0.

    Suppresses every exception, and interrupts the call after MAX_TRACED_LINES line events.
    """
    executed_lines: list[int] = []
    exception_lines: list[int] = []

    def trace_event(frame: FrameType, event: str, argument: Any) -> Any:
        if frame.f_code.co_filename != student.__file__:
            return None
        if event == "line":
            executed_lines.append(frame.f_lineno)
        elif event == "exception" and not issubclass(argument[0], StopIteration | GeneratorExit):
            exception_lines.append(frame.f_lineno)
        if len(executed_lines) > MAX_TRACED_LINES:
            raise TimeLimitExceeded
        return trace_event

    sys.settrace(trace_event)
    try:
        with suppress(BaseException):
            serialize.pack(observe())
    finally:
        sys.settrace(None)
    return sorted(set(executed_lines)), next(iter(exception_lines), 0)
