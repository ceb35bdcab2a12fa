"""Building the starter from the solution, and recording what was withheld from it."""

import ast
import re
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote

from grader.file_tree import CODE_SUFFIXES, FileTree
from grader.labspec import notebook, templating
from grader.labspec.markdown_markers import ANSWER_PLACEHOLDER, ProseFilter
from grader.labspec.markers import Region, get_context, is_cell_heading, parse_markers
from grader.pysource.notebook import CELL
from grader.pysource.parsing import parse_tree

CODE_PLACEHOLDER = "# Write your code here."
# Other metadata can hold tests, widget state or earlier outputs.
NOTEBOOK_METADATA = "kernelspec", "language_info", "accelerator"
CELL_METADATA = "tags", "editable", "deletable", "slideshow", "cellView"
SOLUTION_TAGS = {"solution", "answer", "otter_assign_solution_cell"}
PRIVATE_TAGS = {"hidden", "hidden-test", "hidden-tests", "remove-cell", "remove_cell"}
_SOLUTION_CELL = re.compile(r"\s*#+ ?(?:SOLUTION\b|(?i:solution|answer)[ #:]*(?:\n|\Z))")
_PRIVATE_CELL = re.compile(
    r"\s*(?:```otter\n)?#+ ?(?:hidden(?: tests?)?|ignore|assignment config|(?:begin|end) (?:question|prompt))"
    r"[ #:]*(?:\n|\Z)",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class WithheldText:
    """A piece of the solution that is removed from the starter."""

    location: str  # in its file, such as "line 7" or "cell 2, line 1"
    text: str
    is_code: bool = True
    is_answer: bool = True  # False for hidden tests and the like
    context: tuple[str, ...] = ()  # lines that distinguish a short text from an identical one elsewhere


@dataclass
class StarterFile:
    """A blanked solution file, with the text removed from it and the errors in its markers."""

    content: bytes = b""
    withheld: list[WithheldText] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)  # each starts with a location

    @property
    def has_parts(self) -> bool:
        """Return True if the code that students write is marked. Otherwise, any of the code may be theirs to write."""
        return any(withheld.is_code and withheld.is_answer for withheld in self.withheld)


def build_starter(solution: FileTree, overrides: FileTree) -> FileTree:
    """Return the author's `overrides` from starter/, and each other file of `solution` that has parts, blanked.

    Notebooks in `overrides` lose their saved state. An __init__.py with only imports is included too.
    """
    files = dict(overrides)
    for path, content in solution.items():
        if path in overrides:
            if path.endswith(notebook.SUFFIX) and notebook.convert_to_text_cached(overrides[path]):
                files[path] = _clear_saved_state(overrides[path])
        elif path.endswith(CODE_SUFFIXES):
            blanked = blank_file(path, content)
            if blanked.has_parts or (path.endswith("__init__.py") and _has_only_imports(content)):
                files[path] = blanked.content
    return files


def _has_only_imports(content: bytes) -> bool:
    """Return True if the module `content` has no statement other than imports and a docstring."""
    tree = parse_tree(templating.decode_source("__init__.py", content))
    statements = tree.body[ast.get_docstring(tree) is not None :]
    return all(isinstance(statement, ast.Import | ast.ImportFrom) for statement in statements)


def blank_file(path: str, content: bytes) -> StarterFile:
    """Return the starter version of the module or valid notebook `content`, with withheld text and marker errors."""
    text = templating.decode_source(path, content)
    markup = parse_markers(text)
    lines = text.split("\n")
    result = StarterFile(templating.blank_source(text).encode())
    result.errors = [f"{notebook.format_location(text, error.line_number)}: {error.message}" for error in markup.errors]
    for region in markup.regions:
        if region.kind != "directive":
            location = notebook.format_location(text, region.start + 1)
            context = get_context(lines, region)
            body = "\n".join(lines[region.start : region.stop])
            result.withheld.append(WithheldText(location, body, is_answer=region.kind != "private", context=context))
    if path.endswith(notebook.SUFFIX):
        _blank_cells(content, lines, markup.regions, result)
    return result


def _blank_cells(content: bytes, lines: list[str], regions: list[Region], result: StarterFile) -> None:
    """Replace the blanked text in `result.content` with the blanked notebook, and extend its `withheld` and `errors`.

    Saved state is removed. Withheld cells are emptied and not deleted, since `show` may refer to cells by number.
    """
    document = notebook.parse_notebook(content)
    code = notebook.split_cells(result.content.decode())
    marked_cells, enclosed_cells = _locate_regions(lines, regions)
    prose_filter = ProseFilter()
    for number, cell in enumerate(document.cells, 1):
        is_code_cell = cell.cell_type == "code"
        original = re.sub("\r\n?", "\n", cell.source)
        block = prose_filter.open_block
        tags = {str(tag).lower() for tag in cell.metadata.get("tags", ())}
        is_solution = bool(tags & SOLUTION_TAGS or cell.metadata.get("nbgrader", {}).get("solution"))
        is_private = bool(tags & PRIVATE_TAGS or _PRIVATE_CELL.match(original))
        if is_code_cell:
            text = code.get(number, "")
            is_private |= bool(block and not block.is_solution)
            is_solution = bool(is_solution or block or _SOLUTION_CELL.match(original)) and number not in marked_cells
        else:
            text = prose_filter.filter_cell(original, number)
            is_private |= number in enclosed_cells
            is_solution = is_solution and ANSWER_PLACEHOLDER not in text
        if is_private:
            text = ""
        elif is_solution:
            text = CODE_PLACEHOLDER if is_code_cell else ANSWER_PLACEHOLDER
        if is_private or is_solution or not is_code_cell:
            retained_lines = set(text.split("\n"))
            if removed := "\n".join(line for line in original.split("\n") if line not in retained_lines):
                result.withheld.append(WithheldText(f"cell {number}", removed, is_code_cell, not is_private))
        cell.source = text
    prose_filter.finish()
    result.errors += [f"cell {number}: {message}" for number, message in prose_filter.errors]
    _remove_saved_state(document)
    result.content = notebook.serialize(document)


def _locate_regions(lines: list[str], regions: list[Region]) -> tuple[set[int], set[int]]:
    """Return the numbers of the cells in which a students' part starts, and of those that a region extends over."""
    cell_numbers = [0]  # before each line
    for line in lines:
        cell_numbers.append(int(CELL.findall(f"{line}\n")[0]) if is_cell_heading(line) else cell_numbers[-1])
    marked = {cell_numbers[region.start] for region in regions if region.kind in ("part", "statement")}
    spans = (range(cell_numbers[region.start] + 1, cell_numbers[region.stop]) for region in regions)
    return marked, {number for span in spans for number in span}


def _clear_saved_state(content: bytes) -> bytes:
    """Return the notebook `content` without outputs, unknown metadata and unused attachments; as is if it has none."""
    document = notebook.parse_notebook(content)
    _remove_saved_state(document)
    return content if document == notebook.parse_notebook(content) else notebook.serialize(document)


def _remove_saved_state(document: Any) -> None:
    """Remove outputs, execution counts, unknown metadata and unreferenced attachments from `document`, in place."""
    document.metadata = {key: value for key, value in document.metadata.items() if key in NOTEBOOK_METADATA}
    for cell in document.cells:
        cell.metadata = {key: value for key, value in cell.metadata.items() if key in CELL_METADATA}
        if cell.cell_type == "code":
            cell.update(outputs=[], execution_count=None)
        for name in list(cell.get("attachments", ())):
            if f"attachment:{name}" not in unquote(cell.source):
                del cell.attachments[name]
