"""The kit's substitute for a sandbox: the grader's own supervisor, over plain child processes."""

import io
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from msgspec import msgpack
from msgspec.structs import replace

from grader.errors import InputError
from grader.kit import CPU_LIMIT_EXIT_STATUS, SETUP_FILENAME
from grader.protocol import messages
from grader.protocol.messages import (
    CheckRequest,
    ExecutionResult,
    LimitKind,
    RawExecutionResult,
    WorkerConfig,
    WorkerReady,
)
from grader.sandbox.connection import WORKER_ENVIRONMENT
from grader.sandbox.response_parser import SIGKILL, parse_result
from grader.worker.supervisor import Supervisor

INSTALL_HINT = "Run: python -m pip install -r requirements.txt"
SANDBOX_ONLY_VARIABLES = "LC_ALL", "USER", "MPL_IGNORE_SYSTEM_FONTS"  # the last would corrupt the font cache


class LocalProcess:
    """An unconfined process with a working directory of its own."""

    def __init__(
        self, kit_directory: Path, handout_directory: Path, temp_directory: Path, links: Sequence[str]
    ) -> None:
        """Create a home directory with the staff's `links`, and start the child process without waiting for it."""
        self._kit_directory = kit_directory
        self._home = Path(tempfile.mkdtemp(prefix="home-", dir=temp_directory))
        for name in links:
            _link_staff_file(handout_directory / name, self._home / name)
        self._stack_path = self._home.with_suffix(".stack")
        self._process = self._start_python(self._stack_path)
        assert self._process.stdin and self._process.stdout
        self._calls = self._process.stdin
        self._replies = self._process.stdout

    def load_files(self, files: Mapping[str, bytes]) -> None:
        """Wait for the lab's libraries, and then send the submission. Raises InputError if they do not load."""
        try:
            setup_error = messages.receive_message(self._replies, WorkerReady).lab_error
        except EOFError:
            setup_error = "Python stopped"
        if setup_error:
            raise InputError(f"The checks cannot start: {setup_error}. {INSTALL_HINT}")
        messages.send_message(self._calls, files)

    def run(self, call: CheckRequest) -> RawExecutionResult:
        """Send `call` to the process and return its response. If it gives none, kill it and return how it exited."""
        try:
            messages.send_message(self._calls, call)
            return RawExecutionResult(response=messages.receive_message(self._replies, bytes))
        except (EOFError, OSError, ValueError):
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(0.1)  # so that an exiting process keeps its exit status
            self.close()
        return self._describe_exit(self._process.returncode, self._stack_path)

    def run_script(self, call: CheckRequest) -> RawExecutionResult:
        """Run the script that `call` requests in a new process, and return its exit status, reports and output."""
        stack_path = self._home.with_suffix(".script-stack")
        stdout_path = self._home.with_suffix(".stdout")
        request = io.BytesIO()
        messages.send_message(request, call)
        stdout_path.write_bytes(b"")
        with self._start_python(stack_path, stdout_path) as script:
            reports, _ = script.communicate(request.getvalue())
        return replace(
            self._describe_exit(script.returncode, stack_path), response=reports, stdout=stdout_path.read_bytes()
        )

    def needs_restart(self) -> bool:
        return self._process.poll() is not None

    def has_gained_threads(self) -> bool:
        """Return False always: the kit does not count threads."""
        return False

    def close(self) -> None:
        """Kill the process, and close its pipes. Its home directory is not deleted."""
        with suppress(OSError):
            self._calls.close()
        self._process.kill()
        self._process.wait()
        self._replies.close()

    def _start_python(self, *paths: Path) -> subprocess.Popen[bytes]:
        """Start `child_main` with `paths` as its arguments after the kit's directory."""
        variables = {name: value for name, value in WORKER_ENVIRONMENT.items() if name not in SANDBOX_ONLY_VARIABLES}
        variables |= {"GRADER_HOME": str(self._home), "PYTHONPATH": os.pathsep.join(sys.path), "PYTHONUTF8": "1"}
        return subprocess.Popen(
            [sys.executable, "-P", "-m", "grader.kit.child_main", self._kit_directory, *paths],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | variables,
        )

    def _describe_exit(self, status: int, stack_path: Path) -> RawExecutionResult:
        """Build the result for exit `status`, with the exceeded limit and the student's frames from `stack_path`."""
        stack = stack_path.read_bytes()
        limit: LimitKind | None = None
        if stack.startswith(b"Timeout"):
            limit = "wall"
        elif stack and status == CPU_LIMIT_EXIT_STATUS:
            limit = "cpu"
        frames = re.findall(rb'File "[^"]*%s[\\/]+([^"]*)(", line .*)' % re.escape(self._home.name.encode()), stack)
        student_stack = b"".join(b'File "%s%s\n' % (file.replace(b"\\", b"/"), rest) for file, rest in frames)
        return RawExecutionResult(
            stack=student_stack, exceeded_limit=limit, exit_status=128 + SIGKILL if status == -SIGKILL else status
        )


class LocalRunner:
    """An unconfined `Sandbox` for one submission. Its first process imports libraries while the kit is starting."""

    worker_count = 1

    def __init__(self, kit_directory: Path, handout_directory: Path, temp_directory: Path) -> None:
        self.setup, self.libraries = msgpack.decode(
            (kit_directory / SETUP_FILENAME).read_bytes(), type=tuple[WorkerConfig, set[str]]
        )
        self._create_process = partial(
            LocalProcess, kit_directory, handout_directory, temp_directory, self.setup.symlink_paths
        )
        self._process = self._create_process()
        self._is_process_used = False
        self._supervisor: Supervisor | None = None

    def start_workers(self) -> None:
        """Do nothing: the constructor has started the first process."""

    def observe(self, files: Mapping[str, bytes], calls: Sequence[CheckRequest]) -> list[ExecutionResult]:
        """Execute `calls` on the submission, and return one result for each. Only the first call's `files` are used."""
        self._supervisor = self._supervisor or Supervisor(self.setup, dict(files), self._start_process)
        return [parse_result(call, self._supervisor.handle_request(call)) for call in calls]

    def release_worker(self) -> None:
        """Do nothing: there is only one submission."""

    def close(self) -> None:
        self._process.close()

    def _start_process(self, files: dict[str, bytes]) -> LocalProcess:
        """Load `files` into the pre-started process on the first call, and into a new one on later calls."""
        if self._is_process_used:
            self._process = self._create_process()
        self._is_process_used = True
        self._process.load_files(files)
        return self._process


def _link_staff_file(source: Path, target: Path) -> None:
    """Symlink `target` to the handout's `source`, or copy it on Windows. Raises InputError if `source` is missing."""
    if not source.exists():
        raise InputError(f"{source} is missing. Copy it from the handout.")
    target.parent.mkdir(parents=True, exist_ok=True)
    if os.name != "nt":
        target.symlink_to(source)
    elif source.is_dir():  # on Windows a symlink needs administrator rights
        shutil.copytree(source, target)
    else:
        shutil.copyfile(source, target)
