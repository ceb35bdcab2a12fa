"""Installs a lab's requirements for the native sandbox, in a cached virtual environment that extends the grader's."""

import hashlib
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import venv
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from grader.errors import InputError
from grader.filesystem import write_tree
from grader.sandbox.installer import run_installer
from grader.temporary import temporary_directory

REQUIREMENTS_FILE = "requirements.txt"
# Installed with the lab's requirements, so that pip selects versions that are compatible with the lab's pins.
BASE_PACKAGES = "numpy", "pandas", "scikit-learn", "matplotlib"
# A pin that pip allows can still break one of them, and students would be blamed.
IMPORT_SMOKE_TEST = "import pandas, sklearn.linear_model, matplotlib.figure"
PROGRESS_PATTERN = re.compile(r"Collecting |Installing collected|Successfully installed")


def ensure_installed(
    files: Mapping[str, bytes],
    package_directories: Sequence[str],
    base_fingerprint: str,
    report_progress: Callable[[str], None],
) -> str:
    """Install the requirements in `files` unless they are cached, and return their site-packages directory.

    `files` holds requirements.txt and any wheels. `base_fingerprint` identifies the contents of `package_directories`.
    """
    from filelock import FileLock

    cache_key = hashlib.sha256(
        repr([sorted(files.items()), package_directories, base_fingerprint]).encode()
    ).hexdigest()[:16]
    cache_directory = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "grader")
    cache_directory.mkdir(parents=True, exist_ok=True)
    venv_directory = cache_directory / cache_key
    site_packages = Path(sysconfig.get_path("purelib", "venv", {"base": venv_directory}))
    with FileLock(cache_directory / f"{cache_key}.lock"):
        if not (venv_directory / "complete").exists():
            report_progress(f"Installing the lab's {REQUIREMENTS_FILE}. This is done once.")
            try:
                _create_virtualenv(venv_directory, site_packages, files, package_directories, report_progress)
            except BaseException:
                shutil.rmtree(venv_directory, ignore_errors=True)
                raise
            (venv_directory / "complete").touch()
    return str(site_packages)


def _create_virtualenv(
    venv_directory: Path,
    site_packages: Path,
    files: Mapping[str, bytes],
    package_directories: Sequence[str],
    report_progress: Callable[[str], None],
) -> None:
    """Create `venv_directory` and install `files` in it. Raises InputError if pip or IMPORT_SMOKE_TEST fails."""
    venv.create(venv_directory, clear=True, symlinks=True)
    (site_packages / "grader.pth").write_text(
        "\n".join(package_directories)
    )  # pip then installs only what is missing or pinned
    with temporary_directory("requirements") as lab_directory:
        write_tree(lab_directory, files)
        pip_command = [
            sys.executable,
            "-m",
            "pip",
            "--python",
            f"{venv_directory}/bin/python",
            "--disable-pip-version-check",
        ]
        error_output = run_installer(
            [*pip_command, "install", "--no-input", "--requirement", REQUIREMENTS_FILE, *BASE_PACKAGES],
            PROGRESS_PATTERN,
            report_progress,
            cwd=str(lab_directory),
        )
    if error_output is not None:
        raise InputError(f"The lab's {REQUIREMENTS_FILE} could not be installed.\n{error_output}")
    smoke_test = subprocess.run(
        [venv_directory / "bin/python", "-I", "-c", IMPORT_SMOKE_TEST], capture_output=True, text=True
    )
    if smoke_test.returncode != 0:
        cause = smoke_test.stderr.strip().rpartition("\n")[2]
        raise InputError(
            f"The lab's {REQUIREMENTS_FILE} breaks a library. Pin NumPy too, to a version of that time.\n{cause}"
        )
