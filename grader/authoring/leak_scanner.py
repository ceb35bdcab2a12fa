"""Searching files that are about to be published for copies of a lab's secrets, in time linear in their size."""

import codecs
import gzip
import hashlib
import html
import io
import json
import re
import tarfile
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import PurePosixPath

MIN_SIGNIFICANT_LENGTH = 20  # of a normalised line. A shorter one can occur anywhere by chance
MAX_DOCUMENT_BYTES = 4 << 20
MAX_MEMBER_BYTES = 256 << 20
MAX_ARCHIVE_DEPTH = 2
CHUNK_BYTES = 1 << 20
# In these a secret line may be embedded in a longer one. In other files, only whole lines match.
DOCUMENT_SUFFIXES = ".py", ".md", ".rst", ".tex", ".html", ".htm", ".toml", ".patch", ".diff"
_IGNORED_BYTES = b" \t\"'()\\"
_LINE_BREAKS = bytes.maketrans(b"\r#", b"\n\n")
_ARCHIVE_ERRORS = zipfile.BadZipFile, tarfile.TarError, zlib.error, OSError, EOFError, RuntimeError


@dataclass(frozen=True, eq=False)
class Secret:
    """A file leaks the secret if it has `digest`, is `module` compiled, or has `min_line_count` of `lines`."""

    description: str
    remediation: str
    lines: tuple[bytes, ...] = ()  # normalised
    min_line_count: int = 1
    digest: bytes = b""
    module: str = ""
    is_code: bool = True
    exempt_path: str = ""


@dataclass(frozen=True)
class Leak:
    """An occurrence of `secret` in a file to be published."""

    path: str  # followed by the member's name, for a file in an archive
    secret: Secret
    line: bytes  # the first of `secret.lines` that the file has, if any
    location: str


def normalize_line(line: str) -> bytes:
    """Return `line` without its comment, spaces, quotes and parentheses, which a copy may not preserve."""
    return line.encode(errors="replace").partition(b"#")[0].translate(None, _IGNORED_BYTES).strip()


def normalize_text(text: str) -> bytes:
    """Return `text` as one line, in which to search for normalised lines."""
    return text.encode(errors="replace").translate(None, _IGNORED_BYTES + b"\r\n")


def iterate_line_chunks(content: bytes) -> Iterator[list[bytes]]:
    """Yield the normalised lines of a text file in chunks, each comment as a line. A binary file has none."""
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        content = content.decode("utf-16", errors="replace").encode()
    if b"\0" in content[:8192]:
        return
    start = len(codecs.BOM_UTF8) if content.startswith(codecs.BOM_UTF8) else 0
    while start < len(content):
        stop = content.find(b"\n", start + CHUNK_BYTES) + 1 or len(content)
        yield list(filter(None, content[start:stop].translate(_LINE_BREAKS, _IGNORED_BYTES).split(b"\n")))
        start = stop


def compute_digest(content: bytes) -> bytes:
    """Return a hash of `content` that, for text, ignores spacing, quoting and line endings."""
    return _scan_lines(content, set())[0]


def find_leaks(files: Mapping[str, bytes], secrets: Sequence[Secret]) -> Iterator[Leak]:
    """Yield, for each of `files` and each member of an archive among them, the first secret that it leaks."""
    by_digest = {secret.digest: secret for secret in secrets if secret.digest}
    by_module = {secret.module: secret for secret in secrets if secret.module}
    by_line: dict[bytes, list[Secret]] = defaultdict(list)
    for secret in secrets:
        for line in set(secret.lines):
            by_line[line].append(secret)
    ranks = {secret: rank for rank, secret in enumerate(secrets)}
    all_lines = set(by_line)
    code_lines = {line for secret in secrets if secret.is_code for line in secret.lines}

    for path, content in _expand_archives(files.items(), MAX_ARCHIVE_DEPTH):
        digest, matched_lines = _scan_lines(content, all_lines)
        if _is_notebook(path) or (path.lower().endswith(DOCUMENT_SUFFIXES) and len(content) <= MAX_DOCUMENT_BYTES):
            text = _extract_text(path, content)
            matched_lines |= _scan_lines(text.encode(errors="replace"), all_lines)[1]
            flattened = normalize_text(text)
            matched_lines |= {line for line in code_lines if len(line) >= MIN_SIGNIFICANT_LENGTH and line in flattened}
        matches: dict[Secret, set[bytes]] = defaultdict(set)
        for line in sorted(matched_lines):
            for secret in by_line[line]:
                matches[secret].add(line)
        leaked = [secret for secret, lines in matches.items() if len(lines) >= secret.min_line_count]
        if digest in by_digest:
            leaked.append(by_digest[digest])
        module = PurePosixPath(path).name.partition(".")[0]
        if module in by_module and content[2:4] == b"\r\n" and b"\0" in content[:16]:  # the header of a .pyc file
            leaked.append(by_module[module])
        if leaked := [secret for secret in leaked if secret.exempt_path != path]:
            secret = min(leaked, key=ranks.__getitem__)
            first_line = next((line for line in secret.lines if line in matched_lines), b"")
            yield Leak(path, secret, first_line, locate_line(path, content, first_line))


