"""Form handlers. Each calls one action, then redirects to a page that displays the result."""

import math
from collections.abc import Callable
from dataclasses import replace
from urllib.parse import urlsplit

from flask import Blueprint, redirect, request
from msgspec import DecodeError, json
from werkzeug.wrappers import Response

from grader.actions import decisions, manual_grading, rerun
from grader.actions.transaction import ActionContext, ActionResult, PreviousOverride
from grader.errors import InputError
from grader.gradebook import audit_log
from grader.labspec.config import TOTAL_ID
from grader.web import conflicts
from grader.web.state import HANDLED_ERRORS, FormResult, UndoForm, get_app_state
from grader.web.views import build_url

FormHandler = Callable[[ActionContext], FormResult]

blueprint = Blueprint("forms", __name__)
UNDO_REASON = "Undone in the browser."
# Default reasons for decisions that are made with a keyboard shortcut. Students read them.
RULING_REASONS: dict[float | None, str] = {
    1: "This is a right answer too.",
    0: "A TA looked at it, and the check's verdict stands.",
}
PARTIAL_CREDIT_REASON = "This is partly right."
ACCEPTED_FIX_REASON = "It is a small slip."
CLEARED_HOLD_REASON = "A TA looked at it."


def register_form(action: str) -> Callable[[FormHandler], FormHandler]:
    """Return a decorator that serves its handler at `POST /<action>`."""

    def register(handler: FormHandler) -> FormHandler:
        blueprint.add_url_rule(f"/{action}", action, lambda: _process_form(handler), methods=["POST"])
        return handler

    return register


def _process_form(handler: FormHandler) -> Response:
    """Run `handler` under the decision lock, store its result or error, and redirect; a duplicate only redirects.

    A stored decision schedules the report and redirects to the field `then`, if set. Otherwise the target is `back`.
    """
    state = get_app_state()
    form_values = request.form.to_dict(flat=False)
    context = replace(
        state.action_context, precondition=lambda gradebook: conflicts.require_unchanged(gradebook, request.form)
    )
    form_key = request.path, form_values
    with state.decision_lock:
        if state.last_form and not request.files and state.last_form[:2] == (form_key, _read_last_log_id()):
            return redirect(state.last_form[2], 303)  # a duplicate request from a double click
        try:
            result = replace(handler(context), last_log_id=_read_last_log_id(), origin_url=_get_field("back"))
        except HANDLED_ERRORS as error:
            result = FormResult(str(error), is_error=True, form_values=form_values)
        is_stored = not (result.is_error or result.preview)
        target_url = _get_field("then") if is_stored and _get_field("then") else _get_field("back")
        redirect_url = _build_redirect_url(target_url, state.store_result(result))
        if is_stored:
            state.last_form = form_key, result.last_log_id, redirect_url
            state.schedule_report()
    return redirect(redirect_url, 303)


@register_form("rule")
def handle_rule_on_group(context: ActionContext) -> FormResult:
    """Set the credit of the form's `group` to `percent` (0 to 100), or withdraw the ruling if `undo` is set.

    An empty `reason` gets a default that depends on `percent`.
    """
    group = _get_field("group")
    percent = _parse_number_field("percent")
    share = None if percent is None else percent / 100
    if share is not None and not 0 <= share <= 1:
        raise InputError("The group keeps from 0 to 100 percent.")
    reason = _get_reason(RULING_REASONS.get(share, PARTIAL_CREDIT_REASON))
    return _build_result(decisions.set_ruling(context, group, None, share, reason), "rule", group=group)


@register_form("accept")
def handle_accept_fix(context: ActionContext) -> FormResult:
    """Accept the form's `fix` for every student who has it, minus `penalty`, or withdraw that if `undo` is set.

    `penalty` becomes the server's default for the next fix.
    """
    penalty = _parse_number_field("penalty")
    action_result = decisions.accept_fix(context, _get_field("fix"), penalty, _get_reason(ACCEPTED_FIX_REASON))
    if penalty is not None:
        get_app_state().default_penalty = penalty
    return _build_result(action_result, "accept", fix=_get_field("fix"))


