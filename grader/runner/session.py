"""The grading session: a lab with its judges, its sandbox and the requests that run its checks."""

import hmac
import zlib
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

from msgspec import structs

from grader.file_tree import compute_tree_digest
from grader.judging.baseline import Baseline
from grader.lab.data import Dataset
from grader.labspec.config import Check
from grader.labspec.lab import Lab
from grader.protocol.messages import IMPORT_CHECK_ID, CheckRequest, WorkerConfig
from grader.runner.lab_modules import LabModules
from grader.sandbox.interfaces import Sandbox


@dataclass(frozen=True)
class GradingSession:
    """A loaded lab and its open sandbox."""

    lab: Lab
    lab_modules: LabModules
    data: Dataset
    worker_config: WorkerConfig
    sandbox: Sandbox  # no worker starts until something is observed
    secret: str = field(default="", kw_only=True)  # of the results directory; empty where no student is graded
    check_baselines: dict[tuple[str, int], Baseline | None] = field(default_factory=dict, kw_only=True)  # a cache

    def with_seed_offset(self, offset: int) -> Self:
        """Return a copy whose lab seed is increased by `offset`, so that its checks draw other inputs.

        The copy shares this session's sandbox and `check_baselines`.
        """
        config = structs.replace(self.lab.config, seed=self.lab.config.seed + offset)
        return replace(self, lab=replace(self.lab, config=config))

    def build_import_request(self, file: str) -> CheckRequest:
        """Return the request that imports `file`."""
        return CheckRequest(IMPORT_CHECK_ID, file, self.lab.config.limits.import_cpu)

    def build_request(self, check: Check, params: dict[str, Any], attempt: int = 0) -> CheckRequest:
        """Return the request that runs `check` with `params`. Each `attempt` has its own seed."""
        seed = self.derive_seed(check, attempt, self.secret)
        solution_digest = self._solution_digest if check.timed else ""
        return CheckRequest(
            check.id, check.file or "", check.cpu or 0, seed, params, solution_digest, None, check.forbid, check.pytest
        )

    def derive_seed(self, check: Check, attempt: int, secret: str) -> int:
        """Return the seed of `check`'s inputs. A submission that reads it learns nothing of `secret`."""
        name = f"{self.lab.config.seed} {check.id} {attempt}".encode()
        return zlib.crc32(hmac.digest(secret.encode(), name, "sha256") if secret else name)

    @cached_property
    def _solution_digest(self) -> str:
        return compute_tree_digest(self.lab.solution)
