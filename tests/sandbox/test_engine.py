"""Tests access to the container engine through the `docker` package and command."""

import hashlib
import json
import os
import platform
import socket
import subprocess

import pytest

from grader import resources
from grader.errors import GraderError, InputError
from grader.runner import cached_session
from grader.sandbox import engine, image
from grader.sandbox.docker import OWNER_LABEL, DockerLauncher
from grader.sandbox.engine import Engine
from grader.sandbox.local_backend import LocalBackend
from tests.support.fake_docker import install_fake_docker

GB = 1 << 30
PODMAN_VERSION = {"ApiVersion": "1.41", "Components": [{"Name": "Podman Engine"}]}


@pytest.fixture
def use_fake_docker(tmp_path, monkeypatch):
    def install(**commands):
        environment = install_fake_docker(tmp_path, **commands)
        for name in "PATH", "DOCKER_HOST":
            monkeypatch.setenv(name, environment[name])
        return environment["DOCKER_HOST"]

    return install


def write_context(config_directory, name, host):
    """Write the context `name` in the `docker` command's format."""
    directory = config_directory / "contexts" / "meta" / hashlib.sha256(name.encode()).hexdigest()
    directory.mkdir(parents=True)
    (directory / "meta.json").write_text(
        json.dumps({"Name": name, "Metadata": {}, "Endpoints": {"docker": {"Host": host}}})
    )


def run_docker(*arguments):
    return subprocess.run(["docker", *arguments], capture_output=True, text=True, check=True).stdout.strip()


@pytest.mark.parametrize(
    ("info", "expected_worker_count"),
    [
        ({"NCPU": 37, "MemTotal": 1000 * GB}, 37),
        ({"NCPU": 37, "MemTotal": 8 * GB}, 3),
        ({"host": {"cpus": 37, "memTotal": 1000 * GB}}, 37),
    ],
    ids=["cores", "memory", "podman"],
)
def test_worker_count_follows_engine_capacity(use_fake_docker, course, info, expected_worker_count):
    use_fake_docker(info=f"echo '{json.dumps(info)}'")
    with cached_session.open_session(course.lab, None, LocalBackend("docker", [], print)) as session:
        assert session.sandbox.worker_count == expected_worker_count


@pytest.mark.parametrize(
    ("commands", "expected_advice"),
    [
        ({"version": "echo 'engine is paused' >&2; exit 1"}, "(?s)engine is paused.*Start Docker"),
        ({"image": "exit 1", "build": "echo 'error getting credentials - err: exec'; exit 1"}, "credsStore"),
        ({"image": "exit 1", "build": "echo 'no such host'; exit 1"}, "(?s)no such host.*GRADER_WHEELS"),
    ],
)
def test_unusable_engine_error_includes_remediation(use_fake_docker, monkeypatch, commands, expected_advice):
    monkeypatch.delenv("GRADER_WHEELS", raising=False)
    use_fake_docker(**commands)
    with pytest.raises(InputError, match=expected_advice):
        DockerLauncher(print)
    assert LocalBackend("auto", [], print).name == "native"


def test_socket_permission_error_includes_remediation(use_fake_docker, monkeypatch):
    def deny_connection(*_):
        raise PermissionError(13, "Permission denied")

    use_fake_docker()
    monkeypatch.setattr(socket.socket, "connect", deny_connection)  # a file mode does not restrict root
    with pytest.raises(InputError, match="usermod"):
        DockerLauncher(print)
    assert LocalBackend("auto", [], print).name == "native"


def test_missing_context_error_includes_remediation(use_fake_docker, monkeypatch, tmp_path):
    use_fake_docker()
    (tmp_path / "config.json").write_text('{"currentContext": "old"}')
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    monkeypatch.delenv("DOCKER_HOST")
    monkeypatch.delenv("DOCKER_CONTEXT", raising=False)
    with pytest.raises(InputError, match=r'(?s)"old".*Start Docker'):
        DockerLauncher(print)
    assert LocalBackend("auto", [], print).name == "native"


@pytest.mark.parametrize("source", ["DOCKER_HOST", "DOCKER_CONTEXT", "currentContext"])
def test_package_and_command_address_same_engine(use_fake_docker, monkeypatch, tmp_path, course, source):
    record_endpoint = f'echo "$DOCKER_HOST|$DOCKER_CONTEXT" >>{tmp_path}/endpoints'
    hosts = {
        name: use_fake_docker(
            image=f"""test -e {tmp_path}/endpoints && echo '{{"Id": "{name}"}}'""",
            build=record_endpoint,
            run=f"{record_endpoint}; exit 125",
        )
        for name in ("currentContext", "DOCKER_CONTEXT", "DOCKER_HOST")
    }
    for name in "currentContext", "DOCKER_CONTEXT":
        write_context(tmp_path, name, hosts[name])
    (tmp_path / "config.json").write_text('{"currentContext": "currentContext"}')
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    monkeypatch.setenv("DOCKER_CERT_PATH", str(tmp_path))  # alone, it does not enable TLS for the command
    monkeypatch.setenv("DOCKER_CONTEXT", "" if source == "currentContext" else "DOCKER_CONTEXT")
    monkeypatch.setenv("DOCKER_HOST", hosts[source] if source == "DOCKER_HOST" else "")
    monkeypatch.delenv("GRADER_WHEELS", raising=False)
    backend = LocalBackend("docker", [], print)
    assert backend.library_fingerprint == source
    with pytest.raises(GraderError), cached_session.open_session(course.lab, None, backend, 1) as session:
        session.sandbox.acquire_connection()
    endpoints = (tmp_path / "endpoints").read_text().split()
    assert len(endpoints) >= 3  # two builds and a run
    assert set(endpoints) == {f"{hosts[source]}|" if source == "DOCKER_HOST" else f"|{source}"}


