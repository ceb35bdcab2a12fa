"""Recognises errors and warnings that are caused by the version of Python or of a library."""

import linecache
import re
import sys
import traceback
from collections.abc import Iterator, Mapping
from types import FrameType, ModuleType

from grader.runtime import library_changes
from grader.runtime.library_changes import Release
from grader.runtime.operand_sizes import get_operand_size

_LIBRARIES = frozenset(library_changes.OLDEST_INSTALLABLE_VERSIONS)
_REQUIREMENTS = "the lab's requirements.txt"
_MAX_MESSAGE_LENGTH = 20_000
_KEYWORD_PATTERNS = (
    r"(?:(?P<function>\w+)(?:\.__init__|\.__new__)?\(\) )?got an unexpected keyword argument '(?P<keyword>\w+)'",
    r"Invalid parameter '(?P<keyword>\w+)' for estimator (?P<function>\w+)",
    r"(?P<function>)keyword grid_(?P<keyword>\w+) is not recognized",
    r"(?P<function>annotate)\(\) missing 1 required positional argument: 'text'(?P<keyword>)",
)
_NUMERIC_REDUCTIONS = frozenset(
    ["mean", "median", "std", "var", "sem", "skew", "kurt", "quantile", "sum", "prod", "corr", "cov", "corrwith"]
)
_NON_NUMERIC_PATTERN = re.compile(
    r"[Cc]ould not convert|Cannot convert|agg function failed|does not support|Cannot perform reduction"
    r"|unsupported operand|can only concatenate"
)

ChangeIndex = dict[tuple[str, str], list[Release]]


def _build_index(table: Mapping[Release, str]) -> ChangeIndex:
    """Map each (owner, member) of `table` to the releases that changed it."""
    index: ChangeIndex = {}
    for release, entries in table.items():
        for entry in entries.split():
            owners, members = entry.split(":")
            for owner in owners.split(","):
                for member in members.split(","):
                    index.setdefault((owner, member), []).append(release)
    return index


_REMOVED_NAMES = _build_index(library_changes.REMOVED_NAMES)
_ADDED_NAMES = _build_index(library_changes.ADDED_NAMES)
_REMOVED_KEYWORDS = _build_index(library_changes.REMOVED_KEYWORDS)
_ADDED_KEYWORDS = _build_index(library_changes.ADDED_KEYWORDS)


def find_version_conflict(error: BaseException) -> str:
    """Return a hold sentence if another version of Python or of a library would not raise `error`, otherwise "".

    Call this soon after `error` is caught: some rules read the variables of the frames in its traceback.
    """
    try:
        text = f"{type(error).__name__}: {str(error)[:_MAX_MESSAGE_LENGTH]}"
        frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
        locations = traceback.extract_tb(error.__traceback__, limit=len(frames))
        return (
            _find_name_conflict(error, text)
            or _find_keyword_conflict(text, frames)
            or _find_message_conflict(text)
            or _find_source_conflict(text, frames, locations)
            or _find_positional_conflict(text, frames)
            or _find_numpy_conflict(text, frames, locations)
            or _find_date_conflict(text, frames)
            or _find_pandas_conflict(error, text, frames)
            or _find_pickle_conflict(error, text, frames)
        )
    except Exception:  # a submission can define the exception's __str__ and attributes
        return ""


def find_version_warning(category: type[Warning], message: str) -> str:
    """Return a hold sentence if the warning shows that results may differ between versions, otherwise ""."""
    match = re.match(r"Trying to unpickle estimator \w+ from version (\d[\w.]{0,15}) when using", message)
    if match and (installed := _get_installed_version("sklearn")):
        cause = f"This was saved with scikit-learn {match[1]}, and the sandbox has {installed}"
        if _parse_version(match[1]) < _parse_version(library_changes.OLDEST_INSTALLABLE_VERSIONS["sklearn"]):
            return f"{cause}. {_describe_unavailable_pin(f'scikit-learn=={match[1]}')}"
        return f"{cause}. Pin `scikit-learn=={match[1]}` in {_REQUIREMENTS}"
    if category.__name__ == "ChainedAssignmentError":
        return _describe_removal(("pandas", "3.0"))
    if re.match(r"This figure was saved with matplotlib version", message):
        return _describe_pickle("matplotlib")
    return ""


def _get_installed_version(library: str) -> str:
    """Return the version of `library`, or "" if it has not been imported and so cannot have raised an error."""
    if library == "python":
        return "{}.{}".format(*sys.version_info)
    match = re.match(r"\d+(\.\d+){1,2}", str(getattr(sys.modules.get(library), "__version__", "")))
    return match[0] if match else ""


