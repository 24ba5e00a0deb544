"""The default stream of random numbers, which all devices share."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from lazy._core.generator import Generator, chosen
from lowering.runtime import history

if TYPE_CHECKING:
    from lazy._tensor import Tensor

__all__ = ["manual_seed", "seed", "initial_seed", "get_rng_state", "set_rng_state", "fork_rng"]


def manual_seed(seed: int) -> Generator:
    """Fixes all later draws."""
    generator = chosen().manual_seed(int(seed))
    history.seeded(int(seed))
    return generator


def seed() -> int:
    """Picks a seed at random, and returns it."""
    return chosen().seed()


def initial_seed() -> int:
    """The present seed."""
    return chosen().initial_seed()


def get_rng_state() -> Tensor:
    """The state of the default generator."""
    return chosen().get_state()


def set_rng_state(new_state: Tensor) -> None:
    """Goes back to a state from `get_rng_state`."""
    chosen().set_state(new_state)


@contextmanager
def fork_rng(devices: Any = None, enabled: bool = True, device_type: str | None = None) -> Iterator[None]:
    """Puts the state back on leaving. There is one stream, so it covers every device."""
    state = get_rng_state()
    try:
        yield
    finally:
        if enabled:
            set_rng_state(state)
