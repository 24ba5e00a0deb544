"""Taking tensors out of containers, and putting others back."""

from collections import OrderedDict, defaultdict, namedtuple
from dataclasses import dataclass

import pytest

import lazy
from lazy._core import pytree

Pair = namedtuple("Pair", "first second")


@dataclass(frozen=True)
class Frozen:
    value: object


class Box:
    def __init__(self, content):
        self.content = content

    def __eq__(self, other):
        return self.content == other.content


pytree.register(
    Box, pytree.Container(lambda box: (None, [box.content], None), lambda kind, keys, items, context: kind(*items))
)


@pytest.mark.parametrize(
    "nest",
    [
        lambda x: [(x, 1.5), {"key": None}],
        lambda x: Pair(x, "text"),
        lambda x: OrderedDict(b=x, a=2),
        lambda x: defaultdict(list, key=[x]),
        Frozen,
        Box,
    ],
)
def test_a_container_is_rebuilt_around_other_leaves(nest):
    tensor, found = lazy.ones(1), []
    rebuilt = pytree.unflatten(pytree.flatten(nest(tensor), found), iter(["other"]))
    assert [id(x) for x in found] == [id(tensor)]
    assert (type(rebuilt), rebuilt) == (type(nest(0)), nest("other"))
    assert getattr(rebuilt, "default_factory", list) is list


def test_mapping_leaves_all_but_plain_containers_as_they_are():
    kept = Frozen(lazy.ones(1))
    mapped = pytree.map_tensors(len, [{"key": (lazy.ones(3),)}, kept])
    assert mapped[0] == {"key": (3,)} and mapped[1] is kept