@register_form("clear")
def handle_clear_holds(context: ActionContext) -> FormResult:
    """Clear the holds of the form's student `roll`, or restore them if `undo` is set."""
    action = decisions.withdraw_clearance if _is_undo() else decisions.clear_holds
    return _build_result(
        action(context, _get_field("roll"), _get_reason(CLEARED_HOLD_REASON)), "clear", roll=_get_field("roll")
    )


@register_form("override")
def handle_override_score(context: ActionContext) -> FormResult:
    """Override the score of the form's `check` for `roll` with `points`, or withdraw the override if `undo` is set."""
    return _build_override_result(
        decisions.set_override(
            context, _get_field("roll"), _get_field("check"), _parse_number_field("points"), _get_reason()
        )
    )


@register_form("put_back")
def handle_restore_overrides(context: ActionContext) -> FormResult:
    """Restore the overrides that the form's `earlier` field encodes as JSON."""
    try:
        previous_overrides = json.decode(_get_field("earlier"), type=list[PreviousOverride])
    except DecodeError:
        raise InputError(conflicts.INCOMPLETE_FORM) from None
    return _build_result(decisions.restore_overrides(context, previous_overrides))


@register_form("extend")
def handle_extend_deadline(context: ActionContext) -> FormResult:
    """Extend the deadline of the form's `roll` by `days`, or withdraw the extension if `undo` is set.

    The result's undo form restores the previous extension.
    """
    roll = _get_field("roll")
    with get_app_state().open_gradebook() as gradebook:
        previous = gradebook.get_decisions(gradebook.get_student(roll)).extension
    undo_fields = {"days": previous.days, "reason": previous.reason, "undo": ""} if previous else {}
    return _build_result(
        decisions.set_extension(context, roll, _parse_number_field("days"), _get_reason()),
        "extend",
        roll=roll,
        **undo_fields,
    )


@register_form("remove")
def handle_remove_student(context: ActionContext) -> FormResult:
    """Remove the form's student `roll` from the class, or restore them if `undo` is set."""
    action = decisions.restore_student if _is_undo() else decisions.remove_student
    return _build_result(action(context, _get_field("roll"), _get_reason()), "remove", roll=_get_field("roll"))


@register_form("try_edit")
def handle_preview_edit(context: ActionContext) -> FormResult:
    """Regrade the form's `roll` with `text` as its `file`, and return the grade as a preview without storing it."""
    rerun_result = rerun.rerun_student(
        context, rerun.RerunRequest(roll=_get_field("roll"), edit=_get_edited_file()), get_app_state().session_cache
    )
    return FormResult(
        "", form_values=request.form.to_dict(flat=False), preview=(rerun_result.after, rerun_result.submission.files)
    )


@register_form("keep")
def handle_keep_edit(context: ActionContext) -> FormResult:
    """Regrade the form's `roll` with `text` as its `file`, and store the edited files as the student's submission."""
    rerun_request = rerun.RerunRequest(
        roll=_get_field("roll"), edit=_get_edited_file(), keep=True, reason=_get_reason()
    )
    action_result = rerun.rerun_student(context, rerun_request, get_app_state().session_cache).action_result
    assert action_result
    return _build_result(action_result, "unkeep", roll=rerun_request.roll)


@register_form("unkeep")
def handle_discard_edit(context: ActionContext) -> FormResult:
    """Discard the stored edit of a student's submission."""
    return _build_result(decisions.withdraw_adopted_upload(context, _get_field("roll"), _get_reason()))


@register_form("mark")
def handle_score_manual_check(context: ActionContext) -> FormResult:
    """Score the form's manual `check` for `roll` and their team, or withdraw the score if `take_back` is set.

    `new` and `cost` also create a reusable comment. Without `points`, the comments' costs come off the maximum.
    """
    roll = _get_field("roll")
    check = _get_field("check")
    new_comment_text = _get_field("new").strip()
    if request.form.get("take_back"):
        return _build_override_result(manual_grading.withdraw_manual_score(context, roll, check))
    if not new_comment_text and _parse_number_field("cost", required=False):
        raise InputError("The new comment has a cost and no words.")
    new_comment = None
    if new_comment_text:
        new_comment = new_comment_text, abs(_parse_number_field("cost", required=False) or 0)
    comment_ids = request.form.getlist("comment", int)
    points = _parse_number_field("points", required=False)
    return _build_override_result(
        manual_grading.set_manual_score(context, roll, check, comment_ids, points, _get_field("note"), new_comment)
    )


