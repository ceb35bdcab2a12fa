"""Lists archives in memory, within the limits. The format is detected from the content, never the filename."""

import calendar
import io
import re
import stat
import tarfile
import zipfile
from collections.abc import Callable
from functools import partial
from typing import IO, Any, cast

from msgspec import Struct

from grader.intake import decompress, limits
from grader.intake.entries import FileEntry, build_archive_entry, wrap_read_errors
from grader.intake.filenames import ARCHIVE_EXTENSIONS, DOCUMENT_EXTENSIONS, has_extension
from grader.intake.limits import UnreadableUploadError

_BLOCK_BYTES = tarfile.BLOCKSIZE
_SIGNATURE_PATTERN = re.compile(
    rb"(?P<tar>.{257}ustar[\0 ])|(?P<gzip>\x1f\x8b)|(?P<bzip2>BZh[1-9]1AY)|(?P<xz>\xfd7zXZ)"
    rb"|(?P<zip>PK(?:\x03\x04|\x05\x06))|(?P<RAR>Rar!)|(?P<sevenzip>7z\xbc\xaf)|(?P<Zstandard>\x28\xb5\x2f\xfd)",
    re.DOTALL,
)
_TYPE_FLAG_SLICE = slice(156, 157)  # of a tar header
_PAX_TYPES = tarfile.XHDTYPE, tarfile.XGLTYPE, tarfile.SOLARIS_XHDTYPE
_EXTENSION_TYPES = *_PAX_TYPES, tarfile.GNUTYPE_LONGNAME, tarfile.GNUTYPE_LONGLINK  # their content is read next
_PAX_RECORD_PATTERN = re.compile(rb"(\d+) [^=]+=")
_LONG_NUMBER_PATTERN = re.compile(rb"(?<!\d)\d{64}")  # before Python 3.11.10, tarfile takes quadratic time over digits
_PYTHON_SOURCE_PATTERN = re.compile(rb"^(?:import \w|from \S+ import |def \w+\(|class \w+[(:])", re.MULTILINE)


class Archive(Struct, frozen=True):
    """The formats and the file entries of an opened archive."""

    formats: tuple[str, ...]  # outermost first, such as ("gzip", "tar")
    entries: list[FileEntry]  # in archive order, which is the fastest to read


def detect_format(header: bytes) -> str:
    """Return the name of the format whose signature `header` has, or "" if there is none."""
    match = _SIGNATURE_PATTERN.match(header)
    return (match.lastgroup or "").replace("sevenzip", "7z") if match else ""


def is_archive(entry: FileEntry) -> bool:
    """Return True if `entry` has the extension or the signature of an archive, and is not a document.

    It may read the first block of `entry`. A read error or a non-regular entry gives False.
    """
    if not entry.is_regular or has_extension(entry.name, DOCUMENT_EXTENSIONS):
        return False
    try:
        return has_extension(entry.name, ARCHIVE_EXTENSIONS) or bool(detect_format(entry.read(_BLOCK_BYTES)))
    except UnreadableUploadError:
        return False


def open_archive(entry: FileEntry, source_name: str, upload_size: int) -> Archive:
    """List `entry`, which is an upload of `upload_size` bytes or an archive nested in one.

    Python source that was only renamed or compressed is listed as one file, `source_name`.
    """
    check_compressed_size = partial(limits.check_nested_size, upload_bytes=upload_size)
    limits.check_archive_size(entry.size)
    if entry.size > upload_size and detect_format(entry.read(_BLOCK_BYTES)) in decompress.FORMATS:
        check_compressed_size(entry.size)
    stream: IO[bytes] = io.BytesIO(entry.read())
    formats: list[str] = []
    with wrap_read_errors():
        while True:
            header = stream.read(_BLOCK_BYTES)
            stream.seek(0)
            format_name = detect_format(header)
            if format_name not in decompress.FORMATS:
                break
            if len(formats) == limits.MAX_COMPRESSION_LAYERS:
                raise UnreadableUploadError("too_many_compression_layers", str(limits.MAX_COMPRESSION_LAYERS))
            formats.append(format_name)
            stream = decompress.open_decompressed(
                format_name, _read_into_memory(stream, check_compressed_size).getvalue()
            )
        if not header:
            raise UnreadableUploadError("empty_file")
        if format_name == "zip":
            return Archive(
                (*formats, format_name),
                _list_student_zip(_read_into_memory(stream, limits.check_archive_size), upload_size),
            )
        if format_name not in ("", "tar"):
            raise UnreadableUploadError("unsupported_archive", format_name)
        if b"\0" in header:  # as in every tar header, also those of the oldest format, which has no signature
            return Archive((*formats, "tar"), _list_tar_entries(stream))
        text = stream.read(limits.MAX_SOURCE_BYTES + 1)
    if not _PYTHON_SOURCE_PATTERN.search(text):
        raise UnreadableUploadError("unknown_format")
    return Archive(
        (*formats, "Python source"), [FileEntry((source_name,), len(text), 0, lambda max_bytes: text[:max_bytes])]
    )


