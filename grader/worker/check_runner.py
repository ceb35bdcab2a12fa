"""Loads a lab's checks and runs them on a submission. Both the sandbox and the students' kit use this module."""

import importlib
import io
import os
import pkgutil
import shutil
import sys
from collections import UserDict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from random import seed as seed_python  # by name, since a submission may assign to `random.seed`
from types import ModuleType
from typing import Any

from msgspec import convert
from msgspec.msgpack import encode

import grader.lab
from grader.lab.probe import Probe
from grader.protocol import serialize
from grader.protocol.lazy_numpy import np
from grader.protocol.messages import (
    IMPORT_CHECK_ID,
    LIST_LIBRARIES_CHECK_ID,
    CheckRequest,
    CheckResponse,
    StoppedStatement,
    WorkerConfig,
)
from grader.pysource import text
from grader.runtime import compat, paths
from grader.runtime.exceptions import describe_exception
from grader.runtime.failures import failure_log
from grader.runtime.forbidden_calls import FORBIDDEN_CALL_MONITOR
from grader.runtime.paths import HOME, LAB_DIRECTORY, STAFF_PATHS
from grader.runtime.script import ScriptClient
from grader.runtime.submission import import_submission, record_used_names
from grader.runtime.version_warnings import version_warnings
from grader.worker import perturbation, pytest_check, workspace

ADD_LIBRARY_ADVICE = "A library is added in the lab's requirements.txt."


class LabSetupError(Exception):
    """The lab cannot be loaded. The message is for its author."""


class _CopiedArrays(UserDict[str, Any]):
    """The lab's arrays for one check. Each is copied at its first use, so that no mutation reaches the next check."""

    def __init__(self, arrays: dict[str, Any]) -> None:
        super().__init__(arrays)
        self._shared_ids = set(map(id, arrays.values()))

    def __getitem__(self, name: str) -> Any:
        if id(self.data[name]) in self._shared_ids:
            self.data[name] = self.data[name].copy()
        return self.data[name]


@dataclass
class CheckRunner:
    """The loaded checks and data of a lab, and the student's module once it is imported."""

    config: WorkerConfig
    checks: ModuleType
    data: dict[str, Any]
    student: ModuleType = field(default_factory=lambda: ModuleType("student"))

    def handle_request(
        self, request: CheckRequest, scripts: ScriptClient, observe: Callable[[], object] | None = None
    ) -> bytes:
        """Run `request`, and return its encoded CheckResponse. If given, `observe` replaces `self.observe`.

        Any exception from the check, even SystemExit, is returned in the response instead of being raised.
        """
        observation = b""
        error_info = None
        FORBIDDEN_CALL_MONITOR.start_check(request.forbid)
        with record_used_names(self.student) as used_names:
            try:
                observation = serialize.pack(observe() if observe else self.observe(request, scripts))
            except BaseException as error:
                error_info = describe_exception(error)
        environment_warning = version_warnings.pop_cause() or failure_log.find_unreliable_cause(used_names)
        forbidden_call = FORBIDDEN_CALL_MONITOR.first_violation or scripts.get_first_forbidden_call()
        return encode(
            CheckResponse(observation, error_info, forbidden_call, scripts.get_first_fault(), environment_warning)
        )

    def observe(self, request: CheckRequest, scripts: ScriptClient) -> object:
        """Run the import, library listing, pytest tests or check function of `request`, and return the observation.

        The global random generators are seeded first. An import also replaces `self.student`.
        """
        if request.check == IMPORT_CHECK_ID:
            return self._import_file(request)
        seed_generators(request.seed)
        if request.check == LIST_LIBRARIES_CHECK_ID:
            return sorted(set(_list_importable_names()))
        if request.pytest:
            return pytest_check.run_tests(request.pytest)
        function_name, _, case = request.check.partition(".")
        rng: Any = np.random.Generator(np.random.PCG64(request.seed)) if "numpy" in sys.modules else None
        probe = Probe(case, rng, _CopiedArrays(self.data), request.cpu_limit, scripts.run_script)
        return getattr(self.checks, function_name)(self.student, probe, **request.params)

    def _import_file(self, request: CheckRequest) -> object:
        """Import `request.file` into `self.student`, and return the fields of `ImportResult`."""
        compat.prepare_for_sources(read_sources())
        seed_generators(request.seed)
        has_noise = request.perturbation and request.perturbation.relative_noise
        transform = perturbation.instrument_arithmetic if has_noise else None
        stopped = convert(request.params["stopped"], list[StoppedStatement])
        self.student, observation = import_submission(request.file, self.config, stopped, transform)
        return observation


