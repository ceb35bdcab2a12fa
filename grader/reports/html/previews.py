"""Previews for grading a `manual` check: the files and notebook cells that its `show` setting selects."""

import re
from base64 import b64encode
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath
from typing import Any, Literal, NamedTuple

from grader.file_tree import ReadOnlyFileTree, match_paths
from grader.labspec import notebook
from grader.pysource.text import decode_with_fallback
from grader.reports.html.highlight import highlight_lines
from grader.reports.html.listing import MAX_HIGHLIGHTED_BYTES

IMAGE_MIME_TYPES = {
    ".png": "image/png",
    ".jpg": "image/jpeg",
    ".jpeg": "image/jpeg",
    ".gif": "image/gif",
    ".webp": "image/webp",
    ".bmp": "image/bmp",
    ".svg": "image/svg+xml",
}
PDF_SIGNATURE = b"%PDF-"
MAX_FILES = 40  # for one pattern
MAX_CELLS = 500  # for one notebook
MAX_TEXT_LENGTH = 100_000  # characters
ANSI_COLOR_PATTERN = re.compile(r"\x1b\[[0-9;]*m")


class PreviewBlock(NamedTuple):
    """One block of a preview."""

    kind: Literal["image", "pdf", "text", "prose", "code", "remark"]
    content: str = ""  # `code` is HTML. An image or a PDF without content is the file itself


class Preview(NamedTuple):
    """The preview of one file, or a message about one pattern."""

    title: str
    path: str  # empty if no file matches
    blocks: list[PreviewBlock]


def build_previews(files: ReadOnlyFileTree, show: Sequence[str]) -> list[Preview]:
    """Return previews of the `files` that match `show`, whose entries are path patterns with an optional `#cells`.

    A pattern that matches no file, or more than MAX_FILES, adds a preview with only a remark.
    """
    previews = []
    for entry in show:
        pattern, _, cell_selector = entry.partition("#")
        paths = match_paths(pattern, files)
        previews += [
            Preview(
                f"{path}{cell_selector and ', '}{cell_selector}", path, _preview_file(path, files[path], cell_selector)
            )
            for path in paths[:MAX_FILES]
        ]
        if not paths:
            previews.append(Preview(pattern, "", [PreviewBlock("remark", "No such file was handed in.")]))
        elif len(paths) > MAX_FILES:
            message = f"{len(paths) - MAX_FILES:,} more files are not shown."
            previews.append(Preview(pattern, "", [PreviewBlock("remark", message)]))
    return previews


def _preview_file(path: str, content: bytes, cell_selector: str) -> list[PreviewBlock]:
    """Return the preview blocks of one file, according to its type.

    An image or a PDF gets a block without content; a binary file or a damaged notebook gets a remark.
    """
    suffix = PurePosixPath(path).suffix.lower()
    if suffix in IMAGE_MIME_TYPES:
        return [PreviewBlock("image")]
    if content.startswith(PDF_SIGNATURE):
        return [PreviewBlock("pdf")]
    if suffix == notebook.SUFFIX:
        try:
            return list(_preview_cells(notebook.parse_notebook(content).cells, cell_selector))
        except Exception:  # nbformat raises arbitrary exception types for a corrupt file
            return [PreviewBlock("remark", "The notebook is damaged.")]
    text = decode_with_fallback(content[: 4 * MAX_TEXT_LENGTH])[0]
    if "\0" in text:
        return [PreviewBlock("remark", "It cannot be shown here. Its name downloads it.")]
    return list(_preview_text("code" if suffix == ".py" else "text", text))


def _preview_cells(cells: Sequence[Any], selector: str) -> Iterator[PreviewBlock]:
    """Yield the source and outputs of the `cells` that `selector` matches, or of all cells if it matches none."""
    selected = _select_cells(cells, selector)
    if not selected and selector:
        yield PreviewBlock("remark", f"The notebook has no {selector!r}, so all of it is shown.")
    selected = selected or cells
    for cell in selected[:MAX_CELLS]:
        yield from _preview_text("code" if cell.cell_type == "code" else "prose", cell.source)
        attachments = [{"data": bundle} for bundle in cell.get("attachments", {}).values()]
        for output in [*cell.get("outputs", ()), *attachments]:
            yield from _preview_output(output)
    if selected[MAX_CELLS:]:
        yield PreviewBlock("remark", f"{len(selected) - MAX_CELLS:,} more cells are not shown.")


def _select_cells(cells: Sequence[Any], selector: str) -> Sequence[Any]:
    """Return the `cells` that `selector` matches: by number (`3` or `3-5`), else by tag, else by heading."""
    if numbers := re.fullmatch(r"([1-9][0-9]*)(?:-([0-9]+))?", selector):
        return cells[int(numbers[1]) - 1 : int(numbers[2] or numbers[1])]
    if tagged := [cell for cell in cells if selector in cell.get("metadata", {}).get("tags", ())]:
        return tagged
    return _select_section(cells, selector) if selector else []


def _select_section(cells: Sequence[Any], title: str) -> list[Any]:
    """Return the `cells` from the first heading that contains `title` up to the next of the same or a higher level."""
    title_pattern = re.compile(rf"(?<!\w){re.escape(title)}(?!\w)", re.IGNORECASE)
    section: list[Any] = []
    level = 0
    for cell in cells:
        headings = []
        if cell.cell_type == "markdown":
            headings = re.findall(r"^ {0,3}(#{1,6}) +(.*)", cell.source, re.MULTILINE)
        if section and any(len(hashes) <= level for hashes, _ in headings):
            break
        if not level:
            level = next((len(hashes) for hashes, text in headings if title_pattern.search(text)), 0)
        if level:
            section.append(cell)
    return section


def _preview_output(output: Any) -> Iterator[PreviewBlock]:
    """Yield the image or plain text of a cell's `output`. HTML and scripts are ignored."""
    data = output.get("data", {})
    if mime_type := next((mime_type for mime_type in IMAGE_MIME_TYPES.values() if mime_type in data), None):
        image = data[mime_type]
        encoded = (
            b64encode(image.encode()).decode() if mime_type == IMAGE_MIME_TYPES[".svg"] else "".join(image.split())
        )
        yield PreviewBlock("image", f"data:{mime_type};base64,{encoded}")
    else:
        text = output.get("text") or data.get("text/plain") or "\n".join(output.get("traceback", ()))
        yield from _preview_text("text", ANSI_COLOR_PATTERN.sub("", text))


def _preview_text(kind: Literal["text", "prose", "code"], text: str) -> Iterator[PreviewBlock]:
    """Yield `text` as a block of `kind`, truncated to MAX_TEXT_LENGTH. Only short code is highlighted.

    Blank text yields no block, and truncation adds a remark.
    """
    if kind == "code" and text.strip() and len(text) <= MAX_HIGHLIGHTED_BYTES:
        yield PreviewBlock("code", "\n".join(highlight_lines(text.rstrip() + "\n")))
    elif text.strip():
        yield PreviewBlock("prose" if kind == "prose" else "text", text[:MAX_TEXT_LENGTH].rstrip())
    if text[MAX_TEXT_LENGTH:]:
        yield PreviewBlock("remark", "The rest is too long to show.")
