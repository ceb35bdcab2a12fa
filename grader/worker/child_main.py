"""Entry point of a sandboxed process: confines itself, then handles requests or runs a script.

Once it is confined, the process is untrusted.
"""

import faulthandler
import os
import resource
import sys
import traceback
from contextlib import suppress
from functools import partial
from os import _exit
from typing import IO, NoReturn

from msgspec.msgpack import decode, encode

from grader.protocol import messages
from grader.protocol.messages import CheckRequest, Pipes, ScriptRequest, ScriptResult
from grader.runtime import compat, script
from grader.runtime.paths import HOME
from grader.runtime.script import ScriptClient
from grader.worker import landlock, loop_detection, perturbation, syscalls, tamper_detection, trials, workspace
from grader.worker.check_runner import CheckRunner, read_sources, seed_generators
from grader.worker.preload import MAX_DESCRIPTORS, PreloadedState, preload_for_sources, set_resource_limit


class _SupervisorConnection:
    """The sandboxed process's end of the request and response pipes. Each response echoes the last nonce."""

    def __init__(self, request_stream: IO[bytes], response_stream: IO[bytes]) -> None:
        self._request_stream = request_stream
        self._response_stream = response_stream
        self._nonce = b""

    def receive_request(self) -> CheckRequest:
        self._nonce, request = messages.receive_message(self._request_stream, messages.RequestEnvelope)
        return request

    def send_response(self, body: bytes) -> None:
        """Flush `sys.stdout`, and write `body` after the last request's nonce and a length header."""
        with suppress(Exception):  # the student may have closed or replaced it
            sys.stdout.flush()
        self._response_stream.write(self._nonce + messages.LENGTH_HEADER.pack(len(body)))
        self._response_stream.write(body)
        self._response_stream.flush()

    def request_script(self, script_request: ScriptRequest) -> ScriptResult:
        """Ask the supervisor to run `script_request` in a new process, and block until its result arrives."""
        self.send_response(messages.SCRIPT_REQUEST_PREFIX + encode(script_request))
        return decode(self.receive_request().script, type=ScriptResult)


def main(state: PreloadedState, pipes: Pipes) -> NoReturn:
    """Redirect the standard streams to `pipes`, confine this process, and serve the supervisor until exit."""
    try:
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # reopened, so that its flags do not leak to the next process
        os.dup2(pipes.output, 1)
        os.dup2(pipes.output, 2)
        os.dup2(pipes.tamper_events, tamper_detection.TAMPER_EVENT_FD)
        _confine(
            state,
            open_descriptors=sorted(
                [tamper_detection.TAMPER_EVENT_FD, pipes.requests, pipes.responses, pipes.stack, pipes.stdout]
            ),
        )
        faulthandler.enable(pipes.stack, all_threads=False)
        faulthandler.register(syscalls.DUMP_STACK_SIGNAL, pipes.stack, all_threads=False, chain=True)
        loop_detection.install_signal_handler(pipes.stack)
        os.write(pipes.responses, messages.CONFINED_MARKER)
        with open(pipes.requests, "rb") as request_stream, open(pipes.responses, "wb") as response_stream:
            _serve_checks(state, _SupervisorConnection(request_stream, response_stream), pipes)
    except BaseException:
        traceback.print_exc()
    finally:
        _exit(1)


def _confine(state: PreloadedState, open_descriptors: list[int]) -> None:
    """Close all descriptors except the sorted `open_descriptors`, and apply the limits that the fork server cannot."""
    syscalls.prctl(syscalls.PR_SET_DUMPABLE, 1)  # or the supervisor could not see which files we hold
    for descriptor, next_descriptor in zip(open_descriptors, [*open_descriptors[1:], MAX_DESCRIPTORS], strict=True):
        os.closerange(descriptor + 1, next_descriptor)
    set_resource_limit(resource.RLIMIT_AS, state.address_space_bytes + state.runner.config.memory_limit_bytes)
    if state.landlock_rules is not None:
        landlock.restrict_self(state.landlock_rules)
    syscalls.install_seccomp_filter(state.seccomp_filter)


def _serve_checks(state: PreloadedState, connection: _SupervisorConnection, pipes: Pipes) -> NoReturn:
    """Install the audit hook, then run one script or handle check requests indefinitely.

    tests/sandbox/escapes.toml refers to this function and its locals by name.
    """
    request = connection.receive_request()
    module_names = {path.rpartition("/")[2].removesuffix(".py") for path in workspace.list_python_files(HOME)}
    for name in module_names & {*tamper_detection.PROTECTED_PACKAGES}:
        del sys.modules[name]  # a student or staff module has the same name
    sys.addaudithook(state.tamper_detector.audit_hook)
    if request.script:
        _run_script(request, pipes)
    os.close(pipes.stdout)
    vars(os)["_exit"] = sys.exit  # then it costs one statement or one check, and has a line number
    preload_for_sources(read_sources())
    while True:
        scripts = ScriptClient(connection.request_script)
        body = state.runner.handle_request(request, scripts, partial(_observe, state.runner, request, scripts))
        state.tamper_detector.check_integrity()
        connection.send_response(body)
        del body
        request = connection.receive_request()


def _run_script(request: CheckRequest, pipes: Pipes) -> NoReturn:
    """Run `request.script` as `__main__`, with stdout redirected to `pipes.stdout`, and exit."""
    os.dup2(pipes.stdout, 1)
    os.close(pipes.stdout)
    syscalls.skip_inherited_destructors()
    compat.prepare_for_sources(read_sources())
    seed_generators(request.seed + bool(request.perturbation and request.perturbation.shifts_random_state))
    script.run_as_main(decode(request.script, type=ScriptRequest), request.forbid, pipes.responses)


def _observe(runner: CheckRunner, request: CheckRequest, scripts: ScriptClient) -> object:
    """Return the observation for `request`, with its trials, tracing or perturbation applied."""
    observe = partial(runner.observe, request, scripts)
    if request.trials:
        return trials.run_trials(runner.student, request, observe)
    if request.trace:
        return trials.trace_executed_lines(runner.student, observe)
    if request.perturbation and request.check != messages.IMPORT_CHECK_ID:
        return perturbation.observe_perturbed(observe, request.perturbation)
    return observe()
