"""Web service calls for one Moodle assignment, and the structs that decode their JSON responses."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from hashlib import sha256
from typing import Any, TypeVar

from msgspec import Struct, json

from grader.errors import InputError
from grader.moodle.client import ASSIGNMENT_NOT_FOUND, FORBIDDEN, MAX_CONCURRENT_REQUESTS, MoodleClient
from grader.moodle.url import AssignmentUrl
from grader.roster.moodle_worksheet import NO_STUDENTS_HINT

T = TypeVar("T")
R = TypeVar("R")


class File(Struct, frozen=True):
    """Metadata of a submission file or a feedback file."""

    filename: str
    filepath: str
    filesize: int
    fileurl: str
    timemodified: int

    @property
    def path(self) -> str:
        return self.filepath + self.filename


class _FileArea(Struct):
    files: list[File] = []


class _EditorField(Struct):
    text: str


class Plugin(Struct):
    """The files and editor text of one submission or feedback plugin."""

    type: str
    fileareas: list[_FileArea] = []
    editorfields: list[_EditorField] = []


def collect_files(plugins: Iterable[Plugin]) -> list[File]:
    """Return the files of the "file" plugins in `plugins`."""
    file_areas = [area for plugin in plugins if plugin.type == "file" for area in plugin.fileareas]
    return [file for area in file_areas for file in area.files]


class Submission(Struct):
    """One attempt of a user (`groupid` is 0) or of a team (`userid` is 0)."""

    userid: int
    groupid: int
    attemptnumber: int
    status: str
    timemodified: int
    plugins: list[Plugin] = []

    @property
    def files(self) -> list[File]:
        return collect_files(self.plugins)

    @property
    def has_online_text(self) -> bool:
        return any(
            field.text for plugin in self.plugins if plugin.type == "onlinetext" for field in plugin.editorfields
        )

    @property
    def version(self) -> str:
        """A hash of the file metadata, which changes when the files change."""
        return sha256(json.encode(self.files)).hexdigest()[:16]


class Participant(Struct):
    """A student who is enrolled in the assignment."""

    id: int
    fullname: str
    email: str = ""
    idnumber: str = ""
    username: str = ""
    groupid: int = 0
    groupname: str = ""


class UserFlags(Struct):
    """A user's deadline extension and marking workflow state."""

    userid: int = 0
    extensionduedate: int = 0
    workflowstate: str | None = ""


class Grade(Struct):
    """The grade record of one attempt."""

    userid: int
    attemptnumber: int
    timemodified: int
    grader: int
    grade: str | None

    @property
    def value(self) -> float | None:
        """The grade in points, or None if it is unset, which Moodle encodes as empty or negative."""
        return float(self.grade) if self.grade and float(self.grade) >= 0 else None


class Feedback(Struct):
    """The grade and the feedback of the latest attempt."""

    grade: Grade | None = None
    gradefordisplay: str | None = None  # the gradebook grade, as HTML
    plugins: list[Plugin] = []


class Attempt(Struct):
    """A previous attempt, with its grade and feedback."""

    submission: Submission | None = None
    grade: Grade | None = None
    feedbackplugins: list[Plugin] = []


class _LastAttempt(Struct):
    submission: Submission | None = None
    teamsubmission: Submission | None = None


class SubmissionStatus(Struct):
    """The response of `mod_assign_get_submission_status`."""

    lastattempt: _LastAttempt | None = None
    feedback: Feedback | None = None
    previousattempts: list[Attempt] = []  # the latest first


class _PluginConfig(Struct):
    subtype: str
    plugin: str
    name: str
    value: str


class AssignmentSettings(Struct):
    """The configuration of an assignment."""

    id: int
    name: str
    duedate: int  # with the overrides of the calling account
    grade: float  # the maximum. A scale has a negative number
    teamsubmission: bool
    blindmarking: bool
    revealidentities: bool
    markingworkflow: bool
    configs: list[_PluginConfig]
    attemptreopenmethod: str
    maxattempts: int
    gradepenalty: bool = False  # Moodle deducts its own late penalty. Absent before 5.0

    @property
    def is_blind(self) -> bool:
        return self.blindmarking and not self.revealidentities

    def accepts_feedback(self, plugin: str) -> bool:
        """Return True if the feedback plugin named `plugin` is enabled."""
        return _PluginConfig("assignfeedback", plugin, "enabled", "1") in self.configs


class _CourseModule(Struct):
    course: int
    modname: str
    instance: int


class _CourseModuleResponse(Struct):
    cm: _CourseModule


class _Course(Struct):
    assignments: list[AssignmentSettings]


class _CoursesResponse(Struct):
    courses: list[_Course]


class _AssignmentRecords(Struct):
    submissions: list[Submission] = []
    userflags: list[UserFlags] = []
    grades: list[Grade] = []


class _RecordsResponse(Struct):
    assignments: list[_AssignmentRecords]


class _Group(Struct):
    id: int


class _GroupsResponse(Struct):
    groups: list[_Group]


class _DueDateResponse(Struct):
    duedate: int


class _CalendarEvent(Struct):
    modulename: str | None
    instance: int | None
    eventtype: str
    timestart: int


class _EventsResponse(Struct):
    events: list[_CalendarEvent]


