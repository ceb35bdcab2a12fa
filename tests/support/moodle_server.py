"""A fake of Moodle's web services on loopback, including their quirks. It shares no code with the grader's client."""

import json
import socket
import threading
from base64 import b64encode
from dataclasses import dataclass, field
from urllib.parse import quote

from werkzeug.serving import WSGIRequestHandler, make_server
from werkzeug.wrappers import Request, Response

TOKEN, STUDENTS_TOKEN, PASSWORD = "7a" * 16, "5b" * 16, "made-up password"
TEACHERS_TOKEN, MANAGERS_TOKEN = "4c" * 16, "6d" * 16
COURSE, TA, TEACHER, MANAGER = 2, 3, 4, 5
ACCOUNTS = {"ta": TA, "teacher": TEACHER, "manager": MANAGER}  # the manager is not enrolled
SEPARATE_GROUPS, VISIBLE_GROUPS = 1, 2
HOUR, DAY, DUE = 3600, 86400, 1_700_000_000
NO_GRADE = -1.0
REST, FILES = "/webservice/rest/server.php", "/webservice/pluginfile.php"
SAVE, DOWNLOAD, UPLOAD = "mod_assign_save_grade", "pluginfile.php", "upload.php"
COMMENT_FORMAT = "plugindata[assignfeedbackcomments_editor][format]"
COMMENT_FILES = "/41/assignfeedback_comments/feedback"
COMMENT, DRAFT = "plugindata[assignfeedbackcomments_editor][text]", "plugindata[files_filemanager]"


class MoodleError(Exception):
    """A Moodle error response. Its argument is the error code."""


@dataclass
class Person:
    name: str
    email: str = ""
    idnumber: str = ""
    group: int = 0


@dataclass
class Attempt:
    files: dict  # contents, by paths that start with a slash
    status: str
    time: int
    text: str = ""  # online text


@dataclass
class GradeRecord:
    """The grade and the feedback of one attempt."""

    time: int
    grade: float = NO_GRADE
    grader: int = -1
    comment: str = ""
    files: dict = field(default_factory=dict)
    images: dict = field(default_factory=dict)  # embedded in the comment
    comment_format: int = 1


@dataclass(frozen=True)
class RecordedRequest:
    """A request that the server received."""

    endpoint: str  # the web service function, or else the name of the PHP script
    url: str
    body: bytes


