"""Assigns a kind to the holds of a submission's result, which the sandbox and the judges report as text.

This is the only module that matches current hold messages. Stored results and format 2 clearances contain earlier
wordings, so when a message is reworded, add a pattern and keep the existing one.
"""

import re

from grader.reasons import Hold, HoldKind

_LIBRARY_PATTERN = re.compile(r"lacks the library `([^`]*)`")
# The groups are the arguments of the hold.
_PATTERNS: tuple[tuple[HoldKind, str], ...] = (
    ("tampering", r"The code reached for (.*), so it may have answered the checks itself\."),
    ("sandbox_restriction", r"The sandbox does not allow this: .*"),
    ("python_too_old", r"The sandbox has Python (\d+\.\d+), and this may need a newer one\.?"),
)


def classify_result_hold(message: str) -> Hold:
    """Return the hold for `message`. If no pattern matches, its kind is `other` and `message` identifies it."""
    for kind, pattern in _PATTERNS:
        if match := re.fullmatch(pattern, message, re.DOTALL):
            return Hold(kind, match.groups(), message)
    if libraries := _LIBRARY_PATTERN.findall(message):
        return Hold("missing_library", (" ".join(libraries),), message)
    return Hold("other", (message,))
