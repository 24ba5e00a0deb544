"""Result dtypes follow PyTorch, and 64 bits are real."""

import itertools
import operator

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

import lazy
from tests.compare import compare, compare_errors, compared

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
NAMES = [
    "bool", "uint8", "int8", "int16", "int32", "int64", "float16", "bfloat16", "float32", "float64", "complex64",
    "complex128",
]  # fmt: skip


def operands(T):
    return [*(T.ones(shape, dtype=getattr(T, name)) for name in NAMES for shape in ((2,), ())), True, 1, 1.0, 1j]


def result_dtypes(T, function):
    names = {}
    for a, b in itertools.product(operands(T), repeat=2):
        if T.is_tensor(a) or T.is_tensor(b):
            key = tuple((str(x.dtype), x.ndim) if T.is_tensor(x) else type(x) for x in (a, b))
            try:
                names[key] = str(function(a.clone() if T.is_tensor(a) else a, b).dtype)
            except RuntimeError as error:
                names[key] = "torch.complex32" if "ComplexHalf" in str(error) else "refused"
    return names


@pytest.mark.parametrize("name", ["add", "sub", "mul", "truediv", "eq", "and_", "iadd", "itruediv"])
def test_every_pair_of_tensors_and_numbers_promotes_as_in_pytorch(name):
    ours, theirs = (result_dtypes(T, getattr(operator, name)) for T in (lazy, torch))
    # There is no complex32 here.
    assert {
        key: (ours[key], dtype) for key, dtype in theirs.items() if dtype not in (ours[key], "torch.complex32")
    } == {}


def test_promote_types_agrees_on_every_pair():
    for a, b in itertools.product(NAMES, repeat=2):
        ours, theirs = (str(T.promote_types(getattr(T, a), getattr(T, b))) for T in (lazy, torch))
        assert ours == theirs, (a, b)


def test_mixed_arithmetic_is_done_in_the_promoted_dtype():
    def mix(T, x):
        pairs = [("uint8", "int8"), ("int64", "float16"), ("float16", "bfloat16"), ("bool", "int16")]
        products = [x.to(getattr(T, a)) * x.to(getattr(T, b)) for a, b in pairs]
        rounded = (T.tensor([256.0], dtype=T.bfloat16) + 1).float()
        return products, rounded, x.to(T.uint8) + 200, x * 1.5, x / 7, x.float() + T.tensor(0.1, dtype=T.float64)

    compare(mix, np.array([0, 3, 100, 127]))


def test_64_bits_are_kept_and_the_settings_of_jax_are_left_alone():
    settings = dict(jax.config.values)

    def wide(T, n, x):
        return n + 1, n * 2**20, n.sum(), n == 2**62 + 1, (x + 1e-12 - x) * 1e12, x * 1j + 1e-12, T.arange(3) + 2**53

    compare(wide, np.array([2**62 + 1, 2**40 + 1]), np.array([1.0, 3.0]), tolerance=1e-13)
    assert dict(jax.config.values) == settings
    assert jnp.asarray(np.ones(1)).dtype == jnp.float32


def test_equal_numbers_of_different_types_stay_apart():
    compare(lambda T, x: [x * 1, x * 1.0, x * True, 1 / (x * 0.0), 1 / (x * -0.0)], np.array([True]))


@pytest.mark.parametrize("fill", [lambda x, value: x.masked_fill(x > 0, value), lambda x, value: x.fill_(value)])
def test_only_a_negative_integer_wraps_into_uint8(fill):
    compare(lambda T, x: fill(x, -1), np.ones(2, np.uint8))
    compare_errors(lambda T, x: fill(x, -1.0), np.ones(2, np.uint8))


@compared
def test_float64_keeps_its_precision(T):
    """pytorch/xla#1741: float64 had only 32-bit precision, so comparisons near 2**31 came out wrong."""
    n = T.tensor([2**31 - 3, 2**40 + 1])
    wide = n.to(T.float64)
    return wide < 2**31 - 2.5, wide > 2**40 + 0.5, (wide + 0.25) - wide, wide.to(T.int64)


@compared
def test_small_integer_products_widen_to_int64(T):
    """pytorch/xla#863: prod and cumprod of 8-bit integers kept the input type and wrapped around."""
    signed = T.tensor([[101, -103, 107, 109, 113], [2, 3, -5, 7, 11]], dtype=T.int8)
    unsigned = T.tensor([250, 240, 230, 220, 210], dtype=T.uint8)
    return signed.prod(dim=1), unsigned.cumprod(dim=0)