class Assignment:
    """The web service API of the assignment at `address`."""

    def __init__(self, client: MoodleClient, address: AssignmentUrl) -> None:
        """Fetch the settings. Raises InputError if `address` is not an assignment that this account can access."""
        self.client = client
        self.address = address
        self._module = client.call("core_course_get_course_module", _CourseModuleResponse, cmid=address.module).cm
        if self._module.modname != "assign":
            raise InputError(ASSIGNMENT_NOT_FOUND)
        courses = client.call(
            "mod_assign_get_assignments", _CoursesResponse, courseids=[self._module.course], includenotenrolledcourses=1
        ).courses
        assignments = [settings for course in courses for settings in course.assignments]
        matches = [settings for settings in assignments if settings.id == self._module.instance]
        if not matches:
            raise InputError(FORBIDDEN)
        self.settings = matches[0]

    def fetch_participants(self) -> list[Participant]:
        """Return the students whom this account may grade. Raises InputError if there are none."""

        def fetch_group_members(group_id: int) -> list[Participant]:
            options = {"assignid": self.settings.id, "groupid": group_id, "filter": "", "includeenrolments": 0}
            return self.client.call("mod_assign_list_participants", list[Participant], **options)

        participants = fetch_group_members(0)
        if not participants:  # separate groups, set for the assignment or forced by the course
            groups = self.client.call(
                "core_group_get_activity_allowed_groups", _GroupsResponse, cmid=self.address.module
            ).groups
            participants = list(
                {
                    participant.id: participant for group in groups for participant in fetch_group_members(group.id)
                }.values()
            )
        if not participants:
            raise InputError(f"Moodle lists no student for you in {self.settings.name}. {NO_STUDENTS_HINT}")
        return participants

    def fetch_submissions(self, participants: Iterable[Participant]) -> dict[int, Submission]:
        """Return the latest attempt of each of `participants`, or of their team, by user id.

        Participants without a submission record are omitted. Raises InputError if Moodle returns no records.
        """
        if (records := self._fetch_records("mod_assign_get_submissions")) is None:
            raise InputError(FORBIDDEN)
        by_owner = {(submission.userid, submission.groupid): submission for submission in records.submissions}
        owners = {
            participant.id: (0, participant.groupid) if self.settings.teamsubmission else (participant.id, 0)
            for participant in participants
        }
        return {user: by_owner[owner] for user, owner in owners.items() if owner in by_owner}

    def fetch_user_flags(self) -> dict[int, UserFlags]:
        """Return the extensions and workflow states by user id, or {} if this account may not read them."""
        records = self._fetch_records("mod_assign_get_user_flags") or _AssignmentRecords()
        return {flags.userid: flags for flags in records.userflags}

    def fetch_grades(self) -> dict[int, Grade]:
        """Return the grades of the latest attempts by user id, or {} if this account may not read them."""
        records = self._fetch_records("mod_assign_get_grades") or _AssignmentRecords()
        return {grade.userid: grade for grade in records.grades}

    def fetch_submission_status(self, user: int) -> SubmissionStatus:
        """Return the attempts and feedback of `user`, with comments as stored rather than as rendered."""
        options = {"moodlewssettingraw": 1, "moodlewssettingfileurl": 0}
        return self.client.call(
            "mod_assign_get_submission_status", SubmissionStatus, assignid=self.settings.id, userid=user, **options
        )

    def fetch_default_due_date(self) -> int:
        """Return the due date without any override, or 0 if there is none. Only the course's calendar has it."""
        events = self.client.call(
            "core_calendar_get_calendar_events",
            _EventsResponse,
            events={"courseids": [self._module.course]},
            options={"userevents": 0, "siteevents": 0, "ignorehidden": 0},
        ).events
        for event in events:
            if (event.modulename, event.instance, event.eventtype) == ("assign", self.settings.id, "due"):
                return event.timestart
        return 0

    def fetch_due_date(self, user: int) -> int:
        """Return the due date of `user` with their overrides and without their extension, or 0 if there is none.

        Raises MoodleApiError if this account's grading table does not list `user`. That table is subject to the
        account's filters and, in group mode without access to all groups, shows only the account's first group.
        """
        return self.client.call(
            "mod_assign_get_participant", _DueDateResponse, assignid=self.settings.id, userid=user
        ).duedate

    def save_grade(
        self,
        user: int,
        attempt_number: int,
        grade: float | None,
        workflow_state: str,
        comment: str,
        comment_format: int,
        draft_id: int | None = None,
        apply_to_team: bool = False,
    ) -> None:
        """Save `grade` and `comment` on attempt `attempt_number` of `user`.

        Moodle requires every argument: an empty `workflow_state` hides a released grade. The files in the draft area
        `draft_id`, if given, replace all feedback files.
        """
        plugin_data: dict[str, Any] = {"assignfeedbackcomments_editor": {"text": comment, "format": comment_format}}
        self.client.call(
            "mod_assign_save_grade",
            type(None),
            assignmentid=self.settings.id,
            userid=user,
            grade="-1" if grade is None else f"{grade:.5f}",
            attemptnumber=attempt_number,
            addattempt=0,
            workflowstate=workflow_state,
            applytoall=int(apply_to_team),
            plugindata=plugin_data if draft_id is None else plugin_data | {"files_filemanager": draft_id},
        )

    def _fetch_records(self, function: str) -> _AssignmentRecords | None:
        """Call the listing `function`. Return None if there are no records, or this account may not read them."""
        response = self.client.call(function, _RecordsResponse, assignmentids=[self.settings.id])
        return next(iter(response.assignments), None)


def map_concurrently(function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Apply `function` to `items` in a thread pool. The first exception cancels the pending calls."""
    executor = ThreadPoolExecutor(MAX_CONCURRENT_REQUESTS)
    try:
        return list(executor.map(function, items))
    finally:
        executor.shutdown(cancel_futures=True)
