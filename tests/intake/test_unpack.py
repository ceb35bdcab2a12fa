"""Extraction of one archive to an upload and its files."""

import bz2
import lzma
import tarfile
import zipfile

import pytest

from grader.file_tree import compute_tree_digest
from grader.intake import limits
from grader.models import Layout
from tests.support.archives import (
    CODE,
    OTHER_CODE,
    VALID_FILES,
    build_tar,
    build_tar_gz,
    build_zip,
    compress_gzip,
    read_single_upload,
)

ARCHIVE_NAME = "22b0001_L4.tar.gz"
INCIDENTAL_PATHS = [
    *("._22b0001_L4", "22b0001_L4/._assignment.py", "__MACOSX/22b0001_L4/assignment.py", "22b0001_L4/.DS_Store"),
    *("22b0001_L4/assignment.py~", "22b0001_L4/.git/config", "22b0001_L4/__pycache__/assignment.cpython-311.pyc"),
    *("22b0001_L4/.ipynb_checkpoints/assignment.py", "22b0001_L4/assignment.py:Zone.Identifier"),
    *("22b0001_L4/dataset.csv", "22b0001_L4/plot.png", "22b0001_L4/model.pt", "22b0001_L4/22b0001_L4.tar.gz"),
    *("22b0001_L4/env/pyvenv.cfg", "22b0001_L4/env/bin/tool.py", "22b0001_L4/x/site-packages/y/assignment.py"),
]

TOLERATED_CASES = {
    "as the handout says": (ARCHIVE_NAME, build_tar_gz({"22b0001_L4": {"type": tarfile.DIRTYPE}} | VALID_FILES)),
    "GNU format": (ARCHIVE_NAME, build_tar_gz(VALID_FILES, tar_format=tarfile.GNU_FORMAT)),
    "leading dot": (ARCHIVE_NAME, build_tar_gz({"./22b0001_L4/assignment.py": CODE})),
    "litter and bulk": (ARCHIVE_NAME, build_tar_gz(dict.fromkeys(INCIDENTAL_PATHS, OTHER_CODE) | VALID_FILES)),
    "a large extra file": (ARCHIVE_NAME, build_tar_gz({"22b0001_L4/train.csv": bytes(2**21)} | VALID_FILES)),
    "browser's copy": ("22b0001_L4 (1).tar.gz", build_tar_gz(VALID_FILES)),
    "Moodle's copy": ("22b0001_L4.tar (12).gz", build_tar_gz(VALID_FILES)),
    "copied file": (ARCHIVE_NAME, build_tar_gz({"22b0001_L4 (1)/assignment (2).py": CODE})),
    "plain tar": (ARCHIVE_NAME, build_tar(VALID_FILES)),
    "gzip twice": (ARCHIVE_NAME, compress_gzip(build_tar_gz(VALID_FILES))),
    "bytes after the end": (ARCHIVE_NAME, build_tar_gz(VALID_FILES) + b"\r\n"),
    "appended again": (ARCHIVE_NAME, build_tar_gz({"./22b0001_L4/assignment.py": OTHER_CODE} | VALID_FILES)),
}

RETAINED_ARTIFACTS = {
    "litter and bulk": dict.fromkeys(["dataset.csv", "plot.png", "model.pt", ARCHIVE_NAME], OTHER_CODE),
    "a large extra file": {"train.csv": bytes(2**21)},
}

