"""Checks the fake server and the grader's decoders against exchanges that were recorded on real Moodle sites."""

import json
from contextlib import closing

import pytest
import requests

from grader.errors import InputError
from grader.moodle.assignment import Assignment, Participant
from grader.moodle.client import FORBIDDEN, SERVICES_DISABLED, TOKEN_EXPIRED, MoodleApiError, MoodleClient
from grader.moodle.url import AssignmentUrl
from tests.support.cli_harness import ROOT
from tests.support.moodle_server import (
    COMMENT,
    DRAFT,
    FILES,
    PASSWORD,
    STUDENTS_TOKEN,
    TA,
    TOKEN,
    Attempt,
    Person,
    Server,
    Site,
)

RECORDINGS = ROOT.parent / "shared" / "moodle"
RECORDED_SITE = "https://moodle.example.edu"
pytestmark = pytest.mark.skipif(not RECORDINGS.is_dir(), reason="the recordings are not beside the repository")


@pytest.fixture(scope="module", params=["4.4", "5.0"])
def recorded(request):
    """The recorded exchanges, by number."""
    return {int(path.name[:2]): json.loads(path.read_bytes()) for path in RECORDINGS.glob(f"{request.param}/ws/*.json")}


def extract_rows(reply, name, *keys):
    return {tuple(row[key] for key in keys) for assignment in reply["assignments"] for row in assignment[name]}


def collect_schema(value, path=""):
    """Return the set of (key path, type name) pairs in the JSON `value`."""
    entries = {(path, type(value).__name__)}
    if isinstance(value, dict):
        return entries.union(*(collect_schema(item, f"{path}/{key}") for key, item in value.items()))
    return entries.union(*(collect_schema(item, path) for item in value)) if isinstance(value, list) else entries


def get_error_code(reply):
    first = reply[0] if reply and isinstance(reply, list) else reply
    return first.get("errorcode") or first.get("errortype") if isinstance(first, dict) else None


@pytest.fixture
def server(recorded):
    """The fake server, populated with the recorded class."""
    site = Site(module=6, version=(4, 4), next_draft=recorded[24]["reply"][0]["itemid"])
    site.people = {
        row["id"]: Person(row["fullname"], row["email"], row.get("idnumber", "")) for row in recorded[12]["reply"]
    }
    keys = "userid", "attemptnumber", "status", "timemodified"
    for user, number, status, time in extract_rows(recorded[13]["reply"], "submissions", *keys):
        earlier = [Attempt({"/old.tar.gz": b"old"}, "submitted", time)] * number
        site.attempts[user, 0] = [*earlier, Attempt({} if status == "reopened" else {"/a.gz": b"new"}, status, time)]
    site.extensions = dict(extract_rows(recorded[20]["reply"], "userflags", "userid", "extensionduedate"))
    with Server(site) as server:
        yield server


@pytest.fixture
def replay(recorded, server):
    """A function that sends a recorded request to the fake server, and asserts the status, error code and schema."""
    session = requests.Session()
    session.trust_env = False

    def send(number, **changes):
        exchange, request = recorded[number], recorded[number]["request"]
        secrets = {"TOKEN": TOKEN, "PASSWORD": PASSWORD}
        fields = {name: secrets.get(value, value) for name, value in request["params"].items()} | changes
        files = {name: (file, b"page") for name, file in request.get("files", {}).items()}
        path = request["path"]
        if "sha1" in exchange:
            path = f"{FILES}/submission/5/0/0/a.gz"
        parameter_location = "params" if request["method"] == "GET" else "data"
        response = session.request(
            request["method"], server.url + path, files=files, timeout=30, **{parameter_location: fields}
        )
        assert response.status_code == exchange["status"], number
        if "sha1" in exchange:
            return response.content
        assert get_error_code(response.json()) == get_error_code(exchange["reply"]), number
        assert collect_schema(response.json()) <= collect_schema(exchange["reply"]), number
        return response.json()

    with session:
        yield send


def test_fake_server_errors_match_recordings(server, replay):
    for number in 3, 5, 15, 16, 17, 24, 25, 26, 36, 46, 49, 50:
        replay(number)
    replay(2, password="wrong")
    replay(48, wstoken=STUDENTS_TOKEN)
    assert replay(9)["courses"] == replay(19)["assignments"] == replay(47, wstoken=STUDENTS_TOKEN)["assignments"] == []
    server.site.are_services_enabled = False
    replay(1)


