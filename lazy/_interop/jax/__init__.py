"""The bridge to JAX."""

from lazy._interop.jax.arrays import from_jax, to_jax
from lazy._interop.jax.calls import call_jax
from lazy._interop.jax.modules import as_jax_function

__all__ = ["as_jax_function", "call_jax", "from_jax", "to_jax"]
