"""Removing answers from a notebook's Markdown and raw cells."""

import re
from dataclasses import dataclass

from grader.labspec.markers import PRIVATE_BLOCK, parse_markers, replace_regions

ANSWER_PLACEHOLDER = "*Write your answer here.*"
_NAME = rf"SOLUTION|ANSWER|{PRIVATE_BLOCK}|TESTS"
_DECORATION = r"[ \t#=*_<>!%-]*"
# In upper case anywhere, as nbgrader has it, unless it is quoted. In any case on a line of its own, as Otter has it.
_BOUNDARY = re.compile(
    rf"(?i:^{_DECORATION}(BEGIN|END)[ _-]+({_NAME}){_DECORATION}$)"
    rf"|(?:<!--|[#=]+)?[ \t]*(?<![`\w])(?<!`# )(?<!`### )(BEGIN|END)[ _-]+({_NAME})\b(?!`)[ \t]*(?:-->|[#=]+)?",
    re.MULTILINE,
)
# From a label such as "**Solution:**" to the next question or the end of the cell.
_LABELLED_ANSWER = re.compile(
    r"(?P<label>^(?:[ \t#>*_${}]|\\[a-z]+(?:\{[a-z]+\})?|<[^<>\n]+>)*+"
    r"(?:(?:model|sample|reference|your) )?(?:solution|answer)(?: \d+)?"
    r"(?=[*_]*:|\.?(?:\*\*|__|</)|[ \t]*$)[.:*_}$]*(?:</\w+>)*)"
    r"(?P<answer>(?s:.*?))(?=^[ \t#*_]*(?:question|exercise|problem|task|q) ?\d|\Z)",
    re.IGNORECASE | re.MULTILINE,
)
_HTML_COMMENT = re.compile(r"<!--.*?(?:-->|\Z)", re.DOTALL)
_EMPTY_OTTER_FENCE = re.compile(r"```otter\s*(?:```|\Z)|\A\s*```\s*\Z")


@dataclass(frozen=True)
class OpenBlock:
    """A `BEGIN` marker whose `END` has not been reached."""

    name: str  # in upper case
    cell_number: int

    @property
    def is_solution(self) -> bool:
        return self.name in ("SOLUTION", "ANSWER")


class ProseFilter:
    """Filters one notebook's text cells in order. A block may span cells, as Otter's do."""

    def __init__(self) -> None:
        self.open_block: OpenBlock | None = None
        self.errors: list[tuple[int, str]] = []  # cell number and message

    def filter_cell(self, source: str, cell_number: int) -> str:
        """Return `source` with answers replaced by placeholders, and without private blocks and HTML comments.

        Updates `open_block` and `errors`, so call it once for each cell, in order.
        """
        text = self._remove_blocks(source, cell_number)
        if text != source:
            text = _EMPTY_OTTER_FENCE.sub("", text)
        text = _HTML_COMMENT.sub("", text)
        text = _LABELLED_ANSWER.sub(_replace_answer, text)
        markup = parse_markers(text)
        # An unclosed "# TODO" in Markdown is a heading.
        regions = [region for region in markup.regions if region.stop <= text.count("\n") or not markup.errors]
        return replace_regions(text, [(region, region.placeholder) for region in regions])

    def finish(self) -> None:
        """Record an error if a block is still open after the last cell."""
        if block := self.open_block:
            message = f"`BEGIN {block.name}` is never closed. Put `END {block.name}` below the text to withhold."
            self.errors.append((block.cell_number, message))

    def _remove_blocks(self, source: str, cell_number: int) -> str:
        """Return `source` without the text between `BEGIN` and `END` markers, and update `open_block`.

        A solution block is replaced by ANSWER_PLACEHOLDER. An unmatched `END` is recorded in `errors`.
        """
        fragments: list[str] = []
        offset = 0
        for match in [*_BOUNDARY.finditer(source), None]:
            text = source[offset : match.start() if match else None]
            if self.open_block is None:
                fragments.append(text)
            elif self.open_block.is_solution and text.strip("`\n ").removeprefix("otter"):
                fragments.append(ANSWER_PLACEHOLDER)
            if match is None:
                break
            offset = match.end()
            keyword, name = (group.upper() for group in match.groups() if group)
            if keyword == "BEGIN":
                self.open_block = self.open_block or OpenBlock(name, cell_number)
            elif self.open_block is None:
                message = f"`END {name}` closes nothing. Put `BEGIN {name}` above the text to withhold."
                self.errors.append((cell_number, message))
            elif self.open_block.name == name:
                self.open_block = None
        return "".join(fragments)


def _replace_answer(match: re.Match[str]) -> str:
    """Return the replacement for a `match` of `_LABELLED_ANSWER`: its label and the placeholder.

    A match with a blank answer is returned unchanged.
    """
    if not match["answer"].strip():
        return match[0]
    separator = "\n\n" if match["answer"].lstrip(" ").startswith("\n") else " "
    ending = "\n\n" if match.end() < len(match.string) else ""
    return f"{match['label']}{separator}{ANSWER_PLACEHOLDER}{ending}"
