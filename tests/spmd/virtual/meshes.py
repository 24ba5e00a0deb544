"""The meshes of these tests, and what really lies on their devices."""

import lazy
from lazy.spmd import Mesh

LINE = Mesh((-1,), ("data",))
GRID = Mesh((4, 2), ("data", "model"))
PAIR = Mesh((2,), ("data",))


def part(tensor):
    """The shape of the first device's buffer, as JAX has it."""
    return lazy.to_jax(tensor.detach()).addressable_shards[0].data.shape