@register_form("comment")
def handle_update_comment(context: ActionContext) -> FormResult:
    """Add a reusable comment if the form has no `number`; otherwise edit that comment, or delete it if `delete` is set.

    The sign of `cost` is ignored.
    """
    comment_id = request.form.get("number", 0, int)
    text = _get_field("text")
    cost = abs(_parse_number_field("cost") or 0)
    if not comment_id:
        return _build_result(manual_grading.add_comment(context, _get_field("check"), text, cost))
    with get_app_state().open_gradebook() as gradebook:
        previous = manual_grading.get_comment(gradebook, comment_id)
    if request.form.get("delete"):
        action_result = manual_grading.delete_comment(context, comment_id)
        return _build_result(
            action_result, "comment", check=previous.check, text=previous.text, cost=previous.cost, undo=""
        )
    action_result = manual_grading.edit_comment(context, comment_id, text, cost)
    return _build_result(action_result, "comment", number=comment_id, text=previous.text, cost=previous.cost, undo="")


@register_form("table")
def handle_import_score_table(context: ActionContext) -> FormResult:
    """Import manual scores from the uploaded CSV file `table`. Changing an existing score requires `replace`."""
    if not (file := request.files.get("table")):
        raise InputError("Choose a CSV file.")
    name = file.filename or "a table"
    return _build_override_result(
        manual_grading.import_manual_scores(context, file.read(), name, replace=bool(_get_field("replace")))
    )


def _build_result(action_result: ActionResult, undo_action: str = "", **fields: object) -> FormResult:
    """Return the result for `action_result`, with an undo form for `undo_action` unless it is "" or this is an undo.

    The form posts `fields`, and withdraws the decision unless they set `undo` to an empty string.
    """
    undo = None
    if undo_action and not _is_undo():
        undo = UndoForm(undo_action, [record.subject_key for record in action_result.decisions], fields)
    total_changes = [entry for entry in action_result.score_changes if entry.check == TOTAL_ID]
    return FormResult(
        action_result.description[:1].upper() + action_result.description[1:], total_changes=total_changes, undo=undo
    )


def _build_override_result(action_result: ActionResult) -> FormResult:
    """Return the result for `action_result`, with an undo form that restores the previous overrides."""
    previous_overrides = [record.previous_override for record in action_result.decisions if record.previous_override]
    return _build_result(action_result, "put_back", earlier=json.encode(previous_overrides).decode())


def _get_edited_file() -> tuple[str, str]:
    """Return the path and the text of the edited file, with Unix line endings."""
    return _get_field("file"), _get_field("text").replace("\r\n", "\n")


def _is_undo() -> bool:
    return bool(request.form.get("undo"))


def _get_field(name: str) -> str:
    """Return the first value of the request's form field `name`, or "" if it is absent."""
    return request.form.get(name, "")


def _get_reason(default: str = "") -> str:
    """Return the form's stripped `reason` or, if it is blank, UNDO_REASON for an undo form and `default` otherwise."""
    return _get_field("reason").strip() or (UNDO_REASON if _is_undo() else default)


def _parse_number_field(name: str, required: bool = True) -> float | None:
    """Parse the last non-empty value of the field `name`, allowing a decimal comma. Raises InputError unless finite.

    Return None, which withdraws a decision, for an undo form or for an empty field that is not `required`.
    """
    text = next(filter(None, map(str.strip, reversed(request.form.getlist(name)))), "")
    if _is_undo() or not (text or required):
        return None
    try:
        number = float(text.replace(",", "."))
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise InputError(f"Give the {name} as a number{f', not {text[:40]!r}' if text else ''}.")
    return number


def _read_last_log_id() -> int:
    with get_app_state().open_gradebook() as gradebook:
        return audit_log.get_last_entry_id(gradebook.database)


def _build_redirect_url(url: str, result_id: str) -> str:
    """Return `url` with `result_id` in its query. A URL outside the web UI is replaced by the home page."""
    root = urlsplit(build_url("home")).path
    page_url = url if url.startswith(root) and url.isprintable() else root
    return f"{page_url}{'&' if '?' in page_url else '?'}said={result_id}"
