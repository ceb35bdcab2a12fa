"""Judge a function that was observed under several calling conventions. The best try counts."""

from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

import msgspec
import numpy as np
from msgspec import Struct
from msgspec.structs import replace
from numpy.typing import NDArray

from grader.judging.compare import agree, show
from grader.judging.evidence import Evidence, MalformedObservationError, typed
from grader.judging.verdict import Verdict, crashed, failed
from grader.protocol.messages import ErrorInfo

_LABEL_DESCRIPTIONS = {"column": "shaped B x 1", "float": "as floats"}
_BUILTIN_OPTIONS = {"flat", "double", "logits", "real", *_LABEL_DESCRIPTIONS}


class NoteTemplates(Struct, frozen=True, kw_only=True):
    """The format strings of the notes that a lab may reword to refer to its own starter and handout."""

    label_format: str = "`{function}` needs labels {requirements}, not flat integers."
    tie_breaking: str = "`{function}` breaks ties differently from the solution."


DEFAULT_TEMPLATES = NoteTemplates()


class Try(Struct):
    """The observation of `try_each` under one convention. Subclasses declare the entries that `further` adds."""

    convention: list[str]
    results: list[dict[str, Any]] = []
    returned: str = ""
    fault: ErrorInfo | None = None
    sturdy: bool = True  # no exception on a batch of one row or of one class

    @property
    def values(self) -> list[Any]:
        return [result.get("value") for result in self.results]

    @property
    def is_constant(self) -> bool:
        """Whether all `values` are equal. It is also True for one result or none."""
        return all(value == self.values[0] for value in self.values)

    @property
    def pairs_rows(self) -> bool:
        """Whether the last two inputs give different values. They should differ only in the order of their labels.

        Under the wrong convention, a B x B broadcast then gives the same value for both.
        """
        return len(self.results) < 2 or not agree(self.values[-1], self.values[-2])

    def list_notes(self, function: str) -> list[str]:
        """Return the notes on `function` that do not affect its marks."""
        return [] if self.sturdy else [f"`{function}` crashes on a batch of one row or of one class."]


class Batch(Struct):
    """One input of a function, with the value and gradient that were observed on it."""

    pred: list[float]
    label: list[int]
    value: float
    gradient: list[float | None] | None = None  # an item is None where it could not be observed

    @property
    def arrays(self) -> tuple[NDArray[Any], NDArray[Any]]:
        return np.array(self.pred, float), np.array(self.label)


AnyTry = TypeVar("AnyTry", bound=Try)


class _Tries(Struct, Generic[AnyTry]):
    tries: list[AnyTry]


def best_try(
    evidence: Evidence,
    function: str,
    judge: Callable[[Evidence, AnyTry], Verdict | None],
    kind: type[AnyTry],
    *,
    templates: NoteTemplates = DEFAULT_TEMPLATES,
) -> Verdict:
    """Return the best verdict of `judge` over the tries, each read as `kind`, and record the fact `convention`.

    `judge` returns None for an inconclusive try. `function` is the name used in messages, and `templates` has the
    wording of the note on labels.
    """
    tries: list[AnyTry] = evidence.read(_Tries[kind]).tries  # type: ignore[valid-type]
    complete_tries = [attempt for attempt in tries if len(attempt.results) == len(evidence.solution["inputs"])]
    judged = [(verdict, attempt) for attempt in complete_tries if (verdict := judge(evidence, attempt))]
    if not judged:
        return _judge_missing_result(function, tries)
    # Real predictions are tried only for code that bypasses the stubbed ones, so they take precedence.
    verdict, best = max(judged, key=lambda pair: (pair[0].share, "real" in pair[1].convention, pair[1].pairs_rows))
    label_requirements = " and ".join(text for option, text in _LABEL_DESCRIPTIONS.items() if option in best.convention)
    label_notes = (
        [templates.label_format.format(function=function, requirements=label_requirements)]
        if label_requirements
        else []
    )
    is_constant = len(best.values) > 1 and len({show(value, 17) for value in best.values}) == 1  # NaN too
    # The observation is untrusted, so any other option that it lists is dropped.
    known_options = _BUILTIN_OPTIONS.union(evidence.solution["words"])
    return replace(
        verdict,
        notes=(*verdict.notes, *label_notes, *best.list_notes(function)) if verdict.share else (),
        flags=tuple(label_notes) if verdict.share else (),
        blank=verdict.blank or (is_constant and verdict.behaviour is not None),
        facts={"convention": sorted(known_options.intersection(best.convention))},
    )


def match(evidence: Evidence, seen: Try, *keys: str) -> Verdict:
    """Compare `keys` of the results in `seen` with the first try of the solution and of each variant."""
    input_texts = [describe(evidence, pred, label) for pred, label in evidence.solution["inputs"]]

    def select_results(observation: Any) -> list[dict[str, Any]]:
        pairs = zip(input_texts, observation["tries"][0]["results"], strict=True)
        return [{"input": input_text} | {key: result.get(key) for key in keys} for input_text, result in pairs]

    return evidence.match([{key: result.get(key) for key in keys} for result in seen.results], select_results)


def batches_of(results: Sequence[dict[str, Any]], inputs: list[Any], real: bool) -> list[Batch]:
    """Pair `results` with `inputs`. With `real`, use the predictions that each result reports.

    Raises MalformedObservationError if a result has the wrong type or length.
    """
    try:
        batches = [
            typed({**result, "pred": result.get("real") if real else pred, "label": label}, Batch)
            for result, (pred, label) in zip(results, inputs, strict=True)
        ]
    except (msgspec.ValidationError, ValueError) as error:
        raise MalformedObservationError(str(error)) from None
    if any(
        len(batch.label) != len(values) for batch in batches for values in (batch.pred, batch.gradient or batch.pred)
    ):
        raise MalformedObservationError("a result has the wrong length")
    return batches


def describe(evidence: Evidence, pred: list[float], label: list[int]) -> str:
    """Return a description of the input `pred` and `label` for a message."""
    batch_size = evidence.solution.get("batch_size")
    return f"pred {show(pred)} and label {show(label)}" + (f" in batches of {batch_size}" if batch_size else "")


def _judge_missing_result(function: str, tries: Sequence[Try]) -> Verdict:
    """Return the verdict when no try could be judged: an unusable return value, or the first try's exception."""
    if returned := [attempt.returned for attempt in tries if attempt.returned]:
        return failed(f"`{function}` returns {returned[-1]}, not one number.", facts={"returns_nothing": True})
    if not tries or not tries[0].fault:
        raise MalformedObservationError("no try gave a result or a fault")
    return crashed(tries[0].fault)
