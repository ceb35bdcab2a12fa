"""Derives from a lab what its workers need: its checks and files, and the libraries to preload."""

import ast
import io
from collections.abc import Collection
from pathlib import PurePosixPath

import numpy as np

from grader.file_tree import CODE_SUFFIXES
from grader.lab.data import Dataset
from grader.labspec import provided_files, templating
from grader.labspec.lab import Lab
from grader.protocol.messages import WorkerConfig
from grader.pysource.imports import find_imported_modules, list_lazy_torch_modules

SLOW_LIBRARIES = "numpy", "torch", "pandas", "matplotlib.pyplot", "sklearn", "scipy"
"""Each worker imports these once, if the solution does."""
SLOW_PACKAGES = "sklearn", "scipy"
"""Each subpackage of these is slow to import too."""


def build_worker_config(lab: Lab, data: Dataset) -> WorkerConfig:
    """Return the worker configuration for `lab`. Of `data`, it includes only the public arrays and the handout."""
    npz_buffer = io.BytesIO()
    np.savez(npz_buffer, allow_pickle=False, **data.public)
    copied_files, shared_files, links = provided_files.partition_provided_files(lab.provided, lab.solution)
    check_sources = list(templating.decode_sources(lab.get_module_files("checks")).values())
    solution_sources = list(templating.decode_sources(lab.solution | copied_files).values())
    code_paths = [PurePosixPath(path).with_suffix("") for path in lab.solution if path.endswith(CODE_SUFFIXES)]
    return WorkerConfig(
        imports=(*lab.config.imports, *_list_libraries(solution_sources, check_sources)),
        checks=lab.get_module_files("checks"),
        functions=tuple(check.name for check in lab.checks if not check.pytest),
        data=npz_buffer.getvalue() if data.public else b"",
        files=copied_files | lab.tests | ({"dataset.csv": data.handout.csv()} if data.handout else {}),
        symlink_paths=links,
        shared_files=shared_files,
        forbid=tuple(name for check in lab.checks for name in check.forbid),
        pytest=bool(lab.tests),
        has_notebook=any(path.endswith(".ipynb") for path in lab.solution),
        runs_main_block=any("main_block" in text for text in check_sources),
        modules=tuple(sorted({part for path in code_paths for part in path.parts})),
        requested_names=tuple(
            sorted(_find_requested_names([*check_sources, *templating.decode_sources(lab.tests).values()]))
        ),
        given=lab.config.given,
        import_cpu=lab.config.limits.import_cpu,
        memory_limit_bytes=lab.config.limits.memory_mb << 20,
    )


def _list_libraries(solution_sources: Collection[str], check_sources: Collection[str]) -> list[str]:
    """Return the names of the slow modules that a worker should preload for these sources."""
    imported = find_imported_modules(solution_sources)
    if any("rng" in text for text in check_sources):  # `probe.rng` is NumPy's
        imported.add("numpy")
    subpackages = sorted(name for name in imported if name.rpartition(".")[0] in SLOW_PACKAGES)
    lazy_modules = list_lazy_torch_modules([*solution_sources, *check_sources])
    return [*(name for name in SLOW_LIBRARIES if name in imported), *subpackages, *lazy_modules]


def _find_requested_names(sources: Collection[str]) -> set[str]:
    """Return the names that `sources` may read from a module: as attributes, by `getattr`, or by importing them."""
    names = set()
    for node in (node for text in sources for node in ast.walk(ast.parse(text))):
        match node:
            case ast.Attribute(ast.Name(), name) | ast.alias(name) | ast.Constant(str(name)) if name.isidentifier():
                names.add(name)
    return names
