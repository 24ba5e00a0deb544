"""Whether two results agree."""

from __future__ import annotations

import numpy as np
import torch

from benchmarks.coverage.library import Value

#: The relative and the absolute tolerance of each inexact type. All other types must be equal.
TOLERANCES = {
    "float16": (2e-3, 1e-4),
    "bfloat16": (1.6e-2, 1e-3),
    "float32": (1e-4, 1e-5),
    "complex64": (1e-4, 1e-5),
    "float64": (1e-7, 1e-7),
    "complex128": (1e-7, 1e-7),
    "float": (1e-7, 1e-7),
    "complex": (1e-7, 1e-7),
}
#: How many times PyTorch's own error is allowed, where a sample is ill-conditioned.
SLACK = 4

Results = dict[str, Value]


def difference_in_type(actual: Results, expected: Results) -> str | None:
    """The first difference in structure, dtype or shape."""
    if list(actual) != list(expected):
        return f"the results are {list(actual)}, expected {list(expected)}"
    for path, theirs in expected.items():
        ours = actual[path]
        if (ours.dtype, ours.array.shape) != (theirs.dtype, theirs.array.shape):
            return f"{path} is {ours.dtype}{list(ours.array.shape)}, expected {theirs.dtype}{list(theirs.array.shape)}"
    return None


def difference_in_value(actual: Results, expected: Results, exact: Results) -> str | None:
    """The first element that is neither close to PyTorch's nor about as close as PyTorch's to the `exact` one."""
    for path, theirs in expected.items():
        ours = actual[path].array
        with np.errstate(all="ignore"):
            agree = _agreement(ours, theirs, exact.get(path))
        if not agree.all():
            place = tuple(np.argwhere(~agree)[0].tolist())
            return (
                f"{path} differs in {np.sum(~agree)} of {agree.size} elements: "
                f"{ours[place]!s} at {list(place)}, expected {theirs.array[place]!s}"
            )
    return None


def _agreement(ours: np.ndarray, theirs: Value, exact: Value | None) -> np.ndarray:
    if theirs.dtype not in TOLERANCES:
        return np.asarray(ours == theirs.array)
    relative, absolute = TOLERANCES[theirs.dtype]
    agree = np.asarray(np.isclose(ours, theirs.array, relative, absolute, equal_nan=True))
    if exact is None or exact.array.shape != ours.shape:
        return agree
    # Rounding a large element must not excuse an error in a small one, so one unit of rounding does not count.
    rounding = torch.finfo(getattr(torch, theirs.dtype, torch.float64)).eps * abs(exact.array)
    errors = np.asarray(abs(theirs.array - exact.array) - rounding)
    noise = errors.max(where=np.isfinite(errors), initial=0)
    return agree | np.isclose(ours, exact.array, relative, absolute + SLACK * noise)


def without_tie_order(results: Results, input: np.ndarray, dim: int, *, ordered: bool = True) -> Results:
    """Replaces indices into `input` by the elements that they pick, and by whether any is picked twice."""
    input = np.atleast_1d(input)
    settled = {}
    for path, value in results.items():
        if not path.startswith("result"):
            settled[path] = value
            continue
        array = value.array if value.array.ndim == input.ndim else np.expand_dims(value.array, dim)
        if path in ("result", "result indices"):
            if array.size and not 0 <= array.min() <= array.max() < input.shape[dim]:
                return results
            settled[f"{path} repeats"] = Value("bool", np.asarray((np.diff(np.sort(array, dim), axis=dim) == 0).any()))
            array = np.take_along_axis(input, array, dim)
        settled[path] = Value(value.dtype, array if ordered else np.sort(array, dim))
    return settled
