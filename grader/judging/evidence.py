"""The input of a judge, and the default judge."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from grader.judging.compare import DEFAULT_COMPARISON, ComparisonOptions, agree, find_difference
from grader.judging.normalize import convert_to_lists, count_array_elements
from grader.judging.numeric_hints import describe_relation, is_featureless
from grader.judging.tolerance import measure_rounding_errors
from grader.judging.verdict import Verdict, failed, passed
from grader.labspec.config import Variant
from grader.protocol.messages import ExecutionResult

T = TypeVar("T")
UNEXPLAINED_MESSAGE = "The result differs from the expected one."
# Lists use far more memory than arrays. An observation may exceed this only up to ten times the solution's size.
MAX_LIST_ELEMENTS = 1 << 22


class MalformedObservationError(Exception):
    """The observation is not one that the check could have returned."""


@dataclass
class JudgeUsage:
    """Which parts of its evidence a judge has used."""

    default_comparison: bool = False
    hidden_data: bool = False


@dataclass(frozen=True)
class Evidence:
    """The observations of a submission, the solution and the variants for one check."""

    case: str
    outcome: ExecutionResult
    expected: Any  # the solution's observation; for a timed check, the one made on the student's worker
    variants: Sequence[tuple[Variant, Any]]  # the variants that affect this check, with their observations
    variants_by_id: Mapping[str, Variant]  # every variant, by its id
    earlier: Mapping[str, Verdict]  # the verdicts of earlier rounds on this case, by the check's name
    hidden_data: Mapping[str, Any]
    comparison: ComparisonOptions = DEFAULT_COMPARISON
    samples: Sequence[Any] = ()  # the solution's observations under rounding noise
    usage: JudgeUsage = field(default_factory=JudgeUsage)

    @property
    def hidden(self) -> Mapping[str, Any]:
        """The hidden arrays of `data.py`, and the path of each file in `hidden/`. Access sets `usage.hidden_data`."""
        self.usage.hidden_data = True
        return self.hidden_data

    @cached_property
    def solution(self) -> Any:
        """The solution's observation, with arrays as lists."""
        return convert_to_lists(self.expected)

    @cached_property
    def seen(self) -> Any:
        """The student's observation, with arrays as lists. It is untrusted: `read` validates its type."""
        element_count = count_array_elements(self.outcome.observation)
        if element_count > MAX_LIST_ELEMENTS and element_count > 10 * count_array_elements(self.expected):
            raise MalformedObservationError(f"it holds {element_count:,} numbers")
        return convert_to_lists(self.outcome.observation)

    def read(self, kind: type[T]) -> T:
        """Return the student's observation as type `kind`. Raises MalformedObservationError if it does not convert."""
        try:
            return typed(self.seen, kind)
        except msgspec.ValidationError as error:
            raise MalformedObservationError(str(error)) from None

    def match(self, seen: Any, part: Callable[[Any], Any] = lambda observation: observation) -> Verdict:
        """Compare `seen` with `part(observation)` of the solution, then of each variant, and return the verdict."""
        return self._match(convert_to_lists(seen), lambda observation: part(convert_to_lists(observation)))

    def diagnose(self, variant_id: str, shown: str = "", **details: Any) -> Verdict:
        """Return the verdict of the variant `variant_id`, with `shown` as the example of a failure.

        A variant with a share of 1 passes, and its message becomes a note.
        """
        variant = self.variants_by_id[variant_id]
        if variant.share == 1:
            return passed(notes=(variant.message,) if variant.message else (), **details)
        return failed(variant.message, variant.share, example=shown, mistake=variant.id, **details)

    def _match(self, actual: Any, select_part: Callable[[Any], Any]) -> Verdict:
        """Implement `match` on unconverted values. Variants are tried in descending order of share."""
        self.usage.default_comparison = True
        expected = select_part(self.expected)
        comparison = self.comparison
        mismatch = find_difference(actual, expected, comparison)
        # The rounding errors only widen the tolerance, so they are computed only on a mismatch.
        if mismatch and self.samples:
            errors = measure_rounding_errors(expected, [select_part(sample) for sample in self.samples])
            comparison = replace(comparison, errors=errors)
            mismatch = find_difference(actual, expected, comparison)
        if mismatch is None:
            return passed()
        for variant, observation in sorted(self.variants, key=lambda entry: -entry[0].share):
            if agree(actual, select_part(observation), comparison) and (
                variant.share == 1 or not is_featureless(actual)
            ):
                return self.diagnose(variant.id, str(mismatch))
        behaviour = "None" if actual is None else actual
        return failed(
            UNEXPLAINED_MESSAGE,
            example=f"{mismatch}{describe_relation(actual, expected)}",
            behaviour=behaviour,
            blank=mismatch.actual is None,
        )


def typed(observation: Any, kind: type[T]) -> T:
    """Convert `observation` to type `kind`, coercing values such as "1" to 1. Raises msgspec.ValidationError."""
    return msgspec.convert(observation, kind, strict=False)


def by_equality(evidence: Evidence) -> Verdict:
    """Judge a check that has no judge of its own, by comparing the whole observation within the tolerances.

    A mismatch with the solution is then compared with each variant.
    """
    return evidence._match(evidence.outcome.observation, lambda observation: observation)
