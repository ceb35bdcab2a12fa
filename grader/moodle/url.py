"""Parses the URL of a Moodle assignment."""

import ipaddress
import re
from contextlib import suppress
from urllib.parse import parse_qs, urlsplit

from msgspec import Struct

from grader.errors import InputError

ASSIGNMENT_PATH = "/mod/assign/view.php"


class AssignmentUrl(Struct, frozen=True):
    """The base URL of a site, and the course module id of an assignment."""

    site: str  # such as https://moodle.example.edu/moodle
    module: int

    def __str__(self) -> str:
        return f"{self.site}{ASSIGNMENT_PATH}?id={self.module}"


def is_url(text: str) -> bool:
    """Return True if the command-line argument `text` is a URL rather than a file path."""
    return bool(re.match(r"\s*https?://", text, re.IGNORECASE)) or f"{ASSIGNMENT_PATH}?" in text


def parse_assignment_url(text: str) -> AssignmentUrl:
    """Parse `text`, keeping only the site and the module id.

    Raises InputError if it is not an assignment URL, or is unencrypted and not loopback. The message never quotes
    `text`, which may contain a secret.
    """
    try:
        parts = urlsplit(text.strip() if "://" in text else f"https://{text.strip()}")
        host = parts.netloc.rpartition("@")[2].lower()
        module_id = parse_qs(parts.query).get("id", [""])[0]
        is_valid = parts.hostname and parts.port != 0 and parts.path.endswith(ASSIGNMENT_PATH) and module_id.isdecimal()
    except ValueError:
        is_valid = False
    if not is_valid:
        raise InputError(
            f"That is no assignment's address. Copy the one that ends like {ASSIGNMENT_PATH}?id=123 from your browser."
        )
    if parts.scheme != "https" and not is_loopback(text):
        raise InputError("Your token would cross the network unencrypted. Give the address with https:// in front.")
    return AssignmentUrl(f"{parts.scheme}://{host}{parts.path.removesuffix(ASSIGNMENT_PATH)}", int(module_id))


def is_loopback(url: str) -> bool:
    """Return True if the host of `url` is localhost or a loopback IP address."""
    host = urlsplit(url.strip()).hostname or ""
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"
