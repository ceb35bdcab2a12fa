"""Code written for a GPU, an older torch or a notebook gets its marks in the sandbox."""

import io
import textwrap
import zipfile

import pytest
import torch

from grader.runtime.compat.gpu_detection import requests_gpu
from tests.support.cli_harness import create_harness, index_checks

CHECKS = "def call(student, probe):\n    return student.answer()"
SETTINGS = 'imports = ["torch._dynamo"]\n[limits]\ncpu = 20'
PRELUDE = """
import argparse, copy, json, threading, torch
from torch import nn

def read_device():
    return json.load(open("config.json"))["device"]
"""
CASES = {
    "compiled_module_wrapper": """
        layer = nn.Linear(2, 1)
        model = torch.compile(layer, mode="max-autotune", fullgraph=True)
        assert model._orig_mod is layer and list(model.state_dict()) == ["_orig_mod.weight", "_orig_mod.bias"]
        model.note = "forwarded"
        assert (layer.note, model.in_features, model.eval().training, layer.training) == ("forwarded", 2, False, False)
        assert model(torch.ones(2)) == layer(torch.ones(2)) == copy.deepcopy(model)(torch.ones(2))
        assert torch.compile(layer, disable=True) is layer and torch.compile(dynamic=True)(layer)._orig_mod is layer
    """,
    "compiled_state_dict": 'torch.compile(nn.Linear(2, 1)).load_state_dict(torch.load("compiled_state.pt"))',
    "compiled_pickle": 'assert torch.load("compiled.pt")(torch.ones(2)).shape == (1,)',
    "compiled_pickle_with_default_stance": """
        torch.compiler.set_stance("default")
        torch.load("compiled.pt")(torch.ones(2))
    """,
    "compiled_training_on_gpu": """
        model = torch.compile(nn.Linear(2, 1).cuda())
        optimizer = torch.optim.Adam(model.parameters())
        scaler = torch.amp.GradScaler("cuda")
        scaler.scale(model(torch.ones(2, device="cuda")).sum()).backward()
        scaler.step(optimizer)
        torch.save(model, "saved.pt")
        assert torch.load("saved.pt")._orig_mod.bias == model.bias
    """,
    "percent_format": 'torch.ones(1, device="cuda:%d" % 0)',
    "f_string": 'index = 0\ntorch.ones(1, device=f"cuda:{index}")',
    "str_format": 'torch.ones(1, device=torch.device("cuda:{}".format(0)))',
    "index_in_variable": "gpu = 0\ntorch.ones(1, device=gpu).to(gpu)",
    "index_in_torch_device": "gpu = 0\ntorch.ones(1, device=torch.device(gpu))",
    "current_device": "torch.ones(1, device=torch.cuda.current_device())",
    "module_device_from_file": "nn.Linear(2, 1).to(read_device())(torch.ones(2, device=read_device()))",
    "tensor_device_from_file": "torch.ones(1).to(read_device())",
    "device_from_file_inside_modes": """
        class CountingMode(torch.overrides.TorchFunctionMode):
            call_count = 0
            def __torch_function__(self, function, types, args=(), kwargs=None):
                self.call_count += 1
                return function(*args, **(kwargs or {}))
        with torch.device("cpu"), CountingMode() as mode:
            torch.ones(1).to(read_device())
        call_count = mode.call_count
        torch.ones(1, device=read_device())
        assert mode.call_count == call_count
    """,
    "device_from_file_with_default_device": """
        torch.set_default_device("cpu")
        torch.ones(1).to(read_device())
        torch.set_default_device(None)
        torch.ones(1, device=read_device())
    """,
    "factory_device_from_file": 'torch.ones(1, device=json.load(open("config.json"))["device"])',
    "gpu_in_thread": """
        from concurrent.futures import ThreadPoolExecutor
        with ThreadPoolExecutor(1) as executor:
            executor.submit(lambda: torch.ones(1, device="cuda").cuda()).result()
    """,
    "lazy_module_on_cpu": 'nn.LazyLinear(1).to("cpu")(torch.ones(2))',
    "lazy_module_on_gpu": 'nn.LazyLinear(1).to("cuda").cuda()(torch.ones(2))',
    "streams_and_events": """
        start, end, stream = torch.cuda.Event(enable_timing=True), torch.cuda.Event(), torch.cuda.Stream()
        with torch.cuda.stream(stream), torch.cuda.device(device=0):
            start.record(), end.record(stream)
        torch.cuda.current_stream().wait_stream(stream)
        torch.cuda.set_rng_state(torch.cuda.get_rng_state())
        assert isinstance(start.elapsed_time(end), float) and torch.cuda.max_memory_allocated() == 0
    """,
    "data_parallel": 'nn.DataParallel(nn.Linear(2, 1), device_ids=[0]).cuda().module(torch.ones(2).to("cuda"))',
    "torchscript_map_location": """
        for location in "cuda", torch.device("cuda:0"), "mps", None:
            torch.jit.load("scripted.pt", map_location=location).to("cuda")(torch.ones(2))
    """,
    "torchscript_saved_on_gpu": 'torch.jit.load("scripted_gpu.pt")(torch.ones(2))',
    "checkpoint_saved_on_gpu": 'assert torch.load("tensor_gpu.pt") == 1',
    "map_location_function": 'assert torch.load("tensor_gpu.pt", lambda storage, location: storage.cuda(0)) == 1',
    "load_without_weights_only": """
        torch.save({"model": nn.ReLU(), "args": argparse.Namespace(epochs=3)}, "saved.pt")
        assert torch.load("saved.pt")["args"].epochs == 3
    """,
    "explicit_weights_only": """
        import pickle, unittest
        torch.save(argparse.Namespace(), "saved.pt")
        unittest.TestCase().assertRaises(pickle.UnpicklingError, torch.load, "saved.pt", weights_only=True)
    """,
    "cpu_code_has_no_mode": """
        device = "cuda" if torch.cuda.is_available() else "cpu"
        assert not torch.overrides.has_torch_function((nn.Linear(2, 1).to(device).weight.to(torch.float64),))
    """,
    "breakpoint": "breakpoint()",
    "tqdm_through_importlib": """
        import importlib
        assert list(importlib.import_module("tqdm.notebook").tqdm([1])) == [1]
        from tqdm._tqdm_notebook import tqdm_notebook
    """,
}


