"""Resource limits for one upload. docs/moodle.md states the same values."""

from grader.reasons import ReadError, ReadErrorKind

MB = 2**20

MAX_ARCHIVE_BYTES = 400 * MB
MAX_UNPACKED_BYTES = 500 * MB
MAX_MEMBERS = 20_000
MAX_SOURCE_BYTES = 1 * MB  # a larger Python file makes the upload unreadable
MAX_FILE_BYTES = 200 * MB  # a larger file of any other type is omitted
MAX_PATH_DEPTH = 32  # components of a path
MAX_COMPRESSION_LAYERS = 3  # around one archive
MAX_NESTED_ARCHIVES = 2  # nesting depth
MAX_TAR_HEADER_BYTES = 16 * 1024  # tarfile buffers an extended header, and may parse it in quadratic time
MAX_TOTAL_TAR_HEADER_BYTES = 16 * MB  # all extended headers together
MAX_TAR_RECORDS = 16 * MAX_MEMBERS  # in extended headers and sparse-file maps
MAX_TAR_GLOBAL_RECORDS = 32  # each is applied to every member. git writes one
MAX_STREAMS = 10_000  # concatenated in one file. For 500 MB, bgzip writes 8,000 and pbzip2 up to 5,300
MAX_OVERHEAD_BYTES = 1 * MB  # input without output. bzip2 reads up to 0.9 MB before any output
MAX_NESTED_BYTES = 4 * MB  # or twice the upload's size, if that is larger
MAX_TREE_FILES = 5000
MAX_TREE_BYTES = 400 * MB
MAX_DOWNLOAD_MEMBERS = 100_000


class UnreadableUploadError(Exception):
    """The upload cannot be graded. The message gives the reason, and may be shown to the student."""

    def __init__(self, kind: ReadErrorKind, *arguments: str) -> None:
        super().__init__(kind, *arguments)
        self.reason = ReadError(kind, arguments)

    def __str__(self) -> str:
        return self.reason.format_message()


def check_totals(member_count: int, unpacked_bytes: int) -> None:
    """Raise UnreadableUploadError if `member_count` or `unpacked_bytes` exceeds its limit."""
    if member_count > MAX_MEMBERS:
        raise UnreadableUploadError("too_many_members", f"{MAX_MEMBERS:,}")
    if unpacked_bytes > MAX_UNPACKED_BYTES:
        raise UnreadableUploadError("unpacked_too_large", str(MAX_UNPACKED_BYTES // MB))


def check_stream_count(stream_count: int) -> None:
    """Raise UnreadableUploadError if `stream_count` exceeds MAX_STREAMS."""
    if stream_count > MAX_STREAMS:
        raise UnreadableUploadError("too_many_streams", f"{MAX_STREAMS:,}")


def check_compression_overhead(compressed_bytes: int, unpacked_bytes: int) -> None:
    """Raise UnreadableUploadError if `compressed_bytes` is far above `unpacked_bytes`: no compressor doubles a size."""
    if compressed_bytes > 2 * unpacked_bytes + MAX_OVERHEAD_BYTES:
        raise UnreadableUploadError("overhead_too_large", str(MAX_OVERHEAD_BYTES // MB))


def check_nested_size(nested_bytes: int, upload_bytes: int) -> None:
    """Raise UnreadableUploadError if `nested_bytes` of compressed data is too much for an upload of `upload_bytes`.

    Compressed data barely compresses again. The limit keeps processing time proportional to the upload's size.
    """
    check_archive_size(nested_bytes)
    if nested_bytes > max(MAX_NESTED_BYTES, 2 * upload_bytes):
        raise UnreadableUploadError("nested_archive_too_large", str(MAX_NESTED_BYTES // MB))


def check_archive_size(archive_bytes: int) -> None:
    """Raise UnreadableUploadError if `archive_bytes` exceeds MAX_ARCHIVE_BYTES."""
    if archive_bytes > MAX_ARCHIVE_BYTES:
        raise UnreadableUploadError("archive_too_large", str(MAX_ARCHIVE_BYTES // MB))
