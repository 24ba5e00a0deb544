"""The XLA side of lazy: graphs, primitives, passes, compilation and devices. Internal, with no compatibility promise."""
