"""Runs a program under one library, and notes all that can be seen of it.

A program is lines of Python. Those that make `s0`, `s1`... run once, and are its state. Those that make `a0`, `a1`...
are its arguments, new in each call. Then come the body, which is what is compiled, `return`, and the caller's part.
"""

from __future__ import annotations

import math
import random
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch

import lazy
from lazy._core.step import reset_thread

RETURN = "return"
#: Ends a line that reads. Such a line is left out where reads are not allowed.
READ = "  # reads"
#: Ends the refusal of a dtype, where an operand has so few elements that PyTorch may have nothing to compute.
TRIVIAL = " (with at most one element)"
VARIABLE = re.compile(r"\b[sav]\d+\b")


class Mode(NamedTuple):
    """How a program is run. `sizes` has the size `n` in each call."""

    sizes: list[int]
    compiles: bool = False
    computes: bool = True


#: Padding starts with the third size. At the large size, XLA uses vector instructions and libraries.
MODES = {
    "recorded": Mode([7], computes=False),
    "plain": Mode([7, 7]),
    "large": Mode([41]),
    "padded": Mode([7, 9, 11, 10, 6]),
    "compiled": Mode([7, 7, 7, 7], compiles=True),
    "ragged": Mode([7, 9, 11, 10, 10, 10], compiles=True),
}


class Seen(NamedTuple):
    """One observation. The subject is a line or a variable, and the value is compared exactly unless it is an array."""

    aspect: str
    subject: str
    value: Any
    remark: str = ""


def vocabulary(T: Any, n: int, call: int = 0) -> dict[str, Any]:
    """The names that a line may use. Data are small multiples of a half, so that most arithmetic is exact."""

    def draws(shape: Sequence[int], size: int, seed: int) -> Any:
        return np.array(random.Random(seed).choices(range(size), k=math.prod(shape)), np.int64).reshape(tuple(shape))

    def data(shape: Sequence[int], dtype: Any, seed: int) -> Any:
        values = draws(shape, 13, seed + 1000 * call) - 6
        if dtype.is_complex:
            values = values / 2 + 1j * (draws(shape, 3, seed) - 1)
        elif dtype.is_floating_point:
            values = values / 2
        elif not dtype.is_signed:
            values = values.clip(0)
        return T.tensor(values, dtype=dtype)

    def places(shape: Sequence[int], size: int, seed: int) -> Any:
        return T.tensor(draws(shape, max(size, 1), seed))

    return {"T": T, "F": T.nn.functional, "n": n, "data": data, "places": places, "sync": getattr(T, "sync", tuple)}


@lru_cache(4096)
def _code(line: str) -> Any:
    return compile(line, line, "exec")


def execute(line: str, names: dict[str, Any]) -> Exception | None:
    try:
        exec(_code(line), names)
    except Exception as error:
        return error.with_traceback(None)
    return None


def _layout(x: Any) -> str:
    """The stride of a dimension with one element says nothing."""
    strides = [stride if size > 1 and x.numel() else None for size, stride in zip(x.shape, x.stride())]
    return f"{x.dtype}{list(x.shape)}, strides {strides}, requires_grad {x.requires_grad}"


def _complaint(T: Any, error: Exception | None, operands: list[Any]) -> tuple[str | None, str]:
    if not isinstance(error, NotImplementedError):
        return error and type(error).__name__, str(error or "")
    is_trivial = any(T.is_tensor(x) and x.numel() < 2 for x in operands)
    return "RuntimeError", f"{error}{TRIVIAL * is_trivial}"


def _perform(T: Any, lines: Sequence[str], names: dict[str, Any], mode: Mode) -> Iterator[tuple[str, str, Any, str]]:
    for line in lines:
        if line.endswith(READ) and (mode.compiles or not mode.computes):
            continue
        # Until it is asked for a view's history, PyTorch may take the view for a leaf, and refuse a write to it.
        for name in VARIABLE.findall(line) if T is torch else ():
            execute(f"{name}.grad_fn", names)
        error = execute(line, names)
        yield "error", line, *_complaint(T, error, [names.get(name) for name in VARIABLE.findall(line)])
        if error is None and (target := VARIABLE.search(line)) and T.is_tensor(made := names.get(target[0])):
            yield "layout", line, _layout(made), ""
        if not mode.computes:
            # Dropping the pending work keeps a step from ending, so that nothing is compiled.
            reset_thread()


