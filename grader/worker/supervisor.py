"""Handles one submission's requests, with a new process for each file, for each script, and after each crash."""

import re
from collections.abc import Callable
from typing import Protocol

from msgspec.msgpack import encode
from msgspec.structs import replace

from grader.protocol import messages
from grader.protocol.messages import (
    IMPORT_CHECK_ID,
    CheckRequest,
    RawExecutionResult,
    ScriptResult,
    StoppedStatement,
    WorkerConfig,
)

TOP_LEVEL_FRAME_PATTERN = re.compile(
    rb'File "([^/<"][^"]*)", line (\d{1,7}) in <module>'
)  # only the student's paths are relative
SCRIPT_STARTUP_SECONDS = 0.1
"""Of each script's CPU time, this much is not charged to the check, since it starts and ends an interpreter."""
MAX_STARTUP_CREDIT_SECONDS = 10


class SubmissionProcess(Protocol):
    """A process that holds one submission: a `SandboxedProcess`, or an unconfined one in the students' kit."""

    def run(self, request: CheckRequest) -> RawExecutionResult: ...

    def run_script(self, request: CheckRequest) -> RawExecutionResult:
        """Run `request.script` to its end, in a new process that shares only this one's files."""

    def needs_restart(self) -> bool: ...

    def has_gained_threads(self) -> bool: ...

    def close(self) -> None: ...