def _parse_version(version: str) -> tuple[int, ...]:
    """Return only the major and minor numbers of `version`, so that patch releases compare equal."""
    return tuple(int(number) for number in re.findall(r"\d+", version)[:2])


def _get_display_name(library: str) -> str:
    return library_changes.DISPLAY_NAMES.get(library, library)


def _get_distribution_name(library: str) -> str:
    return library_changes.DISTRIBUTION_NAMES.get(library, library)


def _describe_unavailable_pin(requirement: str) -> str:
    return f"The pin `{requirement}` has no wheel for the sandbox's Python, so review it manually"


def _describe_removal(release: Release) -> str:
    """Return the sentence for a feature that `release` removed, or "" if the installed version is older."""
    library, version = release
    installed = _get_installed_version(library)
    if not installed or _parse_version(installed) < _parse_version(version):
        return ""
    cause = f"This needs {_get_display_name(library)} before {version}, and the sandbox has {installed}"
    if library == "python":
        return f"{cause}. Python cannot be pinned in {_REQUIREMENTS}, so review it manually"
    requirement = f"{_get_distribution_name(library)}<{version.removesuffix('.0')}"
    if _parse_version(version) <= _parse_version(library_changes.OLDEST_INSTALLABLE_VERSIONS[library]):
        return f"{cause}. {_describe_unavailable_pin(requirement)}"
    return f"{cause}. Pin `{requirement}` in {_REQUIREMENTS}"


def _describe_addition(release: Release) -> str:
    """Return the sentence for a feature that `release` added, or "" if the installed version has it."""
    library, version = release
    installed = _get_installed_version(library)
    if not installed or _parse_version(installed) >= _parse_version(version):
        return ""
    cause = f"This needs {_get_display_name(library)} {version} or later, and the sandbox has {installed}"
    if library == "python":
        return f"{cause}. Run the sandbox with that Python, or review it manually"
    return f"{cause}. Pin `{_get_distribution_name(library)}>={version}` in {_REQUIREMENTS}"


def _describe_pickle(library: str) -> str:
    """Return the sentence for a pickle from another version of `library`, or "" if `library` is not imported."""
    installed = _get_installed_version(library)
    if not installed:
        return ""
    return (
        f"This was made with another version of {_get_display_name(library)}, and the sandbox has {installed}. "
        f"Pin `{_get_distribution_name(library)}` to the student's version in {_REQUIREMENTS}"
    )


def _describe_changes(key: tuple[str, str], removed: ChangeIndex, added: ChangeIndex) -> Iterator[tuple[str, str]]:
    """Yield the library and the sentence for each change of `key` that affects the installed version."""
    for index, describe in ((added, _describe_addition), (removed, _describe_removal)):
        for release in index.get(key, []):
            if sentence := describe(release):
                yield release[0], sentence


def _get_library(module_name: object) -> str:
    """Return the library that contains the module `module_name`, "python" for a standard module, or ""."""
    package = str(module_name).partition(".")[0]
    if package == "mpl_toolkits":
        return "matplotlib"
    if package in sys.stdlib_module_names:
        return "python"
    return package if package in _LIBRARIES else ""


def _get_frame_library(frame: FrameType) -> str:
    return _get_library(frame.f_globals.get("__name__"))


def _get_classes(value: object) -> list[tuple[str, str]]:
    """Return the library and the name of each class of `value`, or of each base if `value` is a class."""
    value_class = value if isinstance(value, type) else type(value)
    return [(_get_library(base.__module__), base.__name__) for base in value_class.__mro__]


def _find_missing_names(error: BaseException, text: str) -> Iterator[tuple[str, str, str]]:
    """Yield the library, the owner and the member for each reading of the name that `error` reports as missing."""
    if isinstance(error, ModuleNotFoundError) and error.name:
        package, _, member = error.name.rpartition(".")
        yield _get_library(package) if package else "python", package, member
    elif match := re.match(r"ImportError: cannot import name '(\w+)' from '([\w.]+)'", text):
        yield _get_library(match[2]), match[2], match[1]
    elif isinstance(error, AttributeError):
        if match := re.match(r"AttributeError: module '([\w.]+)' has no attribute '(\w+)'", text):
            yield _get_library(match[1]), match[1], match[2]
        elif match := re.match(r"AttributeError: `np\.(\w+)` was removed", text):
            yield "numpy", "numpy", match[1]
        elif error.name and isinstance(error.obj, ModuleType):
            yield _get_library(error.obj.__name__), error.obj.__name__, error.name
        elif error.name:
            for library, class_name in _get_classes(error.obj):
                yield library, class_name, error.name


