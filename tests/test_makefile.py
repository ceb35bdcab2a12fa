"""The Makefile's targets, run with a stub Python that records its arguments."""

import os
import re
import shutil
import subprocess
import sys

import pytest

from tests.support.cli_harness import ROOT
from tests.support.fake_docker import install_fake_docker

PYTHON_STUB = """#!{real}
import collections, pathlib, sys
sys.version_info = collections.namedtuple("Version", "major minor micro releaselevel serial")(*{version})
if sys.argv[1] == "-c":
    exec(sys.argv[2] if "version_info" in sys.argv[2] else "")
else:
    pathlib.Path(".venv/bin").mkdir(parents=True)
    for name in "pip", "python":
        program = pathlib.Path(".venv/bin", name)
        program.write_text('#!/bin/sh\\necho "$@" >> asked\\ncase "$*" in *closed*) exit 1; esac')
        program.chmod(0o700)
"""


def run_make_install(directory, version, index_url="open"):
    for name in "Makefile", "pyproject.toml", "constraints.txt":
        shutil.copy(ROOT / name, directory)
    (python := directory / "python").write_text(PYTHON_STUB.format(real=sys.executable, version=version))
    python.chmod(0o700)
    command = ["make", "install", f"PYTHON={python}", "TORCH=cpu", f"TORCH_INDEX={index_url}"]
    return subprocess.run(command, cwd=directory, capture_output=True, text=True)


@pytest.mark.parametrize("version", [(3, 10, 12, "final", 0), (3, 11, 0, "candidate", 1), (3, 15, 0, "final", 0)])
def test_install_rejects_unsupported_python(tmp_path, version):
    process = run_make_install(tmp_path, version)
    assert process.returncode and "deadsnakes" in process.stdout and not (tmp_path / ".venv").exists()


@pytest.mark.parametrize(("minor", "index_url"), [(11, "open"), (14, "closed")])
def test_install_tries_cpu_build_first_and_tolerates_failure(tmp_path, minor, index_url):
    assert run_make_install(tmp_path, (3, minor, 0, "final", 0), index_url).returncode == 0
    first, second, *_ = (tmp_path / "asked").read_text().splitlines()
    assert first.endswith(f"--index-url {index_url} torch") and second.endswith("--editable .")


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="not a git checkout")
def test_checkout_with_autocrlf_has_the_committed_line_endings(tmp_path):
    paths = ["Makefile", "constraints.txt", "Dockerfile", ".ci/run", "reference/l4/assignment.py"]
    checkout = ["git", "-c", "core.autocrlf=true", "checkout-index", f"--prefix={tmp_path}/", *paths]
    subprocess.run(checkout, cwd=ROOT, check=True)
    assert [path for path in paths if b"\r" in (tmp_path / path).read_bytes()] == []


def test_wheels_target_fetches_dockerfile_packages_in_base_image(tmp_path):
    shutil.copy(ROOT / "Makefile", tmp_path)
    environment = install_fake_docker(tmp_path, run='echo "$@" >arguments; touch a.whl; tar -c a.whl')
    environment.pop("GRADER_BASE_IMAGE", None)
    subprocess.run(["make", "wheels"], cwd=tmp_path, env=environment, check=True)
    dockerfile = (ROOT / "Dockerfile").read_text()
    arguments = (tmp_path / "arguments").read_text()
    assert re.search("ARG BASE=(.*)", dockerfile)[1] in arguments
    assert re.search("torch numpy .*", dockerfile)[0] in arguments
    assert os.listdir(tmp_path / "wheels") == ["a.whl"]
