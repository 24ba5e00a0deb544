"""Writes a random program, running each line under PyTorch to learn what the next one can use."""

from __future__ import annotations

import random
from typing import Any

import torch

from benchmarks.fuzz import templates
from benchmarks.fuzz.documented import is_allowed_here
from benchmarks.fuzz.machine import READ, RETURN, VARIABLE, execute, vocabulary
from benchmarks.fuzz.operands import Operands, some_dtype

_MOST_ELEMENTS = 600
_LARGEST = 1e4


def shows_an_element_twice(x: torch.Tensor) -> bool:
    places = torch.arange(x.untyped_storage().nbytes()).as_strided(x.shape, x.stride())
    return len(places.unique()) < x.numel()


def _is_tame(x: torch.Tensor) -> bool:
    """Overflow depends on the order of the arithmetic, and so does a gradient through what is not finite."""
    if x.numel() > _MOST_ELEMENTS or x.ndim > 5 or x.dtype == torch.complex32:
        return False
    if not (x.is_floating_point() or x.is_complex()):
        return True
    sizes = x.detach().abs()
    return bool(((sizes if x.requires_grad else sizes.nan_to_num(0, 0)) < _LARGEST).all())


def _only_claims_grad(x: torch.Tensor) -> bool:
    """PyTorch's view from `no_grad` mode says that it requires grad, though no gradient goes through it."""
    return x.requires_grad and x._base is not None and x._base.requires_grad and x.grad_fn is None


def _is_fit(x: torch.Tensor) -> bool:
    return _is_tame(x) and not _only_claims_grad(x)


class _Writer:
    def __init__(self, seed: int) -> None:
        self.rng = random.Random(seed)
        self.lines: list[str] = []
        self.names = vocabulary(torch, 7)
        self.count = 0

    def pool(self) -> dict[str, torch.Tensor]:
        return {name: x for name, x in self.names.items() if isinstance(x, torch.Tensor)}

    def is_sound(self) -> bool:
        """After some writes to its base, PyTorch refuses to say anything of a view's history."""
        return execute("[x.grad_fn for x in pool]", {"pool": self.pool().values()}) is None

    def add(self, line: str) -> None:
        """Keeps a line if its result is tame, and now and then if it raises."""
        error, target = execute(line, self.names), VARIABLE.search(line)
        made: Any = target and self.names.get(target[0])
        if error is None and self.is_sound() and (not isinstance(made, torch.Tensor) or _is_fit(made)):
            self.lines.append(line)
            return
        # A backward pass that fails has done a part of its work, and which part is open.
        is_partial = "backward(" in line or "grad(" in line
        if error and not is_partial and not is_allowed_here(str(error)) and self.rng.random() < 0.25:
            self.lines.append(line)
        elif error is None or is_partial or not line.startswith(f"v{self.count} = "):
            self.names = vocabulary(torch, 7)
            for earlier in filter(RETURN.__ne__, self.lines):
                execute(earlier, self.names)

    def add_input(self, name: str, shapes: list[list[Any]], grad: bool) -> None:
        rng = self.rng
        shape = rng.choice(shapes)
        dtype = some_dtype(rng)
        line = f"{name} = data([{', '.join(map(str, shape))}], {dtype}, {rng.randrange(1000)})"
        line += rng.choice([".mT", ".movedim(-1, 1)"]) + ".detach()" if rng.random() < 0.2 and len(shape) > 1 else ""
        is_inexact = "float" in dtype or "complex" in dtype
        self.add(line + ".requires_grad_()" * (grad and is_inexact and rng.random() < 0.7))

    def statement(self, grad: bool, returned: bool) -> str | None:
        rng, pool, choice = self.rng, self.pool(), self.rng.random()
        self.count += 1
        names, writes, suffix = list(pool), False, ""
        if choice < 0.62:
            families, shares = zip(*templates.EXPRESSIONS)
            template = "{new} = " + rng.choice(rng.choices(families, shares)[0])
        elif choice < 0.8:
            template, writes = rng.choice(templates.WRITES), True
        elif choice < 0.81:
            template, names = rng.choice(templates.RESHAPES_IN_PLACE), [name for name in names if name[0] == "v"]
        elif choice < 0.9:
            template, names = "del {x}", [name for name in names[:-3] if name[0] == "v"]
        elif choice < 0.96:
            template = rng.choice(templates.BACKWARD + templates.BACKWARD_WITHIN * (not returned))
            names = [name for name in names if pool[name].requires_grad]
        elif choice < 0.985:
            template = rng.choice(templates.GRADIENTS)
            names = [name for name in names if pool[name].requires_grad]
        else:
            template, suffix = rng.choice(templates.READS + ["{new} = " + x for x in templates.SELECTIONS]), READ
        if not names:
            return None
        x = rng.choice(rng.choice([names, names[-4:]]))
        if writes and not pool[x].is_contiguous() and shows_an_element_twice(pool[x]):
            return None
        line = template.format_map(Operands(rng, pool, x, f"v{self.count}", writes)) + suffix
        return f"with T.no_grad(): {line}" if grad and choice < 0.8 and rng.random() < 0.03 + 0.15 * writes else line


def generate(seed: int, length: int) -> list[str]:
    """A program of about `length` lines."""
    writer = _Writer(seed)
    rng = writer.rng
    sizes = ["n", "n", "n", 1, 2, 2, 3, 3, 4] + [0] * (rng.random() < 0.2)
    shapes = [[rng.choice(sizes) for _ in range(rng.choice([0, 1, 1, 2, 2, 2, 2, 3, 3, 3, 4]))] for _ in range(3)]
    shapes.append(["n", rng.choice([2, 3, 4])])
    grad = rng.random() < 0.7
    for name in ("s0", "s1", "a0", "a1", "a2"):
        writer.add_input(name, shapes, grad)
    for returned, end in ((False, length * 0.85), (True, length)):
        writer.lines += [RETURN] * returned
        while len(writer.lines) < end:
            if not writer.pool():
                writer.add_input("a0", shapes[-1:], grad)
            elif line := writer.statement(grad, returned):
                writer.add(line)
    return writer.lines
