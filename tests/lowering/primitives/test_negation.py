"""A GPU keeps the sign of a negated integer."""

import numpy as np
import pytest

import lazy
from lowering.ir import target
from tests.compare import compare, normal


def negated_extremes(T, *tensors):
    """NVIDIA's assembler has dropped the negation in each of these."""
    return [
        (
            x.abs().clamp(min=1),
            x.abs().amax(1),
            T.maximum((x - x[0]).abs(), (x - x[1]).abs()),
            *(T.minimum(T.minimum(x[0], y), x[1]).cumsum(0) for y in (-x, T.zeros_like(x) - x)),
        )
        for x in tensors
    ]


@pytest.mark.parametrize("is_emulated", [False, True])
def test_negated_integers_keep_their_sign_in_extremes(is_emulated, monkeypatch):
    if is_emulated:
        monkeypatch.setattr(target, "may_be", "cuda".__eq__)
    values = (normal(7, 64) * 20).astype(np.int16)
    values[3, 3] = -(2**15)
    compare(negated_extremes, values, values.astype(np.int32))


def test_a_gpus_program_negates_no_integer():
    class Extremes(lazy.nn.Module):
        def forward(self, x):
            return negated_extremes(lazy, x)

    x = lazy.ones(7, 64, dtype=lazy.int32)
    for_cpu, for_gpu = (lazy.export.export(Extremes(), (x,), platforms=on).stablehlo() for on in ("cpu", "cuda"))
    assert all(op in for_cpu and op not in for_gpu for op in ("stablehlo.abs", "stablehlo.negate"))
