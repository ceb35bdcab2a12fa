"""The schema, permissions and transactions of the gradebook's SQLite file."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from grader.errors import InputError

FORMAT_VERSION = 3
DATABASE_FILENAME = "gradebook.sqlite"
Database = sqlite3.Connection


def create_tables(database: Database) -> None:
    """Create the missing tables, and set the format version.

    Statements run one at a time, since `executescript` would commit the transaction.
    """
    for statement in Path(__file__).with_name("schema.sql").read_text().split(";\n"):
        database.execute(statement)


def build_missing_gradebook_error(results_directory: Path) -> InputError:
    """Return the error for a `results_directory` without a gradebook, suggesting a subdirectory that has one."""
    subdirectories = [path.parent for path in sorted(results_directory.glob(f"*/{DATABASE_FILENAME}"))[:1]]
    suggestion = f", such as --out {subdirectories[0]}" if subdirectories else ""
    return InputError(
        f"There is no gradebook in {results_directory}. "
        f"Run `grader grade PATH` first, or give its folder as --out{suggestion}."
    )


def is_writable(results_directory: Path) -> bool:
    """Return True if the current user can write to both `results_directory` and its database file."""
    return all(os.access(path, os.W_OK) for path in (results_directory, results_directory / DATABASE_FILENAME))


def require_writable(results_directory: Path) -> None:
    """Raise InputError unless the gradebook in `results_directory` is writable."""
    if not is_writable(results_directory):
        raise InputError(
            f"{results_directory} is read-only for you. Ask its owner to run: chmod -R g+rwX '{results_directory}'"
        )


@contextmanager
def transaction(database: Database) -> Iterator[None]:
    """Run the block in a transaction. The write lock is taken first, so that reads stay valid until the commit."""
    database.execute("BEGIN IMMEDIATE")
    with database:
        yield
