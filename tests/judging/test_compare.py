"""Tests of the comparison, on values that have been serialised across the sandbox boundary."""

import dataclasses
import datetime
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import json
from scipy import sparse

from grader.judging.compare import DEFAULT_COMPARISON, ComparisonOptions, agree, find_difference
from grader.judging.normalize import summarize_observation
from grader.protocol.deserialize import unpack
from grader.protocol.serialize import pack


@dataclasses.dataclass
class Record:
    field: object


def round_trip(value):
    return unpack(pack(value))


# Each strategy gives a value, its rounded copy, and a copy in which one leaf is changed.


def make_float_triple(number):
    return number, float(np.float32(number)), number * 1.01


def make_exact_triple(value, other):
    return value, value, other


def map_triples(convert, triples):
    return triples.map(lambda triple: tuple(map(convert, triple)))


@st.composite
def list_triples(draw, triples, min_length=1):
    items = draw(st.lists(triples, min_size=min_length, max_size=4))
    changed = draw(st.integers(0, len(items) - 1))
    return (
        [triple[0] for triple in items],
        [triple[1] for triple in items],
        [triple[2 * (index == changed)] for index, triple in enumerate(items)],
    )


@st.composite
def float_list_triples(draw):
    """Draw lists of floats that share one order of magnitude, from 1e-12 to 1e12."""
    scale = 10.0 ** draw(st.integers(-12, 12))
    return draw(
        list_triples((st.floats(0.1, 10) | st.floats(-10, -0.1)).map(lambda number: make_float_triple(number * scale)))
    )


integers = st.integers().map(lambda number: make_exact_triple(number, number + 1))
counts = st.integers(-(10**9), 10**9).map(lambda number: make_exact_triple(number, number + 1))
texts = st.text("ab é\n", max_size=5).map(lambda text: make_exact_triple(text, text + "!"))
VECTORS = [
    list,
    np.array,
    lambda numbers: np.array([numbers, numbers]),
    lambda numbers: np.array([*numbers, np.nan, -np.inf]),
    lambda numbers: numbers * 600,
    lambda numbers: torch.tensor(numbers, requires_grad=True),
    lambda numbers: torch.tensor(numbers) * 1j,
    lambda numbers: torch.tensor([numbers]).to_sparse(),
    lambda numbers: sparse.csr_array([[0, *numbers]]),
    lambda numbers: pd.Series(numbers, index=list("wxyz"[: len(numbers)])),
    lambda numbers: pd.DataFrame({"name": "x", "value": numbers, "gap": None}),
    lambda numbers: {(index, number) for index, number in enumerate(numbers)},
    lambda numbers: complex(sum(map(abs, numbers)), 0) if len(numbers) == 1 else tuple(numbers),
]
leaves = st.one_of(
    *(map_triples(convert, float_list_triples()) for convert in VECTORS),
    st.floats(2.0**-100, 2.0**100).map(make_float_triple),
    integers,
    texts,
    map_triples(str.encode, texts),
    map_triples(lambda number: Fraction(number, 7), integers),
    map_triples(np.array, list_triples(counts)),
    map_triples(np.array, list_triples(texts)),
    map_triples(pd.Series, list_triples(texts)),
    map_triples(lambda values: pd.Series(values, dtype="category"), list_triples(texts)),
    map_triples(lambda values: pd.to_datetime(values, unit="s"), list_triples(counts)),
    map_triples(lambda text: {text, 1}, texts),
    map_triples(lambda text: {text: 1}, texts),
    st.sampled_from(
        [
            make_exact_triple(True, False),
            make_exact_triple(None, 0),
            make_exact_triple(float("nan"), 0.0),
            make_exact_triple(float("inf"), float("-inf")),
            make_exact_triple(torch.float32, torch.float64),
            make_exact_triple(np.dtype("int64"), "int64"),
            make_exact_triple(datetime.date(2024, 1, 2), datetime.date(2024, 2, 1)),
            make_exact_triple(np.zeros((0, 3)), np.zeros((0, 2))),
        ]
    ),
)
nested = st.recursive(
    leaves,
    lambda inner: st.one_of(
        map_triples(tuple, list_triples(inner)),
        map_triples(lambda items: ["first", *items], list_triples(inner)),
        map_triples(lambda items: dict(enumerate(items)), list_triples(inner)),
        map_triples(Record, inner),
    ),
    max_leaves=6,
)


