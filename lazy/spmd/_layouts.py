"""Asking how a tensor is laid out, and drawing the answer."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import groupby

from lazy._core.sharding import marked_sharding
from lazy._core.step import local
from lazy._core.tensor import is_tensor, node_of
from lazy._core.wrappers import unwrapped
from lazy._ops.define.elementwise import not_an_operand
from lazy._tensor import Tensor
from lazy.spmd._mesh import Axes, Mesh
from lowering.runtime import meshes


@dataclass(frozen=True)
class Sharding:
    """A layout: `spec` as `mark_sharding` takes it, without axes of size 1, and the shape of each device's part."""

    mesh: Mesh
    spec: tuple[Axes, ...]
    shard_shape: tuple[int, ...]


def _layout(name: str, tensor: Tensor) -> meshes.NamedSharding | None:
    if not is_tensor(tensor := unwrapped(tensor)):
        raise not_an_operand(name, tensor, "a Tensor")
    sharding: meshes.NamedSharding | None = marked_sharding(tensor)
    if sharding is None:
        node = node_of(tensor)
        local.step.materialize(node)
        sharding = meshes.of_leaf(node.op)
    return sharding


def sharding_of(tensor: Tensor) -> Sharding | None:
    """A tensor's layout, or None if it is on one device. XLA chooses that of an unmarked one, so this computes it."""
    sharding = _layout("sharding_of", tensor)
    if sharding is None:
        return None
    spec = tuple(axes[0] if len(axes) == 1 else axes or None for axes in meshes.spec_of(sharding, tensor.ndim))
    return Sharding(Mesh._of(sharding.mesh), spec, tuple(sharding.shard_shape(tuple(tensor.shape))))


def _listed(numbers: list[int]) -> str:
    """Such as "0-3,6"."""
    runs = ([number for _, number in run] for _, run in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0]))
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 2 else ",".join(map(str, run)) for run in runs)


def visualize_sharding(tensor: Tensor) -> None:
    """Prints the parts of a tensor as a grid, each with the devices that hold it. Columns are the last dimension."""
    sharding = _layout("visualize_sharding", tensor)
    shape = tuple(tensor.shape)
    if sharding is None:
        print(f"{shape} on {tensor.device}, not on a mesh")
        return
    holders: dict[tuple[str, str], list[int]] = {}
    for bounds, number in sorted(meshes.parts_of(sharding, shape)):
        ranges = [f"{start}:{stop}" for start, stop in bounds]
        holders.setdefault((", ".join(ranges[:-1]), "".join(ranges[-1:])), []).append(number)
    rows, columns = (list(dict.fromkeys(labels)) for labels in zip(*holders))
    cells = [[_listed(holders[row, column]) for column in columns] for row in rows]
    margin, width = max(map(len, rows)), max(len(text) for line in (columns, *cells) for text in line) + 2
    rule = f"{'':{margin}} +" + f"{'-' * width}+" * len(columns)
    lines = [
        f"{shape} in parts of {sharding.shard_shape(shape)}, on {meshes.platform_of(sharding.mesh)} devices",
        f"{'':{margin}}  " + " ".join(f"{column:^{width}}" for column in columns),
        rule,
    ]
    for row, line in zip(rows, cells):
        lines += [f"{row:>{margin}} |" + "".join(f"{cell:^{width}}|" for cell in line), rule]
    print("\n".join(map(str.rstrip, lines)))
