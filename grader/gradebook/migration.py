"""Migration of a gradebook from format 1 or 2 to format 3."""

import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path

from msgspec import json, msgpack

from grader.filesystem import replace_file
from grader.gradebook import file_store, legacy_messages
from grader.gradebook.database import FORMAT_VERSION, Database, create_tables, is_writable, transaction
from grader.gradebook.uploads import compute_upload_id
from grader.models import Upload

BACKUP_FILENAME = "gradebook.format-{version}.sqlite"
MIGRATED_RESULTS_KEY = "format 1"  # no lab has this key, so the next `grade` judges everyone again


@contextmanager
def migrate_database(database: Database, results_directory: Path) -> Iterator[Database]:
    """Back up and migrate `database`, and yield it. If it is read-only, yield a migrated in-memory copy instead."""
    with closing(sqlite3.connect(":memory:", isolation_level=None)) as memory_copy:
        if not is_writable(results_directory):
            database.backup(memory_copy)
            database = memory_copy
        with transaction(database):
            (version,) = database.execute("PRAGMA user_version").fetchone()
            if version < FORMAT_VERSION:  # another process may have migrated it
                if database is not memory_copy:
                    replace_file(results_directory / BACKUP_FILENAME.format(version=version), database.serialize())
                create_tables(database)  # also sets the format version
                if version == 1:
                    _migrate_format_1(database)
                _migrate_format_2(database)
        yield database


def _migrate_format_1(database: Database) -> None:
    """Convert the schema and the records to format 2. Must be called within a transaction.

    Delete all observations and superseded results, and give the other results MIGRATED_RESULTS_KEY.
    """
    for statement in (
        "DELETE FROM observations",  # format 1 stored no types, and the checks have changed
        "DELETE FROM results WHERE NOT current",
        "ALTER TABLE results RENAME COLUMN current TO redo",
        f"UPDATE results SET key = '{MIGRATED_RESULTS_KEY}', redo = 0",
        "ALTER TABLE rulings RENAME COLUMN credit TO share",
        "ALTER TABLE overrides RENAME COLUMN digest TO work",
        "ALTER TABLE overrides ADD COLUMN replaced REAL",
        "ALTER TABLE overrides ADD COLUMN comments BLOB NOT NULL DEFAULT '[]'",
        "ALTER TABLE log ADD COLUMN about TEXT NOT NULL DEFAULT ''",
    ):
        database.execute(statement)
    _migrate_sources(database)
    _migrate_verdicts(database)
    for (encoded,) in database.execute("DELETE FROM settings WHERE name = 'course' RETURNING value").fetchall():
        snapshot = json.decode(encoded) | {"key": MIGRATED_RESULTS_KEY}
        snapshot["rubric"]["checks"] = snapshot["rubric"].pop("items")
        database.execute("INSERT INTO settings VALUES ('snapshot', ?)", [json.encode(snapshot)])


def _migrate_sources(database: Database) -> None:
    """Move the `sources` table to the file store, and add the content hash and source hash to each upload.

    Format 1 stored no artifacts, so a digest is the content hash.
    """
    source_hashes = {}
    for digest, source_hash, encoded_files in database.execute("SELECT digest, main, files FROM sources"):
        source_hashes[file_store.store_tree(database, msgpack.decode(encoded_files, type=dict[str, bytes]), digest)] = (
            source_hash
        )
    database.execute("DROP TABLE sources")
    for upload_id, encoded in database.execute("SELECT id, upload FROM uploads").fetchall():
        upload = json.decode(encoded)
        upload |= {"work": upload["digest"], "code": source_hashes.get(upload["digest"], "")}
        database.execute("UPDATE uploads SET upload = ? WHERE id = ?", [json.encode(upload), upload_id])


def _migrate_verdicts(database: Database) -> None:
    """Rename the key `group` to `behaviour_id` in each stored verdict."""
    for digest, encoded in database.execute("SELECT digest, result FROM results").fetchall():
        result = json.decode(encoded)
        for verdict in result.get("verdicts", {}).values():
            verdict["behaviour_id"] = verdict.pop("group", None)
        database.execute("UPDATE results SET result = ? WHERE digest = ?", [json.encode(result), digest])


def _migrate_format_2(database: Database) -> None:
    """Replace the stored messages with typed reasons. Must be called within a transaction.

    This changes the upload ids, so the references to them are updated too.
    """
    _migrate_upload_references(database, _migrate_uploads(database))
    _migrate_roster(database)
    for row_id, message in database.execute("SELECT rowid, hold FROM clearances").fetchall():
        encoded_hold = json.encode(legacy_messages.parse_hold(message)).decode()
        database.execute("UPDATE clearances SET hold = ? WHERE rowid = ?", [encoded_hold, row_id])


def _migrate_uploads(database: Database) -> dict[str, str]:
    """Convert the errors of each upload, and return its new id by its old one.

    If two records describe the same upload, they get the same id, and the last to arrive remains.
    """
    rows = database.execute("SELECT id, upload FROM uploads ORDER BY rowid").fetchall()
    records = {old_id: json.decode(encoded) for old_id, encoded in rows}
    database.execute("DELETE FROM uploads")
    new_ids = {}
    for old_id, record in sorted(records.items(), key=lambda item: item[1].get("arrival", 0)):
        record["faults"] = [legacy_messages.parse_layout_error(message) for message in record.get("faults", ())]
        record["unreadable"] = (
            legacy_messages.parse_read_error(record["unreadable"]) if record.get("unreadable") else None
        )
        record["has_conflicting_rolls"] = legacy_messages.CONFLICTING_ROLLS_FLAG in record.get("flags", ())
        encoded = json.encode(record)
        new_ids[old_id] = compute_upload_id(json.decode(encoded, type=Upload))
        database.execute("REPLACE INTO uploads VALUES (?, ?)", [new_ids[old_id], encoded])
    return new_ids


def _migrate_upload_references(database: Database, new_ids: Mapping[str, str]) -> None:
    """Replace the upload ids in `places` and `removals` with `new_ids`."""
    for source_path, old_id in database.execute("SELECT place, upload FROM places").fetchall():
        database.execute("UPDATE places SET upload = ? WHERE place = ?", [new_ids.get(old_id, old_id), source_path])
    for row_id, encoded_ids in database.execute("SELECT rowid, uploads FROM removals").fetchall():
        upload_ids = [new_ids.get(old_id, old_id) for old_id in json.decode(encoded_ids)]
        database.execute("UPDATE removals SET uploads = ? WHERE rowid = ?", [json.encode(upload_ids), row_id])


def _migrate_roster(database: Database) -> None:
    """Parse the legacy messages in `holds` and `late_doubt` of each roster row into Hold objects."""
    for (encoded,) in database.execute("SELECT value FROM settings WHERE name = 'roster rows'").fetchall():
        rows = json.decode(encoded)
        for row in rows:
            row["holds"] = [legacy_messages.parse_hold(message) for message in row.get("holds", ())]
            row["late_doubt"] = legacy_messages.parse_hold(row["late_doubt"]) if row.get("late_doubt") else None
        database.execute("UPDATE settings SET value = ? WHERE name = 'roster rows'", [json.encode(rows)])
