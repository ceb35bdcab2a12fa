"""Listing what a lab withholds from students, in a form that files can be searched for."""

import ast
import math
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import PurePosixPath

from grader.authoring.leak_scanner import (
    MIN_SIGNIFICANT_LENGTH,
    Secret,
    compute_digest,
    iterate_line_chunks,
    normalize_line,
    normalize_text,
)
from grader.authoring.public_subset import PUBLIC_JUDGES_MODULE, extract_public_lab
from grader.file_tree import CODE_SUFFIXES, get_subtree, match_paths
from grader.labspec import notebook, templating
from grader.labspec.lab import Lab
from grader.labspec.starter import StarterFile, WithheldText, blank_file
from grader.pysource.parsing import parse_tree
from grader.pysource.text import decode_with_fallback

MIN_COPIED_FRACTION = 0.8  # of a secret's significant lines
MAX_SAMPLED_LINES = 200
MIN_FILE_BYTES = 8
REMOVE_COPY_REMEDIATION = "Remove that text, or the file."


class LabSecrets:
    """An iterable of the secrets of `lab`: withheld solution text, private code and hidden data."""

    def __init__(self, lab: Lab) -> None:
        self.lab = lab
        self.overrides = get_subtree(lab.files, "starter")

    @cached_property
    def blanked(self) -> dict[str, StarterFile]:
        """Each source file of the solution, blanked. It includes those that provided/ has too."""
        files = get_subtree(self.lab.files, "solution") | self.lab.solution
        return {path: blank_file(path, files[path]) for path, text in templating.decode_sources(files).items() if text}

    def __iter__(self) -> Iterator[Secret]:
        for path, blanked in self.blanked.items():
            for withheld in blanked.withheld:
                yield from self._describe_withheld_text(path, withheld)
            if blanked.has_parts and path in self.lab.solution:
                digest = compute_digest(self.lab.solution[path])
                if digest != compute_digest(blanked.content):
                    yield Secret(f"a copy of {self.get_lab_path(path)}", "Remove it.", digest=digest)
        for path in self.lab.solution:
            if not path.endswith(CODE_SUFFIXES):
                yield from self._describe_result_file(path)
            elif path in self.blanked and not self.blanked[path].has_parts:
                yield from self._describe_unmarked_file(path)
            if path in self.blanked and self.overrides.get(path) != self.lab.solution[path]:
                yield Secret(f"{self.get_lab_path(path)}, compiled", "Remove it.", module=PurePosixPath(path).stem)
        yield from self._describe_private_code()
        for path in self.lab.files:
            if path.startswith("hidden/"):
                yield _describe_data_file(path, self.lab.files[path], "Remove the copy or link, or the hidden file.")

    def get_lab_path(self, path: str) -> str:
        """Return the path of the solution's file `path`, relative to the lab directory."""
        return self.lab.get_solution_path(path).relative_to(self.lab.directory).as_posix()

    @cached_property
    def _starter_text(self) -> bytes:
        """The normalised code outside the marked parts, which is public."""
        starter_files = {path: blanked.content for path, blanked in self.blanked.items() if blanked.has_parts}
        lines = (line for text in templating.decode_sources(starter_files).values() for line in _remove_comments(text))
        return b"".join(map(normalize_line, lines))

    def _describe_withheld_text(self, path: str, withheld: WithheldText) -> Iterator[Secret]:
        """Yield a secret for the text `withheld` from the solution's file `path`, if it is distinctive enough."""
        description = f"what {self.get_lab_path(path)} withholds at {withheld.location}"
        remediation = f"{REMOVE_COPY_REMEDIATION} If students may have it, move it outside the markers."
        text_lines = withheld.text.split("\n")
        lines = _get_significant_lines(text_lines, self._starter_text)
        all_lines = list(dict.fromkeys(filter(None, map(normalize_line, text_lines))))
        if withheld.is_code and (not lines or (len(lines) == 1 and not lines[0].startswith(b"return"))):
            # Any program may have a short part, or a single assignment, so these count only with their context.
            lines = []
            if b"".join(all_lines) in self._starter_text:
                return
            all_lines = list(dict.fromkeys([*all_lines, *filter(None, map(normalize_line, withheld.context))]))
        is_overridden = path in self.overrides and withheld.is_code and withheld.is_answer
        # The author's starter may have all but one token of a part, as when it has a planted bug.
        exempt_path = f"starter/{path}" if is_overridden and self._has_other_version(path, text_lines) else ""
        if lines:
            yield _describe_code(description, remediation, lines, exempt_path)
        elif withheld.is_code and (is_overridden or len(b"".join(all_lines)) >= MIN_SIGNIFICANT_LENGTH):
            yield Secret(description, remediation, tuple(all_lines), len(all_lines), exempt_path=exempt_path)

    def _has_other_version(self, path: str, text_lines: list[str]) -> bool:
        """Return True unless the author's starter has exactly the code of `text_lines`, with its indentation."""
        starter_lines = _remove_comments(templating.decode_source(path, self.overrides[path]))
        return _join_indented(_remove_comments("\n".join(text_lines))) not in _join_indented(starter_lines)

    def _describe_unmarked_file(self, path: str) -> Iterator[Secret]:
        """Yield secrets for the solution's file `path`, which has no markers: its lines that the starter lacks.

        If starter/ has no version of the file, also yield a secret for each checked function.
        """
        text = templating.decode_source(path, self.lab.solution[path])
        starter = templating.decode_source(path, self.overrides[path]) if path in self.overrides else ""
        public_text = self._starter_text + normalize_text(starter)
        is_published = path in self.lab.starter and path not in self.overrides  # an __init__.py with only imports
        name = self.get_lab_path(path)
        text_lines = text.split("\n")
        if lines := _get_significant_lines(text_lines, public_text):
            yield _describe_code(f"the code of {name}", REMOVE_COPY_REMEDIATION, lines)
        elif not starter and not is_published and any(map(normalize_line, text_lines)):
            yield Secret(name, REMOVE_COPY_REMEDIATION, digest=compute_digest(self.lab.solution[path]))
        checked_functions = {check.function for check in self.lab.checks} | {
            function for _, function in self.lab.entry_points
        }
        for node in ast.walk(parse_tree(text)):
            if isinstance(node, ast.FunctionDef) and node.name in checked_functions and not starter:
                lines = _get_significant_lines(text_lines[node.lineno : node.end_lineno], public_text)
                if lines and not node.name.startswith("__"):
                    location = notebook.format_location(text, node.lineno)
                    yield _describe_code(f"`{node.name}` of {name}, {location}", REMOVE_COPY_REMEDIATION, lines)

    def _describe_result_file(self, path: str) -> Iterator[Secret]:
        """Yield a secret for the solution's non-code file `path`, if a check names it or `show` matches it."""
        checks = "".join(templating.decode_sources(self.lab.get_module_files("checks") | self.lab.tests).values())
        is_shown = any(match_paths(pattern, [path]) for pattern in self.lab.layout.shown)
        content = self.lab.solution[path]
        is_template = is_shown and self.overrides.get(path) == content and path.endswith((".md", ".txt", ".tex"))
        if (is_shown or PurePosixPath(path).name in checks) and len(content) >= MIN_FILE_BYTES and not is_template:
            remediation = f"Remove the copy. If it is an input and not an answer, keep it only as provided/{path}."
            yield Secret(f"a copy of {self.get_lab_path(path)}", remediation, digest=compute_digest(content))

    def _describe_private_code(self) -> Iterator[Secret]:
        """Yield secrets for the private checks, judges, tests and configuration files."""
        lab = self.lab
        public_lab = extract_public_lab(lab)
        public_code = public_lab.get_module_files("checks") | public_lab.get_module_files("judges") | public_lab.tests
        public_text = self._starter_text + normalize_text("\n".join(templating.decode_sources(public_code).values()))
        private_checks = {check.name for check in lab.checks if not check.public}
        private_checks |= {
            check.pytest.partition("[")[0].rpartition("::")[2] for check in lab.checks if not check.public
        }
        for path, text in templating.decode_sources(lab.get_module_files("checks") | lab.tests).items():
            text_lines = text.split("\n")
            for node in ast.walk(parse_tree(text)):
                if isinstance(node, ast.FunctionDef) and node.name in private_checks:
                    # With its `def` line, since an example for students may make the same call.
                    lines = _get_significant_lines(text_lines[node.lineno - 1 : node.end_lineno], public_text)
                    remediation = (
                        f"{REMOVE_COPY_REMEDIATION} If students may have it, set `public = true` on the check."
                    )
                    if lines:
                        yield _describe_code(f"the private check at {path}, line {node.lineno}", remediation, lines)
        private_files = {
            "lab.toml",
            "variants.toml",
            "checks.py",
            "checks/__init__.py",
            *lab.get_module_files("data"),
            *lab.tests,
        }
        private_files |= {
            path
            for path in lab.get_module_files("judges")
            if not path.startswith((f"{PUBLIC_JUDGES_MODULE}.py", f"{PUBLIC_JUDGES_MODULE}/"))
        }
        private_files |= {path for path in lab.files if "/" not in path and path.startswith("test_")}
        for path in sorted(private_files & lab.files.keys()):
            text_lines = decode_with_fallback(lab.files[path])[0].split("\n")
            if (lines := _get_significant_lines(text_lines, public_text)) and not path.endswith("conftest.py"):
                yield _describe_code(f"the text of {path}", REMOVE_COPY_REMEDIATION, lines)
            if path in ("checks.py", "judges.py"):
                yield Secret(f"{path}, compiled", "Remove it.", module=path.removesuffix(".py"))
        yield Secret("a copy of lab.toml", REMOVE_COPY_REMEDIATION, digest=compute_digest(lab.files["lab.toml"]))