def test_fake_server_listings_match_recordings(recorded, server, replay):
    for number in 7, 8, 12, 20, 23:
        replay(number)
    assert replay(14) == replay(18) == b"new"
    keys = "submissions", "userid", "groupid", "attemptnumber", "status"
    assert extract_rows(replay(13), *keys) == extract_rows(recorded[13]["reply"], *keys)
    assert [attempt["submission"]["attemptnumber"] for attempt in replay(22)["previousattempts"]] == [0]
    server.site.due_overrides[11] = due = recorded[61]["reply"]["duedate"]
    assert replay(61, assignid=6)["duedate"] == due


def test_fake_server_saves_match_recordings(recorded, server, replay):
    site = server.site
    replay(24)
    for number in 27, 28, 29, 30:
        replay(number)
    assert (site.get_grade_record(6).grade, site.get_grade_record(6).files) == (17, {"/feedback.html": b"page"})
    site.drafts[recorded[31]["request"]["params"][DRAFT]] = {"/other.txt": b"other"}
    replay(31)
    assert site.get_grade_record(6).files == {"/other.txt": b"other"}
    replay(32)
    assert site.get_grade_record(6).files == {}

    for number in range(33, 41):
        replay(number)
    for fields in (
        recorded[number]["request"]["params"] for number in (41, 42)
    ):  # batch saves, which the fake server lacks
        for prefix in (name.removesuffix("[userid]") for name in fields if name.endswith("[userid]")):
            comment = fields[f"{prefix}[plugindata]{COMMENT.removeprefix('plugindata')}"]
            replay(29, userid=fields[f"{prefix}[userid]"], grade=fields[f"{prefix}[grade]"], **{COMMENT: comment})
    site.override_gradebook(13, 5)
    replay(43)
    keys = "grades", "userid", "attemptnumber", "grader", "grade"
    assert extract_rows(replay(44), *keys) == extract_rows(recorded[44]["reply"], *keys)
    assert [site.get_grade_record(user).comment for user in (7, 8, 13)] == ["<p>78</p>", "<p>neg</p>", "<p>20</p>"]
    assert replay(45)["feedback"]["gradefordisplay"] == recorded[45]["reply"]["feedback"]["gradefordisplay"]


def test_fake_server_empty_workflow_state_hides_released_grade(server, replay):
    site = server.site
    site.id, site.has_workflow = 4, True
    for number, expected_gradebook in (51, {}), (52, {}), (53, {8: 12}), (63, {}):
        replay(number)
        assert site.gradebook == expected_gradebook
    assert (site.get_grade_record(8).grade, site.get_grade_record(8).grader) == (13, TA)


def test_fake_server_team_has_one_submission_and_grade(recorded, server, replay):
    site = server.site
    site.id, site.has_teams, site.attempts = 3, True, {}
    site.people[7].group = site.people[8].group = 2
    site.hand_in(7, {"/a.gz": b"new"})
    keys = "submissions", "userid", "groupid", "status"
    assert (0, 2, "submitted") in extract_rows(replay(55), *keys) <= extract_rows(recorded[55]["reply"], *keys)
    replay(56)
    assert site.gradebook == {7: 15.6, 8: 15.6}


@pytest.fixture
def create_stub_client(recorded, monkeypatch):
    """A factory for a client that receives the recorded responses with the given numbers, in order."""
    pending_exchanges = []

    def send(*_, **__):
        exchange, response = pending_exchanges.pop(0), requests.Response()
        response.status_code, response._content = exchange["status"], json.dumps(exchange["reply"]).encode()
        return response

    def queue_responses(*numbers):
        pending_exchanges[:] = [recorded[number] for number in numbers]
        return client

    monkeypatch.setattr(requests.Session, "send", send)
    with closing(MoodleClient(RECORDED_SITE, TOKEN)) as client:
        yield queue_responses


@pytest.fixture
def create_assignment(create_stub_client):
    return lambda *numbers: Assignment(create_stub_client(7, 8, *numbers), AssignmentUrl(RECORDED_SITE, 6))


