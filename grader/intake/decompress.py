"""Decompresses gzip, bzip2 and xz, and rejects input that consumes time without producing output.

`gzip.open` and its equivalents process any number of empty streams and blocks in one `read`, where no limit applies.
"""

import bz2
import io
import lzma
import re
import zlib
from collections.abc import Callable, Iterator
from typing import IO, Any

from grader.intake import limits

_INPUT_CHUNK_BYTES = 8 * 1024
_OUTPUT_CHUNK_BYTES = 128 * 1024
_PADDING_PATTERN = re.compile(rb"\0*")


class _GzipDecompressor:
    """Adapts zlib's decompressor to the interface of BZ2Decompressor and LZMADecompressor."""

    def __init__(self) -> None:
        self._zlib = zlib.decompressobj(wbits=16 + zlib.MAX_WBITS)
        self.needs_input = True
        self.eof = False
        self.unused_data = b""

    def decompress(self, data: bytes, max_length: int) -> bytes:
        chunk = self._zlib.decompress(self._zlib.unconsumed_tail + data, max_length)
        self.needs_input = len(chunk) < max_length
        self.eof = self._zlib.eof
        self.unused_data = self._zlib.unused_data
        return chunk


_Decompressor = _GzipDecompressor | bz2.BZ2Decompressor | lzma.LZMADecompressor
FORMATS: dict[str, tuple[bytes, Callable[[], _Decompressor]]] = {
    "gzip": (b"\x1f\x8b", _GzipDecompressor),
    "bzip2": (b"BZh", bz2.BZ2Decompressor),
    "xz": (b"\xfd7zXZ", lzma.LZMADecompressor),
}


def open_decompressed(format_name: str, compressed: bytes) -> IO[bytes]:
    """Return a file that decompresses `compressed` lazily. A backward seek restarts from the beginning."""
    return io.BufferedReader(_DecompressingReader(format_name, compressed))


def _decompress_chunks(format_name: str, compressed: bytes) -> Iterator[bytes]:
    """Yield the output of the concatenated, zero-padded streams in `compressed`. Like tar, ignore trailing data.

    Raises EOFError for a truncated stream, and UnreadableUploadError above the stream count or overhead limit.
    """
    signature, create_decompressor = FORMATS[format_name]
    offset = 0
    output_bytes = 0
    stream_count = 0
    while compressed.startswith(signature, offset):
        stream_count += 1
        limits.check_stream_count(stream_count)
        decompressor = create_decompressor()
        while not decompressor.eof:
            data = b""
            if decompressor.needs_input:
                if not (data := compressed[offset : offset + _INPUT_CHUNK_BYTES]):
                    raise EOFError("the stream has no end")
                offset += len(data)
            chunk = decompressor.decompress(data, _OUTPUT_CHUNK_BYTES)
            output_bytes += len(chunk)
            limits.check_compression_overhead(offset, output_bytes)
            if chunk:
                yield chunk
        padding = _PADDING_PATTERN.match(compressed, offset - len(decompressor.unused_data))
        assert padding
        offset = padding.end()


class _DecompressingReader(io.RawIOBase):
    """A seekable raw stream over the output of `_decompress_chunks`."""

    def __init__(self, format_name: str, compressed: bytes) -> None:
        self._format_name = format_name
        self._compressed = compressed
        self._rewind()

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def readinto(self, buffer: Any) -> int:
        data = self._read_chunk(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        """Decompress up to the absolute `offset`, restarting if it is backward. Only SEEK_SET is supported."""
        if whence != io.SEEK_SET:
            raise io.UnsupportedOperation("only from the start")
        if offset < self._position:
            self._rewind()
        while self._position < offset and self._read_chunk(offset - self._position):
            pass
        return self._position

    def _rewind(self) -> None:
        self._chunks = _decompress_chunks(self._format_name, self._compressed)
        self._unread = memoryview(b"")
        self._position = 0

    def _read_chunk(self, max_bytes: int) -> memoryview:
        """Consume and return up to `max_bytes` of the current chunk. An empty result means end of output."""
        unread = self._unread or memoryview(next(self._chunks, b""))
        data = unread[:max_bytes]
        self._unread = unread[max_bytes:]
        self._position += len(data)
        return data
