"""Decoding, editing and querying source files, to derive variants and starters from the solution."""

import ast
import re
import textwrap
from collections.abc import Iterable, Mapping, Sequence

from grader.file_tree import CODE_SUFFIXES, FileTree
from grader.labspec import notebook
from grader.labspec.markers import parse_markers, replace_regions
from grader.pysource.notebook import is_notebook
from grader.pysource.parsing import parse_tree
from grader.pysource.text import decode_with_fallback


def decode_source(path: str, content: bytes) -> str:
    """Return the Python source of the module or notebook `content`, whose path is `path`.

    Return "" for a damaged notebook.
    """
    return notebook.convert_to_text_cached(content) if is_notebook(path, content) else decode_with_fallback(content)[0]


def decode_sources(files: Mapping[str, bytes]) -> dict[str, str]:
    """Return the Python source of each module and notebook in `files`, by path."""
    return {path: decode_source(path, files[path]) for path in files if path.endswith(CODE_SUFFIXES)}


def find_differing_modules(files: FileTree, other_files: Mapping[str, bytes]) -> list[str]:
    """Return the .py paths in both `files` and `other_files` whose sources differ other than in spacing."""
    common_paths = sorted(path for path in files if path.endswith(".py") and path in other_files)
    return [
        path
        for path in common_paths
        if decode_source(path, files[path]).split() != decode_source(path, other_files[path]).split()
    ]


def replace_source(files: FileTree, path: str, text: str, keep_outputs: bool = False) -> FileTree:
    """Return a copy of `files` with `text` as the source of `path`. A notebook loses outputs unless `keep_outputs`."""
    if is_notebook(path, files.get(path, b"")):
        return files | {path: notebook.replace_code(files[path], text, keep_outputs)}
    return files | {path: text.encode()}


def apply_text_edits(source: str, edits: Iterable[Sequence[str]]) -> str:
    """Apply the (old, new) `edits` to `source`. Raises ValueError unless each old text occurs exactly once."""
    for old, new in edits:
        if source.count(old) != 1:
            raise ValueError(f"{old!r} must occur once in the solution, and occurs {source.count(old)} times")
        source = source.replace(old, new)
    return source


def apply_file_edits(files: FileTree, edits: Iterable[Sequence[str]], preferred_paths: Sequence[str] = ()) -> FileTree:
    """Apply each of the (old, new) `edits` to the one file in `files` that contains its old text.

    `preferred_paths` break ties. Raises ValueError if an old text is missing or ambiguous.
    """
    for old, new in edits:
        sources = decode_sources(files)
        paths = [path for path, text in sources.items() if old in text]
        paths = [path for path in paths if path in preferred_paths] or paths
        if len(paths) > 1:
            raise ValueError(f"{old!r} occurs in {' and '.join(paths)}. Say which to edit with `file`")
        if not paths:
            raise ValueError(f"{old!r} must occur once in the solution, and occurs 0 times")
        files = replace_source(files, paths[0], apply_text_edits(sources[paths[0]], [(old, new)]))
    return files


def contains_identifier(source: str, name: str) -> bool:
    """Return True if `name` occurs in `source` as a whole word outside a comment."""
    return name in source and bool(re.search(rf"^[^#\n]*\b{re.escape(name)}\b", source, re.MULTILINE))


def map_top_level_names(source: str) -> dict[str, str]:
    """Map each top-level function and class in `source` to its own name, and each method to its class's name."""
    definitions = [node for node in parse_tree(source).body if isinstance(node, ast.FunctionDef | ast.ClassDef)]
    members = [
        (member, definition)
        for definition in definitions
        if isinstance(definition, ast.ClassDef)
        for member in definition.body
    ]
    methods = {member.name: definition.name for member, definition in members if isinstance(member, ast.FunctionDef)}
    return methods | {definition.name: definition.name for definition in definitions}


def find_marked_lines(source: str) -> set[int]:
    """Return the one-based numbers of the lines of `source` that are marked for students to write."""
    regions = [region for region in parse_markers(source).regions if region.kind in ("part", "statement")]
    return {index + 1 for region in regions for index in range(region.start, region.stop)}


def get_part_bodies(source: str) -> list[str]:
    """Return the text of each part between an opening and a closing marker, in order."""
    lines = source.split("\n")
    return ["\n".join(lines[part.start : part.stop]) for part in parse_markers(source).regions if part.kind == "part"]


def fill_parts(source: str, bodies: Sequence[str]) -> str:
    """Return `source` with its marked parts replaced by `bodies`, in order.

    Each body is re-indented to its part. Raises ValueError unless there is one body for each part.
    """
    parts = [region for region in parse_markers(source).regions if region.kind == "part"]
    dedented = [textwrap.dedent(body).strip("\n") for body in bodies]
    return replace_regions(source, list(zip(parts, dedented, strict=True)))


def blank_source(source: str) -> str:
    """Return `source` with each withheld region replaced by its placeholder."""
    return replace_regions(source, [(region, region.placeholder) for region in parse_markers(source).regions])


def find_student_written_lines(solution: str, starter: str) -> set[int]:
    """Return the numbers of the marked lines of `solution` or, if it has none, of the lines not in `starter`."""
    starter_lines = set(starter.split("\n"))
    return find_marked_lines(solution) or {
        number for number, line in enumerate(solution.split("\n"), 1) if line not in starter_lines
    }


def is_imported(path: str, sources: Iterable[str]) -> bool:
    """Return True if an import line in any of `sources` contains the module name of `path`, ignoring its package."""
    name = re.escape(path.removesuffix("/__init__.py").rpartition("/")[2].removesuffix(".py"))
    return any(re.search(rf"^[ \t]*(from|import) [\w., ]*\b{name}\b", text, re.MULTILINE) for text in sources)
