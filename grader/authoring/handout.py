"""Building the handout: the starter, the provided files, and the kit that runs the public checks."""

import io
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from msgspec import msgpack, structs

from grader import kit, resources
from grader.authoring.handout_audit import audit_files, audit_kit
from grader.authoring.public_subset import PUBLIC_JUDGES_MODULE, extract_public_lab
from grader.errors import InputError
from grader.file_tree import FileTree
from grader.filesystem import replace_file, write_tree
from grader.judging.baseline import Baseline
from grader.kit.manifest import KitManifest, strip_edits
from grader.lab.data import Dataset
from grader.labspec import templating
from grader.labspec.lab import Lab, select_requirement_files
from grader.labspec.requirements_file import DISTRIBUTION_SUFFIXES, parse_lines
from grader.protocol import serialize
from grader.protocol.messages import LIST_LIBRARIES_CHECK_ID, CheckRequest, WorkerConfig
from grader.pysource.imports import find_imported_modules
from grader.runner import cached_session, lab_modules
from grader.runner.baseline_builder import build_baseline
from grader.runner.lab_modules import LabModules
from grader.runner.session import GradingSession
from grader.runner.submission import Submission
from grader.sandbox.interfaces import SandboxBackend

KIT_ENTRY_MODULES = "grader.kit.main", "grader.kit.child_main"
KIT_REQUIREMENTS = "ipython", "joblib", "msgspec>=0.19", "numpy>=2.0", "tqdm"
DISTRIBUTION_BY_MODULE = {"sklearn": "scikit-learn"} | {
    name: name for name in ("torch", "pandas", "matplotlib", "scipy", "pytest")
}
README_TEMPLATE = """# {title}

1. With Python 3.11 or later, install what you need: `python -m pip install -r requirements.txt`
2. Do your work in this folder. You hand in: {files}.{notebooks}
3. Run `python {check} ROLL`, with your roll number. In a notebook, write `!python {check} ROLL`.
4. It runs the public checks, explains each failure, and packs `<roll>_{suffix}.tar.gz`. Hand in that file.

It packs even when a check fails. Run it again after every change, and see that "Packed" lists all your files.
To check an archive that you packed yourself: `python {check} ARCHIVE`.

Grading uses other inputs, and also any checks that are not public. So passing here does not promise full marks.
"""
NOTEBOOK_INSTRUCTIONS = """
   Open notebooks in your own editor, or in Jupyter: `python -m pip install notebook`. Run all cells and save before
   you check, so that any file that they write is up to date."""


@dataclass(frozen=True)
class Kit:
    """The contents of check.kit, with the open session and the baseline from which they were built."""

    session: GradingSession  # of the public lab
    baseline: Baseline
    manifest: KitManifest
    worker_config: WorkerConfig
    libraries: list[str]  # those installed in the sandbox

    @property
    def data_files(self) -> FileTree:
        """The kit's serialised worker configuration and manifest, by archive path."""
        return {
            kit.SETUP_FILENAME: msgpack.encode((self.worker_config, self.libraries)),
            kit.MANIFEST_FILENAME: msgpack.encode(self.manifest),
        }

    @property
    def lab_code(self) -> FileTree:
        """The lab's check, judge and test modules that the kit contains."""
        test_modules = {path: content for path, content in self.session.lab.tests.items() if path.endswith(".py")}
        return self.worker_config.checks | self.manifest.judges | test_modules

    def find_leaks(self, lab: Lab) -> list[str]:
        """Return a message for each secret of `lab` in the kit, except in the files that `audit_files` covers."""
        audited_config = structs.replace(self.worker_config, files=self.session.lab.tests, data=b"")
        serialized = msgpack.encode((audited_config, structs.replace(self.manifest, starter={})))
        return audit_kit(lab, self.lab_code, serialized, resources.collect_imported_source([], KIT_ENTRY_MODULES))

    def build_archive(self) -> bytes:
        """Return check.kit: a zip archive of `data_files` and the grader modules that the kit imports."""
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in (
                self.data_files | resources.collect_imported_source(self.lab_code.values(), KIT_ENTRY_MODULES)
            ).items():
                archive.writestr(name, content)
        return buffer.getvalue()


