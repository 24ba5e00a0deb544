"""Many devices: mark how tensors are split over a mesh, and XLA's partitioner does the rest."""

from lazy.spmd._mesh import Mesh, mark_sharding

__all__ = ["Mesh", "mark_sharding"]
