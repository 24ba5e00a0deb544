"""The XLA side of lazy: graphs, primitives, passes, compilation and devices. Internal: no compatibility promise."""
