"""Generation of a lab from an existing pytest suite."""

import json
import re
from functools import partial
from pathlib import Path, PurePosixPath

from grader.authoring.pytest_project import Project, read_file, read_project
from grader.errors import InputError
from grader.file_tree import FileTree
from grader.labspec.pytest_suite import (
    PathLiterals,
    find_suite_files,
    is_reserved,
    list_directories,
    list_imports,
    parse_module,
    resolve_module,
)
from grader.pysource.pytest_config import find_config

CONFIG_HEADER_TEMPLATE = """name = {name}
title = {name}
suffix = "L1"
file = {file}

[[check]]
id = "layout"
title = "The archive is named and laid out as the handout says"
points = 1
"""
CHECK_TEMPLATE = "\n[[check]]\nid = {id}\ntitle = {title}\npoints = 1\npytest = {test}\n"
OMITTED_TEST_TEMPLATE = "\n# {test} has no check: the solution skips it, or is expected to fail it.\n"


def build_lab_files(tests: Path, name: str) -> FileTree:
    """Run the pytest file or directory `tests`, and return the files of a lab `name` with a check per graded test."""
    project = read_project(tests)
    test_paths = list(dict.fromkeys(test.partition("::")[0] for test, is_graded in project.tests.items() if is_graded))
    if not test_paths:
        raise InputError(f"Every test in {tests} is skipped or expected to fail, so there is nothing to grade.")
    read = partial(read_file, project.root)
    suite = find_suite_files(test_paths, project.paths, read, project.solution)
    if reserved := sorted(filter(is_reserved, suite)):
        raise InputError(f"{project.root / reserved[0]} has a path that a lab reserves. Move it into tests/.")
    provided = _find_solution_data(project, suite)
    destinations = {path: path for path in sorted(suite)}
    destinations |= {path: f"provided/{path}" for path in sorted(provided)}
    destinations |= {path: f"solution/{path}" for path in project.solution}
    files = {destination: read(path) or b"" for path, destination in destinations.items()}
    if any("/" in path for path in project.solution) and not all(find_config(path, files.get) for path in test_paths):
        files["pytest.ini"] = b"[pytest]\n"  # with it, the tests run from the top of the submission
    return files | {"lab.toml": _build_rubric(project, name, test_paths).encode()}


def _find_solution_data(project: Project, suite: set[str]) -> set[str]:
    """Return the data files that the solution names, or reaches by a pattern unless they are in `suite`."""
    literals = PathLiterals()
    for path in project.solution:
        literals.add(parse_module(read_file(project.root, path)))
    directories = list_directories(project.solution)
    data_paths = [path for path in project.paths if not path.endswith(".py")]
    referenced_paths = {path for path in data_paths if literals.names_file(path, directories)}
    return referenced_paths | (literals.select_matches(data_paths, directories) - suite)


def _build_rubric(project: Project, name: str, test_paths: list[str]) -> str:
    """Return the lab.toml of the lab `name`, with a one-point check for each graded test of `project`.

    It also has the layout check, and a comment for each test that is skipped or an expected failure.
    """
    modules = {path: _select_check_file(project, path) for path in test_paths}
    default_module = modules[test_paths[0]]
    rubric = CONFIG_HEADER_TEMPLATE.format(name=json.dumps(name), file=json.dumps(default_module))
    check_ids = {"layout", "total", "import"}
    for test, is_graded in project.tests.items():
        if not is_graded:
            rubric += OMITTED_TEST_TEMPLATE.format(test=test)
            continue
        path, _, test_name = test.partition("::")
        if len(test_paths) > 1:
            test_name = f"{PurePosixPath(path).stem}::{test_name}"
        short_name = re.sub(r"(^|::)test_?", r"\1", test_name, flags=re.IGNORECASE)
        slug = re.sub(r"[^a-z0-9]+", "_", short_name.lower()).strip("_")
        stem = re.sub(r"^(?![a-z])", "t_", slug)
        check_id = stem
        while check_id in check_ids:
            check_id = f"{stem}_{len(check_ids)}" if check_id == stem else f"{check_id}_"
        check_ids.add(check_id)
        title = short_name.replace("::", ": ").replace("_", " ").capitalize() or check_id
        rubric += CHECK_TEMPLATE.format(id=json.dumps(check_id), title=json.dumps(title), test=json.dumps(test))
        if modules[path] != default_module:
            rubric += f"file = {json.dumps(modules[path])}\n"
    return rubric


def _select_check_file(project: Project, test_path: str) -> str:
    """Return the first solution module that `test_path` imports, else the only one, as the `file` of its checks.

    Return "" if there is no such module, or if the solution's imports depend on pytest's `sys.path`.
    """
    imports = list_imports(parse_module(read_file(project.root, test_path)))
    imported = (resolve_module(name, test_path, project.solution, level) for name, level in imports)
    modules = sorted(filter(None, imported), key=lambda path: path.endswith("__init__.py"))
    module = next(iter(modules), project.solution[0] if len(project.solution) == 1 else "")
    import_roots = {_find_import_root(project, path) for path in project.solution}
    if len(import_roots) > 1:
        return ""
    for path in project.solution:
        for name, level in list_imports(parse_module(read_file(project.root, path))):
            dependency = resolve_module(name, path, project.solution, level)
            if dependency and not level:
                search_path = PurePosixPath(dependency.removesuffix("/__init__.py")).parents[name.count(".")]
                if search_path not in (*import_roots, PurePosixPath()):
                    return ""
    return module


def _find_import_root(project: Project, path: str) -> PurePosixPath:
    """Return the nearest directory above the module `path` that is not a package."""
    directories = PurePosixPath(path).parents
    roots = (directory for directory in directories if (directory / "__init__.py").as_posix() not in project.solution)
    return next(roots, PurePosixPath())
