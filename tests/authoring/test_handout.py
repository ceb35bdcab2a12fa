"""A handout contains no secret of its lab, and a lab without leaks passes the audit."""

import gzip
import html
import io
import itertools
import marshal
import random
import re
import tarfile
import zipfile
from importlib.util import MAGIC_NUMBER
from pathlib import Path

import pytest

from grader.authoring.handout import build_files, write_handout
from grader.authoring.handout_audit import audit_files
from grader.errors import InputError
from grader.filesystem import write_tree
from grader.kit.packing import build_archive
from grader.lab.data import Dataset
from grader.labspec.discovery import locate_lab
from grader.labspec.lab import parse_lab, read_lab
from grader.sandbox.local_backend import LocalBackend
from tests.kit.test_check import run_check_script
from tests.labspec.test_markers import RULE, build_notebook
from tests.support.cli_harness import CliHarness

LAB = """name = "sums"
title = "Sums"
suffix = "S"
[[check]]
id = "added"
title = "Added"
function = "added"
points = 1
"""
SOLUTION = """def added(values):
    # TODO: add the squares.
    squares = [value * value for value in values]
    return sum(squares) if squares else 0
    # END TODO


def largest(values):
    # TODO
    return max(values)
    # END TODO
"""
UNMARKED = re.sub(r" *#.*\n", "", SOLUTION)
CHECKS = "def added(student, probe):\n    return student.added(probe.rng.integers(1000, size=3).tolist())\n"
JUDGES = "def judge(evidence):\n    return evidence.match(evidence.seen)\n"
LABELS = "id,first,second,label\n" + "".join(f"{row},0.12345{row},0.54321{row},{row % 2}\n" for row in range(30))


def encode(files):
    return {path: content if isinstance(content, bytes) else content.encode() for path, content in files.items()}


def build_lab_files(files):
    return encode({"lab.toml": LAB, "solution/assignment.py": SOLUTION, "checks.py": CHECKS} | files)


def run_audit(files):
    lab = parse_lab(build_lab_files(files), Path("lab"))
    return "\n".join(audit_files(lab, build_files(lab, Dataset())))


def create_course(directory, files):
    write_tree(directory / "lab", build_lab_files(files))
    return CliHarness(directory, read_lab(directory / "lab"))


def run_on_lab(course, command, status=0):
    return " ".join(course.run(command, "--lab", "./lab", "--sandbox", "native", status=status).split())


