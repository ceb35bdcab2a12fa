"""File output: the class report, Moodle's import files, and exported submissions."""

import zipfile
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from grader.actions import results_directory
from grader.actions.results_directory import PUBLISH_DIRECTORY
from grader.filesystem import open_atomic, replace_file, require_no_edits, write_tree
from grader.gradebook import sync_records
from grader.gradebook.database import transaction
from grader.gradebook.gradebook import Gradebook
from grader.moodle import comment, export_files
from grader.reports.formatting import encode_file_name, format_points
from grader.roster.moodle_worksheet import Worksheet
from grader.scoring.models import StudentGrade

ALL_STUDENTS = "all"
NO_TEAM_PAGE_WARNING = (
    "They get no page: Moodle gives one to a whole group, and they are in none, or a member is left out"
)


@dataclass(frozen=True)
class PublishResult:
    """The result of writing Moodle's import files."""

    paths: Sequence[Path]
    grades: Sequence[StudentGrade]  # of all students, including the excluded ones
    published_grades: Sequence[StudentGrade]
    warnings: Mapping[str, Sequence[StudentGrade]]  # from each warning for the TA to the affected grades
    worksheet: Worksheet | None
    moodle_maximum: float | None  # the Moodle assignment's maximum grade, if a roster specifies it


def rebuild_report(directory: Path) -> Path:
    """Rewrite the tables and the report in `directory`, and return the path of the report's index page."""
    with results_directory.open_for_writing(directory) as gradebook:
        return results_directory.write_files(gradebook)


def publish_files(directory: Path, with_fixes: bool = False, overwrite_rolls: Collection[str] = ()) -> PublishResult:
    """Write Moodle's import files, the tables and the report in `directory`, and update the sync records.

    `with_fixes` includes fixes in the feedback. Grades set manually in Moodle are replaced only for `overwrite_rolls`.
    """
    with results_directory.open_for_writing(directory) as gradebook:
        version = results_directory.get_data_version(gradebook)
        grades = results_directory.write_tables(gradebook)
        worksheet = export_files.parse_worksheet(gradebook.get_setting("roster"))
        should_overwrite = build_overwrite_filter(gradebook, overwrite_rolls)
        moodle_maximum = next((row.maximum for row in gradebook.get_roster() if row.maximum), None)
        prepare_grade = partial(build_published_grade, with_fixes=with_fixes, moodle_maximum=moodle_maximum)
        read_sync_record = sync_records.load_sync_record_lookup(gradebook.database)
        late_policy = gradebook.get_snapshot().rubric.late
        warnings: dict[str, list[StudentGrade]] = defaultdict(list)
        published_grades = []
        for grade in filter(comment.is_publishable, map(prepare_grade, grades)):
            problem = worksheet and export_files.find_import_problem(
                worksheet, grade, read_sync_record(grade.student), should_overwrite(grade)
            )
            if problem:
                warnings[problem].append(grade)
            if problem not in (export_files.GRADE_LOCKED, export_files.GRADED_MANUALLY):
                published_grades.append(grade)
                for risk in export_files.list_import_risks(worksheet, grade, late_policy):
                    warnings[risk].append(grade)
        if moodle_maximum:
            _record_published_grades(gradebook, published_grades, moodle_maximum)

        team_grades = _build_team_grades(gradebook, published_grades, prepare_grade)
        published_grades = [_adjust_for_team(grade, team_grades.get(grade.student.team)) for grade in published_grades]
        pages = {
            export_files.get_feedback_entry_name(grade.student): team_grades.get(grade.student.team, grade)
            for grade in published_grades
            if grade.has_page
        }
        warnings[NO_TEAM_PAGE_WARNING] = [
            grade for grade in published_grades if grade.total is not None and not grade.has_page
        ]
        paths = _write_import_files(gradebook, worksheet, published_grades, pages, moodle_maximum)
        results_directory.update_stale_notice(gradebook, PUBLISH_DIRECTORY, grades, version)
        results_directory.write_report(gradebook, grades, version)
        return PublishResult(paths, grades, published_grades, warnings, worksheet, moodle_maximum)


def export_submissions(directory: Path, rolls: Sequence[str], output_directory: Path) -> list[StudentGrade]:
    """Write the files of `rolls` (everyone if empty) to subdirectories of `output_directory`, and return their grades.

    Raise InputError before writing anything if an existing file differs, since a TA may have edited it.
    """
    with results_directory.open_for_reading(directory) as gradebook:
        grades = gradebook.compute_grades([gradebook.get_student(roll) for roll in rolls] if rolls else None)
        for grade in grades:
            require_no_edits(output_directory / encode_file_name(grade.student.roll), gradebook.get_files(grade))
        for grade in grades:
            write_tree(output_directory / encode_file_name(grade.student.roll), gradebook.get_files(grade))
        return grades


def build_overwrite_filter(gradebook: Gradebook, overwrite_rolls: Collection[str]) -> Callable[[StudentGrade], bool]:
    """Return a predicate that is true for the students in `overwrite_rolls`, or for everyone if it contains "all".

    Raise InputError if a roll is not in `gradebook`.
    """
    rolls = {gradebook.get_student(roll).roll for roll in overwrite_rolls if roll != ALL_STUDENTS}
    return lambda grade: ALL_STUDENTS in overwrite_rolls or grade.student.roll in rolls


