"""Auditing the files of a handout, and its kit, for what students must not have."""

import ast
from collections.abc import Iterator, Mapping

from grader import resources
from grader.authoring.leak_scanner import (
    MIN_SIGNIFICANT_LENGTH,
    Leak,
    find_leaks,
    locate_line,
    normalize_line,
    normalize_text,
)
from grader.authoring.secret_index import LabSecrets
from grader.authoring.starter_audit import find_starter_errors
from grader.file_tree import FileTree
from grader.labspec import templating
from grader.labspec.lab import Lab
from grader.labspec.starter import blank_file

MAX_LISTED_ERRORS = 30
UNSAFE_JUDGE_MODULE = "grader/lab/judges/metric.py"


def audit_files(lab: Lab, files: Mapping[str, bytes]) -> list[str]:
    """Return a message for each leak in the handout's `files`, and for each error in the starter of `lab`.

    Messages beyond MAX_LISTED_ERRORS are replaced by one that counts them.
    """
    secrets = LabSecrets(lab)
    published = {_get_origin(secrets, path): content for path, content in files.items()}
    errors = list(find_starter_errors(secrets))
    errors += _find_private_blocks(published)
    for leak in find_leaks(published, list(secrets)):
        location = ", ".join(filter(None, [leak.path, _locate_in_original(lab, leak) or leak.location]))
        errors.append(f"{location}: holds {leak.secret.description}. {leak.secret.remediation}")
    if len(errors) > MAX_LISTED_ERRORS:
        errors[MAX_LISTED_ERRORS:] = [f"There are {len(errors) - MAX_LISTED_ERRORS:,} more errors."]
    return errors


def audit_kit(lab: Lab, code: FileTree, serialized: bytes, grader_source: FileTree) -> list[str]:
    """Return a message for each leak in what the kit adds to the handout's files.

    `code` is the lab's code in the kit, `serialized` all that it has of the lab, and `grader_source` its other modules.
    """
    errors = [*_find_solution_lines(lab, code, serialized, grader_source), *_find_private_checks(lab, code)]
    errors += _find_hidden_text(lab, serialized)
    if UNSAFE_JUDGE_MODULE in resources.collect_imported_source(code.values()):
        errors.append(
            "check.kit holds the formulas of `grader.lab.judges.metric`, which a public judge imports. "
            "Remove the import from judges/public."
        )
    return errors


def _get_origin(secrets: LabSecrets, path: str) -> str:
    """Return the path in the lab that the handout's file `path` comes from, which is the one to correct."""
    if path in secrets.lab.provided:
        return f"provided/{path}"
    if path in secrets.overrides:
        return f"starter/{path}"
    return secrets.get_lab_path(path) if path in secrets.lab.starter else path


def _locate_in_original(lab: Lab, leak: Leak) -> str:
    """Return the location of a leak in a blanked module, by the line numbers of the file that the author edits.

    Return "" if the leak is not in a .py file of `lab`, or its line is not found.
    """
    if not leak.path.endswith(".py") or leak.path not in lab.files:
        return ""
    text = templating.decode_source(leak.path, lab.files[leak.path])
    withheld = templating.find_marked_lines(text) if not leak.path.startswith(("starter/", "provided/")) else set()
    lines = ("" if number in withheld else line for number, line in enumerate(text.split("\n"), 1))
    return locate_line(leak.path, "\n".join(lines).encode(), leak.line)


def _find_private_blocks(published: FileTree) -> Iterator[str]:
    """Yield an error for each block marked HIDDEN in starter/ or provided/, whose files are copied unmodified."""
    copied = {path: content for path, content in published.items() if path.startswith(("starter/", "provided/"))}
    for path, text in templating.decode_sources(copied).items():
        if "HIDDEN" in text:
            for withheld in blank_file(path, copied[path]).withheld:
                if not withheld.is_answer and "HIDDEN" in withheld.text:
                    yield f"{path}, {withheld.location}: is marked as hidden, but the file is copied whole. Remove it."


def _find_solution_lines(lab: Lab, code: FileTree, serialized: bytes, grader_source: FileTree) -> Iterator[str]:
    """Yield an error for each significant line of the solution or a variant that is public only in the kit."""
    kit_text = normalize_text(serialized.decode(errors="replace"))
    public_text = normalize_text(
        "".join(templating.decode_sources(lab.starter | lab.provided | grader_source).values())
    )
    programs = {"the solution": lab.solution} | {
        f"variant `{variant.id}`": lab.build_variant_programs(variant)[0] for variant in lab.variants
    }
    seen_lines = set()
    for name, files in programs.items():
        for text in templating.decode_sources(files).values():
            for line in map(str.strip, text.split("\n")):
                normalized = normalize_line(line)
                if normalized in seen_lines or len(normalized) < MIN_SIGNIFICANT_LENGTH:
                    continue
                seen_lines.add(normalized)
                if (
                    not line.startswith(("import ", "from "))
                    and normalized in kit_text
                    and normalized not in public_text
                ):
                    yield (
                        f"{_locate_in_kit_sources(lab, code, normalized)}: puts a line of {name} into check.kit: "
                        f"`{line}`. Remove it, or make the check private."
                    )


def _locate_in_kit_sources(lab: Lab, code: FileTree, line: bytes) -> str:
    """Return the file and location in `lab` from which the normalised `line` enters the kit.

    Return a generic description if no source file contains `line`.
    """
    for path in [*code, "variants.toml", "lab.toml"]:
        if location := locate_line(path, lab.files.get(path, b""), line):
            return f"{path}, {location}"
    return "A public check's code or result"


def _find_hidden_text(lab: Lab, serialized: bytes) -> Iterator[str]:
    """Yield an error for each text file of hidden/ whose whole normalised content is in the `serialized` kit."""
    kit_text = normalize_text(serialized.decode(errors="replace").replace("\\n", ""))
    for path in lab.files:
        if path.startswith("hidden/") and len(lab.files[path]) <= 2 * len(serialized) and b"\0" not in lab.files[path]:
            text = normalize_text(lab.files[path].decode(errors="replace"))
            if len(text) >= MIN_SIGNIFICANT_LENGTH and text in kit_text:
                yield f"check.kit holds the contents of {path}. Remove them from the public checks and judges."


def _find_private_checks(lab: Lab, code: FileTree) -> Iterator[str]:
    """Yield an error for each private check of `lab` whose function is in the kit's `code`."""
    private_names = {check.name for check in lab.checks if not check.public}
    for path in code.keys() & {"checks.py", "checks/__init__.py"}:
        kit_functions = {node.name for node in ast.parse(code[path]).body if isinstance(node, ast.FunctionDef)}
        for node in ast.parse(lab.files[path]).body:
            if isinstance(node, ast.FunctionDef) and node.name in private_names & kit_functions:
                yield (
                    f"{path}, line {node.lineno}: check.kit would hold the private check `{node.name}`, which a "
                    "public one calls. Move what they share into a function of its own."
                )
