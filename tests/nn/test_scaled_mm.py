"""The scaled product of float8 matrices."""

import jax
import numpy as np
import pytest
import torch

import lazy
from lowering.ir import dtypes, target
from lowering.primitives.scaled_product import bfloat16_factors, scaled_product
from tests.compare import assert_same, compare, compare_errors, normal, since_2_13

F, Scaling = lazy.nn.functional, lazy.nn.functional.ScalingType


def operands(T):
    """Two matrices, a scale for a tensor, and scales for rows and for columns."""
    a, b = (T.tensor(normal(*shape) * 20).to(T.float8_e4m3fn) for shape in ((5, 32), (16, 32)))
    return a, b.T, T.tensor(0.037), T.tensor(abs(normal(5, 1))), T.tensor(abs(normal(1, 16)))


def products(T, a, b, scale, rows, columns):
    F, bias = T.nn.functional, columns[0].bfloat16()
    whole, by_rows = F.ScalingType.TensorWise, F.ScalingType.RowWise
    return (
        T._scaled_mm(a, b, scale, scale.view(1), out_dtype=T.float32, use_fast_accum=True),
        T._scaled_mm(a, b.float().to(T.float8_e5m2), scale, scale, bias, out_dtype=T.float16),
        T._scaled_mm(a, b.contiguous(), rows, columns, bias, out_dtype=T.float32),
        T._scaled_mm(a, b, scale, scale * 9, scale_result=scale).float(),
        T._scaled_mm(a[:, :0], b[:0], scale, scale, bias, out_dtype=T.float32),
        F.scaled_mm(a, b, scale, whole, [scale], [whole]),
        F.scaled_mm(a, b, rows, by_rows, columns, by_rows, bias=bias, output_dtype=T.float32),
    )


@since_2_13
def test_products_are_pytorchs():
    compare(lambda T: products(T, *operands(T)))


class Narrow(lazy.nn.Module):
    def __init__(self, T):
        super().__init__()
        _, self.weight, self.scale, _, _ = operands(T)
        self.T = T

    def forward(self, x):
        T = self.T
        return T._scaled_mm(x.to(T.float8_e4m3fn), self.weight, self.scale, self.scale, out_dtype=T.float32)


@since_2_13
def test_an_export_keeps_the_product_narrow(tmp_path):
    batch = {"x": {0: lazy.export.Dim("batch")}}
    lazy.export.save(lazy.export.export(Narrow(lazy), (lazy.ones(3, 32),), dynamic_shapes=batch), tmp_path / "a")
    program = lazy.export.load(tmp_path / "a")
    assert any("dot_general" in line and line.count("f8E4M3FN") == 2 for line in program.stablehlo().splitlines())
    x = normal(7, 32) * 300
    assert_same(program.module()(lazy.tensor(x)), Narrow(torch).forward(torch.tensor(x)))


@pytest.mark.parametrize(
    "program",
    [
        lambda T, a, b, scale, rows, columns: T._scaled_mm(a.float(), b, scale, scale),
        lambda T, a, b, scale, rows, columns: T._scaled_mm(a, a, scale, scale),
        lambda T, a, b, scale, rows, columns: T._scaled_mm(a, b, rows, scale),
        lambda T, a, b, scale, rows, columns: T._scaled_mm(a, b, scale.double(), scale),
        lambda T, a, b, scale, rows, columns: T._scaled_mm(a, b, 2.0, 2.0),
        lambda T, a, b, scale, rows, columns: T._scaled_mm(a, b, scale, scale, rows),
        lambda T, a, b, scale, rows, columns: T._scaled_mm(a, b, scale.requires_grad_(), scale)[0, 0].backward(),
        lambda T, a, b, scale, rows, columns: T.nn.functional.scaled_mm(
            a, b, rows, (whole := T.nn.functional.ScalingType.TensorWise), columns, whole
        ),
    ],
)
@since_2_13
def test_what_pytorch_refuses(program):
    compare_errors(lambda T: program(T, *operands(T)))


def test_recipes_that_we_lack_are_named():
    a, b, scale, rows, columns = operands(lazy)
    with pytest.raises(NotImplementedError, match="BlockWise1x128"):
        F.scaled_mm(a, b, rows, Scaling.BlockWise1x128, columns, Scaling.BlockWise128x128)
    with pytest.raises(NotImplementedError, match="BlockWise"):
        lazy._scaled_mm(a, b, rows.expand(5, 2), columns.expand(2, 16))
    with pytest.raises(NotImplementedError, match="SWIZZLE_32_4_4"):
        F.scaled_mm(a, b, scale, Scaling.TensorWise, scale, Scaling.TensorWise, F.SwizzleType.SWIZZLE_32_4_4)


def test_two_bfloat16_factors_hold_a_scale():
    scales = np.concatenate([np.linspace(1, 2, 2**14), 10.0 ** np.arange(-30, 30), [0, -3, np.inf, np.nan]])
    first, second = jax.vmap(bfloat16_factors)(scales.astype(np.float32))
    np.testing.assert_allclose(np.float64(first) * np.float64(second), scales, 2**-11)


def test_the_form_for_hopper_gives_pytorchs_product():
    a, b = (torch.tensor(normal(256, 256, seed=seed)).to(torch.float8_e4m3fn) for seed in (0, 1))
    scale, bias = torch.tensor(1.0039), torch.tensor(normal(256)).bfloat16()
    expected = torch._scaled_mm(a, b.T, scale, scale, bias, out_dtype=torch.float32).numpy()
    with target.tracing("cuda", compute_capability=9):
        lower = jax.jit(lambda *x: scaled_product.lower(*x, dtype=dtypes.bfloat16, fast=False))
        found = np.float32(lower(*map(jax.dlpack.from_dlpack, (a, b, scale, scale, bias))))
    # Here the scaled operands are rounded, as they are not in cuBLASLt. That is noise, where a rounded scale is a bias.
    assert abs(found - expected).max() < 0.01 * abs(expected).max()
    assert abs((found * expected).sum() / (expected * expected).sum() - 1) < 1e-3
