"""Lets scripts import `torch.distributed`. Using it raises, and points to `lazy.spmd`, which takes its place."""

from typing import Any

from lazy._compat import missing

# Makes this a package, so that `lazy run` can supply its submodules.
__path__: list[str] = []


def is_available() -> bool:
    """False: there are no process groups."""
    return False


is_initialized = is_nccl_available = is_gloo_available = is_mpi_available = is_torchelastic_launched = is_available


def __getattr__(name: str) -> Any:
    return getattr(missing.Distributed("torch.distributed"), name)
