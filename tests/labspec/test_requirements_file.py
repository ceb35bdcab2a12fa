"""Selection of the lab files that pip needs to install requirements.txt."""

import pytest

from grader.labspec.lab import select_requirement_files

OTHER_FILES = "assignment.py", "checks.py", "a", "hidden/key-1-py3-none-any.whl", "wheels/notes.txt", "wheels/old.zip"
WHEEL = "wheels/tools-1-py3-none-any.whl"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("pandas  # used by assignment.py and checks.py", []),
        (f"numpy\n# {WHEEL}\n# -r pins/more.txt", []),
        ("checks.py", []),
        (f"./{WHEEL}", [WHEEL]),
        (f"{WHEEL}[extra] ; python_version > '3'", [WHEEL]),
        (f"tools @ file:{WHEEL}", [WHEEL]),
        (f"{WHEEL} \\\n  --hash=sha256:00", [WHEEL]),
        ("--no-index --find-links=./wheels/\ntools", [WHEEL]),
        ("-f 'wheels'\ntools", [WHEEL]),
        ("-r pins/more.txt", ["pins/more.txt", "pins/limits.txt"]),
    ],
)
@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
def test_only_files_that_pip_reads_are_collected(text, expected, encoding, newline):
    files = dict.fromkeys([*OTHER_FILES, WHEEL], b"")
    files |= {"pins/more.txt": b"-c limits.txt", "pins/limits.txt": b"-r more.txt"}
    files["requirements.txt"] = text.replace("\n", newline).encode(encoding)
    assert set(select_requirement_files(files)) == {"requirements.txt", *expected}


def test_file_of_comments_requires_nothing():
    assert select_requirement_files({"requirements.txt": b"# numpy\n\n"}) == {}
