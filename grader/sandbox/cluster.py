"""Runs workers on other machines through Dask. Each batch of a submission's requests is one task."""

import asyncio
import atexit
import logging
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any
from uuid import uuid4

from grader import __version__
from grader.errors import GraderError, InputError
from grader.file_tree import ReadOnlyFileTree
from grader.protocol.messages import CheckRequest, ExecutionResult, WorkerConfig
from grader.sandbox.connection import log_results
from grader.sandbox.interfaces import Sandbox
from grader.sandbox.local_backend import LocalBackend, strip_local_version

RunConfig = tuple[str, str, ReadOnlyFileTree, WorkerConfig, ReadOnlyFileTree]
"""The run id, the sandbox name, and the lab's requirements, worker configuration and solution."""

_pools: dict[str, tuple[LocalBackend, Sandbox]] = {}  # on a Dask worker, by run id
_lock = threading.Lock()

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ClusterBackend:
    """A Dask cluster whose workers all have this version of the grader and a usable sandbox."""

    address: str
    sandbox_name: str  # as requested; may be "auto"
    requirements: ReadOnlyFileTree
    torch_version: str
    library_fingerprint: str
    available_sandboxes: set[str]
    used_sandboxes: set[str] = field(default_factory=set)  # a machine may fall back when its first worker starts

    @property
    def name(self) -> str:
        return " and ".join(sorted(self.used_sandboxes or self.available_sandboxes))

    def open_sandbox(
        self, config: WorkerConfig, solution: ReadOnlyFileTree, worker_count: int | None
    ) -> "ClusterSandbox":
        """Connect to the scheduler, and return a sandbox. `worker_count` defaults to the cluster's thread count."""
        return ClusterSandbox(self, config, solution, worker_count)


def inspect_cluster(address: str, sandbox_name: str, requirements: ReadOnlyFileTree) -> ClusterBackend:
    """Query the Dask scheduler at `address` and its workers, and return the cluster as a backend.

    Raises InputError if there is no worker, a machine cannot run the grader, or the grader or torch versions differ.
    """
    with _connect(address) as client:
        try:
            client.run_on_scheduler(_get_version)  # the scheduler needs the grader too, since it unpickles each task
        except Exception as error:
            raise InputError(_describe_machine_error(f"scheduler at {address}", error)) from None
        responses = client.run(_describe_worker, sandbox_name, requirements, on_error="return")
    if not responses:
        raise InputError(f"The cluster at {address} has no workers. Start one with: dask worker {address}")
    for worker, response in sorted(responses.items()):
        if isinstance(response, Exception):
            raise InputError(_describe_machine_error(f"worker at {worker}", response))
    descriptions = set(responses.values())
    grader_versions, sandbox_names, torch_versions, fingerprints = map(set, zip(*descriptions, strict=True))
    versions = sorted({description[:3] for description in descriptions})
    if grader_versions != {__version__} or len(torch_versions) > 1:
        raise InputError(f"Every Dask worker needs grader {__version__} and the same torch. They have: {versions}")
    library_fingerprint = "\n".join(sorted(fingerprints))
    return ClusterBackend(address, sandbox_name, requirements, torch_versions.pop(), library_fingerprint, sandbox_names)


