"""Source listings of a student's Python files, with each verdict attached to its line."""

from collections import defaultdict
from collections.abc import Sequence
from html import escape
from itertools import pairwise
from typing import NamedTuple

from markupsafe import Markup
from msgspec import Struct

from grader.file_tree import CODE_SUFFIXES, ReadOnlyFileTree
from grader.judging.marks import Where
from grader.labspec.notebook import convert_to_text_cached
from grader.pysource.notebook import is_notebook
from grader.pysource.text import decode_with_fallback
from grader.reports.html.highlight import highlight_lines
from grader.scoring.models import CheckScore

# Limits for one page, which bound the cost of a huge file or an uploaded virtual environment.
MAX_HIGHLIGHTED_BYTES = 50_000  # files past this are plain text
MAX_LISTED_BYTES = 2_000_000  # files past this are only counted
MAX_LISTED_FILES = 30


class ListingRow(NamedTuple):
    """One line or, without highlighting, a run of lines that have no verdict."""

    line_number: int
    html: str
    scores: Sequence[CheckScore]


class Listing(Struct, frozen=True, kw_only=True):
    """The rendered source of one file."""

    name: str
    rows: list[ListingRow]
    is_highlighted: bool
    is_decodable: bool  # Python can decode the file


class SourceView(Struct, frozen=True):
    """The listings of one page, and the lines that its verdicts refer to."""

    listings: list[Listing]
    anchors: dict[Where, str]  # the HTML id of each listed line that has a verdict
    quoted_lines: dict[Where, Markup]  # the HTML of each of those lines
    omitted_file_count: int


def build_source_view(files: ReadOnlyFileTree, scores: Sequence[CheckScore]) -> SourceView:
    """Return listings of the code in `files`, within the page limits. Files that `scores` refer to come first."""
    scores_by_file: dict[str, dict[int, list[CheckScore]]] = defaultdict(lambda: defaultdict(list))
    for score in scores:
        if score.where:
            scores_by_file[score.where.file][score.where.line].append(score)
    paths = [path for path in files if path.lower().endswith(CODE_SUFFIXES)]
    paths.sort(key=lambda path: (path not in scores_by_file, path.count("/"), path))

    listings: list[Listing] = []
    listed_bytes = 0
    highlighted_bytes = 0
    for path in paths[:MAX_LISTED_FILES]:
        content = convert_to_text_cached(files[path]).encode() if is_notebook(path, files[path]) else files[path]
        size = len(content)
        if listed_bytes + size <= MAX_LISTED_BYTES:
            should_highlight = highlighted_bytes + size <= MAX_HIGHLIGHTED_BYTES
            listings.append(_build_listing(path, content, scores_by_file[path], should_highlight))
            listed_bytes += size
            if should_highlight:
                highlighted_bytes += size

    anchors = {
        score.where: f"file-{index}-line-{row.line_number}"
        for index, listing in enumerate(listings, 1)
        for row in listing.rows
        for score in row.scores
        if score.where
    }
    rows = (row for listing in listings for row in listing.rows)
    quoted_lines = {score.where: Markup(row.html.lstrip()) for row in rows for score in row.scores if score.where}
    return SourceView(listings, anchors, quoted_lines, len(paths) - len(listings))


def _build_listing(
    name: str, content: bytes, scores_by_line: dict[int, list[CheckScore]], should_highlight: bool
) -> Listing:
    text, is_decodable = decode_with_fallback(content)
    text = text.removesuffix("\n")
    if should_highlight:
        rows = [
            ListingRow(line_number, html, scores_by_line.get(line_number, ()))
            for line_number, html in enumerate(highlight_lines(text + "\n"), 1)
        ]
    else:
        rows = _build_plain_rows(text, scores_by_line)
    return Listing(name=name, rows=rows, is_highlighted=should_highlight, is_decodable=is_decodable)


def _build_plain_rows(text: str, scores_by_line: dict[int, list[CheckScore]]) -> list[ListingRow]:
    """Split `text` into HTML-escaped rows without highlighting: each line in `scores_by_line` gets its own row."""
    lines = escape(text).split("\n")  # not splitlines: to Python, a form feed or U+2028 ends no line
    annotated_lines = [line_number for line_number in scores_by_line if 1 <= line_number <= len(lines)]
    starts = sorted({1, len(lines) + 1, *annotated_lines, *(line_number + 1 for line_number in annotated_lines)})
    return [
        ListingRow(start, "\n".join(lines[start - 1 : end - 1]), scores_by_line.get(start, ()))
        for start, end in pairwise(starts)
    ]