def _find_name_conflict(error: BaseException, text: str) -> str:
    """Return the hold sentence for a missing module or attribute that another version has, or ""."""
    for owner_library, owner, member in _find_missing_names(error, text):
        for library, sentence in _describe_changes((owner, member), _REMOVED_NAMES, _ADDED_NAMES):
            if library == owner_library:
                return sentence
    if re.match(r"AttributeError: .* was removed .*in (the )?NumPy 2\.0", text):
        return _describe_removal(("numpy", "2.0"))
    return ""


def _is_user_defined(name: str, frame: FrameType) -> bool:
    """Return whether `frame` can reach a function, method or class called `name` that no library defines."""
    values = [*frame.f_locals.values(), *frame.f_globals.values()]
    for value in values.copy():
        if type(value) is ModuleType and not _get_library(value.__name__):
            values.append(vars(value).get(name))
        values.append(vars(type(value)).get(name))
    return any(
        (issubclass(type(value), type) or type(value) is type(_is_user_defined))
        and value.__name__ == name
        and not _get_library(value.__module__)
        for value in values
    )


def _find_keyword_conflict(text: str, frames: list[FrameType]) -> str:
    """Return the hold sentence for a rejected keyword argument that another version accepts, or ""."""
    match = next(filter(None, (re.search(pattern, text) for pattern in _KEYWORD_PATTERNS)), None)
    if not match or not frames:
        return ""
    keyword = match["keyword"] or "s"  # the former name of the parameter `text` of annotate
    # Each candidate is a function and its library, which is "" if the call failed before it entered a library.
    candidates = []
    if match["function"] and not _is_user_defined(match["function"], frames[-1]):
        candidates.append((match["function"], ""))
    for frame in reversed(frames):
        frame_library = _get_frame_library(frame)
        if not frame_library:
            break
        candidates.append((frame.f_code.co_name, frame_library))
        candidates.append((getattr(frame.f_locals.get("func"), "__name__", ""), frame_library))  # a decorator's target
        candidates.append((type(frame.f_locals.get("self")).__name__, frame_library))
    for function, function_library in candidates:
        for library, sentence in _describe_changes((function, keyword), _REMOVED_KEYWORDS, _ADDED_KEYWORDS):
            # NumPy's reductions share their names with those of pandas, whose methods are qualified by a class.
            if library == "pandas" and keyword == "level" and not function_library and f".{function}(" not in text:
                continue
            if function_library in ("", library):
                return sentence
    return ""


def _find_message_conflict(text: str) -> str:
    """Return the hold sentence if the error `text` matches a pattern in REMOVED_BEHAVIOURS, or ""."""
    for release, patterns in library_changes.REMOVED_BEHAVIOURS.items():
        if any(re.search(pattern, text) for pattern in patterns) and (sentence := _describe_removal(release)):
            return sentence
    return ""


def _find_source_conflict(text: str, frames: list[FrameType], locations: traceback.StackSummary) -> str:
    """Apply the rules that depend on the source of the last frame outside the libraries."""
    user_locations = [
        location for frame, location in zip(frames, locations, strict=True) if not _get_frame_library(frame)
    ]
    if not user_locations:
        return ""
    location = user_locations[-1]
    for rules, source in (
        (library_changes.REMOVED_LINE_BEHAVIOURS, location.line or ""),
        (library_changes.REMOVED_FILE_BEHAVIOURS, "".join(linecache.getlines(location.filename))),
    ):
        for release, error_pattern, source_pattern in rules:
            if re.search(error_pattern, text) and re.search(source_pattern, source):
                return _describe_removal(release)
    return ""


def _find_positional_conflict(text: str, frames: list[FrameType]) -> str:
    """Recognise a positional argument for a parameter that scikit-learn has made keyword-only."""
    if text != "TypeError: too many positional arguments":
        return ""
    for frame in reversed(frames):
        code = getattr(frame.f_locals.get("func"), "__code__", None)
        if code and _get_frame_library(frame) == "sklearn":
            has_parameters = len(frame.f_locals.get("args", ())) <= code.co_argcount + code.co_kwonlyargcount
            return _describe_removal(("sklearn", "1.0")) if has_parameters else ""
    return ""


