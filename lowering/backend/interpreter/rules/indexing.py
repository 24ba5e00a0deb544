"""XLA's gather and scatter, as advanced indexing."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from jax.extend.core import JaxprEqn

from lowering.backend.interpreter.jaxprs import operand, result, rule
from lowering.backend.interpreter.routine import Function, InPlace

_COMBINERS: dict[str, np.ufunc | None] = {
    "scatter": None,
    "scatter-add": np.add,
    "scatter-sub": np.subtract,
    "scatter-mul": np.multiply,
    "scatter-min": np.minimum,
    "scatter-max": np.maximum,
}


class _Slices:
    """Slices of `sizes` out of a source of `shape`, one for each row of starts.

    Axes of the source that every slice takes whole are left to NumPy, and each of the others gets an index array.
    Indexed so, the slices come as (*rows, *the axes taken in part, *those taken whole).
    """

    def __init__(self, shape: Sequence[int], sizes: Sequence[int], rows: Sequence[int], numbers: Any) -> None:
        in_slices, collapsed, self._started, batched, batches = numbers
        kept = [axis for axis in range(len(shape)) if axis not in (*collapsed, *batched)]
        whole = [axis for axis in kept if sizes[axis] == shape[axis]]
        partial = [axis for axis in kept if axis not in whole]
        self._indexed = [axis for axis in range(len(shape)) if axis not in whole]
        #: The source's axes as they are indexed, and those of XLA's array of slices as they come out.
        self.source_order = (*self._indexed, *whole)
        of_rows = [axis for axis in range(len(rows) + len(kept)) if axis not in in_slices]
        self.order = (*of_rows, *(in_slices[kept.index(axis)] for axis in (*partial, *whole)))
        self.shape = (*rows, *(sizes[axis] for axis in partial))
        grids = np.indices(self.shape, sparse=True)
        self._offsets = dict(zip((*partial, *batched), (*grids[len(rows) :], *(grids[axis] for axis in batches))))
        self._last = np.array([shape[axis] - sizes[axis] for axis in self._started], np.int64)
        self._spread = (..., *[None] * len(partial))

    def locate(self, starts: Any) -> tuple[tuple[Any, ...], Any]:
        """The indices of the slices when moved inside the source, and which rows were inside, or None if all were."""
        moved = np.minimum(np.maximum(starts.astype(np.int64, copy=False), 0), self._last)
        columns = {axis: moved[..., column][self._spread] for column, axis in enumerate(self._started)}
        indices = [columns.get(axis, 0) + self._offsets.get(axis, 0) for axis in self._indexed]
        is_inside = moved == starts
        return (
            tuple(np.broadcast_to(index, self.shape) for index in indices),
            None if is_inside.all() else is_inside.all(-1),
        )


@rule("gather")
def _gather(
    equation: JaxprEqn, *, dimension_numbers: Any, slice_sizes: Any, mode: Any, fill_value: Any, **params: Any
) -> Function:
    type, source = result(equation), operand(equation)
    if not source.size or not type.size:
        return lambda x, starts: np.full(type.shape, fill_value or 0, type.dtype)
    slices = _Slices(source.shape, slice_sizes, operand(equation, 1).shape[:-1], dimension_numbers)
    shape, back = [type.shape[axis] for axis in slices.order], np.argsort(slices.order)

    def gathered(x: Any, starts: Any) -> Any:
        indices, is_inside = slices.locate(starts)
        found = x.transpose(slices.source_order)[indices] if indices else np.broadcast_to(x, shape)
        if is_inside is not None and mode.name == "FILL_OR_DROP":
            found = np.array(found)
            found[~is_inside] = fill_value
        return found.transpose(back)

    return gathered


@rule(*_COMBINERS)
def _scatter(equation: JaxprEqn, *, dimension_numbers: Any, mode: Any, **params: Any) -> Function | InPlace:
    source, updates, combine = operand(equation), operand(equation, 2), _COMBINERS[equation.primitive.name]
    if not source.size or not updates.size:
        return lambda x, starts, values: x
    in_slices, collapsed, _, batched, _ = dimension_numbers
    supply = (updates.shape[axis] for axis in in_slices)
    sizes = [1 if axis in (*collapsed, *batched) else next(supply) for axis in range(source.ndim)]
    slices = _Slices(source.shape, sizes, operand(equation, 1).shape[:-1], dimension_numbers)

    def scattered(x: Any, starts: Any, values: Any) -> Any:
        indices, is_inside = slices.locate(starts)
        target, values = x.transpose(slices.source_order), values.transpose(slices.order)
        if not indices:
            target, indices = target[None], (np.zeros(slices.shape, np.int64),)
        if is_inside is not None and mode.name != "CLIP":
            indices, values = tuple(index[is_inside] for index in indices), np.asarray(values)[is_inside]
        if combine is None:
            target[indices] = values
        else:
            combine.at(target, indices, values)
        return x

    return InPlace(scattered)
