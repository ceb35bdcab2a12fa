"""The worker: starts the fork server, then supervises one submission at a time until EOF on stdin.

Usage: python -m grader.worker [MOUNT...]
HOME must be an empty private directory. The worker stores the shared files in its sibling directory `shelf`.
"""

import os
import shutil
import sys
import traceback
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import IO

from grader.protocol import messages
from grader.protocol.messages import CheckRequest, WorkerConfig
from grader.worker import syscalls, workspace
from grader.worker.child_process import SandboxedProcess
from grader.worker.fork_server import ForkServer
from grader.worker.supervisor import Supervisor
from grader.worker.workspace import WorkerDirectories


def main(directories: WorkerDirectories) -> None:
    """Read the configuration from stdin, and serve submissions. Raises EOFError when the grader closes stdin."""
    syscalls.prctl(syscalls.PR_SET_DUMPABLE, 0)  # sandboxed processes run as the same user
    os.umask(0o077)
    # Unbuffered, so that stdin becoming readable during a request can only mean that the grader has closed it.
    request_stream = os.fdopen(os.dup(0), "rb", buffering=0)
    result_stream = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # a library that prints must not corrupt the result stream
    config = messages.receive_message(request_stream, WorkerConfig)
    directories.shared.mkdir(parents=True)
    for name in config.shared_files:
        workspace.write_files(directories.shared, {name: messages.receive_message(request_stream, bytes)})
    if directories.mounts:
        workspace.make_read_only(directories.shared)

    with closing(ForkServer(config, directories, request_stream.fileno())) as server:
        ready = server.wait_until_ready()
        if not ready.lab_error:
            SandboxedProcess(server, {}).close()  # detects a confinement failure before any submission runs
        messages.send_message(result_stream, ready)
        while not ready.lab_error:
            _serve_submission(server, request_stream, result_stream)


def _serve_submission(server: ForkServer, request_stream: IO[bytes], result_stream: IO[bytes]) -> None:
    """Receive one submission's files, and handle its requests until an empty list arrives."""
    files = messages.receive_message(request_stream, dict[str, bytes])
    with closing(Supervisor(server.config, files, partial(SandboxedProcess, server))) as supervisor:
        while requests := messages.receive_message(request_stream, list[CheckRequest]):
            for request in requests:
                messages.send_message(result_stream, supervisor.handle_request(request))


def _remove_directories(directories: WorkerDirectories) -> None:
    """Delete the home and shared directories and their parent. Stops silently at the first OSError."""
    with suppress(OSError):
        workspace.clear_directories([directories.home])
        directories.home.rmdir()
        shutil.rmtree(directories.shared.parent)
        directories.home.parent.rmdir()


if __name__ == "__main__":
    worker_directories = WorkerDirectories(
        Path.home(), Path.home().with_name("shelf") / "files", [Path(name) for name in sys.argv[1:]]
    )
    try:
        main(worker_directories)
    except (EOFError, BrokenPipeError):
        pass
    except OSError as error:  # a problem with the machine, for the TA to fix
        print(error, file=sys.stderr)
    except Exception:
        traceback.print_exc()
    _remove_directories(worker_directories)
    os._exit(0)
