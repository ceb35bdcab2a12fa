"""Parsing the comments that mark which lines of Python source are withheld from students."""

import ast
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

from grader.pysource.notebook import CELL
from grader.pysource.parsing import parse_tree

# nbgrader's HIDDEN TESTS and MARK SCHEME, and Otter's IGNORE, are removed without a placeholder.
PRIVATE_BLOCK = r"HIDDEN[ _-]TESTS?|MARK(?:ING)?[ _-]SCHEME|(?-i:HIDDEN|IGNORE)"
_BEGIN = (
    r"(?:BEGIN|START):?[ _-]*(?:OF )?(?:YOUR |TO )?(?:SOLUTION|ANSWER|CODE|DO)"
    r"|YOUR CODE (?:STARTS |BEGINS |GOES )?HERE|(?:CODE|SOLUTION) (?:STARTS|BEGINS) HERE"
    r"|REPLACE (?:\W?PASS\W? STATEMENT|THESE LINES) WITH YOUR CODE"
)
_END = r"END:?[ _-]*(?:OF )?(?:YOUR )?(?:TO[ -]?(?:DO|CODE)|SOLUTION|ANSWER|CODE)|(?:CODE|SOLUTION) ENDS HERE"
_MARKER = re.compile(
    rf"\b(?:(?P<begin_private>BEGIN[ _-]*(?:{PRIVATE_BLOCK}))|(?P<end_private>END[ _-]*(?:{PRIVATE_BLOCK}))"
    rf"|(?P<end>{_END})|(?P<begin>{_BEGIN})|(?P<todo>TODO|(?-i:TO[ -]DO)))\b",
    re.IGNORECASE,
)
# A marker without `#`, as in a docstring.
_BARE_MARKER = re.compile(rf"\W*(?:BEGIN|END) (?:SOLUTION|ANSWER|{PRIVATE_BLOCK})\W*")
# The text before a marker word that is part of a sentence, as in "complete each TODO".
_MENTION_PREFIX = re.compile(r"\b(?:the|each|every|all|any|marked|with|by|between|and) [\"'`# ]*$", re.IGNORECASE)
_START_LINE = re.compile(rf"\W*(?:(?:PUT|WRITE|ADD|INSERT) )?(?:{_BEGIN})\b", re.IGNORECASE)
_STATEMENT_MARKER = re.compile(
    r"# ?(?:(?P<solution>SOLUTION)\b(?P<no_prompt> NO PROMPT)?|(?:HIDDEN|IGNORE|SEED)[ #]*$)"
)
_DIRECTIVE = re.compile(
    r".*# (?:BEGIN|END) PROMPT\s*|\s*#+ (?:HASHED )?HIDDEN (?:HASHED )?AUTOTEST\b.*|\s*#+ *\w.*# ?SOLUTION\b.*"
)
_HORIZONTAL_RULE = re.compile(r"\s*#[ \t]*[#*=~_+-]{4,}[ \t#]*")
_UNRECOGNISED_END = re.compile(r"\s*#\W*(?i:end)\W*|\s*#\W*END\b.*")
_DEFINITION = re.compile(r"\s*(?:def|async def|class) ")


@dataclass(frozen=True)
class Region:
    """The lines `start` to `stop` (zero-based, `stop` excluded), which the starter replaces with `placeholder`."""

    start: int
    stop: int
    indent: str
    placeholder: str
    kind: Literal["part", "statement", "private", "directive"]


@dataclass(frozen=True)
class MarkerError:
    line_number: int
    message: str


@dataclass
class Markup:
    """The result of `parse_markers`."""

    regions: list[Region] = field(default_factory=list)
    errors: list[MarkerError] = field(default_factory=list)


@dataclass(frozen=True)
class _Marker:
    index: int
    kind: str  # a group name of _MARKER
    is_mention: bool


def parse_markers(source: str) -> Markup:
    """Return the regions of `source` to withhold, in order, and the errors in its markers.

    Never raises, so that an error does not prevent grading. An unclosed region extends to the end of `source`.
    """
    lines = source.split("\n")
    markup = _parse_blocks(lines)
    withheld = {index for region in markup.regions for index in range(region.start, region.stop)}
    for index, line in enumerate(lines):
        if index in withheld or "#" not in line:
            continue
        marker = _STATEMENT_MARKER.search(line)
        if _DIRECTIVE.fullmatch(line):
            markup.regions.append(Region(index, index + 1, "", "", "directive"))
        elif marker and not is_comment(line):
            region = _get_statement_region(source, lines, index, marker)
            markup.regions.append(region)
            withheld.update(range(region.start, region.stop))
        elif message := _describe_ambiguous_marker(lines, index):
            markup.errors.append(MarkerError(index + 1, message))
    markup.regions.sort(key=lambda region: (region.start, -region.stop))
    markup.errors.sort(key=lambda error: error.line_number)
    return markup


