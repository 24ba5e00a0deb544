"""Many devices: mark how tensors are split over a mesh, and XLA's partitioner does the rest."""

from lazy.spmd._layouts import Sharding, sharding_of, visualize_sharding
from lazy.spmd._mesh import Mesh, device_count, mark_sharding, set_cpu_device_count
from lazy.spmd._recipes import data_parallel, fully_shard, tensor_parallel

__all__ = [
    "Mesh", "device_count", "set_cpu_device_count", "mark_sharding", "Sharding", "sharding_of", "visualize_sharding",
    "data_parallel", "fully_shard", "tensor_parallel",
]  # fmt: skip
