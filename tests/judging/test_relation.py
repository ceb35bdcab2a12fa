"""Tests of the hints that relate incorrect numbers to the expected ones."""

import numpy as np
import pytest

from grader.judging.numeric_hints import describe_relation, is_featureless

EXPECTED_VALUES = [(3, 0.25), (8, 1.5), (50, -4.0)]


def build_cases(transform):
    return [
        {"input": {"pred": [0.0] * batch_size}, "value": transform(value, batch_size)}
        for batch_size, value in EXPECTED_VALUES
    ]


@pytest.mark.parametrize(
    ("transform", "expected_hint"),
    [
        (lambda value, _: -value, " It has the opposite sign."),
        (lambda value, _: 2 * value, " It is twice the right value."),
        (lambda value, batch_size: value / batch_size, " It is the right value divided by the batch size."),
        (lambda value, batch_size: value * batch_size, " It is the right value multiplied by the batch size."),
        (lambda value, _: 3 * value, " It is always 3 times the right value."),
        (lambda value, _: 1 - value, " It is one minus the right value."),
        (lambda value, batch_size: value * (2 if batch_size == 3 else 5), ""),
        (lambda *_: 0.0, ""),
        (lambda *_: float("nan"), ""),
    ],
)
def test_relation_is_reported_only_if_it_holds_in_every_case(transform, expected_hint):
    assert describe_relation(build_cases(transform), build_cases(lambda value, _: value)) == expected_hint


def test_transposed_array_is_reported():
    expected = np.arange(6.0).reshape(2, 3)
    assert describe_relation(expected.T, expected) == " It is transposed."


def test_all_zeros_and_single_class_are_featureless():
    assert is_featureless(build_cases(lambda *_: 0.0)) and is_featureless(np.ones(9, dtype=int))
    assert not is_featureless(build_cases(lambda value, _: value))
