"""Arguments and options that several commands share."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from grader.actions.transaction import ActionContext


class SandboxKind(StrEnum):
    auto = "auto"
    native = "native"
    docker = "docker"


ResultsDirectoryOption = Annotated[Path, typer.Option(metavar="DIR", help="The results folder.")]
RollArgument = Annotated[str, typer.Argument(metavar="ROLL", help="The student's roll number.")]
LabOption = Annotated[str, typer.Option("--lab", metavar="NAME|DIR", help="A bundled lab, or a lab's folder.")]
SandboxOption = Annotated[SandboxKind, typer.Option(help="auto takes Docker if it works, else native.")]
SandboxOverrideOption = Annotated[SandboxKind | None, typer.Option(help="By default, the one that graded the class.")]
JobsOption = Annotated[
    int | None, typer.Option(min=1, max=1024, metavar="N", help="Workers. By default, one per core.")
]
DatasetOption = Annotated[Path | None, typer.Option(metavar="CSV", help="The data set, in place of the generated one.")]
ReasonOption = Annotated[str, typer.Option(metavar="TEXT", help="Why. It is logged, and the student reads it.")]
WithdrawOption = Annotated[bool, typer.Option("--withdraw", help="Take it back.")]


def create_action_context(results_directory: Path) -> ActionContext:
    """Return the context for an action by the current user on `results_directory`."""
    return ActionContext(results_directory, get_username())


def get_username() -> str:
    """Return the name of this process's user, or the UID if it has no name. Environment variables are ignored."""
    import psutil

    return psutil.Process().username()
