"""The JAX side of the bridge: shared arrays, JAX functions as ops, and graphs as JAX functions."""
