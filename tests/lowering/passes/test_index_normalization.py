"""What the index-normalization pass makes of a graph. Nothing here is compiled."""

import pytest

import lazy
from lowering.ir import dtypes
from lowering.ir.graph import INPUT, Node, walk
from lowering.ir.program import Program
from lowering.ir.types import tensor_type
from lowering.passes.index_normalization import normalize_indices
from lowering.primitives import indexing
from tests.compare import counting

SOURCE = (2, 3, 4, 5)


def program_of(primitive, shapes, **params):
    """One op on inputs of these shapes. A shape in a list is that of an index."""
    types = [tensor_type(shape, dtypes.int64 if type(shape) is list else dtypes.float32, "cpu") for shape in shapes]
    node = Node(primitive.bind(tuple(types), tuple(params.items())), tuple(Node(INPUT.of(type)) for type in types))
    return Program.of(walk([node])[2], [0])


def indexed(pattern):
    return tuple(letter == "i" for letter in pattern)


def ops_of(program):
    return [str(instruction.op) for instruction in program.instructions if not instruction.op.is_leaf]


def result_shape(program):
    return program.instructions[program.outputs[0]].op.types[0].shape


@pytest.mark.parametrize(
    ("pattern", "indices", "ops", "shape"),
    [
        ("i", [[7]], ["gather{axis=0}"], (7, 3, 4, 5)),
        (":ii", [[7], [7]], ["gather{axis=1}"], (2, 7, 5)),
        ("::ii", [[7], [7]], ["gather{axis=2}"], (2, 3, 7)),
        (":::i", [[6, 7]], ["gather{axis=3}"], (2, 3, 4, 6, 7)),
        (":i", [[0, 2]], ["gather{axis=1}"], (2, 0, 2, 4, 5)),
        ("::i", [[]], ["gather{axis=2}"], (2, 3, 5)),
        (":ii", [[6, 1], [6, 7]], ["expand{shape=(6, 7)}", "gather{axis=1}"], (2, 6, 7, 5)),
        (":i:i", [[7], [7]], ["permute{order=(1, 3, 0, 2)}", "gather{axis=0}"], (7, 2, 4)),
        ("i:ii", [[0], [0], [0]], ["permute{order=(0, 2, 3, 1)}", "gather{axis=0}"], (0, 3)),
    ],
)
def test_a_read_becomes_one_gather(pattern, indices, ops, shape):
    before = program_of(indexing.index, [SOURCE, *indices], indexed=indexed(pattern))
    after = normalize_indices(before)
    assert ops_of(after) == ops
    assert result_shape(before) == result_shape(after) == shape


def test_a_write_after_leading_nulls_needs_no_transpose():
    before = program_of(indexing.index_put, [SOURCE, (2, 7, 5), [7], [7]], indexed=indexed(":ii"), accumulate=True)
    assert ops_of(normalize_indices(before)) == ["scatter{axis=1, accumulate=True}"]


def test_a_write_at_separated_axes_undoes_its_transpose():
    before = program_of(indexing.index_put, [SOURCE, (4,), [7], [7]], indexed=indexed(":i:i"), accumulate=False)
    after = normalize_indices(before)
    assert ops_of(after) == [
        "permute{order=(1, 3, 0, 2)}",
        "expand{shape=(7, 2, 4)}",
        "scatter{axis=0, accumulate=False}",
        "permute{order=(2, 0, 3, 1)}",
    ]
    assert result_shape(after) == SOURCE


def test_a_second_run_changes_nothing():
    once = normalize_indices(program_of(indexing.index, [SOURCE, [7], [1]], indexed=indexed("i:i")))
    assert normalize_indices(once) == once


def test_the_backward_pass_is_normalized_too():
    x, i = lazy.ones(SOURCE, requires_grad=True), lazy.tensor([0, 1, 1])
    with counting() as work:
        (gradient,) = lazy.autograd.grad(x[:, i, :, i].exp().sum(), x)
        before, after = lazy.graph(gradient), lazy.graph(gradient, normalized=True)
    assert [text in before for text in ("= index{", "= index_put{", "gather", "scatter")] == [True, True, False, False]
    assert [text in after for text in ("= index{", "= index_put{", "gather", "scatter")] == [False, False, True, True]
    assert work.compilations == 0
