"""Meshes, and marking a tensor on one."""

from __future__ import annotations

import math
from collections.abc import Sequence

from lazy._core import sharding
from lazy._core.elementwise import not_an_operand
from lazy._core.tensor import is_tensor
from lazy._tensor import Tensor
from lowering import devices, meshes

Spec = Sequence[str | Sequence[str] | None]


class Mesh:
    """Devices in a grid whose axes have names. They are the accelerators if there are any, or else the CPU's."""

    def __init__(self, shape: Sequence[int], axis_names: Sequence[str], *, device_type: str | None = None) -> None:
        self.shape, self.axis_names = tuple(shape), tuple(axis_names)
        if len(self.shape) != len(self.axis_names) or len(set(self.axis_names)) < len(self.shape):
            raise ValueError(f"Mesh: expected a name of its own for each size of {self.shape}, got {axis_names!r}")
        self.device_type = device_type or next(name for name in ("tpu", "cuda", "cpu") if devices.count(name))
        self._mesh = meshes.make(self.shape, self.axis_names, self.device_type)


def _checked(spec: Spec, shape: Sequence[int], mesh: Mesh) -> meshes.Spec:
    sizes = dict(zip(mesh.axis_names, mesh.shape))
    if len(spec) != len(shape):
        raise ValueError(f"mark_sharding: the spec {spec} has {len(spec)} entries, but the tensor is {tuple(shape)}")
    axes = tuple((names,) if isinstance(names, str) else tuple(names or ()) for names in spec)
    used = [name for names in axes for name in names]
    if not sizes.keys() >= set(used) or len(set(used)) < len(used):
        raise ValueError(f"mark_sharding: the spec {spec} has to use each axis of the mesh {sizes} at most once")
    for dim, (size, names) in enumerate(zip(shape, axes)):
        if size % (parts := math.prod(sizes[name] for name in names)):
            raise ValueError(
                f"mark_sharding: dimension {dim} of {tuple(shape)} has size {size}, which the {parts} devices "
                f"along {names} do not divide"
            )
    return axes


def mark_sharding(tensor: Tensor, mesh: Mesh, spec: Spec) -> Tensor:
    """Splits each dimension over the mesh axes that `spec` names for it, or over none. In place; returns `tensor`."""
    if not is_tensor(tensor):
        raise not_an_operand("mark_sharding", tensor, "a Tensor")
    if tensor.device.type != mesh.device_type:
        raise RuntimeError(
            f"mark_sharding: the tensor is on {tensor.device} and the mesh is of {mesh.device_type} devices. "
            f"Call .to({mesh.device_type!r}) first."
        )
    sharding.mark(tensor, meshes.sharding(mesh._mesh, _checked(spec, tensor.shape, mesh)))
    return tensor
