"""Content-addressed storage of file trees. Each distinct file content is stored once."""

import hashlib
from collections.abc import Iterator, Mapping

from msgspec import json

from grader.file_tree import compute_tree_digest
from grader.gradebook.database import Database


class StoredFileTree(Mapping[str, bytes]):
    """A stored file tree whose contents are read lazily. An unknown digest gives an empty tree."""

    def __init__(self, database: Database, digest: str) -> None:
        row = database.execute("SELECT manifest FROM trees WHERE digest = ?", [digest]).fetchone()
        self._database = database
        self._manifest = json.decode(row[0], type=dict[str, str]) if row else {}

    def __getitem__(self, path: str) -> bytes:
        query = "SELECT content FROM contents WHERE hash = ?"
        return bytes(self._database.execute(query, [self._manifest[path]]).fetchone()[0])

    def __contains__(self, path: object) -> bool:
        return path in self._manifest

    def __iter__(self) -> Iterator[str]:
        return iter(self._manifest)

    def __len__(self) -> int:
        return len(self._manifest)


def store_tree(database: Database, files: Mapping[str, bytes], known_digest: str = "") -> str:
    """Store `files` unless the tree exists, and return its digest. A `known_digest` is used without hashing."""
    tree_digest = known_digest or compute_tree_digest(files)
    if not has_tree(database, tree_digest):
        manifest = {path: hashlib.sha256(content).hexdigest() for path, content in files.items()}
        for path, content_hash in manifest.items():
            if not database.execute("SELECT 1 FROM contents WHERE hash = ?", [content_hash]).fetchone():
                database.execute("INSERT INTO contents VALUES (?, ?)", [content_hash, files[path]])
        database.execute("INSERT INTO trees VALUES (?, ?)", [tree_digest, json.encode(manifest)])
    return tree_digest


def has_tree(database: Database, digest: str) -> bool:
    return bool(database.execute("SELECT 1 FROM trees WHERE digest = ?", [digest]).fetchone())
