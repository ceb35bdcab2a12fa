"""Access to the grader's own files, in a wheel or a checkout."""

import ast
from collections.abc import Iterable, Iterator
from pathlib import Path

PACKAGE_DIRECTORY = Path(__file__).resolve().parent
SANDBOXED_PACKAGES = "worker", "lab", "runtime", "runtime/compat", "protocol", "pysource"


def get_resource_path(name: str) -> Path:
    """Return the path of the resource `name`, which is inside the package in a wheel and beside it in a checkout."""
    return PACKAGE_DIRECTORY / name if (PACKAGE_DIRECTORY / name).exists() else PACKAGE_DIRECTORY.parent / name


def read_worker_source() -> dict[str, bytes]:
    """Return, by path, the source files of the packages that run inside the sandbox."""
    return _read_source("__init__.py", *(f"{package}/*.py" for package in SANDBOXED_PACKAGES))


def read_judging_source() -> dict[str, bytes]:
    """Return, by path, the source files that compute a verdict from an observation."""
    return _read_source("judging/*.py", "runner/*.py", "labspec/*.py", "lab/*/*.py", "sandbox/response_parser.py")


def collect_imported_source(sources: Iterable[bytes], modules: Iterable[str] = ()) -> dict[str, bytes]:
    """Return, by path, the source of `modules` and of each grader module that they or `sources` transitively import."""
    source_by_path: dict[str, bytes] = {}
    pending_modules = [*modules, *(name for source in sources for name in _iter_imported_modules(ast.parse(source)))]
    while pending_modules:
        name = pending_modules.pop()
        module_path = name.replace(".", "/")
        for file in f"{module_path}.py", f"{module_path}/__init__.py":
            if (
                name.partition(".")[0] == "grader"
                and file not in source_by_path
                and (PACKAGE_DIRECTORY.parent / file).is_file()
            ):
                source_by_path[file] = (PACKAGE_DIRECTORY.parent / file).read_bytes()
                pending_modules += [name.rpartition(".")[0], *_iter_imported_modules(ast.parse(source_by_path[file]))]
    return dict(sorted(source_by_path.items()))


def _iter_imported_modules(node: ast.AST) -> Iterator[str]:
    """Yield the candidate modules that `node` imports, including lazy toolkit modules, but not type-only imports."""
    from grader.lab import LAZY_EXPORT_MODULES

    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom) and node.module:
        lazy_modules = LAZY_EXPORT_MODULES if node.module == "grader.lab" else {}
        yield from [node.module, *(f"{node.module}.{lazy_modules.get(alias.name, alias.name)}" for alias in node.names)]
    elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
        for child in ast.iter_child_nodes(node):
            if not isinstance(child, ast.expr):
                yield from _iter_imported_modules(child)


def _read_source(*patterns: str) -> dict[str, bytes]:
    """Return, by path, the package's files that match `patterns`. Raise FileNotFoundError if a pattern matches none."""
    if unmatched_patterns := [pattern for pattern in patterns if not any(PACKAGE_DIRECTORY.glob(pattern))]:
        raise FileNotFoundError(
            f"no file in {PACKAGE_DIRECTORY} matches {unmatched_patterns[0]}, so a cache key would miss its changes"
        )
    files = sorted(file for pattern in patterns for file in PACKAGE_DIRECTORY.glob(pattern))
    return {file.relative_to(PACKAGE_DIRECTORY.parent).as_posix(): file.read_bytes() for file in files}
