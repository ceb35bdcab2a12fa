"""Large files that compress well do not make a correct upload unreadable."""

import json
import tarfile
import zipfile

import pytest

from grader.file_tree import get_subtree
from grader.intake.limits import MB
from grader.models import Layout
from tests.support.archives import (
    CODE,
    VALID_FILES,
    build_tar,
    build_tar_gz,
    build_zip,
    compress_gzip,
    read_single_upload,
)
from tests.support.cli_harness import SANDBOXES, create_harness

ROW = b"0.125,0.25,0.50\n"
PACKERS = {
    "tar.gz": build_tar_gz,
    "zip": build_zip,
    "gzip twice": lambda files: compress_gzip(build_tar_gz(files)),
    "tar.gz in a zip": lambda files: build_zip({"a.tar.gz": build_tar_gz(files)}),
    "tar in a zip": lambda files: build_zip({"a.tar": build_tar(files, tar_format=tarfile.GNU_FORMAT)}),
    "uncompressed zip in a zip": lambda files: build_zip({"a.zip": build_zip(files, zipfile.ZIP_STORED)}),
    "uncompressed zip in gzip": lambda files: compress_gzip(build_zip(files, zipfile.ZIP_STORED)),
}


def build_csv(size):
    return ROW * (size // len(ROW))


def build_notebook(code, output_size):
    output = {"output_type": "stream", "name": "stdout", "text": build_csv(output_size).decode()}
    cell = {"cell_type": "code", "metadata": {}, "execution_count": 1, "outputs": [output], "source": code}
    return json.dumps({"nbformat": 4, "nbformat_minor": 4, "metadata": {}, "cells": [cell]}).encode()


@pytest.mark.parametrize("packer", PACKERS)
@pytest.mark.parametrize("name", ["data.csv", "data.zip"])
def test_compressible_file_is_kept(tmp_path, packer, name):
    files = VALID_FILES | {f"22b0001_L4/{name}": build_csv(5 * MB)}
    upload, actual = read_single_upload(tmp_path, PACKERS[packer](files))
    assert upload.unreadable is None
    assert actual == get_subtree(files, "22b0001_L4")


def test_data_archive_beside_a_notebook_is_not_opened(tmp_path):
    files = {"assignment.ipynb": build_notebook(CODE.decode(), 0), "data.zip": build_zip({"data.csv": ROW})}
    assert (
        read_single_upload(tmp_path, build_tar_gz({f"22b0001_L4/{path}": content for path, content in files.items()}))[
            1
        ]
        == files
    )


def test_notebooks_that_differ_only_at_the_end_are_ambiguous(tmp_path):
    files = {f"{name}/lab.ipynb": build_notebook(f"x = '{name}'", 2 * MB) for name in "ab"}
    upload, _ = read_single_upload(tmp_path, build_tar_gz(files), layout=Layout("L4", ("lab.ipynb",)))
    assert "not clear which file" in upload.unreadable


@pytest.mark.parametrize("sandbox", SANDBOXES)
def test_submission_with_a_large_file_gets_full_marks(tmp_path, sandbox):
    solution = "def f(): return 1"
    harness = create_harness(tmp_path, solution, "def c(s, p): return s.f()", sandbox=sandbox)
    harness.submit("csv", "def f(): return int(len(open('data.csv').read()) > 5e7)", {"data.csv": build_csv(50 * MB)})
    harness.submit("log", solution, {"train.log": build_csv(5 * MB)})
    harness.submit("notebook", None, {"assignment.ipynb": build_notebook(solution, 5 * MB)})
    harness.grade()
    assert harness.totals() == {"csv": 1, "log": 1, "notebook": 1}