class ClusterSandbox:
    """A Sandbox that submits each batch of requests as a Dask task."""

    def __init__(
        self, backend: ClusterBackend, config: WorkerConfig, solution: ReadOnlyFileTree, worker_count: int | None
    ) -> None:
        """Connect to the scheduler, and submit `config` and `solution` as a task that all later tasks depend on."""
        self._used_sandboxes = backend.used_sandboxes
        self._client = _connect(backend.address)
        self._run_id = uuid4().hex
        self.worker_count = worker_count or max(1, sum(self._client.nthreads().values()))
        # A task rather than scattered data, so that it outlives the worker that holds it.
        run_config = OpaquePayload((self._run_id, backend.sandbox_name, backend.requirements, config, solution))
        self._run_config = self._client.submit(OpaquePayload.unwrap, run_config, pure=False)

    def start_workers(self) -> None:
        """Do nothing: each machine starts its workers on its first tasks."""

    def observe(self, files: ReadOnlyFileTree, requests: Sequence[CheckRequest]) -> list[ExecutionResult]:
        """Run `requests` on `files` as one Dask task, wait for it, and record which sandbox it used.

        Raises GraderError on any failure.
        """
        start_time = time.monotonic()
        try:
            task = self._client.submit(_run_requests, self._run_config, OpaquePayload((files, requests)), pure=False)
            response: tuple[str, list[ExecutionResult]] = task.result()
        except Exception as error:
            logger.debug("A cluster task failed", exc_info=True)
            raise GraderError(f"The cluster failed: {error}") from None
        sandbox_name, results = response
        self._used_sandboxes.add(sandbox_name)
        log_results(f"Cluster ({sandbox_name} sandbox)", results, time.monotonic() - start_time)
        return results

    def release_worker(self) -> None:
        """Do nothing: no worker is reserved between tasks."""

    def close(self) -> None:
        """Close this run's pool on every Dask worker, ignoring their errors, then disconnect from the scheduler."""
        with self._client:
            if self._client.status == "running":
                self._client.run(_close_pool_async, self._run_id, on_error="ignore")


class OpaquePayload:
    """A wrapper that stops Dask from searching a submission's paths and contents for task keys."""

    def __init__(self, content: Any) -> None:
        self._content = content

    def unwrap(self) -> Any:
        return self._content


def _connect(address: str) -> Any:
    """Return a Dask client for `address`. Raises InputError if Dask, the certificates or the scheduler is missing."""
    try:
        from distributed import Client, Security
    except ImportError:
        raise InputError("--cluster needs Dask. Install it with: pip install distributed") from None
    try:
        if address.startswith("tls://") and not Security().get_connection_args("client")["ssl_context"]:  # type: ignore[no-untyped-call]
            raise InputError(f"{address} needs certificates. Set DASK_CONFIG to the file that names them.")
        return Client(address, set_as_default=False, timeout=10)  # type: ignore[no-untyped-call]
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"No Dask scheduler answers at {address}: {error}") from None


def _describe_machine_error(machine: str, error: Exception) -> str:
    if isinstance(error, InputError):
        return f"The Dask {machine} has no sandbox.\n{error}"
    return (
        f"The Dask {machine} cannot run the grader: {error}\n"
        f"Install grader {__version__} there, with its `cluster` extra, and start it again."
    )


def _get_version() -> str:
    return __version__


async def _describe_worker(sandbox_name: str, requirements: ReadOnlyFileTree) -> tuple[str, str, str, str]:
    """Return the grader version, sandbox name, torch version and library fingerprint of this Dask worker.

    Async, because `Client.run` calls it on the event loop that sends heartbeats, and an image takes minutes to build.
    """
    backend = await asyncio.to_thread(LocalBackend, sandbox_name, [], print, "", requirements)
    return __version__, backend.name, strip_local_version(backend.torch_version), backend.library_fingerprint


def _run_requests(run_config: RunConfig, job: OpaquePayload) -> tuple[str, list[ExecutionResult]]:
    """Run the files and requests in `job` on this Dask worker. Return the sandbox name and the results.

    A run's first task creates its pool in `_pools`, which stays open until `_close_pool` or process exit.
    """
    run_id, sandbox_name, requirements, config, solution = run_config
    with _lock:
        if run_id not in _pools:
            backend = LocalBackend(sandbox_name, [], print, requirements=requirements)
            _pools[run_id] = backend, backend.open_sandbox(config, solution, 1)
            atexit.register(_close_pool, run_id)
        backend, pool = _pools[run_id]
    try:
        results = pool.observe(*job.unwrap())
    finally:
        pool.release_worker()
    return backend.name, results


async def _close_pool_async(run_id: str) -> None:
    await asyncio.to_thread(_close_pool, run_id)


def _close_pool(run_id: str) -> None:
    if entry := _pools.pop(run_id, None):
        _, pool = entry
        pool.close()
