"""The supervisor's handle on a sandboxed process: communicates with it and enforces its limits."""

import math
import os
import select
import signal
import time
from collections.abc import Mapping
from contextlib import closing, suppress

from grader.protocol import messages
from grader.protocol.messages import CheckRequest, LimitKind, Pipes, RawExecutionResult
from grader.pysource import text
from grader.worker import syscalls, workspace
from grader.worker.fork_server import ForkServer

POLL_SECONDS = 0.05
EXIT_POLL_SECONDS = 0.0005  # once a dying process has closed its pipes
NONCE_BYTES = 16


class SandboxedProcess:
    """The process that imports a submission and runs its checks. It owns the working directory."""

    def __init__(self, server: ForkServer, files: Mapping[str, bytes]) -> None:
        """Write `files` and the staff's symlinks to the home directory, and fork a confined child."""
        self._server = server
        self._files = files
        home, shared_directory, _ = server.directories
        workspace.write_files(home, files)
        workspace.create_symlinks(home, server.config.symlink_paths, shared_directory)
        workspace.require_free_space(home, messages.MAX_WORKSPACE_BYTES)
        self._shared_directory_status = None if server.uses_landlock else shared_directory.stat()
        self._child = _ChildProcess(server, files)
        self._initial_thread_count = 0  # this and the next are measured after the import
        self._initial_address_space_bytes = 0

    def run(self, request: CheckRequest) -> RawExecutionResult:
        """Run `request` in the child. After an import, record the resource usage that leaks are measured against."""
        raw_result = self._child.run(request, is_script=False)
        if request.check == messages.IMPORT_CHECK_ID and self._child.exit_status is None:
            self._initial_thread_count, self._initial_address_space_bytes = self._child.read_resource_usage()
        return raw_result

    def run_script(self, request: CheckRequest) -> RawExecutionResult:
        """Run `request.script` in a new child, and keep the main child suspended until it ends."""
        os.kill(self._child.pid, signal.SIGSTOP)  # its limits are not enforced while the script runs
        with closing(_ChildProcess(self._server, self._files)) as script:
            raw_result = script.run(request, is_script=True)
        os.kill(self._child.pid, signal.SIGCONT)
        return raw_result

    def needs_restart(self) -> bool:
        """Return whether the process has exited, or has leaked threads or memory since it imported the submission."""
        if self._child.poll() is not None:
            return True
        thread_count, address_space_bytes = self._child.read_resource_usage()
        leaked_threads = thread_count - self._initial_thread_count
        if leaked_threads > messages.MAX_THREADS / 2 or (leaked_threads > 0 and self._child.is_using_cpu()):
            return True
        return address_space_bytes - self._initial_address_space_bytes > self._server.config.memory_limit_bytes / 4

    def has_gained_threads(self) -> bool:
        """Return whether the process has more threads than it had just after the import."""
        return self._child.read_resource_usage()[0] > self._initial_thread_count

    def close(self) -> None:
        """Kill the process and clear its directories. Raises OSError if the shared directory was moved."""
        self._child.close()
        directories = self._server.directories
        workspace.clear_directories(directories.writable)
        if self._shared_directory_status and not workspace.is_unmoved_without_siblings(
            directories.shared, self._shared_directory_status
        ):
            raise OSError("A submission moved the staff's files, which only Landlock can prevent.")


