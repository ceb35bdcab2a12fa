"""Storage of what was sent to Moodle for each student, to distinguish manual edits there from the grader's."""

from collections.abc import Callable

from msgspec import json

from grader.gradebook.database import Database
from grader.models import Student, SyncRecord


def load_sync_record_lookup(database: Database) -> Callable[[Student], SyncRecord]:
    """Load all sync records, and return a function from a student to their record, which is empty by default."""
    encoded_records = dict(database.execute("SELECT * FROM sent"))
    return lambda student: json.decode(
        next(filter(None, map(encoded_records.get, student.keys)), b"{}"), type=SyncRecord
    )


def store_sync_record(database: Database, student: Student, record: SyncRecord) -> None:
    database.execute("REPLACE INTO sent VALUES (?, ?)", [student.key, json.encode(record)])
