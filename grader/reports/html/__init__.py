"""The HTML class report for TAs, and each student's feedback page."""

from grader.reports.html.pages import PageDataSource, render_feedback_page
from grader.reports.html.report import write_pages, write_report

__all__ = ["PageDataSource", "render_feedback_page", "write_pages", "write_report"]
