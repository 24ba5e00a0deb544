"""Devices, meshes, and the buffers on them."""
