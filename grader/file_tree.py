"""A tree of files as a dictionary, and helpers for its paths."""

import re
from collections.abc import Collection, Container, Mapping
from fnmatch import fnmatchcase
from hashlib import sha256

Files = dict[str, bytes]
"""A tree of files by their POSIX path, as they lie in `<roll>_<suffix>/`. The solution and a lab are such trees too."""
AnyFiles = Mapping[str, bytes]
"""A tree that is only read, and whose contents may lie in the gradebook until then."""
CODE = ".py", ".ipynb"


def twin(path: str) -> str:
    """The notebook that may stand in for a module, or the module for a notebook. Any other file has none."""
    stem, _, suffix = path.rpartition(".")
    return {"py": f"{stem}.ipynb", "ipynb": f"{stem}.py"}.get(suffix, path)


def handed_in(path: str, files: Container[str]) -> str:
    """The file that stands for one which the lab asks for: itself, or its twin if only that is there."""
    return twin(path) if path not in files and twin(path) in files else path


def digest(files: Mapping[str, bytes]) -> str:
    """Equal for equal paths and contents, in whatever order."""
    total = sha256()
    for path, data in sorted(files.items()):
        total.update(f"{path}\0{len(data)}\0".encode())
        total.update(data)
    return total.hexdigest()


def below(files: Mapping[str, bytes], folder: str) -> Files:
    return {path.removeprefix(f"{folder}/"): files[path] for path in files if path.startswith(f"{folder}/")}


def matching(pattern: str, paths: Collection[str]) -> list[str]:
    """The paths that fit it, in any letter case. If none does, those whose name fits, in any folder."""
    pattern = pattern.lower()
    name = pattern.rpartition("/")[2]
    in_place = [path for path in paths if fnmatchcase(path.lower(), pattern)]
    return in_place or [path for path in paths if fnmatchcase(path.lower().rpartition("/")[2], name)]


_LITTER = re.compile(
    r"\..*|__macosx|__pycache__|paxheaders?(\.\d+)?|thumbs\.db|desktop\.ini|site-packages|node_modules"
    r"|#.*#|~\$.*|.*(~|\.pyc|\.swp|\.bak|zone\.identifier)",
    re.IGNORECASE,
)


def is_litter(part: str) -> bool:
    """Left by an editor, a system or a package manager."""
    return _LITTER.fullmatch(part) is not None
