"""Load and run the lab's trusted modules, `data` and `judges`, outside the sandbox."""

import importlib
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any
from uuid import uuid4

import numpy as np

from grader.errors import GraderError, InputError
from grader.file_tree import CODE_SUFFIXES
from grader.filesystem import write_tree
from grader.judging.baseline import Judge
from grader.judging.pytest_judge import judge_pytest_result
from grader.lab.data import Dataset, Table
from grader.lab.judges.scale import on_scale
from grader.labspec.dataset import read_dataset, read_labels
from grader.labspec.lab import Lab
from grader.temporary import temporary_directory

OUTDATED_COPY_MESSAGE = (
    "the lab imports `{}`, which this grader does not have. If it is a copy or a snapshot of an earlier bundled lab, "
    "copy that lab again, repeat your changes, and run `grader grade`."
)


@dataclass(frozen=True)
class LabModules:
    """The `data` and `judges` modules of one lab, imported on demand."""

    lab: Lab
    package_directory: Path  # a temporary copy of the lab, so that later edits cannot change the code that runs

    def build_dataset(self, csv: bytes | None, secret: str = "") -> Dataset:
        """Return the lab's data, split from the table `csv` or from a generated one. Fresh data follows `secret`."""
        if not self.lab.get_module_files("data"):
            if csv is not None:
                raise InputError(f"The lab {self.lab.config.name} has no data.py, so it takes no --dataset.")
            return Dataset()
        data = self._generate_dataset(csv, [self.lab.config.data_seed])
        if secret and csv is None and self._has_fresh_data(data):
            return self._generate_dataset(None, [self.lab.config.data_seed, *secret.encode()])
        return data

    def _generate_dataset(self, csv: bytes | None, entropy: list[int]) -> Dataset:
        """Split the table `csv`, or one from the lab's `make` if it is None, with generators seeded by `entropy`."""
        with self.wrap_lab_errors(InputError):
            generation_rng, split_rng = np.random.default_rng(entropy).spawn(2)
            table = self._import_module("data").make(generation_rng) if csv is None else Table(*read_dataset(csv))
            return self.split_table(table, split_rng)

    def _has_fresh_data(self, data: Dataset) -> bool:
        """Return whether each results directory generates its own data.

        By default it does only if students receive no data, so that no submission can depend on `data`.
        """
        if self.lab.config.fresh_data is not None:
            return self.lab.config.fresh_data
        student_paths = [*self.lab.solution, *self.lab.starter, *self.lab.provided]
        return data.handout is None and all(path.endswith(CODE_SUFFIXES) for path in student_paths)

    def split_table(self, table: Table, rng: "np.random.Generator") -> Dataset:
        """Call the lab's `split` on `table`. Raises InputError if it fails or returns no Dataset."""
        with self.wrap_lab_errors(InputError):
            if not isinstance(dataset := self._import_module("data").split(table, rng), Dataset):
                raise InputError(f"{self.lab.directory / 'data.py'}: `split` must return a Dataset.")
            return dataset

    def load_registry(self, name: str) -> dict[str, Any]:
        """Return the lab's `JUDGES` or `PLANS` dictionary, as `name` selects. Raises InputError for an
        unknown check.
        """
        with self.wrap_lab_errors(InputError):
            registry = (
                dict(getattr(self._import_module("judges"), name, {})) if self.lab.get_module_files("judges") else {}
            )
        if unknown_names := registry.keys() - {check.name for check in self.lab.checks}:
            judges_path = self.lab.directory / "judges"
            raise InputError(f"{judges_path}: {name} names `{min(unknown_names)}`, which is no check in lab.toml.")
        return registry

    def load_judges(self) -> dict[str, Judge]:
        """Return the judges by check name: the lab's `JUDGES`, and those that `scale` and `pytest` imply."""
        judges = {check.name: judge_pytest_result for check in self.lab.checks if check.pytest} | self.load_registry(
            "JUDGES"
        )
        for check in self.lab.checks:
            if scale := check.scale:
                judges[check.name] = on_scale(scale.metric, scale.zero, scale.full, scale.labels)
        return judges

    def load_hidden_data(self, data: Dataset) -> dict[str, Any]:
        """Return the judges' private data: `data.hidden`, and the path of each file in hidden/.

        A scale's label file is returned parsed, not as a path.
        """
        paths = {
            name.removeprefix("hidden/"): self.package_directory / name
            for name in self.lab.files
            if name.startswith("hidden/")
        }
        label_files = {check.scale.labels for check in self.lab.checks if check.scale}
        with self.wrap_lab_errors(InputError):
            return paths | {name: read_labels(paths[name]) for name in label_files & paths.keys()} | data.hidden

    @contextmanager
    def wrap_lab_errors(self, error_type: type[Exception]) -> Iterator[None]:
        """Re-raise an exception from the lab's code as `error_type`, with the lab's file and line in the message.

        This includes SystemExit. InputError and GraderError propagate unchanged.
        """
        try:
            yield
        except (InputError, GraderError):
            raise
        except (Exception, SystemExit) as error:
            if isinstance(error, ModuleNotFoundError) and str(error.name).startswith("grader."):
                raise error_type(f"{self.lab.directory}: {OUTDATED_COPY_MESSAGE.format(error.name)}") from error
            frames = [
                frame
                for frame in traceback.extract_tb(error.__traceback__)
                if str(self.package_directory) in frame.filename
            ]
            location = f"{frames[-1].filename}:{frames[-1].lineno}" if frames else self.package_directory
            message = f"{location}: {type(error).__name__}: {error}"
            raise error_type(message.replace(str(self.package_directory), str(self.lab.directory))) from error

    def _import_module(self, name: str) -> ModuleType:
        """Import the lab's module `name` from its temporary package, executing it outside the sandbox."""
        return importlib.import_module(f"{self.package_directory.name}.{name}")


@contextmanager
def load_lab_modules(lab: Lab) -> Iterator[LabModules]:
    """Yield the modules of `lab` under a unique package name, since all labs use the same module names.

    Copy the lab to a temporary directory, and register it in `sys.modules`. Both are undone on exit.
    """
    with temporary_directory("lab") as temp_directory:
        package_directory = Path(temp_directory, f"lab_{uuid4().hex}")
        trusted_code = lab.get_module_files("data") or lab.get_module_files("judges")
        write_tree(
            package_directory,
            {path: lab.files[path] for path in lab.files if trusted_code or path.startswith("hidden/")},
        )
        package = sys.modules[package_directory.name] = ModuleType(package_directory.name)
        package.__path__ = [str(package_directory)]
        try:
            yield LabModules(lab, package_directory)
        finally:
            for name, module in list(sys.modules.items()):
                if name == package_directory.name or str(getattr(module, "__dict__", {}).get("__file__")).startswith(
                    str(package_directory)
                ):
                    del sys.modules[name]