def test_settings_participants_and_submissions_are_decoded(create_assignment):
    assignment = create_assignment(12, 13, 20, 61, 58)
    assert (assignment.settings.name, assignment.settings.grade, assignment.settings.teamsubmission) == (
        "Lab 4 ws",
        20,
        False,
    )
    assert assignment.settings.accepts_feedback("comments") and assignment.settings.accepts_feedback("file")
    participants = {participant.id: participant for participant in assignment.fetch_participants()}
    assert sorted(participants) == list(range(5, 21))
    assert (participants[6].idnumber, participants[8].idnumber, participants[8].email) == (
        "22B0002",
        "",
        "22b0004@example.com",
    )
    latest = assignment.fetch_submissions(participants.values())
    assert participants.keys() - latest.keys() == {14}
    assert [file.path for file in latest[5].files] == ["/22b0001_L4.tar.gz"]
    assert (latest[19].status, latest[19].attemptnumber, latest[19].files) == ("reopened", 1, [])
    assert latest[11].timemodified - assignment.settings.duedate == 26 * 3600 + 180
    assert {user for user, flags in assignment.fetch_user_flags().items() if flags.extensionduedate} == {12, 20}
    assert assignment.fetch_due_date(11) > latest[11].timemodified
    assert all(participant.fullname.startswith("Participant ") for participant in assignment.fetch_participants())


def test_team_files_are_decoded(create_assignment):
    assignment = create_assignment(55)
    assignment.settings.teamsubmission = True
    latest = assignment.fetch_submissions([Participant(6, "", groupid=1), Participant(12, "")])
    assert [file.filename for user in (6, 12) for file in latest[user].files] == [
        "22b0001_L4.tar.gz",
        "22b0007_L4.tar.gz",
    ]


def test_grades_feedback_and_previous_attempts_are_decoded(create_assignment):
    assignment = create_assignment(44, 45, 22, 23, 27)
    grades = assignment.fetch_grades()
    assert [grades[user].value for user in (6, 15, 7, 16)] == [17, 0, None, 16.8]
    feedback = assignment.fetch_submission_status(5).feedback
    assert (feedback.grade.value, feedback.plugins[0].editorfields[0].text) == (20, "<p>20</p>")
    assert [
        attempt.submission.files[0].filename for attempt in assignment.fetch_submission_status(19).previousattempts
    ] == ["22b0015_L4.tar.gz"]
    assert assignment.fetch_submission_status(12).feedback is None
    assignment.save_grade(6, 0, 19, "", "<p>95 out of 100.</p>", 1)


def test_empty_listing_raises_access_error(recorded, create_stub_client, create_assignment, monkeypatch):
    with pytest.raises(InputError, match=FORBIDDEN):
        Assignment(create_stub_client(7, 9), AssignmentUrl(RECORDED_SITE, 6))
    for number in 19, 47:
        with pytest.raises(InputError, match=FORBIDDEN):
            create_assignment(number).fetch_submissions([])
    monkeypatch.setitem(recorded, "no groups", {"status": 200, "reply": {"groups": []}})
    with pytest.raises(InputError, match="lists no student"):
        create_assignment(54, "no groups").fetch_participants()


def test_token_and_draft_id_are_decoded(recorded, create_stub_client):
    create_stub_client(3).log_in("ta", PASSWORD)
    assert create_stub_client(24).upload({"/feedback.html": b""}) == recorded[24]["reply"][0]["itemid"]


def test_recorded_errors_raise_api_error(recorded, create_stub_client):
    expected_messages = {
        1: SERVICES_DISABLED,
        2: "name and password",
        5: TOKEN_EXPIRED,
        16: TOKEN_EXPIRED,
        26: TOKEN_EXPIRED,
        48: FORBIDDEN,
        49: "this token",
    }
    expected_messages |= {25: "already exists"}
    operations = {
        "token.php": lambda client: client.log_in("ta", PASSWORD),
        "server.php": lambda client: client.call("any", type(None)),
        "upload.php": lambda client: client.upload({"/feedback.html": b""}),
        "pluginfile.php": lambda client: client.download(f"{RECORDED_SITE}{FILES}/a.gz", 1999),
    }
    errors = {
        number: error for number, exchange in recorded.items() if (error := get_error_code(exchange.get("reply")))
    }
    assert errors.keys() > expected_messages.keys()
    for number, error in errors.items():
        [operation] = (
            operation for script, operation in operations.items() if script in recorded[number]["request"]["path"]
        )
        with pytest.raises(MoodleApiError, match=expected_messages.get(number, error)) as exception_info:
            operation(create_stub_client(number))
        assert exception_info.value.is_fatal == (number in (1, 2, 5, 16, 26, 49))