def list_zip_entries(file: IO[bytes], max_members: int, upload_size: int | None = None) -> list[FileEntry]:
    """List the files of the zip `file`, readable while it is open. `upload_size` bounds their compressed size.

    Raises UnreadableUploadError if the zip is damaged, has more than `max_members` members or exceeds a size limit.
    """
    with wrap_read_errors():
        archive = zipfile.ZipFile(cast(IO[bytes], _LimitedZipReader(file, max_members)))
        # Members that overlap would have the same bytes unpacked once for each.
        if sum(member.compress_size for member in archive.infolist()) > file.seek(0, io.SEEK_END):
            raise zipfile.BadZipFile("overlapping members")
        if upload_size is not None:
            deflated = [member for member in archive.infolist() if member.compress_type != zipfile.ZIP_STORED]
            limits.check_nested_size(sum(member.compress_size for member in deflated), upload_size)
        return [
            build_archive_entry(
                member.filename,
                member.file_size,
                _get_zip_timestamp(member),
                partial(_read_zip_member, archive, member),
                stat.S_IFMT(member.external_attr >> 16) in (0, stat.S_IFREG),
            )
            for member in archive.infolist()
            if not member.filename.endswith(("/", "\\"))
        ]


def _read_into_memory(stream: IO[bytes], check_size: Callable[[int], None]) -> io.BytesIO:
    """Return the content of `stream`. `check_size` gets the byte count so far, and may raise.

    A BytesIO is returned as it is, without a copy or a call to `check_size`.
    """
    if isinstance(stream, io.BytesIO):
        return stream
    copy = io.BytesIO()
    while chunk := stream.read(limits.MB):
        copy.write(chunk)
        check_size(copy.tell())
    copy.seek(0)
    return copy


def _list_student_zip(file: IO[bytes], upload_size: int) -> list[FileEntry]:
    """List the zip `file`, applying the limits for one upload."""
    entries = list_zip_entries(file, limits.MAX_MEMBERS, upload_size)
    limits.check_totals(len(entries), sum(entry.size for entry in entries))
    return entries


def _get_zip_timestamp(member: zipfile.ZipInfo) -> float:
    """Return the modification time of `member` as Unix time, interpreted as UTC, or 0 if its month is invalid."""
    return calendar.timegm(member.date_time) if 1 <= member.date_time[1] <= 12 else 0


def _read_zip_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo, max_bytes: int) -> bytes:
    """Return up to `max_bytes` of `member`. Raises UnreadableUploadError if it is encrypted or unsafe to inflate."""
    if member.flag_bits & 1:
        raise UnreadableUploadError("encrypted_zip")
    # zipfile inflates the other methods with no bound, whatever size the member declares.
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise UnreadableUploadError("unsupported_zip_method")
    limits.check_compression_overhead(member.compress_size, member.file_size)
    with archive.open(member) as file:
        return file.read(max_bytes)


def _list_tar_entries(stream: IO[bytes]) -> list[FileEntry]:
    """List the files of the tar `stream`, and verify that it is complete."""
    reader = _LimitedTarReader(stream)
    entries = []
    with tarfile.TarFile(fileobj=cast(IO[bytes], reader), encoding="utf-8") as archive:
        for member_count, member in enumerate(archive, 1):
            limits.check_totals(member_count, member.offset_data + member.size)
            member.pax_headers = {}  # tarfile keeps every member
            if not member.isdir():
                read_prefix = partial(_read_at, stream, member.offset_data)
                is_regular = member.isreg() and not member.issparse() and member.size >= 0
                entries.append(build_archive_entry(member.name, member.size, member.mtime, read_prefix, is_regular))
    # tarfile treats a damaged or missing header as the end of the archive.
    if reader.last_read != bytes(_BLOCK_BYTES):
        raise tarfile.ReadError("no end-of-archive block")
    stream.read(limits.MB)  # past the padding, to the checksum
    return entries


