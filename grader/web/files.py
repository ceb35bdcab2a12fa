"""Serves submitted files so that they cannot run in the origin of the web UI.

A file's URL is signed and omits the server's secret, so a file that reads its own URL learns nothing else.
"""

from pathlib import PurePosixPath
from urllib.parse import quote

from flask import Blueprint, Response, abort, current_app, url_for
from itsdangerous import BadData, URLSafeSerializer

from grader.gradebook.file_store import StoredFileTree
from grader.reports.html.previews import IMAGE_MIME_TYPES, PDF_SIGNATURE
from grader.web.state import get_app_state

blueprint = Blueprint("files", __name__)
BASE_CONTENT_POLICY = "default-src 'none'; frame-ancestors 'self'"


def build_file_url(digest: str, path: str) -> str:
    """Return the signed URL of the file `path` in the upload `digest`."""
    return url_for("files.file", token=_create_serializer().dumps([digest, path]))


@blueprint.get("/file/<token>", endpoint="file")
def serve_file(token: str) -> Response:
    """Serve the file that `token` identifies: images and PDFs inline, and anything else as an attachment.

    Responds with 403 if the signature of `token` is invalid.
    """
    try:
        digest, path = _create_serializer().loads(token)
    except BadData:
        abort(403, "Open the file from the link that `grader serve` printed.")
    with get_app_state().open_gradebook() as gradebook:
        content = StoredFileTree(gradebook.database, digest)[path]
    file_path = PurePosixPath(path)
    mime_type = IMAGE_MIME_TYPES.get(file_path.suffix.lower()) or (
        "application/pdf" if content.startswith(PDF_SIGNATURE) else None
    )
    # A browser's PDF viewer isolates the file itself, and does not load under the `sandbox` directive.
    policy = (
        BASE_CONTENT_POLICY
        if mime_type == "application/pdf"
        else f"sandbox; {BASE_CONTENT_POLICY}; style-src 'unsafe-inline'; img-src data:"
    )
    disposition = "inline" if mime_type else "attachment"
    headers = {
        "Content-Security-Policy": policy,
        "Content-Disposition": f"{disposition}; filename*=UTF-8''{quote(file_path.name, safe='')}",
    }
    return Response(content, headers=headers, mimetype=mime_type or "application/octet-stream")


def _create_serializer() -> URLSafeSerializer:
    """Return a serializer that signs and verifies file tokens with the server's secret."""
    return URLSafeSerializer(current_app.config["SECRET_KEY"])
