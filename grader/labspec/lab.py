"""The `Lab` model, parsed and validated without running any of the lab's code."""

import ast
import hashlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from msgspec import structs

from grader.errors import InputError
from grader.file_tree import CODE_SUFFIXES, FileTree, get_subtree, resolve_submitted_path
from grader.labspec import config, templating
from grader.labspec.config import LAYOUT_CHECK_ID, Check, Config, Rubric, Survivor, Variant, Variants
from grader.labspec.discovery import read_tree
from grader.labspec.pytest_suite import find_suite_files, list_directories
from grader.labspec.requirements_file import find_required_paths
from grader.labspec.starter import build_starter
from grader.models import Layout
from grader.pysource.notebook import is_notebook
from grader.pysource.parsing import parse_tree


@dataclass(frozen=True)
class Lab:
    """A parsed lab: its files, configuration, rubric, solution and variants."""

    directory: Path  # used only in messages; all content is in `files`
    files: Mapping[str, bytes]
    config: Config
    rubric: Rubric
    checks: tuple[Check, ...]  # the rubric's checks that run in the sandbox
    solution: FileTree
    variants: tuple[Variant, ...] = ()  # with `checks` and `costs` expanded to check ids
    survivors: tuple[Survivor, ...] = ()

    @property
    def layout(self) -> Layout:
        """The archive suffix and the files that a submission must have."""
        shown_patterns = (pattern.partition("#")[0] for check in self.rubric.checks for pattern in check.show)
        return Layout(self.config.suffix, tuple(self.solution), tuple(shown_patterns))

    @cached_property
    def starter(self) -> FileTree:
        """The starter files: those of starter/, and the solution with its marked parts blanked."""
        return build_starter(self.solution, get_subtree(self.files, "starter"))

    @cached_property
    def provided(self) -> FileTree:
        """The files of provided/, which are supplied to every submission."""
        return get_subtree(self.files, "provided")

    @cached_property
    def tests(self) -> FileTree:
        """The files that its `pytest` checks need: tests, configuration, conftest.py, helper modules and data."""
        test_paths = {check.pytest.partition("::")[0] for check in self.checks if check.pytest} & self.files.keys()
        if not test_paths:
            return {}
        paths = find_suite_files(test_paths, self.files, self.files.get, {*self.solution, *self.provided})
        return {path: self.files[path] for path in sorted(paths)}

    @cached_property
    def file_hashes(self) -> dict[str, str]:
        """The SHA-256 hex digest of each file, by path."""
        return {path: hashlib.sha256(self.files[path]).hexdigest() for path in self.files}

    def prepare_submission(self, files: FileTree) -> FileTree:
        """Return `files` as the sandbox runs them: a notebook becomes Python text, under its own path and its module's.

        If the lab has pytest checks, the submission's files that would affect test collection are removed.
        """
        prepared = {path: files[path] for path in files if not (self.tests and path.endswith("conftest.py"))}
        for directory in list_directories(self.tests):
            # An extra __init__.py would change how pytest imports the tests.
            init_path = (directory / "__init__.py").as_posix()
            if init_path not in self.solution:
                prepared.pop(init_path, None)
        for path in self.solution:
            if path.endswith(CODE_SUFFIXES) and (submitted_path := resolve_submitted_path(path, files)) in files:
                source = files[submitted_path]
                if is_notebook(submitted_path, source):
                    source = templating.decode_source(submitted_path, source).encode()
                prepared |= {path: source, submitted_path: source}
                prepared.setdefault(path.replace(".ipynb", ".py"), source)
        return prepared

    @cached_property
    def entry_points(self) -> dict[tuple[str, str], str]:
        """The top-level name through which the checks refer to each (file, function) of the solution, if any."""
        checks_source = "\n".join(templating.decode_sources(self.get_module_files("checks")).values())
        return {
            (file, function): name
            for file, text in templating.decode_sources(self.solution).items()
            for function, name in templating.map_top_level_names(text).items()
            if templating.contains_identifier(checks_source, name)
        }

    def build_variant_programs(self, variant: Variant) -> list[FileTree]:
        """Return the files of `variant` applied to the solution, then to each accepted variant in its `with`.

        Raises ValueError if `with` names no accepted variant, or an edit does not apply.
        """
        accepted = {other.id: other for other in self.variants if other.share == 1}
        if unknown_ids := set(variant.combined) - accepted.keys():
            raise ValueError(f"`with` names {min(unknown_ids)}, which is no accepted variant")
        bases = [self.solution, *(self._apply_variant(self.solution, accepted[name]) for name in variant.combined)]
        return [self._apply_variant(base, variant) for base in bases]

    def get_module_files(self, module: str) -> FileTree:
        """Return the source files of `module.py` or of the package `module/`; empty if there is neither."""
        paths = [path for path in self.files if path == f"{module}.py" or path.startswith(f"{module}/")]
        return {path: self.files[path] for path in paths if path.endswith(".py")}

    def get_solution_path(self, file: str) -> Path:
        """Return the filesystem path of the solution's `file`, in solution/ or beside lab.toml."""
        return self.directory / (f"solution/{file}" if f"solution/{file}" in self.files else file)

    def _apply_variant(self, files: FileTree, variant: Variant) -> FileTree:
        """Return `files` with the edits of `variant`, preferring its `file`, or else the files of its checks."""
        check_files = [check.file or "" for check in self.checks if check.id in variant.checks]
        return templating.apply_file_edits(files, variant.edits, [variant.file] if variant.file else check_files)


