"""The read-only pages of the web UI."""

import statistics
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

from flask import Blueprint, Response, request, url_for

from grader.actions import results_directory
from grader.actions.decisions import get_clearable_holds
from grader.actions.manual_grading import get_manual_check
from grader.actions.rerun import list_editable_paths
from grader.actions.transaction import build_subject_key
from grader.errors import InputError
from grader.file_tree import CODE_SUFFIXES
from grader.gradebook import audit_log, comments
from grader.gradebook.gradebook import Gradebook
from grader.labspec.templating import decode_source
from grader.reports import formatting
from grader.reports.html import listing, pages
from grader.reports.html.overview import build_overview
from grader.reports.html.previews import build_previews
from grader.scoring.models import CheckScore, StudentGrade
from grader.scoring.review import group_by_flag
from grader.web import conflicts, files
from grader.web.active_decisions import list_active_decisions
from grader.web.review_items import ReviewItem, Shard, build_review_items
from grader.web.state import HANDLED_ERRORS, get_app_state

blueprint = Blueprint("screens", __name__)
TEMPLATES = Path(__file__).with_name("templates")
CONTENT_POLICY = {"form-action": "'self'", "connect-src": "'self'", "img-src": "'self' data:", "frame-src": "'self'"}
SIDEBAR_ITEM_COUNT = 12
SIDEBAR_DECISION_COUNT = 6
DECISIONS_PAGE_SIZE = 200


def get_current_shard() -> Shard:
    """Return the shard that the query's `part`, or else `number` and `of`, select; `1of1` if absent or invalid."""
    return Shard.parse(request.args.get("part") or f"{request.args.get('number')}of{request.args.get('of')}")


def build_url(name: str, **query: object) -> str:
    """Return the URL of the view or endpoint `name`, with the non-empty values of `query` and the current shard."""
    path = url_for(name if "." in name else f"screens.{name}")
    query = {key: value for key, value in query.items() if value}
    shard = get_current_shard()
    if shard.shard_count > 1:
        query["part"] = str(shard)
    return f"{path}?{urlencode(query, doseq=True)}" if query else path


def _build_canonical_query(context: dict[str, Any]) -> dict[str, Any]:
    """Return the query that identifies the rendered page, even if it was requested as the next item or student."""
    query: dict[str, Any] = {key: request.args[key] for key in ("check", "start") if key in request.args}
    item = context.get("item")
    grade = context.get("sheet")
    return query | {"card": item and item.id, "roll": grade and grade.student.roll, "file": context.get("path")}


@dataclass(frozen=True)
class PageContext:
    """The grades and review items as of one request."""

    gradebook: Gradebook
    last_log_id: int
    grades: list[StudentGrade]
    review_items: list[ReviewItem]

    def get_grade(self, roll: str) -> StudentGrade:
        """Return the grade of the student `roll`. Raises InputError if there is no such student."""
        grade = next((grade for grade in self.grades if grade.student.roll == roll), None)
        return grade or self.gradebook.compute_student_grade(roll)

    def render(self, template: str, scripts: Sequence[str] = (), **context: Any) -> str:
        """Render `template` with `context` and the variables that all pages share."""
        snapshot = self.gradebook.get_snapshot()
        form_result = get_app_state().form_results.get(request.args.get("said", ""))
        # The hold for an unscored manual check starts with the id of that check.
        manual_hold_prefixes = tuple(f"`{check}`" for check in snapshot.rubric.manual_checks)
        totals = [grade.total for grade in self.grades if grade.total is not None]
        return pages.render_template(
            template,
            template_directory=TEMPLATES,
            styles=["desk.css"],
            scripts=[*scripts, "desk.js"],
            extra_csp=CONTENT_POLICY,
            title=snapshot.title,
            rubric=snapshot.rubric,
            username=get_app_state().action_context.username,
            endpoint=request.endpoint,
            build_url=build_url,
            build_file_url=files.build_file_url,
            build_subject_key=build_subject_key,
            conflicts=conflicts,
            shard=get_current_shard(),
            last_log_id=self.last_log_id,
            current_url=build_url(request.endpoint or "", **_build_canonical_query(context)),
            form_result=form_result,
            form_values=form_result.form_values if form_result else {},
            pending_item_count=len(get_current_shard().select_items(self.review_items)),
            unscored_count=sum(
                reason.startswith(manual_hold_prefixes) for grade in self.grades for reason in grade.holds
            ),
            median=statistics.median(totals) if totals else None,
            **context,
        )


@contextmanager
def _open_page_context() -> Iterator[PageContext]:
    """Open the gradebook, compute all grades and review items, and yield them as the context of the current request."""
    with get_app_state().open_gradebook() as gradebook:
        last_log_id = audit_log.get_last_entry_id(
            gradebook.database
        )  # read first, so a concurrent decision counts as unseen
        grades = gradebook.compute_grades()
        yield PageContext(
            gradebook, last_log_id, grades, gradebook.cache.get_or_compute("cards", grades, build_review_items, grades)
        )