def test_clean_up_continues_after_failed_removal(use_fake_docker, tmp_path):
    containers = [{"Id": name, "Labels": {OWNER_LABEL: f"{platform.node()} {1 << 30} a"}} for name in "ab"]
    use_fake_docker(ps=f"echo '{json.dumps(containers)}'", rm=f'echo "$1" >>{tmp_path}/removals; exit 1')
    DockerLauncher(print)
    paths = [line.partition("?")[0] for line in (tmp_path / "removals").read_text().split()]
    assert paths == ["/v1.41/containers/a", "/v1.41/containers/b"]


@pytest.mark.parametrize(("version", "is_podman"), [({"ApiVersion": "1.41"}, False), (PODMAN_VERSION, True)])
def test_podman_gets_no_implicit_writable_tmpfs(use_fake_docker, course, tmp_path, version, is_podman):
    use_fake_docker(version=f"echo '{json.dumps(version)}'", run=f'echo "$@" >{tmp_path}/arguments; exit 125')
    with (
        pytest.raises(GraderError),
        cached_session.open_session(course.lab, None, LocalBackend("docker", [], print), 1) as session,
    ):
        session.sandbox.acquire_connection().wait_until_ready()
    assert ("--read-only-tmpfs=false" in (tmp_path / "arguments").read_text().split()) == is_podman


def test_engine_timeout_is_reported_as_unavailable(use_fake_docker, monkeypatch):
    monkeypatch.setattr(engine, "REQUEST_TIMEOUT_SECONDS", 0.1)
    use_fake_docker(version="exec sleep 5")
    with pytest.raises(InputError, match=r"(?s)No Docker engine answers.*timed out"):
        DockerLauncher(print)


def test_fallback_rejects_different_torch_version(use_fake_docker, monkeypatch):
    monkeypatch.setattr(image, "read_torch_version", lambda: "1.0.0")
    use_fake_docker()
    with pytest.raises(GraderError, match=r"(?s)no cgroups.*began with 1\.0\.0.*--sandbox native"):
        LocalBackend("auto", [], print).fall_back(GraderError("no cgroups"))


@pytest.mark.docker
def test_source_change_reuses_library_layers(tmp_path, monkeypatch):
    """The layers are reused even if GRADER_WHEELS and GRADER_BASE_IMAGE are unset."""
    old_tag = image.ensure_image(Engine(), print)
    source = resources.read_worker_source() | {"grader/new.py": str(tmp_path).encode()}
    monkeypatch.setattr(resources, "read_worker_source", lambda: source)
    monkeypatch.delenv("GRADER_WHEELS", raising=False)
    monkeypatch.delenv("GRADER_BASE_IMAGE", raising=False)
    new_tag = image.ensure_image(Engine(), pytest.fail)
    try:
        old_layers, new_layers = (
            json.loads(run_docker("image", "inspect", tag))[0]["RootFS"]["Layers"] for tag in (old_tag, new_tag)
        )
        assert old_layers[:-1] == new_layers[:-1] and old_layers[-1] != new_layers[-1]
        run_docker(
            "run", "--rm", "--network=none", "--entrypoint=/opt/venv/bin/python", new_tag, "-c", "import tqdm, grader"
        )
    finally:
        run_docker("rmi", new_tag)


@pytest.mark.docker
def test_docker_context_works_with_missing_credential_helper(tmp_path, monkeypatch, course):
    host = run_docker("context", "inspect", "--format={{.Endpoints.docker.Host}}")
    (tmp_path / "config.json").write_text('{"credsStore": "desktop"}')
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    monkeypatch.delenv("DOCKER_HOST", raising=False)
    run_docker("context", "create", "mine", f"--docker=host={host}")
    run_docker("context", "use", "mine")
    course.sandbox = "auto"
    course.submit("s1", course.solution)
    assert "in the docker sandbox" in course.grade()
    assert course.totals() == {"s1": 10}


@pytest.mark.docker
def test_real_engine_reports_capacity():
    capacity = Engine().get_capacity()
    assert capacity.cpu_count >= 1 and capacity.memory_bytes > GB


@pytest.mark.docker
def test_clean_up_removes_only_orphaned_containers():
    tag = image.ensure_image(Engine(), print)
    hostname = platform.node()
    unused_pid = 1 << 30
    owners = f"{hostname} {unused_pid} a", f"{hostname} {os.getpid()} b", f"elsewhere {unused_pid} c", "foreign"
    containers = [run_docker("create", f"--label={OWNER_LABEL}={owner}", tag) for owner in owners]
    try:
        DockerLauncher(print)
        remaining_containers = run_docker("ps", "--all", "--quiet", "--no-trunc").split()
        assert [container in remaining_containers for container in containers] == [False, True, True, True]
    finally:
        subprocess.run(["docker", "rm", *containers], capture_output=True)
