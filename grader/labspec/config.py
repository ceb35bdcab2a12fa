"""Schemas of `lab.toml` and `variants.toml`."""

import re
from collections.abc import Iterable, Iterator
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta, Struct, field, structs

T = TypeVar("T")
LAYOUT_CHECK_ID = "layout"
"""The id of the built-in check of the archive's name and file layout."""
TOTAL_ID = "total"
RESERVED_CHECK_IDS = TOTAL_ID, "import"

Points = Annotated[float, Meta(ge=0, le=1e6)]
Seconds = Annotated[float, Meta(gt=0, le=86400)]
Tolerance = Annotated[float, Meta(ge=0, le=1e300)]
Percent = Annotated[float, Meta(ge=0, le=100)]


class Record(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Base class of TOML tables. An unknown key is an error, so that a misspelt one does not select a default."""


class Limits(Record, frozen=True):
    """Resource limits of a submission: CPU seconds per check and for the import, and memory."""

    cpu: Seconds = 5
    import_cpu: Seconds = 30
    memory_mb: Annotated[int, Meta(ge=64)] = 2048


class Late(Record, frozen=True):
    """The late-submission penalty policy."""

    percent_per_day: Percent = 0  # of the earned total, for each day or part of one
    grace_minutes: Annotated[float, Meta(ge=0)] = 0
    max_percent: Percent = 100


class Scale(Record, frozen=True):
    """A linear mapping from a metric on hidden data to points: no points at `zero`, full points at `full`."""

    metric: str
    zero: float
    full: float
    labels: str = "labels"  # a file of hidden/, or a hidden array of data.py


class Check(Record, frozen=True, omit_defaults=True):
    """One rubric item. The field names are keys of `lab.toml`."""

    id: str  # `loss`, or `loss.svm` for one of its cases
    title: str
    points: Points
    needs: tuple[str, ...] = ()  # prerequisite checks, which must have earned points
    file: str | None = None  # the module passed as `student`; None until `Config.file` is applied as the default
    function: str = ""  # the student's function under test, used to locate errors
    round: Annotated[int, Meta(ge=1)] = 1
    cpu: Seconds | None = None
    timed: bool = False
    rtol: Tolerance | None = None
    atol: Tolerance | None = None
    forbid: tuple[str, ...] = ()
    pytest: str = ""  # the pytest node id of its tests
    scale: Scale | None = None
    manual: bool = False  # graded by a TA
    show: tuple[str, ...] = ()  # glob patterns of the files shown to the TA, each with optional `#` and cell numbers
    public: bool = False  # the students' kit runs it
    hide_inputs: bool = False  # omit the inputs from the feedback

    @property
    def name(self) -> str:
        """The id without its case, which names the check's function, judge and plan."""
        return self.id.partition(".")[0]

    @property
    def case(self) -> str:
        """The part of the id after the dot, or "" if the check has no cases."""
        return self.id.partition(".")[2]


class _CheckWithCases(Check, frozen=True):
    """A `[[check]]` table of `lab.toml`, which expands to one check for each case in `each`."""

    points: Points | dict[str, Points]  # type: ignore[assignment]
    each: tuple[str, ...] = ()


class Rubric(Struct, frozen=True):
    """The checks and the late policy, from which verdicts are converted to points."""

    checks: tuple[Check, ...]
    late: Late

    @property
    def check_ids(self) -> list[str]:
        return [check.id for check in self.checks]

    @property
    def manual_checks(self) -> dict[str, Check]:
        """The manually graded checks, by id."""
        return {check.id: check for check in self.checks if check.manual}

    @property
    def max_points(self) -> float:
        return round(sum(check.points for check in self.checks), 2)


class Config(Record, frozen=True):
    """The contents of `lab.toml`."""

    name: str
    title: str
    suffix: str
    check: tuple[_CheckWithCases, ...]
    version: str = "1"
    file: str = "assignment.py"
    imports: tuple[str, ...] = ()
    given: tuple[str, ...] = ()
    seed: int = 0
    data_seed: Annotated[int, Meta(ge=0)] = 1
    fresh_data: bool | None = None  # each results directory generates its own data set
    limits: Limits = Limits()
    late: Late = Late()

    def __post_init__(self) -> None:
        _validate_format(
            "`name`", self.name, r"[\w.-]+", "letters, digits, dots, dashes and underscores, such as `lab-5`"
        )
        _validate_format("`suffix`", self.suffix, r"\w+", "letters, digits and underscores, such as `L5`")

    def build_rubric(self) -> Rubric:
        """Expand the check tables into a rubric. Raises ValueError, naming the field, if they are inconsistent."""
        checks: dict[str, Check] = {}
        for table in self.check:
            for check in self._expand_cases(table):
                if check.id in checks or table.id in RESERVED_CHECK_IDS:
                    raise ValueError(f"check `{table.id}`: `id` is reserved or used twice")
                needs = tuple(need if need in checks else f"{need}.{check.case}" for need in table.needs)
                if not checks.keys() >= set(needs):
                    raise ValueError(f"check `{table.id}`: `needs` may name only checks above it")
                if any(checks[need].manual for need in needs):
                    raise ValueError(f"check `{table.id}`: `needs` may not name a `manual` check")
                if check.public and not all(checks[need].public or need == LAYOUT_CHECK_ID for need in needs):
                    raise ValueError(f"check `{table.id}`: a `public` check can need only public ones")
                checks[check.id] = structs.replace(check, needs=needs)
        return Rubric(tuple(checks.values()), self.late)

    def _expand_cases(self, table: _CheckWithCases) -> Iterator[Check]:
        """Validate `table`, and yield a check for each of its cases, with the lab's defaults applied."""
        _validate_check_table(table)
        fields: dict[str, Any] = {name: getattr(table, name) for name in Check.__struct_fields__}
        fields["function"] = table.function.rpartition(".")[2]  # a method may be qualified with its class
        fields["file"] = self.file if table.file is None else table.file
        fields["cpu"] = table.cpu or self.limits.cpu
        for case in table.each or [""]:
            fields["id"] = f"{table.id}.{case}" if case else table.id
            fields["points"] = table.points[case] if isinstance(table.points, dict) else table.points
            yield Check(**fields)


class Variant(Record, frozen=True):
    """A small edit of the solution: an accepted alternative (`share` is 1) or a known mistake."""

    id: str
    checks: Annotated[tuple[str, ...], Meta(min_length=1)]
    edits: Annotated[tuple[tuple[str, str], ...], Meta(min_length=1)]
    share: Annotated[float, Meta(ge=0, le=1)] = 0
    message: str = ""
    file: str = ""  # the file to edit, if the old text occurs in several
    combined: tuple[str, ...] = field(default=(), name="with")  # accepted variants to which it is also applied
    judged: bool = False  # a judge recognises it; it is not compared with students
    costs: tuple[str, ...] = ()  # other checks that it may fail


class Survivor(Record, frozen=True):
    """A mutant that is expected to earn full points, identified by its mutated `line`."""

    line: str
    reason: str


class Variants(Record, frozen=True):
    """The contents of `variants.toml`."""

    variant: tuple[Variant, ...] = ()
    survivor: tuple[Survivor, ...] = ()


def parse_toml(content: bytes, schema: type[T]) -> T:
    """Decode the TOML `content` as `schema`. Raises ValueError if it is invalid."""
    return msgspec.toml.decode(content.decode("utf-8-sig"), type=schema)


def expand_check_ids(names: Iterable[str], check_ids: Iterable[str]) -> tuple[str, ...]:
    """Return the `check_ids` that `names` select: `loss` selects every `loss.CASE`.

    Raises ValueError if a name selects none.
    """
    check_ids = list(check_ids)
    names = set(names)
    check_names = {check_id.partition(".")[0] for check_id in check_ids}
    if unknown_names := names - {*check_ids, *check_names}:
        raise ValueError(f"there is no check `{min(unknown_names)}`; there are {', '.join(check_ids)}")
    return tuple(check_id for check_id in check_ids if check_id in names or check_id.partition(".")[0] in names)


def _validate_check_table(table: _CheckWithCases) -> None:
    """Raise ValueError if `table` has a malformed id or case name, or incompatible keys."""
    id_format = "a small letter, then small letters, digits and underscores, such as `loss_2`"
    for name in table.id, *table.each:
        _validate_format(f"check `{table.id}`: an `id` or a case", name, r"[a-z][a-z0-9_]*", id_format)
    if isinstance(table.points, dict) and table.points.keys() != set(table.each):
        raise ValueError(f"check `{table.id}`: `points` must be a number, or have one for every case in `each`")
    if table.pytest and (table.each or table.scale or table.timed):
        raise ValueError(f"check `{table.id}`: `pytest` does not go with `each`, `scale` or `timed`")
    if table.manual and (table.pytest or table.scale or table.timed or table.forbid or table.id == LAYOUT_CHECK_ID):
        raise ValueError(f"check `{table.id}`: a `manual` check runs nothing. It takes `show`, `each` and `needs`")
    if table.public and (table.manual or table.scale or table.timed):
        raise ValueError(f"check `{table.id}`: a `manual`, `scale` or `timed` check cannot be `public`")
    if table.show and not table.manual:
        raise ValueError(f"check `{table.id}`: `show` goes with `manual = true`")


def _validate_format(field_label: str, value: str, pattern: str, format_description: str) -> None:
    """Raise ValueError, quoting `field_label` and `format_description`, unless `value` matches `pattern`."""
    if not re.fullmatch(pattern, value):
        raise ValueError(f"{field_label} is `{value}`, and must be {format_description}")
