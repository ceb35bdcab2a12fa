"""Packs a sample class into archives, beside its `class.toml`.

Usage: python submissions/pack.py submissions/sample
"""

import sys
from pathlib import Path

from grader.kit.packing import build_archive as build_archive
from grader.labspec import config, templating
from grader.labspec.discovery import resolve_reference
from grader.labspec.lab import Lab, read_lab


class Member(config.Record, frozen=True):
    """A made-up student. Their file is the lab's solution, changed in this order."""

    roll: str
    about: str
    total: float | None = None  # what they should get
    starter: bool = False
    parts: tuple[str, ...] = ()  # the text of each TODO part
    variants: tuple[str, ...] = ()
    edits: tuple[tuple[str, str], ...] = ()
    folder: str | None = None  # in place of the right one
    truncated: bool = False


class Class(config.Record, frozen=True):
    lab: str
    student: tuple[Member, ...]


def program(lab: Lab, member: Member) -> str:
    text = (lab.starter if member.starter else lab.solution)[lab.config.file].decode()
    text = templating.fill_parts(text, member.parts) if member.parts else text
    variants = {variant.id: variant.edits for variant in lab.variants}
    text = templating.apply_text_edits(
        text, [*(edit for name in member.variants for edit in variants[name]), *member.edits]
    )
    return text if member.starter else f"# {member.roll}\n{text}"


def pack(recipe: Path, folder: Path) -> Class:
    listed = config.parse_toml(recipe.read_bytes(), Class)
    lab = read_lab(resolve_reference(listed.lab))
    for member in listed.student:
        name = f"{member.roll}_{lab.config.suffix}"
        packed = build_archive({f"{member.folder or name}/{lab.config.file}": program(lab, member).encode()})
        (folder / f"{name}.tar.gz").write_bytes(packed[: len(packed) // 2] if member.truncated else packed)
    return listed


if __name__ == "__main__":
    pack(Path(sys.argv[1], "class.toml"), Path(sys.argv[1]))
