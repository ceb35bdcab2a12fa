"""Fingerprints the functions of a file, so that equivalent code can be recognised."""

import ast
import hashlib
from collections.abc import Iterable
from typing import Annotated

from msgspec import Meta, Struct

WHOLE_FILE_KEY = ""
"""The key of the whole file's fingerprint in the result of `fingerprint_functions`."""


class FunctionFingerprint(Struct, frozen=True):
    """A function's line number and hashes. The field names are keys of the import observation."""

    line: Annotated[int, Meta(ge=0, le=10**7)]
    own: str  # hash of the body, ignoring comments, docstring, whitespace and variable names
    reach: str  # hash of `own` for this function and every function that it references, transitively


def fingerprint_functions(tree: ast.Module) -> dict[str, FunctionFingerprint]:
    """Return the fingerprint of each top-level function and method of `tree`, by unqualified name.

    The entry WHOLE_FILE_KEY covers only those functions, or the module's statements if it has none.
    """
    members = [node for parent in tree.body if isinstance(parent, ast.ClassDef) for node in parent.body]
    # A top-level function takes precedence over a method of the same name.
    nodes = {node.name: node for node in [*members, *tree.body] if isinstance(node, ast.FunctionDef)}
    tokens = {name: _list_tokens(node) for name, node in nodes.items()}
    body_hashes = {name: _hash_tokens(function_tokens) for name, function_tokens in tokens.items()}

    def hash_transitively(name: str) -> str:
        reachable = [name]
        for function in reachable:
            reachable += [
                token for token in dict.fromkeys(tokens[function]) if token in nodes and token not in reachable
            ]
        return _hash_tokens(body_hashes[function] for function in reachable)

    file_hash = _hash_tokens(body_hashes.values() if body_hashes else _list_tokens(tree))
    functions = {
        name: FunctionFingerprint(node.lineno, body_hashes[name], hash_transitively(name))
        for name, node in nodes.items()
    }
    return functions | {WHOLE_FILE_KEY: FunctionFingerprint(0, file_hash, file_hash)}


def get_first_line(statement: ast.stmt) -> int:
    """Return the number of the first line of `statement`, including its decorators."""
    return min(node.lineno for node in [statement, *getattr(statement, "decorator_list", [])])


def _list_tokens(code: ast.FunctionDef | ast.Module) -> list[str]:
    """Return the syntax tokens of `code` without its docstring, with each variable name replaced by an index."""
    body = code.body[1:] if ast.get_docstring(code) is not None else code.body
    nodes = [node for statement in body for node in ast.walk(statement)]
    arguments = [node.arg for node in ast.walk(code.args) if isinstance(node, ast.arg)] if hasattr(code, "args") else []
    assigned_names = [node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)]
    variable_indices = {name: str(index) for index, name in enumerate(dict.fromkeys([*arguments, *assigned_names]))}
    tokens = []
    for node in nodes:
        tokens.append(type(node).__name__)
        if isinstance(node, ast.Name):
            tokens.append(variable_indices.get(node.id, node.id))
        elif isinstance(node, ast.Constant):
            tokens.append(hex(node.value) if isinstance(node.value, int) else ascii(node.value))
        else:
            parts = (value for _, value in ast.iter_fields(node) if isinstance(value, str | list))
            tokens += [part if isinstance(part, str) else str(len(part)) for part in parts]
    return tokens


def _hash_tokens(tokens: Iterable[str]) -> str:
    return hashlib.sha256(" ".join(tokens).encode(errors="replace")).hexdigest()[:16]