def select_executable_checks(rubric: Rubric) -> tuple[Check, ...]:
    """Return the checks of `rubric` that run in the sandbox: all but the layout check and manual checks."""
    return tuple(check for check in rubric.checks if check.id != LAYOUT_CHECK_ID and not check.manual)


def select_requirement_files(files: Mapping[str, bytes]) -> FileTree:
    """Return the lab's requirements.txt, with the files of the lab that pip needs to install it."""
    return {path: files[path] for path in find_required_paths(files)}


def read_config(lab_directory: Path) -> Config:
    """Parse the lab.toml in `lab_directory`. Raises InputError if it is invalid."""
    with _wrap_parse_errors(lab_directory / "lab.toml"):
        return config.parse_toml((lab_directory / "lab.toml").read_bytes(), Config)


def read_lab(lab_directory: Path) -> Lab:
    """Read and validate the lab in `lab_directory`. Raises InputError if it is invalid."""
    return parse_lab(read_tree(lab_directory), lab_directory)


def parse_lab(files: Mapping[str, bytes], lab_directory: Path) -> Lab:
    """Build a lab from `files`. Raises InputError, naming the file in `lab_directory` and the invalid field."""
    with _wrap_parse_errors(lab_directory / "lab.toml"):
        lab_config = config.parse_toml(files["lab.toml"], Config)
        if not (rubric := lab_config.build_rubric()).checks:
            raise ValueError("there is no `check`")
    solution = get_subtree(files, "solution") or {path: files[path] for path in files if path == lab_config.file}
    solution = {path: content for path, content in solution.items() if f"provided/{path}" not in files}
    lab = Lab(lab_directory, files, lab_config, rubric, select_executable_checks(rubric), solution)
    _validate_sources(lab)
    with _wrap_parse_errors(lab_directory / "variants.toml"):
        declared = config.parse_toml(files.get("variants.toml", b""), Variants)
    lab = replace(lab, variants=tuple(_resolve_variants(lab, declared)), survivors=declared.survivor)
    for variant in lab.variants:
        with _wrap_parse_errors(f"{lab_directory / 'variants.toml'}: variant `{variant.id}`"):
            lab.build_variant_programs(variant)
    return lab


def _validate_sources(lab: Lab) -> None:
    """Raise InputError if a solution, check or test file is missing, or the solution or the checks do not parse."""
    if not lab.solution:
        raise InputError(
            f"{lab.directory}: there is no solution. Put {lab.config.file} beside lab.toml, or in solution/."
        )
    for check in lab.checks:
        if check.file and check.file not in lab.solution:
            hint = f'It has {", ".join(lab.solution)}. Name one as `file`, or say `file = ""` to import nothing.'
            raise InputError(f"{lab.directory}: the solution has no {check.file}, the `file` of `{check.id}`. {hint}")
        if check.pytest and (test_path := check.pytest.partition("::")[0]) not in lab.files:
            raise InputError(f"{lab.directory}: there is no {test_path}, the `pytest` of `{check.id}`.")
    if not lab.get_module_files("checks") and not all(check.pytest for check in lab.checks):
        raise InputError(f"{lab.directory}: checks.py is missing.")
    for path, content in lab.get_module_files("checks").items():
        with _wrap_parse_errors(lab.directory / path):
            ast.parse(content, path)
    for path, text in templating.decode_sources(lab.solution).items():
        with _wrap_parse_errors(lab.get_solution_path(path)):
            if not text and path.endswith(".ipynb"):
                raise ValueError("the notebook is damaged, or has no code")
            parse_tree(text, path)


def _resolve_variants(lab: Lab, declared: Variants) -> Iterator[Variant]:
    """Validate the `declared` variants, and yield each with `checks` and `costs` expanded to check ids."""
    check_ids = [check.id for check in lab.checks]
    seen_ids = set()
    for variant in declared.variant:
        with _wrap_parse_errors(f"{lab.directory / 'variants.toml'}: variant `{variant.id}`"):
            if variant.id in seen_ids:
                raise ValueError("`id` is used twice")
            if variant.share < 1 and not variant.message:
                raise ValueError("a mistake needs a `message`; an accepted variant needs `share = 1`")
            seen_ids.add(variant.id)
            checks = config.expand_check_ids(variant.checks, check_ids)
            costs = config.expand_check_ids(variant.costs, check_ids)
            yield structs.replace(variant, checks=checks, costs=costs)


@contextmanager
def _wrap_parse_errors(location: Path | str) -> Iterator[None]:
    """Re-raise ValueError and SyntaxError as InputError, prefixed with `location`."""
    try:
        yield
    except (ValueError, SyntaxError) as error:
        raise InputError(f"{location}: {error}") from None
