"""Keeps joined processes in step: before any work that they share, they meet and compare what they are about to do.

XLA assumes that every process runs the same program on the same replicated values. If they do not, it hangs or
computes nonsense. A barrier takes three requests to JAX's coordinator, and waits for no device.
"""

from __future__ import annotations

import hashlib
import json
import threading
from collections.abc import Callable, Mapping
from typing import Any

import jax

#: This process's number, and how many there are.
index = 0
count = 1
#: How many barriers there have been. It is the same in every process.
barriers = 0

#: What a process is about to work with. An error names the first fact that differs.
Facts = Mapping[str, Any]

ENDING, FAILING = "has ended", "has ended with an error"
_ADVICE = (
    "Every process has to run the same computations on the mesh, in the same order, and reading a value that is still "
    "pending runs one. For one alone to use a tensor, call lazy.spmd.gather on it in all of them first."
)
_client: Any = None
_timeout = 0.0
#: Why there can be no more barriers.
_over: str | None = None
_lock = threading.RLock()


def begin(client: Any, own: int, total: int, timeout: float) -> None:
    global _client, index, count, _timeout
    _client, index, count, _timeout = client, own, total, timeout


def _wait(doing: str, seconds: float) -> None:
    try:
        _client.wait_at_barrier("lazy", int(seconds * 1000))
    except jax.errors.JaxRuntimeError as error:
        late = f"the others did not come within {_timeout:g} s, the timeout of lazy.spmd.initialize. {_ADVICE}"
        cause = late if "DEADLINE_EXCEEDED" in str(error) else "another has died or cannot be reached"
        raise RuntimeError(f"process {index} {doing}, but {cause}") from error


def _collected(doing: str, value: Any) -> list[Any]:
    """Each process's value, at a barrier to which all have come."""
    folder = f"lazy/{barriers}/values/"
    _client.key_value_set(f"{folder}{index}", json.dumps([index, value]))
    _wait(doing, _timeout)
    return [value for _, value in sorted(json.loads(text) for _, text in _client.key_value_dir_get(folder))]


def _difference(plans: list[Any], advice: str) -> str:
    other = next(number for number, plan in enumerate(plans) if plan != plans[0])
    (doing, facts), (else_doing, else_facts) = plans[0], plans[other]
    if doing != else_doing:
        return f"process 0 {doing}, while process {other} {else_doing}. {_ADVICE}"
    name = next(name for name in {**facts, **else_facts} if facts.get(name) != else_facts.get(name))
    first, second = facts.get(name), else_facts.get(name)
    if type(first) is type(second) is list:
        first, second = next((pair for pair in zip(first, second) if pair[0] != pair[1]), (first, second))
    return f"each process {doing}, but {name} is {first} in process 0 and {second} in process {other}. {advice}"


def _barrier(doing: str, attend: Callable[[], Any]) -> Any:
    global _over
    with _lock:
        if _over is not None:
            raise RuntimeError(f"process {index} {doing}, but the processes are no longer together: {_over}")
        _over = "a barrier failed or was interrupted"
        result = attend()
        _over = None
        return result


def agree(doing: str, facts: Facts | None = None, advice: str = _ADVICE, *, seconds: float | None = None) -> None:
    """Waits for every process, and raises in all of them unless they are all `doing` the same with the same `facts`."""
    global _over
    plan = [doing, facts or {}]

    def attend() -> list[Any] | None:
        global barriers
        barriers += 1
        key = f"lazy/{barriers}/{hashlib.sha256(json.dumps(plan).encode()).hexdigest()}"
        _client.key_value_increment(key, 1)
        _wait(doing, seconds or _timeout)
        if index == 0:
            _client.key_value_delete(f"lazy/{barriers - 1}/")
        return None if _client.key_value_increment(key, 0) == count else _collected(doing, plan)

    plans = _barrier(doing, attend) if count > 1 else None
    if plans is not None:
        gone = (f"process {number} {what}" for number, (what, _) in enumerate(plans) if what in (ENDING, FAILING))
        _over = next(gone, None)
        if _over is None:
            raise RuntimeError(_difference(plans, advice))
        raise RuntimeError(f"process {index} {doing}, but {_over}" + ("" if FAILING in _over else f". {_ADVICE}"))


def exchange(doing: str, value: Any) -> list[Any]:
    """Each process's `value`, which JSON can hold."""
    if count == 1:
        return [value]
    with _lock:
        agree(doing)
        values: list[Any] = _barrier(doing, lambda: _collected(doing, value))
    return values
