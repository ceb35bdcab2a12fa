import pytest
from summary import spread


@pytest.mark.parametrize(("values", "expected"), [([3, 9, 5], 6), ([-2, -7], 5), ([4], 0)])
def test_spread(values, expected):
    assert spread(values) == expected
