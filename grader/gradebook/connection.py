"""Opens the gradebook's SQLite file, creating or migrating it as needed."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from grader.errors import InputError
from grader.gradebook.database import (
    DATABASE_FILENAME,
    FORMAT_VERSION,
    Database,
    build_missing_gradebook_error,
    create_tables,
    transaction,
)
from grader.gradebook.permissions import apply_directory_permissions, set_group_ownership


@contextmanager
def open_database(results_directory: Path, create: bool = False) -> Iterator[Database]:
    """Yield a connection to the gradebook in `results_directory`, migrated if old. The process umask is set meanwhile.

    Raises InputError if the file is unreadable, has a newer format, or is absent and `create` is false.
    """
    path = results_directory / DATABASE_FILENAME
    if not create and not path.is_file():
        raise build_missing_gradebook_error(results_directory)
    with apply_directory_permissions(results_directory):
        if create and not path.exists():
            results_directory.mkdir(parents=True, exist_ok=True)
            path.touch()  # SQLite would make it read-only for the group
            set_group_ownership(results_directory)
        # The default journal mode, unlike WAL, works on a network drive and in a read-only directory.
        with closing(sqlite3.connect(path, timeout=120, isolation_level=None)) as database:
            version = _read_format_version(database, path)
            if version == 0 and not create:
                raise build_missing_gradebook_error(results_directory)
            if version == 0:
                with transaction(database):
                    create_tables(database)
            if version in (0, FORMAT_VERSION):
                yield database
            else:
                from grader.gradebook.migration import migrate_database

                with migrate_database(database, results_directory) as migrated_database:
                    yield migrated_database


def _read_format_version(database: Database, path: Path) -> int:
    """Return the format version, or 0 for an empty database. Raises InputError if it is unreadable or too new."""
    try:
        (version,) = database.execute("PRAGMA user_version").fetchone()
    except sqlite3.OperationalError:
        raise InputError(f"{path} cannot be opened. Check its permissions, or give another --out.") from None
    except sqlite3.DatabaseError:
        raise InputError(f"{path} is damaged, or is no gradebook. Give another --out.") from None
    if version > FORMAT_VERSION:
        raise InputError(f"{path} has format {version}, from a newer grader than this one. Upgrade grader.")
    return int(version)
