"""Tests the debug log of `--verbose`."""

import os
import re
import subprocess
import sys

import pytest
import requests
import typer

from grader.cli import app
from grader.cli.verbose import redact_secrets
from tests.support.cli_harness import GRADER
from tests.support.fake_docker import DAEMON_ERROR, install_fake_docker
from tests.support.moodle_server import PASSWORD, TOKEN, Person, Server, Site

GRADER_SECRET = "made-up-grader-secret"
LOGIN_SCRIPT = """
import logging, sys, typer
from grader import cli
from grader.cli.moodle import create_moodle_client

@cli.app.command()
def fail(site_url: str):
    answers = sys.stdin.read().splitlines()
    sys.stdin.isatty = lambda: True
    typer.prompt = lambda *_, pending=iter(answers), **__: next(pending)
    client = create_moodle_client(site_url)
    raise RuntimeError(f"{answers[1]} {client.token} {cli.os.environ['GRADER_SECRET']} \\x1b[2J")

cli.main()
"""
SERVE_SCRIPT = """
from flask import request
from grader import cli
from grader.web import server

def raise_error(secret):
    raise RuntimeError(f"Failed on {request.path}")

server._authorize_request = raise_error
cli.main()
"""


@pytest.fixture
def server():
    with Server(Site()) as server:
        yield server


def run_grader(course, *arguments, command=GRADER, environment=os.environ, **options):
    environment = environment | {"GRADER_SECRET": GRADER_SECRET}
    return subprocess.run(
        [*command, *arguments], cwd=course.folder, capture_output=True, text=True, env=environment, **options
    )


def test_every_command_accepts_verbose():
    group = typer.main.get_command(app)
    for command in group, *group.commands.values():
        assert sum("--verbose" in parameter.opts for parameter in command.params) == 1, command.name


@pytest.mark.parametrize("arguments", [("--verbose", "log"), ("log", "--verbose"), ("--verbose", "log", "--verbose")])
def test_verbose_only_adds_records_to_stderr(course, arguments):
    default = run_grader(course, "log")
    verbose = run_grader(course, *arguments)
    assert (verbose.returncode, verbose.stdout) == (default.returncode, default.stdout)
    assert verbose.stderr.endswith(default.stderr) and "DEBUG" not in default.stderr
    assert len(re.findall(r"DEBUG .*grader \S+, Python 3", verbose.stderr)) == 1


def test_log_reports_fallback_workers_and_checks(course):
    course.sandbox = "auto"
    course.submit("s1", f"{course.solution}\ndef squared_error(*_):\n    raise ValueError('\\x1b[2J\\x9b')\n")
    process = run_grader(
        course, *course.build_grade_arguments(), "--verbose", environment=install_fake_docker(course.folder)
    )
    assert process.returncode == 0, process.stderr
    for expected_pattern in (
        f"docker sandbox did not start: .*{DAEMON_ERROR}",
        "Selected the native sandbox",
        r"Worker \d+ started in the native sandbox",
        r"check 'loss' on .*: ok, [\d.]+ s CPU",
        r"check 'loss' on .*: error .*ValueError",
        r"Worker \d+ exited with status 0",
    ):
        assert re.search(expected_pattern, process.stderr)
    assert not re.search(f"[\x1b\x9b]|{GRADER_SECRET}", process.stderr)


@pytest.mark.parametrize("is_link", [False, True], ids=["token", "launch link"])
def test_log_names_moodle_functions_without_token(course, server, is_link):
    server.site.people[10] = Person("Asha Rao", idnumber="s1")
    server.site.hand_in(10, {"/s1.tar.gz": course.submit("s1", course.solution).read_bytes()})
    credential = server.fetch_launch_link() if is_link else TOKEN
    arguments = course.build_grade_arguments(server.address, "--verbose")
    process = run_grader(course, *arguments, environment=os.environ | {"MOODLE_TOKEN": credential})
    assert process.returncode == 0, process.stderr
    assert "mod_assign_get_submissions: HTTP 200" in process.stderr and "download: HTTP 200" in process.stderr
    assert TOKEN not in process.stderr and credential.rpartition("token=")[2] not in process.stderr
    assert "[redacted]" not in process.stderr  # no record depends on redaction


@pytest.mark.parametrize("is_link", [False, True], ids=["password", "launch link"])
def test_internal_error_traceback_is_redacted_and_escaped(course, server, is_link):
    username, credential = ("", server.fetch_launch_link()) if is_link else ("ta", PASSWORD)
    command = [sys.executable, "-c", LOGIN_SCRIPT]
    process = run_grader(course, "--verbose", "fail", server.url, command=command, input=f"{username}\n{credential}\n")
    assert process.returncode == 1
    assert "Traceback" in process.stderr and "[redacted] [redacted] [redacted] \\x1b[2J" in process.stderr
    for text in TOKEN, credential.rpartition("token=")[2], GRADER_SECRET, "\x1b":
        assert text not in process.stderr


def test_web_error_is_logged_without_secret(course):
    course.submit("s1", course.solution)
    course.grade()
    command = [sys.executable, "-c", SERVE_SCRIPT, "serve", "--verbose"]
    with subprocess.Popen(
        command, cwd=course.folder, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            url = process.stdout.readline().strip()
            with requests.Session() as session:
                session.trust_env = False
                assert session.get(url, timeout=30).status_code == 500
        finally:
            process.terminate()
        log = process.communicate()[1]
    assert "RuntimeError: Failed on /[redacted]/" in log and url.split("/")[3] not in log


@pytest.mark.parametrize(
    ("text", "expected_text"),
    [
        ("at 'https://a.example/file.php?token=abc' now", "at 'https://a.example' now"),
        ("https://user:abc@a.example:8443/abc/", "https://a.example:8443"),
        ("moodlemobile://token=YWJj/+==", "moodlemobile://[redacted]"),
        ("with url: /file?signature=abc (Caused by", "with url: [redacted] (Caused by"),
    ],
)
def test_urls_are_reduced_to_host(text, expected_text):
    assert redact_secrets(text) == expected_text
