"""Reads and decodes a source file."""

import codecs
import json
import re
from importlib.util import decode_source


def read_bytes(path: str) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return file.readall()


def decode_with_fallback(source: bytes) -> tuple[str, bool]:
    """Return the text of `source` with newlines normalised to LF, and whether CPython can decode it.

    If it cannot, UTF-8, UTF-16 or UTF-32 is detected, and undecodable bytes are read as Windows-1252.
    """
    try:
        # CPython also normalises the newlines before it looks for a coding line.
        return decode_source(source.replace(b"\r\n", b"\n").replace(b"\r", b"\n")), True
    except (SyntaxError, ValueError, LookupError):
        codecs.register_error(
            "cp1252",
            lambda error: (error.object[error.start : error.end].decode("cp1252", "replace"), error.end),  # type: ignore[union-attr]
        )
        return re.sub("\r\n?", "\n", source.decode(json.detect_encoding(source), errors="cp1252")), False
