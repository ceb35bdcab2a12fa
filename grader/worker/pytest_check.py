"""Runs a selection of the staff's pytest tests on the submission, as one check."""

import contextlib
import io
import os
import re
import sys
from collections.abc import Generator
from importlib import import_module
from pathlib import Path
from typing import Any

from grader.pysource.pytest_config import build_overrides, find_config
from grader.runtime.exceptions import describe_exception, normalize_error_text
from grader.runtime.paths import HOME, STAFF_PATHS, get_relative_path

PYTEST_OPTIONS = "-q -p no:cacheprovider -p no:faulthandler --capture=sys --color=no"
_FIRST_PATH_COMPONENT = re.compile(r"""["'](?:\./)?([\w.-]+)["'/]""")


def preload_pytest() -> None:
    """Import pytest and its built-in plugins, and disable the autoloading of other plugins in `os.environ`."""
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    for name in import_module("_pytest.config").default_plugins:
        import_module(f"_pytest.{name}")
    import_module("pytest")


def run_tests(node_id: str) -> dict[str, Any]:
    """Run the tests under `node_id`. Return each test's outcome, and the explanation of the first failure.

    Discards stdout. Additions to `sys.path` persist, and conflicting staff modules are removed from `sys.modules`.
    """
    test_path = node_id.partition("::")[0]
    config_path = find_config(test_path, _read_staff_file)
    arguments = [*PYTEST_OPTIONS.split(), f"--rootdir={HOME}", f"--confcutdir={HOME}"]
    arguments += ["-c", HOME + config_path if config_path else os.devnull]  # never a file of the submission
    arguments += build_overrides(_read_staff_file(config_path) or b"")
    if os.path.isdir(source_directory := f"{HOME}src") and source_directory not in sys.path:
        sys.path.append(source_directory)  # as an editable install would
    _evict_shadowing_modules(Path(HOME, test_path))
    recorder = _Recorder()
    working_directory = HOME if config_path or _references_top_level_data() else os.getcwd()
    with contextlib.redirect_stdout(io.StringIO()), contextlib.chdir(working_directory):
        search_path = list(sys.path)
        try:
            import_module("pytest").main([*arguments, HOME + node_id], plugins=[recorder, _wrap_conftests(recorder)])
        finally:
            # A cached conftest.py or test module does not repeat its additions, so they stay, at the lowest priority.
            sys.path[:] = [*search_path, *(entry for entry in sys.path if entry not in search_path)]
    first_failure = recorder.failures[0] if recorder.failures else {"explanation": "", "crash": None}
    return {"outcomes": recorder.outcomes, "reasons": recorder.reasons, **first_failure}


class _Recorder:
    """A pytest plugin that records the results."""

    def __init__(self) -> None:
        self.outcomes: dict[str, str] = {}  # passed, failed, skipped or xfailed, by node id
        self.reasons: dict[str, str] = {}  # for the outcomes that are not among `failures`
        self.failures: list[dict[str, Any]] = []

    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.when != "call" and report.passed:
            return
        if self.outcomes.get(report.nodeid) == "failed":  # a subtest failed
            return
        is_xfailed = report.skipped and hasattr(report, "wasxfail")
        self.outcomes[report.nodeid] = "xfailed" if is_xfailed else report.outcome
        if is_xfailed:
            self.reasons[report.nodeid] = normalize_error_text(_extract_error_lines(report) or report.wasxfail)
        elif report.skipped:
            self._record_skip(report)
        elif report.failed and isinstance(report.longrepr, str):  # a strict xfail passed
            self.reasons[report.nodeid] = normalize_error_text(report.longrepr)

    def pytest_collectreport(self, report: Any) -> None:
        if report.skipped:
            self._record_skip(report)

    def pytest_exception_interact(self, node: Any, call: Any, report: Any) -> None:
        error = call.excinfo.value
        if report.when == "collect":
            error = error.__cause__ or error
        self.record_failure(node.name, error, _extract_error_lines(report))

    def record_failure(self, name: str, error: BaseException, explanation: str = "") -> None:
        """Append `error` to `failures`. It counts as a crash if it is in student code or has a sandbox cause."""
        error_info = describe_exception(error)
        crash = error_info if error_info.file or error_info.unserved else None
        self.failures.append(
            {"explanation": normalize_error_text(f"{name}: {explanation or error_info.text}"), "crash": crash}
        )

    def _record_skip(self, report: Any) -> None:
        self.reasons[report.nodeid] = normalize_error_text(
            report.longrepr[-1] if isinstance(report.longrepr, tuple) else "Skipped"
        )


def _wrap_conftests(recorder: _Recorder) -> object:
    """Return a plugin that records an exception in the import of a conftest.py, for which pytest makes no report."""

    def load_conftests() -> Generator[None, object, object]:
        try:
            return (yield)
        except Exception as error:
            recorder.record_failure("conftest.py", error.__cause__ or error)
            raise

    hook = import_module("pytest").hookimpl(wrapper=True)(load_conftests)
    return type("ConftestWrapper", (), {"pytest_load_initial_conftests": staticmethod(hook)})()


def _extract_error_lines(report: Any) -> str:
    """Return the lines of `report` that pytest marks with "E", without that prefix."""
    return "\n".join(line[1:].strip() for line in report.longreprtext.splitlines() if line.startswith("E "))


def _read_staff_file(path: str) -> bytes | None:
    """Return the content of `path`, relative to HOME, or None if it is missing or is not a staff file."""
    file = Path(HOME, path)
    return file.read_bytes() if str(file) in STAFF_PATHS and file.is_file() else None


def _references_top_level_data() -> bool:
    """Return True if the staff's code names a data path that starts at HOME, and not in the working directory.

    Always returns True if the working directory is HOME.
    """
    current_prefix = get_relative_path(os.getcwd() + os.sep)
    if not current_prefix:
        return True
    staff_paths = [get_relative_path(path) for path in STAFF_PATHS]
    data_paths = [path for path in staff_paths if not path.endswith(".py")]
    top_level_names = {path.partition("/")[0] for path in data_paths} - {current_prefix.partition("/")[0]}
    top_level_names -= {
        path.removeprefix(current_prefix).partition("/")[0] for path in data_paths if path.startswith(current_prefix)
    }
    sources = (_read_staff_file(path) or b"" for path in staff_paths if path.endswith(".py"))
    return any(top_level_names & {*_FIRST_PATH_COMPONENT.findall(code.decode(errors="replace"))} for code in sources)


def _evict_shadowing_modules(test_file: Path) -> None:
    """Remove from `sys.modules` the staff's modules from other directories that are named like those of `test_file`."""
    directory = test_file.parent
    while str(directory / "__init__.py") in STAFF_PATHS and directory != Path(HOME):
        directory = directory.parent
    for path in map(Path, STAFF_PATHS):
        if path.suffix == ".py" and path.is_relative_to(directory):
            name = ".".join(path.relative_to(directory).with_suffix("").parts).removesuffix(".__init__")
            loaded_path = getattr(sys.modules.get(name), "__file__", None)
            if loaded_path in STAFF_PATHS and loaded_path != str(path):
                del sys.modules[name]
