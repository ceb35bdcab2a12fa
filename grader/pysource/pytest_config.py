"""Locating the pytest configuration file that applies to a test file."""

import re
from collections.abc import Callable
from pathlib import PurePosixPath

# In pytest's order of precedence, each with the section that the file must contain.
CONFIG_SECTIONS = {
    "pytest.toml": b"",
    "pytest.ini": b"",
    "pyproject.toml": b"[tool.pytest",
    "tox.ini": b"[pytest]",
    "setup.cfg": b"[tool:pytest]",
}
_IMPORT_MODE = re.compile(rb"""^[^#\n]*--import-mode[=\s"',]+(prepend|append|importlib)""", re.MULTILINE)


def find_config(test_path: str, read: Callable[[str], bytes | None]) -> str:
    """Return the path of the nearest configuration file above `test_path`, or "" if there is none.

    Paths are relative to the project root. `read` returns a file's content, or None if it does not exist.
    """
    for directory in PurePosixPath(test_path).parents:
        for name, section in CONFIG_SECTIONS.items():
            path = (directory / name).as_posix()
            content = read(path)
            if content is not None and section in content:
                return path
    return ""


def build_overrides(config_content: bytes) -> list[str]:
    """Return the options that disable the settings which need plugins. Of `addopts`, only `--import-mode` remains."""
    settings = "addopts=", "required_plugins=", "strict_config=false", "strict_markers=false"
    options = [argument for setting in settings for argument in ("-o", setting)]
    options += ["-W", "ignore::pytest.PytestConfigWarning", "-W", "ignore::pytest.PytestUnknownMarkWarning"]
    if match := _IMPORT_MODE.search(config_content):
        options.append(f"--import-mode={match[1].decode()}")
    return options
