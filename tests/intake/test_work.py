"""A small upload cannot consume much CPU time, and the output of real compressors is still read."""

import bz2
import io
import lzma
import random
import shutil
import struct
import subprocess
import tarfile
import zipfile
import zlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from grader.file_tree import get_subtree
from grader.intake import limits
from grader.intake.decompress import open_decompressed
from grader.intake.limits import MB
from tests.intake.test_limits import build_tar_header
from tests.support.archives import (
    CODE,
    VALID_FILES,
    build_tar,
    build_tar_gz,
    build_zip,
    compress_gzip,
    read_single_upload,
    write_files,
)

COMPRESSORS = {"gzip": compress_gzip, "bzip2": bz2.compress, "xz": lambda data: lzma.compress(data, preset=0)}
GZIP_HEADER = compress_gzip(b"")[:10]
EMPTY_BLOCK = b"\0\0\0\xff\xff"  # of deflate


def deflate_with_empty_blocks(data, size):
    return EMPTY_BLOCK * (size // len(EMPTY_BLOCK)) + zlib.compress(data, wbits=-15)


def build_padded_gzip(data, size):
    return GZIP_HEADER + deflate_with_empty_blocks(data, size) + compress_gzip(data)[-8:]


def build_padded_zip(size):
    data = bytearray(build_zip({"22b0001_L4/assignment.py": deflate_with_empty_blocks(CODE, size)}, zipfile.ZIP_STORED))
    directory = data.rindex(b"PK\1\2")
    struct.pack_into("<H", data, directory + 10, zipfile.ZIP_DEFLATED)
    struct.pack_into("<I", data, directory + 16, zlib.crc32(CODE))
    struct.pack_into("<I", data, directory + 24, len(CODE))
    return bytes(data)


def build_overlapping_zip():
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("22b0001_L4/assignment.py", CODE * 1000)
        archive.filelist *= 100
    return buffer.getvalue()


def build_pax_archive(content, count=1, header_type=tarfile.XHDTYPE):
    """Return a valid tar.gz that begins with `count` members whose extended header is `content`."""
    member = (
        build_tar_header("x", len(content), header_type)
        + content
        + bytes(-len(content) % 512)
        + build_tar_header("22b0001_L4/a.txt", 0)
    )
    return compress_gzip(member * count + build_tar(VALID_FILES))


def build_sparse_archive(number_count):
    """Return a valid tar.gz that begins with a sparse file whose map has `number_count` numbers."""
    version = b"22 GNU.sparse.major=1\n22 GNU.sparse.minor=0\n"
    lines = b"%d\n" % (number_count // 2) + b"1\n" * number_count
    lines += bytes(-len(lines) % 512)
    member = (
        build_tar_header("x", len(version), tarfile.XHDTYPE)
        + version.ljust(512, b"\0")
        + build_tar_header("a", len(lines))
        + lines
    )
    return compress_gzip(member + build_tar(VALID_FILES))


EXCESS_STREAM_COUNT = limits.MAX_STREAMS + 1
CPU_EXHAUSTING_ARCHIVES = {
    "empty gzip members": (
        lambda: compress_gzip(b"") * EXCESS_STREAM_COUNT + build_tar_gz(VALID_FILES),
        "10,000 pieces",
    ),
    "empty bzip2 streams": (lambda: bz2.compress(b"x") + bz2.compress(b"") * EXCESS_STREAM_COUNT, "10,000 pieces"),
    "empty xz streams": (
        lambda: lzma.compress(b"") * EXCESS_STREAM_COUNT + lzma.compress(build_tar(VALID_FILES)),
        "10,000 pieces",
    ),
    "members of one byte": (
        lambda: compress_gzip(build_tar_header("a", MB)) + compress_gzip(b"x") * EXCESS_STREAM_COUNT,
        "10,000 pieces",
    ),
    "empty members at the end": (
        lambda: build_tar_gz(VALID_FILES) + compress_gzip(b"") * EXCESS_STREAM_COUNT,
        "10,000 pieces",
    ),
    "nested empty members": (lambda: compress_gzip(compress_gzip(b"") * 50_000) * 90, "twice its own size"),
    "twice nested empty members": (
        lambda: compress_gzip(compress_gzip(compress_gzip(b"") * 50_000) * 90),
        "twice its own size",
    ),
    "empty members in a zip": (lambda: build_zip({"a.tar.gz": compress_gzip(b"") * 300_000}), "twice its own size"),
    "empty members in a tar": (lambda: build_tar_gz({"a.tar.gz": compress_gzip(b"") * 300_000}), "twice its own size"),
    "empty blocks": (lambda: build_padded_gzip(build_tar(VALID_FILES), 2 * MB), "unpacks to nothing"),
    "nested empty blocks": (
        lambda: compress_gzip(build_padded_gzip(build_tar(VALID_FILES), 2 * MB)),
        "unpacks to nothing",
    ),
    "empty blocks in a zip": (lambda: build_padded_zip(2 * MB), "unpacks to nothing"),
    "a zip of empty blocks in gzip": (lambda: compress_gzip(build_padded_zip(6 * MB)), "twice its own size"),
    "zeros between members": (
        lambda: compress_gzip(b"") + bytes(2 * MB) + build_tar_gz(VALID_FILES),
        "unpacks to nothing",
    ),
    "an endless name": (lambda: b"\x1f\x8b\x08\x08" + bytes(6) + b"a" * 2 * MB, "unpacks to nothing"),
    "overlapping zip members": (build_overlapping_zip, "damaged"),
    "a tar header of digits": (lambda: build_pax_archive(b"16000 a=" + b"1" * 15_991 + b"\n"), "damaged"),
    "overlapping tar records": (lambda: build_pax_archive(b"2 " * 8000 + b"="), "damaged"),
    "many tar records": (lambda: build_pax_archive(b"6 a=b\n" * 2500, 130), "damaged"),
    "a long map of a sparse file": (lambda: build_sparse_archive(400_000), "damaged"),
    "many maps of sparse files": (
        lambda: build_pax_archive(b"8023 GNU.sparse.map=1" + b",1" * 3999 + b"111\n", 90),
        "damaged",
    ),
    "many global tar records": (lambda: build_pax_archive(b"6 a=b\n", 33, tarfile.XGLTYPE), "damaged"),
    "many long tar headers": (lambda: build_pax_archive(b"16000 a=" + b"x" * 15_991 + b"\n", 1100), "damaged"),
}


@pytest.mark.parametrize("name", CPU_EXHAUSTING_ARCHIVES)
def test_cpu_exhausting_archive_is_rejected(tmp_path, name):
    archive_factory, expected_message = CPU_EXHAUSTING_ARCHIVES[name]
    assert expected_message in read_single_upload(tmp_path, archive_factory())[0].unreadable


LARGE_FILES = VALID_FILES | {"22b0001_L4/model.pt": random.Random(0).randbytes(5 * MB)}
UNUSUAL_VALID_ARCHIVES = {
    "a few empty blocks": lambda: build_padded_gzip(build_tar(VALID_FILES), 1000),
    "a few empty blocks in a zip": lambda: build_padded_zip(1000),
    "as many pieces as the limit": lambda: compress_gzip(b"") * (limits.MAX_STREAMS - 1) + build_tar_gz(VALID_FILES),
    "zeros at the end": lambda: build_tar_gz(VALID_FILES) + bytes(2 * MB),
    "large, and compressed twice": lambda: compress_gzip(build_tar_gz(LARGE_FILES)),
    "large, and in a zip": lambda: build_zip({"22b0001_L4.tar.gz": build_tar_gz(LARGE_FILES)}),
    "a plain tar that shrinks in a zip": lambda: build_zip(
        {"a.tar": build_tar(VALID_FILES | {"22b0001_L4/a.pt": bytes(9 * MB)})}
    ),
    "a sparse file": lambda: build_sparse_archive(4),
    "a sparse file of an older kind": lambda: build_pax_archive(b"22 GNU.sparse.map=1,1\n"),
    "git's global header": lambda: build_pax_archive(b"52 comment=" + b"1" * 40 + b"\n", 1, tarfile.XGLTYPE),
}


@pytest.mark.parametrize("name", UNUSUAL_VALID_ARCHIVES)
def test_unusual_valid_archive_is_read(tmp_path, name):
    assert read_single_upload(tmp_path, UNUSUAL_VALID_ARCHIVES[name]())[1]["assignment.py"] == CODE


@pytest.mark.parametrize("command", ["gzip", "pigz --independent", "bgzip", "bzip2", "pbzip2 -b1", "xz -0 -T2"])
def test_real_compressor_output_is_read(tmp_path, command):
    if not shutil.which(command.split()[0]):
        pytest.skip(f"{command.split()[0]} is not installed")
    archive_bytes = subprocess.run(
        [*command.split(), "-c"], input=build_tar(LARGE_FILES), capture_output=True, check=True
    ).stdout
    assert read_single_upload(tmp_path, archive_bytes)[1] == get_subtree(LARGE_FILES, "22b0001_L4")


@pytest.mark.parametrize("options", ["--format=gnu", "--format=posix", "--format=posix --sparse-version=0.1"])
def test_real_tar_output_is_read(tmp_path, options):
    write_files(tmp_path, VALID_FILES | {f"22b0001_L4/{'long' * 50}.txt": b""})
    with (tmp_path / "22b0001_L4/holes.pt").open("wb") as file:
        for _ in range(50):
            file.seek(MB, io.SEEK_CUR)
            file.write(b"x")
    command = ["tar", "--sparse", *options.split(), "-czf", "-", "22b0001_L4"]
    archive_bytes = subprocess.run(command, cwd=tmp_path, capture_output=True, check=True).stdout
    assert read_single_upload(tmp_path, archive_bytes)[1]["assignment.py"] == CODE


def test_stream_limit_allows_largest_bgzip_upload():
    assert limits.MAX_UNPACKED_BYTES / 0xFF00 < limits.MAX_STREAMS


@pytest.mark.parametrize("format_name", COMPRESSORS)
@given(
    pieces=st.lists(st.tuples(st.binary(max_size=20), st.sampled_from([1, 1024, 16384])), min_size=1, max_size=3),
    reads=st.lists(st.tuples(st.integers(0, 300_000), st.integers(0, 200_000)), max_size=3),
)
def test_concatenated_streams_support_random_access(format_name, pieces, reads):
    parts = [text * repeat_count for text, repeat_count in pieces]
    expected = b"".join(parts)
    file = open_decompressed(format_name, bytes(4).join(map(COMPRESSORS[format_name], parts)))
    for offset, size in [*reads, (0, len(expected) + 1)]:
        file.seek(offset)
        assert file.read(size) == expected[offset : offset + size]
