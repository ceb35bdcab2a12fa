"""An upload over a limit is rejected in bounded memory, and large uploads within the limits are read."""

import tarfile
import tracemalloc
import zipfile

import pytest

from grader.intake import limits
from grader.intake.discovery import find_uploads
from grader.intake.limits import MB
from tests.support.archives import (
    CODE,
    LAYOUT,
    VALID_FILES,
    build_tar,
    build_tar_gz,
    build_zip,
    compress_gzip,
    read_single_upload,
    write_files,
)


def measure_peak_memory(function):
    """Return the result of `function()` and its peak allocation in bytes."""
    tracemalloc.start()
    try:
        return function(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def build_tar_header(name, size, member_type=tarfile.REGTYPE):
    member = tarfile.TarInfo(name)
    member.size, member.type = size, member_type
    return member.tobuf(tarfile.GNU_FORMAT)


def build_zip_with_declared_size(size):
    data = bytearray(build_zip(VALID_FILES))
    start = data.index(b"PK\1\2") + 24
    data[start : start + 4] = size.to_bytes(4, "little")
    return bytes(data)


COMPRESSED_ZEROS = compress_gzip(bytes(MB))  # gzip members can be concatenated, so a bomb is cheap to build
BOMBS = {
    "large member": (compress_gzip(build_tar_header("big", 600 * MB)) + COMPRESSED_ZEROS * 600, "500 MB"),
    "large zip member": (build_zip_with_declared_size(600 * MB), "500 MB"),
    "large header": (
        compress_gzip(build_tar_header("name", 400 * MB, tarfile.GNUTYPE_LONGNAME)) + COMPRESSED_ZEROS * 400,
        "damaged",
    ),
    "chain of headers": (compress_gzip(build_tar_header("x", 0, tarfile.XHDTYPE) * 5000), "damaged"),
    "negative size": (compress_gzip(build_tar_header("a", 0) + build_tar_header("b", -512) + bytes(1024)), "damaged"),
    "only zeros": (COMPRESSED_ZEROS * 600, "no files"),
    "many compressions": (compress_gzip(compress_gzip(compress_gzip(build_tar_gz(VALID_FILES)))), "more than 3 times"),
    "many archives": (build_zip({"a.zip": build_zip({"b.zip": build_zip(VALID_FILES)})}), "more than 2 archives"),
    "unbounded zip method": (build_zip(VALID_FILES, zipfile.ZIP_BZIP2), "deflate"),
    "large source": (build_tar_gz({"22b0001_L4/assignment.py": bytes(MB + 1)}), "1 MB"),
    "large helper": (
        build_tar_gz(VALID_FILES | {"22b0001_L4/helper.py": bytes(MB + 1)}),
        "helper.py is larger than 1 MB",
    ),
}


@pytest.mark.parametrize("bomb", BOMBS)
def test_archive_bomb_is_rejected_in_bounded_memory(tmp_path, bomb):
    data, expected_message = BOMBS[bomb]
    (upload, _), peak_bytes = measure_peak_memory(lambda: read_single_upload(tmp_path, data))
    assert expected_message in upload.unreadable
    assert peak_bytes < 10 * MB


def test_oversized_archive_is_rejected_without_reading(tmp_path):
    with (tmp_path / "22b0001_L4.tar.gz").open("wb") as file:
        file.truncate(limits.MAX_ARCHIVE_BYTES + 1)
    [(upload, _)], peak_bytes = measure_peak_memory(lambda: list(find_uploads([tmp_path], LAYOUT)))
    assert "400 MB" in upload.unreadable
    assert peak_bytes < MB


def test_member_limit_boundary(tmp_path):
    member = build_tar_header("22b0001_L4/env/lib/site-packages/module.py", 0)
    assert read_single_upload(tmp_path, compress_gzip(member * 19_999 + build_tar(VALID_FILES)))[1] == {
        "assignment.py": CODE
    }
    assert (
        "20,000" in read_single_upload(tmp_path, compress_gzip(member * 20_000 + build_tar(VALID_FILES)))[0].unreadable
    )


def test_member_limit_applies_to_zips_and_directories(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_MEMBERS", 10)
    many_files = VALID_FILES | {f"22b0001_L4/{number}.txt": b"" for number in range(10)}
    write_files(tmp_path, many_files | {"22b0002_L4.zip": build_zip(many_files)})
    assert ["more than 10 files" in upload.unreadable for upload, _ in find_uploads([tmp_path], LAYOUT)] == [True] * 2


def test_file_count_limit_prioritizes_python_files(tmp_path):
    notes = {f"22b0001_L4/{number}.txt": b"" for number in range(limits.MAX_TREE_FILES)}
    upload, files = read_single_upload(tmp_path, build_tar_gz(notes | VALID_FILES | {"22b0001_L4/z/helper.py": CODE}))
    assert {"assignment.py", "z/helper.py"} < set(files)
    assert (
        len(files) == limits.MAX_TREE_FILES and "left out: 22b0001_L4/998.txt, 22b0001_L4/999.txt." in upload.flags[0]
    )


@pytest.mark.parametrize("is_zipped", [False, True])
def test_only_one_archive_is_in_memory_at_a_time(tmp_path, is_zipped):
    archive = build_tar(VALID_FILES | {"22b0001_L4/model.pt": bytes(2 * MB)})
    entries = {f"Made Up_{number}_assignsubmission_file/22b0001_L4.tar.gz": archive for number in range(20)}
    write_files(tmp_path, {"download.zip": build_zip(entries, zipfile.ZIP_STORED)} if is_zipped else entries)
    count, peak_bytes = measure_peak_memory(lambda: sum(bool(files) for _, files in find_uploads([tmp_path], LAYOUT)))
    assert count == 20
    assert peak_bytes < 3.5 * len(archive)  # the archive, its files, and the files of the one before
