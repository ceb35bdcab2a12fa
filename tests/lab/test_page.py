"""The examples in the toolkit's two pages form a working lab."""

import re
import subprocess
import sys

import grader.lab
from grader.lab.judges.mistakes import MISTAKES
from tests.support.cli_harness import ROOT, create_harness, get_lost_points, index_checks

TOOLKIT_DOC = "".join((ROOT / "docs" / name).read_text() for name in ("toolkit.md", "binary-classification.md"))
MODULES = sorted(path for path in (ROOT / "grader/lab").rglob("*.py") if path.stem != "__init__")
CHECK_NAMES = "value watched speed training learns scripted forward shapes loss accuracy vectorised"
SOLUTION = """
import torch

class Model(torch.nn.Module):
    def __init__(self, args, width):
        super().__init__()
        self.linear = torch.nn.Linear(width, 1)

    def forward(self, data):
        return self.linear(data)

    def loss(self, pred, label):
        return torch.relu(1 - (2 * label.flatten() - 1) * pred.flatten()).mean()

def accuracy(loader, model):
    model.eval()
    right = [(model(data).flatten() > 0) == label.flatten() for data, label in loader]
    return torch.cat(right).float().mean()
"""
HINGE_LOSS = "torch.relu(1 - (2 * label.flatten() - 1) * pred.flatten()).mean()"
LOOPING_LOSS = "sum(torch.relu(1 - (2 * y - 1) * p) for p, y in zip(pred.flatten(), label.flatten())) / len(pred)"


def extract_examples(file):
    return "\n".join(re.findall(rf"```python\n# {file}\n(.*?)```", TOOLKIT_DOC, re.DOTALL))


def test_every_example_names_its_lab_file():
    assert set(re.findall(r"```python\n(.*)", TOOLKIT_DOC)) == {"# checks.py", "# judges.py", "# data.py"}


def test_examples_grade_correct_and_incorrect_submissions(tmp_path):
    settings = {"speed": "timed = true", "vectorised": "round = 2"}
    tables = [
        f'[[check]]\nid = "{name}"\ntitle = "{name}"\npoints = 4\n{settings.get(name, "")}'
        for name in CHECK_NAMES.split()
    ]
    files = {
        "lab.toml": "\n".join(['name = "mse"\ntitle = "Examples"\nsuffix = "T"', *tables]),
        "judges.py": extract_examples("judges.py") + '\nJUDGES["learns"] = learns',
        "data.py": extract_examples("data.py"),
    }
    course = create_harness(tmp_path, SOLUTION, extract_examples("checks.py") + "\nlearns = training", files)
    course.submit("s1", SOLUTION)
    course.submit("s2", SOLUTION.replace(HINGE_LOSS, LOOPING_LOSS))
    course.submit("s3", SOLUTION.replace(HINGE_LOSS, f"-{HINGE_LOSS}"))
    course.submit("s4", SOLUTION.replace(HINGE_LOSS, "None"))
    course.submit("s5", SOLUTION.replace(").mean()", ").clamp(max=20).mean()", 1).replace("> 0", "> 0.5"))
    course.grade()
    correct, looping, negated, blank, capped = course.students().values()
    assert get_lost_points(correct) == {}
    assert get_lost_points(looping) == {"watched": 4, "speed": 4, "vectorised": 4}
    assert get_lost_points(negated) == {"value": 4, "shapes": 4, "loss": 4, "training": 4, "learns": 3}
    assert "Not run, since `loss` gave no result." in index_checks(blank)["vectorised"]["message"]
    # The lab has no variants, so these mistakes get the toolkit's default messages.
    assert MISTAKES["loop"] in index_checks(looping)["vectorised"]["message"]
    assert MISTAKES["capped"] in index_checks(capped)["loss"]["message"]
    assert MISTAKES["threshold"] in index_checks(capped)["accuracy"]["message"]
    assert get_lost_points(capped).items() >= {"loss": 4, "accuracy": 4}.items()


def test_package_exports_resolve_to_their_definitions():
    for name in grader.lab.__all__:
        exported = getattr(grader.lab, name)
        assert getattr(sys.modules[exported.__module__], name) is exported
    assert not hasattr(grader.lab, "no_such_name")


def test_judge_and_data_modules_do_not_import_torch():
    judges = [f"grader.lab.judges.{path.stem}" for path in MODULES if path.parent.name == "judges"]
    code = f"import sys, grader.lab.data, {', '.join(judges)}; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=True)
