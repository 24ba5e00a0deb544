"""The float8 dtypes. Results are compared with PyTorch's as bytes."""

import io
import itertools

import jax
import numpy as np
import pytest
import safetensors.torch
import torch

import lazy
from lowering.ir import dtypes
from tests.compare import compare, compare_errors, normal, promoted, since_2_13

NAMES = [dtype.name for dtype in dtypes.FLOAT8S]
each_dtype = pytest.mark.parametrize("name", NAMES)
interpreted = pytest.mark.tiers("interpreter")


def narrow(T, name="float8_e4m3fn"):
    return T.tensor([[0.3, -1.7, 1], [200, 1e-2, 5]], dtype=getattr(T, name))


@since_2_13
def test_casts_give_pytorchs_bits():
    """Every tie and its two neighbours, with subnormals, overflow, infinities and NaN."""
    ties = np.arange(2**13, dtype=np.uint32) << 19
    samples = np.concatenate([ties - 1, ties, ties + 1]).view(np.float32)
    # XLA flushes float32's own subnormals, and a NaN loses its sign in some of PyTorch's casts.
    ordinary = samples[abs(samples) > 1e-37]

    def program(T, x, y):
        # The float64 values are just past a tie, which PyTorch loses by going through float32.
        sources = x, y.double() * (1 + 1e-12), y.bfloat16(), y.half(), T.arange(-600, 600), y > 0
        return [T.cat([source.to(getattr(T, name)).view(T.uint8) for source in sources]) for name in NAMES]

    compare(program, samples, ordinary)


def test_every_value_converts_as_in_pytorch():
    def program(T):
        every = [T.arange(1, 256).byte().view(getattr(T, name)) for name in NAMES]
        return [(x.float(), x.double(), x.bfloat16(), x.bool(), x.isnan(), x.to(T.float8_e5m2).float()) for x in every]

    compare(program, tolerance=0)


@since_2_13
def test_what_pytorch_computes():
    def program(T, name):
        x, i = narrow(T, name), T.tensor([1, 0, 1])
        written = x.clone()
        written[0, 1:], written[1, :2] = 3, x[0, :2]
        made = T.zeros_like(x), x.new_ones(2), x.new_full((2,), 0.3), x.new_tensor([1e6, 0, -1e-9])
        moved = (
            x.T[1:],
            x.index_select(0, i),
            T.cat([x, x]),
            T.stack([x, x]),
            x.repeat(2, 1),
            x.expand(2, 2, 3),
            written,
        )
        computed = T.where(x != 5, x, written), x.clone().copy_(T.tensor(7.3))
        codes = T.cat([y.flatten().view(T.uint8) for y in (*made, *moved, *computed)])
        return codes, x.sum(dtype=T.float32), x.type()

    def arithmetic(T):
        x, i = narrow(T), T.tensor([1, 1])
        indexed = x[i], x[x != 5], x.index_put((i[:1],), x[0]), x.index_put((i,), x, True)
        return [y.float() for y in (x * x, x.abs(), x @ x.T, *indexed)]

    compare(lambda T: ([program(T, name) for name in (NAMES[0], NAMES[-1])], arithmetic(T)), tolerance=1e-6)


@interpreted
@each_dtype
def test_printing(name):
    assert str(narrow(lazy, name)) == str(narrow(torch, name))
    assert narrow(lazy, name).tolist() == narrow(torch, name).tolist()
    lazy.testing.assert_close(narrow(lazy, name), narrow(lazy, name))


@since_2_13
def test_gradients_are_cast_back_and_saturate():
    def program(T, x):
        weight = x.detach().to(T.float8_e4m3fn).requires_grad_()
        (weight.float() * x * 400).sum().backward()
        return x.to(T.float8_e5m2).float() * 3, x.to(T.float8_e4m3fn).T[1:].double() * 999, weight.grad.float()

    compare(program, normal(3, 4), grad=True, tolerance=0)


def test_promotion_is_pytorchs():
    others = *NAMES[:2], "bool", "int64", "bfloat16", "float32"
    for case in itertools.product(NAMES[:2], others, [(1, 1), (1, 0), (0, 1), (0, 0)]):
        assert promoted(lazy, *case) == promoted(torch, *case), case


@pytest.mark.parametrize(
    "program",
    [
        lambda T: narrow(T) + narrow(T),
        lambda T: narrow(T) * 0.5,
        lambda T: narrow(T) * T.tensor(0.5),
        lambda T: narrow(T) * narrow(T).float(),
        lambda T: narrow(T) < 1,
        lambda T: narrow(T).exp(),
        lambda T: narrow(T).sum(),
        lambda T: narrow(T).argmax(),
        lambda T: narrow(T).softmax(1),
        lambda T: narrow(T).numpy(),
        lambda T: narrow(T).fill_(1000),
        lambda T: narrow(T).float() @ narrow(T).T,
        lambda T: T.cat([narrow(T), narrow(T, "float8_e5m2")]),
        lambda T: T.fft.fft(narrow(T)),
        lambda T: T.randn(2, dtype=T.float8_e5m2),
        lambda T: T.set_default_dtype(T.float8_e5m2),
    ],
)
def test_what_pytorch_refuses(program):
    compare_errors(program)


@interpreted
@each_dtype
def test_arrays_cross_with_their_dtype(name):
    theirs = narrow(torch, name)
    ours = lazy.from_dlpack(theirs)
    assert str(ours) == str(torch.from_dlpack(ours)) == str(theirs)
    assert str(lazy.from_jax(jax.device_put(lazy.to_jax(ours)))) == str(theirs)


@interpreted
@pytest.mark.parametrize(("writer", "reader"), [(lazy, torch), (torch, lazy)])
def test_pytorchs_checkpoints_keep_values_and_views(writer, reader):
    tensors, file = [y for name in NAMES for x in [narrow(writer, name)] for y in (x, x.T[1:])], io.BytesIO()
    writer.save(tensors, file)
    assert str(reader.load(io.BytesIO(file.getvalue()))) == str(tensors)


@interpreted
def test_safetensors(tmp_path):
    # The library's own reader lacks float8_e8m0fnu.
    state = {name: narrow(lazy, name) for name in NAMES[:-1]}
    lazy.save(state, tmp_path / "a.safetensors")
    safetensors.torch.save_file(safetensors.torch.load_file(tmp_path / "a.safetensors"), tmp_path / "b.safetensors")
    for file in tmp_path.iterdir():
        assert {name: str(x) for name, x in lazy.load(file).items()} == {name: str(x) for name, x in state.items()}
