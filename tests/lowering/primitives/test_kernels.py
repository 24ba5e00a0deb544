"""The kernels lower with the JAX that is installed, and a program goes without those that do not compile.

None of this needs a GPU, a TPU or PyTorch.
"""

import re
from functools import partial

import jax
import numpy as np
import pytest

import lazy
from lowering.backend.executable import Executable
from lowering.backend.row_fusion import with_row_kernels
from lowering.ir import target
from lowering.ir.primitive import specs
from lowering.ir.program import Program
from lowering.primitives.kernels import mosaic, ragged, rows, table
from lowering.runtime.evaluation import graph_of
from tests.lowering.primitives.emulation import as_on_a_gpu

F = lazy.nn.functional


def halves(*shapes):
    arrays = (np.random.default_rng(seed).standard_normal(shape, np.float32) for seed, shape in enumerate(shapes))
    return [lazy.tensor(x).bfloat16().requires_grad_() for x in arrays]


def attention(dropout=0.1):
    operands = halves(*[(2, 4, 256, 64)] * 3)
    mask = lazy.ones(2, 1, 256, 256, dtype=lazy.bool).tril()
    return F.scaled_dot_product_attention(*operands, mask, dropout), operands


def causal_attention():
    operands = halves((2, 4, 300, 64), *[(2, 2, 300, 64)] * 2)
    return F.scaled_dot_product_attention(*operands, is_causal=True, enable_gqa=True), operands


def cross_entropy():
    (logits,) = halves((256, 8192))
    return F.cross_entropy(logits, lazy.arange(256)), [logits]


def block():
    x, weight, bias, scale = operands = halves((4096, 256), (256, 256), (256,), (256,))
    return F.layer_norm(x + F.linear(F.gelu(F.linear(x, weight)), weight, bias), (256,), scale), operands


def many_rows():
    x = lazy.ones(70000, 128, dtype=lazy.bfloat16, requires_grad=True)
    return F.gelu(x), [x]


def experts():
    x, weight = operands = halves((300, 128), (4, 192, 128))
    return F.grouped_mm(x, weight.mT, offs=lazy.tensor([0, 7, 200, 300], dtype=lazy.int32)), operands


def traced_for(platform, case):
    result, operands = case()
    gradients = lazy.autograd.grad(result, operands, result.detach())
    graph = graph_of([x._storage.node for x in (result, *gradients)], {})
    executable = Executable(Program.of(graph.structure, graph.outputs), (), graph.positions())
    with target.tracing(platform, compute_capability=9):
        return jax.jit(lambda *arguments: with_row_kernels(executable._main, *arguments)).trace(
            *specs(executable._arguments)
        )


def lowered_for(platform, case):
    with jax.enable_x64(True):
        return traced_for(platform, case).lower(lowering_platforms=(platform,)).as_text()


@pytest.mark.skipif(not table.has_mosaic(), reason="this JAX is too old for the kernels")
@pytest.mark.parametrize(
    ("case", "least"), [(attention, 2), (cross_entropy, 2), (block, 4), (many_rows, 2), (experts, 3)]
)
def test_the_kernels_lower_for_hopper(case, least):
    assert len(re.findall(r"custom_call @mosaic_gpu", lowered_for("cuda", case))) >= least


@pytest.mark.parametrize(("case", "least"), [(partial(attention, 0.0), 3), (causal_attention, 3)])
def test_the_kernels_lower_for_a_tpu(case, least):
    assert lowered_for("tpu", case).count("custom_call @tpu_custom_call") >= least


@pytest.mark.skipif(not table.has_mosaic(), reason="this JAX is too old for the kernels")
@pytest.mark.parametrize(
    ("count", "sizes", "transposed"), [(150, [0, 7, 100, 43], True), (300, [128, 131], False), (20, [3, 0, 9], True)]
)
def test_the_grouped_kernel_gives_each_group_its_product_when_it_is_interpreted(count, sizes, transposed):
    draw = np.random.default_rng(0).integers
    x, weight, ends = draw(-2, 3, (count, 128)), draw(-2, 3, (len(sizes), 128, 64)), np.cumsum(sizes, dtype=np.int32)
    operands = (jax.numpy.asarray(z, "bfloat16") for z in (x, weight.mT if transposed else weight))
    with mosaic.api().force_gpu_interpret_mode():
        y = np.array(ragged.multiply(*operands, ends, transposed), np.float32)
    np.testing.assert_array_equal(y[: ends[-1]], np.einsum("mk,mkn->mn", x[: ends[-1]], weight.repeat(sizes, 0)))
    np.testing.assert_array_equal(y[ends[-1] :], 0)


@pytest.mark.skipif(not table.has_mosaic(), reason="this JAX is too old for the kernels")
def test_the_kernel_of_the_experts_gradient_keeps_a_nan_in_its_group_when_it_is_interpreted():
    x, y = np.random.default_rng(0).integers(-1, 2, (2, 170, 64)).astype(np.float32)
    starts, ends = np.int32([0, 0, 7, 140]), np.int32([0, 7, 140, 160])
    x[6, 0] = y[160:] = np.nan
    with mosaic.api().force_gpu_interpret_mode():
        made = ragged.outer(*(jax.numpy.asarray(z, "bfloat16") for z in (x, y)), starts, ends)
    np.testing.assert_array_equal(made.astype("float32"), [x[a:b].T @ y[a:b] for a, b in zip(starts, ends)])


def test_a_tpu_gets_its_own_grouped_product():
    assert lowered_for("tpu", experts).count("ragged_dot_dimension_numbers") == 3


def test_a_norms_kernels_take_in_the_residual_and_the_gradient_of_the_bias(monkeypatch):
    launched = as_on_a_gpu(monkeypatch)
    traced_for("cuda", block)
    matrices_read = [sum(x.size == 4096 * 256 for x in operands) for _, operands, _ in launched]
    assert len(launched) == 4 and matrices_read[:2] == [1, 2]


def test_a_program_goes_without_the_kernels_that_fail_to_compile(monkeypatch):
    def refuse(*arguments):
        raise NotImplementedError("no such layout")

    as_on_a_gpu(monkeypatch)
    monkeypatch.setattr(mosaic, "launch", refuse)
    monkeypatch.setattr(rows, "_LEAST_SIZE", 1)
    x = np.tile(np.float32([3, 5]), (128, 64))
    with pytest.warns(RuntimeWarning, match="without the kernels of Mosaic GPU.*no such layout"):
        y = F.layer_norm(lazy.tensor(x).bfloat16(), (128,)).float().numpy()
    np.testing.assert_array_equal(y, x - 4)
