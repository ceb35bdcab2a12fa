"""A graded class that needs every kind of decision, and a web server process for it."""

import io
import json
import signal
import subprocess
from base64 import b64encode
from contextlib import contextmanager

from grader.actions import results_directory
from grader.authoring.scaffold import scaffold_lab
from grader.labspec.lab import read_lab
from tests.support.cli_harness import GRADER, CliHarness
from tests.support.factories import MARKUP

MANUAL_CHECKS_TOML = """
[late]
percent_per_day = 10

[[check]]
id = "plot"
title = "The plot shows the loss by epoch"
points = 4
manual = true
show = ["plots/loss.*"]

[[check]]
id = "answer"
title = "The answer explains the curve"
points = 6
manual = true
show = ["report.pdf", "notes.ipynb#Question 2", "answer.txt"]
"""
HOSTILE_SVG = """<svg xmlns="http://www.w3.org/2000/svg" width="200" height="100" onload="alert(3)">
<script>alert(4); fetch("../decisions")</script><rect width="200" height="100" fill="teal"/></svg>"""
NAMES = [
    "Søren Example",
    "Bo Madeup",
    "Cy Placeholder",
    "Di Example",
    "Eli Madeup",
    "Fay Example",
    MARKUP,
    "Hal Absent",
]


def render_plot(kind, rate=0.1):
    from matplotlib.figure import Figure

    figure, content = Figure(figsize=(6, 3.5)), io.BytesIO()
    figure.add_subplot().plot([0.3 + (1 - rate) ** epoch for epoch in range(40)])
    figure.savefig(content, format=kind)
    return content.getvalue()


def build_notebook_json(answer):
    def build_cell(kind, source, *outputs):
        code = {"outputs": outputs, "execution_count": 1} if kind == "code" else {}
        return {"cell_type": kind, "metadata": {}, "source": source, **code}

    def build_display_output(**data):
        return {"output_type": "display_data", "metadata": {}, "data": data}

    cells = [
        build_cell("markdown", "## Question 1\nNot asked for."),
        build_cell("markdown", f"## Question 2\n{answer}"),
        build_cell(
            "code", "plt.plot(losses)", build_display_output(**{"image/png": b64encode(render_plot("png")).decode()})
        ),
        build_cell("code", "table", build_display_output(**{"text/html": MARKUP, "text/plain": answer})),
        build_cell("markdown", "## Question 3\nNot asked for."),
    ]
    return json.dumps({"nbformat": 4, "nbformat_minor": 4, "metadata": {}, "cells": cells})


def grade_sample_class(directory):
    """s1 is right and late. s2 and s3 form a group. s4 has a fix. s5 does not parse. s6 is held. s7 is hostile."""
    scaffold_lab(directory / "mse")
    with (directory / "mse/lab.toml").open("a") as rubric:
        rubric.write(MANUAL_CHECKS_TOML)
    course = CliHarness(directory, read_lab(directory / "mse"))
    wrong_expression = "(pred.exp().cos() * target.tanh() + pred.sin().cumsum(0) * 7).norm() / target.std().exp()"
    right = "((pred - target) ** 2).mean()"
    code = {
        "s1": course.solution,
        "s2": course.edit_solution((right, wrong_expression)),
        "s3": course.edit_solution((right, f"1 * {wrong_expression}")),
        "s4": course.edit_solution(("pred - target", "pred + target")),
        "s5": course.solution + "def broken(:\n",
        "s6": "import gc\ngc.get_objects()\n" + course.solution,
        "s7": course.edit_solution(("return (", f"print({MARKUP!r}); raise ValueError({MARKUP!r}); return (")),
    }
    ordinary_files = {
        "plots/loss.png": render_plot("png"),
        "report.pdf": render_plot("pdf"),
        "notes.ipynb": build_notebook_json("It decays."),
    }
    hostile = {
        "plots/loss.svg": HOSTILE_SVG,
        "notes.ipynb": build_notebook_json(MARKUP),
        "answer.txt": MARKUP,
        "x.html": MARKUP,
    }
    rows = ['Identifier,"Full name","ID number",Status,Grade,"Maximum grade","Last modified (grade)"']
    for number, name in enumerate(NAMES, 1):
        if (roll := f"s{number}") in code:
            course.submit(roll, code[roll] + f"# {roll}\n", hostile if roll == "s7" else ordinary_files)
        status = "Submitted for grading" + " - 1 day 2 hours late" * (roll == "s1")
        rows.append(f'Participant {number},"{name.replace(chr(34), 2 * chr(34))}",{roll},{status},,20,-')
    (directory / "worksheet.csv").write_text("\n".join(rows), encoding="utf-8")
    course.grade(course.uploads, "--roster", "worksheet.csv")
    course.run("explain", "s4")
    return course


class Server:
    def __init__(self, course, *options):
        self.process = subprocess.Popen(
            [*GRADER, "serve", *map(str, options)],
            cwd=course.folder,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        self.link = self.process.stdout.readline().strip()
        assert self.link, self.process.stderr.read()

    def stop(self, how=signal.SIGTERM):
        """Send the signal `how`, and return the output that follows the URL."""
        self.process.send_signal(how)
        return "".join(self.process.communicate(timeout=60))


@contextmanager
def run_server(course, *options):
    server = Server(course, *options)
    try:
        yield server
    finally:
        if server.process.returncode is None:
            assert "Traceback" not in (output := server.stop()), output


def read_grades(course):
    """Return each student's grade by roll, read directly from the gradebook."""
    with results_directory.open_for_writing(course.results) as book:
        return {sheet.student.roll: sheet for sheet in book.compute_grades()}


def read_totals(course):
    return {roll: sheet.total for roll, sheet in read_grades(course).items()}


def read_decision_reasons(course):
    with results_directory.open_for_writing(course.results) as book:
        return [line.reason for line in book.read_log(None) if not line.check]
