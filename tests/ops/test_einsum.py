"""The spellings, broadcasting and dtypes of einsum and its relatives."""

import numpy as np
import pytest

from tests.compare import compare, compare_errors, normal

EQUATIONS = {
    "bA,Ac": [(2, 3), (3, 4)],
    "ba": [(2, 3)],
    "Za,b": [(2, 3), (4,)],
    " i j , j -> i ": [(2, 1), (3,)],
    "...ij,...jk->ik": [(5, 1, 2, 3), (4, 3, 2)],
    "i...i,...->...i": [(2, 3, 2), (4, 1)],
    "iii,i->": [(2, 2, 2), (2,)],
    "ij,jk,kl,l": [(2, 3), (3, 4), (4, 5), (5,)],
    ",i->i": [(), (1,)],
    "ij,jk->ik": [(2, 0), (0, 3)],
    "ij,ij->i": [(2, 1), (1, 0)],
}


def test_equations_and_their_gradients_match():
    def results(T, *tensors):
        supply = iter(tensors)
        return [T.einsum(equation, [next(supply) for _ in shapes]) for equation, shapes in EQUATIONS.items()]

    compare(results, *(normal(*shape) for shapes in EQUATIONS.values() for shape in shapes), grad=True)


def test_labels_may_be_lists():
    compare(lambda T, a: (T.einsum(a, [..., 30, 1], a, [2, 30, 0]), T.einsum(a, [0, 1, 2], [2, 0])), normal(2, 3, 4))


def test_a_diagonal_can_be_written_through():
    compare(lambda T, a: (T.einsum("ii->i", a).zero_(), a), normal(3, 3))


def test_dtypes_promote_unless_products_are_summed():
    def results(T, a):
        return T.einsum("i,j->ij", a, a.double()), T.einsum("i,j->i", a, a), T.einsum("i,i", a, a), T.einsum("i->", a)

    compare(results, np.arange(3, dtype=np.int32))


def test_half_precision_accumulates_in_float32():
    compare(lambda T, a: T.einsum("i,i", a.bfloat16(), a.bfloat16()), np.ones(1024, np.float32))


@pytest.mark.parametrize(
    "call",
    [
        lambda T, a: T.einsum("ij"),
        lambda T, a: T.einsum("i", a),
        lambda T, a: T.einsum("ii", a),
        lambda T, a: T.einsum("i1", a),
        lambda T, a: T.einsum("..ij", a),
        lambda T, a: T.einsum("ij->k", a),
        lambda T, a: T.einsum("ij->ii", a),
        lambda T, a: T.einsum("ij,jk", a),
        lambda T, a: T.einsum("ij,jk", a, a),
        lambda T, a: T.einsum("ij,kj", a, a.double()),
        lambda T, a: T.einsum("ij,j", a, 2.0),
        lambda T, a: T.einsum(a, [0, 52]),
        lambda T, a: T.tensordot(a, a, 1),
        lambda T, a: T.tensordot(a, a, 3),
        lambda T, a: T.tensordot(a, a, ([0, 0], [0, 1])),
        lambda T, a: T.inner(a, a[:, :1]),
        lambda T, a: T.outer(a, a),
        lambda T, a: T.addmv(a, a, a[0]),
        lambda T, a: T.addbmm(a, a[None], a[None]),
        lambda T, a: T.nn.functional.bilinear(a, a, a[None]),
    ],
)
def test_bad_arguments_raise_at_the_call(call):
    compare_errors(call, normal(2, 3))
