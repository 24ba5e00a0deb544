"""Bags of embeddings: empty bags, padding, ties and bad offsets."""

import numpy as np
import pytest

import lazy
import lazy.nn.functional as F
from tests.compare import compare, normal

TABLE = normal(5, 2).round()


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_empty_and_padded_bags_are_zero_and_a_tie_goes_to_the_first(mode):
    def bags(T, table, indices, offsets):
        return T.nn.functional.embedding_bag(indices, table, offsets, mode=mode, padding_idx=-1)

    table = np.concatenate([TABLE[:2], TABLE[1:]])
    compare(bags, table, np.array([2, 1, 0, 5, 5, 3, 5]), np.array([0, 0, 3, 5, 7]), grad=True)


def test_the_module_follows_pytorch():
    def results(T, table, indices):
        bag = T.nn.EmbeddingBag.from_pretrained(table, mode="sum", max_norm=1.0, padding_idx=0)
        return bag(indices, None, indices.float()), bag.weight, bag.weight.requires_grad, repr(bag)

    compare(results, TABLE, np.array([[1, 0], [3, 3]]))


@pytest.mark.parametrize("offsets", [[1, 2, 2], [0, 2, 1], [0, 1, 4]])
def test_bad_offsets_raise_at_the_read(offsets):
    with pytest.raises(RuntimeError, match="offsets"):
        F.embedding_bag(lazy.tensor([0, 1, 2]), lazy.tensor(TABLE), lazy.tensor(offsets)).tolist()
