"""Builds the feedback comment, and distinguishes generated feedback from manually written feedback."""

import html
import re
from hashlib import sha256

from grader.models import SyncRecord
from grader.reports.formatting import format_points
from grader.scoring.models import StudentGrade
from grader.scoring.score import format_duration

FEEDBACK_FILENAME = "feedback.html"
MAX_LISTED_DEDUCTIONS = 5
UNREADABLE_UPLOAD = "Your upload could not be read, so it has no mark yet."
SEE_FEEDBACK_FILE = "The feedback file has the details."
ASK_A_TA = "A TA can give you the details."
MOODLE_PENALTY = "Moodle applies its own late penalty to this total."
# Moodle's text format codes.
FORMAT_AUTO = 0
FORMAT_HTML = 1
FORMAT_MARKDOWN = 4
# These patterns recognise comments that are already stored in Moodle, so they do not use the constants above. When a
# sentence is reworded, add an alternative and keep the existing one.
_FIRST_SENTENCE = (
    r"(?P<total>[0-9.e+]+) out of (?P<most>[0-9.e+]+)\. |Your upload could not be read, so it has no mark yet\."
)
_LAST_SENTENCE = r"The feedback file has the details.|A TA can give you the details."
_GENERATED_COMMENT = re.compile(rf"(?:<p>)?(?:{_FIRST_SENTENCE})(?P<inner>.*?)(?:{_LAST_SENTENCE})(?:</p>)?", re.DOTALL)
_GENERATED_SENTENCE = re.compile(
    r"Late by (?:[0-9]+ [a-z]+ ?)+(?:, which cost [0-9.]+ marks)?\.|A TA set this total\."
    r"|Moodle applies its own late penalty to this total\."
    r"|Marks lost in (?:[\w.]+ \([0-9./]+\)(?:, )?)+(?: and [0-9]+ more)?\.|(?:[\w.]+: (?:Marked by a|A)|A) TA[ .].*"
)


def is_publishable(grade: StudentGrade) -> bool:
    """Return True if `grade`, in its published form, has a total or a comment to send to Moodle."""
    return grade.total is not None or (grade.status == "unreadable" and not grade.holds)


def build_comment(grade: StudentGrade) -> str:
    """Return the HTML comment for `grade`. It contains only information that the student may read.

    If `grade.total` is None, the comment says that the upload was unreadable, so test `is_publishable` first.
    """
    if grade.total is None:
        return _format_paragraph(UNREADABLE_UPLOAD, grade.message, ASK_A_TA)
    sentences = [f"{format_points(grade.total)} out of {grade.max_points:g}."]
    if grade.student.late_seconds:
        late_penalty = sum(score.points for score in grade.check_scores) - (grade.computed_total or 0)
        penalty_clause = (
            f", which cost {format_points(late_penalty)} marks"
            if late_penalty > 0.005 and grade.computed_total == grade.total
            else ""
        )
        sentences.append(f"Late by {format_duration(grade.student.late_seconds)}{penalty_clause}.")
        if grade.student.has_moodle_penalty:
            sentences.append(MOODLE_PENALTY)
    if grade.total != grade.computed_total:
        sentences.append("A TA set this total.")
    if deductions := [
        score for score in grade.check_scores if score.points < score.max_points and score.status != "unmarked"
    ]:
        deduction_list = ", ".join(
            f"{score.id} ({format_points(score.points)}/{score.max_points:g})"
            for score in deductions[:MAX_LISTED_DEDUCTIONS]
        )
        overflow_clause = (
            f" and {len(deductions) - MAX_LISTED_DEDUCTIONS} more" if len(deductions) > MAX_LISTED_DEDUCTIONS else ""
        )
        sentences.append(f"Marks lost in {deduction_list}{overflow_clause}.")
    remarks = (remark if remark.endswith((".", "!", "?")) else f"{remark}." for remark in grade.individual_notes)
    return _format_paragraph(*sentences, *remarks, SEE_FEEDBACK_FILE if grade.has_page else ASK_A_TA)


def extract_manual_text(text: str) -> str:
    """Return the comment `text` without its generated sentences. The result is prepended to the new comment."""

    def extract_insertion(match: re.Match[str]) -> str:
        insertion = _GENERATED_SENTENCE.sub("", match["inner"]).strip() if match["total"] else ""
        if insertion and match[0].startswith("<p>"):
            return f"<p>{insertion}</p>"
        return insertion

    return _GENERATED_COMMENT.sub(extract_insertion, text).strip()


def infer_format(text: str) -> int:
    """Return the format code that preserves the rendering of the manual part of `text`. Moodle does not report it."""
    source = extract_manual_text(text)
    if not source or re.search(r"</\w+>|<(?:br|img)\b", source):
        return FORMAT_HTML
    return FORMAT_MARKDOWN if re.search(r"\]\(|\*\*|`", source) else FORMAT_AUTO


def contains_comment(text: str, expected: str) -> bool:
    """Return True if `text` contains `expected`, ignoring markup and whitespace, which Moodle's filters alter."""
    actual_text = _normalize_text(text)
    return _normalize_text(expected) in actual_text


def _normalize_text(markup: str) -> str:
    """Return `markup` without tags or any whitespace, and with HTML entities decoded."""
    return "".join(html.unescape(re.sub(r"<[^>]*>", "", markup)).split())


def is_generated_grade(grade: float, text: str, maximum: float, sync_record: SyncRecord) -> bool:
    """Return True if `grade` is in `sync_record` and agrees with the generated comment in `text`, if there is one.

    The comment detects a manual change back to a grade that was sent earlier. `maximum` is Moodle's maximum grade.
    """
    match = _GENERATED_COMMENT.search(text)
    try:
        comment_grade = float(match["total"]) / float(match["most"]) * maximum if match and match["total"] else grade
    except (ValueError, ZeroDivisionError):
        return False
    return is_close_grade(grade, comment_grade) and any(
        is_close_grade(grade, sent_grade) for sent_grade in sync_record.grades
    )


def is_close_grade(first: float, second: float) -> bool:
    """Return True if `first` and `second` are equal to the two decimal places that a worksheet shows."""
    return abs(first - second) <= 0.00501


def append_checksum(page: str) -> bytes:
    """Return `page` encoded, with a trailing HTML comment that contains its SHA-256 hash."""
    return page.encode() + _build_checksum_trailer(page.encode())


def is_generated_page(content: bytes) -> bool:
    """Return True if `content` ends with a valid checksum from `append_checksum`."""
    body = content[: -len(_build_checksum_trailer(b""))]
    return content == body + _build_checksum_trailer(body)


def _build_checksum_trailer(body: bytes) -> bytes:
    return f"\n<!-- {sha256(body).hexdigest()} -->\n".encode()


def _format_paragraph(*sentences: str) -> str:
    """Join `sentences` into one HTML-escaped `<p>` element, with whitespace collapsed."""
    return f"<p>{html.escape(' '.join(' '.join(sentences).split()), quote=False)}</p>"