def write_handout(lab: Lab, csv: bytes | None, backend: SandboxBackend, output_directory: Path) -> list[Path]:
    """Build the kit in a sandbox, write the handout of `lab` into `output_directory`, and return the paths written.

    Raises InputError, and writes nothing, if it would leak a secret or overwrite a differing file other than the kit.
    """
    with lab_modules.load_lab_modules(lab) as modules:
        data = modules.build_dataset(csv)
        files = build_files(lab, data)
        _require_no_leaks(lab, audit_files(lab, files))
        with build_kit(modules, data, backend, None) as built_kit:
            _require_no_leaks(lab, built_kit.find_leaks(lab))
            kit_archive = built_kit.build_archive()
    written_paths = write_tree(output_directory, files)
    kit_path = output_directory / _get_kit_filename(lab)
    replace_file(kit_path, kit_archive)  # overwritten, because the timings in it differ on every run
    return [*written_paths, kit_path]


def _get_kit_filename(lab: Lab) -> str:
    """Return "check.kit", or "self_check.kit" if `lab` has a check.py of its own."""
    return _choose_unused_name(lab, "check.py").replace(".py", ".kit")


def _require_no_leaks(lab: Lab, errors: list[str]) -> None:
    """Raise InputError listing the audit's `errors`, if there are any."""
    if errors:
        raise InputError(
            "\n".join([f"The handout of {lab.directory} failed its audit, so nothing was written.", *errors])
        )


@contextmanager
def build_kit(modules: LabModules, data: Dataset, backend: SandboxBackend, jobs: int | None) -> Iterator[Kit]:
    """Open a session of the public lab, and yield its kit.

    Raises InputError if a public check's judge or plan is private, or if the solution does not pass the public checks
    with only the kit's contents.
    """
    lab = modules.lab
    public_lab = extract_public_lab(lab)
    public_data = _select_public_data(modules, data, public_lab)
    with cached_session.open_session(public_lab, None, backend, jobs, public_data) as session:
        for table in "JUDGES", "PLANS":
            private_names = modules.load_registry(table).keys() - session.lab_modules.load_registry(table).keys()
            if names := private_names & {check.name for check in public_lab.checks}:
                raise InputError(
                    f"{lab.directory}: `{min(names)}` is public, and only a private module has it in {table}. Students "
                    f"would read it, so put one that gives nothing away in {PUBLIC_JUDGES_MODULE}.py, "
                    "or make the check private."
                )
        baseline, _ = build_baseline(session)
        [libraries_result] = Submission({}).observe(
            session, [CheckRequest(LIST_LIBRARIES_CHECK_ID, "", lab.config.limits.import_cpu)]
        )
        session.sandbox.release_worker()
        worker_config = structs.replace(
            session.worker_config, shared_files={}, imports=_drop_private_modules(session.worker_config.imports)
        )
        manifest = _build_manifest(lab, public_lab, baseline, data)
        yield Kit(session, baseline, manifest, worker_config, libraries_result.observation)


def _drop_private_modules(names: tuple[str, ...]) -> tuple[str, ...]:
    """Return `names` without a library's private modules, which grading preloads for speed alone."""
    return tuple(name for name in names if "._" not in name)


def _select_public_data(modules: LabModules, data: Dataset, public_lab: Lab) -> Dataset:
    """Return the arrays of `data` that the checks of `public_lab` name.

    If students receive a table, the arrays are split from that table and not from the grading data.
    """
    code = "".join(templating.decode_sources(public_lab.get_module_files("checks")).values())
    names = [name for name in data.public if repr(name) in code]
    arrays = data.public
    if names and data.handout:
        arrays = modules.split_table(data.handout, np.random.default_rng(0)).public
    return Dataset(public={name: arrays[name] for name in names}, handout=data.handout)


