"""Tree shaking of check modules and pytest suites."""

from grader.authoring import tree_shaking
from grader.authoring.pytest_tree_shaking import extract_public_suite

PACKAGE = {
    "checks/__init__.py": b"""from . import inputs
from .other import private as private
SIZES = {}
SIZES["a"] = 3
def public(student, probe, rows=None):
    'Tells too much.'
    return inputs.small(SIZES).private
def rows(): ...
""",
    "checks/inputs.py": b"import os, json\ndef small(sizes): return json.dumps(sizes)\ndef large(): return os.sep",
    "checks/other.py": b"def private(): ...",
}
TESTS = b"""import pytest
CASES = [1]
SECRET = [2]
@pytest.fixture
def given(): return CASES
@pytest.fixture(autouse=True)
def always(): ...
def test_private(): assert SECRET
class TestSome:
    def test_public(self, given): assert given
    def test_hidden(self): assert SECRET
"""


def test_only_reachable_statements_are_extracted():
    extracted = tree_shaking.extract_reachable_code(PACKAGE, [("checks/__init__.py", "public")])
    assert {path: " ".join(text.decode().split()) for path, text in extracted.items()} == {
        "checks/__init__.py": "from . import inputs SIZES = {} SIZES['a'] = 3 "
        "def public(student, probe, rows=None): return inputs.small(SIZES).private",
        "checks/inputs.py": "import json def small(sizes): return json.dumps(sizes)",
    }


def test_public_suite_includes_fixtures_and_excludes_other_tests():
    [extracted] = extract_public_suite({"test_a.py": TESTS}, ["test_a.py::TestSome::test_public"]).values()
    assert all(
        name in extracted for name in (b"test_public", b"def given", b"CASES = ", b"def always", b"import pytest")
    )
    assert not any(name in extracted for name in (b"SECRET", b"test_private", b"test_hidden"))


def test_public_suite_excludes_private_async_method():
    source = b"class TestA:\n    def test_public(self): pass\n    async def test_private(self): return 1234\n"
    [extracted] = extract_public_suite({"test_a.py": source}, ["test_a.py::TestA::test_public"]).values()
    assert b"test_public" in extracted and b"1234" not in extracted
