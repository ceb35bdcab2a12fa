"""Storage of all uploads and their sequence numbers."""

import hashlib
from collections import defaultdict
from collections.abc import Mapping, Sequence

from msgspec import json
from msgspec.structs import replace

from grader.gradebook.database import Database
from grader.models import Upload


def read_uploads(database: Database) -> dict[str, Upload]:
    """Return all uploads by id."""
    decode = json.Decoder(Upload).decode
    return {upload_id: decode(upload) for upload_id, upload in read_encoded_uploads(database)}


def read_encoded_uploads(database: Database) -> list[tuple[str, bytes]]:
    """Return the undecoded (id, upload) rows: a cheap cache dependency for `read_uploads`."""
    return database.execute("SELECT id, upload FROM uploads").fetchall()


def delete_upload(database: Database, upload_id: str) -> None:
    database.execute("DELETE FROM uploads WHERE id = ?", [upload_id])


def add_uploads(database: Database, new_uploads: Sequence[Upload]) -> None:
    """Store `new_uploads`, with one sequence number per download, oldest first. Other uploads get the last number.

    An upload that is already stored keeps its number, unless it is a revert (see `_add_batch`).
    """
    stored_uploads = read_uploads(database)
    uploads_by_owner: dict[str, dict[str, Upload]] = defaultdict(dict)
    for upload_id, upload in stored_uploads.items():
        uploads_by_owner[_get_owner_key(upload)][upload_id] = upload
    first_sequence_number = 1 + max((upload.sequence_number for upload in stored_uploads.values()), default=0)
    downloads = sorted({upload.download for upload in new_uploads if upload.download})
    offsets = {download: offset for offset, download in enumerate(downloads)}
    last_offset = max(len(downloads) - 1, 0)
    batches: dict[tuple[int, str], list[Upload]] = defaultdict(list)
    for upload in new_uploads:
        sequence_number = first_sequence_number + (offsets[upload.download] if upload.download else last_offset)
        batches[sequence_number, _get_owner_key(upload)].append(replace(upload, sequence_number=sequence_number))
    for (_, owner), batch in sorted(batches.items()):
        _add_batch(database, batch, uploads_by_owner[owner])


def rewrite_uploads(database: Database, replacements: Mapping[str, Upload]) -> dict[str, str]:
    """Replace the uploads whose ids are the keys of `replacements`, and return the new id by the old one.

    Of several that now have the same id, only the last to arrive remains, and only it is in the result.
    """
    for old_id in replacements:
        delete_upload(database, old_id)
    new_ids = {old_id: compute_upload_id(upload) for old_id, upload in replacements.items()}
    ordered_ids = sorted(replacements, key=lambda old_id: replacements[old_id].sequence_number)
    retained_ids = {new_ids[old_id]: old_id for old_id in ordered_ids}
    for new_id, old_id in retained_ids.items():
        database.execute("REPLACE INTO uploads VALUES (?, ?)", [new_id, json.encode(replacements[old_id])])
    for source_path, old_id in database.execute("SELECT place, upload FROM places").fetchall():
        if old_id in new_ids:
            database.execute("REPLACE INTO places VALUES (?, ?)", [source_path, new_ids[old_id]])
    return {old_id: new_id for new_id, old_id in retained_ids.items()}


def _add_batch(database: Database, batch: list[Upload], owner_uploads: dict[str, Upload]) -> None:
    """Store `batch`, which has one owner and one sequence number, and update `owner_uploads`.

    An existing upload keeps its sequence number, so that importing an old download again changes nothing. The exception
    is a revert: it comes from a new source path, in a batch that lacks the owner's latest upload.
    """
    upload_ids = [compute_upload_id(upload) for upload in batch]
    sequence_numbers = {
        upload_id: upload.sequence_number for upload_id, upload in owner_uploads.items() if not upload.adopted_for
    }
    includes_latest = max(sequence_numbers.values(), default=0) in map(sequence_numbers.get, upload_ids)
    is_revert = not includes_latest and set(upload_ids) <= sequence_numbers.keys()
    for upload_id, upload in zip(upload_ids, batch, strict=True):
        path_row = database.execute("SELECT upload FROM places WHERE place = ?", [upload.source_path]).fetchone()
        is_new_at_path = path_row != (upload_id,)
        existing = owner_uploads.get(upload_id)
        if existing and not (is_new_at_path and is_revert):
            # The artifacts may differ.
            upload = replace(
                existing,
                digest=upload.digest,
                flags=upload.flags,
                has_conflicting_rolls=upload.has_conflicting_rolls,
                source_path=upload.source_path,
                origin=upload.origin,
            )
        if existing is None or replace(upload, source_path="") != replace(existing, source_path=""):
            owner_uploads[upload_id] = upload
            database.execute("REPLACE INTO uploads VALUES (?, ?)", [upload_id, json.encode(upload)])
        if is_new_at_path and not upload.adopted_for:
            database.execute("REPLACE INTO places VALUES (?, ?)", [upload.source_path, upload_id])


def _get_owner_key(upload: Upload) -> str:
    """Return the key that groups one sender's uploads: the participant, else the claimed roll, else the source path."""
    return upload.participant or upload.claimed_roll or upload.source_path


def compute_upload_id(upload: Upload) -> str:
    """Hash the owner, filename, content hash and errors of `upload`, so that a repeated import has the same id.

    Each adoption by a TA gets a new id.
    """
    adoption_number = upload.sequence_number if upload.adopted_for else None
    content_hash = "" if upload.read_error else upload.content_hash
    identity = (
        _get_owner_key(upload),
        upload.filename,
        content_hash,
        upload.layout_errors,
        upload.read_error,
        adoption_number,
    )
    return hashlib.sha256(json.encode(identity)).hexdigest()
