"""Accesses the container engine: through the `docker` package for queries and removal, and through the `docker`
command for `run` and `build`, which stream.

The endpoint is resolved once and given to both, because the package's own resolution differs from the command's.
"""

import logging
import os
import shutil
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec import Struct, convert, field

from grader.errors import InputError
from grader.sandbox.capacity import Capacity

if TYPE_CHECKING:
    from docker import APIClient

REQUEST_TIMEOUT_SECONDS = 60

logger = logging.getLogger(__name__)


class _PodmanHost(Struct, rename="camel"):
    cpus: int
    mem_total: int


class _EngineInfo(Struct):
    """The response to `/info`. Podman's native format has the same values under `host`."""

    cpus: int = field(name="NCPU", default=0)
    mem_total: int = field(name="MemTotal", default=0)
    host: _PodmanHost | None = None


class Engine:
    """The engine that the `docker` command selects. Queries raise InputError, with remediation advice, on failure."""

    def __init__(self) -> None:
        """Resolve the endpoint, and query the engine for its API version and whether it is Podman.

        Raises InputError if `docker` is not on PATH, or if no engine responds.
        """
        if not (executable := shutil.which("docker")):
            raise InputError(
                "Docker is not installed.\nInstall Docker Desktop or, on Debian: sudo apt install docker.io"
            )
        self.executable = executable
        self._api_version = "auto"
        with _translate_errors():
            self._client_options, self._endpoint_variables = _resolve_endpoint()
        with self._connect() as client:
            self._api_version = client.api_version
            version = client.version()
        self.is_podman = any("Podman" in component["Name"] for component in version.get("Components") or [])
        logger.debug(
            "Engine %s, API %s, is_podman=%s, selected by %s",
            version.get("Version"),
            self._api_version,
            self.is_podman,
            self._endpoint_variables,
        )

    def build_command_environment(self) -> dict[str, str]:
        """Return the environment in which the `docker` command addresses this engine."""
        inherited = {name: value for name, value in os.environ.items() if name not in ("DOCKER_HOST", "DOCKER_CONTEXT")}
        return inherited | self._endpoint_variables

    def get_capacity(self) -> Capacity:
        """Return the engine's capacity (for Docker Desktop, its virtual machine's), or zeros if it reports none."""
        try:
            with self._connect() as client:
                info = convert(client.info(), _EngineInfo)
        except InputError as error:
            logger.debug("The engine reported no capacity: %s", error)
            info = _EngineInfo()
        machine = info.host or info
        return Capacity(machine.cpus, machine.mem_total)

    def find_image_id(self, tag: str) -> str | None:
        """Return the id of the image `tag`, or None if the engine has no such image."""
        from docker.errors import NotFound

        with self._connect() as client:
            try:
                return str(client.inspect_image(tag)["Id"])  # type: ignore[no-untyped-call]
            except NotFound:
                return None

    def list_label_values(self, label: str) -> dict[str, str]:
        """Return the value of `label` by container id, for each container that has it, including stopped ones."""
        with self._connect() as client:
            containers = client.containers(all=True, filters={"label": label})
        return {container["Id"]: container["Labels"][label] for container in containers}

    def remove_container(self, container_id: str) -> None:
        """Kill and remove the container `container_id`. An error response is only logged."""
        from docker.errors import APIError

        with self._connect() as client:
            try:
                client.remove_container(container_id, force=True)
            except APIError as error:  # `run --rm` may be removing it concurrently
                logger.debug("Container %s was not removed: %s", container_id, error)

    @contextmanager
    def _connect(self) -> Iterator["APIClient"]:
        """Yield a new client. A client is not thread-safe, so none is shared."""
        from docker import APIClient

        with (
            _translate_errors(),
            closing(
                APIClient(
                    version=self._api_version,
                    timeout=REQUEST_TIMEOUT_SECONDS,
                    use_ssh_client=True,
                    **self._client_options,
                )
            ) as client,
        ):
            yield client


def _resolve_endpoint() -> tuple[dict[str, Any], dict[str, str]]:
    """Return the options of APIClient, and the variables that select the same endpoint for the `docker` command.

    The precedence is the command's: DOCKER_HOST, DOCKER_CONTEXT, `currentContext` in config.json, the default socket.
    `docker.from_env` differs: it uses the default socket if the context does not exist, reads ~/.docker if
    DOCKER_CONFIG has no config.json, and enables TLS if only DOCKER_CERT_PATH is set.
    """
    from docker.context import ContextAPI
    from docker.context.config import get_current_context_name
    from docker.utils import kwargs_from_env

    config_directory = Path(os.environ.get("DOCKER_CONFIG") or os.path.expanduser("~/.docker"))
    if not (host := os.environ.get("DOCKER_HOST")):
        has_config = (config_directory / "config.json").exists()
        name = os.environ.get("DOCKER_CONTEXT") or (get_current_context_name() if has_config else "") or "default"
        if name != "default":
            context = ContextAPI.get_context(name) if has_config else None
            if context is None or not context.Host:
                raise LookupError(
                    f'The context "{name}" was not found in {config_directory}. Run: docker context use NAME'
                )
            return {"base_url": context.Host, "tls": context.TLSConfig or False}, {"DOCKER_CONTEXT": name}
        host = str(ContextAPI.DEFAULT_CONTEXT.Host)
    variables = {"DOCKER_HOST": host}
    tls_variables = {}
    if (tls_verify := os.environ.get("DOCKER_TLS_VERIFY", "")) or os.environ.get("DOCKER_TLS"):
        certificate_directory = os.environ.get("DOCKER_CERT_PATH") or str(config_directory)
        tls_variables = {"DOCKER_TLS_VERIFY": tls_verify, "DOCKER_CERT_PATH": certificate_directory}
    return dict(kwargs_from_env(variables | tls_variables)), variables


@contextmanager
def _translate_errors() -> Iterator[None]:
    """Convert any exception in the block to InputError, with advice on socket permissions or on starting Docker."""
    try:
        yield
    except Exception as error:  # the package raises a bare Exception for a corrupt context
        cause: BaseException | None = error
        while cause and not isinstance(cause, PermissionError):
            cause = cause.__cause__ or cause.__context__
        if cause:
            raise InputError(
                "You may not use Docker's socket.\nRun: sudo usermod -aG docker $USER, and log in again"
            ) from error
        raise InputError(
            f"No Docker engine answers.\n{error}\nStart Docker Desktop, or run: sudo systemctl start docker"
        ) from error