def replace_regions(source: str, replacements: Sequence[tuple[Region, str]]) -> str:
    """Return `source` with each region replaced by its text, at the region's indent. Cell headings are retained.

    `replacements` must be sorted by start. The text of a region that overlaps an earlier one is dropped.
    """
    lines = source.split("\n")
    output: list[str] = []
    next_index = 0
    for region, text in replacements:
        output += lines[next_index : region.start]
        if text and region.start >= next_index:
            output += [region.indent + line if line.strip() else line for line in text.split("\n")]
        output += filter(is_cell_heading, lines[max(next_index, region.start) : region.stop])
        next_index = max(next_index, region.stop)
    return "\n".join(output + lines[next_index:])


def is_comment(line: str) -> bool:
    return line.lstrip().startswith("#")


def is_code(line: str) -> bool:
    """Return True if `line` is neither blank nor a comment."""
    return bool(line.strip()) and not is_comment(line)


def is_cell_heading(line: str) -> bool:
    """Return True if `line` is the comment that starts a code cell in the text form of a notebook."""
    return CELL.match(f"{line}\n") is not None


def _get_indent(line: str) -> str:
    return line[: len(line) - len(line.lstrip())]


def get_context(lines: list[str], region: Region) -> tuple[str, ...]:
    """Return the `def` and `class` lines that enclose `region` or, if there are none, the statement above it."""
    code_above = list(filter(is_code, lines[: region.start]))
    definitions = []
    depth = len(region.indent)
    for line in reversed(code_above):
        if _DEFINITION.match(line) and len(_get_indent(line)) < depth:
            definitions.append(line)
            depth = len(_get_indent(line))
    return tuple(definitions or code_above[-1:])


def _find_markers(lines: list[str]) -> Iterator[_Marker]:
    """Yield the first marker of each comment or bare marker line, including mentions within a sentence."""
    for index, line in enumerate(lines):
        if (is_comment(line) or _BARE_MARKER.fullmatch(line)) and (match := _MARKER.search(line)):
            yield _Marker(index, str(match.lastgroup), bool(_MENTION_PREFIX.search(line[: match.start()])))


def _parse_blocks(lines: list[str]) -> Markup:
    """Pair the opening and closing markers in `lines` into regions, and report those that are unbalanced."""
    markup = Markup()
    markers = list(_find_markers(lines))
    opening: _Marker | None = None
    last_end = 0
    for marker_index, marker in enumerate(markers):
        is_end = marker.kind.startswith("end")
        if marker.is_mention and not _is_balancing_mention(lines, opening, marker, markers[marker_index + 1 :]):
            continue
        if opening is None:
            if not is_end:
                opening = marker
            elif not marker.is_mention and any(map(is_code, lines[last_end : marker.index])):
                message = "this comment closes a part, but none is open. Put `# TODO` above the part's first line."
                markup.errors.append(MarkerError(marker.index + 1, message))
                last_end = marker.index + 1
        elif marker.kind == ("end_private" if opening.kind == "begin_private" else "end"):
            markup.regions.append(_get_block_region(lines, opening, marker.index))
            opening = None
            last_end = marker.index + 1
        elif not is_end and not marker.is_mention and _has_left_block(lines[opening.index : marker.index]):
            markup.regions.append(_get_block_region(lines, opening, marker.index))
            markup.errors.append(_build_unclosed_error(opening))
            opening = marker
    if opening is not None:
        markup.regions.append(_get_block_region(lines, opening, len(lines)))
        markup.errors.append(_build_unclosed_error(opening))
    return markup


def _is_balancing_mention(
    lines: list[str], opening: _Marker | None, mention: _Marker, later_markers: list[_Marker]
) -> bool:
    """Return True if a marker word in a sentence, such as "This is the end of your code", balances the others."""
    following = next((marker for marker in later_markers if not marker.is_mention), None)
    if not mention.kind.startswith("end"):
        return following is not None and following.kind == "end"
    if opening is None or not re.search(rf"(?:{_END})\W*$", lines[mention.index], re.IGNORECASE):
        return False
    return following is None or (following.kind != "end" and _has_left_block(lines[opening.index : following.index]))


def _build_unclosed_error(opening: _Marker) -> MarkerError:
    if opening.kind == "begin_private":
        return MarkerError(opening.index + 1, "this block is never closed. Repeat its marker below it, with END.")
    return MarkerError(
        opening.index + 1,
        "this comment opens a part that is never closed. Put `# END TODO` below the part's last line "
        "(`# END` is not enough), or reword the comment if it is not a marker.",
    )


def _has_left_block(lines: list[str]) -> bool:
    """Return True if the open part that consists of `lines` should have been closed, and so cannot nest another."""
    code = [line for line in lines if is_code(line)]
    if any(_DEFINITION.match(line) and len(_get_indent(line)) < len(_get_indent(code[0])) for line in code):
        return True
    return any(is_cell_heading(line) or _UNRECOGNISED_END.fullmatch(line) for line in lines)


