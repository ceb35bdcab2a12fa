"""Runs the web UI on loopback, and rejects requests that do not originate from its own pages."""

import secrets
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

from flask import Flask, Response, request
from waitress.server import create_server
from werkzeug.exceptions import HTTPException

from grader.actions.transaction import ActionContext
from grader.errors import InputError
from grader.gradebook.permissions import apply_directory_permissions
from grader.reports.html.pages import compile_templates
from grader.web import files, forms, views
from grader.web.state import AppState

LOOPBACK = "127.0.0.1"
MAX_REQUEST_BYTES = 16 << 20
SECURITY_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "frame-ancestors 'none'",  # each page declares the other directives
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


@contextmanager
def open_server(
    context: ActionContext, port: int, sandbox: str | None, warn: Callable[[str], None]
) -> Iterator[tuple[str, Callable[[], None]]]:
    """Bind a server to `port` on loopback, and yield its secret URL and a function that serves until interrupted.

    Rebuilds a stale report in the background and on exit. Raises InputError if `port` cannot be bound.
    """
    # The secret is in the URL path, because a browser would send a cookie to every other port of this host too.
    secret = secrets.token_urlsafe(24)
    with apply_directory_permissions(context.results_directory), closing(AppState(context, sandbox, warn)) as state:
        try:
            server = create_server(
                _create_app(state, secret),
                host=LOOPBACK,
                port=port,
                threads=8,
                max_request_body_size=MAX_REQUEST_BYTES,
                asyncore_use_poll=True,
            )
        except OSError as error:
            raise InputError(f"Port {port} cannot be used: {error.strerror}. Give another --port, or none.") from None
        with closing(server):
            yield f"http://{LOOPBACK}:{server.effective_port}/{secret}/", server.run  # type: ignore[union-attr]


def _create_app(state: AppState, secret: str) -> Flask:
    """Create the Flask application. All routes except submitted files have `secret` as their URL prefix."""
    app = Flask(__name__, static_folder=None)
    app.config.update(SECRET_KEY=secret, MAX_FORM_MEMORY_SIZE=MAX_REQUEST_BYTES)
    app.extensions["site"] = state
    compile_templates(views.TEMPLATES)
    app.register_blueprint(views.blueprint, url_prefix=f"/{secret}")
    app.register_blueprint(forms.blueprint, url_prefix=f"/{secret}")
    app.register_blueprint(files.blueprint)
    app.before_request(lambda: _authorize_request(secret))
    app.after_request(_add_security_headers)
    app.register_error_handler(
        HTTPException, lambda error: _build_text_response(f"{error.name}. {error.description}", error.code)
    )
    return app


def _authorize_request(secret: str) -> Response | None:
    """Return a 403 response if the request has a foreign host or origin, or lacks `secret`. Otherwise return None.

    Requests for submitted files need no `secret`, since their URLs are signed.
    """
    # The port is not checked, since an SSH tunnel may change it.
    if request.headers.get("Host", "").lower().partition(":")[0] not in (LOOPBACK, "localhost"):
        return _build_text_response("Refused: this server answers only as 127.0.0.1 or localhost.", 403)
    expected_origin = f"http://{request.host}"
    origin = request.headers.get("Origin")
    # A top-level navigation, such as a link that is opened from a terminal.
    is_navigation = request.method == "GET" and request.headers.get("Sec-Fetch-Dest") == "document"
    is_cross_site = request.headers.get("Sec-Fetch-Site") in ("cross-site", "same-site") and not is_navigation
    if is_cross_site or origin not in (expected_origin, None):
        return _build_text_response("Refused: the request came from another site.", 403)
    url_prefix = request.path.split("/")[1]
    if request.blueprint != files.blueprint.name and not secrets.compare_digest(url_prefix.encode(), secret.encode()):
        return _build_text_response(
            "Refused: open the link that `grader serve` printed. Each start makes a new one.", 403
        )
    return None


def _add_security_headers(response: Response) -> Response:
    """Add those SECURITY_HEADERS that `response` lacks, in place, and return it."""
    for name, value in SECURITY_HEADERS.items():
        response.headers.setdefault(name, value)
    return response


def _build_text_response(text: str, status: int | None) -> Response:
    return Response(f"{text}\n", status, mimetype="text/plain")
