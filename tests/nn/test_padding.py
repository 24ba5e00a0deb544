"""Padding that cuts as well as adds, and the amounts that each mode refuses."""

import pytest

from tests.compare import compare, compare_errors, normal

X = normal(2, 4, 5)


def test_negative_amounts_cut_in_every_mode():
    def padded(T, x):
        modes = "constant", "reflect", "replicate", "circular"
        return [T.nn.functional.pad(x, amounts, mode) for mode in modes for amounts in [(-2, 3), (2, -1, -1, 3)]]

    compare(padded, X, grad=True)


@pytest.mark.parametrize(
    "arguments",
    [
        ((1,),),
        ((1,) * 8,),
        ((-3, -3),),
        ((5, 0), "reflect"),
        ((6, 0), "circular"),
        ((-3, -2), "replicate"),
        ((1, 1), "reflect", 2.0),
        ((1,) * 6, "replicate"),
        ((1, 1), "mirror"),
    ],
)
def test_bad_arguments_raise_as_in_pytorch(arguments):
    compare_errors(lambda T, x: T.nn.functional.pad(x, *arguments), X)
