"""The context, transaction and audit logging that all decision actions share."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import wraps
from pathlib import Path
from typing import Concatenate, ParamSpec

from grader.actions import results_directory
from grader.errors import InputError
from grader.gradebook import audit_log, decisions
from grader.gradebook.audit_log import LogEntry
from grader.gradebook.cache import MemoCache
from grader.gradebook.gradebook import Gradebook
from grader.models import Student
from grader.scoring.decisions import Override

P = ParamSpec("P")
PreviousOverride = tuple[str, str, Override | None]
"""An undo record: the roll, the check ID, and the override before the change."""
MAX_REASON_LENGTH = 10_000


@dataclass(frozen=True)
class ActionContext:
    """The user who performs an action, and the results directory that it applies to."""

    results_directory: Path
    username: str
    cache: MemoCache = field(default_factory=MemoCache)
    precondition: Callable[[Gradebook], None] = lambda _: None  # runs under the write lock; raises to reject the action
    writes_files: bool = True  # if False, the caller rebuilds the output files, which are marked stale until then


@dataclass(frozen=True)
class DecisionRecord:
    """The audit log entry of one decision."""

    subject_key: str
    description: str
    student: Student | None = None
    previous_override: PreviousOverride | None = None  # set if the decision changed an override


@dataclass(frozen=True)
class ActionResult:
    """The decisions that an action recorded, and their effects."""

    decisions: Sequence[DecisionRecord]
    description: str
    score_changes: Sequence[LogEntry]
    stale_directories: Sequence[Path]  # output directories that are now out of date


def transactional_action(
    apply_decisions: Callable[Concatenate[Gradebook, P], Iterator[DecisionRecord]],
) -> Callable[Concatenate[ActionContext, P], ActionResult]:
    """Wrap a generator that modifies a gradebook and yields DecisionRecords as an action on an ActionContext.

    The action commits the changes and their log entries atomically, then rewrites the output files if `writes_files`.
    """

    @wraps(apply_decisions)
    def run_action(context: ActionContext, /, *args: P.args, **kwargs: P.kwargs) -> ActionResult:
        with results_directory.open_for_writing(context.results_directory, cache=context.cache) as gradebook:
            with results_directory.write_transaction(gradebook):
                context.precondition(gradebook)
                records = list(apply_decisions(gradebook, *args, **kwargs))
                for record in records:
                    audit_log.log_decision(
                        gradebook.database, context.username, record.description, record.student, record.subject_key
                    )
                description = (
                    records[-1].description if records else "rerun"
                )  # a rerun changes scores without a decision
                score_changes = audit_log.log_score_changes(
                    gradebook.database, context.username, gradebook.compute_grades(), description
                )
            if context.writes_files:
                results_directory.write_files(gradebook)
            return ActionResult(
                records, description, score_changes, results_directory.list_stale_directories(gradebook)
            )

    return run_action


def apply_override(
    gradebook: Gradebook, student: Student, check_id: str, override: Override | None, description: str
) -> DecisionRecord:
    """Store `override` for `student` and `check_id`, or delete the override if None.

    Return a DecisionRecord with the previous override, for the caller to log.
    """
    previous = decisions.set_override(gradebook.database, student, check_id, override)
    return DecisionRecord(
        build_subject_key("override", student, check_id), description, student, (student.roll, check_id, previous)
    )


def build_subject_key(kind: str, student: Student, check_id: str = "") -> str:
    """Return the audit log's key for a decision of `kind` on `student`. Groups and fixes use their IDs instead."""
    return f"{kind} {check_id} {student.key}"


def require_reason(reason: str | None) -> str:
    """Return `reason` normalised. Raise InputError if it is missing, blank or too long."""
    if not (reason and reason.strip()):
        raise InputError("Say why, with a reason (--reason). It goes into the log, and the student reads it.")
    return normalize_text(reason)


def normalize_text(text: str) -> str:
    """Strip `text`, convert CRLF to LF and replace lone surrogates. Raise InputError above MAX_REASON_LENGTH."""
    if len(text) > MAX_REASON_LENGTH:
        raise InputError(
            f"A reason or a comment may have {MAX_REASON_LENGTH:,} characters, and this has {len(text):,}."
        )
    return text.strip().replace("\r\n", "\n").encode(errors="replace").decode()