def _variables(names: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in names.items() if VARIABLE.fullmatch(name)}


def storage_of(x: Any) -> int:
    return x.untyped_storage()._cdata if isinstance(x, torch.Tensor) else id(x._storage)


def _returned(T: Any, variables: dict[str, Any], is_spent: bool) -> dict[str, Any]:
    """What a compiled function promises: a lone view may be a copy, and a history that backward has freed is gone."""
    if is_spent:
        variables = {name: x.detach() if T.is_tensor(x) else x for name, x in variables.items()}
    users = Counter(storage_of(x) for x in variables.values() if T.is_tensor(x))

    def is_lone_view(x: Any) -> bool:
        return T.is_tensor(x) and users[storage_of(x)] == 1 and (not x.is_contiguous() or x.is_conj())

    return {name: x.clone() if is_lone_view(x) else x for name, x in variables.items() if name[0] == "v"}


def _array(x: Any) -> Any:
    if isinstance(x, torch.Tensor) or x.dtype is not lazy.bfloat16:
        return np.array((x.float() if x.dtype is torch.bfloat16 else x).numpy(force=True))
    return np.array(x.tolist(), np.float32).reshape(x.shape)


def _inspect(T: Any, variables: dict[str, Any], mode: Mode) -> Iterator[Seen]:
    if mode.computes and T is lazy:
        lazy.sync()
    owners: dict[int, str] = {}
    for name, x in variables.items():
        if not T.is_tensor(x):
            yield Seen("value", name, x if x is None else np.array(x))
            continue
        yield Seen("layout", name, _layout(x))
        if x.numel():
            yield Seen("storage", name, owners.setdefault(storage_of(x), name))
        gradient = x.grad if (name[0] != "v" or x._base is None) and x.is_leaf else None
        yield Seen("gradient's type", name, gradient is not None and f"{gradient.dtype}{list(gradient.shape)}")
        if mode.computes:
            yield Seen("value", name, _array(x))
            if gradient is not None:
                yield Seen("gradient", name, _array(gradient))


def observe(T: Any, program: Sequence[str], mode: Mode) -> Iterator[Seen]:
    """What a program shows in each of its calls."""
    state_lines, argument_lines = ([x for x in program if re.match(kind + r"\d+ = ", x)] for kind in "sa")
    rest = [line for line in program if line not in state_lines + argument_lines] + [RETURN]
    body_lines, after = tuple(rest[: rest.index(RETURN)]), rest[rest.index(RETURN) + 1 : -1]
    is_spent = any(".backward(" in line and "retain_graph" not in line for line in body_lines)
    state: dict[str, Any] = {}

    def body(n: int, arguments: dict[str, Any]) -> Any:
        names = vocabulary(T, n) | state | arguments
        log, variables = list(_perform(T, body_lines, names, mode)), _variables(names)
        return log, _returned(T, variables, is_spent) if mode.compiles else variables

    function = lazy.compile(body) if T is lazy and mode.compiles else body
    for call, n in enumerate(mode.sizes):
        if call == 0 or n != mode.sizes[call - 1]:
            names = vocabulary(T, n, call)
            yield from map(Seen._make, _perform(T, state_lines, names, mode))
            state = _variables(names)
        names = vocabulary(T, n, call)
        yield from map(Seen._make, _perform(T, argument_lines, names, mode))
        log, results = function(n, _variables(names))
        names |= state | results
        del results
        yield from map(Seen._make, log)
        yield from map(Seen._make, _perform(T, after, names, mode))
        yield from _inspect(T, _variables(names), mode)
