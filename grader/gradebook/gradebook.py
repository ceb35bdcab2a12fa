"""The gradebook's facade: the lab snapshot, the students and their grades."""

import difflib
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
from msgspec import Struct, json
from msgspec.structs import replace

from grader.errors import InputError
from grader.gradebook import audit_log, decisions, fixes, results, uploads
from grader.gradebook.audit_log import LogEntry
from grader.gradebook.cache import MemoCache
from grader.gradebook.database import Database, build_missing_gradebook_error
from grader.gradebook.file_store import StoredFileTree
from grader.judging.verdict import SubmissionResult
from grader.labspec.config import Rubric
from grader.models import RosterRow, Student
from grader.roster.matching import flag_identical_submissions, identify_students
from grader.scoring.decisions import Decisions
from grader.scoring.models import PlotData, StudentGrade
from grader.scoring.score import compute_grade


class LabSnapshot(Struct, frozen=True, kw_only=True):
    """The lab as `grade` last validated it. Every other command reads this instead of the lab directory."""

    lab: str  # where `grade` looks for changes, as `--lab` takes it
    tree_digest: str = msgspec.field(default="", name="tree")  # of the lab's files; empty in format 1
    key: str  # a stored result is valid only if it has this key
    name: str
    title: str
    rubric: Rubric
    starter_fingerprint: str = msgspec.field(name="starter")
    sandbox: str
    versions: dict[str, str]


