"""Reading a lab's requirements.txt as pip does, to find the files of the lab that pip needs."""

import posixpath
import re
from collections.abc import Mapping
from urllib.parse import unquote

from grader.pysource.text import decode_with_fallback

REQUIREMENTS = "requirements.txt"
DISTRIBUTION_SUFFIXES = ".whl", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".tar", ".zip"
_FILE_OPTION = re.compile(
    r"(?:^|\s)(?:(?P<include>-[rc]|--requirement|--constraint)|-f|--find-links)[\s=]*"
    r"""(?:"(?P<double>[^"]*)"|'(?P<single>[^']*)'|(?P<bare>\S+))"""
)
# The path in `./a.whl[extra] ; marker`, `name @ file:a.whl` or `a.whl --hash=...`.
_DISTRIBUTION_PATH = re.compile(r"(?:[\w.\[\], -]+@\s*)?(?P<path>.*?)(?:\[.*\])?\s*(?:[;#].*|\s--.*)?")


def parse_lines(content: bytes) -> list[str]:
    """Return the logical lines of a requirements file, without comments and blank lines."""
    text = re.sub(r"(?m)^[ \t]*#.*", "", decode_with_fallback(content)[0]).replace("\\\n", "")
    lines = (re.sub(r"(^|\s)#.*", "", line).strip() for line in text.split("\n"))
    return [line for line in lines if line]


def find_required_paths(files: Mapping[str, bytes]) -> list[str]:
    """Return the paths of requirements.txt, the files it includes, and the local distributions that they need.

    The result is empty if it requires nothing.
    """
    if not parse_lines(files.get(REQUIREMENTS, b"")):
        return []
    includes = [REQUIREMENTS]
    distributions: set[str] = set()
    link_directories: set[str] = set()
    for path in includes:
        for line in parse_lines(files[path]):
            for option in _FILE_OPTION.finditer(line):
                argument = option["double"] or option["single"] or option["bare"] or ""
                target = _resolve_path(posixpath.dirname(path), argument)
                if not option["include"]:
                    link_directories |= {target, _resolve_path("", argument)}
                elif target in files and target not in includes:
                    includes.append(target)
            if match := _DISTRIBUTION_PATH.fullmatch(line):
                distributions.add(_resolve_path("", match["path"]))
    referenced_paths = distributions | link_directories
    return [
        path
        for path in files
        if path in includes
        or (path.endswith(DISTRIBUTION_SUFFIXES) and path in referenced_paths)
        or (_is_distribution_name(path) and (posixpath.dirname(path) or ".") in link_directories)
    ]


def _resolve_path(directory: str, argument: str) -> str:
    """Return `argument`, a path or a `file:` URL, joined to `directory` and normalised."""
    path = unquote(argument.removeprefix("file:")) if argument.startswith("file:") else argument
    return posixpath.normpath(posixpath.join(directory, path))


def _is_distribution_name(path: str) -> bool:
    """Return True if the file name has a version, as pip requires of the files in a `--find-links` directory."""
    return path.endswith(DISTRIBUTION_SUFFIXES) and re.search(r"-\d", posixpath.basename(path)) is not None