LAYOUT_ERROR_CASES = {
    "zip": (
        "22b0001_L4.zip",
        build_zip(VALID_FILES),
        "The archive is named 22b0001_L4.zip. Expected 22b0001_L4.tar.gz.",
    ),
    "zip renamed": (ARCHIVE_NAME, build_zip(VALID_FILES), "format is zip, not tar in gzip"),
    "zip from Windows": (ARCHIVE_NAME, build_zip({"22b0001_L4\\assignment.py": CODE}), "format is zip"),
    "zip in gzip": (ARCHIVE_NAME, compress_gzip(build_zip(VALID_FILES)), "format is zip in gzip"),
    "bzip2": (ARCHIVE_NAME, bz2.compress(build_tar(VALID_FILES)), "format is tar in bzip2"),
    "xz without an ending": ("homework", lzma.compress(build_tar(VALID_FILES), preset=0), "format is tar in xz"),
    "tar": ("22b0001_L4.tar", build_tar(VALID_FILES), "named 22b0001_L4.tar."),
    "tgz": ("22b0001_L4.tgz", build_tar_gz(VALID_FILES), "named 22b0001_L4.tgz"),
    "archive in archive": (ARCHIVE_NAME, build_zip({ARCHIVE_NAME: build_tar_gz(VALID_FILES)}), "tar in gzip in zip"),
    "source renamed": (ARCHIVE_NAME, CODE, "format is Python source"),
    "source gzipped": (ARCHIVE_NAME, compress_gzip(CODE), "format is Python source in gzip"),
    "bare": ("22b0001_L4.py", CODE, "without an archive"),
    "no folder": (ARCHIVE_NAME, build_tar_gz({"assignment.py": CODE}), "assignment.py is in no folder"),
    "extra folder": (ARCHIVE_NAME, build_tar_gz({"22b0001_L4/22b0001_L4/assignment.py": CODE}), "2 folders deep"),
    "misnamed folder": (
        ARCHIVE_NAME,
        build_tar_gz({"lab/assignment.py": CODE}),
        "The folder is named lab. Expected 22b0001_L4.",
    ),
    "another's folder": (ARCHIVE_NAME, build_tar_gz({"22b0002_L4/assignment.py": CODE}), "folder is named 22b0002_L4"),
    "undecodable folder": (ARCHIVE_NAME, build_tar_gz({"l\udce4b\n/assignment.py": CODE}), "named l\ufffdb\ufffd"),
    "capital file": (
        ARCHIVE_NAME,
        build_tar_gz({"22b0001_L4/Assignment.py": CODE}),
        "Capitals and small letters matter",
    ),
    "hidden ending": (
        ARCHIVE_NAME,
        build_tar_gz({"22b0001_L4/assignment.py.txt": CODE}),
        "file is named assignment.py.txt",
    ),
    "lone other file": (
        ARCHIVE_NAME,
        build_tar_gz({"22b0001_L4/mine.py": CODE}),
        "The file is named mine.py. Expected assignment.py.",
    ),
    "capital roll": ("22B0001_L4.tar.gz", build_tar_gz({"22B0001_L4/assignment.py": CODE}), "Capitals"),
    "small suffix": ("22b0001_l4.tar.gz", build_tar_gz(VALID_FILES), "Capitals"),
    "no suffix": ("22b0001.tar.gz", build_tar_gz({"22b0001/assignment.py": CODE}), "Expected 22b0001_L4.tar.gz"),
    "placeholder": ("ROLL_NUMBER_L4.tar.gz", build_tar_gz(VALID_FILES), "Expected 22b0001_L4.tar.gz"),
    "brackets": (
        "<22b0001>_L4.tar.gz",
        build_tar_gz({"<22b0001>_L4/assignment.py": CODE}),
        "Expected 22b0001_L4.tar.gz",
    ),
}

PATH = "22b0001_L4/assignment.py"
ZIP_LINK = zipfile.ZipInfo(PATH)
ZIP_LINK.external_attr = 0o120777 << 16
UNREADABLE_CASES = {
    "empty file": (b"", "empty"),
    "empty archive": (build_tar_gz({}), "no files"),
    "text": (b"see my email", "neither an archive nor Python"),
    "RAR": (b"Rar!\x1a\x07\x00", "RAR"),
    "7z": (b"7z\xbc\xaf\x27\x1c", "7z"),
    "truncated": (build_tar_gz(VALID_FILES)[:-40], "cut short"),
    "truncated plain tar": (build_tar(VALID_FILES | {"22b0001_L4/helper.py": CODE})[:1024], "cut short"),
    "truncated zip": (build_zip(VALID_FILES)[:-30], "cut short"),
    "wrong checksum": (build_tar_gz(VALID_FILES)[:-8] + bytes(8), "damaged"),
    "report": (build_tar_gz({"22b0001_L4/report.pdf": b"%PDF"}), "only 22b0001_L4/report.pdf"),
    "two candidates": (
        build_tar_gz({"a/assignment.py": CODE, "b/assignment.py": OTHER_CODE}),
        "a/assignment.py, b/assignment.py",
    ),
    "two other names": (build_tar_gz({"a.py": CODE, "b.py": OTHER_CODE}), "not clear"),
    "symbolic link": (
        build_tar_gz({PATH: {"type": tarfile.SYMTYPE, "linkname": "b.py"}, "22b0001_L4/b.py": CODE}),
        "link",
    ),
    "hard link": (build_tar_gz({"b.py": CODE, PATH: {"type": tarfile.LNKTYPE, "linkname": "b.py"}}), "link"),
    "link in a zip": (build_zip({ZIP_LINK: b"b.py"}), "link"),
    "device": (build_tar_gz({PATH: {"type": tarfile.CHRTYPE}}), "device"),
    "absolute": (build_tar_gz({"/assignment.py": CODE}), "outside"),
    "parent": (build_tar_gz({"../assignment.py": CODE}), "outside"),
}


