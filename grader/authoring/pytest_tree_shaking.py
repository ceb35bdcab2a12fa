"""Tree shaking of a pytest suite, to retain only what its public tests depend on."""

import ast
from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import partial

from grader.authoring.tree_shaking import (
    ALL_NAMES,
    Dependency,
    extract_reachable_code,
    is_test,
    list_fixture_names,
    list_global_names,
)
from grader.file_tree import FileTree
from grader.labspec.pytest_suite import PathLiterals, list_directories, list_dynamic_imports, resolve_module
from grader.pysource.names import list_bound_names
from grader.pysource.pytest_config import find_config


def extract_public_suite(
    files: FileTree, public_tests: Collection[str], private_tests: Collection[str] = ()
) -> FileTree:
    """Return the code, configuration and data of `files` that the node ids `public_tests` need.

    A data file that they reach only by a pattern is left out if `private_tests` reach it too.
    """
    if not public_tests:
        return {}
    public_code = _extract_code(files, public_tests)
    private_code = _extract_code(files, private_tests)
    public_literals = _collect_literals(public_code)
    public_directories = list_directories(public_code)
    data_paths = files.keys() - public_code.keys() - {test.partition("::")[0] for test in private_tests}
    candidates = [path for path in data_paths if not path.endswith(".py")]
    paths = public_literals.select_matches(candidates, public_directories, innermost_only=True)
    paths -= _collect_literals(private_code).select_matches(paths, list_directories(private_code))
    paths |= {path for path in data_paths if public_literals.names_file(path, public_directories)}
    paths |= {find_config(test.partition("::")[0], files.get) for test in public_tests} & files.keys()
    return public_code | {path: files[path] for path in sorted(paths)}


def _collect_literals(code: FileTree) -> PathLiterals:
    literals = PathLiterals()
    for content in code.values():
        literals.add(ast.parse(content))
    return literals


def _extract_code(files: FileTree, tests: Collection[str]) -> FileTree:
    """Return the modules of `files`, reduced to the statements that the node ids `tests` reach, by path."""
    selectors: dict[str, list[list[str]]] = defaultdict(list)
    for test in tests:
        path, *names = test.partition("[")[0].split("::")
        selectors[path].append(names)
    modules = {path: content for path, content in files.items() if path.endswith(".py")}
    dependencies: list[Dependency] = []
    for path, name_lists in selectors.items():
        tree = ast.parse(files[path])
        for node in tree.body:
            methods = [names[1:] for names in name_lists if isinstance(node, ast.ClassDef) and names[:1] == [node.name]]
            if isinstance(node, ast.ClassDef) and methods and all(methods) and all(name_lists):
                node.body = [
                    member for member in node.body if not is_test(member) or [*list_bound_names(member)] in methods
                ]
                node.body = node.body or [ast.Pass()]
        modules[path] = ast.unparse(tree).encode()
        dependencies += [(path, names[0] if names else ALL_NAMES) for names in name_lists]
    conftests = {(directory / "conftest.py").as_posix() for directory in list_directories(selectors)} & modules.keys()
    fixture_modules = set(conftests)
    for path in [*conftests, *selectors]:
        plugins = list_dynamic_imports(ast.parse(modules[path]))
        fixture_modules.update(filter(None, (resolve_module(name, path, modules) for name in plugins)))
    dependencies += [(path, "") for path in conftests]
    return extract_reachable_code(modules, dependencies, partial(_find_pytest_dependencies, modules, fixture_modules))


def _find_pytest_dependencies(
    modules: FileTree, fixture_modules: Collection[str], path: str, tree: ast.Module
) -> Iterator[Dependency]:
    """Yield what the statements `tree` of the module `path` need through fixtures and absolute imports."""
    packages = {(directory / "__init__.py").as_posix() for directory in list_directories([path])}
    yield from ((package, "") for package in packages & modules.keys())
    fixture_names = set(list_fixture_names(tree))
    yield from ((module, name) for module in fixture_modules for name in fixture_names)
    attributes = {node.attr for node in ast.walk(tree) if isinstance(node, ast.Attribute)}
    dependencies = [(name, attributes) for name in list_dynamic_imports(tree)]
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            dependencies += [(alias.name, attributes) for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and not node.level:
            for alias in node.names:
                if alias.name != "*":
                    dependencies += [(node.module or "", {alias.name}), (f"{node.module}.{alias.name}", attributes)]
                elif path in fixture_modules:  # it may re-export fixtures
                    dependencies.append((node.module or "", {ALL_NAMES}))
                else:
                    dependencies.append((node.module or "", {*list_global_names(tree), *fixture_names}))
    for module_name, names in dependencies:
        if module := resolve_module(module_name, path, modules):
            yield from ((module, name) for name in ["", *names])
