"""Runs notebook cells in IPython's own shell. IPython is imported only when a notebook needs it."""

import __future__

import ast
import atexit
import builtins
import os
import re
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from types import ModuleType, SimpleNamespace
from typing import TYPE_CHECKING, Any, Protocol

from msgspec import structs

from grader.pysource.notebook import split_cells
from grader.pysource.parsing import SourceFile
from grader.runtime import inline_figures
from grader.runtime.exceptions import describe_exception
from grader.runtime.failures import failure_log
from grader.runtime.paths import HOME, get_relative_path
from grader.runtime.statements import SkippedStatement, StatementRunner, quote_unknown_annotations, split_imports

DEFINED_NAME = re.compile(r"^ *(?:(?:def|class) +(\w+)|(\w+) *=[^=])", re.MULTILINE)
CONTINUED_COMMAND = re.compile(r"^[ \t]*(?:\w+ *= *)?[!%].*\\\n(?:.*\\\n)*.*", re.MULTILINE)
TOP_LEVEL_AWAIT = re.compile(r"^(?:[^\s#][^\n#]*)?\bawait\b", re.MULTILINE)
KERNEL_MAX_COLUMNS = 20
HARMLESS_COMMAND = re.compile(r".*\b(pip3?|conda|apt(-get)?)\b|\s*(ls|pwd|nvidia-smi|nvcc|head|cat|echo|which|du|df)\b")
"""A shell command that creates none of the files that the code reads."""


class SourceLoader(Protocol):
    """What the shell needs from the loader of a submission."""

    runner: StatementRunner

    def read_source(self, path: str) -> SourceFile: ...


@dataclass(frozen=True)
class CellContext:
    """The source location and loader of the code that the shell is running."""

    loader: SourceLoader
    path: str
    skipped_lines: Collection[int]  # on which the statements that must not run start
    line_offset: int = 0
    needs_event_loop: bool = False  # the notebook awaits at top level
    statement_line: int = 0  # of the top-level statement that is running


def run_notebook(
    text: str, path: str, module: ModuleType, loader: SourceLoader, skipped_lines: Collection[int]
) -> None:
    """Run the cells of the text form `text` in the namespace of `module`, as "Run all" would.

    Also appends "" to `sys.path`, and sets pandas' column limit to a kernel's. Both changes persist.
    """
    shell = create_shell()
    sys.path.append("")  # a kernel imports from the current directory, also after `%cd`
    with shell.use_module(module), inline_figures.use_inline_backend(shell):
        if pandas := sys.modules.get("pandas"):  # preloaded, it has assumed a terminal, and would print fewer columns
            pandas.set_option("display.max_columns", KERNEL_MAX_COLUMNS)
        needs_event_loop = bool(TOP_LEVEL_AWAIT.search(text))
        shell.run_cells(text, CellContext(loader, path, skipped_lines, needs_event_loop=needs_event_loop))


@cache
def create_shell() -> Any:
    """Return this process's shell. It stays invisible to other code until it runs a notebook."""
    from IPython.core.compilerop import CachingCompiler
    from IPython.core.displayhook import DisplayHook
    from IPython.core.displaypub import DisplayPublisher
    from IPython.core.interactiveshell import InteractiveShell
    from traitlets.config import Config

    def create_silent_subclass(base: type, *methods: str) -> type:
        return type(base.__name__, (base,), dict.fromkeys(methods, _do_nothing))

    shell_class = type("NotebookShell", (ShellOverrides, InteractiveShell), {})
    shell = shell_class(
        config=Config(HistoryManager={"enabled": False, "hist_file": ":memory:"}),
        compiler_class=type("CellCompiler", (CompilerOverrides, CachingCompiler), {}),
        # Jupyter shows results and rich output apart from what is printed.
        displayhook_class=create_silent_subclass(DisplayHook, "write_output_prompt", "write_format_data"),
        display_pub_class=create_silent_subclass(DisplayPublisher, "publish", "clear_output"),
        separate_out="",
        separate_out2="",
        colors="nocolor",
    )
    shell.compile.shell = shell
    shell.db = {}  # by default a directory, which `%cd` writes to
    shell.display_formatter.active_types = ["text/plain"]
    shell.set_hook("show_in_pager", _do_nothing)
    atexit.unregister(shell.atexit_operations)
    return shell


class CompilerOverrides:
    """Gives all code that the shell compiles, that of `%time` too, the notebook's path and line numbers."""

    shell: Any

    def cache(self, *_: object, **__: object) -> str:
        """Return the notebook's path as the cell's file name, and cache nothing."""
        return str(self.shell.context.path)

    def ast_parse(self, source: str, filename: str = "", symbol: str = "exec") -> Any:
        context = self.shell.context
        return super().ast_parse("\n" * context.line_offset + source, context.path, symbol)  # type: ignore[misc]

    def __call__(self, source: Any, filename: str, *args: Any, **kwargs: Any) -> Any:
        return super().__call__(source, self.shell.context.path, *args, **kwargs)  # type: ignore[misc]


