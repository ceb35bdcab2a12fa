"""A pool of preloaded workers on this machine. A thread reserves one for all the requests of a submission."""

import logging
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from typing import Any

from msgspec.structs import replace

from grader.errors import GraderError
from grader.protocol.messages import CheckRequest, ExecutionResult, WorkerConfig
from grader.sandbox.connection import WorkerConnection, WorkerLauncher

logger = logging.getLogger(__name__)


class WorkerPool:
    """A Sandbox of up to `worker_count` local workers."""

    def __init__(
        self,
        launcher: WorkerLauncher,
        config: WorkerConfig,
        solution: Mapping[str, bytes],
        worker_count: int,
        fall_back: Callable[[GraderError], WorkerLauncher] | None = None,
    ) -> None:
        """Create an empty pool.

        If a worker fails before any has started, `fall_back` is called, and returns another launcher or raises.
        """
        self.worker_count = worker_count
        self._launcher = launcher
        self._config = config
        self._solution = solution
        self._fall_back = fall_back
        self._reserved_by_thread: dict[int, WorkerConnection] = {}
        self._idle_connections: list[WorkerConnection] = []
        self._solution_observations: dict[tuple[WorkerConnection, str, int], Any] = {}
        self._machine_lock = ReadWriteLock()
        self._lock = threading.Lock()
        self._is_closed = False

    def start_workers(self) -> None:
        """Launch workers up to `worker_count`, without waiting for them. An OSError is suppressed."""
        with self._lock, suppress(OSError):  # the first use reports the failure
            while len(self._idle_connections) + len(self._reserved_by_thread) < self.worker_count:
                self._idle_connections.append(WorkerConnection(self._launcher, self._config))

    def observe(self, files: Mapping[str, bytes], requests: Sequence[CheckRequest]) -> list[ExecutionResult]:
        """Run `requests` on `files` in this thread's worker, or in a temporary one if they need another hash seed.

        Timed requests also run the solution. A request past the wall-time limit is retried once, running alone.
        """
        with self._machine_lock.acquire_shared():
            connection = self.acquire_connection()
        if requests and requests[0].perturbation and (hash_seed := requests[0].perturbation.hash_seed):
            config = replace(self._config, hash_seed=hash_seed)
            with self._machine_lock.acquire_shared(), closing(WorkerConnection(self._launcher, config)) as connection:
                return connection.observe(files, requests)
        try:
            with self._machine_lock.acquire_shared():
                self._time_solution(connection, requests)
                results = connection.observe(files, requests)
            for index, result in enumerate(results):
                if result.exceeded_limit == "wall":  # the machine's load may be the cause
                    with self._machine_lock.acquire_exclusive():
                        [retry] = connection.observe(files, [result.request])
                    results[index] = replace(retry, tamper_events=result.tamper_events | retry.tamper_events)
        except GraderError:
            logger.debug("Discarding a worker after an internal error", exc_info=True)
            self._discard_connection()
            raise
        return [
            replace(
                result,
                solution_observation=self._solution_observations.get(
                    (connection, result.request.check, result.request.seed)
                ),
            )
            for result in results
        ]

    def acquire_connection(self) -> WorkerConnection:
        """Return this thread's connection once its worker is ready. Workers start on demand.

        It stays reserved until `release_worker`. If the pool's first worker fails, retry with the fallback launcher.
        """
        while True:
            launcher = self._launcher
            try:
                connection = self._reserve_connection(launcher)
                connection.wait_until_ready()
            except GraderError as error:
                self._discard_connection()
                self._replace_launcher(launcher, error)
                continue
            with self._lock:
                if launcher is self._launcher:
                    self._fall_back = None  # a run uses one kind of sandbox
                    return connection
            self._discard_connection()  # another thread has fallen back meanwhile

    def release_worker(self) -> None:
        """Discard the submission in this thread's worker, if it has one, and return the worker to the idle list."""
        with self._lock:
            if connection := self._reserved_by_thread.pop(threading.get_ident(), None):
                connection.release_submission()
                self._idle_connections.append(connection)

    def close(self) -> None:
        """Stop all workers, including reserved ones, and remove their containers or directories."""
        with self._lock:
            self._is_closed = True
            connections = [*self._reserved_by_thread.values(), *self._idle_connections]
            self._reserved_by_thread = {}
            self._idle_connections = []
        for connection in connections:
            connection.close_input()
        for connection in connections:
            connection.close()
        self._launcher.clean_up()

    def _reserve_connection(self, launcher: WorkerLauncher) -> WorkerConnection:
        """Return this thread's connection, reserving an idle one or launching a worker if it has none.

        Raises GraderError if the pool is closed or the launch fails.
        """
        with self._lock:
            if self._is_closed:
                raise GraderError("The run was stopped.")
            if (thread_id := threading.get_ident()) not in self._reserved_by_thread:
                try:
                    self._reserved_by_thread[thread_id] = (
                        self._idle_connections.pop()
                        if self._idle_connections
                        else WorkerConnection(launcher, self._config)
                    )
                except OSError as error:
                    raise GraderError(f"The sandbox's worker could not start: {error}") from None
            return self._reserved_by_thread[thread_id]

    def _discard_connection(self) -> None:
        """Stop this thread's worker, if it has one."""
        with self._lock:
            connection = self._reserved_by_thread.pop(threading.get_ident(), None)
        if connection:
            connection.close()

    def _replace_launcher(self, failed_launcher: WorkerLauncher, error: GraderError) -> None:
        """Replace `failed_launcher`, unless another thread already has. Raises `error` if there is no fallback.

        Also stop the idle workers, and call `failed_launcher.clean_up`.
        """
        with self._lock:
            if failed_launcher is self._launcher:
                if self._is_closed or not self._fall_back:
                    raise error
                self._launcher = self._fall_back(error)
                while self._idle_connections:
                    self._idle_connections.pop().close()
        failed_launcher.clean_up()

    def _time_solution(self, connection: WorkerConnection, requests: Sequence[CheckRequest]) -> None:
        """Run the solution on `connection` for each timed request that has no cached observation for that worker.

        Store the observations in `_solution_observations`. Raises GraderError if the solution fails.
        """
        solution_requests = [
            replace(request, params={})
            for request in requests
            if request.solution_digest and (connection, request.check, request.seed) not in self._solution_observations
        ]
        if not solution_requests:
            return
        for result in connection.observe(self._solution, solution_requests):
            if result.error:
                raise GraderError(f"The lab's solution fails {result.request.check}: {result.error.text}")
            self._solution_observations[connection, result.request.check, result.request.seed] = result.observation


class ReadWriteLock:
    """A lock that any number of threads can hold in shared mode, or one thread in exclusive mode."""

    def __init__(self) -> None:
        self._entry_lock = threading.Lock()
        self._condition = threading.Condition()
        self._reader_count = 0

    @contextmanager
    def acquire_shared(self) -> Iterator[None]:
        with self._entry_lock, self._condition:
            self._reader_count += 1
        try:
            yield
        finally:
            with self._condition:
                self._reader_count -= 1
                self._condition.notify_all()

    @contextmanager
    def acquire_exclusive(self) -> Iterator[None]:
        """Block new readers, wait for the current ones, and hold the lock. A caller that holds it shared deadlocks."""
        with self._entry_lock:
            with self._condition:
                self._condition.wait_for(lambda: self._reader_count == 0)
            yield