@pytest.mark.parametrize("case", TOLERATED_CASES)
def test_tolerated_variation_has_no_layout_error(tmp_path, case):
    name, data = TOLERATED_CASES[case]
    upload, files = read_single_upload(tmp_path, data, name)
    assert (upload.claimed_roll, upload.faults, upload.unreadable) == ("22b0001", (), None)
    assert files == {"assignment.py": CODE} | RETAINED_ARTIFACTS.get(case, {})
    assert (upload.digest, upload.content_hash) == (
        compute_tree_digest(files),
        compute_tree_digest({"assignment.py": CODE}),
    )
    assert upload.modified == 1_700_000_000
    assert bool(upload.flags) == (case in ("plain tar", "gzip twice"))


@pytest.mark.parametrize("case", LAYOUT_ERROR_CASES)
def test_incorrect_layout_is_reported_and_code_is_located(tmp_path, case):
    name, data, expected_message = LAYOUT_ERROR_CASES[case]
    upload, files = read_single_upload(tmp_path, data, name)
    assert expected_message in " ".join(upload.faults)
    assert (upload.claimed_roll, files) == ("22b0001", {"assignment.py": CODE})


@pytest.mark.parametrize("case", UNREADABLE_CASES)
def test_unreadable_upload_has_reason_and_claimed_roll(tmp_path, case):
    data, expected_message = UNREADABLE_CASES[case]
    upload, files = read_single_upload(tmp_path, data)
    assert expected_message in upload.unreadable
    assert (upload.claimed_roll, upload.digest, files) == ("22b0001", "", {})


@pytest.mark.parametrize("stem", ["ROLL_NUMBER_L4", "<ROLL_NUMBER>_L4", "roll_number_L4", "participant-7_L4", "lab4"])
def test_name_without_roll_has_no_claimed_roll(tmp_path, stem):
    upload, _ = read_single_upload(tmp_path, build_tar_gz({f"{stem}/assignment.py": CODE}), f"{stem}.tar.gz")
    assert upload.claimed_roll is None
    assert "Expected <your roll number>_L4.tar.gz" in upload.faults[0]


@pytest.mark.parametrize("roll", ["007", "22e5", "s01", "cs-21.b_7"])
def test_roll_is_preserved_as_text(tmp_path, roll):
    upload, _ = read_single_upload(tmp_path, build_tar_gz({f"{roll}_L4/assignment.py": CODE}), f"{roll}_L4.tar.gz")
    assert (upload.claimed_roll, upload.faults) == (roll, ())


def test_conflicting_archive_and_directory_rolls_are_flagged(tmp_path):
    upload, _ = read_single_upload(tmp_path, build_tar_gz({"22b0002_L4/assignment.py": CODE}))
    assert "different roll numbers" in upload.flags[0]


@pytest.mark.parametrize("name", ["assignment.ipynb", "Untitled3.ipynb"])
def test_notebook_replaces_module_with_layout_error(tmp_path, name):
    upload, files = read_single_upload(tmp_path, build_tar_gz({f"22b0001_L4/{name}": b"{}"}))
    assert (files, upload.content_hash) == ({"assignment.ipynb": b"{}"}, upload.digest)
    assert upload.faults == (f"The file is named {name}. Expected assignment.py.",)


def test_additional_files_are_extracted_unchanged(tmp_path):
    student_files = {
        "assignment.py": b"\xef\xbb\xbfx = 1\r\n",
        "pkg/util.py": b"# coding: latin-1\n# \xe9\n",
        "a.json": b"{}",
    }
    upload, files = read_single_upload(
        tmp_path, build_tar_gz({f"22b0001_L4/{path}": data for path, data in student_files.items()})
    )
    assert (files, upload.faults, upload.flags) == (student_files, (), ())


