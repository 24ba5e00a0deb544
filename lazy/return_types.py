"""The named tuples that operators with several results return."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from lazy._tensor import Tensor


def _as_text(result: Any) -> str:
    fields = ",\n".join(f"{name}={value!r}" for name, value in result._asdict().items())
    return f"torch.return_types.{type(result).__name__}(\n{fields})"


class _Selection(NamedTuple):
    values: Tensor
    indices: Tensor

    def __repr__(self) -> str:
        return _as_text(self)


class max(_Selection):
    """The largest values and where they are."""


class min(_Selection):
    """The smallest values and where they are."""


class cummax(_Selection):
    """The largest values so far and where they are."""


class cummin(_Selection):
    """The smallest values so far and where they are."""


class sort(_Selection):
    """The values in order and where they were."""


class topk(_Selection):
    """The first values in order and where they were."""


class kthvalue(_Selection):
    """The values of one rank and where they are."""


class median(_Selection):
    """The middle values and where they are."""


class nanmedian(_Selection):
    """The middle values, leaving out NaN, and where they are."""


class mode(_Selection):
    """The commonest values and where they are."""


class aminmax(NamedTuple):
    """The smallest values and the largest."""

    min: Tensor
    max: Tensor

    def __repr__(self) -> str:
        return _as_text(self)


class frexp(NamedTuple):
    """The two parts of floating-point numbers."""

    mantissa: Tensor
    exponent: Tensor

    def __repr__(self) -> str:
        return _as_text(self)


class histogram(NamedTuple):
    """The contents of bins and their edges."""

    hist: Tensor
    bin_edges: Tensor

    def __repr__(self) -> str:
        return _as_text(self)


class histogramdd(NamedTuple):
    """The contents of bins and their edges along each dimension."""

    hist: Tensor
    bin_edges: tuple[Tensor, ...]

    def __repr__(self) -> str:
        return _as_text(self)
