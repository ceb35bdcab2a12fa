"""The kit's child process, which runs a student's code. It replaces the sandboxed process, and is unconfined."""

import builtins
import faulthandler
import importlib
import os
import sys
import threading
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import IO, Any

from msgspec import msgpack

from grader.kit import CPU_LIMIT_EXIT_STATUS, SETUP_FILENAME
from grader.protocol import messages
from grader.protocol.messages import CheckRequest, ScriptRequest, ScriptResult, WorkerConfig, WorkerReady
from grader.pysource.imports import find_imported_modules
from grader.runtime import compat, script
from grader.runtime.paths import HOME, is_student_file
from grader.worker import check_runner, workspace

POLL_SECONDS = 0.1


def main(kit_directory: Path, stack_file: IO[str], stdout_path: str | None) -> None:
    """Answer calls, or with `stdout_path` run one script whose standard output goes to that file."""
    calls = os.fdopen(os.dup(0), "rb")
    replies = os.fdopen(os.dup(1), "wb")
    null_device = os.open(os.devnull, os.O_RDWR)
    os.dup2(null_device, 0)
    os.dup2(null_device, 1)
    setup, libraries = msgpack.decode((kit_directory / SETUP_FILENAME).read_bytes(), type=tuple[WorkerConfig, set[str]])
    if stdout_path:
        _prepare_script(setup)
    else:
        workspace.write_files(Path(HOME), setup.files)
        try:
            runner = check_runner.load_checks(setup)
        except check_runner.LabSetupError as error:
            messages.send_message(replies, WorkerReady(0, str(error.__cause__ or error)))
            return
        messages.send_message(replies, WorkerReady(0))
        workspace.write_files(Path(HOME), messages.receive_message(calls, dict[str, bytes]))
    submission_modules = {
        part.removesuffix(".py")
        for path in workspace.list_python_files(HOME)
        for part in Path(path).relative_to(HOME).parts
    }
    _restrict_imports({*libraries, *sys.stdlib_module_names, *submission_modules})
    os.dup2(null_device, 2)
    faulthandler.enable(stack_file)
    if stdout_path:
        _run_script(messages.receive_message(calls, CheckRequest), stdout_path, replies, stack_file)
    else:
        _answer_calls(runner, calls, replies, stack_file)


def _prepare_script(setup: WorkerConfig) -> None:
    """Prepare the runtime, and import those of the lab's libraries that the submission uses.

    This precedes the time limit, since grading does not charge for those imports either.
    """
    check_runner.prepare_runtime(setup)
    sources = check_runner.read_sources()
    for name in find_imported_modules(sources).intersection(setup.imports):
        importlib.import_module(name)
    compat.prepare_for_sources(sources)


def _run_script(call: CheckRequest, stdout_path: str, reports: IO[bytes], stack_file: IO[str]) -> None:
    """Run the script that `call` requests, and exit the process.

    Its output goes to `stdout_path`, and its error reports go to `reports`.
    """
    with open(stdout_path, "wb") as stdout:
        os.dup2(stdout.fileno(), 1)
    check_runner.seed_generators(call.seed)
    with _limit_time(call.cpu_limit, stack_file):
        script.run_as_main(msgpack.decode(call.script, type=ScriptRequest), call.forbid, reports.fileno())


def _answer_calls(runner: check_runner.CheckRunner, calls: IO[bytes], replies: IO[bytes], stack_file: IO[str]) -> None:
    """Execute each request from `calls` with `runner` and write the response to `replies`, until EOFError."""

    def request_script(request: ScriptRequest) -> ScriptResult:
        faulthandler.cancel_dump_traceback_later()  # the script has a timer of its own
        messages.send_message(replies, messages.SCRIPT_REQUEST_PREFIX + msgpack.encode(request))
        return msgpack.decode(messages.receive_message(calls, CheckRequest).script, type=ScriptResult)

    vars(os)["_exit"] = sys.exit
    while True:
        call = messages.receive_message(calls, CheckRequest)
        with _limit_time(call.cpu_limit, stack_file):
            reply = runner.handle_request(call, script.ScriptClient(request_script))
        messages.send_message(replies, reply)


def _restrict_imports(allowed: Collection[str]) -> None:
    """Give the student's code only the libraries in `allowed`. A library still gets what it needs on this system."""
    original_import = builtins.__import__

    def import_if_allowed(name: str, *args: Any, **kwargs: Any) -> ModuleType:
        library = name.partition(".")[0]
        level = kwargs.get("level", args[3] if args[3:] else 0)
        is_allowed = level or library in allowed or os.path.exists(f"{library}.py")  # a notebook may write a module
        if not is_allowed and is_student_file(sys._getframe(1).f_code.co_filename):
            raise ModuleNotFoundError(f"No module named {library!r}", name=library)
        return original_import(name, *args, **kwargs)

    vars(builtins)["__import__"] = import_if_allowed


@contextmanager
def _limit_time(cpu_seconds: float, stack_file: IO[str], exit_process: Any = os._exit) -> Iterator[None]:
    """Return a context that exits the process at its CPU or wall time limit, writing a traceback to `stack_file`."""
    is_done = threading.Event()
    deadline = time.process_time() + cpu_seconds
    # faulthandler's timer works also while C code holds the interpreter.
    start_timer = partial(
        faulthandler.dump_traceback_later, cpu_seconds * messages.WALL_TIME_FACTOR, exit=True, file=stack_file
    )

    def watch_cpu_time() -> None:
        cpu_time = time.process_time()
        while not is_done.wait(POLL_SECONDS):
            previous_cpu_time = cpu_time
            cpu_time = time.process_time()
            if cpu_time > deadline:
                faulthandler.dump_traceback(stack_file)
                exit_process(CPU_LIMIT_EXIT_STATUS)
            if cpu_time - previous_cpu_time > POLL_SECONDS / 10:  # it is running, if slowly, so its CPU time decides
                start_timer()

    watcher = threading.Thread(target=watch_cpu_time, daemon=True)
    start_timer()
    watcher.start()
    try:
        yield
    finally:
        is_done.set()
        watcher.join()
        faulthandler.cancel_dump_traceback_later()


if __name__ == "__main__":
    exit_process = os._exit
    with suppress(EOFError, BrokenPipeError), open(sys.argv[2], "w") as stack_file:
        main(Path(sys.argv[1]), stack_file, next(iter(sys.argv[3:]), None))
    exit_process(0)
