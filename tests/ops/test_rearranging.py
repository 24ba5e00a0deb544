"""Repeats, rolls, diagonals, ranges and strides: what PyTorch's own samples leave out."""

import numpy as np
import pytest

import lazy
from tests.compare import compare, compare_errors, counting, normal, since_2_13

X = normal(5, 3)


def test_triangles_and_diagonals_keep_infinities_to_themselves():
    compare(lambda T, x: [x.triu(1), x.tril(-1), x[0].diag(-1), T.block_diag(x, x[0])], np.full((3, 3), -np.inf))


def test_windows_and_strides_of_an_empty_tensor_keep_their_axes():
    compare(lambda T, x: [x.unfold(0, 0, 1).sum(1), x.as_strided((3, 0), (1, 1)).sum(1)], normal(0))


def test_in_place_forms():
    def writes(T, x):
        y, cube = x * 1, T.zeros(3, 3, 3)
        y.t().triu_(1)
        return y, (x * 1).fill_diagonal_(7), (x * 1).fill_diagonal_(7, wrap=True), cube.fill_diagonal_(1)

    compare(writes, X, grad=True)


def test_results_are_copies_even_where_nothing_moves():
    def written(T, x):
        for copy in x.flip(()), x.roll(0), x.repeat(1, 1), x.repeat_interleave(1), x.diag(), T.constant_pad_nd(x, ()):
            copy.zero_()
        return x

    compare(written, X)


def test_repeats_may_be_zero_or_computed():
    def repeats(T, x, counts):
        return x.repeat_interleave(counts * 1, 0), T.repeat_interleave(counts.int()), x.repeat_interleave(counts[1], 1)

    compare(repeats, X, np.array([0, 2, 0, 3, 0]), grad=True)


@pytest.mark.parametrize(("counts", "size"), [([2, -1], None), ([1, 2], 4)])
def test_bad_repeats_raise(counts, size):
    with pytest.raises(RuntimeError, match="repeat_interleave"):
        lazy.ones(2).repeat_interleave(lazy.tensor(counts), output_size=size).tolist()


def test_a_new_shift_diagonal_or_end_compiles_nothing():
    def step(n):
        return (lazy.tensor(X).roll(n, 0).tril(n) + lazy.linspace(0, n, 3)).tolist()

    step(1)
    with counting() as work:
        step(0), step(-2)
    assert work.compilations == 0


def test_ranges_end_exactly_and_truncate_as_pytorch_does():
    def ranges(T):
        whole = T.linspace(0, 999, 50, dtype=T.long), T.linspace(-2.7, 4.3, 9, dtype=T.int), T.logspace(0, 3, 4).long()
        return whole, T.linspace(0.1, 0.7, 13)[::12], T.arange(2.1, -2.9, -1.0, dtype=T.long)

    compare(ranges, tolerance=0)


def test_a_factory_takes_its_dtype_from_out():
    def made(T):
        return T.ones(2, out=T.empty(2, dtype=T.long)), T.linspace(0, 1, 4, out=T.empty(0, dtype=T.double))

    compare(made)


def test_channels_stay_last():
    def strides(T, x):
        x, pad = x.permute(0, 3, 1, 2), T.nn.functional.pad
        results = T.cat([x, x]), T.cat([x, x.contiguous()]), x.roll(1, 2), x.flip(1), pad(x, (1, 1)), T.fill(x, 1)
        return [result.stride() for result in results]

    compare(strides, normal(2, 4, 5, 3))


def test_resize_shows_the_same_storage_and_an_empty_one_grows():
    def resized(T, x):
        part = x.view(-1)[2:4].resize_(2, 3)
        part.add_(1)
        gapped = T.empty_strided((2, 3), (8, 2)).copy_(x[:2])
        return x, part, x.t().resize_(4), T.empty(0).resize_as_(x).copy_(x), gapped, gapped.stride()

    compare(resized, X)


def test_resize_refuses_to_part_a_storage_from_its_views():
    with pytest.raises(NotImplementedError, match="cannot grow"):
        lazy.ones(2).resize_(3)


@pytest.mark.parametrize(
    "call",
    [
        lambda T, x: x.repeat(2),
        lambda T, x: x.repeat(-1, 1),
        lambda T, x: x.roll((1, 2), 0),
        lambda T, x: x.repeat_interleave(T.tensor([1, 2]), 0),
        lambda T, x: x.repeat_interleave(2, 2),
        lambda T, x: x[0].tril(),
        lambda T, x: x[0].fill_diagonal_(1),
        lambda T, x: x.requires_grad_().resize_(3),
        lambda T, x: T.linspace(0, 1, -1),
        pytest.param(lambda T, x: T.arange(0, 3, 0.5, dtype=T.long), marks=since_2_13),
        lambda T, x: T.meshgrid(x[0], x[0].double(), indexing="ij"),
        lambda T, x: T.broadcast_shapes((2,), (3,)),
        lambda T, x: T.vstack([]),
    ],
)
def test_bad_arguments_raise_as_in_pytorch(call):
    compare_errors(call, X)
