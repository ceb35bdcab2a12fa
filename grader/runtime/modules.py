"""Imports a submission's files with `importlib`, each in its package."""

import ast
import importlib
import linecache
import os
import sys
import traceback
from collections.abc import Collection
from importlib.machinery import BuiltinImporter, FileFinder, FrozenImporter, ModuleSpec, SourceFileLoader
from importlib.util import module_from_spec, spec_from_file_location
from types import ModuleType
from typing import NamedTuple

from grader.pysource import notebook, text
from grader.pysource.names import find_read_names, is_main_block, list_bound_names
from grader.pysource.parsing import SourceFile, parse_source
from grader.runtime import shell
from grader.runtime.patching import replace_attributes
from grader.runtime.paths import HOME
from grader.runtime.statements import Namespace, StatementRunner

ROOT_PACKAGE = "submission"
"""The name of the submission's top directory, if a file in it has a relative import."""


class SubmissionLoader:
    """Loads one submission's files. Their statements go through `runner`."""

    def __init__(self, runner: StatementRunner, requested_names: Collection[str] | None = None) -> None:
        """A notebook's `__main__` block runs if it binds one of `requested_names`. With None, it always does."""
        self.runner = runner
        self.namespaces: list[Namespace] = []
        self._requested_names = requested_names
        self._main_source: SourceFile | None = None  # read, and yet to be imported
        self._trees: dict[str, ast.Module] = {}

    def prepare_shell(self) -> None:
        """Import IPython, before a file of the submission can shadow a module that it needs."""
        shell.create_shell()

    def install(self, directories: list[str], fallback_directories: list[str]) -> None:
        """Search `directories` before the libraries and `fallback_directories` after them, loading through this.

        Changes `sys.path` and `sys.path_hooks` permanently, and unloads the modules that `directories` shadow.
        """
        sys.path_hooks.insert(0, self._create_finder)
        for cached in [entry for entry in sys.path_importer_cache if f"{entry}{os.sep}".startswith(HOME)]:
            del sys.path_importer_cache[cached]
        sys.path[:] = [*directories, *sys.path, *fallback_directories]
        for directory in directories:
            _unload_shadowed_modules(directory)

    def import_file(self, source: SourceFile) -> ModuleType:
        """Import `source` as `python -c "import package.module"` would, but with its directory as the current one.

        The changes to the working directory, `sys.argv` and `sys.path` persist.
        """
        directory = os.path.dirname(source.path)
        home = HOME.rstrip(os.sep)
        packages = _find_package_directories(source)
        names = [os.path.basename(package) for package in packages]
        os.chdir(directory)
        sys.argv = [os.path.basename(source.path)]
        if source.notebook_text:
            self.prepare_shell()
        if not packages:
            self.install(list(dict.fromkeys([directory, home])), [])
        elif packages[0] == home:
            self.install([home], [directory])
            names[0] = ROOT_PACKAGE
            sys.modules[ROOT_PACKAGE] = module_from_spec(ModuleSpec(ROOT_PACKAGE, None, is_package=True))
            sys.modules[ROOT_PACKAGE].__path__.append(home)
        else:
            self.install(list(dict.fromkeys([os.path.dirname(packages[0]), home])), [directory])
        stem = os.path.splitext(os.path.basename(source.path))[0]
        name = ".".join(names if names and stem == "__init__" else [*names, stem])
        sys.modules.pop(name, None)
        self._main_source = source
        finder = _MainFileFinder(name, source.path, self)
        sys.meta_path.insert(0, finder)
        try:
            return importlib.import_module(name)
        finally:
            sys.meta_path.remove(finder)

    def execute_module(self, module: ModuleType, path: str) -> None:
        """Run the file `path` in `module`. If it is the main file and a notebook, `module` becomes `__main__`.

        If the `import` is inside a `try`, an exception propagates to it instead of being recorded and skipped.
        """
        source = self._main_source if self._main_source and self._main_source.path == path else None
        if source:
            self._main_source = None
            if source.notebook_text:
                module.__name__ = "__main__"
                sys.modules["__main__"] = module
        strictness = {"is_strict": True, "allows_missing_modules": False}
        with replace_attributes(self.runner, **strictness if source is None and self._is_importing_in_try() else {}):
            self.run_source(source or self.read_source(path), module)

    def run_source(self, source: SourceFile, module: ModuleType) -> None:
        """Run the module or notebook `source` in the namespace of `module`."""
        self.namespaces.append(vars(module))
        if source.notebook_text:
            skipped_lines = self._find_unneeded_main_blocks(source.parsed.tree)
            shell.run_notebook(source.notebook_text, source.path, module, self, skipped_lines)
            return
        for line in source.parsed.magic_lines:
            self.runner.record_command(source.path, line)
        self.runner.run_tree(source.parsed.tree, source.path, vars(module))

    def read_source(self, path: str) -> SourceFile:
        """Read and parse the file `path`, and put it in `linecache`. Raises SyntaxError for an invalid Python file."""
        content = text.read_bytes(path)
        source = (
            notebook.convert_to_text(content)
            if notebook.is_notebook(path, content)
            else text.decode_with_fallback(content)[0]
        )
        parsed = parse_source(source, path, skip_invalid_cells=True)
        # For whatever reads source: tracebacks, TorchScript and the checks.
        linecache.cache[path] = len(parsed.text), None, [f"{line}\n" for line in parsed.text.split("\n")], path
        self._trees[path] = parsed.tree
        return SourceFile(path, source if notebook.CELL.match(source) else "", parsed)

    def _is_importing_in_try(self) -> bool:
        """Return whether the innermost frame of a file that this loader has read is in a `try` body with handlers."""
        for frame, line in traceback.walk_stack(sys._getframe()):
            if tree := self._trees.get(frame.f_code.co_filename):
                return any(line in lines for lines in _list_try_bodies(tree))
        return False

    def _find_unneeded_main_blocks(self, tree: ast.Module) -> set[int]:
        """Return the first lines of the `__main__` blocks that define nothing for the checks or for other cells."""
        blocks = [statement for statement in tree.body if is_main_block(statement)]
        if self._requested_names is None or not blocks:
            return set()
        others = ast.Module([statement for statement in tree.body if statement not in blocks], [])
        needed = {*self._requested_names, *find_read_names(others)}
        return {block.lineno for block in blocks if needed.isdisjoint(list_bound_names(block))}

    def _create_finder(self, directory: str) -> FileFinder:
        """Return the `sys.path_hooks` finder for `directory`. Raises ImportError to decline one outside HOME."""
        if not f"{os.path.abspath(directory)}{os.sep}".startswith(HOME):
            raise ImportError(f"{directory} is not in the submission")
        return FileFinder(directory, (lambda name, path: _Loader(name, path, self), [".py"]))  # type: ignore[arg-type]


