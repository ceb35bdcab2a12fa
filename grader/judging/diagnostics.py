"""Notes, flags and holds that apply to a whole submission."""

from collections.abc import Iterable, Iterator, Sequence

from msgspec import Struct

from grader.judging.baseline import MAX_TEXT_LENGTH
from grader.protocol.messages import ExecutionResult
from grader.pysource.fingerprints import FunctionFingerprint


class SkippedStatement(Struct, frozen=True):
    """A top-level statement that was skipped during the import, and the reason."""

    file: str
    line: int
    text: str


class ImportResult(Struct, frozen=True):
    """The observation from importing one source file."""

    skipped: list[SkippedStatement]
    functions: dict[str, FunctionFingerprint]


def list_import_notes(imported: ImportResult) -> tuple[str, ...]:
    """Return a note for each of the first 20 statements that the import skipped."""
    return tuple(
        f"{statement.file}:{statement.line} was skipped: {statement.text}"[:MAX_TEXT_LENGTH]
        for statement in imported.skipped[:20]
    )


def flag_modified_functions(
    imported: ImportResult, solution: ImportResult, provided_functions: Sequence[str]
) -> Iterator[str]:
    """Yield a flag for each of `provided_functions` whose code in `imported` differs from that in `solution`."""
    for name in provided_functions:
        actual = imported.functions.get(name)
        expected = solution.functions.get(name)
        if actual and expected and actual.own != expected.own:
            yield f"`{name}` differs from the starter's."


def list_tamper_holds(outcomes: Iterable[ExecutionResult], solution: Iterable[ExecutionResult]) -> tuple[str, ...]:
    """Return a hold message for each tamper event in `outcomes`, with its first location.

    Events that also occur in `solution` are allowed, since they may be the subject of the lab.
    """
    allowed_events = {event for outcome in solution for event in outcome.tamper_events}
    locations = {
        event: location for outcome in reversed(list(outcomes)) for event, location in outcome.tamper_events.items()
    }
    messages = []
    for event, location in sorted(locations.items()):
        if event not in allowed_events:
            suffix = f" ({location})" if location else ""
            messages.append(f"The code reached for {event}{suffix}, so it may have answered the checks itself.")
    return tuple(messages)
