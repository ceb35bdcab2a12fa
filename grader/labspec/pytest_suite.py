"""Finding the files that pytest tests depend on: configuration, conftest.py, helper modules and data."""

import ast
import re
import sys
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import PurePosixPath

from grader.pysource.pytest_config import find_config

RESERVED_DIRECTORIES = "solution/", "starter/", "provided/", "hidden/", "checks/", "judges/"
RESERVED_FILES = "lab.toml", "variants.toml", "requirements.txt", "checks.py", "judges.py", "data.py"
_LISTING_FUNCTIONS = {"listdir", "scandir", "iterdir", "walk", "copytree"}
_GLOB_FUNCTIONS = {"glob", "iglob", "rglob"}
_PLACEHOLDER = re.compile(r"\{[^{}]*\}|%\d*[sd]")

FileReader = Callable[[str], bytes | None]
"""From a path to the file's content, or to None if it does not exist."""


@dataclass
class PathLiterals:
    """The literals of some code, from which it can build file paths."""

    components: set[str] = field(default_factory=set)  # of its strings, split at slashes, and its integers
    identifiers: set[str] = field(default_factory=set)

    def add(self, tree: ast.AST) -> None:
        """Add the literals and identifiers of `tree`."""
        for node in ast.walk(tree):
            if isinstance(node, ast.JoinedStr):
                parts = (str(part.value) if isinstance(part, ast.Constant) else "{}" for part in node.values)
                self.components.update("".join(parts).split("/"))
            elif isinstance(node, ast.Constant) and type(node.value) in (str, int):
                self.components.update(str(node.value).split("/"))
            elif isinstance(node, ast.Attribute):
                self.identifiers.add(node.attr)
            elif isinstance(node, ast.Name):
                self.identifiers.add(node.id)

    def names_file(self, path: str, base_directories: Collection[PurePosixPath]) -> bool:
        """Return True if each component of `path` below one of `base_directories` is a literal."""
        return any(self.components.issuperset(parts) for parts in _list_relative_parts(path, base_directories))

    def select_matches(
        self, paths: Iterable[str], base_directories: Collection[PurePosixPath], innermost_only: bool = False
    ) -> set[str]:
        """Return the `paths` that the code names, or can reach by a glob, a format string or a directory listing.

        With `innermost_only`, globs and listings do not apply to a directory of which the code names a subdirectory.
        """
        parts_by_path = {path: _list_relative_parts(path, base_directories) for path in paths}
        outer_directories = set()
        if innermost_only:
            directories = list_directories(parts_by_path)
            outer_directories = {
                directory.parent for directory in directories if directory.name and directory.name in self.components
            }
        globs = [text for text in self.components if "*" in text and self.identifiers & _GLOB_FUNCTIONS]
        templates = [
            re.compile("(.+)".join(map(re.escape, _PLACEHOLDER.split(text))))
            for text in self.components
            if _PLACEHOLDER.search(text)
        ]

        def matches_name(name: str) -> bool:
            """Return True if the path component `name` is a literal, or can be built from literals."""
            stem, dot, suffix = name.rpartition(".")
            if name in self.components or self.components.issuperset([stem, dot + suffix]):
                return True
            matches = filter(None, (template.fullmatch(name) for template in templates))
            return any(self.components.issuperset(match.groups()) for match in matches)

        def matches_path(path: str, parts: tuple[str, ...]) -> bool:
            *directory_names, name = parts
            if not all(map(matches_name, directory_names)):
                return False
            if matches_name(name):
                return True
            if PurePosixPath(path).parent in outer_directories:
                return False
            is_listed = bool(directory_names and self.identifiers & _LISTING_FUNCTIONS)
            return is_listed or any(fnmatchcase(name, pattern) for pattern in globs)

        return {path for path in parts_by_path if any(matches_path(path, parts) for parts in parts_by_path[path])}


def _list_relative_parts(path: str, base_directories: Collection[PurePosixPath]) -> list[tuple[str, ...]]:
    """Return the components of `path` relative to each of `base_directories` that contains it."""
    file = PurePosixPath(path)
    return [file.relative_to(directory).parts for directory in file.parents if directory in base_directories]


