"""Pallas kernels for the GPU, where XLA's own code is the limit. Each has a portable twin among the primitives."""