@dataclass
class Site:
    """The state of one assignment. Its methods simulate what users do in a browser."""

    id: int = 6
    module: int = 61
    maximum: int = 20
    due: int = DUE
    has_teams: bool = False
    has_workflow: bool = False
    are_services_enabled: bool = True
    is_in_maintenance: bool = False
    version: tuple = (5, 0)
    group_mode: int = 0
    is_group_mode_forced: bool = False  # by the course
    ta_groups: tuple = ()
    reopen_method: str = "manual"
    max_attempts: int = -1
    penalty_percent: int | None = None  # of the maximum, for late work; None if "Grade penalties" is off
    tokens: dict = field(
        default_factory=lambda: {
            "ta": TOKEN,
            "s1": STUDENTS_TOKEN,
            "teacher": TEACHERS_TOKEN,
            "manager": MANAGERS_TOKEN,
        }
    )
    people: dict = field(default_factory=dict)
    attempts: dict = field(default_factory=dict)  # by user and group, one of which is 0
    grade_records: dict = field(default_factory=dict)  # by user and attempt
    gradebook: dict = field(default_factory=dict)
    locked: set = field(default_factory=set)  # or overridden, in the gradebook
    extensions: dict = field(default_factory=dict)
    due_overrides: dict = field(default_factory=dict)
    group_due_overrides: dict = field(default_factory=dict)  # the first has priority
    deductions: dict = field(default_factory=dict)
    workflow: dict = field(default_factory=dict)
    drafts: dict = field(default_factory=dict)
    next_draft: int = 1000
    clock: int = DUE + 10 * DAY

    def get_owner_key(self, user):
        """Return the (user id, group id) key of the attempts of `user`."""
        return (0, self.people[user].group) if self.has_teams else (user, 0)

    def hand_in(self, user, files, time=DUE - HOUR, status="submitted", text=""):
        """Replace the latest attempt of `user` with a submission of `files` at `time`."""
        self.attempts.setdefault(self.get_owner_key(user), [None])[-1] = Attempt(files, status, time, text)
        if self.has_teams:
            self.attempts[user, 0] = [Attempt({}, status, time)]

    def reopen(self, user):
        self.attempts[self.get_owner_key(user)].append(Attempt({}, "reopened", self.clock))

    def get_latest_attempt_number(self, user):
        return len(self.attempts.get(self.get_owner_key(user), [None])) - 1

    def get_grade_record(self, user):
        return self.grade_records.get((user, self.get_latest_attempt_number(user)), GradeRecord(0))

    def get_due_date(self, user):
        groups = self.ta_groups if user == TA else [self.people[user].group] if user in self.people else []
        group_dates = [date for group, date in self.group_due_overrides.items() if group in groups]
        return self.due_overrides.get(user, group_dates[0] if group_dates else self.due)

    def grade_manually(self, user, grade=None, comment=None, files=(), images=()):
        """Save a grade or feedback for `user` as the teacher. Omitted values are unchanged."""
        previous = self.get_grade_record(user)
        grade = previous.grade if grade is None else grade
        comment = previous.comment if comment is None else comment
        attempt_number = self.get_latest_attempt_number(user)
        self.save([user], TEACHER, grade, comment, previous.files | dict(files), self.workflow.get(user, ""))
        self.grade_records[user, attempt_number].images |= dict(images)

    def override_gradebook(self, user, grade):
        self.gradebook[user] = grade
        self.deductions.pop(user, None)
        self.locked.add(user)

    def set_locked(self, user, is_locked):
        (self.locked.add if is_locked else self.locked.discard)(user)

    def enable_penalty(self, percent):
        self.penalty_percent = percent

    def set_maintenance(self, is_on):
        self.is_in_maintenance = is_on

    def set_workflow_state(self, user, state):
        """From the grading table, which changes the grade's time and not its grader."""
        self.clock += 1
        self.workflow[user] = state
        self.grade_records.setdefault((user, self.get_latest_attempt_number(user)), GradeRecord(0)).time = self.clock
        self._update_gradebook(user)

    def release(self, user):
        self.set_workflow_state(user, "released")

    def save(self, users, grader, grade, comment, files, workflow, attempt_number=-1, comment_format=1):
        """Save on attempt `number` of `users`, who are one student or one team."""
        latest = self.get_latest_attempt_number(users[0])
        attempt_number = latest if attempt_number == -1 else attempt_number
        updates = []
        for user in users:
            record = self.grade_records.setdefault((user, attempt_number), GradeRecord(self.due))
            updates.append(self._save_mark(user, record, grader, grade, comment, files, workflow))
            record.comment_format = comment_format
            if updates[-1] and attempt_number == latest:
                self._update_gradebook(user)
        has_attempts_left = self.max_attempts == -1 or latest + 1 < self.max_attempts
        if any(updates) and attempt_number == latest and self.reopen_method == "automatic" and has_attempts_left:
            self.reopen(users[0])

    def is_hidden(self, user):
        return self.has_workflow and self.workflow.get(user) != "released"

    def _save_mark(self, user, record, grader, grade, comment, files, workflow):
        """Return True if the grade's record was updated."""
        self.clock += 1
        locking_states = ["readyforrelease", "released", *["inreview"] * (grader == TA)]
        is_state_locked = self.version >= (5, 2, 6) and self.has_workflow and self.workflow.get(user) in locking_states
        if user in self.locked or is_state_locked:
            grade = record.grade
        else:
            self.workflow[user] = workflow
        if comment is None:
            raise MoodleError("dmlwriteexception")
        record.comment = comment
        record.files = record.files if files is None else dict(files)
        if grade != NO_GRADE and not 0 <= grade <= self.maximum:
            return False
        record.grade, record.grader, record.time = grade, grader, self.clock
        return True

    def _update_gradebook(self, user):
        if user not in self.locked:
            self.gradebook.pop(user, None)
            if self.get_grade_record(user).grade != NO_GRADE and not self.is_hidden(user):
                self.deductions[user] = self._compute_deduction(user)
                self.gradebook[user] = max(self.get_grade_record(user).grade - self.deductions[user], 0)

    def _compute_deduction(self, user):
        if not self.penalty_percent:
            return 0
        deadline = max(self.get_due_date(user), self.extensions.get(user, 0))
        is_late = self.attempts[self.get_owner_key(user)][-1].time > deadline
        return self.maximum * self.penalty_percent / 100 if is_late else 0


