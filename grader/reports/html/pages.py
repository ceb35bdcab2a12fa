"""Render the HTML templates. Each page's Content Security Policy allows only its own inline scripts and styles."""

import re
from base64 import b64encode
from collections.abc import Mapping, Sequence
from functools import cache
from hashlib import sha256
from pathlib import Path
from textwrap import dedent
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from markupsafe import Markup, escape
from msgspec.structs import replace

from grader.file_tree import ReadOnlyFileTree
from grader.reports import formatting
from grader.reports.html.listing import build_source_view
from grader.reports.html.overview import build_overview
from grader.reports.html.plots import build_plot
from grader.scoring.models import PlotData, ReviewQueue, StudentGrade

if TYPE_CHECKING:
    from jinja2 import Environment

TEMPLATE_DIRECTORY = Path(__file__).with_name("templates")


class PageDataSource(Protocol):
    """The data that a page needs besides the grade. Each call reads the gradebook."""

    def get_files(self, grade: StudentGrade) -> ReadOnlyFileTree:
        """Return the student's files, which may be empty."""

    def get_plot_data(self, grade: StudentGrade) -> PlotData: ...

    def get_revision_ids(self, grades: Sequence[StudentGrade]) -> list[str]:
        """Return a cheap revision id for each student, which changes whenever their files or plot data do."""


class InlineAsset(NamedTuple):
    """An inline style sheet or script, with the hash by which the Content Security Policy allows it."""

    text: Markup
    hash: str


def render_feedback_page(title: str, grade: StudentGrade, details: PageDataSource) -> str:
    """Render the page that the student receives: one file, with no scripts, flags, groups or external links.

    The inputs of checks with `hide_inputs` are redacted.
    """
    scores = tuple(score.redact_inputs() if score.hides_inputs else score for score in grade.check_scores)
    grade = replace(grade, check_scores=scores)
    return render_template("feedback.html", title=title, **build_feedback_context(grade, details))


def render_student_page(title: str, grade: StudentGrade, details: PageDataSource) -> str:
    """Render the TAs' page for one student: the feedback, and the private details."""
    return render_template("student.html", title=title, home="../index.html", **build_feedback_context(grade, details))


def render_index_page(
    title: str, grades: Sequence[StudentGrade], review: ReviewQueue, links: Mapping[str, str], results_directory: Path
) -> str:
    """Render the class index. `links` maps a roll to its page; suggested commands refer to `results_directory`."""
    context: dict[str, Any] = {"overview": build_overview(grades), "review": review, "links": links}
    context["command"] = lambda arguments: formatting.format_command(arguments, results_directory)
    return render_template("index.html", scripts=["table.js"], title=title, **context)


def build_feedback_context(grade: StudentGrade, details: PageDataSource) -> dict[str, Any]:
    """Read the files and plot data of `grade` from `details`, and return the context of a feedback or student page."""
    plot_data = details.get_plot_data(grade)
    return {
        "sheet": grade,
        "source": build_source_view(details.get_files(grade), grade.check_scores),
        "plots": [build_plot(curve) for curve in plot_data.curves],
        "timings": plot_data.timings,
    }


def render_template(
    template: str,
    /,
    template_directory: Path = TEMPLATE_DIRECTORY,
    styles: Sequence[str] = (),
    scripts: Sequence[str] = (),
    extra_csp: Mapping[str, str] = {},
    **context: Any,
) -> str:
    """Render `template` with `context`, inlining the files named in `styles` and `scripts`.

    `template_directory` is searched before the built-in templates. `extra_csp` adds Content Security Policy directives.
    """
    css = [_load_inline_asset(template_directory, name) for name in ("style.css", *styles)]
    js = [_load_inline_asset(template_directory, name) for name in scripts]
    policy = {"default-src": "'none'", "base-uri": "'none'", "form-action": "'none'", **extra_csp}
    for directive, assets in ("style-src", css), ("script-src", js):
        if assets:
            policy[directive] = " ".join([*(asset.hash for asset in assets), policy.get(directive, "")]).strip()
    context |= {"styles": css, "scripts": js, "policy": Markup("; ".join(map(" ".join, policy.items())))}
    html = _get_environment(template_directory).get_template(template).render(context)
    # A file name that was not UTF-8 holds lone surrogates, which could not be written out.
    return html.encode(errors="replace").decode()


def compile_templates(template_directory: Path) -> None:
    """Compile all templates in advance, so that the first request for a page is not delayed."""
    environment = _get_environment(template_directory)
    for name in environment.list_templates(["html"]):
        environment.get_template(name)


def render_inline_code(text: str) -> Markup:
    """Escape `text` as HTML, and convert backtick spans to `<code>` elements."""
    return Markup(re.sub(r"`([^`\n]+)`", r"<code>\1</code>", str(escape(text))))


def split_diff_lines(diff: str) -> list[tuple[str, str]]:
    """Return (sign, text) for each line of `diff`, without hunk headers and common indentation."""
    lines = [line for line in diff.split("\n") if not line.startswith("@@")]
    texts = dedent("\n".join(line[1:] for line in lines)).split("\n")
    return [(line[:1], text) for line, text in zip(lines, texts, strict=False)]


@cache
def _load_inline_asset(template_directory: Path, name: str) -> InlineAsset:
    """Read, hash and cache the file `name` in `template_directory`, or else in the built-in templates."""
    directory = template_directory if (template_directory / name).exists() else TEMPLATE_DIRECTORY
    text = (directory / name).read_text(encoding="utf-8")
    return InlineAsset(Markup(text), f"'sha256-{b64encode(sha256(text.encode()).digest()).decode()}'")


@cache
def _get_environment(template_directory: Path) -> "Environment":
    """Return the cached Jinja environment, which searches `template_directory` before the built-in templates."""
    # Imported lazily: the import takes longer than the whole update of an unchanged report.
    from jinja2 import Environment, FileSystemLoader, StrictUndefined

    environment = Environment(
        loader=FileSystemLoader([template_directory, TEMPLATE_DIRECTORY]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters.update(formatting.TEMPLATE_FILTERS, prose=render_inline_code, diff_lines=split_diff_lines)
    return environment
