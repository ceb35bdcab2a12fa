"""A grading session that stays open between uses, to avoid the sandbox's start-up cost."""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

from grader.actions.grade import load_stored_lab
from grader.gradebook import results
from grader.gradebook.gradebook import Gradebook
from grader.judging.baseline import Baseline
from grader.labspec.lab import Lab, select_requirement_files
from grader.runner import cached_session
from grader.runner.baseline_builder import build_baseline
from grader.runner.cached_session import CachedGradingSession
from grader.sandbox.local_backend import SANDBOX_NAMES, LocalBackend


class SessionCache:
    """Caches one grading session and its baseline until the gradebook's lab snapshot changes."""

    def __init__(self, warn: Callable[[str], None], sandbox: str | None = None, jobs: int | None = None) -> None:
        """Configure the cache. `sandbox` defaults to the one that graded the class."""
        self._warn = warn
        self._sandbox = sandbox
        self._jobs = jobs
        self._exit_stack = ExitStack()
        self._entry: tuple[object, CachedGradingSession, Baseline] | None = (
            None  # keyed by its first item, the snapshot
        )
        self._lock = threading.Lock()

    def get_lab(self, gradebook: Gradebook) -> Lab:
        """Return the lab stored in `gradebook`, parsing it only if it has changed."""
        snapshot = gradebook.get_snapshot()
        return gradebook.cache.get_or_compute("lab", (snapshot.tree_digest, snapshot.lab), load_stored_lab, gradebook)

    @contextmanager
    def acquire_session(self, gradebook: Gradebook) -> Iterator[tuple[CachedGradingSession, Baseline]]:
        """Yield the session and baseline for `gradebook`, holding a lock that excludes other threads.

        Reopen the session and rebuild the baseline if the snapshot has changed. Release the thread's worker on exit.
        """
        with self._lock:
            snapshot = gradebook.get_snapshot()
            if self._entry is None or self._entry[0] != snapshot:
                self.close()
                lab = self.get_lab(gradebook)
                sandbox_name = self._sandbox or (snapshot.sandbox if snapshot.sandbox in SANDBOX_NAMES else "auto")
                backend = LocalBackend(
                    sandbox_name,
                    [gradebook.results_directory],
                    self._warn,
                    requirements=select_requirement_files(lab.files),
                )
                session_context = cached_session.open_session(
                    lab, gradebook.get_setting("dataset"), backend, self._jobs, secret=gradebook.get_secret()
                )
                session = self._exit_stack.enter_context(session_context)
                baseline, _ = build_baseline(
                    session, partial(results.read_execution_results, gradebook.database, session.observation_cache_key)
                )
                self._entry = snapshot, session, baseline
            _, session, baseline = self._entry
            try:
                yield session, baseline
            finally:
                session.sandbox.release_worker()

    def warm_up(self, gradebook: Gradebook) -> None:
        """Start a worker, so that the first use does not wait for one."""
        with self.acquire_session(gradebook) as (session, _):
            session.sandbox.observe({}, [session.build_import_request("")])

    def close(self) -> None:
        """Close the cached session, if any."""
        self._entry = None
        self._exit_stack.close()
