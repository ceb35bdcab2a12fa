"""Selects and archives the files that a student submits. Their directory may also hold data, or a whole drive."""

import ast
import glob
import io
import itertools
import re
import tarfile
from collections import deque
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path, PurePath

from grader.file_tree import CODE_SUFFIXES, FileTree, get_alternate_path, is_ignored_name
from grader.intake.filenames import ARCHIVE_EXTENSIONS, has_extension
from grader.kit.references import UNKNOWN, find_path_patterns
from grader.labspec import templating
from grader.models import Layout
from grader.pysource.parsing import parse_source

MAX_WILDCARD_FILES = 100  # a pattern that matches more than these is taken for a data set
MAX_WILDCARD_BYTES = 10 << 20
_CREDENTIAL_NAME = re.compile(
    r"kaggle\.json|_netrc|id_(rsa|dsa|ecdsa|ed25519)|cookies\.txt|.*\.(env|pem|p12|pfx|ppk)"
    r"|(.*[_.-])?(credentials?|client[_-]secrets?|service[_-]?account)([_.-].*)?(?<!\.py)"
    r"|(.*[_.-])?secrets?\.(json|toml|ya?ml|ini|cfg)"
    r"|(.*[_.-])?((api|wandb|openai)[_-]?keys?|token)(\.(txt|json|ya?ml|pickle))?",
    re.IGNORECASE,
)
# A private key, or a file that is only an access token.
_CREDENTIAL_CONTENT = re.compile(rb"-----BEGIN [A-Z ]*PRIVATE KEY-----|\A\s*(hf_|sk-|ghp_|github_pat_)[\w-]{20,}\s*\Z")


def collect_submission_files(directory: Path, layout: Layout, staff_paths: Collection[str]) -> FileTree:
    """Return the files in `directory` that `layout` requires or shows, and those that their code references.

    Credentials are excluded, and so are `staff_paths` unless `layout` requires them.
    """
    files: FileTree = {}
    # Each file, with the directory in which the code that refers to it runs.
    queue: deque[tuple[Path, Path]] = deque()
    for required_name in layout.files:
        for name in required_name, get_alternate_path(required_name):
            exact_matches = [directory / name] if (directory / name).is_file() else []
            if paths := exact_matches or _glob_ignoring_case(directory, glob.escape(name)):
                files[name] = paths[0].read_bytes()  # in the letter case that the lab requires
                queue += _find_references(name, files[name], paths[0].parent, paths[0].parent)
                break
    required_names = {name.lower() for name in files}
    queue += [(path, path.parent) for pattern in layout.shown for path in _find_shown_files(directory, pattern)]
    while queue:
        with suppress(OSError, ValueError):  # a string in the code need not be a path, or one in `directory`
            path, working_directory = queue.popleft()
            name = (path.parent.resolve() / path.name).relative_to(directory).as_posix()
            if name in files or name in staff_paths or name.lower() in required_names or not path.is_file():
                continue
            if not _is_credential(name, path):
                files[name] = path.read_bytes()
                queue += _find_references(name, files[name], path.parent, working_directory)
    return files


def find_modified_staff_modules(directory: Path, provided: FileTree) -> list[str]:
    """Return the `provided` modules that differ in `directory`. They are submitted, so that no work is lost."""
    modules = [name for name in provided if name.endswith(".py") and (directory / name).is_file()]
    return templating.find_differing_modules({name: (directory / name).read_bytes() for name in modules}, provided)


def list_omitted_paths(directory: Path, packed_paths: Collection[str], staff_paths: Collection[str]) -> list[str]:
    """Return the omitted entries at the top of `directory` and in the directories that contain `packed_paths`.

    Leaves out `staff_paths`, archives, virtual environments and ignored names.
    """
    known_paths = {
        ancestor.as_posix()
        for name in (*packed_paths, *staff_paths)
        for ancestor in (PurePath(name), *PurePath(name).parents)
    }
    directories = {directory / parent for name in packed_paths for parent in PurePath(name).parents}
    entries = (path for parent in directories for path in parent.iterdir() if not (path / "pyvenv.cfg").exists())
    names = (path.relative_to(directory).as_posix() for path in entries if not is_ignored_name(path.name))
    known_paths = {name.lower() for name in known_paths}
    return sorted(
        name for name in names if name.lower() not in known_paths and not has_extension(name, ARCHIVE_EXTENSIONS)
    )