def load_checks(config: WorkerConfig) -> CheckRunner:
    """Call `prepare_runtime`, and load the lab's libraries, checks and data. Raises LabSetupError.

    The staff's files must be in HOME, since the checks may use them. HOME becomes the working directory.
    """
    prepare_runtime(config)
    _import_libraries(config.imports)
    if config.pytest:
        pytest_check.preload_pytest()
    sys.path.insert(0, HOME)
    checks = _import_checks(config)
    sys.path.remove(HOME)
    if "numpy" in sys.modules:  # or each process would import them, to seed a check and to pack an array
        _import_libraries(["numpy.random", "numpy.ma"])
    return CheckRunner(config, checks, dict(np.load(io.BytesIO(config.data))) if config.data else {})


def prepare_runtime(config: WorkerConfig) -> None:
    """Register the lab's paths, and install the process-wide patches and monitors that a submission runs under.

    Raises LabSetupError if a name in `config.forbid` cannot be resolved.
    """
    paths.register_lab(config.files, config.symlink_paths, config.modules)
    sys.dont_write_bytecode = True
    compat.install_patches()
    version_warnings.install()
    try:
        FORBIDDEN_CALL_MONITOR.enable(config.forbid)
    except ValueError as error:
        raise LabSetupError(f"lab.toml: `forbid`: {error}.") from None


def read_sources() -> list[str]:
    """Return the text of each Python file in HOME."""
    return [text.decode_with_fallback(text.read_bytes(path))[0] for path in workspace.list_python_files(HOME)]


def seed_generators(seed: int) -> None:
    """Seed the global generators of Python, NumPy and torch, and reset torch's grad mode, dtype and anomaly mode."""
    seed_python(seed)
    if "numpy" in sys.modules:
        np.random.mtrand.seed(seed)  # `np.random.seed = 0` is a common mistake
    compat.reset_state(seed)


def _import_libraries(names: Iterable[str]) -> None:
    """Import the modules `names`. Raises LabSetupError in place of ImportError."""
    try:
        for name in names:
            importlib.import_module(name)
    except ImportError as error:
        message = f"lab.toml: `imports`, or the solution's: {error} in the sandbox. {ADD_LIBRARY_ADVICE}"
        raise LabSetupError(message) from error


def _import_checks(config: WorkerConfig) -> ModuleType:
    """Write the lab's checks to LAB_DIRECTORY, import and return them, and delete the files. Raises LabSetupError.

    Also changes to HOME, preloads `grader.lab` modules, and removes the staff's modules from `sys.modules`.
    """
    lab_package = sys.modules["grader_lab"] = ModuleType("grader_lab")
    lab_package.__path__ = [LAB_DIRECTORY]
    workspace.write_files(Path(LAB_DIRECTORY), config.checks or {"checks.py": b""})
    os.chdir(HOME)
    try:
        checks = importlib.import_module("grader_lab.checks")
        # A function may import any of these later, when the sandboxed process can no longer read them.
        for name in config.checks:
            importlib.import_module(
                f"grader_lab.{name.removesuffix('.py').removesuffix('/__init__').replace('/', '.')}"
            )
        for module in pkgutil.iter_modules(grader.lab.__path__):
            is_referenced = any(f"grader.lab.{module.name}".encode() in source for source in config.checks.values())
            # Subpackages hold judges, which run outside the sandbox.
            if not module.ispkg and (is_referenced or "torch" in sys.modules):
                importlib.import_module(f"grader.lab.{module.name}")
    except Exception as error:
        raise LabSetupError(f"{describe_exception(error).check_line}: {describe_exception(error).text}") from error
    if missing_functions := [name for name in config.functions if not hasattr(checks, name)]:
        raise LabSetupError(
            f"checks.py: there is no function `{missing_functions[0]}`, which lab.toml names as a check's `id`."
        )
    staff_module_names = [
        name for name, module in sys.modules.items() if getattr(module, "__dict__", {}).get("__file__") in STAFF_PATHS
    ]
    for name in staff_module_names:
        del sys.modules[name]  # another directory may have a module of that name
    shutil.rmtree(LAB_DIRECTORY)
    return checks


def _list_importable_names() -> Iterator[str]:
    """Yield the stem of each entry of the `sys.path` directories that is an identifier, even if it is no module."""
    for directory in sys.path:
        with suppress(OSError):
            yield from filter(str.isidentifier, (name.partition(".")[0] for name in os.listdir(directory)))
