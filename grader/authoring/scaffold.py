"""Creation of a new lab directory."""

import re
from pathlib import Path

from grader.authoring import from_pytest
from grader.filesystem import write_tree
from grader.labspec.discovery import read_tree

TEMPLATE_DIRECTORY = Path(__file__).with_name("template")


def scaffold_lab(lab_directory: Path, tests: Path | None = None) -> list[Path]:
    """Create a lab in `lab_directory` from the template, or from the pytest suite `tests`. Return the paths written."""
    name = re.sub(r"[^A-Za-z0-9_.-]+", "-", lab_directory.resolve().name)
    if tests:
        return write_tree(lab_directory, from_pytest.build_lab_files(tests, name))
    files = read_tree(TEMPLATE_DIRECTORY)
    return write_tree(lab_directory, files | {"lab.toml": files["lab.toml"].replace(b'"mse"', f'"{name}"'.encode())})
