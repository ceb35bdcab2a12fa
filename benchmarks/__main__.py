"""Runs the benchmarks, and prints a table. Each class is graded in the same run as its peers."""

import argparse
import os
import random
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

import psutil

from benchmarks import features, kit, light, peers, web_ui
from benchmarks.classes import write_class
from benchmarks.timing import GRADER, Cost, measure_median_seconds, read_totals, time_earlier_grader, time_grader
from submissions.pack import pack

Rows = Iterator[tuple[str, str]]
JOBS = 2


class BenchmarkSuite:
    """The benchmarks. Each `run_<name>` method yields the table rows of `--only <name>`."""

    def __init__(self, directory: Path, student_count: int, sample_size: int, seed: int, checkout: Path | None) -> None:
        self.directory = directory
        self.student_count = student_count
        self.sample_size = sample_size
        self.seed = seed
        self.checkout = checkout
        self.programs = [text for _, text in write_class(directory / "correct", student_count, seed).values()]

    def grade(self, paths: str, output_directory: str, sandbox: str = "native", jobs: int = JOBS) -> Cost:
        return time_grader(
            self.directory, "grade", paths, "--out", output_directory, "--sandbox", sandbox, "--jobs", jobs
        )

    def grade_correct(self, paths: str, output_directory: str, sandbox: str = "native", jobs: int = JOBS) -> Cost:
        """Time grading `paths`. Raises RuntimeError unless every student gets 100 points."""
        cost = self.grade(paths, output_directory, sandbox, jobs)
        if set(read_totals(self.directory / output_directory).values()) != {100}:
            raise RuntimeError("A correct student lost marks.")
        return cost

    def compare_with_earlier(self, seconds: float, *args: object) -> Rows:
        """Yield a row that compares `seconds` with the earlier checkout's time for `args`, if there is a checkout."""
        if self.checkout:
            peer_seconds = time_earlier_grader(self.checkout, self.directory, *args, "--sandbox", "native").seconds
            yield "  the earlier grader", f"{peer_seconds:.1f} s: {peer_seconds / seconds:.2f} x"

    @cached_property
    def first_run(self) -> Cost:
        return self.grade_correct("correct", "results")

    @cached_property
    def pytest_seconds(self) -> float:
        return peers.time_pytest(self.programs[: self.sample_size], JOBS, must_pass=True)

    def run_correct(self) -> Rows:
        seconds_per_student = self.first_run.seconds / self.student_count
        yield "pytest per student", f"{self.pytest_seconds:.2f} s a student"
        speedup = self.pytest_seconds / seconds_per_student
        yield (
            f"{self.student_count} correct",
            f"{self.first_run.seconds:.1f} s, {seconds_per_student:.3f} s a student: {speedup:.1f} x",
        )
        yield from self.compare_with_earlier(self.first_run.seconds, "grade", "correct", "--out", "old", "--jobs", JOBS)
        if otter := os.environ.get("OTTER") or shutil.which("otter"):
            peer_seconds = peers.time_otter(otter, self.programs[: self.sample_size // 2], JOBS)
            yield "Otter", f"{peer_seconds:.2f} s a student: {peer_seconds / seconds_per_student:.1f} x"

    def run_docker(self) -> Rows:
        if subprocess.run("docker info", shell=True, capture_output=True).returncode:
            yield "in Docker", "not run: no engine answers"
            return
        time_grader(self.directory, "doctor")  # builds the image
        seconds = self.grade_correct("correct", "docker", "docker").seconds
        yield "in Docker", f"{seconds:.1f} s: {seconds / self.first_run.seconds - 1:+.0%} on native"

    def run_one_job(self) -> Rows:
        seconds = self.grade_correct("correct", "one", jobs=1).seconds
        yield "2 jobs against 1", f"{seconds / self.first_run.seconds:.2f} x"

    def run_mixed(self) -> Rows:
        students = write_class(self.directory / "mixed", self.student_count, self.seed, mixed=True).values()
        grader_seconds = self.grade("mixed", "mixed-results").seconds
        peer_seconds = 0.0
        for kind, count in Counter(kind for kind, _ in students).items():
            programs = [text for student_kind, text in students if student_kind == kind][
                : self.sample_size // 2 if count > 20 else JOBS
            ]
            peer_seconds += count * (
                self.pytest_seconds if kind == "correct" else peers.time_pytest(programs, JOBS, must_pass=False)
            )
        yield (
            f"{self.student_count} mixed",
            f"{grader_seconds:.1f} s against {peer_seconds:.0f} s: {peer_seconds / grader_seconds:.1f} x",
        )
        yield from self.compare_with_earlier(grader_seconds, "grade", "mixed", "--out", "old-mixed", "--jobs", JOBS)

    def run_light(self) -> Rows:
        student_count = 5 * self.student_count
        light.write_lab(self.directory / "search")
        light.write_class(self.directory / "light", student_count, self.seed)
        command = "grade", "light", "--lab", "search", "--jobs", JOBS
        grader_seconds = time_grader(self.directory, *command, "--out", "light-results", "--sandbox", "native").seconds
        peer_seconds = student_count * peers.time_pytest(
            light.generate_programs(self.sample_size, self.seed), JOBS, False, light.PEER_TESTS
        )
        yield (
            f"{student_count} on a lab without torch",
            f"{grader_seconds:.1f} s against {peer_seconds:.0f} s: {peer_seconds / grader_seconds:.1f} x",
        )
        yield from self.compare_with_earlier(grader_seconds, *command, "--out", "old-light")

    def run_small(self) -> Rows:
        write_class(self.directory / "small", 15, self.seed)
        seconds = self.grade_correct("small", "small-results").seconds
        yield "15 correct", f"{seconds:.1f} s"
        yield from self.compare_with_earlier(seconds, "grade", "small", "--out", "old-small", "--jobs", JOBS)
        (sample_directory := self.directory / "sample").mkdir()
        pack(Path(__file__).parents[1] / "submissions/sample/class.toml", sample_directory)
        seconds = self.grade("sample", "sample-results").seconds
        yield "the sample class", f"{seconds:.1f} s"
        yield from self.compare_with_earlier(seconds, "grade", "sample", "--out", "old-sample", "--jobs", JOBS)
        seconds = time_grader(self.directory, "rerun", "22b0000", "--out", "small-results").seconds
        pytest_seconds = peers.time_pytest(self.programs[:2], 1, must_pass=True)
        yield "rerun", f"{seconds:.1f} s against pytest's {pytest_seconds:.1f} s"
        yield from self.compare_with_earlier(seconds, "rerun", "22b0000", "--out", "old-small")

    def run_commands(self) -> Rows:
        first_run_seconds = self.first_run.seconds
        regrade_seconds = measure_median_seconds(self.directory, GRADER, "grade", "correct", "--sandbox", "native")
        yield "grade again", f"{regrade_seconds:.2f} s: {regrade_seconds / first_run_seconds:.1%} of the first run"
        yield from self._time_documents("results", first_run_seconds)
        # An unknown mistake, so that there is a group to rule on.
        wrong_submission = self.directory / "22b0001_L4" / "assignment.py"
        wrong_submission.parent.mkdir()
        wrong_submission.write_text(self.programs[1].replace("sign = 2 *", "sign = 3 *"))
        self.grade(wrong_submission.parent.name, "results")
        yield "import pandas", f"{measure_median_seconds(self.directory, sys.executable, '-c', 'import pandas'):.2f} s"
        for command_line in (
            "--help",
            "show 22b0001",
            "review",
            "log",
            "override 22b0002 layout 1",
            "rule g1 --credit 0.5",
        ):
            reason = ["--reason", "timing"] if command_line.startswith(("override", "rule")) else []
            yield (
                command_line.split()[0],
                f"{measure_median_seconds(self.directory, GRADER, *command_line.split(), *reason):.2f} s",
            )

    def run_others(self) -> Rows:
        for command in "doctor", "handout", "new mylab", "verify --lab mylab", "verify --lab accuracy", "verify":
            sandbox = ["--sandbox", "native"] if command.startswith(("verify", "handout")) else []
            yield command, f"{time_grader(self.directory, *command.split(), *sandbox).seconds:.1f} s"
        solution = Path(__file__).parents[1].joinpath("reference/accuracy/assignment.py").read_text()
        for number in range(self.student_count):
            (submission_directory := self.directory / f"accuracy-class/s{number}_ACC").mkdir(parents=True)
            (submission_directory / "assignment.py").write_text(re.sub(r"\blogits\b", f"logits_{number}", solution))
        cost = time_grader(
            self.directory, "grade", "accuracy-class", "--lab", "accuracy", "--out", "acc", "--sandbox", "native"
        )
        yield f"{self.student_count} on the accuracy lab", f"{cost.seconds:.1f} s"

    def run_large(self) -> Rows:
        write_class(self.directory / "large", 10 * self.student_count, self.seed + 1)
        cost = self.grade_correct("large", "large-results")
        growth = cost.seconds / 10 / self.first_run.seconds - 1
        yield (
            f"{10 * self.student_count} correct",
            f"{cost.seconds:.0f} s: {growth:+.0%} a student, {cost.megabytes:.0f} MB",
        )
        yield "grade again", f"{self.grade('large', 'large-results').seconds:.1f} s"
        yield from self._time_documents("large-results", cost.seconds)
        for command_line in "show 22b0001", "override 22b0002 layout 1 --reason timing":
            seconds = time_grader(self.directory, *command_line.split(), "--out", "large-results").seconds
            yield command_line.split()[0], f"{seconds:.2f} s"

    def run_desk(self) -> Rows:
        (directory := self.directory / "desk").mkdir()
        web_ui.prepare_class(directory, 10 * self.student_count, self.seed)
        yield from web_ui.run_benchmarks(directory)

    def run_kit(self) -> Rows:
        return kit.run_benchmarks(self.directory)

    def run_features(self) -> Rows:
        return features.run_benchmarks(self.checkout)

    def run_kills(self) -> Rows:
        """Kill `grade` 20 times at random, and verify that no process survives and that the final marks are right."""
        write_class(self.directory / "killed", self.student_count, self.seed + 2)
        rng = random.Random(self.seed)
        command = [GRADER, "grade", "killed", "--out", "kills", "--sandbox", "native"]
        signal.signal(signal.SIGINT, signal.default_int_handler)  # or a background job's children would ignore it
        for _ in range(20):
            process = subprocess.Popen(
                command, cwd=self.directory, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
            )
            time.sleep(rng.uniform(0.1, 10))
            if process.poll() is not None:
                raise RuntimeError("The class was finished before the last kill. Give a larger --size.")
            descendants = psutil.Process(process.pid).children(recursive=True)
            process.send_signal(rng.choice([signal.SIGKILL, signal.SIGKILL, signal.SIGINT]))
            process.wait()
            _, alive = psutil.wait_procs(descendants, 3)
            if orphans := [child for child in alive if child.status() != psutil.STATUS_ZOMBIE]:
                raise RuntimeError(f"Left behind: {orphans}")
        self.grade_correct("killed", "kills")
        log_line_count = subprocess.check_output([GRADER, "log", "--out", "kills"], cwd=self.directory).count(b"\n")
        yield (
            "20 kills",
            f"no process left; all {self.student_count} students at 100, with {log_line_count} lines in the log",
        )

    def _time_documents(self, output_directory: str, first_run_seconds: float) -> Rows:
        shutil.rmtree(self.directory / output_directory / "report")
        seconds = sum(
            time_grader(self.directory, name, "--out", output_directory).seconds for name in ("report", "publish")
        )
        yield (
            "report, from nothing, and publish",
            f"{seconds:.1f} s: {seconds / first_run_seconds:.1%} of the first run",
        )


def main() -> None:
    parts = ["correct", "mixed", "light", "small", "docker", "one_job", "commands", "others"]
    parts += ["large", "desk", "kit", "features", "kills"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--size", type=int, default=200, help="students in a class")
    parser.add_argument("--sample", type=int, default=16, help="students of the class that the peers grade")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--earlier", type=Path, metavar="DIR", help="a checkout of an earlier commit, to time too")
    options = parser.parse_args()
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each command would compile the grader first
    with tempfile.TemporaryDirectory() as directory:
        suite = BenchmarkSuite(Path(directory), options.size, options.sample, options.seed, options.earlier)
        for part in options.only:
            for label, result in getattr(suite, f"run_{part}")():
                print(f"| {label} | {result} |", flush=True)


main()
