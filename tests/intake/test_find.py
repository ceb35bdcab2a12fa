"""Discovery of uploads under the input paths."""

import pytest

from grader.errors import InputError
from grader.intake.discovery import find_uploads
from grader.models import IgnoredFile
from tests.support.archives import CODE, LAYOUT, OTHER_CODE, VALID_FILES, build_tar_gz, build_zip, write_files

ARCHIVE_NAME = "22b0001_L4.tar.gz"
PARTICIPANT_PREFIX = "Zoë Made Up_4711_assignsubmission_file"


def discover_uploads(*paths, excluded_paths=()):
    """Return the uploads under `paths`, and the reason for each ignored file by its name."""
    results = list(find_uploads(paths, LAYOUT, excluded_paths))
    ignored = {
        result.source_path.rpartition("/")[2]: result.reason for result in results if isinstance(result, IgnoredFile)
    }
    return [result for result in results if not isinstance(result, IgnoredFile)], ignored


def build_archives(*rolls):
    return {f"{roll}_L4.tar.gz": build_tar_gz({f"{roll}_L4/assignment.py": CODE}) for roll in rolls}


@pytest.fixture(params=["zipped", "unpacked", "each file by name"])
def read_download(request, tmp_path):
    """Return a function that writes a Moodle download in the parametrised form, and discovers its uploads."""

    def write_and_discover(entries):
        if request.param == "zipped":
            return discover_uploads(write_files(tmp_path, {"download.zip": build_zip(entries)}) / "download.zip")
        write_files(tmp_path, entries)
        return (
            discover_uploads(tmp_path)
            if request.param == "unpacked"
            else discover_uploads(*(tmp_path / name for name in entries))
        )

    return write_and_discover


def test_missing_path_raises_before_reading(tmp_path):
    with pytest.raises(InputError, match="nowhere does not exist"):
        find_uploads([write_files(tmp_path, build_archives("007")), tmp_path / "nowhere"], LAYOUT)


def test_every_file_is_an_upload_or_reported_as_ignored(tmp_path):
    extras = {"notes.txt": b"", ".DS_Store": b"", "marks.xlsx": build_zip({"a": b""}), "22b0003_L4.pdf": b"%PDF"}
    write_files(
        tmp_path,
        build_archives("22b0001") | extras | {"late/22b0002_L4/assignment.py": CODE, "out/x.zip": b"", "r.csv": b""},
    )
    uploads, ignored = discover_uploads(tmp_path, excluded_paths=[tmp_path / "out", tmp_path / "r.csv"])
    assert [(upload.claimed_roll, bool(files)) for upload, files in uploads] == [
        ("22b0001", True),
        ("22b0003", False),
        ("22b0002", True),
    ]
    assert set(ignored) == {"notes.txt", ".DS_Store", "marks.xlsx"}


def test_duplicate_paths_yield_one_upload(tmp_path):
    write_files(tmp_path, build_archives("22b0001"))
    assert len(discover_uploads(tmp_path, tmp_path / ARCHIVE_NAME, tmp_path / ".." / tmp_path.name)[0]) == 1


def test_correctly_named_directory_has_no_layout_error(tmp_path):
    write_files(
        tmp_path,
        VALID_FILES | {"22b0001_L4/util.py": OTHER_CODE, "22b0001_L4/.venv/x.py": b"", "22b0001_L4/dataset.csv": b""},
    )
    [(upload, files)], _ = discover_uploads(tmp_path / "22b0001_L4")
    assert (upload.claimed_roll, upload.faults, files) == (
        "22b0001",
        (),
        {"assignment.py": CODE, "util.py": OTHER_CODE, "dataset.csv": b""},
    )


def test_misnamed_directory_has_layout_error(tmp_path):
    [(upload, _)], _ = discover_uploads(write_files(tmp_path / "mine", {"assignment.py": CODE}))
    assert upload.faults == ("The folder is named mine. Expected <your roll number>_L4.",)


@pytest.mark.parametrize(("name", "prefix"), [("class", ""), ("cs101_L4", ""), ("class", "batch/")])
def test_class_directory_with_starter_file_yields_separate_uploads(tmp_path, name, prefix):
    files = {prefix + path: data for path, data in build_archives("001", "002").items()}
    uploads, _ = discover_uploads(write_files(tmp_path / name, files | {"assignment.py": CODE}))
    assert {upload.claimed_roll for upload, _ in uploads} == {"001", "002", None}


def test_symlinks_in_directories_are_not_followed(tmp_path):
    write_files(
        tmp_path, {"secret/key.py": OTHER_CODE, "in/22b0001_L4/assignment.py": CODE, "in/22b0002_L4/notes.txt": b""}
    )
    (tmp_path / "in/22b0001_L4/key.py").symlink_to(tmp_path / "secret/key.py")
    (tmp_path / "in/22b0001_L4/folder").symlink_to(tmp_path / "secret")
    (tmp_path / "in/22b0002_L4/assignment.py").symlink_to(tmp_path / "secret/key.py")
    (tmp_path / "in/loop").symlink_to(tmp_path / "in")
    [(_, files), (linked, _)], ignored = discover_uploads(tmp_path / "in")
    assert files == {"assignment.py": CODE}
    assert "link" in linked.unreadable
    assert "link" in ignored["loop"]