def build_zip(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as zip_file:
        for name, content in files.items():
            zip_file.writestr(name, content)
    return buffer.getvalue()


def decompress(content):
    """Return `content`, followed by everything that is compressed in it."""
    if content.startswith(b"PK"):
        with zipfile.ZipFile(io.BytesIO(content)) as zip_file:
            return content + b"".join(decompress(zip_file.read(name)) for name in zip_file.namelist())
    return content + gzip.decompress(content) if content.startswith(b"\x1f\x8b") else content


COMPILED = MAGIC_NUMBER + bytes(12) + marshal.dumps(compile(SOLUTION, "assignment.py", "exec"))
LEAKS = [
    ({"starter/assignment.py": SOLUTION}, "starter/assignment.py, line 3: holds what solution/assignment.py withholds"),
    ({"starter/assignment.py": SOLUTION.replace("sum(squares)", "0")}, "starter/assignment.py, line 10: holds"),
    ({"solution/assignment.py": UNMARKED, "starter/assignment.py": UNMARKED}, "has all the code of the solution"),
    (
        {"solution/assignment.py": UNMARKED, "starter/assignment.py": UNMARKED.replace("max", "min")},
        "starter/assignment.py, line 1: `added` is graded",
    ),
    ({"solution/assignment.py": UNMARKED + "# TODO\nx = 1\n# END TODO\n"}, "line 1: `added` is graded"),
    ({"solution/assignment.py": UNMARKED, "provided/old.py": UNMARKED}, "provided/old.py, line 2: holds the code of"),
    ({"provided/assignment.py.orig": SOLUTION.replace("\n", "\r\n")}, "provided/assignment.py.orig, line 3"),
    ({"provided/notes.txt": SOLUTION.encode("utf-16")}, "provided/notes.txt"),
    ({"provided/hint.py": "def largest(values):\n    return max(values)\n"}, "provided/hint.py, line 2"),
    ({"provided/hint.py": re.sub("(?m)^", "# ", SOLUTION)}, "provided/hint.py, line 3"),
    ({"provided/demo.ipynb": build_notebook(("code", "1"), ("markdown", SOLUTION))}, "provided/demo.ipynb, cell 2"),
    ({"provided/demo.html": html.escape(SOLUTION).replace("value ", "<b>value</b> ")}, "provided/demo.html"),
    ({"provided/old.zip": build_zip({"a/b.py": SOLUTION})}, "provided/old.zip/a/b.py, line 3"),
    ({"provided/old.zip": build_zip({"assignment.cpython-311.pyc": COMPILED})}, "assignment.py, compiled"),
    (
        {"provided/old.zip": build_zip({"corrupt": "x", "b.py": SOLUTION}).replace(b"corrupt", b"CORRUPT", 1)},
        "provided/old.zip/b.py, line 3",
    ),
    ({"provided/old.tar.gz": build_archive({"c.py": CHECKS.encode()})}, "the private check at checks.py, line 1"),
    ({"judges.py": JUDGES, "provided/marks.py": JUDGES}, "holds the text of judges.py"),
    ({"hidden/y.csv": LABELS, "provided/all.csv": "x\n1,2,3\n" + LABELS[22:]}, "provided/all.csv, line 3"),
    ({"hidden/y.csv": "y\n1\n0\n1\n1\n", "provided/y.csv.gz": gzip.compress(b"y\r\n1\r\n0\r\n1\r\n1")}, "hidden/y.csv"),
    ({"hidden/y.npy": bytes(range(99)), "starter/x.npy": bytes(range(99))}, "starter/x.npy: holds the contents of"),
    (
        {"solution/net.pt": bytes(99), "provided/best.pt": bytes(99), "checks.py": CHECKS + "FILE = 'net.pt'"},
        "provided/best.pt: holds a copy of solution/net.pt",
    ),
    ({"provided/t.py": "x = 1\n# BEGIN HIDDEN TESTS\nassert x\n# END HIDDEN TESTS"}, "provided/t.py, line 2"),
    (
        {"solution/assignment.py": "import os\nfrom net import layers\n" + SOLUTION, "solution/net/layers.py": "x = 1"},
        "solution/assignment.py, line 2: the starter imports net/layers.py",
    ),
    (
        {
            "solution/assignment.py": SOLUTION
            + "# squares = [value*value for value in values]; return sum(squares) if squares else 0"
        },
        "solution/assignment.py, line 12: holds",
    ),
]


@pytest.mark.parametrize(("files", "expected"), LEAKS)
def test_audit_locates_leak(files, expected):
    assert expected in run_audit(files)


@pytest.mark.parametrize(
    "files",
    [
        {"starter/assignment.py": SOLUTION.replace("else 0", "else 1").replace("max(", "min(")},
        {"solution/assignment.py": UNMARKED, "starter/assignment.py": UNMARKED.replace("* value", "+ value")},
        {
            "solution/net.py": "class A:\n    def f(self, x):\n        # TODO\n        return x\n        # END TODO\n",
            "provided/layers.py": "class B:\n    def f(self, x):\n        return x\n",
        },
        {"provided/example.py": "squares = [value * value for value in values]\nprint(max(values))"},
        {"solution/assignment.py": "from sklearn import metrics\n" + SOLUTION, "solution/metrics.py": "x = 1"},
        {"solution/assignment.py": "import net\n" + SOLUTION, "solution/net/__init__.py": ""},
        {"solution/assignment.py": "import io2\n" + SOLUTION, "solution/io2.py": JUDGES, "starter/io2.py": JUDGES},
        {"solution/assignment.py": "import io2\n" + SOLUTION, "solution/io2.py": JUDGES, "provided/io2.py": JUDGES},
        {"hidden/y.csv": LABELS, "provided/x.csv": re.sub(r",\w+\n", "\n", LABELS)},
        {"hidden/y.csv": LABELS, "provided/sample.csv": LABELS.replace(",1\n", ",0\n")},
        {
            "hidden/y.csv": "y\n" + "a_very_long_class_name\n" * 9,
            "provided/y.csv": "y\n" + "a_very_long_class_name\n" * 20,
        },
        {"provided/damaged.zip": b"PK\3\4", "provided/damaged.ipynb": b"{", "provided/a.tar.gz": b"\x1f\x8b"},
    ],
)
def test_audit_accepts_lab_without_leaks(files):
    assert run_audit(files) == ""


@pytest.mark.parametrize("name", ["l4", "accuracy", "weather"])
def test_audit_accepts_bundled_lab(name):
    lab = read_lab(locate_lab(name))
    assert audit_files(lab, build_files(lab, Dataset())) == []


@pytest.mark.parametrize("ending", ["    # END\n", ""])
def test_unclosed_part_stops_handout_and_verify_but_not_grading(tmp_path, ending):
    course = create_course(tmp_path, {"solution/assignment.py": SOLUTION.removesuffix("    # END TODO\n") + ending})
    expected = "solution/assignment.py, line 9: this comment opens a part that is never closed"
    assert expected in run_on_lab(course, "handout", status=2)
    assert not (tmp_path / "handout").exists()
    assert expected in run_on_lab(course, "verify", status=1)
    course.grade(course.submit("s1", SOLUTION))
    assert course.totals() == {"s1": 1}


def test_symlink_to_hidden_directory_is_rejected(tmp_path):
    course = create_course(tmp_path, {"hidden/y.csv": LABELS, "provided/x.txt": ""})
    (tmp_path / "lab/provided/data").symlink_to("../hidden")
    assert "provided/data/y.csv, line 2: holds the contents of hidden/y.csv" in run_on_lab(course, "handout", status=2)


def test_leak_in_kit_writes_nothing(tmp_path):
    checks = CHECKS.replace(
        "    return", "    values = []\n    squares = [value * value for value in values]\n    return"
    )
    course = create_course(tmp_path, {"lab.toml": LAB + "public = true", "checks.py": checks})
    assert "checks.py, line 3: puts a line of the solution into check.kit" in run_on_lab(course, "handout", status=2)
    assert not (tmp_path / "handout").exists()


def test_check_script_packs_needed_files_and_no_credentials(tmp_path):
    manual = '[[check]]\nid = "plot"\ntitle = "Plot"\npoints = 1\nmanual = true\nshow = ["plot.png"]\n'
    course = create_course(tmp_path, {"lab.toml": LAB + "public = true\n" + manual})
    run_on_lab(course, "handout")
    code = SOLUTION.replace("value * value", "value ** K")
    code += 'import os\nK = int(open(os.path.join("weights", "k.txt")).read())\nKEYS = ".env", "kaggle.json"\n'
    (tmp_path / "handout/assignment.py").write_text(code)
    write_tree(tmp_path / "handout", dict.fromkeys(["weights/k.txt", "Plot.PNG", ".env", "kaggle.json"], b"2"))
    assert "Not packed: kaggle.json" in run_check_script(tmp_path / "handout", "s1", status=0)
    with tarfile.open(tmp_path / "handout/s1_S.tar.gz") as tar_file:
        assert set(tar_file.getnames()) == {f"s1_S/{name}" for name in ("assignment.py", "weights/k.txt", "Plot.PNG")}
    course.grade(tmp_path / "handout/s1_S.tar.gz")
    assert course.students()["s1"]["checks"][0]["points"] == 1


class RandomLab:
    """A valid lab in which each `zqsecret` token must be withheld, and each `zqpublic` token handed out."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.counter = itertools.count(1000)
        self.files = self.build_files()

    def expand(self, template):
        """Replace each `@` in `template` with a new secret token, and each `$` with a new public one."""
        return re.sub(
            "[@$]", lambda match: f"zq{'secret' if match[0] == '@' else 'public'}{next(self.counter)}", template
        )

    def build_function(self):
        opening, closing = self.random.choice(
            [
                ("# TODO: $\n# $", "# END TODO"),
                ("# TODO: $\n\n# @", "# Your code ends here."),
                ("### BEGIN SOLUTION\n# @", "### END SOLUTION"),
                ("# BEGIN SOLUTION NO PROMPT", "# END SOLUTION"),
                ("### START CODE HERE ###\n### @ ###", "### END CODE HERE ###"),
                (f"{RULE}\n# TODO: $ #\n#      #\n# $ #\n{RULE}\n# @", f"{RULE}\n# END OF YOUR CODE #\n{RULE}"),
                (f"{RULE}\n# TODO: $ #\n{RULE}\n# ***START OF YOUR CODE***\n# @", "# ***END OF YOUR CODE***"),
                (f"{RULE}\n# PUT YOUR CODE HERE #\n{RULE}\n\n# @", f"{RULE}\n# END OF YOUR CODE #"),
            ]
        )
        inside = ["# @", "# TODO: @", "# at the end of your code, @", '"""@\n@"""', "x = '@'  # @", "", RULE]
        outside = [
            "y = '@'  # SOLUTION",
            "y = ['@',\n     '@']  # SOLUTION NO PROMPT",
            "str('@')  # IGNORE",
            "### BEGIN HIDDEN TESTS\n# @\nassert '@'\n### END HIDDEN TESTS",
            "# BEGIN IGNORE\ny = '@'\n# END IGNORE",
            "### HIDDEN AUTOTEST @",
            '"""$\nBEGIN SOLUTION\n@\nEND SOLUTION\n"""',
            "y = '$'  # $",
        ]
        lines = [opening, "result = ['@', values]", *self.random.sample(inside, 3), closing]
        body = "\n".join([*lines, *self.random.sample(outside, 2), "return values"])
        return self.expand("def $(values):\n" + re.sub("(?m)^(?=.)", "    ", body) + "\n")

    def build_cells(self):
        output = {"outputs": [{"output_type": "stream", "name": "stdout", "text": self.expand("@")}]}
        attachment = {"attachments": {"a.png": {"image/png": self.expand("@")}}}
        text_type = self.random.choice(["markdown", "raw"])
        groups = [
            [("code", "print('$')", output)],
            [("code", "x = '$'", {"metadata": {"executionInfo": self.expand("@")}})],
            [("code", "# HIDDEN\nassert '@'")],
            [("code", "## Hidden Test ##\nassert '@'")],
            [("code", "# SOLUTION\nx = '@'")],
            [("code", "x = '@'", {"metadata": {"nbgrader": {"solution": True}}})],
            [(text_type, "@", {"metadata": {"nbgrader": {"solution": True}}})],
            [(text_type, "@", {"metadata": {"tags": ["solution"]}})],
            [(text_type, "$\n### BEGIN SOLUTION\n@ ![](attachment:a.png)\n### END SOLUTION\n$", attachment)],
            [(text_type, "$\n=== BEGIN MARK SCHEME ===\n@\n=== END MARK SCHEME ===")],
            [(text_type, "$ <!-- @ -->\n\n**SOLUTION:** @\n\n# @")],
            [("raw", "# ASSIGNMENT CONFIG\ntoken: @")],
            [("raw", "# BEGIN SOLUTION"), ("markdown", "@"), ("code", "x = '@'"), ("raw", "# END SOLUTION")],
            [("raw", "# BEGIN TESTS"), ("code", "assert '@'"), ("raw", "# END TESTS")],
            [("code", "# TODO: $\nx = '@'"), ("markdown", "@"), ("code", "y = '@'\n# END TODO")],
        ]
        groups = [[("code", self.build_function())], *self.random.sample(groups, 8)]
        self.random.shuffle(groups)
        return [(cell_type, self.expand(text), *fields) for group in groups for cell_type, text, *fields in group]

    def build_files(self):
        module = "\n\n".join([SOLUTION, *(self.build_function() for _ in range(3))])
        templates = {
            "lab.toml": f"# @\n{LAB}public = true\n" + '[[check]]\nid = "private"\ntitle = "Private"\npoints = 1\n',
            "checks.py": f'"""@"""\n{CHECKS}# @\nX = "@"\ndef private(student, probe):\n    return len(X + "@")\n',
            "judges.py": "def judge(evidence):\n    return evidence.match(evidence.seen) or '@'\n",
            "variants.toml": "# @\n",
            "test_solution.py": "def test_solution():\n    assert ['@', '@']\n",
            "hidden/labels.csv": "id,label\n1,@\n2,@\n",
            "hidden/key-1-py3-none-any.whl": "@ @",
            "solution/unmarked.py": "ANSWER = ['@', '@']\n",
            "notes.md": "@",
            "provided/data.txt": "$",
            "provided/.env": "@",
            "provided/data.txt~": "@",
            "provided/__pycache__/assignment.cpython-311.pyc": "@",
            "starter/.ipynb_checkpoints/work-checkpoint.ipynb": "@",
        }
        files = {path: self.expand(template) for path, template in templates.items()}
        files["requirements.txt"] = self.expand("# @\nnumpy  # @ for ") + " and ".join(files)
        files["solution/assignment.py"] = module.replace("\n", self.random.choice(["\n", "\r\n"]))
        files["solution/work.ipynb"] = build_notebook(*self.build_cells(), metadata={"otter": self.expand("@")})
        return encode(files)

    def add_accidental_copy(self):
        originals = ["checks.py", "judges.py", "test_solution.py", "hidden/labels.csv"]
        original = self.random.choice([*originals, *(path for path in self.files if path.startswith("solution/"))])
        name, content = Path(original).name, self.files[original]
        copies = [
            (f"old/{name}", content),
            (f"{name}.orig", content),
            ("all.zip", build_zip({name: content})),
            ("all.tar.gz", build_archive({name: content})),
            (f"{name}.gz", gzip.compress(content)),
        ]
        path, content = self.random.choice(copies)
        self.files[f"{self.random.choice(['provided', 'starter'])}/{path}"] = content

    def assert_safe(self, handout):
        published = b"".join(map(decompress, handout))
        assert re.findall(rb"zqsecret\d+", published) == []
        assert set(re.findall(rb"zqpublic\d+", published)) == set(
            re.findall(rb"zqpublic\d+", b"".join(self.files.values()))
        )


@pytest.mark.parametrize("seed", range(60))
def test_random_lab_handout_contains_no_secret(tmp_path, seed):
    generated = RandomLab(seed)
    write_tree(tmp_path, generated.files)
    lab = read_lab(tmp_path)
    files = build_files(lab, Dataset())
    assert audit_files(lab, files) == []
    generated.assert_safe(files.values())

    generated.add_accidental_copy()
    write_tree(tmp_path, generated.files)
    with pytest.raises(InputError, match="failed its audit"):
        write_handout(read_lab(tmp_path), None, None, tmp_path / "handout")
    assert not (tmp_path / "handout").exists()


@pytest.mark.parametrize("seed", range(60, 64))
def test_random_lab_has_no_secret_in_kit(tmp_path, seed):
    generated = RandomLab(seed)
    write_tree(tmp_path / "lab", generated.files)
    backend = LocalBackend("native", [tmp_path / "lab"], print)  # without the lab's requirements, which it has already
    written = write_handout(read_lab(tmp_path / "lab"), None, backend, tmp_path / "handout")
    assert tmp_path / "handout/check.kit" in written
    generated.assert_safe(path.read_bytes() for path in written)