def _get_block_region(lines: list[str], opening: _Marker, end_index: int) -> Region:
    """Return the region to withhold between `opening` and the closing marker at line index `end_index`."""
    indent = _get_indent(lines[opening.index])
    if opening.kind == "begin_private":
        if not is_comment(lines[opening.index]):  # the marker lines may hold a docstring's quotes
            return Region(opening.index + 1, end_index, indent, "", "private")
        return Region(opening.index, min(end_index + 1, len(lines)), indent, "pass" if indent else "", "private")
    start = _skip_instructions(lines, opening, end_index)
    stop = end_index
    if start < stop < len(lines) and _HORIZONTAL_RULE.fullmatch(lines[stop - 1]):  # the top of the closing banner
        stop -= 1
    first_statement = next(filter(is_code, lines[start:stop]), lines[opening.index])
    preceding_code = next(filter(is_code, reversed(lines[:start])), "").partition("#")[0].rstrip()
    is_in_brackets = preceding_code.endswith(("(", "[", "{", ","))
    return Region(start, stop, _get_indent(first_statement), "" if is_in_brackets else "pass", "part")


def _skip_instructions(lines: list[str], opening: _Marker, end_index: int) -> int:
    """Return the index of the first line after the comment that opens a part.

    A TODO comment extends to a blank line, a statement or the bottom of its banner. Any other marker is one line,
    since the comments below `BEGIN SOLUTION` describe the solution.
    """
    in_banner = opening.index > 0 and _HORIZONTAL_RULE.fullmatch(lines[opening.index - 1]) is not None
    in_instructions = opening.kind == "todo"
    stop = opening.index + 1
    for index in range(stop, end_index):
        line = lines[index]
        if is_code(line) or is_cell_heading(line) or re.search(r"BEGIN HIDDEN|# ?SOLUTION\b", line):
            break
        if not line.strip():
            in_banner = in_instructions = False
            continue
        if _HORIZONTAL_RULE.fullmatch(line):
            if index > stop:
                break
            is_underline = not in_banner and "###" not in line
            in_instructions = in_instructions and is_underline
            in_banner = False
        elif _START_LINE.match(line):
            in_instructions = in_instructions and in_banner and line.rstrip().endswith("#")
        elif not in_instructions and not (in_banner and line.rstrip().endswith("#")):
            break
        stop = index + 1
    return stop


def _get_statement_region(source: str, lines: list[str], index: int, marker: re.Match[str]) -> Region:
    """Return the region of the whole statement, or compound statement's header, that the line at `index` is in.

    For a definition, or a `marker` other than SOLUTION, the region includes the statement's body.
    """
    try:
        statements = [node for node in ast.walk(parse_tree(source)) if isinstance(node, ast.stmt)]
    except (SyntaxError, ValueError):
        statements = []
    start, stop = index, index + 1
    placeholder = "..."
    for node in statements:
        body = getattr(node, "body", [])
        last_line = node.end_lineno or 0
        has_block = bool(body) and not lines[body[0].lineno - 1][: body[0].col_offset].strip()
        if has_block:
            last_line = body[0].lineno - 1
            while not is_code(lines[last_line - 1]):
                last_line -= 1
        if not node.lineno <= index + 1 <= last_line:
            continue
        start, stop = node.lineno - 1, last_line
        if has_block and not marker["solution"]:
            stop = node.end_lineno or stop
        elif has_block:
            keyword = re.split(r"\W", lines[start].strip())[0]
            placeholder = f"{keyword} ...:" if keyword in ("if", "elif", "while", "with") else "for _ in ...:"
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
                stop = node.end_lineno or stop
                placeholder = "..."
        elif isinstance(node, ast.Assign):
            placeholder = " = ".join([*map(ast.unparse, node.targets), "..."])
        elif isinstance(node, ast.AnnAssign):
            placeholder = f"{ast.unparse(node.target)} = ..."
        elif isinstance(node, ast.Return):
            placeholder = "return ..."
        break
    indent = _get_indent(lines[start])
    if (not marker["solution"] or marker["no_prompt"]) and not placeholder.endswith(":"):
        placeholder = "pass" if indent else ""
    return Region(start, stop, indent, placeholder, "statement" if marker["solution"] else "private")


def _describe_ambiguous_marker(lines: list[str], index: int) -> str:
    """Return an error message if the line at `index` has a marker of undefined extent, and otherwise ""."""
    line = lines[index]
    remediation = "Put `# TODO` above the lines to withhold and `# END TODO` below them, or reword the comment."
    if is_comment(line):
        is_first_line = index == 0 or is_cell_heading(lines[index - 1])
        if not is_first_line and re.fullmatch(r"[\s#]*(?:SOLUTION\b.*|HIDDEN(?: TESTS?)?[\s#:]*)", line):
            return f"`{line.strip()}` does not say where the withheld lines end. {remediation}"
    elif (comment := re.search(r"\s#[#* ]*([^\"']*)$", line)) and _MARKER.match(comment[1]):
        return f"a marker after a statement withholds nothing. {remediation}"
    return ""