def _find_date_conflict(text: str, frames: list[FrameType]) -> str:
    """Recognise valid dates in several formats, which pandas used to parse one by one."""
    match = re.match(r'ValueError: time data "(.{1,100})" doesn.t match format', text)
    calls = [frame for frame in frames if frame.f_code.co_name == "to_datetime" and _get_frame_library(frame)]
    if not match or not calls or calls[0].f_locals.get("format"):
        return ""
    try:
        sys.modules["pandas"].Timestamp(match[1])
    except ValueError:
        return ""
    return _describe_removal(("pandas", "2.0"))


def _find_numpy_conflict(text: str, frames: list[FrameType], locations: traceback.StackSummary) -> str:
    """Return the hold sentence for a ragged array or an array-to-scalar conversion that NumPy once allowed, or "".

    May re-evaluate the failing operand to find its size.
    """
    if not frames:
        return ""
    frame = frames[-1]
    location = locations[-1]
    is_ragged = text.startswith("ValueError: setting an array element with a sequence. The requested array has an inh")
    if is_ragged and _get_frame_library(frame) in ("", "numpy"):
        # With a numeric dtype, a ragged sequence was always an error.
        if "dtype" in (location.line or ""):
            return ""
        return _describe_removal(("numpy", "1.24"))
    is_scalar_conversion = text.startswith("TypeError: only 0-dimensional arrays can be converted to Python scalars")
    is_element_assignment = text == "ValueError: setting an array element with a sequence."
    if is_element_assignment and _get_frame_library(frame):
        return ""
    if (is_scalar_conversion or is_element_assignment) and get_operand_size(frame, location) in (1, None):
        return _describe_removal(("numpy", "2.4"))
    return ""


def _find_pandas_conflict(error: BaseException, text: str, frames: list[FrameType]) -> str:
    """Apply the rules that depend on the pandas method that the submission called, and on its receiver."""
    entry_frames: list[FrameType] = []
    for frame in reversed(frames):
        if not _get_frame_library(frame):
            break
        if _get_frame_library(frame) == "pandas" and "self" in frame.f_locals:
            entry_frames.append(frame)
    if not entry_frames:
        return ""
    variables = entry_frames[-1].f_locals
    method = entry_frames[-1].f_code.co_name
    receiver = variables["self"]
    class_names = {class_name for _, class_name in _get_classes(receiver)}
    if isinstance(error, KeyError) and method == "__getitem__" and "Series" in class_names:
        key = variables["key"]
        indices = key if isinstance(key, list) else [key]
        is_in_range = all(hasattr(index, "__index__") and -len(receiver) <= index < len(receiver) for index in indices)
        if is_in_range and receiver.index.inferred_type in ("string", "datetime64", "period", "categorical", "date"):
            return _describe_removal(("pandas", "3.0"))
    if method in ("agg", "aggregate"):
        method = str(getattr(variables.get("func"), "__name__", variables.get("func")))
    is_tabular = bool(class_names & {"DataFrame", "DataFrameGroupBy", "Resampler"})
    if is_tabular and method in _NUMERIC_REDUCTIONS and _NON_NUMERIC_PATTERN.search(text):
        return _describe_removal(("pandas", "2.0"))
    return ""


def _find_pickle_conflict(error: BaseException, text: str, frames: list[FrameType]) -> str:
    """Recognise an object that was pickled by an unknown version of a library."""
    if match := re.match(r"AttributeError: Can't get attribute '[\w.]+' on <module '([\w.]+)'", text):
        library = _get_library(match[1])
        return _describe_pickle(library) if library in _LIBRARIES else ""
    if isinstance(error, ModuleNotFoundError) and error.name and _get_library(error.name) in _LIBRARIES:
        is_unpickling = any(frame.f_code.co_name == "find_class" for frame in frames)
        if is_unpickling or "._" in error.name or error.name.startswith("pandas.core."):
            return _describe_pickle(_get_library(error.name))
    if "is not a known BitGenerator module" in text:
        return _describe_pickle("numpy")
    for frame in reversed(frames):
        library = _get_frame_library(frame)
        if not library:
            break
        is_restoring = re.search(r"__setstate__|__pyx_unpickle|^_unpickle_", frame.f_code.co_name)
        if is_restoring and library in _LIBRARIES and not isinstance(error, MemoryError):
            return _describe_pickle(library)
    # Unpickling skips __init__, so an estimator of an older version lacks the parameters that were added since.
    if isinstance(error, AttributeError) and _get_library(type(error.obj).__module__) == "sklearn":
        constructor = vars(type(error.obj)).get("__init__")
        code = getattr(constructor, "__code__", None)
        if code and error.name in code.co_varnames[1 : code.co_argcount + code.co_kwonlyargcount]:
            return _describe_pickle("sklearn")
    return ""
