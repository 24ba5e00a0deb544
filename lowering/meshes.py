"""Meshes of devices, and how a value is laid out on one. A leaf on a mesh has its sharding as a parameter."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any

import jax
from jax.sharding import AxisType, NamedSharding, PartitionSpec
from jax.sharding import Mesh as Mesh
from jax.sharding import Sharding as Sharding

from lowering import devices
from lowering.graph import INPUT, Node, Structure
from lowering.primitive import Op
from lowering.primitives.call import Body

#: For each dimension, the mesh axes over which it is split.
Spec = tuple[tuple[str, ...], ...]
#: Until a mesh has been made, no graph is searched for one.
is_used = False


def make(shape: Sequence[int], names: Sequence[str], platform: str) -> Mesh:
    """A mesh of the platform's first devices, those of other processes included."""
    global is_used
    devices.resolve(platform)
    found = jax.devices(platform)
    if math.prod(shape) > len(found):
        raise RuntimeError(
            f"a mesh of shape {tuple(shape)} needs {math.prod(shape)} {platform} devices, but there are {len(found)}"
        )
    is_used = True
    return jax.make_mesh(tuple(shape), tuple(names), (AxisType.Auto,) * len(names), devices=found[: math.prod(shape)])


def sharding(mesh: Mesh, spec: Spec = ()) -> NamedSharding:
    """The one spelling of a layout, so that equal layouts give equal keys."""
    axes = [tuple(name for name in names if mesh.shape[name] > 1) for names in spec]
    while axes and not axes[-1]:
        axes.pop()
    return NamedSharding(mesh, PartitionSpec(*(names or None for names in axes)))


def spec_of(layout: NamedSharding, rank: int) -> Spec:
    given = [*layout.spec, *[None] * (rank - len(layout.spec))]
    return tuple((names,) if isinstance(names, str) else tuple(names or ()) for names in given)


def of_leaf(op: Op) -> Any:
    """The sharding of an evaluated value, or None if it is on one device or on the host."""
    return op.params.get("sharding") if op.primitive is INPUT else None


def leaf(op: Op, layout: Sharding) -> Op:
    """The leaf that has the type of `op` and this sharding."""
    type = op.types[0]
    return INPUT.bind((), (("shape", type.shape), ("dtype", type.dtype), ("sharding", layout)), type.device)


def place(node: Node, layout: Sharding) -> None:
    """Lays an evaluated value out anew. Each device is sent only its own part of a host array."""
    if of_leaf(node.op) != layout:
        node.value, node.op = devices.put(node.value, layout), leaf(node.op, layout)


def _meshes(values: Iterable[Any], seen: set[Op], found: dict[Mesh, None]) -> None:
    for value in values:
        if type(value) is Op and value not in seen:
            seen.add(value)
            _meshes(value.params.values(), seen, found)
        elif type(value) is Body:
            _meshes((instruction.op for instruction in value.program.instructions), seen, found)
        elif type(value) is tuple:
            _meshes(value, seen, found)
        elif type(value) is NamedSharding and isinstance(value.mesh, Mesh):
            found[value.mesh] = None


def mesh_of(structure: Structure) -> Mesh | None:
    """The mesh on which a graph runs, or None if it runs on one device."""
    found: dict[Mesh, None] = {}
    _meshes(structure if is_used else (), set(), found)
    first = next(iter(found), None)
    for mesh in found:
        if first is not None and list(mesh.devices.flat) != list(first.devices.flat):
            raise RuntimeError(
                f"one computation uses tensors on two meshes of different devices, {dict(first.shape)} and "
                f"{dict(mesh.shape)}. Mark them on one mesh."
            )
    return first


def with_all_on(mesh: Mesh, structure: Structure) -> Structure:
    """The graph with each input that is on one device replicated instead, as it will be from the second step on."""
    whole = sharding(mesh)
    return tuple(
        leaf(entry, whole) if type(entry) is Op and entry.primitive is INPUT and of_leaf(entry) is None else entry
        for entry in structure
    )
