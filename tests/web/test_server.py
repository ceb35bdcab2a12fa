"""Tests of the real server over HTTP, without a browser."""

import re
import socket
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import psutil
import pytest
import requests

from tests.support.sample_class import read_decision_reasons, read_totals, run_server

RULING = {"group": "g1", "percent": "50", "about": "g1", "since": "0"}


@pytest.fixture(scope="module")
def server(graded_week):
    """A server that the module's tests share, so none of them may change a grade."""
    with run_server(graded_week) as server:
        yield server
    assert read_decision_reasons(graded_week) == []


def extract_result_message(response):
    return re.search(r'id="outcome".*?<p class="text">(.*?)</p>', response.text, re.DOTALL)[1]


def test_server_listens_only_on_loopback(server):
    addresses = [
        connection.laddr
        for connection in psutil.Process(server.process.pid).net_connections()
        if connection.status == "LISTEN"
    ]
    assert addresses == [("127.0.0.1", urlsplit(server.link).port)]


@pytest.mark.parametrize("path", ["/", "/review", "/wrong/", "/wrong/rule", "/file/forged", "/file/", "/%C3%A9/"])
@pytest.mark.parametrize("method", ["GET", "POST"])
def test_request_without_secret_is_rejected(server, method, path):
    response = requests.request(method, server.link.rsplit("/", 2)[0] + path, data=RULING)
    assert response.status_code == 403 and server.link.split("/")[3] not in response.text


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "grader.example"},
        {"Host": "127.0.0.1.grader.example"},
        {"Origin": "http://grader.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "iframe"},
    ],
    ids=str,
)
def test_foreign_host_or_origin_is_rejected_with_valid_secret(server, headers):
    assert requests.get(server.link, headers=headers).status_code == 403
    assert requests.post(server.link + "rule", RULING, headers=headers).status_code == 403


@pytest.mark.parametrize(
    ("action", "fields", "expected_message"),
    [
        ("rule", RULING | {"percent": "nan"}, "as a number"),
        ("rule", RULING | {"percent": "101"}, "from 0 to 100"),
        ("rule", RULING | {"since": ""}, "incomplete"),
        ("rule", RULING | {"reason": "x" * 20_000}, "may have 10,000 characters"),
        ("override", {"roll": "s1", "check": "loss", "points": "1"}, "Say why"),
        ("override", {"roll": "s1", "check": "loss", "points": "", "reason": "Why"}, "as a number"),
        ("mark", {"roll": "s1", "check": "plot", "points": "1"}, "Say why marks are lost"),
        ("mark", {"roll": "s1", "check": "plot", "new": "Costly", "cost": "5"}, "may cost from 0 to 4"),
        ("mark", {"roll": "s1", "check": "loss"}, "is no <code>manual</code> check"),
        ("clear", {"roll": "s1"}, "Only a mark ends that hold"),
        ("keep", {"roll": "s1", "file": "../x.py", "text": "", "reason": "Why"}, "no file of code"),
        ("try_edit", {"roll": "s1", "file": "notes.ipynb", "text": "x = 1"}, "lines that open the cells"),
        ("table", {}, "Choose a CSV file"),
    ],
)
def test_invalid_form_shows_error_message(server, action, fields, expected_message):
    response = requests.post(server.link + action, {"since": "0", "back": "//grader.example/"} | fields)
    assert expected_message in extract_result_message(response) and response.url.startswith(server.link)


def test_missing_resource_returns_404_and_wrong_method_405(server):
    for path in "student?roll=s99", "mark?check=none", "edit":
        assert requests.get(server.link + path).status_code == 404
    assert requests.get(server.link + "rule").status_code == 405


def test_oversized_request_is_rejected_before_body_is_read(server):
    link = urlsplit(server.link)
    with socket.create_connection((link.hostname, link.port)) as connection:
        connection.sendall(
            f"POST {link.path}rule HTTP/1.1\r\nHost: localhost\r\nContent-Length: {1 << 30}\r\n\r\n".encode()
        )
        assert b" 413 " in connection.recv(100)


def test_port_in_use_and_missing_gradebook_are_reported(server, graded_week):
    assert "Give another --port" in graded_week.run("serve", "--port", urlsplit(server.link).port, status=2)
    assert "There is no gradebook in elsewhere" in graded_week.run("serve", "--out", "elsewhere", status=2)


def test_concurrent_forms_store_exactly_one_decision(weeks_class):
    with run_server(weeks_class) as first, run_server(weeks_class) as second, ThreadPoolExecutor(8) as executor:
        forms = [
            (server.link + "rule", RULING | {"percent": percent}) for server, percent in ((first, 0), (second, 100))
        ]
        messages = list(executor.map(lambda form: extract_result_message(requests.post(*form)), forms * 4))
    [decision] = read_decision_reasons(weeks_class)
    assert sorted("decided this first" in message for message in messages) == [False] * 4 + [True] * 4
    assert read_totals(weeks_class)["s2"] == (10 if "100%" in decision else 1)
