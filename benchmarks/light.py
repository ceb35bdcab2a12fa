"""A synthetic lab that needs no library, and generated submissions for it."""

import random
from pathlib import Path

from grader.filesystem import write_tree
from submissions.pack import build_archive

SOLUTION = """def search(x, seq):
    for i in range(len(seq)):
        if x <= seq[i]:
            return i
    return len(seq)
"""
MISTAKES = [("<=", "<"), ("return i", "return i + 1"), ("range(len", "range(1, len"), ("    return len(seq)\n", "")]
CASES = [(x, seq) for seq in ([], [1, 5, 10], [-5, -1, 3, 5, 7, 10]) for x in (-9, 1, 5, 42)]
RUBRIC = 'name = "search"\ntitle = "Search"\nsuffix = "S"\n\n[[check]]\nid = "search"\ntitle = "search"\npoints = 10\n'
CHECKS = f"""def search(student, probe):
    for x, seq in {CASES}:
        yield {{"input": [x, seq], "index": student.search(x, seq)}}
"""
PEER_TESTS = f"""import bisect, assignment

def test_search():
    for x, seq in {CASES}:
        assert assignment.search(x, seq) == bisect.bisect_left(seq, x)
"""


def write_lab(directory: Path, extra_files: dict[str, bytes] | None = None) -> None:
    files = {"lab.toml": RUBRIC, "assignment.py": f"# TODO\n{SOLUTION}# Your code ends here.\n", "checks.py": CHECKS}
    write_tree(directory, {name: text.encode() for name, text in files.items()} | (extra_files or {}))


def generate_programs(student_count: int, seed: int) -> list[str]:
    """Return `student_count` distinct programs, of which about 40% have a mistake."""
    rng = random.Random(seed)
    texts = (SOLUTION.replace(*rng.choice(MISTAKES)) if rng.random() < 0.4 else SOLUTION for _ in range(student_count))
    return [text.replace("seq", f"seq_{number}") for number, text in enumerate(texts)]


def write_upload(directory: Path, number: int, files: dict[str, bytes]) -> Path:
    """Write `files` to `directory` as the archive of student `number`, and return its path."""
    directory.mkdir(exist_ok=True)
    name = f"22b{number:04}_S"
    (path := directory / f"{name}.tar.gz").write_bytes(
        build_archive({f"{name}/{filename}": files[filename] for filename in files})
    )
    return path


def write_class(directory: Path, student_count: int, seed: int) -> list[Path]:
    return [
        write_upload(directory, index, {"assignment.py": text.encode()})
        for index, text in enumerate(generate_programs(student_count, seed))
    ]