class Supervisor:
    """Runs requests on the submission `files`, in processes that `start_process` creates."""

    def __init__(
        self,
        config: WorkerConfig,
        files: dict[str, bytes],
        start_process: Callable[[dict[str, bytes]], SubmissionProcess],
    ) -> None:
        self._config = config
        self._files = _overlay_staff_files(files, config)
        self._start_process = start_process
        self._process: SubmissionProcess | None = None
        self._last_import_request: CheckRequest | None = None  # the import that `_process` has run
        self._stopped_statements: list[StoppedStatement] = []
        self._tamper_events = b""
        self._remaining_response_bytes = messages.MAX_TOTAL_RESPONSE_BYTES

    def handle_request(self, request: CheckRequest) -> RawExecutionResult:
        """Run `request`, and return its result with all tamper events since the previous request.

        A response beyond the submission's MAX_TOTAL_RESPONSE_BYTES is dropped, and reported as "oversize".
        """
        raw_result = self._run_in_usable_process(request)
        if len(raw_result.response) > self._remaining_response_bytes:
            raw_result = replace(raw_result, response=b"", exceeded_limit="oversize")
        self._remaining_response_bytes -= len(raw_result.response)
        raw_result = replace(raw_result, tamper_events=self._tamper_events)
        self._tamper_events = b""
        return raw_result

    def close(self) -> None:
        """Close the current process, if any. A later request starts a new one."""
        if self._process is not None:
            self._process.close()
            self._process = None

    def _run_in_usable_process(self, request: CheckRequest) -> RawExecutionResult:
        """Run `request` in the current process if that is reusable, otherwise in a new one after an import.

        A reused process's failure to respond may be retried in a new one. A failed import's result is returned as is.
        """
        import_request = self._build_import_request(request)
        process = self._process
        if (
            process
            and import_request == self._last_import_request
            and request.check != IMPORT_CHECK_ID
            and not process.needs_restart()
        ):
            had_no_threads = not process.has_gained_threads()
            raw_result = self._run_with_scripts(process, request)
            # State left by an earlier check may have caused a failure, so that is retried in a new process.
            if raw_result.response or (raw_result.exceeded_limit in messages.TIMEOUT_KINDS and had_no_threads):
                return raw_result
        process, import_result = self._import(import_request)
        return (
            self._run_with_scripts(process, request)
            if import_result.response and request.check != IMPORT_CHECK_ID
            else import_result
        )

    def _build_import_request(self, request: CheckRequest) -> CheckRequest:
        """Return the import request that must precede `request`. A perturbation also applies to top-level code."""
        perturbation = request.perturbation and replace(request.perturbation, salt=0)
        seed = int(bool(perturbation and perturbation.shifts_random_state))
        return CheckRequest(IMPORT_CHECK_ID, request.file, self._config.import_cpu, seed, perturbation=perturbation)

    def _import(self, import_request: CheckRequest) -> tuple[SubmissionProcess, RawExecutionResult]:
        """Import in a new process. If that is killed at a top-level statement, try again without that statement."""
        self._last_import_request = import_request
        while True:
            self.close()
            process = self._process = self._start_process(self._files)
            raw_result = self._record_tamper_events(
                process.run(replace(import_request, params={"stopped": self._stopped_statements}))
            )
            location = TOP_LEVEL_FRAME_PATTERN.search(raw_result.stack)
            if raw_result.response or not location or len(self._stopped_statements) == messages.MAX_STOPPED_STATEMENTS:
                return process, raw_result
            file = location[1].decode(errors="replace")
            self._stopped_statements.append(
                StoppedStatement(file, int(location[2]), is_infinite_loop=raw_result.exceeded_limit == "endless")
            )

    def _run_with_scripts(self, process: SubmissionProcess, request: CheckRequest) -> RawExecutionResult:
        """Run `request`, and each script that the check requests. They share its time limit."""
        raw_results = [self._record_tamper_events(process.run(request))]
        startup_credit = 0.0

        def build_continuation(script: bytes) -> CheckRequest:
            """Return `request` with `script`, and with the time that remains as its `cpu_limit`."""
            used_seconds = sum(
                max(raw_result.cpu_seconds, raw_result.wall_seconds / messages.WALL_TIME_FACTOR)
                for raw_result in raw_results
            )
            return replace(request, cpu_limit=request.cpu_limit + startup_credit - used_seconds, script=script)

        while (script_request := raw_results[-1].response).startswith(messages.SCRIPT_REQUEST_PREFIX):
            self._last_import_request = None  # the script may leave files, so the next check gets a new process
            startup_credit = min(startup_credit + SCRIPT_STARTUP_SECONDS, MAX_STARTUP_CREDIT_SECONDS)
            raw_results[-1] = replace(raw_results[-1], response=b"")
            script = self._record_tamper_events(process.run_script(build_continuation(script_request[1:])))
            raw_results.append(replace(script, response=b"", stdout=b""))
            if (
                script.exceeded_limit or script.exit_status is None or script.exit_status < 0
            ):  # the check ends as the script did
                break
            result = ScriptResult(script.stdout, script.exit_status, script.response)
            raw_results.append(self._record_tamper_events(process.run(build_continuation(encode(result)))))
        output = b"".join(raw_result.output for raw_result in raw_results)[: messages.MAX_OUTPUT_BYTES]
        return replace(
            raw_results[-1], output=output, cpu_seconds=sum(raw_result.cpu_seconds for raw_result in raw_results)
        )

    def _record_tamper_events(self, raw_result: RawExecutionResult) -> RawExecutionResult:
        """Accumulate the tamper events of `raw_result`, which count even if it is discarded, and return it."""
        self._tamper_events = (self._tamper_events + raw_result.tamper_events)[: messages.MAX_OUTPUT_BYTES]
        return raw_result


def list_parent_directories(path: str) -> list[str]:
    """Return the directories above `path`, outermost first."""
    return [path[:index] for index, character in enumerate(path) if character == "/"]


def _overlay_staff_files(files: dict[str, bytes], config: WorkerConfig) -> dict[str, bytes]:
    """Merge the staff's files into `files`, dropping any student file whose path conflicts with one of theirs."""
    staff_paths = {*config.files, *config.symlink_paths}
    staff_directories = {directory for path in staff_paths for directory in list_parent_directories(path)}
    student_files = {
        path: content
        for path, content in files.items()
        if path not in staff_directories and staff_paths.isdisjoint([path, *list_parent_directories(path)])
    }
    return student_files | config.files
