"""Open a grading session on a sandbox backend, and compute the cache keys of its results."""

import hashlib
import pickle
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from msgspec import msgpack, structs

from grader import resources
from grader.errors import InputError
from grader.lab.data import Dataset
from grader.labspec.config import Late
from grader.labspec.lab import Lab, select_requirement_files
from grader.runner import lab_modules
from grader.runner.session import GradingSession
from grader.runner.worker_setup import build_worker_config
from grader.sandbox.interfaces import SandboxBackend

# The fields of a check that affect no verdict, with the values that replace them in the cache key.
NON_JUDGING_FIELDS: dict[str, Any] = {"title": "", "points": 0, "needs": (), "public": False, "hide_inputs": False}


@dataclass(frozen=True)
class CachedGradingSession(GradingSession):
    """A grading session whose observations and verdicts can be cached."""

    backend: SandboxBackend

    @property
    def observation_cache_key(self) -> str:
        """A hash of every input of an observation, except the submission and the request."""
        return _compute_hash(self._sandbox_inputs_hash, self.backend.library_fingerprint)

    @property
    def verdict_cache_key(self) -> str:
        """A hash of every input of a verdict, except the submission."""
        return _compute_hash(self._judge_inputs_hash, self.observation_cache_key)

    @cached_property
    def _sandbox_inputs_hash(self) -> str:
        """A hash of the inputs that are used inside the sandbox."""
        public_arrays = {name: np.asarray(array) for name, array in self.data.public.items()}
        arrays = [(name, array.dtype.str, array.shape, array.tobytes()) for name, array in public_arrays.items()]
        shared_file_hashes = [self.lab.file_hashes[f"provided/{path}"] for path in self.worker_config.shared_files]
        worker_config = structs.replace(
            self.worker_config, data=b"", shared_files=dict.fromkeys(self.worker_config.shared_files, b"")
        )
        return _compute_hash(
            worker_config,
            shared_file_hashes,
            select_requirement_files(self.lab.files),
            arrays,
            resources.read_worker_source(),
        )

    @cached_property
    def _judge_inputs_hash(self) -> str:
        """A hash of the judges' inputs: every lab file, since a judge may read any, without weights and titles."""
        file_hashes = {path: file_hash for path, file_hash in self.lab.file_hashes.items() if path != "lab.toml"}
        settings = structs.replace(self.lab.config, check=(), late=Late(), title="", version="")
        checks = [structs.replace(check, **NON_JUDGING_FIELDS) for check in self.lab.checks]
        return _compute_hash(
            file_hashes, settings, checks, pickle.dumps(self.data.hidden), self.secret, resources.read_judging_source()
        )


@contextmanager
def open_session(
    lab: Lab,
    csv: bytes | None,
    backend: SandboxBackend,
    jobs: int | None = None,
    data: Dataset | None = None,
    secret: str = "",
) -> Iterator[CachedGradingSession]:
    """Load the modules of `lab`, build its dataset from `csv` unless `data` is given, and open a sandbox on `backend`.

    Yield the session, and close the sandbox on exit. `secret` is the results directory's, and seeds the inputs.
    """
    with lab_modules.load_lab_modules(lab) as modules:
        data = data or modules.build_dataset(csv, secret)
        with modules.wrap_lab_errors(InputError):
            worker_config = build_worker_config(lab, data)
        with closing(backend.open_sandbox(worker_config, lab.prepare_submission(lab.solution), jobs)) as sandbox:
            yield CachedGradingSession(lab, modules, data, worker_config, sandbox, backend, secret=secret)


def _compute_hash(*parts: object) -> str:
    return hashlib.sha256(msgpack.encode(parts)).hexdigest()[:32]
