"""Update the class report, rendering only the pages whose inputs have changed."""

import re
from collections.abc import Sequence
from functools import cache
from hashlib import sha256
from pathlib import Path

from msgspec import msgpack

from grader.reports.html.page_cache import PageCache, open_page_cache
from grader.reports.html.pages import TEMPLATE_DIRECTORY, PageDataSource, render_index_page, render_student_page
from grader.scoring.models import ReviewQueue, StudentGrade

INDEX_FILE_NAME = "index.html"
STUDENTS_DIRECTORY = "students"


def write_report(
    report_directory: Path, title: str, grades: Sequence[StudentGrade], review: ReviewQueue, details: PageDataSource
) -> None:
    """Write `index.html` and a page for each of `grades` to `report_directory`, and delete other students' pages.

    Holds the directory's lock, and skips pages that are up to date.
    """
    results_directory = report_directory.resolve().parent
    links = {grade.student.roll: _get_page_path(grade.student.roll) for grade in grades}
    with open_page_cache(report_directory, STUDENTS_DIRECTORY) as page_cache:
        versions = _write_pages(page_cache, title, grades, details)
        version = _compute_hash(_hash_renderer_sources(), title, versions, review, str(results_directory))
        if not page_cache.is_current(INDEX_FILE_NAME, version):
            page_cache.write(
                INDEX_FILE_NAME, version, render_index_page(title, grades, review, links, results_directory)
            )
        page_cache.prune(STUDENTS_DIRECTORY, keep=links.values())


def write_pages(report_directory: Path, title: str, grades: Sequence[StudentGrade], details: PageDataSource) -> None:
    """Write the out-of-date student pages for `grades` under the directory's lock, leaving the index unchanged."""
    with open_page_cache(report_directory, STUDENTS_DIRECTORY) as page_cache:
        _write_pages(page_cache, title, grades, details)


def _write_pages(
    page_cache: PageCache, title: str, grades: Sequence[StudentGrade], details: PageDataSource
) -> list[str]:
    """Write the student pages that are out of date, and return the version of each of `grades`."""
    revision_ids = details.get_revision_ids(grades)
    versions = [
        _compute_hash(_hash_renderer_sources(), title, grade, revision_id)
        for grade, revision_id in zip(grades, revision_ids, strict=True)
    ]
    for grade, version in zip(grades, versions, strict=True):
        if not page_cache.is_current(link := _get_page_path(grade.student.roll), version):
            page_cache.write(link, version, render_student_page(title, grade, details))
    return versions


@cache
def _hash_renderer_sources() -> str:
    """Return a hash of the templates and the report code, so that a change to either invalidates every page."""
    sources = sorted([*TEMPLATE_DIRECTORY.iterdir(), *TEMPLATE_DIRECTORY.parents[1].rglob("*.py")])
    return _compute_hash([path.read_bytes() for path in sources])


@cache
def _get_page_path(roll: str) -> str:
    """Return the relative path of the page for `roll`.

    The hash separates rolls that a file system treats as equal, and avoids reserved names such as `con` and `nul`.
    """
    slug = re.sub(r"[^a-z0-9]+", "-", roll.lower()).strip("-")[:40] or "student"
    return f"{STUDENTS_DIRECTORY}/{slug}-{_compute_hash(roll)[:16]}.html"


def _compute_hash(*inputs: object) -> str:
    try:
        return sha256(msgpack.encode(inputs)).hexdigest()
    except UnicodeEncodeError:  # a name that was not UTF-8
        return sha256(ascii(inputs).encode()).hexdigest()