@dataclass(frozen=True)
class Gradebook:
    """An open gradebook. Students and grades are derived from the stored records on each read, through a cache."""

    results_directory: Path
    database: Database
    cache: MemoCache = field(default_factory=MemoCache)

    def get_setting(self, name: str) -> bytes | None:
        """Return the value of the setting `name`, or None if it is not set."""
        row = self.database.execute("SELECT value FROM settings WHERE name = ?", [name]).fetchone()
        return row[0] if row else None

    def set_setting(self, name: str, value: bytes) -> None:
        """Store the setting `name`. Nothing is written if `value` is unchanged."""
        if self.get_setting(name) != value:
            self.database.execute("REPLACE INTO settings VALUES (?, ?)", [name, value])

    def get_secret(self) -> str:
        """Return the secret that seeds the inputs of the checks. It is empty until `grade` stores one."""
        return (self.get_setting("secret") or b"").decode()

    def get_snapshot(self) -> LabSnapshot:
        """Return the lab snapshot. Raises InputError if `grade` has not stored one."""
        if (lab_snapshot := self.find_snapshot()) is None:
            raise build_missing_gradebook_error(self.results_directory)
        return lab_snapshot

    def find_snapshot(self) -> LabSnapshot | None:
        """Return the lab snapshot, or None if `grade` has not stored one."""
        encoded = self.get_setting("snapshot")
        return self.cache.get_or_compute(
            "snapshot", encoded, lambda: json.decode(encoded or b"null", type=LabSnapshot | None)
        )

    def get_roster(self) -> list[RosterRow]:
        """Return the stored roster, merged from all sources, or an empty list if there is none."""
        return json.decode(self.get_setting("roster rows") or b"[]", type=list[RosterRow])

    def get_students(self) -> list[Student]:
        """Return the students sorted by roll, excluding the removed ones."""
        removals = decisions.read_removals(self.database)
        dependencies = (
            uploads.read_encoded_uploads(self.database),
            self.get_setting("roster rows"),
            removals,
            self.get_snapshot().starter_fingerprint,
        )
        return self.cache.get_or_compute("students", dependencies, self._load_students, *removals)

    def _load_students(self, removed_keys: Set[str], removed_upload_ids: Set[str]) -> list[Student]:
        """Match the uploads to the roster, excluding `removed_keys` and `removed_upload_ids`.

        Also flag the students whose source files are identical.
        """
        uploads_by_id = uploads.read_uploads(self.database)
        active_uploads = [upload for upload_id, upload in uploads_by_id.items() if upload_id not in removed_upload_ids]
        all_students = identify_students(active_uploads, self.get_roster())
        students = [student for student in all_students if not _is_removed(student, removed_keys)]
        return flag_identical_submissions(students, self.get_snapshot().starter_fingerprint)

    def get_student(self, roll: str) -> Student:
        """Return the student with `roll`, ignoring case and outer whitespace. Raises InputError if there is none."""
        students = {student.roll: student for student in self.get_students()}
        if (roll := roll.strip().lower()) not in students:
            similar_rolls = difflib.get_close_matches(roll, students, 3)
            hint = (
                f"Did you mean {' or '.join(similar_rolls)}?"
                if similar_rolls
                else f"The rolls are in {self.results_directory / 'grades.csv'}."
            )
            raise InputError(f"No student has the roll number {roll}. {hint}")
        return students[roll]

    def compute_grades(
        self, students: Sequence[Student] | None = None, unsaved_results: Mapping[str, SubmissionResult] = {}
    ) -> list[StudentGrade]:
        """Return the grades of `students`, or of everyone. `unsaved_results`, by digest, override the stored ones."""
        if students is None:
            students = self.get_students()
        snapshot = self.get_snapshot()
        results_by_digest = self.get_results(students) | dict(unsaved_results)
        look_up_decisions = decisions.load_decision_lookup(self.database)
        fixes_by_digest = fixes.read_fixes(self.database, snapshot.key, results_by_digest)
        grades = []
        for student in students:
            result = results_by_digest.get(student.digest)
            student_decisions = look_up_decisions(student, result.list_behaviour_ids() if result else ())
            inputs = student, result, snapshot.rubric, student_decisions, fixes_by_digest.get(student.digest, ())
            grades.append(self.cache.get_or_compute(("sheet", student.roll), inputs, compute_grade, *inputs))
        return grades

    def get_results(self, students: Sequence[Student]) -> dict[str, SubmissionResult]:
        """Return the results of `students` that are valid for the current snapshot, by tree digest."""
        revision_ids = results.read_revision_ids(
            self.database, self.get_snapshot().key, {student.digest for student in students}
        )
        return {
            digest: self.cache.get_or_compute(
                ("result", digest), revision_id, results.read_result, self.database, digest
            )
            for digest, revision_id in revision_ids.items()
        }

    def get_decisions(self, student: Student) -> Decisions:
        """Return the decisions specific to `student`, without the rulings that match only by failure signature."""
        return decisions.load_decision_lookup(self.database)(student, ())

    def get_teammates(self, student: Student) -> list[Student]:
        """Return `student`, followed by the other members of their team who have the same submission."""
        classmates = self.get_students() if student.team else []
        return [
            student,
            *(
                other
                for other in classmates
                if other != student and other.team == student.team and other.content_hash == student.content_hash
            ),
        ]

    def compute_team_grade(self, members: Sequence[Student]) -> StudentGrade:
        """Return the team's grade, excluding the overrides, extensions and lateness that not all `members` share."""
        first_member = members[0]
        snapshot = self.get_snapshot()
        result = self.get_results([first_member]).get(first_member.digest)
        look_up_decisions = decisions.load_decision_lookup(self.database)
        first_decisions, *other_decisions = (
            look_up_decisions(member, result.list_behaviour_ids() if result else ()) for member in members
        )
        shared_overrides = {
            check_id: override
            for check_id, override in first_decisions.overrides.items()
            if all(other.overrides.get(check_id) == override for other in other_decisions)
        }
        has_same_extension = all(other.extension == first_decisions.extension for other in other_decisions)
        extension = first_decisions.extension if has_same_extension else None
        has_same_lateness = all(member.late_seconds == first_member.late_seconds for member in members)
        team = Student(
            roll=first_member.team,
            upload=first_member.upload,
            late_seconds=first_member.late_seconds
            if has_same_lateness and extension == first_decisions.extension
            else 0,
            has_moodle_penalty=first_member.has_moodle_penalty,
        )
        team_fixes = fixes.read_fixes(self.database, snapshot.key, [first_member.digest]).get(first_member.digest, ())
        team_decisions = replace(first_decisions, overrides=shared_overrides, extension=extension)
        return compute_grade(team, result, snapshot.rubric, team_decisions, team_fixes)

    def compute_student_grade(self, roll: str) -> StudentGrade:
        """Return the grade of the student with `roll`. Raises InputError if there is none."""
        return self.compute_grades([self.get_student(roll)])[0]

    def read_log(self, roll: str | None) -> list[LogEntry]:
        """Return the audit log entries for `roll`, which may be a removed student's, or all entries if it is None."""
        if roll is None:
            return audit_log.read_entries(self.database)
        roll = roll.strip().lower()
        if all(student.roll != roll for student in self.get_students()) and (
            entries := [entry for entry in audit_log.read_entries(self.database) if entry.roll == roll]
        ):
            return entries
        return audit_log.read_student_entries(self.database, self.get_student(roll).keys)

    def get_signature_ids(self) -> dict[tuple[str, str], int]:
        """Return the signature id of each unexplained failure in the class, by (content hash, check id)."""
        content_hashes = {student.digest: student.content_hash for student in self.get_students()}
        return {
            (content_hashes[digest], check_id): verdict.behaviour_id
            for digest, result in self.get_results(self.get_students()).items()
            for check_id, verdict in result.verdicts.items()
            if verdict.behaviour_id is not None
        }

    def get_files(self, grade: StudentGrade) -> StoredFileTree:
        """Return the submitted files of the student of `grade`."""
        return StoredFileTree(self.database, grade.student.digest)

    def get_plot_data(self, grade: StudentGrade) -> PlotData:
        """Return the curves and timings of the student of `grade`."""
        return results.read_plot_data(self.database, self.get_snapshot().key, grade.student.digest)

    def get_revision_ids(self, grades: Sequence[StudentGrade]) -> list[str]:
        """Return an id for each of `grades` that changes whenever its files change or are judged again."""
        digests = [grade.student.digest for grade in grades]
        revision_ids = results.read_revision_ids(self.database, self.get_snapshot().key, digests)
        return [digest + revision_ids.get(digest, "") for digest in digests]


def _is_removed(student: Student, removed_keys: Set[str]) -> bool:
    """Return True if `student` is in `removed_keys`. A new individual upload restores them; a team upload does not."""
    return not removed_keys.isdisjoint(student.keys) and (student.upload is None or bool(student.team))