class WebServiceFunctions:
    """One call of the REST server. Each public method is a function of the service."""

    def __init__(self, site, url, fields, caller):
        """`caller` is the user id of a teacher, a TA or a manager, and None for a student."""
        self._site, self._url, self._fields, self._caller = site, url, fields, caller

    def core_calendar_get_calendar_events(self):
        event = {"modulename": "assign", "instance": self._site.id, "eventtype": "due", "timestart": self._site.due}
        return {"events": [event] if self._site.due else [], "warnings": []}

    def core_course_get_course_module(self):
        if self._get_parameter("cmid") != self._site.module:
            raise MoodleError("invalidrecordunknown")
        module = {"id": self._site.module, "course": COURSE, "modname": "assign", "instance": self._site.id}
        return {
            "cm": module | {"groupmode": 0 if self._site.is_group_mode_forced else self._site.group_mode},
            "warnings": [],
        }

    def core_group_get_activity_allowed_groups(self):
        groups = {person.group for person in self._site.people.values()} - {0}
        return {"groups": [{"id": group} for group in groups if self._may_see_group(group)]}

    def mod_assign_get_assignments(self):
        site = self._site
        settings = {
            "id": site.id,
            "cmid": site.module,
            "name": "Lab 1",
            "duedate": site.get_due_date(self._caller),
            "attemptreopenmethod": site.reopen_method,
            "maxattempts": site.max_attempts,
            "grade": site.maximum,
            "teamsubmission": int(site.has_teams),
            "blindmarking": 0,
            "revealidentities": 0,
            "markingworkflow": int(site.has_workflow),
            "configs": [
                {"plugin": plugin, "subtype": "assignfeedback", "name": "enabled", "value": "1"}
                for plugin in ("comments", "file")
            ],
        }
        if site.version >= (5, 0):
            settings["gradepenalty"] = int(site.penalty_percent is not None)
        is_included = self._caller != MANAGER or self._fields.get("includenotenrolledcourses") == "1"
        is_listed = is_included and self._get_parameter("courseids[0]") == COURSE
        courses = [{"id": COURSE, "assignments": [settings]}] if is_listed else []
        return {"courses": courses, "warnings": []}

    def mod_assign_list_participants(self):
        group, _ = self._get_parameter("groupid"), self._get_parameter("filter", str)
        self._authorize("assignid")
        rows = []
        for user, person in self._site.people.items():
            row = {"id": user, "fullname": person.name, "email": person.email, "idnumber": person.idnumber}
            if self._site.has_teams and person.group:
                row |= {"groupid": person.group, "groupname": f"Team {person.group}"}
            if group in (0, person.group) and self._may_see_group(group):
                rows.append({key: value for key, value in row.items() if value})
        return rows

    def mod_assign_get_participant(self):
        user = self._get_parameter("userid")
        self._authorize("assignid")
        site = self._site
        if site.group_mode and self._caller == TA:
            first_group = min(site.ta_groups or {person.group for person in site.people.values()} - {0})
            if site.people[user].group != first_group:
                raise MoodleError("userisfilteredout")
        return {"id": user, "fullname": site.people[user].name, "duedate": site.get_due_date(user)}

    def mod_assign_get_submissions(self):
        rows = [self._serialize_submission(owner, len(attempts) - 1) for owner, attempts in self._site.attempts.items()]
        return self._build_listing("submissions", rows)

    def mod_assign_get_user_flags(self):
        extensions, states = self._site.extensions, self._site.workflow
        rows = [
            {"userid": user, "extensionduedate": extensions.get(user, 0), "workflowstate": states.get(user, "")}
            for user in extensions | states
        ]
        return self._build_listing("userflags", rows) if rows else {"assignments": [], "warnings": []}

    def mod_assign_get_grades(self):
        rows = [
            self._serialize_grade(user, attempt_number)
            for user, attempt_number in self._site.grade_records
            if attempt_number == self._site.get_latest_attempt_number(user)
        ]
        return self._build_listing("grades", rows) if rows else {"assignments": [], "warnings": []}

    def mod_assign_get_submission_status(self):
        site = self._site
        user = self._get_parameter("userid")
        self._authorize("assignid")
        owner = site.get_owner_key(user)
        latest = site.get_latest_attempt_number(user)
        record = site.get_grade_record(user)
        response = {"warnings": []}
        if owner in site.attempts:
            name = "teamsubmission" if site.has_teams else "submission"
            response["lastattempt"] = {name: self._serialize_submission(owner, latest)}
        if user in site.gradebook or ((record.comment or record.files) and not site.is_hidden(user)):
            grade_html = (
                f"{site.gradebook[user]:.2f}&nbsp;/&nbsp;{site.maximum:.2f}" if user in site.gradebook else None
            )
            if grade_html and site.deductions.get(user):
                title = f"Late penalty applied -{site.deductions[user]:.2f} marks"
                icon = f'<span data-bs-toggle="tooltip" class="penalty-indicator-icon" title="{title}"></span>'
                grade_html = icon + grade_html
            response["feedback"] = {"gradefordisplay": grade_html}
            if (user, latest) in site.grade_records:
                response["feedback"] |= {
                    "grade": self._serialize_grade(user, latest),
                    "plugins": self._serialize_feedback(user, latest),
                }
        for attempt_number in reversed(range(latest)):
            attempt = {"attemptnumber": attempt_number, "submission": self._serialize_submission(owner, attempt_number)}
            if (user, attempt_number) in site.grade_records:
                attempt |= {
                    "grade": self._serialize_grade(user, attempt_number),
                    "feedbackplugins": self._serialize_feedback(user, attempt_number),
                }
            response.setdefault("previousattempts", []).append(attempt)
        return response

    def mod_assign_save_grade(self):
        site = self._site
        user = self._get_parameter("userid")
        grade = self._get_parameter("grade", float)
        workflow = self._get_parameter("workflowstate", str)
        apply_to_all = self._get_parameter("applytoall")
        if self._get_parameter("addattempt"):
            raise NotImplementedError("The fake server does not support addattempt=1.")
        self._authorize("assignmentid")
        files = site.drafts.get(self._get_parameter(DRAFT), {}) if DRAFT in self._fields else None
        team = [member for member in site.people if site.get_owner_key(member) == site.get_owner_key(user)]
        users = team if apply_to_all and site.has_teams else [user]
        attempt_number = self._get_parameter("attemptnumber")
        comment_format = int(self._fields.get(COMMENT_FORMAT, 1))
        site.save(
            users, self._caller, grade, self._fields.get(COMMENT), files, workflow, attempt_number, comment_format
        )

    def _may_see_group(self, group):
        site = self._site
        return site.group_mode != SEPARATE_GROUPS or self._caller != TA or group in site.ta_groups

    def _get_parameter(self, name, convert=int):
        try:
            return convert(self._fields[name])
        except (KeyError, ValueError):
            raise MoodleError("invalidparameter") from None

    def _authorize(self, name):
        if self._get_parameter(name) != self._site.id:
            raise MoodleError("invalidrecordunknown")
        if not self._caller:
            raise MoodleError("nopermissions")

    def _build_listing(self, name, rows):
        is_visible = self._get_parameter("assignmentids[0]") == self._site.id and self._caller
        return {"assignments": [{"assignmentid": self._site.id, name: rows}] if is_visible else [], "warnings": []}

    def _serialize_submission(self, owner, attempt_number):
        (user, group), attempt = owner, self._site.attempts[owner][attempt_number]
        files = self._serialize_files(f"submission/{user}/{group}/{attempt_number}", attempt.files, attempt.time)
        row = {"userid": user, "groupid": group, "attemptnumber": attempt_number, "status": attempt.status}
        texts = [{"type": "onlinetext", "editorfields": [{"text": attempt.text}]}] if attempt.text else []
        return row | {"timemodified": attempt.time, "plugins": [*texts, files, {"type": "comments"}]}

    def _serialize_grade(self, user, attempt_number):
        record = self._site.grade_records[user, attempt_number]
        row = {"userid": user, "attemptnumber": attempt_number, "timemodified": record.time, "grader": record.grader}
        return row | {"grade": f"{record.grade:.5f}"}

    def _serialize_feedback(self, user, attempt_number):
        record = self._site.grade_records[user, attempt_number]
        plugins = []
        if record.comment:
            area, text = f"{COMMENT_FILES}/{100 * user + attempt_number}", record.comment
            if self._fields.get("moodlewssettingfileurl") != "0":
                text = text.replace("@@PLUGINFILE@@", f"{self._url}{FILES}{area}")
            if self._fields.get("moodlewssettingraw") != "1":
                text = text.replace("\n", "<br />\n")
            images = self._serialize_files(area.removeprefix("/"), record.images, record.time)
            plugins.append(images | {"type": "comments", "editorfields": [{"name": "comments", "text": text}]})
        if record.files:
            plugins.append(self._serialize_files(f"feedback/{user}/0/{attempt_number}", record.files, record.time))
        return plugins

    def _serialize_files(self, area, files, time):
        rows = []
        for path, content in files.items():
            directory, _, name = path.rpartition("/")
            row = {"filename": name, "filepath": f"{directory}/", "filesize": len(content), "timemodified": time}
            rows.append(row | {"fileurl": f"{self._url}{FILES}/{area}{quote(path)}"})
        return {"type": "file", "fileareas": [{"files": rows}]}


