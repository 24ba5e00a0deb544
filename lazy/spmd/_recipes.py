"""Lays a whole model out in one line: data parallel, fully sharded, or tensor parallel. They combine in any order."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from fnmatch import fnmatchcase
from typing import Any, TypeVar

from lazy._compile.function import OptimizedModule
from lazy._core import schedule, sharding, trees
from lazy._tensor import Tensor
from lazy.nn.modules.module import Module
from lazy.spmd._mesh import Axes, Mesh, Spec, axes_of, check_mesh, checked, parts_along
from lowering import meshes

M = TypeVar("M", bound=Module)


@dataclass(frozen=True)
class _SplitBatch:
    """A hook that marks a model's arguments. It is a value, so that it can be copied, pickled and compared."""

    mesh: Mesh
    axes: tuple[str, ...]
    dim: int

    def __call__(self, module: Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        tensors: list[Tensor] = []
        trees.flatten((args, kwargs), tensors)
        layout = meshes.sharding(self.mesh._mesh, ((),) * self.dim + (self.axes,))
        for tensor in tensors:
            if tensor.ndim > self.dim and tensor.device.type == self.mesh.device_type:
                size = tensor.shape[self.dim]
                if type(size) is not int or size % parts_along(self.axes, self.mesh) == 0:
                    sharding.suggest(tensor, layout)


def _unwrapped(name: str, model: Module, mesh: Mesh) -> Module:
    if not isinstance(model, Module):
        raise TypeError(f"{name}: expected a lazy Module, got {type(model).__module__}.{type(model).__name__}")
    check_mesh(name, mesh)
    return model._modules["_orig_mod"] or model if isinstance(model, OptimizedModule) else model


def _present_spec(tensor: Tensor, mesh: Mesh) -> meshes.Spec:
    layout = sharding.marked_layout(tensor)
    return meshes.spec_of(layout, tensor.ndim) if layout and layout.mesh == mesh._mesh else ((),) * tensor.ndim


def _spread(spec: meshes.Spec, axes: tuple[str, ...], tensor: Tensor, mesh: Mesh) -> meshes.Spec:
    """`spec` with those of `axes` that it lacks on the longest dimension that they divide, a whole one if possible."""
    new = tuple(axis for axis in axes if axis not in sum(spec, ()))
    fitting = [dim for dim, size in enumerate(tensor.shape) if size % parts_along(spec[dim] + new, mesh) == 0]
    best = max(fitting, key=lambda dim: (not spec[dim], tensor.shape[dim]), default=None)
    return tuple(names + new if dim == best else names for dim, names in enumerate(spec))


def _lay_out(module: Module, mesh: Mesh, specs: Mapping[Tensor, meshes.Spec]) -> None:
    """Marks every parameter and buffer. Those without a spec keep the one that they have, or else are replicated."""
    if any(tensor.device.type != mesh.device_type for tensor in (*module.parameters(), *module.buffers())):
        module.to(mesh.device_type)
    tensors = [*module.parameters(), *module.buffers()]
    users = Counter(tensor._storage for tensor in tensors)
    for tensor in tensors:
        layout = meshes.sharding(mesh._mesh, specs.get(tensor) or _present_spec(tensor, mesh))
        if tensor._view is not None and users[tensor._storage] == 1:
            # Marking a view would leave its storage whole.
            tensor.data = tensor.detach().clone()
        sharding.mark(tensor, layout)
    schedule.set_aside()


def _batch_hook(name: str, mesh: Mesh, axis: Axes, batch_dim: int) -> _SplitBatch:
    if type(batch_dim) is not int or batch_dim < 0:
        raise ValueError(f"{name}: expected a batch_dim of 0 or more, got {batch_dim!r}")
    return _SplitBatch(mesh, axes_of(name, mesh.axis_names[0] if axis is None else axis, mesh), batch_dim)


def _split_batches(module: Module, hook: _SplitBatch) -> None:
    """A module has one such hook, with the axes of all the recipes that were applied on its mesh."""
    for key, (old, _) in list(module._forward_pre_hooks.items()):
        if isinstance(old, _SplitBatch):
            del module._forward_pre_hooks[key]
            if old.mesh == hook.mesh:
                axes = tuple(axis for axis in hook.mesh.axis_names if axis in old.axes + hook.axes)
                hook = _SplitBatch(hook.mesh, axes, hook.dim)
    module.register_forward_pre_hook(hook, prepend=True, with_kwargs=True)


def data_parallel(model: M, mesh: Mesh, axis: Axes = None, *, batch_dim: int = 0) -> M:
    """Splits the model's inputs along `axis`, by default the mesh's first, and gives each device all the weights."""
    module = _unwrapped("data_parallel", model, mesh)
    hook = _batch_hook("data_parallel", mesh, axis, batch_dim)
    _lay_out(module, mesh, {})
    _split_batches(module, hook)
    return model


def fully_shard(model: M, mesh: Mesh, axis: Axes = None, *, batch_dim: int = 0) -> M:
    """`data_parallel`, with each parameter split along `axis` too, and so its gradient and its optimizer state."""
    module = _unwrapped("fully_shard", model, mesh)
    hook = _batch_hook("fully_shard", mesh, axis, batch_dim)
    _lay_out(module, mesh, {x: _spread(_present_spec(x, mesh), hook.axes, x, mesh) for x in module.parameters()})
    _split_batches(module, hook)
    return model


def tensor_parallel(model: M, mesh: Mesh, rules: Mapping[str, Spec]) -> M:
    """Gives each parameter the spec of the first rule that matches its name. Each rule has to match something.

    `rules` has patterns as `fnmatch` takes them, as in `{"*.up.weight": ("model", None)}`.
    """
    module = _unwrapped("tensor_parallel", model, mesh)
    if not isinstance(rules, Mapping) or not rules or not all(isinstance(pattern, str) for pattern in rules):
        raise TypeError(f"tensor_parallel: expected rules as a dict from patterns of names to specs, got {rules!r}")
    named = dict(module.named_parameters(remove_duplicate=False))
    specs: dict[Tensor, meshes.Spec] = {}
    for pattern, spec in rules.items():
        matched = [name for name in named if fnmatchcase(name, pattern)]
        if not matched:
            nearest = ", ".join(map(repr, get_close_matches(pattern, named, 5, 0)))
            raise ValueError(f"tensor_parallel: the rule {pattern!r} matches no parameter. The nearest are {nearest}.")
        for name in matched:
            if named[name] not in specs:
                specs[named[name]] = checked(f"tensor_parallel, for {name}", spec, named[name].shape, mesh)
    ruled = {axis for spec in specs.values() for names in spec for axis in names}
    for tensor, spec in specs.items():
        kept = tuple(axis for names in _present_spec(tensor, mesh) for axis in names if axis not in ruled)
        specs[tensor] = _spread(spec, kept, tensor, mesh)
    _lay_out(module, mesh, specs)
    return model
