"""Tree shaking: extraction of the code that given functions depend on, without comments and docstrings."""

import ast
import re
import symtable
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from copy import copy
from pathlib import PurePosixPath

from grader.file_tree import FileTree
from grader.pysource.names import list_bound_names

ALL_NAMES = "*"
PYTEST_HOOK_PREFIXES = "pytest", "setup", "teardown"
Dependency = tuple[str, str]
"""A module's path and a top-level name in it. An empty name requires only that the module can be imported."""


def extract_reachable_code(
    files: FileTree,
    roots: Iterable[Dependency],
    find_extra_dependencies: Callable[[str, ast.Module], Iterable[Dependency]] | None = None,
) -> FileTree:
    """Return the modules of `files` with only the statements reachable from `roots`, without comments or docstrings.

    `find_extra_dependencies` receives a path and its retained statements, and returns further dependencies.
    """
    trees = {path: ast.parse(content) for path, content in files.items()}
    required_names: dict[str, set[str]] = defaultdict(set)
    pending = list(roots)
    while pending:
        path, name = pending.pop()
        if name not in required_names[path]:
            required_names[path].add(name)
            statements = _select_statements(trees[path], required_names[path])
            pending += _find_dependencies(path, statements, files)
            if find_extra_dependencies:
                pending += find_extra_dependencies(path, ast.Module(statements, []))
    return {
        path: _unparse_without_docstrings(_select_statements(trees[path], names))
        for path, names in sorted(required_names.items())
    }


def is_test(node: ast.AST) -> bool:
    """Return True if `node` defines a function whose name starts with "test"."""
    return isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and node.name.startswith("test")


def list_global_names(tree: ast.Module) -> Iterator[str]:
    """Yield the global names that `tree` reads."""
    return _list_referenced_globals(symtable.symtable(ast.unparse(tree), "<excerpt>", "exec"))


def list_fixture_names(tree: ast.Module) -> Iterator[str]:
    """Yield the names of the fixtures that the tests and fixtures in `tree` may request."""
    looks_up_fixtures = any(getattr(node, "attr", "") == "getfixturevalue" for node in ast.walk(tree))
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and (
            is_test(node) or "fixture" in _unparse_decorators(node)
        ):
            yield from (argument.arg for argument in (*node.args.args, *node.args.kwonlyargs))
        elif isinstance(node, ast.Call) and getattr(node.func, "attr", "") == "usefixtures":
            yield from (str(argument.value) for argument in node.args if isinstance(argument, ast.Constant))
        elif looks_up_fixtures and isinstance(node, ast.Constant) and str(node.value).isidentifier():
            yield str(node.value)


def _select_statements(tree: ast.Module, names: set[str]) -> list[ast.stmt]:
    """Return the top-level statements of `tree` that bind or modify `names`, or that may have side effects.

    Imports are pruned to `names`, pytest hooks and autouse fixtures are retained, and ALL_NAMES selects everything.
    """
    selected: list[ast.stmt] = []
    for statement in tree.body:
        if isinstance(statement, ast.Import | ast.ImportFrom) and getattr(statement, "module", "") != "__future__":
            pruned_import = copy(statement)
            pruned_import.names = [
                alias for alias in statement.names if {ALL_NAMES, *list_bound_names(alias)} & names or alias.name == "*"
            ]
            if pruned_import.names:
                selected.append(pruned_import)
        elif ALL_NAMES in names:
            selected.append(statement)
        else:
            written_names = _get_written_names(statement)
            if not written_names or written_names & names or _is_implicitly_used_by_pytest(statement):
                selected.append(statement)
    return selected


def _get_written_names(statement: ast.stmt) -> set[str]:
    """Return the names that `statement` binds or modifies. If there are none, it may exist for a side effect."""
    if isinstance(statement, ast.ImportFrom):
        return set()
    targets = statement.targets if isinstance(statement, ast.Assign) else []
    target_names = {node.id for target in targets for node in ast.walk(target) if isinstance(node, ast.Name)}
    if aliases := re.findall(r"fixture\(.*\bname='(\w+)'", _unparse_decorators(statement)):
        return {*list_bound_names(statement), *aliases}
    return {*list_bound_names(statement)} if target_names <= {"sys", "os"} else target_names


def _is_implicitly_used_by_pytest(statement: ast.stmt) -> bool:
    """Return True for an autouse fixture, or a statement that binds a name with one of PYTEST_HOOK_PREFIXES."""
    return "autouse" in _unparse_decorators(statement) or any(
        name.startswith(PYTEST_HOOK_PREFIXES) for name in list_bound_names(statement)
    )


def _find_dependencies(path: str, statements: list[ast.stmt], files: FileTree) -> Iterator[Dependency]:
    """Yield what the `statements` of `path` depend on: globals, fixtures and relative imports within `files`."""
    nodes = [node for statement in statements for node in ast.walk(statement)]
    attributes: dict[str, set[str]] = defaultdict(set)
    attribute_owners = set()
    for node in nodes:
        if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
            attributes[node.value.id].add(node.attr)
            attribute_owners.add(node.value)
    directly_used_names = {node.id for node in nodes if isinstance(node, ast.Name) and node not in attribute_owners}
    tree = ast.Module(statements, [])
    yield from ((path, name) for name in {*list_global_names(tree), *list_fixture_names(tree)})
    for node in nodes:
        if isinstance(node, ast.ImportFrom) and node.level:
            package = PurePosixPath(path).parents[node.level - 1].joinpath(*(node.module or "").split("."))
            for alias in node.names:
                name = alias.asname or alias.name
                if module := _find_module_path(package / alias.name, files):
                    used_names = {ALL_NAMES} if name in directly_used_names else attributes[name]
                    yield from ((module, used_name) for used_name in ["", *used_names])
                if module := _find_module_path(package, files):
                    yield module, alias.name


def _list_referenced_globals(scope: symtable.SymbolTable) -> Iterator[str]:
    yield from (symbol.get_name() for symbol in scope.get_symbols() if symbol.is_referenced() and symbol.is_global())
    for child_scope in scope.get_children():
        yield from _list_referenced_globals(child_scope)


def _unparse_decorators(node: ast.AST) -> str:
    """Return the concatenated source of the decorators of `node`, or "" if it has none."""
    return "".join(map(ast.unparse, getattr(node, "decorator_list", [])))


def _find_module_path(path: PurePosixPath, files: FileTree) -> str:
    """Return the module or package file in `files` for the extensionless `path`, or ""."""
    return next((candidate for candidate in (f"{path}.py", f"{path}/__init__.py") if candidate in files), "")


def _unparse_without_docstrings(statements: list[ast.stmt]) -> bytes:
    tree = ast.parse(ast.unparse(ast.Module(statements, [])))
    for node in ast.walk(tree):
        if (
            isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef)
            and ast.get_docstring(node) is not None
        ):
            node.body = node.body[1:] or [ast.Pass()]
    return f"{ast.unparse(tree)}\n".encode()
