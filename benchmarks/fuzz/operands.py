"""Chooses the operands of one statement, as source text that suits the tensors at hand and other sizes too."""

from __future__ import annotations

import random
from typing import Any

import torch

from benchmarks.fuzz.machine import storage_of

DTYPES = [
    "float32", "float64", "float16", "bfloat16", "int64", "int32", "int16", "int8", "uint8", "bool", "complex64",
    "complex128",
]  # fmt: skip
_SHARES = [24, 5, 2, 2, 6, 2, 1, 1, 1, 3, 1, 0.5]


def some_dtype(rng: random.Random) -> str:
    return "T." + rng.choices(DTYPES, _SHARES)[0]


def _broadcasts(small: torch.Size, large: torch.Size) -> bool:
    return len(small) <= len(large) and all(a in (1, b) for a, b in zip(small[::-1], large[::-1]))


class Operands:
    """The mapping for `str.format_map`: `{name}` is the result of the method `_name`, the same wherever it stands."""

    def __init__(self, rng: random.Random, pool: dict[str, torch.Tensor], x: str, new: str, writes: bool) -> None:
        self.rng, self.pool, self.x, self.tensor, self.writes = rng, pool, x, pool[x], writes
        self.rank = self.tensor.ndim
        self.axis = rng.randrange(self.rank or 1)
        self.length = self.tensor.shape[self.axis] if self.rank else 1
        self.size = f"{x}.shape[{self.axis}]" if self.rank else "1"
        self.chosen: dict[str, Any] = {"x": x, "new": new, "size": self.size, "before": ":, " * self.axis}

    def __getitem__(self, name: str) -> Any:
        if name not in self.chosen:
            self.chosen[name] = getattr(self, "_" + name)()
        return self.chosen[name]

    def _among(self, suits: Any, otherwise: str) -> str:
        names = [name for name, tensor in self.pool.items() if suits(tensor)]
        if not names or self.rng.random() < 0.15:
            return otherwise
        name = self.rng.choice(names)
        # A source that overlaps the target has no defined result unless it is copied first.
        shared = storage_of(self.pool[name]) == storage_of(self.tensor)
        return f"{name}.clone()" if self.writes and shared else name

    def _data(self, shape: str, dtype: str | None = None) -> str:
        return f"data({shape}, {dtype or self.x + '.dtype'}, {self._seed()})"

    def _is_like(self, tensor: torch.Tensor, shape: Any) -> bool:
        return tensor.shape == shape and tensor.dtype == self.tensor.dtype

    def _seed(self) -> int:
        return self.rng.randrange(1000)

    def _flag(self) -> bool:
        return self.rng.random() < 0.5

    def _bit(self) -> int:
        return self.rng.randrange(2)

    def _small(self) -> int:
        return self.rng.randint(-1, 2)

    def _number(self) -> Any:
        return self.rng.choice([0, 1, 2, 3, -1, -2, 0.0, 0.5, 2.0, -1.5, 0.25, 0.1, True])

    def _divisor(self) -> Any:
        return self.rng.choice([2, 3, -2, 0.5, -1.5, f"({self._y()} != 0).int().mul(5).sub(2)"])

    def _dtype(self) -> str:
        return some_dtype(self.rng)

    def _reduction(self) -> str:
        return repr(self.rng.choice(["mean", "sum", "none"]))

    def _d(self) -> int:
        return self.rng.choice([self.axis, self.axis - (self.rank or 1)])

    def _e(self) -> int:
        return self.rng.choice([axis for axis in range(self.rank) if axis != self.axis] or [0])

    def _dims(self) -> tuple[int, ...]:
        return tuple(self.rng.sample(range(self.rank or 1), self.rng.randint(1, self.rank or 1)))

    def _permutation(self) -> list[int]:
        return self.rng.sample(range(self.rank), self.rank)

    def _place(self) -> int:
        return self.rng.randrange(-self.length, self.length) if self.length else 0

    def _slice(self) -> str:
        start, stop = self.rng.choice(["", "", 1, 1, 2, -2]), self.rng.choice(["", "", "", -1, 3, 5])
        return f"{start}:{stop}{self.rng.choice(['', '', ':2', ':3'])}"

    def _reshaped(self) -> str:
        x = self.x
        shapes = ["-1", f"{self.size}, -1", f"-1, {self.size}", "2, -1", "-1, 1, 3", f"{x}.shape[::-1]", f"{x}.shape"]
        return self.rng.choice(shapes)

    def _any(self) -> str:
        return self.rng.choice(list(self.pool))

    def _castable(self) -> str:
        """A float outside an integer type's range has no defined conversion."""
        x = f"{self.x}.real" if self.tensor.is_complex() else self.x
        return f"{x}.nan_to_num().clamp(0, 100)" if self.tensor.is_floating_point() or x != self.x else x

    def _complex(self) -> str:
        return self.x if self.tensor.is_complex() else f"({self.x} * 1j)"

    def _fresh(self) -> str:
        return self._data(f"{self.x}.shape", self._dtype())

    def _y(self) -> str:
        """A tensor of any dtype that broadcasts to `x`."""
        fresh = self._data(f"{self.x}.shape[{self.rng.randint(0, self.rank)}:]", self._dtype())
        # The conversions of `copy_` are left to `castable`.
        exact = self.writes and not self.tensor.is_floating_point()
        return self._among(
            lambda y: _broadcasts(y.shape, self.tensor.shape) and not (exact and y.is_floating_point()),
            self._data(f"{self.x}.shape") if exact else fresh,
        )

    def _operand(self) -> Any:
        return self._number() if self.rng.random() < 0.3 else self._y()

    def _alike(self) -> str:
        return self._among(lambda y: y.shape == self.tensor.shape, self._fresh())

    def _z(self) -> str:
        """A tensor with the shape and dtype of `x`."""
        return self._among(lambda y: self._is_like(y, self.tensor.shape), self._data(f"{self.x}.shape"))

    _w = _z

    def _cotangent(self) -> str:
        return self._data(f"{self.x}.shape")

    def _row(self) -> str:
        return self._among(lambda y: self._is_like(y, self.tensor.shape[-1:]), self._data(f"{self.x}.shape[-1:]"))

    def _matrix(self) -> str:
        fresh = self._data(f"(*{self.x}.shape[-1:], {self.rng.choice([1, 2, 3, 'n'])})")
        return self._among(lambda y: y.ndim == 2 and self._is_like(y, (*self.tensor.shape[-1:], y.shape[1])), fresh)

    def _mask(self) -> str:
        made = self.rng.choice([f"({self._z()} > 0)", f"({self.x} != 1)", self._data(f"{self.x}.shape", "T.bool")])
        return self._among(lambda y: y.dtype == torch.bool and y.shape == self.tensor.shape, made)

    def _places(self, shape: str, size: str, suits: Any) -> str:
        name = self._among(lambda y: y.dtype == torch.int64 and suits(y), "")
        return f"({name} % max({size}, 1))" if name else f"places({shape}, {size}, {self._seed()})"

    def _indices(self) -> str:
        return self._places(self.rng.choice(["(1,)", "(3,)", "(n,)"]), self.size, lambda y: y.ndim == 1)

    def _signed(self) -> str:
        places = self._places(self.rng.choice(["(2,)", "(n,)", "(2, 3)", "(0,)"]), self.size, lambda y: y.ndim < 3)
        return self.rng.choice([places, f"{places}.int()", f"{places} - {self.size}"])

    def _spread(self) -> str:
        return self._places(f"{self.x}.shape", self.size, lambda y: y.shape == self.tensor.shape)

    def _classes(self) -> str:
        x = self.x
        return f"places({x}.shape[:1] + {x}.shape[2:], {x}.shape[1], {self._seed()})"

    def _shuffled(self) -> str:
        return f"{self._data(self.x + '.shape', 'T.int64')}.argsort(dim={self.axis}, stable=True)"

    def _distinct(self) -> str:
        return f"T.arange({self.size}).flip(0)[{self._slice()}]"

    def _advanced(self) -> str:
        shape = self.rng.choice(["(2,)", "(n,)", "(2, 1)"])
        items = []
        for axis in range(self.rank):
            places = f"places({shape}, {self.x}.shape[{axis}], {self._seed()})"
            items.append(self.rng.choice([places, places, ":", self._slice(), "0", f"None, {places}"]))
        return ", ".join(items) or "True"

    def _tracked(self) -> str:
        return self.rng.choice([name for name, y in self.pool.items() if y.requires_grad] or [self.x])

    def _leaf(self) -> str:
        return self.rng.choice([name for name, y in self.pool.items() if y.requires_grad and y.is_leaf] or [self.x])
