import pytest

from grader.filesystem import write_tree
from grader.kit import packing
from grader.models import Layout


def collect_extra_files(directory, code, files, layout=None):
    write_tree(directory, {"assignment.py": code.encode()} | files)
    return set(packing.collect_submission_files(directory, layout or Layout("L"), ())) - {"assignment.py"}


@pytest.mark.parametrize(
    "code",
    [
        'open(os.path.join("weights", "k.txt"))',
        'open(os.path.join(os.path.dirname(__file__), "weights", "k.txt"))',
        'HERE = Path(__file__).parent\n(HERE / "weights" / "k.txt").read_text()',
        'Path("weights").joinpath("k.txt")',
        'Path("weights", "k.txt")',
        'ROOT = "weights"\nopen(ROOT + "/k.txt")',
        'def load(name, root="weights"): return open(f"{root}/{name}.txt")',
        'open("weights/{}.txt".format(name))',
        'open("weights/%s.txt" % name)',
        'glob.glob("weights/*.txt")',
        'for path in Path("weights").iterdir(): pass',
        'open("weights\\\\k.txt")',
    ],
)
def test_computed_path_is_packed(tmp_path, code):
    assert collect_extra_files(tmp_path, code, {"weights/k.txt": b"1", "diary.txt": b""}) == {"weights/k.txt"}


@pytest.mark.parametrize(
    "code", ['open(f"{name}.txt")', "a / b", 'open(f"images/{index}.png")', 'x = "**"', "x = x + x"]
)
def test_general_pattern_or_data_set_is_not_packed(tmp_path, code):
    files = {"diary.txt": b""} | {f"images/{index}.png": b"" for index in range(packing.MAX_WILDCARD_FILES + 1)}
    assert collect_extra_files(tmp_path, code, files) == set()


def test_helper_module_refers_to_files_from_working_directory(tmp_path):
    files = {"tools/load.py": b"import names\nopen('k.txt')", "names.py": b"", "k.txt": b""}
    assert collect_extra_files(tmp_path, "import tools.load", files) == files.keys()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        *((name, b"x") for name in (".env", "prod.env", "kaggle.json", "Kaggle.JSON", ".kaggle/key", "hf_token.txt")),
        *((name, b"x") for name in ("credentials.json", "client_secret_12.json", "id_rsa", "api_key.txt")),
        ("project.json", b'{"private_key": "-----BEGIN PRIVATE KEY-----"}'),
        ("login.txt", b"hf_" + b"a" * 30 + b"\n"),
    ],
)
def test_credential_is_not_packed(tmp_path, name, content):
    assert collect_extra_files(tmp_path, f"open({name!r})", {name: content}, Layout("L", shown=("*",))) == set()


def test_link_to_credential_is_not_packed(tmp_path):
    (tmp_path / "login.json").symlink_to("kaggle.json")
    assert collect_extra_files(tmp_path, "open('login.json')", {"kaggle.json": b"x"}) == set()


@pytest.mark.parametrize("name", ["tokens.txt", "tokenizer.json", "secret.txt", "keys.npy", "config.json"])
def test_data_with_similar_name_is_packed(tmp_path, name):
    assert collect_extra_files(tmp_path, f"open({name!r})", {name: b"x"}) == {name}


@pytest.mark.parametrize(
    ("pattern", "name"), [("plot.png", "Plot.PNG"), ("plots/*.png", "Plots/a.PNG"), ("q1/plot.png", "out/Plot.png")]
)
def test_shown_file_is_found_in_any_case_or_directory(tmp_path, pattern, name):
    assert collect_extra_files(tmp_path, "", {name: b"", "other.png": b""}, Layout("L", shown=(pattern,))) == {name}


def test_required_file_is_packed_once_under_required_name(tmp_path):
    layout = Layout("L", ("assignment.py", "plot.png"), ("plot.png",))
    assert collect_extra_files(tmp_path, "", {"Plot.PNG": b""}, layout) == {"plot.png"}
    assert packing.list_omitted_paths(tmp_path, layout.files, ()) == []
