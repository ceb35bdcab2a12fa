"""The web UI's review items."""

from grader.scoring.review import build_review_queue
from grader.web.review_items import build_review_items
from tests.support.factories import create_grade


def test_unrunnable_submissions_follow_review_queue_order():
    grades = [
        create_grade("a", status="unreadable", message="The archive is damaged.", pending_points=100),
        create_grade("b", message="SyntaxError", pending_points=100),
    ]
    assert [grade.student.roll for grade in build_review_queue(grades).unrunnable] == ["b", "a"]
    assert [item.id for item in build_review_items(grades)] == ["stuck-b", "stuck-a"]
