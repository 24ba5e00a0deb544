"""The bridge to JAX."""

from lazy._bridge.arrays import from_jax, to_jax
from lazy._bridge.calls import call_jax
from lazy._bridge.modules import as_jax_function

__all__ = ["as_jax_function", "call_jax", "from_jax", "to_jax"]
