"""Runs the command line in a subprocess, on submissions that a test writes."""

import ast
import json
import subprocess
import sys
from pathlib import Path

import pytest

from grader.authoring.scaffold import scaffold_lab
from grader.labspec import templating
from grader.labspec.discovery import locate_lab
from grader.labspec.lab import read_lab
from submissions.pack import build_archive

ROOT = Path(__file__).resolve().parents[2]
GRADER = [sys.executable, "-m", "grader"]
SANDBOXES = ["native", pytest.param("docker", marks=pytest.mark.docker)]
L4 = read_lab(locate_lab("l4"))


def get_solution_text(lab):
    return lab.solution[lab.config.file].decode()


class CliHarness:
    """A working directory that contains `uploads` and `results`."""

    def __init__(self, folder, lab=L4, sandbox="native"):
        self.folder, self.lab, self.sandbox = folder, lab, sandbox
        self.uploads, self.results = folder / "uploads", folder / "results"
        self.solution = get_solution_text(lab) if lab.config.file in lab.solution else ""
        self.uploads.mkdir(parents=True, exist_ok=True)

    def submit(self, roll, text, others=()):
        name = f"{roll}_{self.lab.config.suffix}"
        files = ({} if text is None else {self.lab.config.file: text}) | dict(others)
        path = self.uploads / f"{name}.tar.gz"
        path.write_bytes(build_archive({f"{name}/{file}": _as_bytes(content) for file, content in files.items()}))
        return path

    def edit_solution(self, *edits):
        return templating.apply_text_edits(self.solution, edits)

    def run(self, *args, status=0, **options):
        process = subprocess.run([*GRADER, *map(str, args)], cwd=self.folder, capture_output=True, text=True, **options)
        output = process.stdout + process.stderr
        assert process.returncode == status, output
        assert "Traceback (most recent call last)" not in output
        return output

    def build_grade_arguments(self, *args):
        jobs = ["--jobs", "1"] * (self.lab.config.name == "mse")  # starting a worker is most of such a run
        lab = ["--lab", str(self.lab.directory), "--sandbox", self.sandbox]
        return ["grade", *jobs, *lab, *map(str, args or [self.uploads])]

    def grade(self, *args, **options):
        return self.run(*self.build_grade_arguments(*args), **options)

    def students(self):
        return {row["roll"]: row for row in json.loads((self.results / "results.json").read_text())["students"]}

    def totals(self):
        return {roll: student["total"] for roll, student in self.students().items()}


def create_template_harness(folder, sandbox="native"):
    """Return a harness for the lab that `grader new` writes: 1 mark for layout and 9 for `loss`."""
    scaffold_lab(folder / "mse")
    return CliHarness(folder, read_lab(folder / "mse"), sandbox)


def index_checks(student):
    return {check["id"]: check for check in student["checks"]}


def get_lost_points(student):
    return {
        check["id"]: check["max"] - check["points"] for check in student["checks"] if check["points"] != check["max"]
    }


def create_harness(folder, solution, checks, more=(), settings="", sandbox="native"):
    """Return a harness for a lab with one mark for each function in `checks`. `more` has its other files."""
    names = [node.name for node in ast.parse(checks).body if isinstance(node, ast.FunctionDef)]
    tables = "".join(f'[[check]]\nid = "{name}"\ntitle = "{name}"\npoints = 1\n' for name in names)
    files = {
        "lab.toml": f'name = "mse"\ntitle = "Test"\nsuffix = "T"\n{settings}\n{tables}',
        "assignment.py": f"# TODO: all of it.\n{solution}\n# Your code ends here.\n",
        "checks.py": checks,
        **dict(more),
    }
    for name, text in files.items():
        (folder / "lab" / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / "lab" / name).write_bytes(_as_bytes(text))
    return CliHarness(folder, read_lab(folder / "lab"), sandbox)


def _as_bytes(content):
    return content if isinstance(content, bytes) else content.encode()
