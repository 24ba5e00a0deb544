"""`assert_close` passes and fails where PyTorch's does."""

import numpy as np
import pytest

import lazy
from tests.compare import compare, compare_errors, planned

pytestmark = planned

X = np.array([1, 2, 3], np.float32)
CLOSE = {
    "rounding": lambda T, x: (x, x + 1e-6, {}),
    "a nest": lambda T, x: ({"a": [x, 1, None]}, {"a": (x, 1, None)}, {}),
    "arrays": lambda T, x: (X, X + 1e-6, {}),
    "given tolerances": lambda T, x: (x, x + 0.1, {"rtol": 0, "atol": 0.2}),
    "the looser dtype": lambda T, x: (x.half(), x + 5e-4, {"check_dtype": False}),
    "NaN on request": lambda T, x: (x * np.nan, x * np.nan, {"equal_nan": True}),
}
APART = {
    "values": lambda T, x: (x, x + 1e-3, {}),
    "NaN": lambda T, x: (x * np.nan, x * np.nan, {}),
    "shapes": lambda T, x: (x, x[None], {}),
    "dtypes": lambda T, x: (x, x.double(), {}),
    "lengths": lambda T, x: ([x], [x, x], {}),
    "keys": lambda T, x: ({"a": x}, {"b": x}, {}),
    "a tensor and a number": lambda T, x: (x[0], 1.0, {}),
    "masks": lambda T, x: (x > 1, x > 2, {}),
    "bools, whatever the tolerance": lambda T, x: (True, False, {"rtol": 1, "atol": 1}),
    "strides of arrays": lambda T, x: (X.repeat(2)[::2], X, {"check_stride": True}),
    "one tolerance": lambda T, x: (x, x, {"rtol": 0.1}),
}


def asserting(case):
    def run(T, x):
        actual, expected, options = case(T, x)
        return T.testing.assert_close(actual, expected, **options)

    return run


@pytest.mark.parametrize("name", CLOSE)
def test_close_values_pass(name):
    compare(asserting(CLOSE[name]), X)


@pytest.mark.parametrize("name", APART)
def test_other_values_fail(name):
    assert compare_errors(asserting(APART[name]), X)


def test_the_message_says_where_the_worst_difference_is():
    with pytest.raises(AssertionError, match=r"(?s)at \['w'\].*2 / 3.*5.0 at index \(2,\)"):
        lazy.testing.assert_close({"w": lazy.tensor(X)}, {"w": lazy.tensor([1.0, 3.0, 8.0])})
