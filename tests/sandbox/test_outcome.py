"""Tests the decoding of untrusted responses from a sandboxed process."""

import io
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import msgpack
from scipy import sparse

from grader.errors import GraderError
from grader.judging.baseline import Baseline
from grader.judging.compare import DEFAULT_COMPARISON
from grader.labspec.config import Check
from grader.protocol import messages, serialize
from grader.protocol.messages import CheckRequest, CheckResponse, ExecutionResult, RawExecutionResult
from grader.protocol.serialize import pack
from grader.sandbox.response_parser import parse_result

REQUEST = CheckRequest("loss", "assignment.py", 5)
SOLUTION = [{"value": 1.25, "gradient": [0.5, -0.5]}]
CORRECT_RESPONSE = msgpack.encode(CheckResponse(pack(SOLUTION)))
MIXED_OBSERVATION = pack(
    [{"value": pd.DataFrame({"a": [1.0], "b": "x"}), "gradient": sparse.eye(2), "x": np.array(["a"])}]
)
EMPTY_BASELINE_FIELDS = {name: {} for name in ("judges", "plans", "variants_by_id", "imports", "variants", "hidden")}
BASELINE = Baseline(
    solution={"loss": ExecutionResult(request=REQUEST, observation=SOLUTION)},
    comparisons={"loss": DEFAULT_COMPARISON},
    **EMPTY_BASELINE_FIELDS,
)
TAGS = "list tuple set dict key array integer complex fraction text bytes label opaque sparse series frame"
leaves = st.none() | st.booleans() | st.integers(-2, 2**63) | st.integers(0, 8) | st.floats() | st.binary(max_size=3)
trees = st.recursive(
    leaves | st.sampled_from(["value", "gradient", "input", "<f8", "<U1", "<M8[s]", "|O8", "<i8"]),
    lambda children: (
        st.lists(children, max_size=3)
        | st.builds(lambda tag, rest: [tag, *rest], st.sampled_from(TAGS.split()), st.lists(children, max_size=3))
    ),
)


def encode_response(tree, arrays=b""):
    return msgpack.encode(CheckResponse(messages.LENGTH_HEADER.pack(len(tree)) + tree + arrays))


def judge_response(response, diagnostics=b"", exit_status=None):
    raw_result = RawExecutionResult(response=response, stack=diagnostics, output=diagnostics, exit_status=exit_status)
    return BASELINE.judge(Check("loss", "", 1), parse_result(REQUEST, raw_result), {}).share


def test_correct_response_passes():
    assert judge_response(CORRECT_RESPONSE) == 1


@given(st.binary(), st.binary())
def test_arbitrary_bytes_never_pass(response, noise):
    assert judge_response(response, diagnostics=noise, exit_status=0) == 0


@given(st.integers(0, len(CORRECT_RESPONSE) - 1))
def test_truncated_response_never_passes(length):
    assert judge_response(CORRECT_RESPONSE[:length], exit_status=0) == 0


@settings(max_examples=1000)
@given(trees, st.binary(min_size=32, max_size=32))
def test_random_node_tree_never_passes(tree, arrays):
    assert judge_response(encode_response(msgpack.encode(tree), arrays)) == 0


@given(st.integers(0, len(MIXED_OBSERVATION) - 1), st.integers(0, 255))
def test_corrupted_dataframe_or_matrix_does_not_crash_judge(offset, byte):
    assert (
        judge_response(
            msgpack.encode(CheckResponse(MIXED_OBSERVATION[:offset] + bytes([byte]) + MIXED_OBSERVATION[offset + 1 :]))
        )
        == 0
    )


@pytest.mark.parametrize("unit", [b"\x91", b"\x90", b"\x80", b"\x09", b"\x91" * 14 + b"\x00", b"\x91\xa3set"])
def test_largest_responses_use_bounded_memory(unit, monkeypatch):
    max_tree_bytes = 1 << 18  # tracing every allocation is slow
    monkeypatch.setattr(serialize, "MAX_TREE_BYTES", max_tree_bytes)
    unit_count = max_tree_bytes // len(unit) - 20
    response = encode_response(b"\xdd" + (unit_count + 1).to_bytes(4) + b"\xa4list" + unit * unit_count)
    tracemalloc.start()
    result = judge_response(response)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result == 0
    assert peak_bytes < 100 * max_tree_bytes


@given(st.binary() | st.binary().map(lambda body: messages.LENGTH_HEADER.pack(len(body)) + body))
def test_malformed_frame_raises_or_never_passes(data):
    try:
        raw_results = [messages.receive_message(io.BytesIO(data), RawExecutionResult)]
    except (EOFError, ValueError):
        raw_results = []
    assert not any(judge_response(raw_result.response) for raw_result in raw_results)


def test_external_sigkill_raises_grader_error():
    with pytest.raises(GraderError):
        parse_result(REQUEST, RawExecutionResult(exit_status=-9))
