"""Map source locations to notebook cells. The sandbox sees a notebook as one concatenated source text."""

import re

from msgspec.structs import replace

from grader.file_tree import FileTree, resolve_submitted_path
from grader.judging.marks import Where
from grader.judging.verdict import SubmissionResult, Verdict
from grader.labspec import notebook
from grader.pysource.notebook import is_notebook

LOCATION_PATTERN = re.compile(r'File "([^"]+)", line (\d{1,7})|([\w./-]+\.(?:py|ipynb)):(\d{1,7})')


def map_locations_to_cells(result: SubmissionResult, files: FileTree) -> SubmissionResult:
    """Return `result` with each location given as the submitted path in `files` and, for a notebook, its cell."""

    def resolve_location(file: str, line: int) -> Where:
        submitted_path = resolve_submitted_path(file, files)
        has_cells = submitted_path in files and is_notebook(submitted_path, files[submitted_path])
        return Where(
            submitted_path,
            line,
            notebook.format_location(notebook.convert_to_text_cached(files[submitted_path]), line) if has_cells else "",
        )

    def rewrite_match(match: re.Match[str]) -> str:
        file, line = match[1] or match[3], int(match[2] or match[4])
        location = resolve_location(file, line)
        return match[0] if location == Where(file, line) else str(location)

    def rewrite_text(text: str) -> str:
        return LOCATION_PATTERN.sub(rewrite_match, text)

    def rewrite_verdict(verdict: Verdict) -> Verdict:
        location = verdict.where and resolve_location(verdict.where.file, verdict.where.line)
        return replace(verdict, where=location, traceback=rewrite_text(verdict.traceback))

    return replace(
        result,
        verdicts={check_id: rewrite_verdict(verdict) for check_id, verdict in result.verdicts.items()},
        notes=tuple(map(rewrite_text, result.notes)),
        flags=tuple(map(rewrite_text, result.flags)),
        holds=tuple(map(rewrite_text, result.holds)),
        import_error=rewrite_text(result.import_error),
    )
