"""Where runs of one executable leave the codes of their checks, so that the host need not fetch each run's own."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from lowering.device import devices
from lowering.ir import dtypes, target
from lowering.ir.types import TensorType, tensor_type

ROWS = 64


def type_of(checks: int, device: str) -> TensorType:
    """A row of codes for each run, and then the count of rows that are filled."""
    return tensor_type((ROWS * checks + 1,), dtypes.int64, device)


def appended(log: jax.Array, codes: list[jax.Array]) -> jax.Array:
    """The log after one more run. It is donated, so its address stays the same and a CUDA graph needs no update."""
    # The TPU compiler takes a second over each division of int64.
    counting = jnp.int32 if target.platform() == "tpu" else jnp.int64
    rows, indices = log[-1], jnp.arange(len(log) - 1, dtype=counting) // len(codes)
    return jnp.append(jnp.where(indices == rows, jnp.tile(jnp.stack(codes), ROWS), log[:-1]), rows + 1)


class Log:
    """The buffer, how many runs have been started with it, and the rows that have been fetched."""

    __slots__ = ("buffer", "used", "_checks", "_fetched")

    def __init__(self, checks: int, replicated_sharding: jax.sharding.Sharding) -> None:
        zeros = np.zeros(ROWS * checks + 1, np.int64)
        with jax.enable_x64(True):
            # `device_put` to several processes would wait for them all.
            self.buffer: Any = jax.make_array_from_callback(zeros.shape, replicated_sharding, zeros.__getitem__)
        self.used = 0
        self._checks = checks
        self._fetched: list[list[int]] = []

    def codes(self, row: int) -> list[int] | None:
        """Waits for every run that has been started. None if a failed run has taken the buffer with it."""
        if row >= len(self._fetched):
            devices.refuse_if_forked()
            if self.buffer.is_deleted():
                return None
            try:
                self._fetched = np.asarray(self.buffer)[: self.used * self._checks].reshape(self.used, -1).tolist()
            except jax.errors.JaxRuntimeError:
                self.buffer.delete()
                return None
        return self._fetched[row]
