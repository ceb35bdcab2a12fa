"""Runs each program in the sandbox, and under plain CPython or a real Jupyter kernel. The results must agree."""

import os
import subprocess
import sys
import tomllib
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

from grader.judging.compare import find_difference
from grader.protocol.deserialize import unpack
from grader.protocol.messages import CheckRequest
from grader.runner import cached_session
from grader.sandbox.local_backend import LocalBackend
from tests.support.cli_harness import ROOT, SANDBOXES, create_harness

pytestmark = pytest.mark.long

CASES = {
    case["name"]: case | {"kind": kind}
    for path in sorted(Path(__file__).with_name("differential").glob("*.toml"))
    for kind, cases in tomllib.loads(path.read_text(encoding="utf-8")).items()
    for case in cases
}
# The differences that docs/sandbox.md states: by case, the parts of its result that they change.
DOCUMENTED_DIFFERENCES = {
    # A failing statement costs only itself.
    "partial_execution_of_failing_cells": {"stdout", "steps"},
    "capture_magic_streams_and_rich_outputs": {"stdout", "partial"},
    "input_transforms_for_prompts_indentation_and_percent": {"stdout", "flags"},
    # There is no kernel, and rich output is not computed.
    "kernel_argv_stdin_and_colab_fallback": {"stdout", "in_kernel", "parse_status", "data_path"},
    "class_redefinition_pickle_and_getsource": {"environment"},
    "display_protocol_side_effects_and_stdout": {"stdout", "calls"},
    # A module in a package can also import its siblings by their bare names.
    "package_submodules_named_after_standard_modules": {"result"},
    # The recursion limit is raised by the depth of the grader's own frames.
    "recursion_limit_and_thread_exit": {"stdout"},
}
DEFAULT_PATHS = {"script": "main.py", "notebook": "lab.ipynb"}
READ_FILES = """
def read_files(root):
    paths = [path for path in root.rglob("*") if path.is_file() and "__pycache__" not in path.parts]
    return {path.relative_to(root).as_posix(): path.read_bytes() for path in paths}
"""
CHECKS = f"""import io, pathlib, sys, torch
HOME = pathlib.Path.home()
sys.stderr = io.StringIO()  # so that the output of an import is its standard output
{READ_FILES}
def script(student, probe, path="assignment.py", stdin="", args=()):
    stdout, status = probe.run(path, stdin, args)
    return {{"stdout": stdout, "status": status, "files": read_files(HOME)}}
def variables(student, probe, names=()):
    return {{"variables": {{name: vars(student).get(name, "undefined") for name in names}}, "files": read_files(HOME)}}
"""
SAVE_VARIABLES = """
import sys as _sys; _sys.path.append({root!r})
from grader.protocol.serialize import pack as _pack
with open({path!r}, "wb") as _file:
    _file.write(_pack({{_name: {namespace}.get(_name, "undefined") for _name in {names}}}))
"""
ENVIRONMENT = {"PATH": os.environ["PATH"], "LC_ALL": "C.UTF-8", "PYTHONHASHSEED": "0", "OMP_NUM_THREADS": "1"}
exec(READ_FILES)


def build_notebook(cells):
    return nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in cells])


def build_files(case):
    files = case.get("files", {}) | ({"lab.ipynb": case["cells"]} if "cells" in case else {})
    notebooks = {path: nbformat.writes(build_notebook(cells)) for path, cells in files.items() if path.endswith("nb")}
    return {path: text.encode() for path, text in (files | notebooks).items()}


def run_python(arguments, directory, stdin=""):
    command = [sys.executable, "-B", *arguments]
    environment = ENVIRONMENT | {"MPLBACKEND": "Agg"}
    result = subprocess.run(command, input=stdin.encode(), cwd=directory, env=environment, capture_output=True)
    return result.stdout.decode(), result.returncode


def run_reference(case, path, home):
    """Return what the program does under CPython, or under a Jupyter kernel if it is a notebook."""
    variables_path = home.with_name("variables")
    names = case.get("variables")
    if case["kind"] == "script":
        script = home / path
        stdout, status = run_python([script.name, *case.get("args", [])], script.parent, case.get("stdin", ""))
        return {"stdout": stdout, "status": status}
    if case["kind"] == "module":
        packages = [parent for parent in (home / path).parents if (parent / "__init__.py").exists()]
        root = packages[-1].parent if packages else (home / path).parent
        name = ".".join((home / path).relative_to(root).with_suffix("").parts).removesuffix(".__init__")
        code = f"import importlib, sys; sys.path[0] = {str(root)!r}; module = importlib.import_module({name!r})\n"
        code += "del sys.path[0]; sys.modules.pop('queue', None)\n"
        code += SAVE_VARIABLES.format(root=str(ROOT), path=str(variables_path), namespace="vars(module)", names=names)
        stdout, _ = run_python(["-c", code], (home / path).parent)
    else:
        save = SAVE_VARIABLES.format(root=str(ROOT), path=str(variables_path), namespace="globals()", names=names)
        notebook = build_notebook([*case["cells"], save])
        client = NotebookClient(notebook, allow_errors=True, store_widget_state=False)
        client.clear_output = lambda *_: None  # the comparison is of all that was printed
        client.create_kernel_manager().transport = "ipc"
        client.km.ip = str(home.with_name("kernel"))
        client.execute(cwd=home, env=ENVIRONMENT | {"HOME": str(home.parent)}, cleanup_kc=True)
        outputs = [output for cell in notebook.cells for output in cell.outputs]
        stdout = "".join(output.text for output in outputs if output.get("name") == "stdout")
    return {"stdout": stdout, "variables": unpack(variables_path.read_bytes())}


def run_in_sandbox(session, case, path, files):
    if case["kind"] == "script":
        arguments = {"path": path, "stdin": case.get("stdin", ""), "args": case.get("args", [])}
        [outcome] = session.sandbox.observe(files, [CheckRequest("script", "", 30, params=arguments)])
        assert not outcome.error
        return outcome.observation
    calls = [
        session.build_import_request(path),
        CheckRequest("variables", path, 30, params={"names": case["variables"]}),
    ]
    imported, outcome = session.sandbox.observe(files, calls)
    assert not outcome.error
    assert not imported.tamper_events
    return outcome.observation | {"stdout": imported.output}


@pytest.fixture(scope="module", params=SANDBOXES)
def session(request, tmp_path_factory):
    course = create_harness(tmp_path_factory.mktemp("differential"), "import torch, matplotlib.pyplot", CHECKS)
    with cached_session.open_session(course.lab, None, LocalBackend(request.param, [], print), 1) as grading_session:
        yield grading_session


@pytest.mark.parametrize("name", CASES)
def test_sandbox_matches_cpython_or_jupyter(session, tmp_path, name):
    case = CASES[name]
    path = case.get("path") or DEFAULT_PATHS[case["kind"]]
    files = build_files(case)
    home = tmp_path / "home"
    for file, content in files.items():
        (home / file).parent.mkdir(parents=True, exist_ok=True)
        (home / file).write_bytes(content)
    expected = run_reference(case, path, home) | {"files": read_files(home)}  # noqa: F821
    actual = run_in_sandbox(session, case, path, files)
    actual |= actual.pop("variables", {})
    expected |= expected.pop("variables", {})
    parts = expected.keys() - (set() if case.get("compare_stdout", True) else {"stdout"})
    differences = {part: str(mismatch) for part in parts if (mismatch := find_difference(actual[part], expected[part]))}
    assert differences.keys() == DOCUMENTED_DIFFERENCES.get(name, set()), differences