def build_program(body):
    return f"{PRELUDE}\ndef answer():\n{textwrap.indent(textwrap.dedent(body), '    ')}\n    return 42\n"


def serialize(save, value):
    buffer = io.BytesIO()
    save(value, buffer)
    return buffer.getvalue()


def relocate_to_gpu(archive):
    """Return the torch `archive` with the location tags that it would have if it had been saved on a GPU."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(archive)) as source, zipfile.ZipFile(buffer, "w") as target:
        for name in source.namelist():
            content = source.read(name)
            if name.endswith("/data.pkl"):
                assert b"X\3\0\0\0cpu" in content
                content = content.replace(b"X\3\0\0\0cpu", b"X\6\0\0\0cuda:0")
            target.writestr(name, content)
    return buffer.getvalue()


@pytest.fixture(scope="module")
def students(tmp_path_factory):
    compiled = torch.compile(torch.nn.Linear(2, 1))
    scripted = serialize(torch.jit.save, torch.jit.script(torch.nn.Linear(2, 1)))
    files = {
        "config.json": '{"device": "cuda:0"}',
        "compiled.pt": serialize(torch.save, compiled),
        "compiled_state.pt": serialize(torch.save, compiled.state_dict()),
        "scripted.pt": scripted,
        "scripted_gpu.pt": relocate_to_gpu(scripted),
        "tensor_gpu.pt": relocate_to_gpu(serialize(torch.save, torch.ones(1))),
    }
    course = create_harness(tmp_path_factory.mktemp("compat"), build_program(""), CHECKS, settings=SETTINGS)
    for name, body in CASES.items():
        course.submit(name, build_program(body), files)
    course.grade()
    return course.students()


@pytest.mark.parametrize("name", CASES)
def test_submission_passes_without_hold(students, name):
    student, check = students[name], index_checks(students[name])["call"]
    assert (check["status"], student["held"]) == ("passed", []), (check["message"], student["notes"])


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("def make(n, device=0): return torch.ones(n, device=device)", True),
        ("def make(where): return torch.ones(1, device=where)\nmake(0)", True),
        ("config = {'gpu': 0}\ntarget = config['gpu']\ntorch.ones(1, device=target)", True),
        ("parser.add_argument('-g', '--gpu-id', default=0)\ntorch.device(args.gpu_id)", True),
        ("gpus, seed = [0, 1], 7\ntorch.device(gpus[0])", True),
        ("torch.device(int(os.environ['LOCAL_RANK']))", True),
        ("device = 0 if torch.cuda.is_available() else 'cpu'\nx.to(device)", False),
        ("device = 'cuda' if use_gpu and torch.cuda.is_available() else 'cpu'", False),
        ("size = 3\ndevice = device\ntorch.ones(size, device=x.device)", False),
        ("print('cuda: ', device.type == 'cuda')", False),
    ],
)
def test_requests_gpu(source, expected):
    assert requests_gpu([source]) == expected
