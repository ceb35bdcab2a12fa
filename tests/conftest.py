import os
import shutil

import pytest
from hypothesis import settings

from grader.labspec.lab import read_lab
from tests.support import sample_class
from tests.support.cli_harness import CliHarness, create_template_harness

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]

os.environ.setdefault("GRADER_SECRET", "tests")  # so that each run draws the same inputs
settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")


@pytest.fixture
def course(tmp_path):
    return create_template_harness(tmp_path)


@pytest.fixture(scope="session")
def graded_week(tmp_path_factory):
    return sample_class.grade_sample_class(tmp_path_factory.mktemp("week"))


@pytest.fixture
def weeks_class(graded_week, tmp_path):
    shutil.copytree(graded_week.folder, tmp_path, dirs_exist_ok=True)
    return CliHarness(tmp_path, read_lab(tmp_path / "mse"))


@pytest.fixture(scope="session")
def browser():
    from playwright.sync_api import sync_playwright

    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        pytest.skip("there is no chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)
