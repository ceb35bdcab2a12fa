"""Times `grader serve` over HTTP, on a large class with many pending reviews."""

import html
import random
import re
import shutil
import statistics
import subprocess
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import requests

from benchmarks.classes import LAB, generate_program
from benchmarks.timing import GRADER, time_grader
from grader.web.state import REPORT_DEBOUNCE_SECONDS
from submissions.pack import build_archive

MANUAL_CHECK = '\n[[check]]\nid = "style"\ntitle = "The code is tidy"\npoints = 5\nmanual = true\nshow = ["*.py"]\n'
REPEAT_COUNT = 9


def prepare_class(directory: Path, student_count: int, seed: int) -> None:
    """Grade a generated class in `directory`, on Lab 4 with a `manual` check and 3 epochs.

    A fifth of the students make known mistakes, a tenth share one unknown mistake, and a tenth make other ones.
    """
    shutil.copytree(LAB.directory, directory / "lab")
    models = directory / "lab/checks/models.py"
    models.write_text(models.read_text().replace("epochs=100", "epochs=3"))
    with (directory / "lab/lab.toml").open("a") as rubric:
        rubric.write(MANUAL_CHECK)
    (directory / "uploads").mkdir()
    rng = random.Random(seed)
    for number in range(student_count):
        text = generate_program("wrong" if number % 5 == 0 else "correct", number, rng)
        roll = f"22b{number:04}"
        factor = {1: 3, 2: 4 + number // 10 % 50}.get(number % 10, 2)
        content = text.replace("sign = 2 *", f"sign = {factor} *").encode()
        (directory / f"uploads/{roll}_L4.tar.gz").write_bytes(build_archive({f"{roll}_L4/assignment.py": content}))
    time_grader(directory, "grade", "uploads", "--lab", "lab", "--sandbox", "native")
    (directory / "marks.csv").write_text(
        "roll,style\n" + "".join(f"22b{n:04},5\n" for n in range(student_count // 2, student_count))
    )
    time_grader(directory, "mark", "marks.csv")


def run_benchmarks(directory: Path) -> Iterator[tuple[str, str]]:
    with subprocess.Popen(
        [GRADER, "serve"], cwd=directory, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as server:
        try:
            assert server.stdout
            started = time.perf_counter()
            base_url = server.stdout.readline().decode().strip()
            yield "serve: until its link", f"{time.perf_counter() - started:.1f} s"
            yield from _time_requests(base_url)
        finally:
            server.terminate()


def _time_requests(base_url: str) -> Iterator[tuple[str, str]]:
    session = requests.Session()
    root = base_url.rsplit("/", 2)[0]
    durations: dict[str, list[float]] = {}

    def time_request(name: str, url: str, fields: dict[str, str] | None = None) -> requests.Response:
        started = time.perf_counter()
        response = session.request("POST" if fields else "GET", url, data=fields, allow_redirects=False)
        durations.setdefault(name, []).append(time.perf_counter() - started)
        response.raise_for_status()
        return response

    def submit_form(name: str, page: str, action: str, **inputs: str) -> str:
        """Submit the first form for `action` on `page`, and return the page that it redirects to."""
        url, form_body = re.findall(rf'<form method="post" action="([^"]*/{action})"(.*?)</form>', page, re.DOTALL)[0]
        hidden = {
            name: html.unescape(value) for name, value in re.findall(r'"hidden" name="(.*?)" value="(.*?)"', form_body)
        }
        redirect = time_request(name, root + url, hidden | inputs)
        response = time_request("the page after a decision", root + redirect.headers["Location"])
        if 'outcome refused" role="alert">' in response.text:
            raise RuntimeError(f"{name} was refused.")
        return response.text

    for number in range(REPEAT_COUNT):
        roll = f"22b{number:04}"
        page_paths = {"class": "", "review": "review", "student": f"student?roll={roll}", "decisions": "decisions"}
        page = {name: time_request(f"{name} page", base_url + page_path).text for name, page_path in page_paths.items()}
        submit_form("override", page["student"], "override", check="layout", points="1", reason="Timing")
        page_after_ruling = submit_form(
            "ruling on a tenth of the class", session.get(base_url + "review").text, "rule", percent="50"
        )
        submit_form("its undo", page_after_ruling, "rule")
        marking = time_request("marking page", base_url + "mark?check=style").text
        submit_form("mark by hand", marking, "mark", new="Long lines", cost="1")
    for number in range(REPEAT_COUNT):
        time.sleep(REPORT_DEBOUNCE_SECONDS + 0.15 * number)
        marking = time_request("marking page, while the files are written", base_url + "mark?check=style").text
        submit_form("mark by hand, while the files are written", marking, "mark")
    editor = time_request("editor page", base_url + "edit?roll=22b0003").text
    text = html.unescape(re.findall(r"<textarea.*?>\n(.*?)</textarea>", editor, re.DOTALL)[0])
    try_edit = partial(submit_form, page=editor, action="try_edit")
    try_edit("first try of an edit", text=f"{text}# 0")
    for number in range(REPEAT_COUNT):
        try_edit("try of an edit", text=f"{text}# {number + 1}")
    for name, seconds in durations.items():
        yield f"serve: {name}", f"{statistics.median(seconds) * 1000:.0f} ms, at most {max(seconds) * 1000:.0f}"
