"""The face of `lowering`. Besides the IR, the primitives and `interop`, `lazy` uses only what is named here."""

from lowering.backend import disk_cache, profiling
from lowering.backend.checks import lock, raise_failures
from lowering.backend.errors import OutOfMemoryError
from lowering.backend.progress import wait
from lowering.device import devices, meshes
from lowering.device.distributed import feeding, global_arrays, joining, lockstep, shard_store
from lowering.device.metrics import Metrics, counters
from lowering.device.padded_buffers import unpadded
from lowering.passes import region_of
from lowering.passes import run as run_passes
from lowering.passes.unused_gradients import without_unused
from lowering.planner import config
from lowering.planner.history import history
from lowering.planner.plan import reset, set_padding
from lowering.runtime.evaluation import await_delivery, evaluate, evaluate_whole_turns
from lowering.runtime.launch import Launch
from lowering.runtime.transfers import fetched, read, relocate, transfer

__all__ = [
    # Evaluating
    "evaluate", "evaluate_whole_turns", "await_delivery", "Launch", "lock", "wait", "raise_failures",
    "OutOfMemoryError", "read", "fetched", "transfer", "relocate", "unpadded",
    # Bodies
    "run_passes", "region_of", "without_unused",
    # Settings and figures
    "config", "set_padding", "history", "reset", "disk_cache", "profiling", "Metrics", "counters",
    # Devices and processes
    "devices", "meshes", "feeding", "global_arrays", "joining", "lockstep", "shard_store",
]  # fmt: skip
