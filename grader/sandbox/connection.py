"""The grader's connection to one worker process."""

import logging
import math
import subprocess
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import IO, Protocol, TypeVar

from msgspec.structs import replace

from grader.errors import GraderError, InputError
from grader.protocol import messages
from grader.protocol.messages import CheckRequest, ExecutionResult, RawExecutionResult, WorkerConfig, WorkerReady
from grader.sandbox.response_parser import parse_result

T = TypeVar("T")
RESPONSE_TIMEOUT_MARGIN_SECONDS = 120  # added to the supervisor's own time limits
WORKER_ENVIRONMENT = {
    "USER": "student",
    "LC_ALL": "C.UTF-8",
    "PYTHONHASHSEED": "0",
    "PYTHONUNBUFFERED": "1",
    "MPLBACKEND": "Agg",
    "MPL_IGNORE_SYSTEM_FONTS": "1",
    "CUDA_VISIBLE_DEVICES": "",
    # Only a process with a single thread can be forked safely.
    "OMP_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "JOBLIB_MULTIPROCESSING": "0",  # `n_jobs` then runs in this process
    "LOKY_MAX_CPU_COUNT": "1",
    "MALLOC_ARENA_MAX": "1",  # or each thread reserves 64 MB of the memory limit
    # Otherwise malloc returns freed tensors to the kernel on each training step, and page faults follow.
    # Measured on an MLP with 4 MB activations: these thresholds halve the CPU time.
    "MALLOC_TRIM_THRESHOLD_": str(64 << 20),
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
}

logger = logging.getLogger(__name__)


def build_environment(home: str, hash_seed: int) -> dict[str, str]:
    """Return a worker's environment variables, with `home` as its home, temporary and cache directory."""
    directories = dict.fromkeys(("HOME", "TMPDIR", "MPLCONFIGDIR", "TORCHINDUCTOR_CACHE_DIR"), home)
    return WORKER_ENVIRONMENT | directories | {"PYTHONHASHSEED": str(hash_seed)}


def log_results(worker_name: str, results: Sequence[ExecutionResult], wall_seconds: float) -> None:
    """Log the outcome and CPU time of each of `results`, and the `wall_seconds` of the whole batch.

    Seeds are omitted because they derive from GRADER_SECRET, and observations because they contain answers.
    """
    if not logger.isEnabledFor(logging.DEBUG):
        return
    for result in results:
        if result.exceeded_limit:
            outcome = f"exceeded the {result.exceeded_limit} limit"
        else:
            outcome = f"error {result.error.text[:200]!r}" if result.error else "ok"
        request = result.request
        logger.debug(
            "%s: check %r on %r: %s, %.3f s CPU", worker_name, request.check, request.file, outcome, result.cpu_seconds
        )
    logger.debug("%s: batch of %d took %.3f s", worker_name, len(results), wall_seconds)


class WorkerLauncher(Protocol):
    """Starts worker processes in one kind of sandbox."""

    name: str
    torch_version: str  # in its workers
    library_fingerprint: str  # changes with the version of Python or of any library in its workers

    def launch(self, config: WorkerConfig, stderr_file: IO[bytes]) -> subprocess.Popen[bytes]: ...

    def clean_up(self) -> None:
        """Remove the containers or directories that killed workers have left."""


