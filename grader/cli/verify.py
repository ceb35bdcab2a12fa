"""The `grader verify` command: validation and mutation testing of a lab."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from grader.cli.console import print_lines, track_progress, warn
from grader.cli.options import DatasetOption, JobsOption, LabOption, SandboxKind, SandboxOption
from grader.labspec.discovery import DEFAULT_LAB, locate_lab, read_tree
from grader.labspec.lab import Lab, read_config, read_lab, select_requirement_files
from grader.reports.formatting import pluralize
from grader.reports.terminal import wrap_with_prefix

if TYPE_CHECKING:
    from grader.sandbox.interfaces import SandboxBackend

MIN_MUTATION_SCORE = 0.99


def verify(
    lab: LabOption = DEFAULT_LAB,
    junit: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write JUnit XML.")] = None,
    mutants: Annotated[bool, typer.Option("--mutants", help="Grade mutants of the solution instead.")] = False,
    dataset: DatasetOption = None,
    jobs: JobsOption = None,
    sandbox: SandboxOption = SandboxKind.auto,
) -> None:
    """Prove that a lab's marks are right. Exits with 1 if not.

    \b
    Example:
      grader verify --lab l4 --junit verify.xml
    """
    from grader.authoring import verify as action
    from grader.reports.junit import build_junit_xml
    from grader.sandbox.local_backend import LocalBackend

    lab_directory = locate_lab(lab)
    dataset_csv = dataset.read_bytes() if dataset else None
    config = read_config(lab_directory)
    backend = LocalBackend(
        sandbox, [lab_directory], warn, requirements=select_requirement_files(read_tree(lab_directory))
    )
    if mutants:
        findings = _run_mutation_tests(read_lab(lab_directory), dataset_csv, backend, jobs)
    else:
        findings = {}
        with track_progress("Verifying", None) as advance:
            for name, failures in action.verify_lab(lab_directory, dataset_csv, backend, jobs):
                findings[name] = failures
                advance(1)
    if junit:
        junit.parent.mkdir(parents=True, exist_ok=True)
        junit.write_bytes(build_junit_xml(config.name, dict(sorted(findings.items()))))
    failed_findings = {name: failures for name, failures in sorted(findings.items()) if failures}
    for name, failures in failed_findings.items():
        print_lines([f"FAILED {name}", *wrap_with_prefix("  ", *failures)])
    if not any(lab_directory.glob("test_*.py")):
        print_lines("The lab has no test_*.py, so nothing but the solution itself says that the solution is right.")
    print_lines(f"{config.name}: {len(findings) - len(failed_findings)} passed, {len(failed_findings)} failed")
    if failed_findings:
        raise typer.Exit(1)


def _run_mutation_tests(
    lab: Lab, dataset_csv: bytes | None, backend: "SandboxBackend", jobs: int | None
) -> dict[str, list[str]]:
    """Grade mutants of the solution of `lab`, and print the survivors.

    Return one finding, which lists the unexplained survivors if the score is below MIN_MUTATION_SCORE.
    """
    from grader.authoring.verify import grade_mutants

    survivor_reasons = {survivor.line: survivor.reason for survivor in lab.survivors}
    mutant_results = []
    with track_progress("Grading mutants", None) as advance:
        for result in grade_mutants(lab, dataset_csv, backend, jobs):
            mutant_results.append(result)
            advance(1)
    survivors = sorted(
        (mutant for mutant, survived in mutant_results if survived),
        key=lambda mutant: (mutant.file, mutant.line_number, mutant.mutated_line),
    )
    for mutant in survivors:
        print_lines(
            [
                f"{mutant.file}:{mutant.line_number} keeps every mark",
                f"  - {mutant.original_line}",
                f"  + {mutant.mutated_line}",
            ]
        )
        print_lines(
            wrap_with_prefix(
                "    ", survivor_reasons.get(mutant.mutated_line, "No [[survivor]] in variants.toml gives a reason.")
            )
        )
    killed_count = len(mutant_results) - len(survivors)
    allowed_count = sum(mutant.mutated_line in survivor_reasons for mutant in survivors)
    mutation_score = killed_count / max(len(mutant_results) - allowed_count, 1)
    summary = f"{pluralize(len(mutant_results), 'mutant')}: {allowed_count} equivalent or allowed"
    print_lines(f"{summary}; {killed_count} of the rest ({mutation_score:.1%}) lose marks.")
    unexplained_survivors = [
        f"{mutant.file}:{mutant.line_number}: {mutant.mutated_line}"
        for mutant in survivors
        if mutant.mutated_line not in survivor_reasons
    ]
    return {
        f"at least {MIN_MUTATION_SCORE:.0%} of the mutants lose marks": unexplained_survivors
        if mutation_score < MIN_MUTATION_SCORE
        else []
    }
