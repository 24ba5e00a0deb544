"""Ends our step with that of PyTorch's optimizers, and gives the common ones our fused updates, on their own state."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import wraps
from typing import Any
from weakref import WeakKeyDictionary

import torch

import lazy
from lazy._core.step import local
from lazy._interop.torch.device.patches import around
from lazy._interop.torch.device.tensor import DeviceTensor, from_the_host, inward, outward
from lazy.optim._fused import FusedOptimizer

_FUSED = "SGD", "Adam", "RMSprop", "Adagrad", "Adadelta", "Adamax", "NAdam", "RAdam"
_twins: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()


def _parameters(optimizer: Any) -> Iterator[Any]:
    return (parameter for group in optimizer.param_groups for parameter in group["params"])


class _Reporter(lazy.optim.Optimizer):
    """Takes the step of one of PyTorch's optimizers as ours take theirs."""

    def __init__(self, parameters: list[Any], take_step: Callable[..., Any]) -> None:
        self.param_groups, self.state, self._take_step = [{"params": parameters}], defaultdict(dict), take_step

    def step(self, *args: Any, **kwargs: Any) -> Any:
        return self._take_step(*args, **kwargs)


def _reporting(step: Any) -> Any:
    @wraps(step)
    def reported(self: Any, *args: Any, **kwargs: Any) -> Any:
        ours = [x._lazy for x in _parameters(self) if isinstance(x, DeviceTensor)]
        if not ours or local.step.in_optimizer_step:
            return step(self, *args, **kwargs)
        return _Reporter(ours, lambda *args, **kwargs: step(self, *args, **kwargs)).step(*args, **kwargs)

    vars(reported)["_reports"] = True
    return reported


def _hook(original: Any, optimizer: Any) -> None:
    original(optimizer)
    if not hasattr(type(optimizer).step, "_reports"):
        type(optimizer).step = _reporting(type(optimizer).step)


def _is_in_step(theirs: dict[str, Any], ours: dict[str, Any]) -> bool:
    return len(theirs) == len(ours) and all(getattr(x, "_lazy", x) is ours.get(name) for name, x in theirs.items())


def _option(value: Any) -> Any:
    return inward(from_the_host(value)) if isinstance(value, torch.Tensor | tuple) else value


def _update(optimizer: Any, kind: type[FusedOptimizer]) -> None:
    twin = _twins.get(optimizer)
    if twin is None:
        twin = _twins[optimizer] = kind.__new__(kind)
        twin.__setstate__({"defaults": optimizer.defaults, "state": defaultdict(dict), "param_groups": []})
    twin.param_groups = [
        {**{name: _option(value) for name, value in group.items()}, "params": [x._lazy for x in group["params"]]}
        for group in optimizer.param_groups
    ]
    stepped = [parameter for parameter in _parameters(optimizer) if parameter._lazy._grad is not None]
    for parameter in stepped:
        state = optimizer.state.get(parameter, {})
        if not _is_in_step(state, twin.state[parameter._lazy]):
            twin.state[parameter._lazy] = ours = {name: _option(x) for name, x in state.items() if x is not None}
            local.step.materialize_state(x._storage for x in ours.values() if lazy.is_tensor(x) and x.ndim)
    # A `GradScaler` leaves these to an optimizer that was made with `fused=True`.
    scale, found = getattr(optimizer, "grad_scale", None), getattr(optimizer, "found_inf", None)
    for parameter in stepped if scale is not None else ():
        parameter.grad.div_(scale.reshape(()))  # type: ignore[union-attr]
    twin._skip = None if found is None else found._lazy.reshape(()) != 0
    twin.step()
    for parameter in stepped:
        ours = twin.state[parameter._lazy]
        if ours and not _is_in_step(state := optimizer.state[parameter], ours):
            state.update(
                {name: outward(x) for name, x in ours.items() if getattr(state.get(name), "_lazy", None) is not x}
            )


def _fusing(step: Any, kind: type[FusedOptimizer]) -> Any:
    @wraps(step)
    def fused(self: Any, closure: Any = None) -> Any:
        if self.defaults.get("differentiable") or not all(isinstance(x, DeviceTensor) for x in _parameters(self)):
            return step(self, closure)
        loss = None if closure is None else torch.enable_grad()(closure)()
        with torch.no_grad():
            _update(self, kind)
        return loss

    return fused


def _family(kind: Any) -> Iterator[Any]:
    yield kind
    for child in kind.__subclasses__():
        yield from _family(child)


def install() -> None:
    """PyTorch wraps a class's `step` in its hooks when the first optimizer of that class is made."""
    hooked = [kind for kind in _family(torch.optim.Optimizer) if getattr(vars(kind).get("step"), "hooked", False)]
    for kind in dict.fromkeys(hooked):
        kind.step = kind.step.__wrapped__
    for name in _FUSED:
        theirs = getattr(torch.optim, name)
        plain = theirs.step
        for kind in _family(theirs):
            if vars(kind).get("step") is plain:
                kind.step = _fusing(plain, getattr(lazy.optim, name))
    for kind in dict.fromkeys(hooked):
        step = torch.optim.Optimizer.profile_hook_step(kind.step)
        vars(step)["hooked"] = True
        kind.step = _reporting(step)
    around(torch.optim.Optimizer, "_patch_step_function")(_hook)
