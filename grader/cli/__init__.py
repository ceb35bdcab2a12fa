"""The command-line interface. Commands import heavy dependencies lazily, to keep start-up fast."""

import gc
import io
import logging
import os
import signal
import sqlite3
import sys
from typing import Annotated

import typer

from grader import __version__
from grader.cli import author, decisions, explain, grade, publish, rerun, review, serve, verify
from grader.cli.console import warn
from grader.cli.verbose import VerboseCommand, VerboseGroup, is_verbose
from grader.errors import GraderError, InputError
from grader.gradebook.database import DATABASE_FILENAME

app = typer.Typer(
    cls=VerboseGroup, add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None
)
# In the order of --help.
for command in (
    grade.grade,
    serve.serve,
    review.show,
    review.review,
    explain.explain,
    decisions.accept,
    decisions.rule,
    decisions.override,
    decisions.mark,
    decisions.extend,
    decisions.clear,
    decisions.remove,
    rerun.rerun,
    review.log,
    publish.report,
    publish.publish,
    publish.totals,
    publish.export,
    verify.verify,
    author.new,
    author.handout,
    author.doctor,
):
    # Otherwise `override` would parse negative points as an option.
    app.command(cls=VerboseCommand, context_settings={"ignore_unknown_options": command is decisions.override})(command)

logger = logging.getLogger(__name__)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"grader {__version__}")
        raise typer.Exit


@app.callback()
def _parse_global_options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Grade PyTorch labs in a sandbox, and explain every lost mark.

    \b
    Example:
      grader grade download.zip --roster worksheet.csv
      grader review
      grader publish
    """


def main() -> None:
    """Run the command line, and convert expected exceptions to a message and an exit status."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # otherwise NumPy's threads busy-wait alongside the workers
    gc.set_threshold(50_000)  # a gradebook allocates many small, long-lived objects
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that `kill` cleans up as Ctrl-C does
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    logging.getLogger("grader").setLevel(logging.WARNING)  # a lab's code may set the root logger to DEBUG
    try:
        app(prog_name="grader")
    except InputError as error:
        _exit_with_error(2, str(error))
    except (PermissionError, FileNotFoundError, FileExistsError, IsADirectoryError, NotADirectoryError) as error:
        _exit_with_error(2, f"{error.filename}: {error.strerror}. Check the path and its permissions, or give another.")
    except GraderError as error:
        _exit_with_error(1, str(error))
    except (OSError, sqlite3.OperationalError) as error:
        _exit_with_error(
            1, f"The grader could not read or write: {error}. No mark is lost. Mend that, and run the command again."
        )
    except sqlite3.DatabaseError as error:
        _exit_with_error(
            2, f"{DATABASE_FILENAME} is damaged: {error}. Restore a backup, or grade again with another --out."
        )
    except Exception:
        if not is_verbose():
            raise
        logger.exception("Internal error")  # the interpreter's own traceback would not be redacted or escaped
        sys.exit(1)


def _exit_with_error(exit_status: int, message: str) -> None:
    logger.debug("Exiting with status %d", exit_status, exc_info=True)
    warn(message)
    sys.exit(exit_status)
