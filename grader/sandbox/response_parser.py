"""Converts a RawExecutionResult to an ExecutionResult. Only this module decodes a sandboxed process's response."""

import re
import signal
from typing import Any

import msgspec

from grader.errors import GraderError
from grader.protocol import messages
from grader.protocol.messages import CheckRequest, CheckResponse, ErrorInfo, ExecutionResult, RawExecutionResult

SIGKILL = 9
MAX_TAMPER_EVENTS = 10
MALFORMED_RESPONSE_ERROR = ErrorInfo("The reply was empty or malformed.")
STACK_FRAME_PATTERN = re.compile(
    r'File "(?!\.lab/)([^/<"][^"]*)", line (\d{1,7})'
)  # only the submission's paths are relative
SLOW_LIBRARY_MESSAGE = "The time ran out while a library was loading. To preload it, name it in `imports` in lab.toml."
LIMIT_MESSAGES = {
    "cpu": "Stopped after {cpu:g} seconds of CPU time: an endless loop, or code that is far too slow.",
    "wall": "Stopped after {wall:g} seconds, mostly spent sleeping or waiting.",
    "endless": "Stopped in an endless loop: this `while` comes round again with all its variables as they were.",
    "threads": f"Stopped for starting more than {messages.MAX_THREADS} threads.",
    "disk": (
        f"Stopped for writing too much: the limit is {messages.MAX_WORKSPACE_BYTES >> 20} MB of disk, in 1,000 files."
    ),
    "garbled": "The code wrote on the grader's reply channel, so the reply was malformed.",
    "oversize": f"The result was too large: the limit is {messages.MAX_ARRAY_BYTES >> 20} MB a check, and 1 GB in all.",
}


def parse_result(request: CheckRequest, raw_result: RawExecutionResult) -> ExecutionResult:
    """Decode `raw_result`, the response to `request`. Raises GraderError if an outside process sent SIGKILL."""
    if raw_result.exit_status == -SIGKILL and raw_result.exceeded_limit is None:
        # A sandboxed process cannot send signals, even to itself.
        raise GraderError("Something else on this machine killed the sandbox. Is memory short? Try fewer --jobs.")
    if raw_result.response:
        observation, response = _decode_response(raw_result.response)
    else:
        observation = None
        response = CheckResponse(error=_describe_termination(request, raw_result))
    tamper_lines = raw_result.tamper_events.decode(errors="replace").splitlines()[:MAX_TAMPER_EVENTS]
    tamper_events = (line.partition("\t") for line in tamper_lines)
    return ExecutionResult(
        request=request,
        observation=observation,
        packed_observation=b"" if response.error else response.observation,
        # Prefer the script's error: the check may have failed only because the script's output is missing.
        error=response.error and (response.script_error or response.error),
        forbidden_call=response.forbidden_call,
        script_error=response.script_error,
        environment_warning=response.environment_warning,
        tamper_events={target[:100]: location[:200] for target, _, location in tamper_events},
        exceeded_limit=raw_result.exceeded_limit,
        cpu_seconds=raw_result.cpu_seconds,
        output=raw_result.output.decode(errors="replace"),
    )


def _decode_response(data: bytes) -> tuple[Any, CheckResponse]:
    """Return the observation and the response in untrusted `data`. Invalid `data` gives MALFORMED_RESPONSE_ERROR."""
    from grader.protocol.deserialize import unpack  # NumPy is slow to load, and most commands need none

    try:
        response = msgspec.msgpack.decode(data, type=CheckResponse)
        return None if response.error else unpack(response.observation), response
    except (ValueError, RecursionError):
        return None, CheckResponse(error=MALFORMED_RESPONSE_ERROR)


def _describe_termination(request: CheckRequest, raw_result: RawExecutionResult) -> ErrorInfo:
    """Return the error for a process that exited or was killed without responding to `request`."""
    if raw_result.exceeded_limit:
        text = LIMIT_MESSAGES[raw_result.exceeded_limit].format(
            cpu=request.cpu_limit, wall=request.cpu_limit * messages.WALL_TIME_FACTOR
        )
    elif raw_result.exit_status is not None and raw_result.exit_status < 0:
        text = f"The code crashed the Python interpreter: {signal.strsignal(-raw_result.exit_status)}."
    else:
        text = f"The code ended the program, with exit status {raw_result.exit_status}."
    stack = raw_result.stack.decode(errors="replace")
    frames = STACK_FRAME_PATTERN.findall(stack)
    file, line = frames[0] if frames else ("", 0)
    traceback = "".join(f'  File "{file}", line {line}\n' for file, line in frames[::-1])
    is_importing = (
        raw_result.exceeded_limit == "cpu"
        and "<frozen importlib" in STACK_FRAME_PATTERN.split(stack)[0]
        and bool(frames)
    )
    return ErrorInfo(text, file, int(line), traceback, unserved=SLOW_LIBRARY_MESSAGE if is_importing else "")
