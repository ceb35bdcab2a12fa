import pytest

from grader.pysource.imports import find_imported_modules
from grader.pysource.text import decode_with_fallback


@pytest.mark.parametrize(
    ("text", "modules"),
    [
        ("import numpy as np, torch", {"numpy", "torch"}),
        ("def f(:\n    from matplotlib.pyplot import plot, show", {"matplotlib", "matplotlib.pyplot"}),
        ("import os; import torch  # not scipy", {"os", "torch"}),
        ("import os, importlib, torch", {"os", "importlib", "torch"}),
        ("from numpy import*\nfrom torch import(nn)", {"numpy", "torch"}),
        ("# import torch", set()),
    ],
)
def test_find_imported_modules_handles_all_import_forms(text, modules):
    assert find_imported_modules([text]) == modules


@pytest.mark.parametrize(
    ("text", "encoding", "is_valid_source"),
    [
        ('unit = "°C, 5 €, “café”, ±2 µm"\n', "cp1252", False),
        ('unit = "°C"\n', "utf-16", False),
        ('unit = "°C, 温度"\n', "utf-8", True),
        ('unit = "°C"\n', "utf-8-sig", True),
        ('# coding: cp1251\nunit = "градус"\n', "cp1251", True),
        ('# one-hot encoding: labels\nunit = "°C"\n', "utf-8", False),
    ],
)
def test_source_is_decoded_to_its_original_characters(text, encoding, is_valid_source):
    assert decode_with_fallback(text.replace("\n", "\r\n").encode(encoding)) == (text, is_valid_source)


def test_truncated_utf8_keeps_its_complete_characters():
    assert decode_with_fallback("温度".encode()[:-1])[0].startswith("温")