def list_directories(paths: Iterable[str]) -> set[PurePosixPath]:
    """Return every directory above `paths`, including the root."""
    return {directory for path in paths for directory in PurePosixPath(path).parents}


def parse_module(content: bytes | None) -> ast.Module:
    """Return the syntax tree of `content`, or an empty module if it is None or has a syntax error."""
    try:
        return ast.parse(content or b"")
    except (SyntaxError, ValueError):
        return ast.Module([], [])


def is_reserved(path: str) -> bool:
    """Return True if `path` has a meaning of its own in a lab's directory."""
    return path in RESERVED_FILES or path.startswith(RESERVED_DIRECTORIES)


def resolve_module(name: str, importer: str, paths: Collection[str], level: int = 0) -> str:
    """Return the file among `paths` that `importer` gets for the module `name` with `level` leading dots, or ""."""
    relative_paths = [PurePosixPath(*name.split("."), "__init__.py")]
    if name:
        relative_paths.append(PurePosixPath(f"{name.replace('.', '/')}.py"))
    directories = list(PurePosixPath(importer).parents)
    for directory in directories[level - 1 : level] if level else directories:
        for relative_path in relative_paths:
            if (path := (directory / relative_path).as_posix()) in paths:
                return path
    if level or name.partition(".")[0] in sys.stdlib_module_names:
        return ""
    suffixes = tuple(f"/{relative_path}" for relative_path in relative_paths)  # through `pythonpath` or `sys.path`
    return min((path for path in paths if path.endswith(suffixes)), key=lambda path: (len(path), path), default="")


def list_imports(tree: ast.AST) -> Iterator[tuple[str, int]]:
    """Yield the name and the level of each module that `tree` may import, including its `pytest_plugins`."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from ((alias.name, 0) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module or "", node.level
            yield from ((".".join(filter(None, [node.module, alias.name])), node.level) for alias in node.names)
    yield from ((name, 0) for name in list_dynamic_imports(tree))


def list_dynamic_imports(tree: ast.AST) -> Iterator[str]:
    """Yield the module names in `pytest_plugins` and in calls of `import_module` and `importorskip`."""
    for node in ast.walk(tree):
        is_plugin_list = isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "pytest_plugins"
        is_call = isinstance(node, ast.Call) and ast.unparse(node.func).endswith(("import_module", "importorskip"))
        if is_plugin_list or is_call:
            values = (part.value for part in ast.walk(node) if isinstance(part, ast.Constant))
            yield from (value for value in values if isinstance(value, str) and re.fullmatch(r"\w+(\.\w+)*", value))


def find_suite_files(
    test_paths: Collection[str], paths: Collection[str], read_file: FileReader, submission_paths: Collection[str]
) -> set[str]:
    """Return `test_paths`, with the files among `paths` that they may need.

    `submission_paths` are those of the solution and of provided/. No file is returned that would replace one of them.
    """
    candidates = {path for path in paths if path not in submission_paths and not is_reserved(path)}
    modules = {path for path in candidates if path.endswith(".py")}
    test_directories = tuple(f"{path.partition('/')[0]}/" for path in test_paths if "/" in path)
    literals = PathLiterals()
    suite: set[str] = set()
    pending = list(test_paths)
    while pending:
        if (path := pending.pop()) in suite:
            continue
        suite.add(path)
        tree = parse_module(read_file(path))
        literals.add(tree)
        for directory in PurePosixPath(path).parents:
            pending += modules & {(directory / name).as_posix() for name in ("conftest.py", "__init__.py")}
        for name, level in list_imports(tree):
            module = resolve_module(name, path, modules, level)
            # A leftover copy of the solution must not shadow the student's module.
            if module and (module.startswith(test_directories) or not resolve_module(name, path, submission_paths)):
                pending.append(module)
    data_paths = candidates - modules
    named_directories = (f"{component}/" for component in literals.components)
    data_directories = (*test_directories, *named_directories)
    data = {path for path in data_paths if path.startswith(data_directories)}
    base_directories = list_directories(suite)
    data |= literals.select_matches(data_paths, base_directories)
    scripts = (path for path in modules if path.startswith(test_directories))
    data |= {path for path in scripts if literals.names_file(path, base_directories)}
    configs = {find_config(path, read_file) for path in test_paths}
    return suite | data | (configs & candidates)
