"""For any filename, tree or corruption, intake yields a valid upload or a reason for rejecting it."""

import bz2
import lzma
import re
import tempfile
from pathlib import Path

import msgspec
from hypothesis import given, settings
from hypothesis import strategies as st

from grader.errors import InputError
from grader.file_tree import compute_tree_digest
from grader.intake.discovery import find_uploads
from grader.labspec.dataset import read_dataset
from grader.models import IgnoredFile
from grader.roster.matching import identify_students
from grader.roster.reader import read_roster
from tests.support.archives import (
    CODE,
    LAYOUT,
    OTHER_CODE,
    VALID_FILES,
    build_tar,
    build_tar_gz,
    build_zip,
    compress_gzip,
    write_files,
)
from tests.support.moodle_importer import HEADER

deterministic = settings(derandomize=True, database=None, deadline=None, max_examples=150)

NAME_FRAGMENTS = [
    "22b0001",
    "_L4",
    ".tar",
    ".gz",
    ".zip",
    ".py",
    " (1)",
    "<",
    "ROLL_NUMBER",
    "A_7_assignsubmission_file",
    "_",
]
PATH_COMPONENTS = [
    "22b0001_L4",
    "assignment.py",
    "Assignment.py",
    "a.py",
    "..",
    ".",
    "",
    "pyvenv.cfg",
    "b.zip",
    "x" * 300,
    "C:",
]
letters = st.text(st.characters(codec="utf-8", exclude_characters="/\0"), max_size=3)
names = st.lists(st.sampled_from(NAME_FRAGMENTS) | letters, max_size=5).map("".join)
paths = st.lists(st.sampled_from(PATH_COMPONENTS) | names, min_size=1, max_size=4).map("/".join)
trees = st.dictionaries(paths, st.sampled_from([CODE, OTHER_CODE, b"", build_tar_gz(VALID_FILES)]), max_size=6)
VALID_ARCHIVES = [
    build_tar(VALID_FILES)[:2048],
    build_tar_gz(VALID_FILES),
    build_zip(VALID_FILES),
    bz2.compress(build_tar(VALID_FILES)),
    lzma.compress(build_tar(VALID_FILES), preset=0),
]
VALID_ARCHIVES += [
    build_zip({"A_7_assignsubmission_file/22b0001_L4.tar.gz": build_tar_gz(VALID_FILES)}),
    build_tar({"é" * 80 + "/a.py": CODE})[:3072],
]


@st.composite
def corrupt_bytes(draw, originals):
    data = bytearray(draw(st.sampled_from(originals)))
    for _ in range(draw(st.integers(1, 4))):
        start = draw(st.integers(0, len(data)))
        patch = draw(st.binary(max_size=4))
        data[start : start + draw(st.sampled_from([len(patch), len(patch), 0, 50, 10_000]))] = patch
    return bytes(data)


def assert_valid_results(name, data):
    """Assert that the file `name` with content `data` yields serialisable results with safe paths."""
    with tempfile.TemporaryDirectory() as directory:
        results = list(find_uploads([write_files(Path(directory), {name: data})], LAYOUT))
    assert results
    for result in results:
        if isinstance(result, IgnoredFile):
            assert result.reason
            assert msgspec.json.encode(result)
            continue
        upload, files = result
        assert msgspec.json.encode(identify_students([upload], []))
        assert upload.claimed_roll is None or re.fullmatch(r"\w[\w.-]*", upload.claimed_roll)
        if upload.unreadable:
            assert files == {}
            continue
        assert "assignment.py" in files
        assert upload.digest == compute_tree_digest(files)
        for path in files:
            assert not re.search(r"[\x00-\x1f\\]", path)
            assert all(part not in ("", ".", "..") and len(part.encode()) < 256 for part in path.split("/"))
            assert not any(other.startswith(f"{path}/") for other in files)


@deterministic
@given(names.filter(lambda name: name.strip(".")), st.sampled_from([*VALID_ARCHIVES, CODE]))
def test_arbitrary_filename_yields_valid_result(name, data):
    assert_valid_results(name, data)


@deterministic
@given(
    trees,
    st.sampled_from([build_tar_gz, build_zip]),
    st.sampled_from(["", "22b0001_L4/", "A_7_assignsubmission_file/"]),
)
def test_arbitrary_tree_yields_valid_result(tree, pack, prefix):
    assert_valid_results("22b0001_L4.tar.gz", pack({prefix + path: data for path, data in tree.items()}))


@deterministic
@given(trees)
def test_arbitrary_extra_files_yield_valid_result(tree):
    assert_valid_results(
        "22b0001_L4.tar.gz",
        build_tar_gz({f"22b0001_L4/{path}\udcff": data for path, data in tree.items()} | VALID_FILES),
    )


@deterministic
@given(corrupt_bytes(VALID_ARCHIVES), st.booleans())
def test_corrupted_archive_yields_valid_result(data, compress):
    assert_valid_results("22b0001_L4.tar.gz", compress_gzip(data) if compress else data)


WORKSHEET = ",".join(HEADER).encode() + b"\nParticipant 1,A,007,a@example.org,Draft,,10.00,Yes,-,-,\n"


@deterministic
@given(
    corrupt_bytes([WORKSHEET, b"Roll;Name\n007;A\n", b",a,b\n0,1.5,1\n1,2.5,0\n"]),
    st.sampled_from([read_roster, read_dataset]),
)
def test_corrupted_table_is_parsed_or_raises_input_error(data, read):
    try:
        outcome = read(data)
    except InputError as error:
        outcome = str(error)
    assert outcome