def _read_at(stream: IO[bytes], offset: int, max_bytes: int) -> bytes:
    stream.seek(offset)
    return stream.read(max_bytes)


def _count_pax_records(header: bytes) -> int:
    """Count the `<length> <key>=<value>` records in `header`. Raises ReadError on overlaps, which tarfile accepts."""
    count = offset = 0
    while record := _PAX_RECORD_PATTERN.match(header, offset):
        offset += int(record[1])
        if offset < record.end():
            raise tarfile.ReadError("overlapping records")
        count += 1
    return count


class _FileProxy:
    """Wraps a file so that subclasses can validate what zipfile or tarfile reads from it."""

    def __init__(self, file: IO[bytes]) -> None:
        self.file = file

    def __getattr__(self, name: str) -> Any:
        return getattr(self.file, name)


class _LimitedZipReader(_FileProxy):
    """Enforces `max_members` when zipfile reads the central directory, before it allocates a record per member."""

    def __init__(self, file: IO[bytes], max_members: int) -> None:
        super().__init__(file)
        self.max_members = max_members

    def read(self, size: int = -1) -> bytes:
        """Read `size` bytes, capped at MAX_ARCHIVE_BYTES unless negative.

        Raises UnreadableUploadError if they are a central directory with more than `max_members` records.
        """
        data = self.file.read(min(size, limits.MAX_ARCHIVE_BYTES))
        if data.startswith(b"PK\1\2") and data.count(b"PK\1\2") > self.max_members:
            raise UnreadableUploadError("too_many_members", f"{self.max_members:,}")
        return data


class _LimitedTarReader(_FileProxy):
    """Limits tarfile to small headers and forward seeks, since a negative member size would cause an infinite loop."""

    last_read = b""
    previous_header_type = b""  # the type of the header that was just read
    remaining_header_bytes = 8 * _BLOCK_BYTES * limits.MAX_MEMBERS  # for all headers together
    pax_bytes = 0
    record_count = 0
    global_record_count = 0

    def read(self, size: int) -> bytes:
        """Read `size` header bytes, and add them to the totals. Raises ReadError if a header limit is exceeded."""
        self.remaining_header_bytes -= size
        if not 0 <= size <= limits.MAX_TAR_HEADER_BYTES or self.remaining_header_bytes < 0:
            raise tarfile.ReadError("oversized headers")
        self.last_read = self.file.read(size)
        if self.previous_header_type in _PAX_TYPES:
            self._count_pax_header(self.last_read.rstrip(b"\0"))
        else:
            self.record_count += self.last_read.count(
                b"\n"
            )  # a sparse file's map may follow its header, a number to a line
        if (
            self.pax_bytes > limits.MAX_TOTAL_TAR_HEADER_BYTES
            or self.record_count > limits.MAX_TAR_RECORDS
            or self.global_record_count > limits.MAX_TAR_GLOBAL_RECORDS
        ):
            raise tarfile.ReadError("oversized extended headers")
        self.previous_header_type = (
            b"" if self.previous_header_type in _EXTENSION_TYPES else self.last_read[_TYPE_FLAG_SLICE]
        )
        return self.last_read

    def _count_pax_header(self, header: bytes) -> None:
        """Add the bytes and records of `header` to the totals. Raises ReadError for a long number or an overlap."""
        if _LONG_NUMBER_PATTERN.search(header):
            raise tarfile.ReadError("oversized number")
        record_count = _count_pax_records(header) + header.count(b",")  # a sparse map may be here, comma-separated
        self.pax_bytes += len(header)
        self.record_count += record_count
        if self.previous_header_type == tarfile.XGLTYPE:
            self.global_record_count += record_count

    def seek(self, offset: int) -> int:
        """Seek to `offset`. Raises ReadError if it is backward, or UnreadableUploadError past MAX_UNPACKED_BYTES."""
        if offset < self.file.tell():
            raise tarfile.ReadError("negative size")
        limits.check_totals(0, offset)
        return self.file.seek(offset)
