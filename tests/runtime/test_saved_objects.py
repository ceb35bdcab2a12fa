"""`probe.load` determines a file's format from its content, whatever its name."""

import gzip
import io
import pickle
from functools import partial

import joblib
import numpy as np
import pytest
import torch

from tests.support.cli_harness import create_harness, index_checks

CHECKS = """
import torch

def weights(student, probe):
    saved = probe.load("model.pkl")
    if isinstance(saved, torch.nn.Module):
        saved = dict(saved.named_buffers(), **dict(saved.named_parameters()))
        [saved] = saved.values()
    elif isinstance(saved, dict):
        saved = saved["weights"]
    return getattr(saved, "weights", saved).tolist()
"""
SOURCE = "class Model: pass"
ARRAY = np.array([[1.0, 2.0]], dtype=np.float32)
# The padding puts the first array far from the start of the file.
RECORD = {"padding": "-" * 10_000, "weights": ARRAY}


def serialize(save, value):
    buffer = io.BytesIO()
    save(value, buffer)
    return buffer.getvalue()


def create_layer():
    layer = torch.nn.Linear(2, 1, bias=False)
    layer.weight.data = torch.tensor(ARRAY)
    return layer


def pickle_main_instance():
    """Return the pickle of a `__main__.Model` whose attributes are RECORD."""
    return b"c__main__\nModel\n)\x81" + pickle.dumps(RECORD, 2)[2:-1] + pickle.BUILD + pickle.STOP


save_legacy = partial(torch.save, _use_new_zipfile_serialization=False)
FORMATS = {
    "pickle": lambda: pickle.dumps(RECORD),
    "pickle_protocol_0": lambda: pickle.dumps(RECORD, 0),
    "pickle_gzip": lambda: gzip.compress(pickle.dumps(RECORD)),
    "pickle_of_main_class": pickle_main_instance,
    "pickle_of_tensor": lambda: pickle.dumps(torch.tensor(ARRAY)),
    "joblib": lambda: serialize(joblib.dump, RECORD),
    **{
        f"joblib_{method}": partial(serialize, partial(joblib.dump, compress=method), RECORD)
        for method in ("zlib", "gzip", "bz2", "lzma", "xz")
    },
    "npy": lambda: serialize(lambda array, file: np.save(file, array), ARRAY),
    "npz": lambda: serialize(lambda record, file: np.savez(file, **record), {"long" * 100: 0} | RECORD),
    "npz_compressed": lambda: serialize(lambda record, file: np.savez_compressed(file, **record), RECORD),
    "torch": lambda: serialize(torch.save, {"source": "weights.npy"} | RECORD),
    "torch_legacy": lambda: serialize(save_legacy, create_layer()),
    "torch_legacy_protocol_4": lambda: serialize(partial(save_legacy, pickle_protocol=4), RECORD),
    "torch_compiled": lambda: serialize(torch.save, torch.compile(create_layer())),
    "torchscript": lambda: serialize(torch.jit.save, torch.jit.script(create_layer())),
}
INVALID_FILES = {
    "empty": b"",
    "text": b"not a saved object",
    "truncated_zip": b"PK\3\4",
}


@pytest.fixture(scope="module")
def students(tmp_path_factory):
    directory = tmp_path_factory.mktemp("saved")
    files = {"solution/model.pkl": pickle.dumps(RECORD), "solution/assignment.py": SOURCE}
    course = create_harness(directory, SOURCE, CHECKS, files, settings="[limits]\ncpu = 20")
    contents = {name: create_content() for name, create_content in FORMATS.items()} | INVALID_FILES
    for name, content in contents.items():
        course.submit(name, SOURCE, {"model.pkl": content})
    course.grade()
    return course.students()


@pytest.mark.parametrize("name", FORMATS)
def test_load_format(students, name):
    check = index_checks(students[name])["weights"]
    assert (check["status"], students[name]["held"]) == ("passed", []), check["message"]


@pytest.mark.parametrize("name", INVALID_FILES)
def test_invalid_file_is_named_without_hold(students, name):
    check = index_checks(students[name])["weights"]
    assert "model.pkl cannot be opened" in check["message"]
    assert (check["points"], students[name]["held"]) == (0, [])
