"""`torch.utils.checkpoint` for the device's tensors, by ours."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch.utils._pytree import tree_flatten, tree_unflatten

import lazy
from lazy._core.modes import modes
from lazy._interop.torch.device.moves import user_attributes, with_attributes
from lazy._interop.torch.device.patches import around
from lazy._interop.torch.device.tensor import DeviceTensor, holds_ours
from lazy._tensor import Tensor

_OPTIONS = "use_reentrant", "preserve_rng_state", "context_fn", "determinism_check", "debug", "early_stop"


def _checkpoint(original: Any, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    if not holds_ours((args, kwargs)):
        return original(function, *args, **kwargs)
    options = {name: value for name in _OPTIONS if (value := kwargs.pop(name, None)) is not None}
    leaves, spec = tree_flatten((args, kwargs), is_leaf=lambda x: type(x) not in (tuple, list, dict))
    tensors = list({id(x): x for x in leaves if isinstance(x, DeviceTensor)}.values())
    if any(torch.is_tensor(x) and x.requires_grad and not isinstance(x, DeviceTensor) for x in args):
        options["use_reentrant"] = False
    draws, is_first = torch.get_rng_state(), True

    def call(inners: list[Tensor], *checked: Tensor) -> Any:
        nonlocal is_first
        with torch.set_grad_enabled(modes.grad):
            if is_first:
                is_first = False
                return function(*args, **kwargs)
            twins = {id(x): with_attributes(inner, user_attributes(x)) for x, inner in zip(tensors, inners)}
            again = tree_unflatten([twins.get(id(x), x) for x in leaves], spec)
            later = torch.get_rng_state()
            keeps_draws = options.get("preserve_rng_state", True)
            torch.set_rng_state(draws if keeps_draws else later)
            try:
                return function(*again[0], **again[1])
            finally:
                if keeps_draws:
                    torch.set_rng_state(later)

    checked = [x._lazy for x in args if isinstance(x, DeviceTensor)]
    with lazy.set_grad_enabled(torch.is_grad_enabled()):
        ours = {name: x for name, x in options.items() if x is not torch.utils.checkpoint.noop_context_fn}
        return lazy.utils.checkpoint.checkpoint(call, [x._lazy for x in tensors], *checked, **ours)


def install() -> None:
    around(torch.utils.checkpoint, "checkpoint", everywhere=True)(_checkpoint)