class WorkerConnection:
    """Starts a worker and exchanges messages with it. Not thread-safe, except for `close_input`."""

    def __init__(self, launcher: WorkerLauncher, config: WorkerConfig) -> None:
        """Launch the worker process, and start the threads that send `config` and enforce response timeouts.

        This does not wait for the worker: see `wait_until_ready`.
        """
        self._config = config
        self._stderr_file = tempfile.TemporaryFile()  # noqa: SIM115 - it lives as long as the worker
        self._process = launcher.launch(config, self._stderr_file)
        logger.debug("Worker %d started in the %s sandbox", self._process.pid, launcher.name)
        assert self._process.stdin and self._process.stdout
        self._request_stream = self._process.stdin
        self._result_stream = self._process.stdout
        self._ready: WorkerReady | None = None
        self._files: Mapping[str, bytes] | None = None
        self._deadline = math.inf  # for the pending response, in `time.monotonic` seconds
        for task in self._send_config, self._enforce_deadline:
            threading.Thread(target=task, daemon=True).start()

    def wait_until_ready(self) -> WorkerReady:
        """Block until the worker sends its start-up response, and return it. Later calls return the cached response.

        Raises InputError if the worker cannot load the lab, and GraderError if it exits or times out.
        """
        if self._ready is None:
            [self._ready] = self._exchange_messages([], WorkerReady, 1, 5 * RESPONSE_TIMEOUT_MARGIN_SECONDS)
            logger.debug("Worker %d is ready, with Landlock ABI %d", self._process.pid, self._ready.landlock_abi)
        if self._ready.lab_error:
            raise InputError(f"The lab cannot be used. {self._ready.lab_error}")
        return self._ready

    def observe(self, files: Mapping[str, bytes], requests: Sequence[CheckRequest]) -> list[ExecutionResult]:
        """Run `requests` on the submission `files`, and return their results. Raises GraderError if the worker stops.

        Until `release_submission`, further requests with the same `files` object reuse the sandboxed process.
        """
        self.wait_until_ready()
        outgoing: list[object] = [requests]
        if files is not self._files:
            self.release_submission()
            outgoing = [files, requests]
            self._files = files
        import_seconds = (1 + messages.MAX_STOPPED_STATEMENTS) * self._config.import_cpu
        cpu_seconds = sum(2 * request.cpu_limit + import_seconds for request in requests)
        timeout = cpu_seconds * messages.WALL_TIME_FACTOR + RESPONSE_TIMEOUT_MARGIN_SECONDS
        start_time = time.monotonic()
        raw_results = self._exchange_messages(outgoing, RawExecutionResult, len(requests), timeout)
        results = [parse_result(request, raw_result) for request, raw_result in zip(requests, raw_results, strict=True)]
        log_results(f"Worker {self._process.pid}", results, time.monotonic() - start_time)
        return results

    def release_submission(self) -> None:
        """Tell the worker to discard the current submission, if there is one."""
        if self._files is not None:
            self._files = None
            with suppress(OSError, ValueError):  # the next exchange reports the failure
                messages.send_message(self._request_stream, [])

    def close_input(self) -> None:
        """Close the worker's stdin. On EOF the worker kills its child and exits, as it does if the grader is killed."""
        with suppress(OSError):
            self._request_stream.close()

    def close(self) -> str:
        """Stop the worker, killing it after 10 seconds. Return the end of its stderr, or "" if already closed."""
        self.close_input()
        try:
            self._process.wait(10)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
        with suppress(ValueError), self._stderr_file, self._result_stream:  # another thread may have closed them
            self._stderr_file.seek(0)
            stderr_tail = self._stderr_file.read().decode(errors="replace").strip()[-1500:]
            logger.debug(
                "Worker %d exited with status %d, stderr %r", self._process.pid, self._process.returncode, stderr_tail
            )
            return stderr_tail
        return ""

    def _exchange_messages(
        self, outgoing: Sequence[object], response_type: type[T], response_count: int, timeout: float
    ) -> list[T]:
        """Send `outgoing`, and read `response_count` responses within `timeout` seconds, or raise GraderError.

        On failure, the connection is also closed.
        """
        self._deadline = time.monotonic() + timeout
        try:
            for message in outgoing:
                messages.send_message(self._request_stream, message)
            return [messages.receive_message(self._result_stream, response_type) for _ in range(response_count)]
        except (EOFError, OSError, ValueError):
            raise GraderError(f"The sandbox's worker stopped. {self.close()}".strip()) from None
        finally:
            self._deadline = math.inf

    def _send_config(self) -> None:
        """Send the configuration, then the content of each shared file as a separate message."""
        config_without_contents = replace(self._config, shared_files=dict.fromkeys(self._config.shared_files, b""))
        with suppress(OSError, ValueError):  # `wait_until_ready` reports the failure
            for message in config_without_contents, *self._config.shared_files.values():
                messages.send_message(self._request_stream, message)

    def _enforce_deadline(self) -> None:
        """Poll until the worker exits, and kill it if a response is overdue."""
        while self._process.poll() is None:
            time.sleep(1)
            if time.monotonic() > self._deadline:
                logger.debug("Killing worker %d, whose response timed out", self._process.pid)
                self._process.kill()
