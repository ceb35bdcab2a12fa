"""Reading a lab's directory: no file is omitted silently."""

import os
import shutil
import subprocess
import sys

import pytest

from grader.errors import InputError
from grader.labspec.discovery import locate_lab, read_tree, resolve_reference
from grader.labspec.lab import read_lab
from tests.support.cli_harness import CliHarness

UNPRIVILEGED_READ_SCRIPT = """
import sys
from pathlib import Path
from grader.labspec.discovery import read_tree
from grader.worker.syscalls import drop_privileges
drop_privileges()
read_tree(Path(sys.argv[1]))
"""


def test_unsearchable_directory_raises_permission_error(tmp_path):
    (data := tmp_path / "data").mkdir()
    (data / "rows.csv").write_text("1")
    data.chmod(0o400)
    process = subprocess.run([sys.executable, "-c", UNPRIVILEGED_READ_SCRIPT, tmp_path], capture_output=True, text=True)
    data.chmod(0o700)
    assert process.stderr.endswith(f"Permission denied: '{data / 'rows.csv'}'\n")


def test_read_tree_follows_symlinks_and_skips_special_files(tmp_path):
    (tmp_path / "rows.csv").write_text("1")
    (tmp_path / "same.csv").symlink_to("rows.csv")
    (tmp_path / ".#rows.csv").symlink_to("editor.lock")
    os.mkfifo(tmp_path / "pipe")
    assert read_tree(tmp_path) == {"rows.csv": b"1", "same.csv": b"1"}


@pytest.mark.parametrize("target", ["nowhere", "rows.csv/below", "link.csv"])
def test_dangling_symlink_is_reported(tmp_path, target):
    (tmp_path / "rows.csv").write_text("1")
    (tmp_path / "link.csv").symlink_to(target)
    with pytest.raises(InputError, match=f"link.csv -> {target}"):
        read_tree(tmp_path)


def test_symlink_cycle_is_reported(tmp_path):
    for name, target in ("a", "b"), ("b", "a"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "link").symlink_to(f"../{target}")
    with pytest.raises(InputError, match="link/link is a symlink cycle"):
        read_tree(tmp_path)


def test_two_symlinks_may_share_a_directory(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/rows.csv").write_text("1")
    (tmp_path / "provided").symlink_to("data")
    assert read_tree(tmp_path) == {"data/rows.csv": b"1", "provided/rows.csv": b"1"}


def test_ambiguous_lab_name_is_rejected(tmp_path, monkeypatch):
    bundled = locate_lab("weather")
    copy = shutil.copytree(bundled, tmp_path / "weather")
    monkeypatch.chdir(tmp_path)
    assert locate_lab("./weather") == copy
    assert locate_lab(str(bundled)) == resolve_reference("weather") == bundled
    harness = CliHarness(tmp_path)
    for command in ["grade", "uploads"], ["verify"], ["handout", "handout"]:
        output = "".join(harness.run(*command, "--lab", "weather", status=2).split())
        assert str(copy) in output and str(bundled) in output
    monkeypatch.chdir(bundled.parent)
    assert locate_lab("weather") == bundled


def test_gradebook_keeps_its_bundled_lab_beside_a_directory_of_that_name(tmp_path):
    harness = CliHarness(tmp_path, read_lab(locate_lab("weather")))
    harness.submit("s1", None, harness.lab.solution)
    harness.grade()
    expected = harness.totals()
    (tmp_path / "weather").mkdir()
    (tmp_path / "weather/lab.toml").write_text("invalid")
    assert "cannot be read" not in harness.run("grade", "--sandbox", "native")
    assert harness.totals() == expected
