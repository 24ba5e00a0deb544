"""Exchanges arrays with a user's JAX code, which may donate or delete them just as we may."""

from __future__ import annotations

from typing import Any

import jax
import numpy as np

from lowering.device import devices, meshes
from lowering.device.padded_buffers import unpadded
from lowering.ir import dtypes
from lowering.ir.graph import INPUT, Node
from lowering.ir.types import tensor_type
from lowering.runtime import evaluation

#: Where XLA copies, instead of overwriting, memory that is lent out or borrowed.
_COPY_ON_WRITE = {"cpu"}
_HAS_DLPACK = {"cpu", "gpu"}


def _platform(array: jax.Array) -> str:
    return str(next(iter(array.devices())).platform)


def _view(array: jax.Array) -> jax.Array:
    """An array on the same memory. While it lives, XLA neither frees nor overwrites that on behalf of `array`."""
    with jax.enable_x64(True):
        view: jax.Array = jax.dlpack.from_dlpack(array if _platform(array) == "cpu" else array.block_until_ready())
    return view


def _twin(array: jax.Array) -> jax.Array:
    """An array with the same contents, which donating or deleting either leaves the other with."""
    return _view(array) if array.size and _platform(array) in _COPY_ON_WRITE else evaluation.duplicate(array)


def _can_pin(array: jax.Array) -> bool:
    return bool(array.size) and _platform(array) in _HAS_DLPACK - _COPY_ON_WRITE


def _pin(node: Node, array: jax.Array) -> jax.Array:
    """Shares memory on a GPU. Donating a view would overwrite it, so the view is ours and the user has the original."""
    with evaluation.lock:
        evaluation.shared[node], node.value = array, _view(array)
    return array


def lend(node: Node, may_pin: bool = False) -> jax.Array:
    """The value of an evaluated node. `may_pin` saves a GPU the copy, but then XLA refuses to donate the array."""
    if isinstance(unpadded(node), np.ndarray):
        return devices.put(node.value, meshes.of_leaf(node.op) or node.op.device)
    if meshes.of_leaf(node.op) is not None:
        return evaluation.duplicate(node.value)
    original = evaluation.shared.get(node)
    if may_pin and original is not None and not original.is_deleted():
        return original
    return _pin(node, node.value) if may_pin and original is None and _can_pin(node.value) else _twin(node.value)


def _borrow_parts(name: str, array: Any) -> Node:
    """A copy of an array that is on a mesh, with the same layout."""
    if not isinstance(array.sharding, meshes.NamedSharding) or getattr(array.sharding.spec, "unreduced", None):
        raise NotImplementedError(f"{name}: an array on several devices needs a plain NamedSharding: {array.sharding}")
    sharding = meshes.sharding(meshes.adopt(array.sharding.mesh), meshes.spec_of(array.sharding, array.ndim))
    platform = meshes.platform_of(sharding.mesh)
    type = tensor_type(array.shape, dtypes.from_numpy(array.dtype), "cpu" if platform == "cpu" else f"{platform}:0")
    return Node(meshes.leaf(INPUT.of(type), sharding), (), evaluation.duplicate(devices.put(array, sharding)))


def borrow(name: str, array: Any, may_pin: bool = False) -> Node:
    """An array as a leaf, on the device where it is. `may_pin` is as for `lend`."""
    if isinstance(array, jax.core.Tracer):
        raise TypeError(f"{name}: an array that JAX is tracing has no value yet. Use as_jax_function inside jax.jit.")
    if not isinstance(array, jax.Array):
        raise TypeError(f"{name}: expected a jax.Array, got {type(array).__module__}.{type(array).__name__}")
    if array.is_deleted():
        raise RuntimeError(f"{name}: the array has been deleted or donated")
    if len(array.devices()) > 1:
        return _borrow_parts(name, array)
    dtype, (device,) = dtypes.from_numpy(array.dtype), array.devices()
    platform = "cuda" if device.platform == "gpu" else device.platform
    device_name = "cpu" if platform == "cpu" else f"{platform}:{jax.local_devices(backend=platform).index(device)}"
    if not array.committed or array.sharding != jax.sharding.make_single_device_sharding(devices.resolve(device_name)):
        array = devices.put(array, device_name)
    node = Node(INPUT.of(tensor_type(array.shape, dtype, device_name)))
    if may_pin and _can_pin(array):
        _pin(node, array)
    else:
        node.value = _twin(array)
    return node
