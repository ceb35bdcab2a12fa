"""The `grader serve` command, which runs the web UI."""

import sys
from contextlib import suppress
from typing import Annotated
from urllib.parse import urlsplit

import typer

from grader.cli.console import print_lines, warn
from grader.cli.options import ResultsDirectoryOption, SandboxOverrideOption, create_action_context
from grader.cli.verbose import register_secret
from grader.reports.formatting import DEFAULT_RESULTS_DIRECTORY


def serve(
    port: Annotated[int, typer.Option(min=0, max=65535, metavar="N", help="By default, any that is free.")] = 0,
    out: ResultsDirectoryOption = DEFAULT_RESULTS_DIRECTORY,
    sandbox: SandboxOverrideOption = None,
) -> None:
    """Review, mark by hand and decide in a browser.

    It prints a link, which carries a secret, and runs until Ctrl-C.

    \b
    Example:
      grader serve
    """
    from grader.web.server import open_server

    with suppress(KeyboardInterrupt), open_server(create_action_context(out), port, sandbox, warn) as (url, run_server):
        register_secret(urlsplit(url).path.strip("/"))
        print_lines(url)
        sys.stdout.flush()
        warn("Open that link, and keep it to yourself: whoever has it acts as you. Ctrl-C stops the server.")
        run_server()
