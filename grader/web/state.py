"""The state that a running server keeps between requests."""

import gc
import sqlite3
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from itertools import count

from flask import current_app

from grader.actions import results_directory
from grader.actions.session_cache import SessionCache
from grader.actions.transaction import ActionContext
from grader.errors import GraderError, InputError
from grader.file_tree import FileTree
from grader.gradebook.audit_log import LogEntry
from grader.gradebook.gradebook import Gradebook
from grader.scoring.models import StudentGrade

REPORT_DEBOUNCE_SECONDS = 2  # the tables and the report are written after this long without a decision
MAX_STORED_RESULTS = 50
HANDLED_ERRORS = InputError, GraderError, OSError, sqlite3.Error


@dataclass(frozen=True)
class UndoForm:
    """The action and the fields of a form that reverts a decision."""

    action: str
    subject_keys: Sequence[str]
    fields: Mapping[str, object]


@dataclass(frozen=True)
class FormResult:
    """The result of a form submission. The redirect target displays it, also after a reload."""

    text: str
    is_error: bool = False
    total_changes: list[LogEntry] = field(default_factory=list)
    undo: UndoForm | None = None
    origin_url: str = ""  # the form's page, to which an undo redirects
    last_log_id: int = 0  # the id of the last log entry after the action
    form_values: Mapping[str, list[str]] = field(default_factory=dict)  # used to repopulate the form
    preview: tuple[StudentGrade, FileTree] | None = None  # the grade and files of an edit that was not stored


class AppState:
    """The state that all requests share: form results, the cached grading session and the report timer."""

    def __init__(self, context: ActionContext, sandbox: str | None, warn: Callable[[str], None]) -> None:
        """Compute all grades to fill the cache, call `gc.freeze`, and schedule a report."""
        self.action_context = replace(context, writes_files=False)
        self.session_cache = SessionCache(warn, sandbox, jobs=1)
        self.decision_lock = threading.Lock()
        self.form_results: dict[str, FormResult] = {}
        # The last accepted form, its log entry id and its redirect URL.
        self.last_form: tuple[object, int, str] | None = None
        self.default_penalty = 1.0  # of the last accepted fix
        self._result_ids = count(1)
        self._report_lock = threading.Lock()
        self._report_timer = threading.Timer(REPORT_DEBOUNCE_SECONDS, self._write_report)
        with self.open_gradebook() as gradebook:
            gradebook.compute_grades()
        gc.freeze()  # otherwise a garbage collection would traverse all cached grades during a request
        self.schedule_report()

    @contextmanager
    def open_gradebook(self) -> Iterator[Gradebook]:
        """Open the gradebook for writing, with the cache that all requests share, and yield it."""
        with results_directory.open_for_writing(
            self.action_context.results_directory, cache=self.action_context.cache
        ) as gradebook:
            yield gradebook

    def store_result(self, result: FormResult) -> str:
        """Store `result` and return its id. Only the last MAX_STORED_RESULTS results are retained."""
        result_id = str(next(self._result_ids))
        self.form_results[result_id] = result
        self.form_results.pop(str(int(result_id) - MAX_STORED_RESULTS), None)
        return result_id

    def start_preloading(self) -> None:
        """Warm up the cached grading session in a daemon thread, suppressing HANDLED_ERRORS."""

        def preload() -> None:
            with suppress(*HANDLED_ERRORS), self.open_gradebook() as gradebook:  # the first regrade reports any error
                self.session_cache.warm_up(gradebook)

        threading.Thread(target=preload, daemon=True).start()

    def schedule_report(self) -> None:
        """Restart the timer that writes the tables and the report."""
        self._report_timer.cancel()
        self._report_timer = threading.Timer(REPORT_DEBOUNCE_SECONDS, self._write_report)
        self._report_timer.daemon = True
        self._report_timer.start()

    def close(self) -> None:
        """Cancel the report timer, close the grading session, and synchronously rebuild a stale report."""
        self._report_timer.cancel()
        self.session_cache.close()
        self._write_report()

    def _write_report(self) -> None:
        """Run `grader report` if its output is stale.

        It runs in a subprocess, because a busy thread would make every query of a request wait for the GIL.
        """
        with self._report_lock:
            if results_directory.needs_rebuild(self.action_context.results_directory):
                command = [
                    sys.executable,
                    "-P",
                    "-m",
                    "grader",
                    "report",
                    f"--out={self.action_context.results_directory}",
                ]
                subprocess.run(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, start_new_session=True)


def get_app_state() -> AppState:
    """Return the state of the current Flask application."""
    state: AppState = current_app.extensions["site"]
    return state
