"""A fake engine and `docker` command, for failures that cannot be induced in a real engine."""

import atexit
import json
import os
import shutil
import socketserver
import subprocess
import tempfile
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler

DAEMON_ERROR = "docker: Error response from daemon: cgroups are not mounted."
DEFAULT_COMMANDS = {
    "run": f"echo '{DAEMON_ERROR}' >&2; exit 125",
    "version": """echo '{"ApiVersion": "1.41"}'""",
    "info": "echo '{}'",
    "image": """echo '{"Id": "sha256:0"}'""",
    "ps": "echo '[]'",
    "rm": "true",
}
COMMANDS_BY_RESOURCE = {"version": "version", "info": "info", "images": "image", "containers": "ps"}


def install_fake_docker(directory, **commands):
    """Start a fake engine, and return an environment that selects it and a fake `docker` command.

    `commands` has a shell script for each subcommand. The command runs `run` and `build`, and the engine responds with
    the output of the others. By default all succeed but `run`.
    """
    commands = DEFAULT_COMMANDS | {"build": "true"} | commands
    cases = "".join(f"{name}) {commands[name]} ;;\n" for name in ("run", "build"))
    program = directory / "bin" / "docker"
    program.parent.mkdir(exist_ok=True)
    program.write_text(f'#!/bin/sh\necho "$1" >> {directory}/docker.log\ncase $1 in\n{cases}*) exit 1 ;;\nesac\n')
    program.chmod(0o755)
    return os.environ | {
        "PATH": f"{program.parent}{os.pathsep}{os.environ['PATH']}",
        "DOCKER_HOST": _start_engine(commands),
    }


def pop_docker_commands(directory):
    """Return the subcommands that the `docker` command ran since the last call."""
    log = directory / "docker.log"
    log.touch()
    commands = log.read_text().split()
    log.unlink()
    return commands


def _start_engine(commands):
    """Serve `commands` on a new Unix socket until this process exits, and return its URL."""
    socket_directory = tempfile.mkdtemp(prefix="engine")  # pytest's tmp_path can exceed the limit of a socket path
    atexit.register(shutil.rmtree, socket_directory, ignore_errors=True)
    server = socketserver.ThreadingUnixStreamServer(f"{socket_directory}/docker.sock", _EngineRequestHandler)
    server.daemon_threads = True
    server.commands = commands
    threading.Thread(target=server.serve_forever, args=(None,), daemon=True).start()
    return f"unix://{server.server_address}"


class _EngineRequestHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        segments = self.path.partition("?")[0].split("/")
        self._respond(next(COMMANDS_BY_RESOURCE[segment] for segment in segments if segment in COMMANDS_BY_RESOURCE))

    def do_DELETE(self):
        self._respond("rm")

    def log_message(self, *_):
        pass

    def _respond(self, name):
        """Respond with the stdout of the script `name`, or its stderr if it fails. Its `$1` is the request's path."""
        process = subprocess.run(
            ["/bin/sh", "-c", self.server.commands[name], name, self.path], capture_output=True, text=True
        )
        error_status = 404 if name == "image" else 500
        body = json.dumps({"message": process.stderr}) if process.returncode else process.stdout
        with suppress(ConnectionError):  # the client may have timed out
            self.send_response(error_status if process.returncode else 200)
            self.end_headers()
            self.wfile.write(body.encode())
