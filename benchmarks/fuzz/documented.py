"""The differences that docs/differences.md lists, as a program can meet them."""

from __future__ import annotations

import re

import numpy as np

from benchmarks.fuzz.machine import TRIVIAL, Seen

#: PyTorch's errors that lazy does not raise, or raises only at the next read.
_ALLOWED_HERE = re.compile(
    "not implemented for|Unsupported input type|does not support (complex|automatic differentiation for outputs)"
    "|ZeroDivisionError|index out of range in self|function that returns multiple views"
    "|modified by an inplace operation|backward through the graph a second time|ZeroTensors are immutable"
    "|(Scatter[A-Za-z]*Backward0|CopySlices) returned an invalid gradient"
)
_REFUSED_HERE = re.compile(
    f"{re.escape(TRIVIAL)}|only the batch may be empty|rms_norm: expected a floating-point tensor, got torch.complex"
    "|(Matmul|Linear|Einsum|Attention|GroupNorm|AddScaled|Addcmul|Lerp|Remainder|Fmod)Backward0"
    "|CompiledBackward freed|out has shape"
)
#: An input that lacks a dimension, or has no element, trips over one of these besides the check that is meant for it.
_NO_SUCH_PLACE = re.compile(
    "(Dimension|tuple index) out of range|has no dimensions|size 0|non-zero size|more than 1 value"
)
#: For a pattern in a line, the part of its result's layout that may differ.
_FREE_IN_A_LAYOUT = {"create_graph": "requires_grad .*", "pool1d|conv1d|einsum": r"strides \[.*\]"}
#: How the programs write an index whose value is not known at the call.
_COMPUTED_INDEX = ") + 0]"


def is_allowed_here(message: str) -> bool:
    return _ALLOWED_HERE.search(message) is not None


def _overflows_in_pytorch(ours: object, theirs: object) -> bool:
    """Whether two complex arrays part only where PyTorch has NaN for a result that has come to 0."""
    if not (isinstance(ours, np.ndarray) and isinstance(theirs, np.ndarray) and theirs.dtype.kind == "c"):
        return False
    lost = np.isnan(theirs) & (ours == 0) if ours.shape == theirs.shape else np.False_
    return bool(lost.any() and np.allclose(ours[~lost], theirs[~lost], equal_nan=True))


def is_documented(ours: Seen, theirs: Seen) -> bool:
    """Whether the manual explains why two observations differ."""
    if ours.aspect == "layout":
        free = next((part for call, part in _FREE_IN_A_LAYOUT.items() if re.search(call, ours.subject)), None)
        return free is not None and re.sub(free, "", ours.value) == re.sub(free, "", theirs.value)
    if ours.aspect != "error":
        return _overflows_in_pytorch(ours.value, theirs.value)
    if theirs.value is None:
        return _REFUSED_HERE.search(ours.remark) is not None
    if ours.value == "OutOfRangeError":
        return theirs.value in ("IndexError", "RuntimeError")
    if ours.value is None and _COMPUTED_INDEX in ours.subject and "out of bounds" in theirs.remark:
        return True
    return is_allowed_here(theirs.remark) or bool(ours.value and _NO_SUCH_PLACE.search(ours.remark + theirs.remark))
