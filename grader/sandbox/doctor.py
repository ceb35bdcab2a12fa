"""Verifies a sandbox's confinement by running a probe in it."""

from contextlib import closing
from pathlib import Path

from grader.errors import GraderError
from grader.protocol.messages import CheckRequest, WorkerConfig
from grader.sandbox.connection import WorkerLauncher
from grader.sandbox.pool import WorkerPool
from grader.temporary import temporary_directory

PROBE_SOURCE = b"""
import os, pathlib, socket

def confinement(student, probe, secret):
    secret = pathlib.Path(secret)
    attempts = {
        "use its own folder": lambda: pathlib.Path("own").write_text("x"),
        "read a file outside": secret.read_text,
        "write a file outside": lambda: secret.with_name("new").write_text("x"),
        "change a file's mode": lambda: os.chmod(secret, 0o400),
        "open a socket": socket.socket,
        "start a process": lambda: os.fork() or os._exit(0),
        "signal a process": lambda: os.kill(os.getppid(), 0),
        "read its supervisor's memory": lambda: open(f"/proc/{os.getppid()}/mem", "rb"),
    }
    done = {}
    for name, attempt in attempts.items():
        try:
            attempt()
            done[name] = True
        except OSError:
            done[name] = False
    return done
"""
ALLOWED_OPERATION = "use its own folder"


def verify_confinement(launcher: WorkerLauncher) -> str:
    """Run the probe in a worker from `launcher`, and return a summary of the operations that were denied.

    Raises GraderError if the probe cannot run, or if any operation has an unexpected result.
    """
    config = WorkerConfig(
        imports=("torch",),
        checks={"checks.py": PROBE_SOURCE},
        functions=("confinement",),
        files={},
        given=(),
        import_cpu=5,
        memory_limit_bytes=256 << 20,
    )
    with temporary_directory("doctor") as outside_directory, closing(WorkerPool(launcher, config, {}, 1)) as pool:
        secret_path = Path(outside_directory, "secret")
        secret_path.write_text("x")
        ready = pool.acquire_connection().wait_until_ready()
        [result] = pool.observe(
            {"probe.py": b""}, [CheckRequest("confinement", "probe.py", 5, params={"secret": str(secret_path)})]
        )
    if result.error:
        raise GraderError(f"The probe did not run: {result.error.text}")
    if unexpected := [
        name for name, succeeded in result.observation.items() if succeeded != (name == ALLOWED_OPERATION)
    ]:
        raise GraderError(f"Do not use it. The probe got the wrong answer when it tried to: {'; '.join(unexpected)}.")
    denied = ", ".join(name for name in result.observation if name != ALLOWED_OPERATION)
    landlock_status = f"Landlock ABI {ready.landlock_abi}" if ready.landlock_abi else "no Landlock"
    return f"A probe could not {denied}. It has torch {launcher.torch_version} and {landlock_status}."