class Server:
    """A context manager that serves `site`, and records every request in `request_log`."""

    def __init__(self, site):
        self.site = site
        self.request_log = []
        self._lock = threading.Lock()
        self._disconnect_threshold = None
        self._http = make_server(
            "127.0.0.1", 0, self._handle_request, threaded=True, request_handler=_SilentRequestHandler
        )
        self.url = f"http://127.0.0.1:{self._http.server_port}"

    def __enter__(self):
        threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._http.shutdown()

    @property
    def address(self):
        return f"{self.url}/mod/assign/view.php?id={self.site.module}"

    def fetch_launch_link(self):
        """Return the link that the TA's browser shows after single sign-on."""
        payload = ":::".join(["0f" * 16, TOKEN])
        return f"moodlemobile://token={b64encode(payload.encode()).decode()}"

    def count_requests(self, *endpoints):
        """Return the number of recorded requests whose endpoint is in `endpoints`."""
        return sum(request.endpoint in endpoints for request in self.request_log)

    def disconnect_after(self, request_count, endpoint):
        """Process `request_count` more requests to `endpoint`. Drop the last one's response, and all later requests."""
        self._disconnect_threshold = endpoint, self.count_requests(endpoint) + request_count

    def reconnect(self):
        self._disconnect_threshold = None

    def _is_disconnected(self):
        return (
            self._disconnect_threshold is not None
            and self.count_requests(self._disconnect_threshold[0]) >= self._disconnect_threshold[1]
        )

    def _handle_request(self, environ, start_response):
        request = Request(environ)
        body = request.get_data()
        endpoint = DOWNLOAD if request.path.startswith(FILES) else request.path.rpartition("/")[2]
        with self._lock:
            was_disconnected = self._is_disconnected()
            self.request_log.append(RecordedRequest(request.values.get("wsfunction", endpoint), request.url, body))
            response = Response() if was_disconnected else self._dispatch_request(request)
            if self._is_disconnected():
                environ["werkzeug.socket"].shutdown(socket.SHUT_RDWR)
        return response(environ, start_response)

    def _dispatch_request(self, request):
        scripts = {"/login/token.php": self._log_in, "/webservice/upload.php": self._upload, REST: self._call_function}
        script = self._download if request.path.startswith(f"{FILES}/") else scripts.get(request.path)
        if self.site.is_in_maintenance:
            return Response("<html>Under maintenance</html>", 503, {"Retry-After": "300"}, mimetype="text/html")
        if script is None:
            return Response("<html>Not found</html>", 404, mimetype="text/html")
        if not self.site.are_services_enabled and request.path == REST:
            return Response(status=403)
        try:
            if not self.site.are_services_enabled:
                raise MoodleError("enablewsdescription")
            return script(request)
        except MoodleError as error:
            code = error.args[0]
            message = "Something is wrong"
            details = (
                {"exception": "moodle_exception", "message": message} if request.path == REST else {"error": message}
            )
            return _build_json_response({"errorcode": code} | details, 404 if code == "filenotfound" else 200)

    def _authenticate(self, token):
        if token is None:
            raise MoodleError("missingparam")
        if token not in self.site.tokens.values():
            raise MoodleError("invalidtoken")
        return next((user for name, user in ACCOUNTS.items() if token == self.site.tokens.get(name)), None)

    def _log_in(self, request):
        name = request.values.get("username")
        if name not in self.site.tokens or request.values.get("password") != PASSWORD:
            raise MoodleError("invalidlogin")
        return _build_json_response({"token": self.site.tokens[name], "privatetoken": None})

    def _call_function(self, request):
        name = request.values.get("wsfunction", "")
        caller = self._authenticate(request.values.get("wstoken", ""))
        if name.startswith("_") or not hasattr(WebServiceFunctions, name):
            raise MoodleError("accessexception")
        return _build_json_response(getattr(WebServiceFunctions(self.site, self.url, request.values, caller), name)())

    def _upload(self, request):
        site = self.site
        rows = []
        directory = request.values.get("filepath", "/")
        self._authenticate(request.values.get("token"))
        if not (draft_id := int(request.values.get("itemid", 0))):
            draft_id, site.next_draft = site.next_draft, site.next_draft + 1
        draft = site.drafts.setdefault(draft_id, {})
        for file in request.files.values():
            if directory + file.filename in draft:
                rows.append({"filename": file.filename, "errortype": "filenameexist", "error": "It already exists"})
            else:
                draft[directory + file.filename] = file.read()
                rows.append({"filename": file.filename, "filepath": directory, "itemid": draft_id})
        return _build_json_response(rows)

    def _download(self, request):
        self._authenticate(request.values.get("token"))
        try:
            area, *numbers, path = request.path.removeprefix(f"{FILES}/").split("/", 4)
            user, group, attempt_number = map(int, numbers)
            file_owner = (
                self.site.grade_records[user, attempt_number]
                if area == "feedback"
                else self.site.attempts[user, group][attempt_number]
            )
            return Response(file_owner.files[f"/{path}"], mimetype="application/octet-stream")
        except (LookupError, ValueError):
            raise MoodleError("filenotfound") from None


class _SilentRequestHandler(WSGIRequestHandler):
    def log(self, *_):
        pass


def _build_json_response(response, status=200):
    return Response(json.dumps(response), status, mimetype="application/json")
