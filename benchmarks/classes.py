"""Generates classes for Lab 4 from a seed. No two students have the same source."""

import random
import re
from pathlib import Path

from grader.labspec import templating
from grader.labspec.discovery import locate_lab
from grader.labspec.lab import read_lab
from submissions.pack import build_archive

LAB = read_lab(locate_lab("l4"))
EQUIVALENT_EXPRESSIONS = {
    "-(label * torch.log(pred) + (1 - label) * torch.log(1 - pred)).mean()": [
        "torch.nn.functional.binary_cross_entropy(pred, label.float())",
        "-torch.log(torch.where(label == 1, pred, 1 - pred)).sum() / len(pred)",
    ],
    "torch.relu(1 - sign * pred).mean()": [
        "torch.clamp(1 - pred * sign, min=0).sum()",
        "torch.maximum(1 - sign * pred, torch.zeros_like(pred)).mean()",
    ],
    "torch.relu(negative - positive[:, None]).sum()": [
        "(negative.unsqueeze(0) - positive.unsqueeze(1)).clamp(min=0).sum()",
        "torch.sum(torch.nn.functional.relu(negative.view(-1, 1) - positive))",
    ],
    "int(right.sum())": ["right.sum().item()", "int(np.count_nonzero(right.numpy()))"],
}
NLL, HINGE, PAIRS, _ = EQUIVALENT_EXPRESSIONS
LOOPS = {
    "looping over rows": (NLL, "-sum(torch.log(p if t == 1 else 1 - p) for p, t in zip(pred, label)) / len(pred)"),
    "looping over positives": (PAIRS, "sum(torch.relu(negative - p).sum() for p in positive)"),
    "looping over pairs": (PAIRS, "sum(torch.relu(n - p) for p in positive for n in negative)"),
}
INFINITE_LOOP = (
    "sign = 2 * label - 1",
    "sign = 2 * label - 1\n            while sign.min() < 0:\n                sign.abs()",
)
MISTAKES = [variant for variant in LAB.variants if variant.share < 1 and variant.id != "loop"]


def list_submission_kinds(student_count: int, mixed: bool) -> list[str]:
    """Return each student's kind. With `mixed`, a third are wrong, a tenth unvectorised, and 3 never terminate."""
    looping = [list(LOOPS)[number % len(LOOPS)] for number in range(student_count // 10)]
    faulty = [*["wrong"] * (student_count // 3), *looping, *["endless"] * 3] if mixed else []
    return faulty + ["correct"] * (student_count - len(faulty))


def generate_program(kind: str, number: int, rng: random.Random) -> str:
    """Return a submission of `kind`, with identifiers made unique by `number`."""
    if kind == "correct":
        edits = [(old, rng.choice([old, *alternatives])) for old, alternatives in EQUIVALENT_EXPRESSIONS.items()]
    else:
        edits = list(rng.choice(MISTAKES).edits) if kind == "wrong" else [LOOPS.get(kind, INFINITE_LOOP)]
    return re.sub(
        r"\b(pred|label|linear)\b",
        rf"\g<1>_{number}",
        templating.apply_text_edits(LAB.solution[LAB.config.file].decode(), edits),
    )


def write_class(directory: Path, student_count: int, seed: int, mixed: bool = False) -> dict[str, tuple[str, str]]:
    """Write `student_count` archives to `directory`, and return each roll's kind and source."""
    rng = random.Random(seed)
    students = {}
    directory.mkdir()
    for number, kind in enumerate(rng.sample(list_submission_kinds(student_count, mixed), student_count)):
        roll = f"22b{number:04}"
        text = generate_program(kind, number, rng)
        (directory / f"{roll}_L4.tar.gz").write_bytes(build_archive({f"{roll}_L4/assignment.py": text.encode()}))
        students[roll] = kind, text
    return students
