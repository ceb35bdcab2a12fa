"""Reading an existing project with a pytest suite: its root, its tests and the modules that they test."""

import os
import re
import subprocess
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath

import msgspec

from grader.errors import InputError
from grader.file_tree import is_ignored_name
from grader.labspec.pytest_suite import list_imports, parse_module, resolve_module
from grader.pysource.pytest_config import CONFIG_SECTIONS, build_overrides, find_config
from grader.temporary import temporary_directory

MAX_ROOT_DISTANCE = 4  # directories above the tests
_TEST_DIRECTORY = re.compile(r"(\w+[_-])?tests?|testing", re.IGNORECASE)
_HELPER_NAME = re.compile(r"(tests?_?)?(helpers?|fixtures|support)|tests?_\w+|testutils?|\w+_tests?")
_TEST_FRAMEWORKS = "pytest", "unittest"


class _DiscoveryReport(msgspec.Struct):
    """The report of pytest_discovery.py."""

    tests: dict[str, bool]
    modules: list[str]
    outputs: list[str]


@dataclass(frozen=True)
class Project:
    """An existing project with a pytest suite. Its paths are relative to `root`."""

    root: Path
    tests: dict[str, bool]  # by node id: False if every case is skipped or an expected failure
    paths: list[str]  # of its files, without those that the tests write
    solution: list[str]  # the modules under test


def read_file(root: Path, path: str) -> bytes | None:
    """Return the content of `path` below `root`, or None if it is not a regular file."""
    return (root / path).read_bytes() if (root / path).is_file() else None


def read_project(target: Path) -> Project:
    """Run the tests in `target`, unsandboxed, from each candidate root, and return the first project they import.

    Raises InputError if `target` is missing, has no collectable test, or imports no module of the project.
    """
    if not target.exists():
        raise InputError(f"{target} does not exist. Give a pytest file, or a directory of tests.")
    errors = []
    for root in _list_root_candidates(target.resolve()):
        report = _run_pytest(root, target.resolve())
        if isinstance(report, str):
            errors.append(f"pytest cannot collect any test from {target}.\n{report[-1000:]}".strip())
            continue
        outputs = set(_make_relative(report.outputs, root))
        paths = [path for path in _list_files(root) if path not in outputs]
        loaded = [path for path in _make_relative(report.modules, root) if path in paths and path.endswith(".py")]
        if solution := _select_solution(root, paths, loaded, {test.partition("::")[0] for test in report.tests}):
            return Project(root, report.tests, paths, solution)
        errors.insert(0, f"{target} imports no module of its project. Put the solution beside or above it, or in src/.")
    raise InputError(errors[0])


def _list_root_candidates(target: Path) -> list[Path]:
    """Return the directories that may be the project root, the most likely first."""
    start = target if target.is_dir() else target.parent
    directories = [start, *start.parents][: MAX_ROOT_DISTANCE + 1]
    index = next((index for index, path in enumerate(directories[:3]) if _TEST_DIRECTORY.fullmatch(path.name)), -1) + 1
    if _has_config(start) and not _TEST_DIRECTORY.fullmatch(start.name):
        index = 0
    while index < len(directories) - 1 and (directories[index] / "__init__.py").is_file():
        index += 1
    root = directories[min(index, len(directories) - 1)]
    if root.name == "src" and _has_config(root.parent):
        root = root.parent
    configured = [directory for directory in directories if _has_config(directory)]
    return list(dict.fromkeys([root, start, *configured[:1], *([] if _has_config(root) else [root.parent])]))


def _has_config(directory: Path) -> bool:
    """Return True if `directory` has a file with the name of a pytest configuration file, whatever its content."""
    return any((directory / name).is_file() for name in CONFIG_SECTIONS)


def _run_pytest(root: Path, target: Path) -> _DiscoveryReport | str:
    """Run pytest on `target` in a subprocess in `root`, and return its report, or its output if no test ran.

    If there is a configuration file, a run without a report is retried once with `addopts` overridden.
    """
    relative_target = target.relative_to(root).as_posix()
    config_path = find_config(f"{relative_target}/_" if target.is_dir() else relative_target, partial(read_file, root))
    arguments = ["-q", "-c", config_path or os.devnull, f"--rootdir={root}", f"--confcutdir={root}", "--maxfail=0"]
    arguments += ["-p", "no:cacheprovider"]
    if target != root:  # otherwise `testpaths` applies
        arguments.append(relative_target)
    environment = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_ADDOPTS": "", "MPLBACKEND": "Agg"}
    with temporary_directory("tests") as directory:
        report_path = Path(directory, "report.json")
        command = [sys.executable, "-B", "-P", str(Path(__file__).with_name("pytest_discovery.py")), str(report_path)]
        # `addopts` may select tests, so it is dropped only if it needs a plugin.
        for overrides in [], build_overrides(read_file(root, config_path) or b""):
            process = subprocess.run(
                [*command, *arguments, *overrides],
                cwd=root,
                env=environment,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
            )
            if process.returncode in (0, 1) and report_path.is_file():
                report = msgspec.json.decode(report_path.read_bytes(), type=_DiscoveryReport)
                if report.tests:
                    return report
            if not config_path:
                break
    return process.stdout + process.stderr


def _make_relative(absolute_paths: Iterable[str], root: Path) -> list[str]:
    """Return the `absolute_paths` that are below `root` as relative POSIX paths, and drop the others."""
    return [path.relative_to(root).as_posix() for path in map(Path, absolute_paths) if path.is_relative_to(root)]


def _list_files(root: Path) -> Iterator[str]:
    """Yield the relative path of each file below `root`, outside virtual environments and labs."""
    for parent, directories, names in os.walk(root):
        if Path(parent) != root and {"pyvenv.cfg", "lab.toml"} & set(names):
            directories.clear()
            continue
        directories[:] = sorted(name for name in directories if not is_ignored_name(name))
        files = (Path(parent, name) for name in sorted(names) if not is_ignored_name(name))
        yield from (file.relative_to(root).as_posix() for file in files if file.is_file())


def _select_solution(root: Path, paths: list[str], loaded: list[str], test_paths: set[str]) -> list[str]:
    """Return the modules of `loaded` that are not test code, and all the project's modules that those import.

    A module named like a test helper is selected only if another imports it, or if all candidates are so named.
    """

    def is_test_code(path: str) -> bool:
        """Return True for a test file, conftest.py, a file in a test directory, or an importer of a test framework."""
        file = PurePosixPath(path)
        if path in test_paths or file.name == "conftest.py" or any(map(_TEST_DIRECTORY.fullmatch, file.parent.parts)):
            return True
        imports = list_imports(parse_module(read_file(root, path)))
        return any(name in _TEST_FRAMEWORKS for name, _ in imports)

    def has_helper_name(path: str) -> bool:
        return any(map(_HELPER_NAME.fullmatch, PurePosixPath(path).with_suffix("").parts))

    candidates = [path for path in dict.fromkeys(loaded) if not is_test_code(path)]
    solution = [path for path in candidates if not has_helper_name(path)] or candidates
    for path in solution:  # modules appended in the loop are visited too
        siblings = {other for other in paths if PurePosixPath(other).parent == PurePosixPath(path).parent}
        for name, level in list_imports(parse_module(read_file(root, path))):
            module = resolve_module(name, path, paths if level else siblings.union(loaded), level)
            if module and module not in solution and not is_test_code(module):
                solution.append(module)
    return solution
