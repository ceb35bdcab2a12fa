"""Finding where the starter fails to withhold what students are to write."""

import ast
import posixpath
from collections.abc import Iterator

from grader.authoring.secret_index import LabSecrets
from grader.labspec import notebook, templating
from grader.pysource.names import list_bound_names
from grader.pysource.parsing import parse_tree


def find_starter_errors(secrets: LabSecrets) -> Iterator[str]:
    """Yield a message for each invalid marker, import of a withheld module, and solved graded code in the starter."""
    for path, blanked in secrets.blanked.items():
        if path in secrets.lab.solution and path not in secrets.overrides:
            yield from (f"{secrets.get_lab_path(path)}, {error}" for error in blanked.errors)
    yield from _find_missing_imports(secrets)
    yield from _find_solved_code(secrets)


def _find_missing_imports(secrets: LabSecrets) -> Iterator[str]:
    """Yield an error for each solution module that the starter imports but does not include."""
    lab = secrets.lab
    withheld = templating.decode_sources(lab.solution).keys() - lab.starter.keys()
    for path, text in templating.decode_sources(lab.starter).items():
        # Line numbers are those of the file that the author edits.
        original = text if path in secrets.overrides else templating.decode_source(path, lab.solution[path])
        line_numbers = dict(_iterate_imported_paths(path, original))
        origin = f"starter/{path}" if path in secrets.overrides else secrets.get_lab_path(path)
        for imported in sorted(withheld & dict(_iterate_imported_paths(path, text)).keys()):
            yield (
                f"{origin}, {notebook.format_location(original, line_numbers.get(imported, 1))}: the starter imports "
                f"{imported}, which has no marked part, so students would get all of it. If they write it, mark its "
                f"parts or add a stub as starter/{imported}. If it is given, move it to provided/{imported}, or copy "
                "it to starter/ if they hand it in."
            )


def _iterate_imported_paths(path: str, text: str) -> Iterator[tuple[str, int]]:
    """Yield each path that an import statement of the file `path` may refer to, with the statement's line number."""
    if not _has_valid_syntax(text):
        return
    for node in ast.walk(parse_tree(text)):
        if isinstance(node, ast.Import):
            modules = [alias.name.split(".") for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            package = [".."] * (node.level - 1) + (node.module.split(".") if node.module else [])
            modules = [[*package, alias.name] for alias in node.names]
        else:
            continue
        for directory in {posixpath.dirname(path), ""}:
            for parts in modules:
                for depth in range(1, len(parts) + 1):
                    stem = posixpath.normpath(posixpath.join(directory, *parts[:depth]))
                    yield f"{stem}.py", node.lineno
                    yield f"{stem}/__init__.py", node.lineno


def _find_solved_code(secrets: LabSecrets) -> Iterator[str]:
    """Yield an error for each graded file or function that the starter has exactly as the solution has it."""
    lab = secrets.lab
    solution = templating.decode_sources(lab.solution)
    starter = {
        path: text
        for path, text in templating.decode_sources(lab.starter).items()
        if path in solution and _has_valid_syntax(text)
    }
    unchanged = {path for path in starter if _dump_code(starter[path]) == _dump_code(solution[path])}
    for path, text in starter.items():
        imported = dict(_iterate_imported_paths(path, text)).keys()
        if imported & (solution.keys() - unchanged):  # its results depend on what students write
            continue
        origin = f"starter/{path}" if path in secrets.overrides else secrets.get_lab_path(path)
        remediation = "Remove from it" if path in secrets.overrides else "Put `# TODO` and `# END TODO` around"
        checks = [check for check in lab.checks if check.file == path]
        is_edited = any(lab.build_variant_programs(variant)[0][path] != lab.solution[path] for variant in lab.variants)
        is_graded = bool(checks) or is_edited or unchanged == solution.keys()
        if path in unchanged and is_graded and parse_tree(text).body:
            yield (
                f"{origin}, line 1: is graded, and has all the code of the solution. {remediation} what students write."
            )
            continue
        owner_names = templating.map_top_level_names(solution[path])
        for function in sorted({check.function for check in checks} & owner_names.keys() - set(lab.config.given)):
            owner = owner_names[function]
            if _dump_dependencies(text, owner) == _dump_dependencies(solution[path], owner):
                original = text if path in secrets.overrides else solution[path]
                line_number = next(
                    statement.lineno for statement in parse_tree(original).body if owner in list_bound_names(statement)
                )
                yield (
                    f"{origin}, {notebook.format_location(original, line_number)}: `{function}` is graded, and the "
                    f"starter has its solution. {remediation} what students write, "
                    "or list it under `given` in lab.toml."
                )


def _has_valid_syntax(text: str) -> bool:
    try:
        parse_tree(text)
    except SyntaxError:  # a starter may leave a blank where Python allows none
        return False
    return True


def _dump_code(text: str) -> list[str]:
    """Return the AST dump of each top-level statement of `text`, ignoring docstrings."""
    return [_dump_statement(statement) for statement in parse_tree(text).body if not _is_string(statement)]


def _dump_dependencies(text: str, name: str) -> list[str]:
    """Return AST dumps of the top-level statements that define or modify `name` or, transitively, what it uses."""
    remaining = parse_tree(text).body
    names = {name}
    dumps: list[str] = []
    while matching := [statement for statement in remaining if names & _get_written_names(statement)]:
        remaining = [statement for statement in remaining if statement not in matching]
        names |= {node.id for statement in matching for node in ast.walk(statement) if isinstance(node, ast.Name)}
        dumps += map(_dump_statement, matching)
    return dumps


def _get_written_names(statement: ast.stmt) -> set[str]:
    """Return the names that `statement` binds, or may modify through an attribute or a subscript."""
    names = set(list_bound_names(statement))
    if not isinstance(statement, ast.FunctionDef | ast.ClassDef):
        owners = (node.value for node in ast.walk(statement) if isinstance(node, ast.Attribute | ast.Subscript))
        names |= {owner.id for owner in owners if isinstance(owner, ast.Name)}
    return names


def _dump_statement(statement: ast.stmt) -> str:
    """Remove the docstrings from `statement` in place, and return its AST dump."""
    for node in ast.walk(statement):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            node.body = [child for child in node.body if not _is_string(child)]
    return ast.dump(statement)


def _is_string(statement: ast.stmt) -> bool:
    """Return True if `statement` is a bare string literal, such as a docstring."""
    return isinstance(statement, ast.Expr) and isinstance(getattr(statement.value, "value", None), str)
