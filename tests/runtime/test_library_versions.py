import pickle
import runpy
import sys

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.tree import DecisionTreeClassifier

from grader.runtime.library_versions import find_version_conflict, find_version_warning
from tests.runtime.version_snippets import MISTAKE_SNIPPETS, OUTDATED_SNIPPETS, build_source

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture
def capture_error(tmp_path):
    def run_snippet(snippet):
        path = tmp_path / "submission.py"
        path.write_text(build_source(snippet))
        with pytest.raises(Exception) as caught:
            runpy.run_path(str(path))
        return caught.value

    yield run_snippet
    if "matplotlib.pyplot" in sys.modules:
        sys.modules["matplotlib.pyplot"].close("all")


@pytest.mark.parametrize(
    ("library", "snippet"),
    [(library, snippet) for library in OUTDATED_SNIPPETS for snippet in OUTDATED_SNIPPETS[library]],
)
def test_outdated_code_names_library(capture_error, library, snippet):
    message = find_version_conflict(capture_error(snippet))
    assert message.startswith(f"This needs {library} before ")
    assert len(message) <= 200
    assert not message.endswith(".")


@pytest.mark.parametrize("snippet", MISTAKE_SNIPPETS)
def test_mistake_is_not_conflict(capture_error, snippet):
    assert find_version_conflict(capture_error(snippet)) == ""


def test_message_has_versions_and_pin(capture_error):
    assert find_version_conflict(capture_error("np.NaN")) == (
        f"This needs NumPy before 2.0, and the sandbox has {np.__version__}. "
        "Pin `numpy<2` in the lab's requirements.txt"
    )


def test_uninstallable_pin_is_reported(capture_error):
    assert "`pandas<1` has no wheel" in find_version_conflict(capture_error("df.ix[0]"))


def test_removal_does_not_apply_to_older_pin(capture_error, monkeypatch):
    error = capture_error("df.append(df)")
    monkeypatch.setattr(pd, "__version__", "1.5.3")
    assert find_version_conflict(error) == ""


def test_addition_applies_to_older_pin(capture_error, monkeypatch):
    monkeypatch.delattr(np, "trapezoid")
    monkeypatch.setattr(np, "__version__", "1.26.4")
    assert "Pin `numpy>=2.0`" in find_version_conflict(capture_error("np.trapezoid(y)"))


def test_operand_with_side_effects_is_not_reevaluated(capture_error, capsys):
    error = capture_error("def cost():\n    print('called')\n    return w[0]\nhistory[0] = cost()")
    assert "NumPy" in find_version_conflict(error)
    assert capsys.readouterr().out == "called\n"


def test_unprintable_error_is_not_conflict(capture_error):
    assert find_version_conflict(capture_error("class Broken(Exception):\n    __str__ = None\nraise Broken")) == ""


@pytest.mark.parametrize(
    ("reference", "library"),
    [
        ("pandas.core.indexes.numeric\nInt64Index", "pandas"),
        ("sklearn.ensemble._gb_losses\nBinomialDeviance", "scikit-learn"),
        ("sklearn.metrics._scorer\n_PredictScorer", "scikit-learn"),
    ],
)
def test_pickle_of_removed_class(capture_error, reference, library):
    data = f"c{reference}\n.".encode()
    assert library in find_version_conflict(capture_error(f"import pickle; pickle.loads({data!r})"))


def test_tree_with_older_node_dtype():
    tree = DecisionTreeClassifier().fit([[0], [1]], [0, 1]).tree_
    state = tree.__getstate__()
    state["nodes"] = state["nodes"][list(state["nodes"].dtype.names[:7])]
    with pytest.raises(ValueError) as caught:
        tree.__setstate__(state)
    assert "Pin `scikit-learn<1.3`" in find_version_conflict(caught.value)


def test_estimator_without_newer_parameter():
    model = DecisionTreeClassifier()
    del model.monotonic_cst
    with pytest.raises(AttributeError) as caught:
        model.fit([[0], [1]], [0, 1])
    assert "another version of scikit-learn" in find_version_conflict(caught.value)


def test_inconsistent_version_warning(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sklearn.base, "__version__", "1.2.2")
        data = pickle.dumps(DecisionTreeClassifier())
    with pytest.warns(Warning) as records:
        pickle.loads(data)
    assert "Pin `scikit-learn==1.2.2`" in find_version_warning(records[0].category, str(records[0].message))


def test_chained_assignment_warning():
    frame = pd.DataFrame({"age": [1.0, None]})
    with pytest.warns(Warning) as records:
        frame["age"].fillna(0, inplace=True)
    assert "Pin `pandas<3`" in find_version_warning(records[0].category, str(records[0].message))


def test_ordinary_warning_is_not_conflict():
    assert find_version_warning(RuntimeWarning, "divide by zero encountered in log") == ""
