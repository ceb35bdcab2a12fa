"""Finds the modules that source files import. The files need not parse."""

import re
from collections.abc import Collection, Iterable

IMPORT = re.compile(r"(?:^|[;:])[ \t]*(?:import|from) ([\w., ]+)", re.MULTILINE)
NEEDS_DYNAMO = re.compile(r"\boptim\b|\btorch\.compile\b")


def find_imported_modules(sources: Iterable[str]) -> set[str]:
    """Return the modules that `sources` import, with the packages above them. Text in strings may match too."""
    statements = (statement for source in sources for statement in IMPORT.findall(source))
    clauses = [clause.split() for statement in statements for clause in statement.partition(" import ")[0].split(",")]
    paths = [tokens[0].split(".") for tokens in clauses if tokens]
    return {".".join(path[:depth]) for path in paths for depth in range(1, len(path) + 1)}


def list_lazy_torch_modules(sources: Collection[str]) -> list[str]:
    """Return the slow modules that torch imports only once `sources` run, as an optimiser does."""
    optimising = [source for source in sources if NEEDS_DYNAMO.search(source)]
    return ["torch._dynamo"] if "torch" in find_imported_modules(optimising) else []