class _ChildProcess:
    """One confined child of the fork server."""

    def __init__(self, server: ForkServer, files: Mapping[str, bytes]) -> None:
        """Fork the child, and block until it is confined. Raises OSError if the confinement fails."""
        self._server = server
        self._files = files
        readers, writers = zip(*(os.pipe() for _ in Pipes._fields), strict=True)
        self._pipes = Pipes(writers[0], *readers[1:])
        child_pipes = Pipes(readers[0], *writers[1:])
        self.pid = server.fork(child_pipes)
        for pipe in child_pipes:
            os.close(pipe)
        self.exit_status: int | None = None
        self._cpu_clock = syscalls.get_cpu_clock_id(self.pid)
        if os.read(self._pipes.responses, 1) != messages.CONFINED_MARKER:
            cause = os.read(self._pipes.output, messages.MAX_OUTPUT_BYTES).decode().strip().rpartition("\n")[2]
            raise OSError(f"The sandboxed process could not be confined. {cause}")

    def run(self, request: CheckRequest, is_script: bool) -> RawExecutionResult:
        """Send `request`, and monitor the child until it has responded, has exited or must be killed.

        A script runs until it exits, and its `response` is whatever it wrote on that pipe.
        """
        nonce = os.urandom(NONCE_BYTES)
        pipes = self._pipes
        buffers = {pipe: bytearray() for pipe in pipes[1:]}
        wall_before = self._read_wall_clock()
        cpu_before = time.clock_gettime(self._cpu_clock)
        # If the child has exited, the loop below detects it.
        with suppress(BrokenPipeError), open(pipes.requests, "wb", closefd=False) as request_stream:
            messages.send_message(request_stream, messages.RequestEnvelope(nonce, request))
        open_pipes = list(buffers)
        response = b""
        limit: LimitKind | None = None
        cpu_seconds = wall_seconds = 0.0
        next_poll = time.monotonic() + POLL_SECONDS
        next_loop_check = POLL_SECONDS / 2 if self._may_check_for_loops(request) else math.inf
        while not (response or limit or self.exit_status is not None):
            self._read_pipes(open_pipes, buffers, POLL_SECONDS if open_pipes else EXIT_POLL_SECONDS)
            if not is_script:
                response, limit = _unwrap_response(buffers[pipes.responses], nonce)
            if (
                max(len(buffers[pipes.stdout]), len(buffers[pipes.responses]) * is_script)
                > messages.MAX_SCRIPT_OUTPUT_BYTES
            ):
                limit = "disk"
            if response or limit or not open_pipes or time.monotonic() >= next_poll:
                next_poll = time.monotonic() + POLL_SECONDS
                cpu_seconds = time.clock_gettime(self._cpu_clock) - cpu_before
                wall_seconds = self._read_wall_clock() - wall_before
                limit = limit or self._find_exceeded_limit(request, cpu_seconds, wall_seconds)
                if cpu_seconds > next_loop_check and not response:
                    os.kill(self.pid, syscalls.LOOP_CHECK_SIGNAL)
                    next_loop_check = 2 * cpu_seconds
                if not response:
                    self.poll()
        exit_status = self.exit_status
        if limit:
            self._kill(dump_stack=True)
        while self._read_pipes(open_pipes, buffers, 0) and self.exit_status is not None:
            pass
        if exit_status == messages.INFINITE_LOOP_EXIT_STATUS and buffers[pipes.stack]:
            limit = "endless"
            exit_status = None
        if limit:
            response_body = b""
        elif is_script:
            response_body = bytes(buffers[pipes.responses])
        else:
            response_body = response
        return RawExecutionResult(
            response=response_body,
            output=bytes(buffers[pipes.output]),
            stdout=bytes(buffers[pipes.stdout]),
            stack=bytes(buffers[pipes.stack]).replace(bytes(self._server.directories.home) + b"/", b""),
            tamper_events=bytes(buffers[pipes.tamper_events]),
            cpu_seconds=cpu_seconds,
            wall_seconds=wall_seconds,
            exceeded_limit=limit,
            exit_status=None if response else exit_status,
        )

    def poll(self) -> int | None:
        """Update and return `exit_status`, which is None while the child is running."""
        if self.exit_status is None:
            self.exit_status = self._server.poll(self.pid)
        return self.exit_status

    def is_using_cpu(self) -> bool:
        """Return whether a thread is running while no check is. Sleeps for POLL_SECONDS / 5 to measure that."""
        before = time.clock_gettime(self._cpu_clock)
        time.sleep(POLL_SECONDS / 5)
        return time.clock_gettime(self._cpu_clock) - before > POLL_SECONDS / 25

    def read_resource_usage(self) -> tuple[int, int]:
        """Return the number of threads and the size of the address space: fields 20 and 23 of proc_pid_stat(5)."""
        fields = text.read_bytes(f"/proc/{self.pid}/stat").rpartition(b")")[2].split()
        return int(fields[17]), int(fields[20])

    def close(self) -> None:
        """Kill the child if it is running, and close its pipes."""
        self._kill(dump_stack=False)
        for pipe in self._pipes:
            os.close(pipe)

    def _may_check_for_loops(self, request: CheckRequest) -> bool:
        """Return whether loop detection applies. It would distort a timing, and a trial's code is not in the file."""
        sources = (content for name, content in self._files.items() if name.endswith(".py"))
        return not (request.solution_digest or request.trials) and any(b"while" in source for source in sources)

    def _read_pipes(self, open_pipes: list[int], buffers: dict[int, bytearray], timeout: float) -> bool:
        """Append available data to `buffers`, and remove closed pipes from `open_pipes`. Return whether any was ready.

        Diagnostic pipes are truncated to MAX_OUTPUT_BYTES. Raises EOFError if the grader has disconnected.
        """
        ready = select.select([self._server.hangup_fd, *open_pipes], [], [], timeout)[0]
        if self._server.hangup_fd in ready:  # the grader sends nothing while it waits for a result
            raise EOFError
        for pipe in ready:
            if not (chunk := os.read(pipe, 1 << 17)):
                open_pipes.remove(pipe)
            buffers[pipe] += chunk
            if pipe not in (self._pipes.responses, self._pipes.stdout):
                del buffers[pipe][messages.MAX_OUTPUT_BYTES :]
        return bool(ready)

    def _find_exceeded_limit(self, request: CheckRequest, cpu_seconds: float, wall_seconds: float) -> LimitKind | None:
        """Return the limit that the child has exceeded, if any. Raises OSError if the machine's disk is full."""
        if self.read_resource_usage()[0] > messages.MAX_THREADS:
            return "threads"
        if cpu_seconds > request.cpu_limit:
            return "cpu"
        home = self._server.directories.home
        remaining_bytes = workspace.compute_remaining_bytes(home, self._files, self._server.config.symlink_paths)
        written_bytes = _read_counter(f"/proc/{self.pid}/io", 3)  # 0 if the kernel does not count them
        if not 0 < written_bytes < remaining_bytes / 2:
            remaining_bytes -= workspace.measure_deleted_open_files(self.pid, home)
        if remaining_bytes < 0:
            return "disk"
        workspace.require_free_space(home, remaining_bytes)
        return "wall" if wall_seconds > request.cpu_limit * messages.WALL_TIME_FACTOR else None

    def _read_wall_clock(self) -> float:
        """Return monotonic seconds, excluding the time that the child or this process has spent in the run queue."""
        queued_nanoseconds = sum(_read_counter(f"/proc/{pid}/schedstat", 1) for pid in (self.pid, "self"))
        return time.monotonic() - queued_nanoseconds / 1e9

    def _kill(self, dump_stack: bool) -> None:
        """Kill the child unless it has exited, and set `exit_status`. With `dump_stack`, first wait for its stack."""
        if self.exit_status is None and dump_stack:
            os.kill(self.pid, syscalls.DUMP_STACK_SIGNAL)
            select.select([self._pipes.stack], [], [], 1)
            time.sleep(POLL_SECONDS)  # the stack is written a few bytes at a time
        if self.exit_status is None:
            os.kill(self.pid, signal.SIGKILL)
            self.exit_status = self._server.wait(self.pid)


def _read_counter(path: str, field_index: int) -> int:
    """Return the integer at `field_index` of the whitespace-separated file `path`, or 0 if it cannot be read."""
    try:
        return int(text.read_bytes(path).split()[field_index])
    except OSError:  # the child has just died, or the kernel keeps no such count
        return 0


def _unwrap_response(data: bytearray, nonce: bytes) -> tuple[bytes, LimitKind | None]:
    """Return the response body in `data`, or b"" if it is incomplete, and the limit that `data` violates, if any.

    `nonce` prevents unrelated or early bytes from being accepted as the response to this request.
    """
    start = NONCE_BYTES + messages.LENGTH_HEADER.size
    if not nonce.startswith(data[:NONCE_BYTES]):
        return b"", "garbled"
    if len(data) < start:
        return b"", None
    (size,) = messages.LENGTH_HEADER.unpack(data[NONCE_BYTES:start])
    if size > messages.MAX_RESPONSE_BYTES:
        return b"", "oversize"
    if len(data) > start + size or size == 0:
        return b"", "garbled"
    return (bytes(data[start:]) if len(data) == start + size else b""), None