class _Loader(SourceFileLoader):
    def __init__(self, name: str, path: str, submission: SubmissionLoader) -> None:
        super().__init__(name, path)
        self.submission = submission

    def exec_module(self, module: ModuleType) -> None:
        self.submission.execute_module(module, os.path.abspath(self.path))


class _MainFileFinder(NamedTuple):
    """Finds a check's `file`, also if it is a notebook or has the name of a built-in module."""

    name: str
    path: str
    submission: SubmissionLoader

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if name != self.name:
            return None
        return spec_from_file_location(name, self.path, loader=_Loader(name, self.path, self.submission))


def get_submission_loader(module: ModuleType) -> SubmissionLoader:
    """Return the loader that imported the student's `module`."""
    assert module.__spec__ and isinstance(module.__spec__.loader, _Loader)
    return module.__spec__.loader.submission


def _find_package_directories(source: SourceFile) -> list[str]:
    """Return the directories of the packages that hold `source`, outermost first.

    A directory is a package if it has an `__init__.py`, or if a relative import in `source` reaches it.
    """
    imports = [node for node in ast.walk(source.parsed.tree) if isinstance(node, ast.ImportFrom)]
    optional_lines = {line for lines in _list_try_bodies(source.parsed.tree) for line in lines}
    relative_depth = max((node.level for node in imports if node.lineno not in optional_lines), default=0)
    directories: list[str] = []
    directory = os.path.dirname(source.path)
    while f"{directory}{os.sep}".startswith(HOME):
        is_below_home = f"{directory}{os.sep}" != HOME
        is_regular = is_below_home and os.path.isfile(os.path.join(directory, "__init__.py"))
        if "." in directory.removeprefix(HOME.rstrip(os.sep)) or not (is_regular or len(directories) < relative_depth):
            break
        directories.insert(0, directory)
        directory = os.path.dirname(directory)
    return directories


def _list_try_bodies(tree: ast.Module) -> list[range]:
    """Return the line numbers of the body of each `try` in `tree` that handles exceptions."""
    bodies = [node.body for node in ast.walk(tree) if isinstance(node, ast.Try) and node.handlers]
    return [range(body[0].lineno, (body[-1].end_lineno or 0) + 1) for body in bodies]


def _unload_shadowed_modules(directory: str) -> None:
    """Forget the preloaded modules that a file in `directory` would shadow in a new interpreter."""
    for entry in os.listdir(directory):
        name = entry.removesuffix(".py")
        if name not in sys.modules or name == "__main__":
            continue
        is_module = entry.endswith(".py") or os.path.isfile(os.path.join(directory, entry, "__init__.py"))
        if is_module and not (BuiltinImporter.find_spec(name) or FrozenImporter.find_spec(name)):
            for loaded in [loaded for loaded in sys.modules if loaded.partition(".")[0] == name]:
                del sys.modules[loaded]