@blueprint.get("/", endpoint="home")
def show_overview() -> str:
    """Render the class overview."""
    with _open_page_context() as page:
        url_template = build_url("student", roll="-").replace("roll=-", "roll={}")
        links = {
            grade.student.roll: url_template.replace("{}", quote(grade.student.roll, safe="")) for grade in page.grades
        }
        return page.render("class.html", ["table.js"], overview=build_overview(page.grades), links=links)


@blueprint.get("/review", endpoint="review")
def show_review_item() -> str:
    """Render the first requested review item that still exists, or else the first item of the current shard."""
    with _open_page_context() as page:
        shard_items = get_current_shard().select_items(page.review_items)
        requested_ids = request.args.getlist("card")
        requested_items = (item for item_id in requested_ids for item in page.review_items if item.id == item_id)
        item = next(requested_items, shard_items[0] if shard_items else None)
        index = shard_items.index(item) if item in shard_items else -1
        context: dict[str, Any] = {
            "item": item,
            "nearby_items": shard_items[max(index - SIDEBAR_ITEM_COUNT // 2, 0) :][:SIDEBAR_ITEM_COUNT],
            "position": index + 1,
            "next_item_ids": [next_item.id for next_item in shard_items[index + 1 :][:3]],
            "previous_item_id": shard_items[index - 1].id if index > 0 else None,
            "other_shards_item_count": len(page.review_items) - len(shard_items),
            "active_decisions": list_active_decisions(page.gradebook, page.grades)[:SIDEBAR_DECISION_COUNT],
            "flags": [] if item else group_by_flag(page.grades, "plain_flags"),
            "publish_command": formatting.format_command("publish", page.gradebook.results_directory.resolve()),
        }
        return page.render("review.html", **context, **(_build_item_context(page, item) if item else {}))


def _build_item_context(page: PageContext, item: ReviewItem) -> dict[str, Any]:
    """Return the template variables for the student of `item` whom the request selects, by default the first."""
    roll = request.args.get("roll", "")
    grade = page.get_grade(roll if roll in item.rolls else item.rolls[0])
    scores = [score for score in grade.check_scores if score.id in item.checks and score.status != "skipped"]
    if not item.checks:
        max_count = 1 if grade.message else 4
        scores = [score for score in grade.check_scores if score.status not in ("passed", "unmarked")][:max_count]
    fixes = [fix for fix in grade.fixes if fix.group == item.id or (item.group and set(fix.checks) & set(item.checks))]
    open_fixes = {fix_item.id: fix_item for fix_item in page.review_items if fix_item.fix}
    return {
        "sheet": grade,
        "marks": scores,
        "source": listing.build_source_view(page.gradebook.get_files(grade), scores),
        "function": _find_failing_function(page.gradebook, scores),
        "fix": next(((fix, open_fixes[fix.group]) for fix in fixes if fix.group in open_fixes), None),
        "penalty": get_app_state().default_penalty,
    }


def _find_failing_function(gradebook: Gradebook, scores: Sequence[CheckScore]) -> str:
    """Return the `function` of the first check, in rubric order, that has one and is not passed in `scores`, or ""."""
    failed_check_ids = {score.id for score in scores if score.status != "passed"}
    for check in gradebook.get_snapshot().rubric.checks:
        if check.id in failed_check_ids and check.function:
            return check.function
    return ""


@blueprint.get("/student", endpoint="student")
def show_student() -> str:
    """Render one student's results and decision forms."""
    with _open_page_context() as page:
        grade = page.get_grade(request.args.get("roll", ""))
        gradebook = page.gradebook
        roll = grade.student.roll
        student_items = [item for item in page.review_items if roll in item.rolls]
        return page.render(
            "one.html",
            home=build_url("home"),
            queue=build_url("review", card=student_items[0].id, roll=roll) if student_items else build_url("review"),
            clearable_holds=get_clearable_holds(grade),
            active_decisions=[
                decision
                for decision in list_active_decisions(gradebook, [grade], include_manual=True)
                if decision.roll or decision.undo.action == "accept"
            ],
            log_entries=audit_log.read_student_entries(gradebook.database, grade.student.keys),
            paths=(paths := list(gradebook.get_files(grade))),
            has_code=not paths or any(path.endswith(CODE_SUFFIXES) for path in paths),
            **pages.build_feedback_context(grade, gradebook),
        )


@blueprint.get("/edit", endpoint="edit")
def show_editor() -> str:
    """Render the editor for a copy of a student's file, with the result of the last regrade preview.

    Also starts the grading session in the background. Raises InputError if the student has no editable file.
    """
    with _open_page_context() as page:
        grade = page.get_grade(request.args.get("roll", ""))
        tree = page.gradebook.get_files(grade)
        if not (paths := list_editable_paths(get_app_state().session_cache.get_lab(page.gradebook).layout, tree)):
            raise InputError(f"{grade.student.roll} has no code to edit.")
        candidate_paths = [request.args.get("file"), *(score.where.file for score in grade.check_scores if score.where)]
        path = next((candidate for candidate in candidate_paths if candidate in paths), None) or paths[0]
        form_result = get_app_state().form_results.get(request.args.get("said", ""))
        preview_grade, preview_files = form_result.preview if form_result and form_result.preview else (grade, tree)
        html = page.render(
            "edit.html",
            sheet=grade,
            paths=paths,
            path=path,
            text=decode_source(path, tree.get(path, b"")),
            preview_grade=preview_grade,
            function=_find_failing_function(page.gradebook, grade.check_scores),
            changes=audit_log.diff_points(
                audit_log.get_points_by_check(grade), audit_log.get_points_by_check(preview_grade)
            ),
            source=listing.build_source_view(preview_files, preview_grade.check_scores),
        )
    get_app_state().start_preloading()  # after rendering, so that it does not delay the page
    return html


@blueprint.get("/marking", endpoint="marking")
def show_manual_checks() -> str:
    """Render the list of manual checks, with the grading progress of each."""
    with _open_page_context() as page:
        progress_by_check = {
            check: _compute_progress(page.grades, check) for check in page.gradebook.get_snapshot().rubric.manual_checks
        }
        return page.render("items.html", progress_by_check=progress_by_check)


@blueprint.get("/mark", endpoint="mark")
def show_manual_check() -> str:
    """Render a manual check for the requested student, or else for the next student without a score."""
    with _open_page_context() as page:
        gradebook = page.gradebook
        check = get_manual_check(gradebook, request.args.get("check", ""))
        progress = _compute_progress(page.grades, check.id)
        rolls = list(progress)
        # Start after the student who was just scored, and wrap around.
        start = rolls.index(request.args["after"]) + 1 if request.args.get("after") in progress else 0
        unscored_rolls = [roll for roll in rolls[start:] + rolls[:start] if not progress[roll]]
        context: dict[str, Any] = {"check": check, "progress": progress, "sheet": None}
        if roll := request.args.get("roll") or next(iter(unscored_rolls), None):
            grade = page.get_grade(roll)
            index = rolls.index(roll) if roll in progress else -1
            context |= {
                "sheet": grade,
                "override": gradebook.get_decisions(grade.student).overrides.get(check.id),
                "previews": build_previews(gradebook.get_files(grade), check.show),
                "paths": list(gradebook.get_files(grade)),
                "previous_roll": rolls[index - 1] if index > 0 else None,
                "next_roll": next(iter(rolls[index + 1 :]), None),
            }
        check_comments = [
            comment for comment in comments.list_comments(gradebook.database) if comment.check == check.id
        ]
        return page.render(
            "mark.html",
            comments=check_comments,
            usage_counts=comments.count_comment_uses(gradebook.database),
            **context,
        )


def _compute_progress(grades: Sequence[StudentGrade], check: str) -> dict[str, bool]:
    """Return whether `check` has a score, by roll, for the students of the current shard to whom it applies."""
    shard = get_current_shard()
    is_scored_by_roll = {}
    for index, grade in enumerate(grades):
        score = next((score for score in reversed(grade.check_scores) if score.id == check), None)
        if shard.includes(index) and score and score.status != "skipped":
            is_held = any(reason.startswith(f"`{check}`") for reason in grade.holds)
            is_scored_by_roll[grade.student.roll] = bool(score.decision) and not is_held
    return is_scored_by_roll


@blueprint.get("/decisions", endpoint="decisions")
def show_decisions() -> str:
    """Render one page of the active decisions, except scores of manual checks, from the query's offset `start`."""
    with _open_page_context() as page:
        active_decisions = list_active_decisions(page.gradebook, page.grades)
        start = max(request.args.get("start", 0, int), 0)
        next_start = start + DECISIONS_PAGE_SIZE if active_decisions[start + DECISIONS_PAGE_SIZE :] else None
        refresh_commands = [
            formatting.format_command(directory.name, directory.resolve().parent)
            for directory in results_directory.list_stale_directories(page.gradebook)
        ]
        publish_command = next((command for command in refresh_commands if command.startswith("grader publish")), None)
        return page.render(
            "decisions.html",
            active_decisions=active_decisions[start:][:DECISIONS_PAGE_SIZE],
            count=len(active_decisions),
            next_start=next_start,
            publish_command=publish_command,
        )


@blueprint.get("/alive", endpoint="alive")
def check_health() -> Response:
    """Respond to the health check that a page makes before it submits a form."""
    return Response(status=204)


def _render_error(error: Exception) -> tuple[str, int]:
    """Render `error`, with status 404 for an InputError and 500 otherwise."""
    page = pages.render_template(
        "trouble.html",
        template_directory=TEMPLATES,
        styles=["desk.css"],
        extra_csp=CONTENT_POLICY,
        text=str(error),
        home=build_url("home"),
    )
    return page, 404 if isinstance(error, InputError) else 500


for error_type in HANDLED_ERRORS:
    blueprint.register_error_handler(error_type, _render_error)
