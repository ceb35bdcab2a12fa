"""The kit's manifest, which holds the public part of its lab and grades a submission against it."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from grader.file_tree import FileTree
from grader.judging.baseline import Baseline
from grader.judging.compare import ComparisonOptions
from grader.judging.verdict import SubmissionResult
from grader.lab.data import Dataset
from grader.labspec.config import Check, Config, Variant
from grader.labspec.lab import Lab, select_executable_checks
from grader.models import Layout
from grader.protocol.deserialize import unpack
from grader.protocol.messages import CheckRequest, ExecutionResult, WorkerConfig
from grader.runner import lab_modules
from grader.runner.evaluate import evaluate_submission
from grader.runner.session import GradingSession
from grader.runner.submission import Submission
from grader.sandbox.interfaces import Sandbox


@dataclass(frozen=True, kw_only=True)
class KitLab(Lab):
    """A lab without the solution's source. It is given the values that `Lab` derives from files the kit lacks."""

    starter_files: FileTree
    test_files: FileTree
    entry_point_names: dict[tuple[str, str], str]

    @cached_property
    def starter(self) -> FileTree:
        return self.starter_files

    @cached_property
    def tests(self) -> FileTree:
        return self.test_files

    @cached_property
    def entry_points(self) -> dict[tuple[str, str], str]:
        return self.entry_point_names


class KitManifest(Struct, frozen=True, kw_only=True):
    """The public checks of a lab, with the baseline observations that they are judged against."""

    config: Config  # with the public checks alone, and the kit's seed
    private_check_ids: tuple[str, ...]  # the checks that are not public
    layout: Layout
    staff_paths: tuple[str, ...]  # the handout's files that are not submitted
    judges: FileTree
    starter: FileTree
    entry_points: list[tuple[tuple[str, str], str]]
    known_variants: tuple[Variant, ...]  # without their edits
    imports: dict[str, bytes]  # these four hold packed observations
    expected: dict[str, bytes]
    variants: dict[str, list[tuple[str, bytes]]]
    samples: dict[str, list[bytes]]
    comparisons: dict[str, ComparisonOptions]

    @property
    def checks(self) -> tuple[Check, ...]:
        return select_executable_checks(self.config.build_rubric())

    def build_lab(self, setup: WorkerConfig) -> KitLab:
        """Return the public part of the lab. Its test files come from `setup`."""
        return KitLab(
            directory=Path("check.kit"),
            files=self.judges,
            config=self.config,
            rubric=self.config.build_rubric(),
            checks=self.checks,
            solution=dict.fromkeys(self.layout.files, b""),  # the paths, without content
            starter_files=self.starter,
            test_files=self._select_test_files(setup),
            entry_point_names=dict(self.entry_points),
        )

    def evaluate_submission(self, files: FileTree, setup: WorkerConfig, sandbox: Sandbox) -> SubmissionResult:
        """Run and judge the public checks on the submission `files` in `sandbox`."""
        lab = self.build_lab(setup)
        variants_by_id = {variant.id: variant for variant in self.known_variants}
        with lab_modules.load_lab_modules(lab) as modules:
            baseline = Baseline(
                judges=modules.load_judges(),
                plans=modules.load_registry("PLANS"),
                variants_by_id=variants_by_id,
                imports=_unpack_results(self.imports),
                solution=_unpack_results(self.expected),
                variants={
                    check: [(variants_by_id[name], unpack(packed)) for name, packed in entries]
                    for check, entries in self.variants.items()
                },
                comparisons=self.comparisons,
                hidden={},
                samples={check: list(map(unpack, samples)) for check, samples in self.samples.items()},
            )
            return evaluate_submission(
                GradingSession(lab, modules, Dataset(), setup, sandbox), baseline, Submission(files)
            )

    def _select_test_files(self, setup: WorkerConfig) -> FileTree:
        """Return the files of `setup` that the pytest checks run."""
        test_paths = {check.pytest.partition("::")[0] for check in self.checks}
        return {path: content for path, content in setup.files.items() if path in test_paths}


def strip_edits(variant: Variant) -> Variant:
    """Return `variant` with a placeholder for `edits`, which would reveal the solution.

    Also clears `file`, `combined` and `costs`.
    """
    return replace(variant, edits=(("", ""),), file="", combined=(), costs=())


def _unpack_results(observations: dict[str, bytes]) -> dict[str, ExecutionResult]:
    """Deserialise each of `observations` into an execution result."""
    return {
        name: ExecutionResult(request=CheckRequest(name, "", 0), observation=unpack(packed))
        for name, packed in observations.items()
    }
