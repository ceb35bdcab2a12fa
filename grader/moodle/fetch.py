"""Fetches an assignment's roster, lateness and changed submission files from Moodle."""

import html
import re
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import datetime
from functools import cache, partial

from msgspec.structs import replace

from grader.intake import limits
from grader.intake.entries import FileEntry
from grader.intake.extract import ExtractedUpload
from grader.intake.filenames import looks_like_roll, replace_unprintable
from grader.intake.moodle_download import DownloadedFile, extract_participant_uploads
from grader.intake.moodle_filenames import DEFAULT_TEAM_NAME, MoodleName
from grader.models import IgnoredFile, Layout, RosterRow, Upload, build_user_participant_id
from grader.moodle.assignment import Assignment, Participant, Submission, UserFlags, map_concurrently
from grader.moodle.attempts import select_graded_attempt
from grader.moodle.client import MAX_CONCURRENT_REQUESTS, MoodleApiError
from grader.reasons import Hold, ReadError
from grader.roster.columns import parse_roll_from_email
from grader.roster.moodle_roster import DRAFT_FLAG

REOPENED = "The latest attempt was reopened and not submitted. The last one that was submitted is graded."


class SubmissionFetcher:
    """Downloads one assignment's submissions. The roster `rows` are final once `iter_uploads` is exhausted."""

    def __init__(self, assignment: Assignment, stored_rows: Iterable[RosterRow]) -> None:
        """Fetch the participants, submissions, extensions and due dates from Moodle, and build `rows`.

        `stored_rows` supply the earlier due dates of students whose overrides Moodle now hides.
        """
        self._assignment = assignment
        self._stored_due_dates = {row.user: row.due_date for row in stored_rows}
        self._fetch_default_due_date = cache(assignment.fetch_default_due_date)
        participants = assignment.fetch_participants()
        self._latest_submissions = assignment.fetch_submissions(participants)
        self._flags = assignment.fetch_user_flags()
        self._graded_attempts: dict[int, Submission] = {}
        self.rows = map_concurrently(self._build_roster_row, participants)

    def iter_uploads(
        self, layout: Layout, stored_versions: Mapping[int | None, str], advance_progress: Callable[[int], None]
    ) -> Iterator[ExtractedUpload | IgnoredFile]:
        """Download and yield the uploads whose version differs from `stored_versions`, which is keyed by user id.

        A failed download adds a hold to `rows`. `advance_progress` receives the number of students completed per step.
        """
        changed_rows = [
            row
            for row in self.rows
            if row.user in self._graded_attempts and row.version != stored_versions.get(row.user)
        ]
        owner_rows = list({row.team_number or row.user: row for row in changed_rows}.values())
        download_info = time.time(), str(self._assignment.address)
        advance_progress(len(self.rows) - len(owner_rows))
        batch_size = 2 * MAX_CONCURRENT_REQUESTS  # limits the number of files in memory
        for start in range(0, len(owner_rows), batch_size):
            batch = owner_rows[start : start + batch_size]
            for uploads in map_concurrently(partial(self._download_submission, layout, download_info), batch):
                yield from uploads
                advance_progress(1)

    def _build_roster_row(self, participant: Participant) -> RosterRow:
        """Return the roster row of `participant`, and record which of their attempts is graded.

        For a student with a submission, this fetches their due date and, if needed, their earlier attempts.
        """
        settings = self._assignment.settings
        id_number = replace_unprintable(participant.idnumber.strip())
        is_blind = settings.is_blind
        anonymous_id = (
            re.search(r"[0-9]+$", participant.fullname) if is_blind else None
        )  # "Participant 4711", in any language
        username = participant.username.lower() if looks_like_roll(participant.username) else None
        row = RosterRow(
            user=participant.id,
            participant=anonymous_id[0] if anonymous_id else build_user_participant_id(participant.id),
            roll=id_number.lower() or parse_roll_from_email(participant.email) or username,
            id_number=id_number,
            name="" if is_blind else replace_unprintable(html.unescape(participant.fullname)),
            email=replace_unprintable(participant.email),
            maximum=settings.grade if settings.grade > 0 else None,
            has_moodle_penalty=settings.gradepenalty,
        )
        if settings.teamsubmission:
            team = replace_unprintable(html.unescape(participant.groupname)) or DEFAULT_TEAM_NAME
            row = replace(row, team=team, team_number=str(participant.groupid))
        latest = self._latest_submissions.get(participant.id)
        if latest is None or (graded_attempt := self._find_graded_attempt(participant.id, latest)) is None:
            return row
        self._graded_attempts[participant.id] = graded_attempt
        flags: tuple[str, ...] = ()
        if graded_attempt is not latest:
            flags = (REOPENED,)
        elif graded_attempt.status == "draft":
            flags = (DRAFT_FLAG,)
        row = replace(row, flags=flags, version=graded_attempt.version, attempt=graded_attempt.attemptnumber)
        return self._add_lateness(row, participant.id, graded_attempt.timemodified)

    def _find_graded_attempt(self, user: int, latest: Submission) -> Submission | None:
        """Return the attempt of `user` to grade. Earlier attempts are fetched only if `latest` does not qualify."""
        if latest.attemptnumber and not (latest.status == "submitted" and latest.files):
            previous_attempts = self._assignment.fetch_submission_status(user).previousattempts
            earlier_submissions = [attempt.submission for attempt in previous_attempts if attempt.submission]
            return select_graded_attempt([latest, *earlier_submissions])
        return select_graded_attempt([latest])

    def _add_lateness(self, row: RosterRow, user: int, submitted_at: int) -> RosterRow:
        """Fetch the due date of `user`, and return `row` with it and the lateness, counted from any later extension.

        If Moodle hides the date, estimate it, and set `late_doubt` if the submission may be late.
        """
        try:
            due_date = self._assignment.fetch_due_date(user)
            row = replace(row, due_date=due_date)
        except MoodleApiError as error:
            if error.is_fatal:
                raise
            row = replace(row, due_date=self._stored_due_dates.get(user))
            due_date = self._estimate_due_date(row.due_date)
        extension = self._flags.get(user, UserFlags()).extensionduedate
        row = replace(row, late_seconds=_compute_lateness(submitted_at, due_date, extension))
        # An override for this account shows that overrides are in use, and these may also bring a date forward.
        may_be_late = row.late_seconds or _compute_lateness(submitted_at, self._assignment.settings.duedate, extension)
        if row.due_date is None and may_be_late:
            return replace(row, late_doubt=Hold("overrides_hidden"))
        return row

    def _estimate_due_date(self, stored_due_date: int | None) -> int:
        """Return the later of the default due date, fetched once, and `stored_due_date` from an earlier fetch.

        Return 0, meaning no due date, if `stored_due_date` is 0.
        """
        if stored_due_date == 0:
            return 0
        return max(self._fetch_default_due_date(), stored_due_date or 0)

    def _download_submission(
        self, layout: Layout, download_info: tuple[float, str], row: RosterRow
    ) -> list[ExtractedUpload | IgnoredFile]:
        """Download and extract the graded attempt of `row`. `download_info` is the timestamp and the assignment URL.

        If a download fails, add a hold to `rows` and return [], so that the next run retries.
        """
        assert row.user is not None
        files = self._graded_attempts[row.user].files
        owner = row.team_number or build_user_participant_id(row.user)
        fetch_time = f"{datetime.fromtimestamp(download_info[0]):%Y-%m-%d %H:%M:%S}"
        if not files or sum(file.filesize for file in files) > limits.MAX_ARCHIVE_BYTES:
            too_large = ReadError("upload_too_large", (str(limits.MAX_ARCHIVE_BYTES // limits.MB),))
            reason = too_large if files else ReadError("only_online_text")
            filename = replace_unprintable(files[0].filename) if files else "onlinetext.html"
            upload = Upload(
                filename=filename,
                source_path=download_info[1],
                participant=owner,
                name=row.team,
                read_error=reason,
                download=download_info,
            )
            return [(replace(upload, team=bool(row.team)), {})]
        downloaded_files = []
        for file in files:
            try:
                content = self._assignment.client.download(file.fileurl, file.filesize)
            except MoodleApiError as error:
                if error.is_fatal:
                    raise
                hold = Hold("download_failed", (replace_unprintable(file.filename),))
                self._add_hold(row, replace(hold, message=f"{hold.format_message()} {error}"))
                return []
            parts = tuple(replace_unprintable(part) for part in file.path.split("/") if part)
            entry = FileEntry(parts, len(content), 0, partial(_read_prefix, content))
            name = MoodleName(row.team or row.name, owner, "file", parts, is_team=bool(row.team))
            downloaded_files.append(
                DownloadedFile(replace_unprintable(f"{file.fileurl}, fetched {fetch_time}"), name, entry)
            )
        return list(extract_participant_uploads(downloaded_files, layout, download_info, on_disk=False))

    def _add_hold(self, owner: RosterRow, reason: Hold) -> None:
        """Hold `owner` and their team for `reason`, and clear their version so that the next run downloads again."""
        for index, row in enumerate(self.rows):
            if row.user == owner.user or (row.team and row.team_number == owner.team_number):
                self.rows[index] = replace(row, holds=(reason,), version="")


def _compute_lateness(submitted_at: int, due_date: int, extension: int) -> int:
    """Return the seconds by which `submitted_at` is after both `due_date` and `extension`. A date of 0 is unset."""
    deadline = max(due_date, extension)
    return max(submitted_at - deadline, 0) if deadline else 0


def _read_prefix(content: bytes, max_bytes: int) -> bytes:
    return content[:max_bytes]