def _get_significant_lines(text_lines: Iterable[str], public_text: bytes) -> list[bytes]:
    """Return the distinct normalised lines of at least MIN_SIGNIFICANT_LENGTH, except imports and `public_text`."""
    lines = (normalize_line(line) for line in text_lines if not line.lstrip().startswith(("import ", "from ")))
    return list(
        dict.fromkeys(line for line in lines if len(line) >= MIN_SIGNIFICANT_LENGTH and line not in public_text)
    )


def _describe_code(description: str, remediation: str, lines: list[bytes], exempt_path: str = "") -> Secret:
    """Return a secret that matches a file with at least MIN_COPIED_FRACTION of `lines`."""
    min_line_count = math.ceil(MIN_COPIED_FRACTION * len(lines))
    return Secret(description, remediation, tuple(lines), min_line_count, exempt_path=exempt_path)


def _describe_data_file(path: str, content: bytes, remediation: str) -> Secret:
    """Return a secret that matches a copy of the file, or a table that has every one of its first rows."""
    rows = next(iterate_line_chunks(content), [])
    rows = rows[1 : MAX_SAMPLED_LINES + 1] or rows  # without the header
    lines = {row: None for row in rows if len(row) >= MIN_SIGNIFICANT_LENGTH}
    if 2 * len(lines) <= len(rows):  # short rows and repeated class names occur in training data too
        lines = {}
    digest = compute_digest(content) if len(content) >= MIN_FILE_BYTES else b""
    return Secret(
        f"the contents of {path}", remediation, tuple(lines), len(lines), digest, is_code=path.endswith(CODE_SUFFIXES)
    )


def _remove_comments(text: str) -> list[str]:
    """Return the non-blank lines of `text`, each truncated at its first `#`, even one inside a string."""
    return [code for line in text.split("\n") if (code := line.partition("#")[0].rstrip())]


def _join_indented(lines: list[str]) -> bytes:
    """Join the normalised `lines`, each prefixed with its indentation width, for substring comparison."""
    return b"".join(b"\n%d:%s\n" % (len(line) - len(line.lstrip()), normalize_line(line)) for line in lines)
