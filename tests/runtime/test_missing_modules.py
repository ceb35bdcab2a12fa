import pytest

from grader.runtime.missing_modules import classify_missing_module


@pytest.mark.parametrize(
    "name", ["seaborn", "cv2", "torchvision", "google", "winreg", "imp", "annotationlib", "cPickle"]
)
def test_known_library(name):
    assert classify_missing_module(name, []) == "library"


@pytest.mark.parametrize(
    "name",
    ["utils", "helpers", "my_helpers", "myutils", "Model", "dataset", "config", "assignment2", "hw1_utils", "q3"],
)
def test_generic_name_is_own(name):
    assert classify_missing_module(name, []) == "own"


@pytest.mark.parametrize("name", ["mysql", "mypy", "python_utils", "configobj", "netCDF4", "labml", "nunpy", ""])
def test_other_name_is_unknown(name):
    assert classify_missing_module(name, []) == "unknown"


def test_lab_module_is_own():
    assert classify_missing_module("weather", ["weather"]) == "own"


def test_library_takes_precedence_over_lab_module():
    assert classify_missing_module("datasets", ["datasets"]) == "library"
