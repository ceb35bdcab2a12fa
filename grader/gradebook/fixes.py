"""Storage of the fixes that `explain` has verified, by the digest of the tree that they apply to."""

from collections.abc import Collection, Sequence

from msgspec import json

from grader.gradebook.database import Database
from grader.scoring.models import Fix


def read_searched_digests(database: Database, key: str) -> set[str]:
    """Return the digests of the trees that `explain` has searched under the snapshot key `key`."""
    return {digest for (digest,) in database.execute("SELECT digest FROM fixes WHERE key = ?", [key])}


def read_fixes(database: Database, key: str, digests: Collection[str]) -> dict[str, list[Fix]]:
    """Return the fixes stored for `digests` under the snapshot key `key`, by digest."""
    query = "SELECT digest, fixes FROM fixes WHERE key = ? AND digest IN (SELECT value FROM json_each(?))"
    rows = database.execute(query, [key, json.encode(list(digests)).decode()])
    return {digest: json.decode(encoded_fixes, type=list[Fix]) for digest, encoded_fixes in rows}


def store_fixes(database: Database, key: str, digest: str, verified_fixes: Sequence[Fix]) -> None:
    """Store the search result for the tree `digest`, even if `verified_fixes` is empty."""
    database.execute("REPLACE INTO fixes VALUES (?, ?, ?)", [digest, key, json.encode(verified_fixes)])