def locate_line(path: str, content: bytes, line: bytes) -> str:
    """Return where the normalised `line` is in a file, such as "line 3" or "cell 2", or "" if that is not known."""
    if not line:
        return ""
    if _is_notebook(path):
        with suppress(ValueError, KeyError, TypeError):
            for number, cell in enumerate(json.loads(content)["cells"], 1):
                if line in normalize_text("\n".join(_iterate_strings(cell))):
                    return f"cell {number}"
    for number, candidate in enumerate(io.BytesIO(content), 1):
        if line in candidate.translate(None, _IGNORED_BYTES):
            return f"line {number}"
    return ""


def _is_notebook(path: str) -> bool:
    """Return True for a notebook or a backup of one, such as `a.ipynb.orig`."""
    return ".ipynb" in PurePosixPath(path).suffixes


def _scan_lines(content: bytes, lines: set[bytes]) -> tuple[bytes, set[bytes]]:
    """Return the digest of `content`, and those of `lines` that it has."""
    digest = hashlib.sha256()
    matched_lines: set[bytes] = set()
    is_text = False
    for chunk in iterate_line_chunks(content):
        is_text = True
        matched_lines |= lines.intersection(chunk)
        digest.update(b"\n".join([*chunk, b""]))
    return (digest if is_text else hashlib.sha256(content)).digest(), matched_lines


def _extract_text(path: str, content: bytes) -> str:
    """Return the searchable text of a document: HTML without tags, or a notebook with its outputs and metadata."""
    text = content.decode(errors="replace")
    if _is_notebook(path):
        with suppress(ValueError):
            return "\n".join(_iterate_strings(json.loads(content)))
    if path.lower().endswith((".html", ".htm")):
        return html.unescape(re.sub(r"</?[a-zA-Z][^<>]*>", "", text))
    return text


def _iterate_strings(value: object) -> Iterator[str]:
    """Yield every string nested in the JSON `value`, excluding dictionary keys."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _iterate_strings(item)


def _expand_archives(files: Iterable[tuple[str, bytes]], depth: int) -> Iterator[tuple[str, bytes]]:
    """Yield each of `files`, followed by its members if it is an archive, to `depth` levels of nesting."""
    for path, content in files:
        yield path, content
        if depth:
            yield from _expand_archives(_iterate_members(path, content), depth - 1)


def _iterate_members(path: str, content: bytes) -> Iterator[tuple[str, bytes]]:
    """Yield (path, content) for each file in a zip, tar or gzip file; skip what cannot be read.

    A member over MAX_MEMBER_BYTES is skipped or, for gzip, truncated. Other file types yield nothing.
    """
    with suppress(*_ARCHIVE_ERRORS):
        if content.startswith(b"PK\3\4"):
            with zipfile.ZipFile(io.BytesIO(content)) as archive:
                for entry in archive.infolist():
                    if 0 < entry.file_size <= MAX_MEMBER_BYTES:
                        with suppress(*_ARCHIVE_ERRORS):
                            yield f"{path}/{entry.filename}", archive.read(entry)
        elif re.search(r"\.(tar(\.\w+)?|tgz|tbz2?|txz)$", path, re.IGNORECASE):
            with tarfile.open(fileobj=io.BytesIO(content)) as tar:
                for member in tar:
                    if member.isfile() and member.size <= MAX_MEMBER_BYTES and (file := tar.extractfile(member)):
                        yield f"{path}/{member.name}", file.read()
        elif content.startswith(b"\x1f\x8b"):
            with gzip.GzipFile(fileobj=io.BytesIO(content)) as stream:
                yield f"{path}/{PurePosixPath(path).stem}", stream.read(MAX_MEMBER_BYTES)
