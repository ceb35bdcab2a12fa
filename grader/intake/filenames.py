"""Parses filenames: roll numbers, copy suffixes and extensions."""

import re
from functools import lru_cache

PARTICIPANT_ROLL_PREFIX = "participant-"
UNNAMED_ROLL_PREFIX = "unnamed-"
CONFLICTING_ROLLS_FLAG = "The archive's name and the names inside it give different roll numbers."

ARCHIVE_EXTENSIONS = (".tar", ".gz", ".tgz", ".zip", ".bz2", ".tbz", ".tbz2", ".xz", ".txz", ".rar", ".7z", ".zst")
# Many of these are zips inside, and none is a submission.
DOCUMENT_EXTENSIONS = (
    ".pdf",
    ".docx",
    ".xlsx",
    ".pptx",
    ".odt",
    ".ods",
    ".pt",
    ".pth",
    ".ckpt",
    ".npz",
    ".whl",
    ".ipynb",
)
_OUTPUT_EXTENSIONS = (
    ".png",
    ".jpg",
    ".jpeg",
    ".gif",
    ".svg",
    ".pkl",
    ".npy",
    ".h5",
    ".onnx",
    ".safetensors",
    ".log",
    ".so",
)

_UNPRINTABLE_PATTERN = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_COPY_SUFFIX_PATTERN = re.compile(r"(?: ?\(([0-9]{1,6})\)| (?:- )?[Cc]opy)(?=\.|$| ?\()")
_TEMPLATE_ROLL_PATTERN = re.compile(r"(your)?[_-]?roll[_-]?(number|num|no)?")


def replace_unprintable(text: str) -> str:
    """Return `text` with control characters and undecodable bytes replaced by U+FFFD."""
    return _UNPRINTABLE_PATTERN.sub("\ufffd", text)


def is_artifact(filename: str) -> bool:
    """Return True if `filename` is that of a generated or binary file, such as a plot or a checkpoint.

    Archives, documents, notebooks and dataset.csv count too. Case and copy suffixes are ignored.
    """
    normalized_name = strip_copy_suffix(filename).lower()
    return normalized_name == "dataset.csv" or normalized_name.endswith(
        ARCHIVE_EXTENSIONS + DOCUMENT_EXTENSIONS + _OUTPUT_EXTENSIONS
    )


def has_extension(filename: str, extensions: str | tuple[str, ...]) -> bool:
    """Return True if `filename` ends in one of `extensions`, ignoring case and any copy suffix."""
    return strip_copy_suffix(filename).lower().endswith(extensions)


def strip_copy_suffix(filename: str) -> str:
    """Return `filename` without the copy suffix, such as ` (1)`, that Moodle or a browser adds."""
    return _COPY_SUFFIX_PATTERN.sub("", filename)


def parse_copy_number(filename: str) -> int:
    """Return the largest number in the copy suffixes of `filename`, or 0 if it has none.

    A suffix without a number, such as ` copy`, counts as 1.
    """
    return max((int(number or 1) for number in _COPY_SUFFIX_PATTERN.findall(filename)), default=0)


@lru_cache(maxsize=256)
def parse_roll_before_suffix(name: str, suffix: str) -> str | None:
    """Return the text before `_<suffix>` in `name`, lower-cased and safe as a filename, or None if it is no roll.

    A space or a hyphen may replace the underscore. Template text such as `roll_number` and placeholders give None.
    """
    match = re.match(rf"(.+?)[_ -]{re.escape(suffix)}(?![a-z0-9])", strip_copy_suffix(name), re.IGNORECASE)
    roll = re.sub(r"[^\w.-]+", "-", match[1].lower())[:60].strip("._-") if match else ""
    return None if not roll or _TEMPLATE_ROLL_PATTERN.fullmatch(roll) or is_placeholder_roll(roll) else roll


def parse_leading_roll(name: str) -> str | None:
    """Return the lower-cased roll at the start of `name`, such as `22b0001.zip`, or None. No lab suffix is needed."""
    match = re.match(r"<?([a-z0-9]{5,20})(?![a-z0-9])", name.lower())
    return match[1] if match and looks_like_roll(match[1]) else None


def looks_like_roll(text: str) -> bool:
    """Return True if `text` is alphanumeric and mostly digits, unlike `lab4` or `asha2004x`."""
    digit_count = sum(map(str.isdigit, text))
    return text.isalnum() and digit_count >= 3 and 2 * digit_count > len(text)


def is_placeholder_roll(roll: str) -> bool:
    """Return True if the grader generated `roll` for a student whose roll number is unknown."""
    return roll.startswith((PARTICIPANT_ROLL_PREFIX, UNNAMED_ROLL_PREFIX))
