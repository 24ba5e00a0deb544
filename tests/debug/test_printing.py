"""Tensors print exactly as in PyTorch."""

import math

import numpy as np
import pytest
import torch

import lazy
from tests.compare import normal, planned

pytestmark = planned

ARRAYS = [
    *(normal(*shape) for shape in [(), (1,), (30,), (3, 17), (2, 2, 3), (1001,), (40, 40), (7, 2, 9, 11)]),
    *(normal(2, 5) * scale for scale in (1e-6, 1e3, 1e9, 0)),
    *(np.arange(-5, 40).astype(dtype) for dtype in ("i1", "u1", "i4", "i8", "?", "f2", "f4", "f8", "c8")),
    *(np.zeros(shape, dtype) for shape in [(0,), (2, 0)] for dtype in ("f4", "i8", "?", "c8")),
    np.arange(2000),
    np.arange(2000, dtype="f4").reshape(2, 1000) * 7,
    np.array([math.nan, math.inf, -math.inf, -0.0], "f4"),
    np.array([[math.nan, 1], [-math.inf, 20]], "f4"),
    np.array([math.nan, 0.5, 1e-3, 0], "f8"),
    np.array([1e300, 1e-300]),
    np.array([1, 1000], "f4"),
    np.array([1, 1001], "f4"),
    np.array(1e-4, "f4"),
    np.array(1.5 - 2j),
    np.array([complex(math.nan, math.inf), complex(1, math.nan)], "c8"),
    (normal(3, 9) + 1j * normal(3, 9, seed=1) * 1e5).astype("c8"),
]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"precision": 1, "linewidth": 30},
        {"precision": 0},
        {"sci_mode": True},
        {"sci_mode": False},
        {"threshold": 5, "edgeitems": 1},
        {"threshold": 5, "edgeitems": 0},
        {"profile": "short"},
        {"profile": "full", "linewidth": 200},
    ],
    ids=str,
)
def test_prints_as_pytorch_does(options):
    try:
        for T in (lazy, torch):
            T.set_printoptions(**options)
        for array in ARRAYS:
            assert repr(lazy.tensor(array)) == repr(torch.tensor(array))
    finally:
        for T in (lazy, torch):
            T.set_printoptions(profile="default")


def test_notes_wrap_where_pytorchs_do():
    for size in range(1, 20):
        ours, theirs = (T.tensor(normal(size, dtype=np.float64), requires_grad=True) for T in (lazy, torch))
        assert str(ours) == str(theirs)


@pytest.mark.parametrize(
    "make",
    [
        lambda T, x: T.nn.Parameter(x.detach()),
        lambda T, x: x.detach().bfloat16(),
        lambda T, x: x * 2,
        lambda T, x: x[0],
        lambda T, x: f"{x[0, 0]:.2f} {x[0, 0]} {x.detach()[0]} {x.shape} {x.dtype} {x.device}",
    ],
)
def test_history_parameters_and_formats_print_as_in_pytorch(make):
    ours, theirs = (str(make(T, T.tensor(normal(2, 3), requires_grad=True))) for T in (lazy, torch))
    assert ours == theirs
