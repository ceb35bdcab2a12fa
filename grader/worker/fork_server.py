"""The fork server: loads the lab's libraries once, then forks a process whenever the supervisor asks.

It never sees a submission, and imports nothing after it is ready, so every child starts from the same state.
"""

import gc
import os
import select
import signal
import socket
import sys
import traceback
from typing import NoReturn, TypeVar

from msgspec.msgpack import decode, encode

from grader.protocol.messages import Pipes, WorkerConfig, WorkerReady
from grader.worker import landlock, syscalls
from grader.worker.workspace import WorkerDirectories

T = TypeVar("T")
FORK, POLL, WAIT = range(3)
MAX_MESSAGE_BYTES = 1 << 16


class ForkServer:
    """Starts the fork server, and sends it the supervisor's requests."""

    def __init__(self, config: WorkerConfig, directories: WorkerDirectories, hangup_fd: int) -> None:
        """Fork the server. `hangup_fd` becomes readable when the grader disconnects."""
        self.config = config
        self.directories = directories
        self.hangup_fd = hangup_fd
        self.uses_landlock = (
            bool(landlock.get_abi_version()) or not directories.mounts
        )  # only a container may do without it
        self._socket, server_socket = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._pid = syscalls.fork()
        if self._pid == 0:
            self._socket.close()
            _run_server(server_socket, config, directories, self.uses_landlock)
        server_socket.close()

    def wait_until_ready(self) -> WorkerReady:
        """Block until the server has loaded the lab or failed to. Raises EOFError if the grader disconnects first."""
        if self.hangup_fd in select.select([self.hangup_fd, self._socket.fileno()], [], [])[0]:
            raise EOFError
        return self._receive(WorkerReady)

    def fork(self, pipes: Pipes) -> int:
        """Fork a child that uses `pipes`, and return its pid.

        The pid is not reused before the first fork after the child's exit was reported.
        """
        socket.send_fds(self._socket, [encode((FORK, 0))], pipes)
        return self._receive(int)

    def poll(self, pid: int) -> int | None:
        """Return the exit status of the child `pid`, or None if it is running. A signal is negative."""
        self._socket.send(encode((POLL, pid)))
        return self._receive(int | None)  # type: ignore[arg-type]

    def wait(self, pid: int) -> int:
        """Block until the child `pid` exits, and return its status as `poll` does. The next `fork` reaps it."""
        self._socket.send(encode((WAIT, pid)))
        return self._receive(int)

    def close(self) -> None:
        """Kill the fork server with SIGKILL, which also kills its children, and reap it."""
        os.kill(self._pid, signal.SIGKILL)
        os.waitpid(self._pid, 0)

    def _receive(self, message_type: type[T]) -> T:
        """Block for the server's next message, and decode it. Raises OSError if the server has exited."""
        if not (message := self._socket.recv(MAX_MESSAGE_BYTES)):
            raise OSError("The process that holds the lab's libraries has ended.")
        return decode(message, type=message_type)


def _run_server(
    supervisor_socket: socket.socket, config: WorkerConfig, directories: WorkerDirectories, uses_landlock: bool
) -> NoReturn:
    """Serve requests, print any exception to stderr, and exit the process, always with status 1."""
    try:
        _serve_requests(supervisor_socket, config, directories, uses_landlock)
    except (OSError, ImportError) as error:  # a problem with the machine, for the TA to fix
        print(error, file=sys.stderr)
    except BaseException:
        traceback.print_exc()
    os._exit(1)


def _serve_requests(
    supervisor_socket: socket.socket, config: WorkerConfig, directories: WorkerDirectories, uses_landlock: bool
) -> None:
    """Preload the lab, send WorkerReady, and handle FORK, POLL and WAIT requests until EOF."""
    gc.disable()  # collection would take a fifth of the import time
    from grader.worker import check_runner, child_main, preload

    try:
        state = preload.preload(config, directories, uses_landlock)
    except check_runner.LabSetupError as error:
        supervisor_socket.send(encode(WorkerReady(landlock.get_abi_version(), str(error)[: MAX_MESSAGE_BYTES // 8])))
        return
    supervisor_socket.send(encode(WorkerReady(landlock.get_abi_version())))

    zombie_pids: set[int] = set()
    while True:
        request, pipes, _, _ = socket.recv_fds(supervisor_socket, MAX_MESSAGE_BYTES, len(Pipes._fields))
        if not request:
            return
        action, pid = decode(request)
        if action != FORK:
            status = _read_exit_status(pid, is_blocking=action == WAIT)
            if status is not None:
                zombie_pids.add(pid)
            supervisor_socket.send(encode(status))
            continue
        while zombie_pids:
            os.waitpid(zombie_pids.pop(), 0)
        if (pid := syscalls.fork()) == 0:
            supervisor_socket.detach()  # the child closes it by its number
            child_main.main(state, Pipes(*pipes))
        for pipe in pipes:
            os.close(pipe)
        supervisor_socket.send(encode(pid))


def _read_exit_status(pid: int, is_blocking: bool) -> int | None:
    """Return the exit status of `pid`, negative for a signal, or None if it is still running.

    The child is not reaped, so that its entries in /proc stay its own.
    """
    result = os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT | (0 if is_blocking else os.WNOHANG))
    if result is None:
        return None
    return result.si_status if result.si_code == os.CLD_EXITED else -result.si_status
