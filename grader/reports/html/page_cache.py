"""A directory of versioned pages that is safe against concurrent and interrupted runs.

Each page ends with its own version and is replaced atomically, so there is no separate index to become stale.
"""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from grader.filesystem import open_atomic


class PageCache:
    """Pages by relative path. Use it only while holding the directory's lock."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.temp_path = root / ".draft"

    def is_current(self, name: str, version: str) -> bool:
        """Return whether the page `name` exists and has `version`."""
        trailer = _encode_version_trailer(version)
        try:
            with open(f"{self.root}/{name}", "rb", buffering=0) as page:
                page.seek(-len(trailer), os.SEEK_END)
                return page.read() == trailer
        except OSError:  # missing, truncated or unreadable: the caller rewrites the page
            return False

    def write(self, name: str, version: str, html: str) -> None:
        """Atomically replace the page `name` with `html`, followed by `version`."""
        with open_atomic(self.root / name, self.temp_path) as page:
            page.write(html.encode() + _encode_version_trailer(version))

    def prune(self, subdirectory: str, keep: Iterable[str]) -> None:
        """Delete the pages in `subdirectory` whose relative paths are not in `keep`."""
        existing = {f"{subdirectory}/{page.name}" for page in (self.root / subdirectory).glob("*.html")}
        for name in existing.difference(keep):
            (self.root / name).unlink()


@contextmanager
def open_page_cache(root: Path, subdirectory: str) -> Iterator[PageCache]:
    """Create `root` and its `subdirectory`, wait for the lock, delete any stale temporary file, and yield the cache."""
    (root / subdirectory).mkdir(parents=True, exist_ok=True)
    with FileLock(root / ".lock", mode=0o660):
        cache = PageCache(root)
        cache.temp_path.unlink(missing_ok=True)  # left by a killed run, possibly another user's
        yield cache


def _encode_version_trailer(version: str) -> bytes:
    return f"\n<!-- {version} -->\n".encode()
