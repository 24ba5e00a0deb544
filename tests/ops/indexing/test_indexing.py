"""The rules of indexing, one case at a time."""

import numpy as np
import pytest

import lazy
from tests.compare import DEVICE, compare, compare_errors, compared, counting, normal

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
X, I = normal(2, 3, 4, 5), np.array([0, 1, 2, -1, -2, -3, 0])  # noqa: E741

TABLE = [
    (lambda x, i: x[:, i, i], (2, 7, 5)),
    (lambda x, i: x[:, i, :, i], (7, 2, 4)),
    (lambda x, i: x[0, :, i], (3, 7, 5)),
    (lambda x, i: x[:, :, i, ..., i], (2, 3, 7)),
    (lambda x, i: x[0, :, True], (3, 1, 4, 5)),
    (lambda x, i: x[:, i[:0]], (2, 0, 4, 5)),
    (lambda x, i: x[:, i[1], :, i], (2, 4, 7)),
    (lambda x, i: x[None, :, i, None, i], (7, 1, 2, 1, 5)),
    (lambda x, i: x[[[0, 1], [1, 2]]], (2, 4, 5)),
    (lambda x, i: x[[]], (0, 3, 4, 5)),
    (lambda x, i: x[range(2), i[1:2] : i[2]], (2, 1, 4, 5)),
]


def test_the_index_shape_goes_where_pytorch_puts_it():
    assert [read(lazy.tensor(X), lazy.tensor(I)).shape for read, _ in TABLE] == [shape for _, shape in TABLE]
    compare(lambda T, x, i: [read(x, i) for read, _ in TABLE], X, I, grad=True)


@pytest.mark.parametrize(
    "statement",
    [
        "x[::-1]",
        "x[::0]",
        "x[2]",
        "x[:, -4]",
        "x[0, 0, 0, 0, 0]",
        "x[[0, 2]]",
        "x[T.tensor([2**32])]",
        "x[T.tensor([-3])] = 0",
        "x[[0, 1], [0, 1, 2]]",
        "x[T.tensor([0.0])]",
        "x[T.tensor([0], dtype=T.int16)]",
        "x[0.5]",
        "x[0.5:]",
        "x[T.ones(3, dtype=T.bool)]",
        "x[:0][[0]]",
        "x[0] = T.ones(2)",
        "x[[0]] = T.ones(2)",
        "x[[0]] = T.ones(5, dtype=T.int64)",
        "x[0] = 'a'",
        "x[0] = [1.0] * 5",
        "x[x > 0] = T.ones(2)",
        "x.long()[0] = 1j",
        "x.to(T.uint8)[0] = 256",
        "x[0, 0, 0, 0][0]",
    ],
)
def test_a_bad_index_raises_at_the_call(statement):
    assert compare_errors(lambda T, x: exec(statement, {"T": T, "x": x}), X)


def test_writes_at_a_repeated_index_add_up_and_share_the_gradient():
    def write(T, x, values, index):
        counts = T.zeros(3, dtype=T.bfloat16)
        counts.index_put_((T.zeros(1000, dtype=T.int64),), T.ones((), dtype=T.bfloat16), accumulate=True)
        return x.index_put((index,), values, accumulate=True), x.index_put((index,), values * 0 + 1), counts[1:]

    compare(write, normal(4), normal(3), np.array([1, 1, -3]), grad=True)


def test_masked_updates_read_nothing():
    def update(T, x, row):
        x = x.clone()
        with counting() as work:
            mask = x > 0
            x[mask] += 1
            x[x < -1] *= 2
            x[~mask] /= 4
            x[mask[:, 0]] = row
            x[:, mask[0]] -= 0.5
            x[x > 2] = 0
        assert (work.reads, work.executions) == (0, 0)
        return x

    compare(update, normal(4, 5), normal(5), grad=True)


def test_a_masked_read_keeps_the_values_that_it_was_taken_from():
    def read(T, x):
        mask = x > 0
        chosen, changed = x[mask], x[mask]
        changed += 1
        x.zero_()
        mask.fill_(True)
        x[mask] = 3
        return chosen, changed, x

    compare(read, normal(6))


def test_a_computed_index_reads_nothing():
    x = lazy.tensor(X, device=DEVICE)
    with counting() as work:
        best = x[0, 0, 0].argmax()
        x[..., best] = 0
        assert x[..., best].shape == (2, 3, 4)
    assert (work.reads, work.executions) == (0, 0)
    assert not x.cpu().numpy()[..., X[0, 0, 0].argmax()].any()


def test_a_repeated_write_at_a_computed_index_keeps_its_checks():
    def written(T, x, rows, last=2):
        with T.no_grad():
            for at in (0, -1, last):
                x[:, T.tensor([at, 1]) + 0] = rows * at
                x.transpose(0, 1)[:, T.tensor([at % 2]) + 0] = rows[0, 0] - at
        return x

    compare(written, normal(2, 4, 3), normal(2, 2, 3))
    with pytest.raises(IndexError, match="index 4 is out of bounds for dimension 1"):
        written(lazy, lazy.zeros(2, 4, 3), lazy.ones(2, 2, 3), 4).tolist()


@compared
def test_empty_index_after_full_slice(T):
    """pytorch/xla#608: index dimensions that follow a full slice, empty or not, jumped to the front."""
    x = T.arange(60.0).reshape(3, 4, 5)
    nothing = T.zeros((0, 2), dtype=T.int64)
    rows, cols = T.tensor([3, -4]), T.tensor([-1, 2])
    return x[:, nothing], x[:, :, nothing], x[:, rows, cols]


@compared
def test_assign_with_indices_split_by_slice(T):
    """ml-explore/mlx#1050: assignment failed to broadcast when slices stood between the indices."""
    by_int, by_tensor = T.zeros(2, 3, 4, 5), T.zeros(2, 3, 4, 5)
    by_int[1, 0:3, 2, 1:5] = T.arange(1.0, 13.0).reshape(3, 4)
    by_tensor[:, T.tensor([2, 0]), 1:4, T.tensor([-1, 1])] = T.arange(1.0, 13.0).reshape(2, 2, 3)
    return by_int, by_tensor


@compared
def test_assign_through_2d_mask_then_slice(T):
    """pytorch/pytorch#140802: a slice written after a two-dimensional mask was applied to the wrong axis."""
    x = T.zeros(3, 2, 4, 5)
    mask = T.tensor([[False, True], [True, True], [False, False]])
    x[mask, :, :2] = T.arange(1.0, 25.0).reshape(3, 4, 2)
    return x, x[mask, :, 1:3]


def test_what_a_masks_read_computes_of_the_masked_tensor_is_kept():
    x = lazy.tensor([1.0, 2.0, 3.0])
    for _ in range(5):
        x = (x + 1).sqrt()
        x = x[x > 0]
        assert len(x) == 3
    assert "sqrt" not in lazy.graph(x)
