"""Syntax highlighting of Python source with Pygments, as one HTML fragment for each line."""

from functools import cache, lru_cache
from html import escape
from itertools import groupby
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pygments.lexer import Lexer

MAX_LINE_LENGTH = 2000  # characters; a longer line stays plain, since some of the lexer's patterns are quadratic in it

CSS_CLASSES = {
    "Token.Comment": "c",
    "Token.Keyword": "k",
    "Token.Operator.Word": "k",
    "Token.Literal.String": "s",
    "Token.Literal.Number": "n",
    "Token.Name.Builtin": "n",
    "Token.Name.Class": "d",
    "Token.Name.Decorator": "d",
    "Token.Name.Function": "d",
}


def highlight_lines(text: str) -> list[str]:
    """Return the HTML of each line of `text`, which must end with a newline."""
    lines = text.split("\n")[:-1]
    lexer_input = "".join(f"{line}\n" if len(line) <= MAX_LINE_LENGTH else "\n" for line in lines)
    html_lines = _highlight_text(lexer_input).split("\n")[:-1]
    return [
        html if len(line) <= MAX_LINE_LENGTH else escape(line) for line, html in zip(lines, html_lines, strict=True)
    ]


@lru_cache(maxsize=64)  # unmodified starter files and notebook cells recur across submissions
def _highlight_text(text: str) -> str:
    """Return the Python source `text` as escaped HTML, with no span crossing a line break."""
    tokens = _get_lexer().get_tokens_unprocessed(text)  # unlike get_tokens, it neither adds nor strips a newline
    runs = groupby(tokens, key=lambda token: _get_css_class(token[1]))
    return "".join(_wrap_in_spans(css_class, escape("".join(token[2] for token in run))) for css_class, run in runs)


def _wrap_in_spans(css_class: str, html: str) -> str:
    """Wrap each line of `html` in its own span of class `css_class`, so that the result can be split into lines."""
    if not css_class:
        return html
    return "\n".join(f'<span class="{css_class}">{line}</span>' if line else "" for line in html.split("\n"))


@cache
def _get_css_class(token_type: object) -> str:
    """Return the CSS class of the Pygments `token_type`, or "" if it is not highlighted."""
    return next((css_class for prefix, css_class in CSS_CLASSES.items() if str(token_type).startswith(prefix)), "")


@cache
def _get_lexer() -> "Lexer":
    from pygments.lexers.python import PythonLexer  # lazy: an unchanged report does not need it

    return PythonLexer()
