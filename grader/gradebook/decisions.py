"""Storage of the TAs' active decisions. Withdrawn decisions remain only in the audit log."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from msgspec import json

from grader.gradebook import comments
from grader.gradebook.database import Database
from grader.models import Student
from grader.reasons import Hold
from grader.scoring.decisions import Acceptance, Comment, Decisions, Extension, Override, Ruling


def load_decision_lookup(database: Database) -> Callable[[Student, Iterable[int]], Decisions]:
    """Load all decisions, and return a function from a student and their failure signature ids to their decisions."""
    ruling_rows = database.execute("SELECT behaviour, share, reason FROM rulings")
    rulings_by_signature = {row[0]: Ruling(*row[1:]) for row in ruling_rows}
    bound_rulings: dict[str, dict[str, Ruling]] = defaultdict(dict)
    for content_hash, check_id, signature_id in database.execute("SELECT work, check_id, behaviour FROM ruled"):
        bound_rulings[content_hash][check_id] = rulings_by_signature[signature_id]
    comments_by_id = comments.get_comments_by_id(database)
    overrides: dict[str, dict[str, Override]] = defaultdict(dict)
    for row in database.execute("SELECT * FROM overrides"):
        student_key, check_id = row[:2]
        overrides[student_key][check_id] = _decode_override(row, comments_by_id)
    cleared_holds: dict[tuple[str, str], list[Hold]] = defaultdict(list)
    for student_key, content_hash, hold in database.execute("SELECT student, work, hold FROM clearances"):
        cleared_holds[student_key, content_hash].append(json.decode(hold, type=Hold))
    acceptances: dict[str, list[Acceptance]] = defaultdict(list)
    for content_hash, acceptance in database.execute("SELECT work, acceptance FROM accepted ORDER BY rowid"):
        acceptances[content_hash].append(json.decode(acceptance, type=Acceptance))
    extensions = {row[0]: Extension(*row[1:]) for row in database.execute("SELECT * FROM extensions")}

    def get_student_decisions(student: Student, signature_ids: Iterable[int]) -> Decisions:
        keys = student.keys
        content_hash = student.content_hash
        applicable_rulings = {
            signature_id: rulings_by_signature[signature_id]
            for signature_id in signature_ids
            if signature_id in rulings_by_signature
        }
        student_overrides: dict[str, Override] = {}
        for key in reversed(keys):  # the first key takes precedence
            student_overrides |= overrides.get(key, {})
        return Decisions(
            applicable_rulings,
            bound_rulings.get(content_hash, {}),
            student_overrides,
            acceptances.get(content_hash, ()),
            {hold for key in keys for hold in cleared_holds.get((key, content_hash), ())},
            next(filter(None, map(extensions.get, keys)), None),
        )

    return get_student_decisions


def read_rulings(database: Database) -> dict[int, tuple[str, str, Ruling]]:
    """Return (group id, check id, ruling) by failure signature id."""
    query = "SELECT id, group_id, check_id, share, reason FROM rulings JOIN behaviours ON id = rulings.behaviour"
    return {
        signature_id: (group_id, check_id, Ruling(*ruling_fields))
        for signature_id, group_id, check_id, *ruling_fields in database.execute(query)
    }


def set_ruling(database: Database, group_id: str, signature_ids: Iterable[int], ruling: Ruling | None) -> None:
    """Store `ruling` for each of `signature_ids`, or delete their rulings if it is None.

    Deleting a ruling also deletes its bindings to submissions.
    """
    for signature_id in signature_ids:
        if ruling:
            database.execute(
                "REPLACE INTO rulings VALUES (?, ?, ?, ?)", [signature_id, group_id, ruling.share, ruling.reason]
            )
        else:
            database.execute("DELETE FROM ruled WHERE behaviour = ?", [signature_id])
            database.execute("DELETE FROM rulings WHERE behaviour = ?", [signature_id])


def bind_rulings(database: Database, signature_ids: Mapping[tuple[str, str], int]) -> None:
    """Bind each ruling to the submissions that have its signature. `signature_ids` is by (content hash, check id)."""
    insert = "INSERT OR IGNORE INTO ruled SELECT ?, ?, behaviour FROM rulings WHERE behaviour = ?"
    database.executemany(insert, [(*key, signature_id) for key, signature_id in signature_ids.items()])


def propagate_rulings(database: Database, signature_ids: Mapping[tuple[str, str], int]) -> None:
    """Copy a ruling to each new signature whose submissions are all bound to that ruling.

    Later submissions with that signature then share it. `signature_ids` is by (content hash, check id).
    """
    rows = database.execute("SELECT work, check_id, behaviour FROM ruled")
    bound_ids = {(content_hash, check_id): old_id for content_hash, check_id, old_id in rows}
    old_ids_by_new_id: dict[int, set[int | None]] = defaultdict(set)
    for key, signature_id in signature_ids.items():
        old_ids_by_new_id[signature_id].add(bound_ids.get(key))
    insert = "INSERT OR IGNORE INTO rulings SELECT ?, group_id, share, reason FROM rulings WHERE behaviour = ?"
    database.executemany(
        insert, [(new_id, *old_ids) for new_id, old_ids in old_ids_by_new_id.items() if len(old_ids) == 1]
    )


def set_override(database: Database, student: Student, check_id: str, override: Override | None) -> Override | None:
    """Store `override`, or delete the existing one if it is None. Return the previous override, if any."""
    delete = "DELETE FROM overrides WHERE student = ? AND check_id = ? RETURNING *"
    deleted_rows = [row for key in student.keys for row in database.execute(delete, [key, check_id]).fetchall()]
    if override:
        comment_ids = json.encode([comment.id for comment in override.comments])
        row = (
            student.key,
            check_id,
            override.points,
            override.reason,
            override.content_hash,
            override.replaced_points,
            comment_ids,
        )
        database.execute("INSERT INTO overrides VALUES (?, ?, ?, ?, ?, ?, ?)", row)
    return _decode_override(deleted_rows[0], comments.get_comments_by_id(database)) if deleted_rows else None


def _decode_override(row: Any, comments_by_id: Mapping[int, Comment]) -> Override:
    _, _, points, reason, content_hash, replaced_points, comment_ids = row
    return Override(
        points,
        reason,
        content_hash,
        replaced_points,
        tuple(comments_by_id[comment_id] for comment_id in json.decode(comment_ids)),
    )


def set_extension(database: Database, student: Student, extension: Extension | None) -> None:
    """Store `extension` for `student`, or delete the existing one if it is None."""
    for key in student.keys:
        database.execute("DELETE FROM extensions WHERE student = ?", [key])
    if extension:
        database.execute("INSERT INTO extensions VALUES (?, ?, ?)", [student.key, extension.days, extension.reason])


def add_acceptance(database: Database, student: Student, acceptance: Acceptance) -> None:
    """Store `acceptance` for the current submission of `student`."""
    row = student.content_hash, acceptance.fix.group, json.encode(acceptance)
    database.execute("REPLACE INTO accepted VALUES (?, ?, ?)", row)


def withdraw_acceptance(database: Database, group_id: str) -> bool:
    """Delete the acceptances of the fix group `group_id`. Return True if there were any."""
    return database.execute("DELETE FROM accepted WHERE group_id = ?", [group_id]).rowcount > 0


def clear_holds(database: Database, student: Student, holds: Iterable[Hold]) -> None:
    """Record that `holds` are cleared for the current submission of `student`."""
    database.executemany(
        "INSERT INTO clearances VALUES (?, ?, ?)",
        [(student.key, student.content_hash, json.encode(hold).decode()) for hold in holds],
    )


def withdraw_clearance(database: Database, student: Student) -> bool:
    """Delete the clearances for the current submission of `student`. Return True if there were any."""
    delete = "DELETE FROM clearances WHERE student = ? AND work = ?"
    return database.executemany(delete, [(key, student.content_hash) for key in student.keys]).rowcount > 0


def read_removed_rolls(database: Database) -> dict[str, str]:
    """Return the rolls of the removed students, by student key."""
    return dict(database.execute("SELECT student, roll FROM removals"))


def read_removals(database: Database) -> tuple[set[str], set[str]]:
    """Return the keys of the removed students, including `roll:<roll>` for each, and the ids of their uploads."""
    rows = database.execute("SELECT student, roll, uploads FROM removals").fetchall()
    keys = {key for student_key, roll, _ in rows for key in (student_key, f"roll:{roll}")}
    return keys, {upload_id for *_, encoded_ids in rows for upload_id in json.decode(encoded_ids)}


def remove_student(database: Database, student: Student, upload_ids: list[str]) -> None:
    """Exclude `student` and the uploads in `upload_ids` from the class."""
    database.execute("INSERT INTO removals VALUES (?, ?, ?)", [student.key, student.roll, json.encode(upload_ids)])


def restore_student(database: Database, roll: str) -> bool:
    """Undo the removal of `roll`. Return True if it had been removed."""
    return database.execute("DELETE FROM removals WHERE roll = ?", [roll]).rowcount > 0
