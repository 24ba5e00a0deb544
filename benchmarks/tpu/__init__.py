"""Compiles the examples and the operators with the real TPU compiler, with no TPU and no network."""
