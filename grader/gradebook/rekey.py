"""Replaces uploads that were read again under another layout, and moves the TAs' decisions to their new keys."""

from collections import defaultdict
from collections.abc import Mapping

from msgspec import json

from grader.gradebook import uploads
from grader.gradebook.database import Database
from grader.gradebook.gradebook import Gradebook
from grader.models import Student, Upload
from grader.roster.matching import identify_students


def replace_uploads(gradebook: Gradebook, replacements: Mapping[str, Upload]) -> None:
    """Store each of `replacements` instead of the upload whose id is its key. Call it within a transaction.

    Also move overrides, clearances, bound rulings, accepted fixes and removals to the new hashes and ids.
    """
    if not replacements:
        return
    stored_uploads = uploads.read_uploads(gradebook.database)
    replacements = {upload_id: replacements[upload_id] for upload_id in stored_uploads if upload_id in replacements}
    new_hashes = {
        upload: replacements.get(upload_id, upload).content_hash for upload_id, upload in stored_uploads.items()
    }
    for student in identify_students(list(stored_uploads.values()), gradebook.get_roster()):  # removed students too
        _rekey_student_decisions(gradebook.database, student, new_hashes)
    _rekey_shared_decisions(gradebook.database, new_hashes)
    _rekey_removals(gradebook.database, replacements, uploads.rewrite_uploads(gradebook.database, replacements))


def _rekey_student_decisions(database: Database, student: Student, new_hashes: Mapping[Upload, str]) -> None:
    """Update the content hashes in the overrides and clearances of `student` to `new_hashes`."""
    # A decision on an upload that was never readable is not moved, so the student is held once there is code.
    own_uploads = [upload for upload in (*student.others, student.upload) if upload and upload.content_hash]
    changes = {upload.content_hash: new_hashes[upload] for upload in own_uploads}  # the counted upload takes precedence
    if all(old == new for old, new in changes.items()):
        return
    for table in "overrides", "clearances":
        for key in student.keys:
            rows = database.execute(f"SELECT rowid, work FROM {table} WHERE student = ?", [key]).fetchall()
            for row_id, content_hash in rows:
                database.execute(
                    f"UPDATE {table} SET work = ? WHERE rowid = ?", [changes.get(content_hash, content_hash), row_id]
                )


def _rekey_shared_decisions(database: Database, new_hashes: Mapping[Upload, str]) -> None:
    """Rekey rulings and accepted fixes. Uploads that shared a content hash may now have different ones."""
    successors: dict[str, set[str]] = defaultdict(set)
    for upload, new_hash in new_hashes.items():
        successors[upload.content_hash].add(new_hash)
    for table in "ruled", "accepted":
        rows = database.execute(f"SELECT * FROM {table} ORDER BY rowid").fetchall()
        database.execute(f"DELETE FROM {table}")
        for old_hash, *columns in rows:
            for new_hash in sorted(successors.get(old_hash, {old_hash})):
                database.execute(f"INSERT OR IGNORE INTO {table} VALUES (?, ?, ?)", [new_hash, *columns])


def _rekey_removals(database: Database, replacements: Mapping[str, Upload], new_ids: Mapping[str, str]) -> None:
    """Update the upload ids in `removals` to `new_ids`, dropping the replaced uploads that no longer exist."""
    for row_id, encoded_ids in database.execute("SELECT rowid, uploads FROM removals").fetchall():
        old_ids = json.decode(encoded_ids, type=list[str])
        ids = [new_ids.get(old_id, old_id) for old_id in old_ids if old_id in new_ids or old_id not in replacements]
        database.execute("UPDATE removals SET uploads = ? WHERE rowid = ?", [json.encode(ids), row_id])