if TYPE_CHECKING:
    _ShellBase = Any
else:
    _ShellBase = object


class ShellOverrides(_ShellBase):  # type: ignore[misc]
    """How the shell differs from a kernel's: it writes no files of its own, and runs no shell commands."""

    context: CellContext
    user_module: Any
    kernel = None  # libraries distinguish a notebook from a terminal by this attribute

    def init_ipython_dir(self, _: object) -> None:
        """Use HOME as the IPython directory, so that none is created."""
        self.ipython_dir = HOME

    def init_profile_dir(self, _: object) -> None:
        """Use a stub profile that points to HOME, so that no profile directory is created."""
        self._trait_values["profile_dir"] = SimpleNamespace(location=HOME, pid_dir=HOME, startup_dir=HOME)

    def init_builtins(self) -> None:
        """Create only the builtin trap. `use_module` adds `__IPYTHON__` and `display` to the builtins later."""
        from IPython.core.builtin_trap import BuiltinTrap

        self.builtin_trap = BuiltinTrap(shell=self)

    def init_sys_modules(self) -> None:
        """Do nothing, where IPython would replace `sys.modules["__main__"]`. The loader decides what that is."""

    def enable_gui(self, gui: object = None) -> None:
        """Do nothing: there is no GUI event loop to integrate."""

    def ask_exit(self) -> None:
        """Do nothing: `exit()` would end a kernel only after the cell, and the checks still need the process."""

    def showtraceback(self, *_: object, **__: object) -> None:
        """Print nothing, and store the exception in `sys.last_value` and its siblings. The runner reports it."""
        vars(sys).update(zip(("last_type", "last_value", "last_traceback"), sys.exc_info(), strict=True))

    showsyntaxerror = showindentationerror = show_usage_error = showtraceback

    @contextmanager
    def use_module(self, module: ModuleType) -> Iterator[None]:
        """Return a context in which cells run in `module`. Afterwards, its functions can still use the shell."""
        from IPython.core.interactiveshell import InteractiveShell
        from IPython.display import display

        InteractiveShell._instance = self  # for `get_ipython()`
        vars(builtins).update(__IPYTHON__=True, display=display)
        previous = self.user_module
        self.user_module, self.user_ns = self.prepare_user_module(module)
        self.init_user_ns()
        try:
            yield
        finally:
            self.user_module, self.user_ns = self.prepare_user_module(previous if self._is_in_cell() else module)

    def run_cells(self, text: str, context: CellContext, store_history: bool = True) -> None:
        """Run each cell of the notebook text form `text` under `context`, then restore any outer context."""
        outer = getattr(self, "context", context)
        try:
            for source, line_offset in split_cells(text):
                self.context = replace(context, line_offset=line_offset)
                self.run_cell(source.removesuffix("\n"), store_history=store_history)
        finally:
            self.context = outer

    def run_cell(self, raw_cell: str, *args: Any, **kwargs: Any) -> Any:
        """Run `raw_cell` with the notebook's line numbers, and record it as skipped if it does not compile.

        Unlike in IPython, an execution error that the statement runner does not suppress is raised.
        """
        source = CONTINUED_COMMAND.sub(_join_continued_lines, raw_cell)
        blank_line_count = source[: len(source) - len(source.lstrip())].count("\n")  # IPython removes them
        with self._move_context(line_offset=self.context.line_offset + blank_line_count):
            result = super().run_cell(source, *args, **kwargs)
            if result.error_before_exec:
                self._record_invalid_cell(raw_cell, result.error_before_exec)
        if result.error_in_exec:  # only a strict runner lets one through
            raise result.error_in_exec
        return result

    def should_run_async(self, *args: Any, **kwargs: Any) -> bool:
        """Return True for every top-level cell of a notebook that awaits, and otherwise defer to IPython.

        A kernel runs all cells in its event loop. Here other notebooks run outside one, so that `asyncio.run` works.
        """
        if self.context.needs_event_loop and not self._is_in_cell():
            return True
        return bool(super().should_run_async(*args, **kwargs))

    async def run_ast_nodes(self, nodelist: list[ast.stmt], cell_name: str, interactivity: str, **options: Any) -> bool:
        """Run each statement by itself, so that a failure does not end the cell."""
        from IPython.core.interactiveshell import ExecutionResult

        context = self.context
        runner = context.loader.runner
        statements = [
            statement for statement in split_imports(nodelist) if statement.lineno not in context.skipped_lines
        ]
        for statement in statements:
            if runner.skip_if_stopped(statement, context.path, self.user_ns):
                continue
            display_mode = interactivity if statement is statements[-1] or interactivity == "all" else "none"
            result = ExecutionResult(None)
            with (
                runner.catch_failure(statement, context.path, self.user_ns),
                self._move_context(statement_line=statement.lineno),
            ):
                if not self.compile.flags & __future__.annotations.compiler_flag:
                    quote_unknown_annotations(statement, self.user_ns)
                await super().run_ast_nodes([statement], cell_name, display_mode, options["compiler"], result)
                result.raise_error()
        return False

    def transform_ast(self, node: ast.AST) -> Any:
        return self.context.loader.runner.instrument(super().transform_ast(node), self.context.path)

    def run_line_magic(self, magic_name: str, line: str, _stack_depth: int = 1) -> Any:
        """Run a line magic, except that `%matplotlib` is ignored and `%timeit` runs once by default."""
        if magic_name == "matplotlib":
            return None  # figures are inline already, and no other backend has a screen
        with self._move_context(line_offset=sys._getframe(1).f_lineno - 1):
            return super().run_line_magic(magic_name, _limit_repetitions(magic_name, line), _stack_depth + 1)

    def run_cell_magic(self, magic_name: str, line: str, cell: str) -> Any:
        """Run a cell magic, except that script magics are skipped and `%%timeit` runs once by default."""
        owner = getattr(self.find_cell_magic(magic_name), "__module__", "")
        if owner == "IPython.core.magics.script":  # `%%bash` and the like
            return self.system(cell)
        with self._move_context(line_offset=sys._getframe(1).f_lineno):
            return super().run_cell_magic(magic_name, _limit_repetitions(magic_name, line), cell)

    def system(self, command: str) -> None:
        """Record `command` as skipped without running it, and note in `failure_log` if it may have created files."""
        failure_log.has_skipped_download |= not HARMLESS_COMMAND.match(command)
        self.context.loader.runner.record_command(self.context.path, self.context.statement_line)

    def getoutput(self, command: str, split: bool = True, depth: int = 0) -> Any:
        """Skip `command` as `system` does, and return empty output."""
        from IPython.utils.text import LSString, SList

        self.system(command)
        return SList() if split else LSString()

    def safe_execfile(self, fname: Any, namespace: dict[str, Any], *_: object, **__: object) -> None:
        """Run the Python file `fname` in `namespace` through the statement runner, for `%run`."""
        loader = self.context.loader
        source = loader.read_source(os.path.abspath(fname))
        with _prepend_to_search_path(os.path.dirname(source.path)):
            loader.runner.run_tree(source.parsed.tree, source.path, namespace)

    def safe_execfile_ipy(self, fname: Any, **_: object) -> None:
        """Run the cells of the notebook `fname` in the current namespace, for `%run`."""
        loader = self.context.loader
        source = loader.read_source(os.path.abspath(fname))
        with _prepend_to_search_path(os.path.dirname(source.path)):
            self.run_cells(source.notebook_text, CellContext(loader, source.path, ()), store_history=False)

    def _is_in_cell(self) -> bool:
        return bool(self.context.statement_line)

    @contextmanager
    def _move_context(self, **position: int) -> Iterator[None]:
        """Return a context in which the fields of `self.context` named in `position` are replaced."""
        outer = self.context
        self.context = replace(outer, **position)  # type: ignore[arg-type]
        try:
            yield
        finally:
            self.context = outer

    def _record_invalid_cell(self, source: str, error: BaseException) -> None:
        """Record the cell `source` as skipped, and the names that it appears to define as undefined."""
        error_info = describe_exception(error)
        if error_info.file != get_relative_path(self.context.path):
            error_info = structs.replace(
                error_info, file=get_relative_path(self.context.path), line=self.context.line_offset + 1
            )
        failure_log.record_undefined(map("".join, DEFINED_NAME.findall(source)), error_info)
        self.context.loader.runner.skipped.append(SkippedStatement(error_info.file, error_info.line, error_info, error))


def _join_continued_lines(command: re.Match[str]) -> str:
    """Return `command` on one line, followed by empty ones. IPython would drop them, which shifts the line numbers."""
    return command[0].replace("\\\n", " ") + "\n" * command[0].count("\n")


def _limit_repetitions(magic_name: str, line: str) -> str:
    """Make `%timeit` run its statement once, since by default it repeats it for seconds."""
    return f"-n 1 -r 1 {line}" if magic_name == "timeit" and not re.search(r"(^|\s)-[nr]", line) else line


@contextmanager
def _prepend_to_search_path(directory: str) -> Iterator[None]:
    sys.path.insert(0, directory)
    try:
        yield
    finally:
        sys.path.remove(directory)


def _do_nothing(*_: object, **__: object) -> None:
    pass
