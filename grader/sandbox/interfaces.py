"""The interfaces through which the runner executes submissions."""

from collections.abc import Mapping, Sequence
from typing import Protocol

from grader.protocol.messages import CheckRequest, ExecutionResult, WorkerConfig


class Sandbox(Protocol):
    """Runs submissions. Up to `worker_count` threads may use it concurrently."""

    worker_count: int

    def start_workers(self) -> None:
        """Start the workers ahead of the first request, without waiting for them."""

    def observe(self, files: Mapping[str, bytes], requests: Sequence[CheckRequest]) -> list[ExecutionResult]:
        """Run `requests` on the submission `files`, and return one result for each."""

    def release_worker(self) -> None:
        """Release the calling thread's worker, once the thread has finished its submission."""

    def close(self) -> None: ...


class SandboxBackend(Protocol):
    """A machine or a cluster on which a sandbox can be opened."""

    @property
    def name(self) -> str:
        """The sandbox's name. Under `auto`, it and `library_fingerprint` can change when the first worker starts."""

    @property
    def torch_version(self) -> str: ...

    @property
    def library_fingerprint(self) -> str: ...

    def open_sandbox(
        self, config: WorkerConfig, solution: Mapping[str, bytes], worker_count: int | None
    ) -> Sandbox: ...
