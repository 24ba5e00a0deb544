"""A tensor as text."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from lazy._core.transfers import read

if TYPE_CHECKING:
    from lazy._tensor import Tensor


def as_text(tensor: Tensor) -> str:
    return f"tensor({np.array2string(read(tensor), separator=', ', prefix='tensor(')}, dtype={tensor.dtype})"
