"""Loads the objects that a submission saved with pickle, joblib, NumPy or torch."""

import pickle
import zipfile
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, BinaryIO

from grader.protocol.lazy_numpy import np
from grader.runtime.exceptions import MissingSubmissionFileError
from grader.runtime.paths import HOME

NPY_SIGNATURE = b"\x93NUMPY"
ZIP_SIGNATURE = b"PK"
# `torch.save` without a zip container starts with this number, in the pickle protocol of the file.
LEGACY_TORCH_SIGNATURES = tuple(
    pickle.dumps(0x1950A86A20F9469CFC6C, protocol) for protocol in range(pickle.HIGHEST_PROTOCOL + 1)
)
# zlib, gzip, bzip2, xz, LZMA and LZ4, which `joblib.load` decompresses.
COMPRESSION_SIGNATURES = b"\x78", b"\x1f\x8b", b"BZ", b"\xfd7zXZ", b"\x5d\x00", b"\x04\x22\x4d\x18"
JOBLIB_ARRAY_MODULE = b"joblib.numpy_pickle"  # an uncompressed joblib file that never names it is a plain pickle


def find_submitted_file(name: str) -> Path:
    """Resolve `name` against the submission's root, or else the working directory.

    Raises MissingSubmissionFileError if it is in neither.
    """
    for path in Path(HOME, name), Path(name).absolute():
        if path.is_file():
            return path
    raise MissingSubmissionFileError(name)


def load_object(path: str) -> Any:
    """Return the object in the submitted file `path`, whose content determines the format.

    Unpickling can execute the submission's code. Tensors are loaded on the CPU.
    """
    resolved_path = find_submitted_file(path)
    with resolved_path.open("rb") as file:
        load = _select_loader(file)
        file.seek(0)
        # A pickle is the submission's code. This frame has its file name, for error messages and the audit hook.
        return eval(compile("load(file)", str(resolved_path), "eval"), {"load": load, "file": file})


def _select_loader(file: BinaryIO) -> Callable[[BinaryIO], Any]:
    """Return the load function for the format of `file`. Reads the whole file, and does not rewind it."""
    content = file.read()
    is_zip = content.startswith(ZIP_SIGNATURE)
    if content.startswith(NPY_SIGNATURE):
        return partial(np.load, allow_pickle=True)
    if is_zip and _is_npz(file):
        return _load_npz
    if is_zip or content.startswith(LEGACY_TORCH_SIGNATURES):  # `torch.load` also reads TorchScript archives
        return partial(import_module("torch").load, map_location="cpu", weights_only=False)
    if content.startswith(COMPRESSION_SIGNATURES) or JOBLIB_ARRAY_MODULE in content:
        return partial(import_module("joblib").load)
    # joblib could read this too, but several times slower, and from a library's frames, which the audit hook trusts.
    return pickle.load


def _is_npz(file: BinaryIO) -> bool:
    return zipfile.is_zipfile(file) and all(name.endswith(".npy") for name in zipfile.ZipFile(file).namelist())


def _load_npz(file: BinaryIO) -> dict[str, Any]:
    return dict(np.load(file, allow_pickle=True))