def _build_manifest(lab: Lab, public_lab: Lab, baseline: Baseline, data: Dataset) -> KitManifest:
    """Return the kit's manifest: the configuration of `public_lab`, and the expected values from `baseline`."""

    def pack_provided_functions(observation: dict[str, dict[str, object]]) -> bytes:
        """Serialise an import's `observation`, retaining only the fingerprints of the lab's `given` functions."""
        provided_functions = {
            name: fingerprint for name, fingerprint in observation["functions"].items() if name in lab.config.given
        }
        return serialize.pack({"skipped": [], "functions": provided_functions})

    handout_paths = [*build_files(lab, data), _get_kit_filename(lab)]
    return KitManifest(
        config=public_lab.config,
        private_check_ids=tuple(check for check in lab.rubric.check_ids if check not in public_lab.rubric.check_ids),
        layout=lab.layout,
        staff_paths=tuple(path for path in handout_paths if path not in lab.starter),
        judges=public_lab.get_module_files("judges"),
        starter={path: lab.starter[path] for path in templating.decode_sources(lab.starter)},
        entry_points=list(public_lab.entry_points.items()),
        known_variants=tuple(strip_edits(variant) for variant in public_lab.variants),
        imports={file: pack_provided_functions(result.observation) for file, result in baseline.imports.items()},
        expected={check: result.packed_observation for check, result in baseline.solution.items()},
        variants={
            check.id: [
                (variant.id, serialize.pack(observation))
                for variant, observation in baseline.variants.get(check.id, ())
            ]
            for check in public_lab.checks
        },
        samples={check: list(map(serialize.pack, samples)) for check, samples in baseline.samples.items()},
        comparisons=dict(baseline.comparisons),
    )


def build_files(lab: Lab, data: Dataset) -> FileTree:
    """Return every file of the handout but the kit."""
    script_name = _choose_unused_name(lab, "check.py")
    required_files = ", ".join(f"`{path}`" for path in (*lab.solution, *lab.layout.shown))
    notebook_instructions = NOTEBOOK_INSTRUCTIONS if any(path.endswith(".ipynb") for path in lab.solution) else ""
    readme = README_TEMPLATE.format(
        title=lab.config.title,
        files=required_files,
        notebooks=notebook_instructions,
        check=script_name,
        suffix=lab.config.suffix,
    )
    return {
        **lab.starter,
        **lab.provided,
        **{path: _remove_pip_comments(path, content) for path, content in select_requirement_files(lab.files).items()},
        **({"dataset.csv": data.handout.csv()} if data.handout else {}),
        "requirements.txt": _build_requirements_file(lab),
        _choose_unused_name(lab, "README.md"): readme.encode(),
        script_name: (resources.PACKAGE_DIRECTORY / "kit/launcher.py").read_bytes(),
    }


def _remove_pip_comments(path: str, content: bytes) -> bytes:
    """Return a requirements file without comments and blank lines, or `content` unchanged for a wheel or archive."""
    return content if path.endswith(DISTRIBUTION_SUFFIXES) else "\n".join([*parse_lines(content), ""]).encode()


def _build_requirements_file(lab: Lab) -> bytes:
    """Return the students' requirements.txt: the lab's requirements, plus the libraries that it and the kit import."""
    public_lab = extract_public_lab(lab)
    sources = templating.decode_sources(
        lab.solution | lab.provided | public_lab.get_module_files("checks") | public_lab.get_module_files("judges")
    ).values()
    imported_modules = {module.partition(".")[0] for module in lab.config.imports} | (
        {"pytest"} if public_lab.tests else set()
    )
    imported_modules |= find_imported_modules(sources)
    content = lab.files.get("requirements.txt") or lab.provided.get("requirements.txt", b"")
    lab_requirements = parse_lines(content)
    declared_names = {re.split(r"[^\w-]", line.strip().lower())[0] for line in lab_requirements}
    default_requirements = sorted(
        [
            *KIT_REQUIREMENTS,
            *(DISTRIBUTION_BY_MODULE[name] for name in imported_modules & DISTRIBUTION_BY_MODULE.keys()),
        ]
    )
    additions = [line for line in default_requirements if line.split(">")[0] not in declared_names]
    return "\n".join([*lab_requirements, *additions, ""]).encode()


def _choose_unused_name(lab: Lab, name: str) -> str:
    """Return `name`, prefixed with `self_` if `lab` has a file of that name, ignoring case."""
    return f"self_{name}" if name.lower() in map(str.lower, [*lab.solution, *lab.starter, *lab.provided]) else name