def build_published_grade(grade: StudentGrade, with_fixes: bool, moodle_maximum: float | None) -> StudentGrade:
    """Return the student-facing form of `grade`: no total or page if held, else notes on Moodle's penalty and scale.

    The total is not rescaled. Fixes may quote the solution, so they are included only if `with_fixes`.
    """
    edits = {}
    if with_fixes:
        edits = {check_id: fix.changed_lines for fix in reversed(grade.fixes) for check_id in fix.checks}
    scores = tuple(replace(score, edit=score.edit or edits.get(score.id, "")) for score in grade.check_scores)
    notes = grade.notes
    total = None if grade.holds else grade.total
    if total is not None and grade.student.late_seconds and grade.student.has_moodle_penalty:
        notes += (comment.MOODLE_PENALTY,)
    if total is not None and moodle_maximum and moodle_maximum != grade.max_points:
        scaled_total = format_points(grade.scale_total(moodle_maximum))
        notes += (f"Moodle uses another scale: there this is {scaled_total} out of {moodle_maximum:g}.",)
    return replace(grade, check_scores=scores, notes=notes, total=total, has_page=total is not None)


def _record_published_grades(gradebook: Gradebook, grades: Sequence[StudentGrade], moodle_maximum: float) -> None:
    """Add the scaled totals of `grades` to the sync records.

    Call this before writing the files, which may be uploaded even if this process is killed.
    """
    with transaction(gradebook.database):
        read_sync_record = sync_records.load_sync_record_lookup(gradebook.database)
        for grade in grades:
            record = read_sync_record(grade.student)
            if grade.total is None:
                continue
            scaled_total = round(grade.scale_total(moodle_maximum), 5)
            if scaled_total not in record.grades:
                updated_record = replace(record, grades=(*record.grades, scaled_total))
                sync_records.store_sync_record(gradebook.database, grade.student, updated_record)


def _build_team_grades(
    gradebook: Gradebook,
    published_grades: Sequence[StudentGrade],
    prepare_grade: Callable[[StudentGrade], StudentGrade],
) -> dict[str, StudentGrade]:
    """Return, by team name, the grades of the teams whose feedback page can be published.

    Every member receives the page, so all must have a total in `published_grades` for the same submission.
    """
    graded_rolls = {grade.student.roll for grade in published_grades if grade.total is not None}
    members_by_team = defaultdict(list)
    for student in gradebook.get_students():
        if student.team:
            members_by_team[student.team].append(student)
    return {
        team_name: prepare_grade(replace(gradebook.compute_team_grade(members), holds=(), hold_reasons=()))
        for team_name, members in members_by_team.items()
        if all(
            member.roll in graded_rolls
            and member.content_hash == members[0].content_hash
            and export_files.get_feedback_recipient_id(member)
            for member in members
        )
    }


def _adjust_for_team(grade: StudentGrade, team_grade: StudentGrade | None) -> StudentGrade:
    """Return `grade` with the individual decisions and notes that `team_grade` omits, for the member's comment.

    A team member without a `team_grade` gets no feedback page.
    """
    if team_grade is None:
        return replace(grade, has_page=False) if grade.student.team else grade
    individual_decisions = [
        f"{score.id}: {score.decision}"
        for score, team_score in zip(grade.check_scores, team_grade.check_scores, strict=True)
        if score.decision != team_score.decision
    ]
    notes = [note for note in grade.notes if note not in team_grade.notes and note.startswith("A TA ")]
    return replace(grade, individual_notes=(*individual_decisions, *notes))


def _write_import_files(
    gradebook: Gradebook,
    worksheet: Worksheet | None,
    grades: Sequence[StudentGrade],
    pages: Mapping[str, StudentGrade],
    moodle_maximum: float | None,
) -> list[Path]:
    """Write the filled `worksheet` if any, the zip of `pages` and the gradebook CSV. Return their paths.

    If `worksheet` is None, delete any existing worksheet.csv.
    """
    from grader.reports import html

    worksheet_content = export_files.fill_worksheet(worksheet, grades) if worksheet else None
    title = gradebook.get_snapshot().title
    output_directory = gradebook.results_directory / PUBLISH_DIRECTORY
    output_directory.mkdir(exist_ok=True)
    worksheet_path = output_directory / "worksheet.csv"
    feedback_path = output_directory / "feedback.zip"
    gradebook_path = output_directory / "gradebook.csv"
    with (
        open_atomic(feedback_path) as file,
        zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=3) as archive,
    ):
        for entry_name, grade in pages.items():
            archive.writestr(entry_name, comment.append_checksum(html.render_feedback_page(title, grade, gradebook)))
    replace_file(gradebook_path, export_files.build_gradebook_csv(grades, moodle_maximum))
    if worksheet_content is None:
        worksheet_path.unlink(missing_ok=True)
        return [feedback_path, gradebook_path]
    replace_file(worksheet_path, worksheet_content)
    return [worksheet_path, feedback_path, gradebook_path]
