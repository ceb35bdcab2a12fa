"""Builds the container image that workers run in. It contains no lab."""

import hashlib
import io
import os
import re
import tarfile
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from grader import resources
from grader.errors import InputError
from grader.sandbox.engine import Engine
from grader.sandbox.installer import run_installer
from grader.sandbox.virtualenv import BASE_PACKAGES, IMPORT_SMOKE_TEST, REQUIREMENTS_FILE

# Matches a build step from either of Docker's builders or from Podman, and pip's progress lines.
PROGRESS_PATTERN = re.compile(r"Step |(\[\S+\] )?STEP |#\d+ \[|(#\d+ [\d.]+ )?(Collecting|Installing) ")
OFFLINE_ADVICE = "On a closed network, set GRADER_BASE_IMAGE, and GRADER_WHEELS to the output of `make wheels`."
CREDENTIAL_HELPER_ADVICE = (
    "Docker's credential helper failed. Remove `credsStore` from ~/.docker/config.json, or install the helper."
)
LAB_DOCKERFILE_TEMPLATE = f"""FROM {{0}} AS installer
USER root
COPY lab /lab
COPY Dockerfile wheel[s] /wheels/
RUN cd /lab && if ls /wheels/*.whl >/dev/null 2>&1; then export PIP_NO_INDEX=1 PIP_FIND_LINKS=/wheels; fi \\
    && /opt/venv/bin/pip install --no-cache-dir --requirement {REQUIREMENTS_FILE} {" ".join(BASE_PACKAGES)} \\
    && /opt/venv/bin/python -c "{IMPORT_SMOKE_TEST}"
FROM {{0}}
USER root
RUN rm -r /opt/venv
COPY --from=installer /opt/venv /opt/venv
USER 65534:65534
"""


def read_torch_version() -> str:
    """Return the torch version that constraints.txt pins for the image."""
    pins = dict(
        line.split("==")
        for line in resources.get_resource_path("constraints.txt").read_text().splitlines()
        if "==" in line
    )
    return pins["torch"]


def ensure_image(engine: Engine, report_progress: Callable[[str], None], requirements: Mapping[str, bytes] = {}) -> str:
    """Build the worker image if it is missing, and return its tag.

    Each layer is rebuilt only when it changes: the grader's libraries, the lab's `requirements`, and the worker's
    source.
    """
    library_files = {name: resources.get_resource_path(name).read_bytes() for name in ("Dockerfile", "constraints.txt")}
    libraries_tag = _compute_tag("grader-libraries", library_files)
    lab_files = {
        "Dockerfile": LAB_DOCKERFILE_TEMPLATE.format(libraries_tag).encode(),
        **{f"lab/{name}": requirements[name] for name in requirements},
    }
    base_tag = _compute_tag("grader-libraries", lab_files) if requirements else libraries_tag
    last_stage = library_files["Dockerfile"].rpartition(b"FROM libraries")[2]
    worker_files = {"Dockerfile": f"FROM {base_tag}".encode() + last_stage, **resources.read_worker_source()}
    worker_tag = _compute_tag("grader-worker", worker_files)
    if not engine.find_image_id(worker_tag):
        if not engine.find_image_id(libraries_tag):
            report_progress("Building the sandbox's image. This takes a few minutes, once.")
            _build_with_pip(engine, libraries_tag, library_files, ["--target=libraries"], report_progress)
        if not engine.find_image_id(base_tag):
            report_progress(f"Installing the lab's {REQUIREMENTS_FILE}. This is done once.")
            _build_with_pip(engine, base_tag, lab_files, [], report_progress)
        with _create_build_context(worker_files) as context:
            _build_image(engine, worker_tag, context, ["--network=none"], lambda _: None)
    return worker_tag


def _compute_tag(name: str, files: Mapping[str, bytes]) -> str:
    return f"{name}:{hashlib.sha256(repr(files).encode()).hexdigest()[:12]}"


def _build_with_pip(
    engine: Engine, tag: str, files: Mapping[str, bytes], options: list[str], report_progress: Callable[[str], None]
) -> None:
    """Build the image `tag` from `files`, using GRADER_BASE_IMAGE and GRADER_WHEELS if they are set.

    Their build arguments are appended to `options` in place. Raises InputError if GRADER_WHEELS has no wheels.
    """
    wheels = []
    if base_image := os.environ.get("GRADER_BASE_IMAGE"):
        options.append(f"--build-arg=BASE={base_image}")
    if wheel_directory := os.environ.get("GRADER_WHEELS"):
        options.append("--network=none")
        if not (wheels := sorted(Path(wheel_directory).glob("*.whl"))):
            raise InputError(f"GRADER_WHEELS names {wheel_directory}, which holds no wheels.")
    with _create_build_context(files, wheels) as context:
        _build_image(engine, tag, context, options, report_progress)


@contextmanager
def _create_build_context(files: Mapping[str, bytes], wheels: Sequence[Path] = ()) -> Iterator[IO[bytes]]:
    """Yield a tar of `files` and `wheels`. Unlike a directory, it has file modes that do not depend on this machine."""
    with tempfile.TemporaryFile() as context:
        with tarfile.open(fileobj=context, mode="w", format=tarfile.GNU_FORMAT) as archive:
            for directory in sorted({parent.as_posix() for name in files for parent in Path(name).parents[:-1]}):
                entry = tarfile.TarInfo(directory)
                entry.type = tarfile.DIRTYPE
                entry.mode = 0o755
                archive.addfile(entry)
            for name, content in files.items():
                entry = tarfile.TarInfo(name)
                entry.size = len(content)
                archive.addfile(entry, io.BytesIO(content))
            for wheel in wheels:
                archive.add(wheel.resolve(), f"wheels/{wheel.name}")
        context.seek(0)
        yield context


def _build_image(
    engine: Engine, tag: str, context: IO[bytes], options: Sequence[str], report_progress: Callable[[str], None]
) -> None:
    """Run `docker build` on `context`. Raises InputError, with remediation advice, if it fails."""
    command = [engine.executable, "build", "--force-rm", f"--tag={tag}", *options, "-"]
    error_output = run_installer(
        command, PROGRESS_PATTERN, report_progress, stdin=context, env=engine.build_command_environment()
    )
    if error_output is not None:
        advice = CREDENTIAL_HELPER_ADVICE if "error getting credentials" in error_output else OFFLINE_ADVICE
        raise InputError(f"Its image did not build.\n{error_output}\n{advice}")
