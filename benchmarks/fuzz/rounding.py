"""Runs PyTorch with its rounding disturbed, which shows how far each result of a program depends on rounding."""

from __future__ import annotations

import math
import re
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

#: Operators that round nothing when their result is a short binary fraction.
_EXACT = re.compile(
    r"(add|sub|rsub|mul|neg|abs|sum|cumsum|mm|bmm|mv|dot|addmm|addcmul|max|min|amax|amin|maximum|minimum|relu|sign|sgn"
    r"|clamp\w*|floor|ceil|round|trunc|where|masked\w*|index\w*|gather|scatter(_add)?|cat|stack|flip|roll|repeat|sort"
    r"|tri[lu]|clone|copy|_to_copy|fill|zero|(new_)?(zeros|ones|full)(_like)?|arange|eye|scalar_tensor|nan_to_num"
    r"|constant_pad_nd|(select|slice|diagonal|threshold|unfold)_(backward|scatter)|_index_put_impl)_?"
)
_NORMS = re.compile("native_(batch|group|layer)_norm")
_PRODUCTS = re.compile("mm|bmm|mv|dot|addmm")


def _is_long(x: torch.Tensor) -> torch.Tensor:
    return x * 16 % 1 != 0


def _size_of_terms(name: str, operands: Any, result: Any) -> float:
    """How large the rounded terms are that may have cancelled inside an operator."""
    if _NORMS.fullmatch(name):
        # These scale before they subtract the mean. Their third result is the scale, which equal values make large.
        return max([1, *result[2].flatten().tolist()])
    if _PRODUCTS.fullmatch(name) and result.is_floating_point():
        # A fused multiply-add rounds one of two equal products and not the other.
        factors = [x.detach().double().nan_to_num(0, 0, 0) for x in operands[-2:]]
        if all(x.numel() for x in factors) and any(_is_long(x).any() for x in factors):
            return math.prod(x.abs().max().item() for x in factors)
    takes_a_root = name in ("abs", "sgn", "sgn_") and operands[0].is_complex()
    return 0 if _EXACT.fullmatch(name) and not takes_a_root else 1


class Disturbed(TorchDispatchMode):
    """Moves each inexact element of each operator's result by a few units of rounding, and gives zeros either sign."""

    def __init__(self, seed: int) -> None:
        super().__init__()
        self.generator = torch.Generator().manual_seed(seed)
        #: Whether results move onto a short fraction that is as near, as other kernels' may and noise hardly would.
        self.lands = seed % 4 == 3

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        name = func.overloadpacket.__name__
        if not (func.is_view or torch.Tag.inplace_view in func.tags or "empty" in name or name == "_unsafe_view"):
            terms = _size_of_terms(name, args, result)
            for x in tree_leaves(result):
                if (
                    isinstance(x, torch.Tensor)
                    and x.numel()
                    and not (x.is_conj() or x._is_zerotensor() or 0 in x.stride())
                ):
                    self._disturb(torch.view_as_real(x.data) if x.is_complex() else x.data, terms)
        return result

    def _disturb(self, x: torch.Tensor, terms: float) -> None:
        if not x.is_floating_point():
            return
        unit, wide = torch.finfo(x.dtype).eps, x.double()
        noise = torch.rand(x.shape, generator=self.generator, dtype=torch.float64) * 4 - 2
        scale = wide.abs() + terms if terms else wide.abs() * (_is_long(wide) | (wide.abs() > 0.25 / unit))
        moved = torch.where(wide.isfinite(), wide + noise * unit * scale, wide)
        if self.lands:
            short = (wide * 16).round() / 16
            moved = torch.where((wide - short).abs() <= 2 * unit * scale, short, moved)
        x.copy_(torch.where(moved == 0, noise * 0, moved))
