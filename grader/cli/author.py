"""The set-up commands: `new`, `handout` and `doctor`."""

from pathlib import Path
from typing import Annotated

import typer

from grader.authoring import scaffold
from grader.cli.console import print_lines, warn
from grader.cli.options import DatasetOption, LabOption, SandboxKind, SandboxOption
from grader.errors import GraderError, InputError
from grader.file_tree import CODE_SUFFIXES
from grader.labspec.discovery import DEFAULT_LAB, locate_lab
from grader.labspec.lab import read_lab, select_requirement_files
from grader.reports.terminal import wrap_with_prefix

MAX_LISTED_PATHS = 40


def new(
    directory: Annotated[Path | None, typer.Argument(metavar="DIR")] = None,
    tests: Annotated[Path | None, typer.Option("--from", metavar="PATH", help="A pytest file or directory.")] = None,
) -> None:
    """Write a small working lab to start from, or one with a check for each test of a pytest suite.

    \b
    Example:
      grader new mylab
    """
    if not directory and tests:
        directory = Path(f"{tests.resolve().stem.removeprefix('test_')}-lab")
    if not directory:
        raise InputError("Name the folder to write the lab in. For example: grader new mylab")
    print_lines([*map(str, scaffold.scaffold_lab(directory, tests)), f"Next: grader verify --lab {directory}"])


def handout(
    directory: Annotated[Path, typer.Argument(metavar="[DIR]")] = Path("handout"),
    lab: LabOption = DEFAULT_LAB,
    dataset: DatasetOption = None,
    sandbox: SandboxOption = SandboxKind.auto,
) -> None:
    """Write what students get: the starter, the staff's files, and check.py.

    \b
    Example:
      grader handout handout --lab l4
    """
    from grader.authoring.handout import write_handout
    from grader.sandbox.local_backend import LocalBackend

    parsed_lab = read_lab(locate_lab(lab))
    backend = LocalBackend(
        sandbox, [parsed_lab.directory], warn, requirements=select_requirement_files(parsed_lab.files)
    )
    written_paths = write_handout(parsed_lab, dataset.read_bytes() if dataset else None, backend, directory)
    print_lines(map(str, written_paths[:MAX_LISTED_PATHS]))
    if len(written_paths) > MAX_LISTED_PATHS:
        print_lines(f"and {len(written_paths) - MAX_LISTED_PATHS:,} more")
    if paths_without_starter := [
        path for path in parsed_lab.solution if path.endswith(CODE_SUFFIXES) and path not in parsed_lab.starter
    ]:
        print_lines(
            "Students write these from nothing, since they have no marked part or starter: "
            f"{', '.join(paths_without_starter)}"
        )


def doctor() -> None:
    """Test which sandboxes work here, and say how to mend the rest.

    \b
    Example:
      grader doctor
    """
    from grader.sandbox import local_backend
    from grader.sandbox.doctor import verify_confinement

    working_sandboxes = []
    for name in local_backend.SANDBOX_NAMES:
        try:
            print_lines(
                [
                    f"{name}: works",
                    *wrap_with_prefix("  ", verify_confinement(local_backend.create_launcher(name, [], warn))),
                ]
            )
            working_sandboxes.append(name)
        except (InputError, GraderError) as error:
            print_lines([f"{name}: does not work", *(f"  {line}" for line in str(error).splitlines())])
    if not working_sandboxes:
        raise GraderError("No sandbox works, so `grader grade` will refuse to run.")
    print_lines(f"`--sandbox auto` takes {working_sandboxes[0]}.")