def test_old_version_in_subdirectory_is_flagged_without_layout_error(tmp_path):
    upload, files = read_single_upload(
        tmp_path, build_tar_gz({"22b0001_L4/old/assignment.py": OTHER_CODE} | VALID_FILES)
    )
    assert (files["assignment.py"], upload.faults) == (CODE, ())
    assert "different versions" in upload.flags[0]


def test_unsafe_extra_paths_are_omitted(tmp_path):
    extras = ["../up.py", "assignment.py/x.py", "x" * 300 + ".py", "d/" * 40 + "deep.py"]
    upload, files = read_single_upload(
        tmp_path, build_tar_gz({f"22b0001_L4/{path}": OTHER_CODE for path in extras} | VALID_FILES)
    )
    assert (files, upload.faults) == ({"assignment.py": CODE}, ())


def test_custom_layout_sets_suffix_and_filename(tmp_path):
    upload, files = read_single_upload(
        tmp_path, build_tar_gz({"007_A1/metric.py": CODE}), "007_A1.tar.gz", Layout("A1", ("metric.py",))
    )
    assert (upload.claimed_roll, upload.faults, files) == ("007", (), {"metric.py": CODE})


def test_digest_separates_paths_from_contents_and_ignores_order():
    assert compute_tree_digest({"a": b"1", "b": b"2"}) == compute_tree_digest({"b": b"2", "a": b"1"})
    assert (
        len(
            {
                compute_tree_digest({"a": b"bc"}),
                compute_tree_digest({"ab": b"c"}),
                compute_tree_digest({"a": b"b", "c": b""}),
            }
        )
        == 3
    )


MULTI_FILE_LAYOUT = Layout("L4", ("q1/utils.py", "q1/main.py", "q2/utils.py", "q2/plot.png"))
TREE = {"q1/utils.py": CODE, "q1/main.py": CODE + b"#", "q2/utils.py": OTHER_CODE, "q2/plot.png": b"png"}


@pytest.mark.parametrize(
    ("moves", "missing_path", "expected_error"),
    [
        ({}, "", ""),
        ({"q1/utils.py": None}, "q1/utils.py", "q1/utils.py is missing."),
        ({"q1/main.py": "main.py"}, "", "22b0001_L4/main.py is misplaced. Expected 22b0001_L4/q1/main.py."),
        ({"q2/utils.py": "Q2/Utils.py"}, "", "22b0001_L4/Q2/Utils.py is misplaced. Expected 22b0001_L4/q2/utils.py."),
        ({"q2/utils.py": "src/q2/utils.py"}, "", "is misplaced"),
        ({"q2/plot.png": "q2/plot.PNG"}, "", "Capitals"),
        ({path: f"lab/{path}" for path in TREE}, "", "3 folders deep"),
    ],
)
def test_each_required_file_is_located_or_reported_missing(tmp_path, moves, missing_path, expected_error):
    members = {f"22b0001_L4/{moves.get(path, path)}": data for path, data in TREE.items() if moves.get(path, path)}
    upload, files = read_single_upload(tmp_path, build_tar_gz(members), layout=MULTI_FILE_LAYOUT)
    assert files == {path: data for path, data in TREE.items() if path != missing_path}
    assert (len(upload.faults), upload.flags) == (bool(expected_error), ()) and expected_error in "".join(upload.faults)


def test_ambiguous_file_matches_no_required_path(tmp_path):
    members = {"22b0001_L4/utils.py": CODE, "22b0001_L4/q1/main.py": CODE}
    assert set(read_single_upload(tmp_path, build_tar_gz(members), layout=MULTI_FILE_LAYOUT)[1]) == {
        "utils.py",
        "q1/main.py",
    }


def test_files_outside_root_are_retained_and_omissions_are_flagged(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_FILE_BYTES", 100)
    upload, files = read_single_upload(
        tmp_path, build_tar_gz(VALID_FILES | {"report.pdf": b"%PDF", "22b0001_L4/huge.pt": bytes(101)})
    )
    assert files == {"assignment.py": CODE, "_elsewhere/report.pdf": b"%PDF"}
    assert upload.flags[0].endswith("left out: 22b0001_L4/huge.pt.")
