"""Features whose cost grows with their input, each at a usual size and at ten times that."""

import base64
import os
import random
import shutil
import tempfile
from collections.abc import Callable, Iterator
from importlib import import_module
from pathlib import Path

import nbformat

from benchmarks import light
from benchmarks.timing import Cost, time_earlier_grader, time_grader

STUDENT_COUNT = 200
CHECKPOINT_COUNT = 20
Costs = Iterator[tuple[str, Cost]]
CHECKPOINT_CHECKS = (
    b"def search(student, probe):\n    return student.search(1, probe.load('weights.npy')[:9].tolist())\n"
)


def run_benchmarks(checkout: Path | None) -> Iterator[tuple[str, str]]:
    features: list[Callable[[Path, int], Costs]] = [
        time_checkpoints,
        time_data_directory,
        time_notebooks,
        time_explain,
        time_moodle,
    ]
    if checkout:
        features.append(lambda directory, scale: time_migration(directory, scale, checkout))
    for feature in features:
        for scale in 1, 10:
            with tempfile.TemporaryDirectory() as directory:
                for label, cost in feature(Path(directory), scale):
                    yield label, f"{cost.seconds:.1f} s, {cost.megabytes:.0f} MB"


def time_checkpoints(directory: Path, scale: int) -> Costs:
    rng = random.Random(0)
    megabytes = 5 * scale
    solution = light.SOLUTION.encode()
    header = b"\x93NUMPY\1\0v\0" + b"{'descr': '|u1', 'fortran_order': False, 'shape': (%d,)}" % (megabytes << 20)
    header = header.ljust(127) + b"\n"
    weights = {"solution/assignment.py": solution, "solution/weights.npy": header + bytes(megabytes << 20)}
    light.write_lab(directory / "lab", weights | {"checks.py": CHECKPOINT_CHECKS})
    for number in range(CHECKPOINT_COUNT):
        files = {"assignment.py": solution, "weights.npy": header + rng.randbytes(megabytes << 20)}
        light.write_upload(directory / "uploads", number, files)
    yield f"{CHECKPOINT_COUNT} checkpoints of {megabytes} MB", _time_grade(directory)
    yield "  again", _time_grade(directory)
    yield "  show", time_grader(directory, "show", "22b0001")


def time_data_directory(directory: Path, scale: int) -> Costs:
    rng = random.Random(0)
    file_count = 2000 * scale
    light.write_lab(
        directory / "lab",
        {f"provided/data/{index % 10}/{index}.jpg": rng.randbytes(25_000) for index in range(file_count)},
    )
    light.write_class(directory / "uploads", STUDENT_COUNT, 0)
    yield (
        f"{STUDENT_COUNT} students, with a data folder of {file_count:,} files and {file_count // 40} MB",
        _time_grade(directory),
    )
    yield "  again", _time_grade(directory)
    yield "  rerun", time_grader(directory, "rerun", "22b0001")


def time_notebooks(directory: Path, scale: int) -> Costs:
    rng = random.Random(0)
    v4 = import_module("nbformat.v4")
    light.write_lab(directory / "lab")
    for number, text in enumerate(light.generate_programs(STUDENT_COUNT * scale, 0)):
        plot = v4.new_output("display_data", {"image/png": base64.b64encode(rng.randbytes(75_000)).decode()})
        cells = [v4.new_code_cell(text, outputs=[plot]), *(v4.new_code_cell(f"step_{n} = {n}") for n in range(20))]
        content = nbformat.writes(v4.new_notebook(cells=cells)).encode()  # type: ignore[no-untyped-call]
        light.write_upload(directory / "uploads", number, {"assignment.ipynb": content})
    yield f"{STUDENT_COUNT * scale:,} notebooks of 100 KB", _time_grade(directory)


def time_explain(directory: Path, scale: int) -> Costs:
    light.write_lab(directory / "lab")
    light.write_class(directory / "uploads", STUDENT_COUNT * scale, 0)
    _time_grade(directory)
    yield f"explain, on {STUDENT_COUNT * scale:,} students", time_grader(directory, "explain")


def time_moodle(directory: Path, scale: int) -> Costs:
    """Time grading and publishing against the tests' mock server, which excludes network and site latency."""
    mock_moodle = import_module("tests.support.moodle_server")
    light.write_lab(directory / "lab")
    site = mock_moodle.Site()
    for number, path in enumerate(light.write_class(directory / "uploads", STUDENT_COUNT * scale, 0)):
        site.people[10 + number] = mock_moodle.Person(f"Student {number}", "", f"22b{number:04}")
        site.hand_in(10 + number, {f"/{path.name}": path.read_bytes()})
    os.environ["MOODLE_TOKEN"] = mock_moodle.TOKEN
    with mock_moodle.Server(site) as server:
        yield f"{STUDENT_COUNT * scale:,} students from Moodle", _time_grade(directory, server.address)
        yield "  again", _time_grade(directory, server.address)
        yield "  publish --moodle", time_grader(directory, "publish", "--moodle", "--yes")
        yield "  again", time_grader(directory, "publish", "--moodle", "--yes")


def time_migration(directory: Path, scale: int, checkout: Path) -> Costs:
    light.write_lab(directory / "lab")
    light.write_class(directory / "uploads", STUDENT_COUNT * scale, 0)
    time_earlier_grader(checkout, directory, "grade", "uploads", "--lab", "lab", "--sandbox", "native")
    shutil.rmtree(directory / "uploads")
    yield f"migrating {STUDENT_COUNT * scale:,} students, with show", time_grader(directory, "show", "22b0001")


def _time_grade(directory: Path, source: str = "uploads") -> Cost:
    return time_grader(directory, "grade", source, "--lab", "lab", "--sandbox", "native")
