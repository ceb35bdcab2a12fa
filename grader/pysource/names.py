"""Which names a statement binds, reads and modifies."""

import ast
from collections.abc import Iterator


def list_bound_names(statement: ast.AST) -> Iterator[str]:
    """Yield the names that `statement` binds in its own scope."""
    match statement:
        case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name) | ast.Name(name, ast.Store()):
            yield name
        case ast.alias(name, alias):
            yield alias or name.partition(".")[0]
        case ast.comprehension() | ast.Lambda():
            return
        case _:
            for child in ast.iter_child_nodes(statement):
                yield from list_bound_names(child)


def find_read_names(statement: ast.AST) -> set[str]:
    """Return the names that `statement` reads from its scope, also inside the functions that it defines."""
    if isinstance(statement, ast.Name):
        return {statement.id} if isinstance(statement.ctx, ast.Load) else set()
    names = set().union(*map(find_read_names, ast.iter_child_nodes(statement)))
    if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef):
        local_names = {node.arg for node in ast.walk(statement.args) if isinstance(node, ast.arg)}
        local_names.update(name for part in statement.body for name in list_bound_names(part))
        global_names = {name for node in ast.walk(statement) if isinstance(node, ast.Global) for name in node.names}
        return names - (local_names - global_names)
    return names


def find_modified_names(statement: ast.AST) -> set[str]:
    """Return the names whose objects `statement` may modify, as in `x[0] = 1`, `x.a = 1` or `x.fit()`."""
    names = set()
    for node in ast.walk(statement):
        match node:
            case ast.Attribute(ctx=ast.Store()) | ast.Subscript(ctx=ast.Store()):
                owner: ast.expr = node
            case ast.Expr(ast.Call(ast.Attribute(owner))):
                pass
            case _:
                continue
        while isinstance(owner, ast.Attribute | ast.Subscript):
            owner = owner.value
        if isinstance(owner, ast.Name):
            names.add(owner.id)
    return names


def find_called_names(statement: ast.AST) -> set[str]:
    """Return the names of the functions and methods that `statement` calls."""
    callees = [node.func for node in ast.walk(statement) if isinstance(node, ast.Call)]
    return {getattr(callee, "id", "") or getattr(callee, "attr", "") for callee in callees} - {""}


def is_main_block(statement: ast.AST) -> bool:
    """Return whether `statement` is an `if` whose test reads `__name__` without a negation.

    This accepts any spelling of `if __name__ == "__main__":`. The compared value is not checked.
    """
    if not isinstance(statement, ast.If):
        return False
    nodes = list(ast.walk(statement.test))
    tests_name = any(isinstance(node, ast.Name) and node.id == "__name__" for node in nodes)
    return tests_name and not any(isinstance(node, ast.NotEq | ast.NotIn | ast.Not) for node in nodes)
