"""The `--verbose` option, which writes the grader's DEBUG log to stderr with secrets redacted."""

import logging
import os
import platform
import re
import sys
from functools import cache
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from grader import __version__
from grader.cli.console import warn

LOG_FORMAT = "%(asctime)s.%(msecs)03d %(levelname)s %(name)s: %(message)s"
REDACTED = "[redacted]"
# The user info, path and query of a URL can each contain a credential. urllib3's errors quote a path after `url: `.
URL_PATTERN = re.compile(r"""(?<=://)(?:[^\s/]*@)?([\w.:\[\]-]*)(?<!token)(?=[/?#\s'"]|$)[^\s'"]*|(?<=://)[^\s'"]+""")
PATH_PATTERN = re.compile(r"(?<=url: )/\S+|(?<=Exception on )/.*")  # the second is Flask's message
REPORTED_DISTRIBUTIONS = "torch", "numpy", "msgspec", "typer", "requests", "docker"

logger = logging.getLogger(__name__)
_secrets: set[str] = set()


class VerboseCommand(TyperCommand):
    """A command that accepts `--verbose`."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.params.append(_get_verbose_option())


class VerboseGroup(TyperGroup):
    """A group that accepts `--verbose` before the command name."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.params.append(_get_verbose_option())


class _RedactingHandler(logging.Handler):
    """Writes records to stderr, with secrets redacted and control characters escaped."""

    def emit(self, record: logging.LogRecord) -> None:
        # Continuation lines are indented, so that untrusted text cannot imitate a record.
        warn(redact_secrets(self.format(record)).replace("\n", "\n    "))


def register_secret(secret: str) -> str:
    """Redact `secret` from all subsequent log records, and return it."""
    if secret:
        _secrets.update([secret, repr(secret)[1:-1]])
    return secret


def redact_secrets(text: str) -> str:
    """Return `text` without registered secrets, and with each URL reduced to its scheme and host."""
    text = URL_PATTERN.sub(lambda match: match[1] or REDACTED, PATH_PATTERN.sub(REDACTED, text))
    for secret in sorted(_secrets, key=len, reverse=True):  # a secret may contain a shorter one
        text = text.replace(secret, REDACTED)
    return text


def is_verbose() -> bool:
    return any(isinstance(handler, _RedactingHandler) for handler in logging.getLogger("grader").handlers)


def enable_verbose_logging() -> None:
    """Write the DEBUG records of the `grader` logger to stderr. Idempotent.

    Other libraries' loggers are unchanged, since their DEBUG records contain URLs with secrets.
    """
    if is_verbose():
        return
    for variable in "GRADER_SECRET", "MOODLE_TOKEN":
        register_secret(os.environ.get(variable, "").strip())
    handler = _RedactingHandler()
    handler.setFormatter(logging.Formatter(LOG_FORMAT, "%H:%M:%S"))
    package_logger = logging.getLogger("grader")
    package_logger.addHandler(handler)
    package_logger.setLevel(logging.DEBUG)
    package_logger.propagate = False  # a handler on the root logger would not redact
    logger.debug(
        "grader %s, Python %s (%s), %s", __version__, platform.python_version(), sys.executable, platform.platform()
    )
    logger.debug("Libraries: %s", ", ".join(f"{name} {_get_version(name)}" for name in REPORTED_DISTRIBUTIONS))


def _get_version(distribution: str) -> str:
    from importlib import metadata

    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return "not installed"


def _handle_verbose_option(is_requested: bool) -> None:
    if is_requested:
        enable_verbose_logging()


@cache
def _get_verbose_option() -> Any:
    """Return the option, built by Typer from a signature, since TyperOption's constructor differs between versions."""
    option = typer.Option(
        "--verbose",
        callback=_handle_verbose_option,
        is_eager=True,
        expose_value=False,
        help="Write a debug log to stderr.",
    )
    template_app = typer.Typer(add_completion=False)

    @template_app.command()
    def declare_option(verbose: Annotated[bool, option] = False) -> None: ...

    return typer.main.get_command(template_app).params[0]