@pytest.mark.parametrize("name", ["mended.py", "assignment.py", ".fix.py"])
def test_explicit_python_file_is_an_upload(tmp_path, name):
    [(_, files)], _ = discover_uploads(write_files(tmp_path, {name: b"x = 1"}) / name)
    assert files == {"assignment.py": b"x = 1"}


@pytest.mark.parametrize("separator", ["_/", "/", "_"])
def test_participant_is_parsed_from_each_naming_scheme(read_download, separator):
    [(upload, _)], ignored = read_download(
        {f"{PARTICIPANT_PREFIX}{separator}{ARCHIVE_NAME}": build_tar_gz(VALID_FILES)}
    )
    assert (upload.participant, upload.name, upload.filename, upload.claimed_roll) == (
        "4711",
        "Zoë Made Up",
        ARCHIVE_NAME,
        "22b0001",
    )
    assert (upload.faults, ignored) == ((), {})


@pytest.mark.parametrize("separator", ["/", "_"])
def test_filename_cannot_override_participant(read_download, separator):
    [(upload, _)], _ = read_download(
        {f"{PARTICIPANT_PREFIX}{separator}X_9_assignsubmission_file_{ARCHIVE_NAME}": build_tar_gz(VALID_FILES)}
    )
    assert upload.participant == "4711"


def test_student_zip_is_not_treated_as_download(tmp_path):
    data = build_zip(VALID_FILES | {f"{PARTICIPANT_PREFIX}/{ARCHIVE_NAME}": build_tar_gz(VALID_FILES)})
    [(upload, _)], _ = discover_uploads(write_files(tmp_path, {"22b0001_L4.zip": data}))
    assert upload.participant is None


def test_blind_marking_yields_empty_name(read_download):
    [(upload, _)], _ = read_download(
        {f"Participant_4711_assignsubmission_file_{ARCHIVE_NAME}": build_tar_gz(VALID_FILES)}
    )
    assert (upload.participant, upload.name) == ("4711", "")


@pytest.mark.parametrize("separator", ["/", "_"])
def test_unarchived_files_are_grouped_by_participant(read_download, separator):
    student_files = {"assignment.py": CODE, "assignment (1).py": OTHER_CODE, "util.py": b"u"}
    uploads, _ = read_download({f"{PARTICIPANT_PREFIX}{separator}{name}": data for name, data in student_files.items()})
    assert {upload.filename: files for upload, files in uploads} == {
        "assignment.py": {"assignment.py": CODE, "util.py": b"u"},
        "assignment (1).py": {"assignment.py": OTHER_CODE, "util.py": b"u"},
    }
    assert all(upload.faults for upload, _ in uploads)


def test_reports_and_online_text_are_reported_as_ignored(read_download):
    text = "Made Up_4711_assignsubmission_onlinetext/onlinetext.html"
    uploads, ignored = read_download(
        {
            f"{PARTICIPANT_PREFIX}/{ARCHIVE_NAME}": build_tar_gz(VALID_FILES),
            f"{PARTICIPANT_PREFIX}/report.pdf": b"%PDF",
            text: b"<p>",
        }
    )
    assert (len(uploads), set(ignored)) == (1, {"report.pdf", "onlinetext.html"})


def test_download_rezipped_on_macos_is_read(tmp_path):
    entries = {
        f"Lab/{PARTICIPANT_PREFIX}/{ARCHIVE_NAME}": build_tar_gz(VALID_FILES),
        f"__MACOSX/Lab/{PARTICIPANT_PREFIX}/._{ARCHIVE_NAME}": b"\0",
    }
    [(upload, _)], ignored = discover_uploads(write_files(tmp_path, {"Lab.zip": build_zip(entries)}))
    assert (upload.participant, list(ignored)) == ("4711", [f"._{ARCHIVE_NAME}"])


def test_zip_of_student_archives_yields_separate_uploads(tmp_path):
    uploads, _ = discover_uploads(write_files(tmp_path, {"late.zip": build_zip(build_archives("001", "002"))}))
    assert [(upload.claimed_roll, upload.faults) for upload, _ in uploads] == [("001", ()), ("002", ())]


def test_truncated_download_is_reported_as_ignored(tmp_path):
    uploads, ignored = discover_uploads(
        write_files(
            tmp_path,
            {"download.zip": build_zip({f"{PARTICIPANT_PREFIX}/{ARCHIVE_NAME}": build_tar_gz(VALID_FILES)})[:-40]},
        )
    )
    assert uploads == []
    assert "Download it again" in ignored["download.zip"]


def test_damaged_entry_affects_only_its_upload(tmp_path):
    entries = {f"A_{number}_assignsubmission_file/{ARCHIVE_NAME}": build_tar_gz(VALID_FILES) for number in (1, 2)}
    data = bytearray(build_zip(entries))
    data[100] ^= 0xFF
    uploads, _ = discover_uploads(write_files(tmp_path, {"download.zip": bytes(data)}))
    assert [(upload.participant, bool(files)) for upload, files in uploads] == [("1", False), ("2", True)]


def test_scripts_named_by_roll_yield_separate_uploads(tmp_path):
    uploads, ignored = discover_uploads(
        write_files(tmp_path, {"22b0001.py": CODE, "22b0002.py": OTHER_CODE, "notes.py": CODE})
    )
    assert [(upload.claimed_roll, bool(upload.faults)) for upload, _ in uploads] == [
        ("22b0001", True),
        ("22b0002", True),
    ]
    assert list(ignored) == ["notes.py"]