@settings(max_examples=600)
@given(nested)
def test_value_agrees_with_rounded_copy_but_not_changed_copy(triple):
    value, rounded, changed = map(round_trip, triple)
    assert find_difference(rounded, value) is None
    assert str(find_difference(changed, value)).startswith("Expected")
    assert agree(round_trip(value), value)  # as when the gradebook stores it
    assert agree(json.decode(json.encode(summarize_observation(value))), summarize_observation(value))


@pytest.mark.parametrize(
    ("actual", "expected", "is_equal"),
    [
        (1.0009, 1.0, True),
        (1.002, 1.0, False),
        (5000, 5001, False),
        (10009.0, 10000, False),
        (10001.0, 10000.0, False),
        (9999.999, 10000, True),
        (-1e-6, 1e-8, False),
        (1e-7, 0.0, True),
        ([1e6, 0.9, 0.2], [1e6, 0.5, 0.2], False),
        ([1.0], [1.0, 1.0], False),
        ([1.0], 1.0, False),
        (float("nan"), 1.0, False),
        ("nan", float("nan"), False),
        (2**70 + 1, 2**70, False),
        ([2**63, 1], [2**63 + 1, 1], False),
        (torch.tensor([1, 2]), [1.0, 2.0], True),
        (pd.Series([1, 2]), np.array([1, 2]), True),
        (np.array([1, 2]), pd.Series([1, 2], index=["a", "b"]), False),
        (pd.Series([1, 2], name="x", dtype="Int64"), pd.Series([1.0, 2.0]), True),
        (pd.Series([1, 2], index=[1, 0]), pd.Series([1, 2]), False),
        (pd.DataFrame({"b": [1], "a": [1]}), pd.DataFrame({"a": [1], "b": [1]}), False),
        (np.eye(2), sparse.eye(2), True),
        (torch.ones(2, dtype=torch.bfloat16), np.ones(2), True),
        (np.ma.masked_equal([1, 2], 2), np.array([1, 2]), False),
        (object(), object(), False),
    ],
)
def test_agree_across_value_types(actual, expected, is_equal):
    assert agree(round_trip(actual), round_trip(expected)) == is_equal


@pytest.mark.parametrize(
    ("options", "is_equal"),
    [
        (DEFAULT_COMPARISON, False),
        (ComparisonOptions(rtol=0.1), True),
        (ComparisonOptions(0, 0.06), True),
        (ComparisonOptions(0), False),
    ],
)
def test_explicit_tolerance_overrides_default(options, is_equal):
    assert agree(1.05, 1.0, options) == is_equal


@pytest.mark.parametrize(
    ("actual", "expected", "expected_message"),
    [
        ([0.5] * 40 + [0.7], [0.5] * 41, "Expected result[40] 0.5, got 0.7."),
        ({"w": np.eye(3)}, {"w": np.diag([1, 2, 1])}, "Expected w[1, 1] 2, got 1."),
        (np.ones((4, 3)), np.ones((3, 4)), "Expected shape [3, 4], got shape [4, 3]."),
        ({"a": {"b": 1}}, {"a": {"c": 1}}, "Expected a['c'] 1, got no such key."),
        (pd.DataFrame({"x": [1]}, ["r"]), pd.DataFrame({"x": [2]}, ["r"]), "Expected result.loc[r, x] 2, got 1."),
        ({1, 2}, {1, 3}, "Expected {1, 3}, got {1, 2}, which lacks [3] and also has [2]."),
        ("1", 1, "Expected 1 (int), got 1 (text)."),
        ("a b", "a  b", "Expected 'a  b', got 'a b'."),
    ],
)
def test_difference_message_includes_key_path(actual, expected, expected_message):
    assert str(find_difference(round_trip(actual), round_trip(expected))) == expected_message
