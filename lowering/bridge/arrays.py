"""Exchanges arrays with a user's JAX code, which may donate or delete them just as we may."""

from __future__ import annotations

from typing import Any

import jax
import numpy as np

from lowering import devices, dtypes
from lowering.graph import INPUT, Node
from lowering.runtime import duplicate
from lowering.types import tensor_type


def _twin(array: jax.Array) -> jax.Array:
    """An array with the same contents, which donating or deleting either leaves the other with."""
    if any(device.platform != "cpu" for device in array.devices()) or not array.size:
        return duplicate(array)
    # On a CPU, XLA copies instead of overwriting memory that is lent out or borrowed. No other device promises that.
    with jax.enable_x64(True):
        twin: jax.Array = jax.dlpack.from_dlpack(array)
    return twin


def lend(node: Node) -> jax.Array:
    """The value of an evaluated node."""
    return devices.put(node.value, node.op.device) if isinstance(node.value, np.ndarray) else _twin(node.value)


def borrow(name: str, array: Any) -> Node:
    """An array as a leaf, on the device where it is."""
    if isinstance(array, jax.core.Tracer):
        raise TypeError(f"{name}: an array that JAX is tracing has no value yet. Use as_jax_function inside jax.jit.")
    if not isinstance(array, jax.Array):
        raise TypeError(f"{name}: expected a jax.Array, got {type(array).__module__}.{type(array).__name__}")
    if array.is_deleted():
        raise RuntimeError(f"{name}: the array has been deleted or donated")
    if len(array.devices()) > 1:
        raise NotImplementedError(f"{name}: the array is on {len(array.devices())} devices, and a tensor is on one")
    dtype, (device,) = dtypes.from_numpy(array.dtype), array.devices()
    platform = "cuda" if device.platform == "gpu" else device.platform
    place = "cpu" if platform == "cpu" else f"{platform}:{jax.local_devices(backend=platform).index(device)}"
    if not array.committed or array.sharding != jax.sharding.SingleDeviceSharding(devices.resolve(place)):
        array = devices.put(array, place)
    return Node(INPUT.of(tensor_type(array.shape, dtype, place)), (), _twin(array))