def build_archive(files: Mapping[str, bytes], modified: float = 0) -> bytes:
    """Return a .tar.gz archive of `files`, each with the modification timestamp `modified`."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as tar:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            entry.mtime = int(modified)
            tar.addfile(entry, io.BytesIO(content))
    return buffer.getvalue()


def walk_source(text: str) -> Iterator[ast.AST]:
    """Yield the nodes of a module, or of a notebook's cells that parse. Yields nothing for an invalid module."""
    with suppress(SyntaxError, ValueError):
        yield from ast.walk(parse_source(text, skip_invalid_cells=True).tree)


def _is_credential(name: str, path: Path) -> bool:
    """Return True for a hidden path, or a non-code file that is named like a credential, links to one or holds one.

    Reads only the first 4096 bytes of `path`.
    """
    if any(part.startswith(".") for part in name.split("/")):
        return True
    if name.endswith(CODE_SUFFIXES):
        return False
    if any(
        filename.startswith(".") or _CREDENTIAL_NAME.fullmatch(filename)
        for filename in (path.name, path.resolve().name)
    ):
        return True
    with path.open("rb") as file:
        return _CREDENTIAL_CONTENT.search(file.read(4096)) is not None


def _glob_ignoring_case(directory: Path, pattern: str) -> list[Path]:
    """Return the sorted files, but not directories, under `directory` that match `pattern` in any letter case."""

    def expand_letter(match: re.Match[str]) -> str:
        return match[0] if len(match[0]) > 1 else f"[{match[0].lower()}{match[0].upper()}]"

    return sorted(
        path for path in directory.glob(re.sub(r"\[.+?\]|[a-zA-Z]", expand_letter, pattern)) if path.is_file()
    )


def _find_shown_files(directory: Path, pattern: str) -> list[Path]:
    """Return the files that match `pattern` or, as when a TA marks them, the nearest that have its file name."""
    name = PurePath(pattern).name
    fallbacks = [] if name.startswith("*") else [name, f"*/{name}", f"*/*/{name}"]
    return next(filter(None, (_glob_ignoring_case(directory, candidate) for candidate in [pattern, *fallbacks])), [])


def _find_references(name: str, content: bytes, directory: Path, working_directory: Path) -> list[tuple[Path, Path]]:
    """Return the paths that the file `name` in `directory` may import or open, each with `working_directory`."""
    if not name.endswith(CODE_SUFFIXES):
        return []
    syntax_nodes = list(walk_source(templating.decode_source(name, content)))
    patterns = dict.fromkeys(find_path_patterns(syntax_nodes))
    paths: list[Path] = []
    for base in dict.fromkeys([directory, working_directory]):
        for node in syntax_nodes:
            paths += _resolve_import(node, base)
        for pattern in patterns:
            with suppress(OSError, ValueError):
                paths += _expand_pattern(pattern, base)
    return [(path, working_directory) for path in paths]


def _resolve_import(node: ast.AST, directory: Path) -> Iterator[Path]:
    """Yield the paths under `directory` that `node` may import, if it is an import statement."""
    modules: list[str] = []
    if isinstance(node, ast.Import):
        modules = [alias.name for alias in node.names]
    elif isinstance(node, ast.ImportFrom):
        modules = [node.module or alias.name for alias in node.names]
        directory = directory.joinpath(*[".."] * (node.level - 1))
    for package in dict.fromkeys(module.partition(".")[0] for module in modules):
        yield from [directory / f"{package}.py", *(directory / package).rglob("*.py")]


def _expand_pattern(pattern: str, directory: Path) -> list[Path]:
    """Return the paths in `directory` that `pattern` matches. A pattern without a wildcard need not exist.

    Returns [] if it is absolute, is too general, as `*.txt` is, or matches too much. A wildcard matches no archive.
    """
    if PurePath(pattern).anchor:
        return []
    if UNKNOWN not in pattern:
        return [directory / pattern]
    if not re.search(r"\w\w", re.sub(r"\.\w+$", "", pattern)) or pattern.startswith(("*", "./*", "../*")):
        return []
    matches = directory.glob(glob.escape(pattern).replace("[*]", UNKNOWN))
    paths = [path for path in itertools.islice(matches, MAX_WILDCARD_FILES + 1) if path.is_file()]
    is_small = len(paths) <= MAX_WILDCARD_FILES and sum(path.stat().st_size for path in paths) <= MAX_WILDCARD_BYTES
    return sorted(path for path in paths if not has_extension(path.name, ARCHIVE_EXTENSIONS)) if is_small else []
