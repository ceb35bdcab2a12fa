"""Run requests on one submission, reusing cached outcomes."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from grader.file_tree import FileTree, compute_tree_digest
from grader.protocol.messages import CheckRequest, ExecutionResult
from grader.runner.session import GradingSession


@dataclass
class Submission:
    """The files of a student, the solution or a variant, with the outcomes observed so far."""

    files: FileTree
    cached_outcomes: Sequence[ExecutionResult] = ()
    outcomes: list[ExecutionResult] = field(default_factory=list)  # all that `observe` has returned, cached or new
    was_executed: bool = False
    known_digest: str = ""
    _runnable_files: FileTree | None = None  # a worker detects by object identity that it already has these files

    @cached_property
    def digest(self) -> str:
        return self.known_digest or compute_tree_digest(self.files)

    def observe(self, session: GradingSession, requests: Sequence[CheckRequest]) -> list[ExecutionResult]:
        """Return the outcome of each of `requests`, and append them to `outcomes`.

        Requests without a cached outcome run in the sandbox, which sets `was_executed`.
        """
        outcomes = self._get_or_run(session, requests)
        self.outcomes += outcomes
        return outcomes

    def prefetch(self, session: GradingSession, requests: Sequence[CheckRequest]) -> None:
        """Run `requests` now, and cache their outcomes for a later `observe`."""
        self.cached_outcomes = [*self.cached_outcomes, *self._get_or_run(session, requests)]

    def _get_or_run(self, session: GradingSession, requests: Sequence[CheckRequest]) -> list[ExecutionResult]:
        """Return the outcome of each of `requests`, running only those that are not cached."""
        available = [*self.cached_outcomes, *self.outcomes]
        if missing := [request for request in requests if all(outcome.request != request for outcome in available)]:
            self._runnable_files = self._runnable_files or session.lab.prepare_submission(self.files)
            missing.sort(key=lambda request: request.file)  # one sandboxed process imports one file
            available += session.sandbox.observe(self._runnable_files, missing)
            self.was_executed = True
        return [next(outcome for outcome in available if outcome.request == request) for request in requests]
