"""Puts PyTorch's gradients, hooks, custom functions and checkpoints on our tape."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from types import SimpleNamespace
from typing import Any
from weakref import ref

import torch
from torch.autograd.function import _SingleLevelFunction
from torch.utils._pytree import tree_map

import lazy
from lazy._core import pytree
from lazy._core.modes import modes
from lazy._interop.torch.device.calls import SPECIAL, method
from lazy._interop.torch.device.patches import around
from lazy._interop.torch.device.tensor import DeviceTensor, calling_back, forward, holds_ours, outward, wrap
from lazy._interop.torch.marks import by_position
from lazy._tensor import Tensor
from lazy.nn.modules._backward_hooks import HookedCall


def _gradient(tensor: Any) -> Any:
    """The same object for as long as someone holds it."""
    inner = tensor._lazy.grad
    if inner is None:
        return None
    outer = (reference := vars(tensor).get("_gradient")) and reference()
    if type(outer) is not DeviceTensor or outer._lazy is not inner:
        outer = wrap(inner)
        tensor._gradient = ref(outer)
    return outer


def _set_gradient(tensor: Any, value: Any = None) -> None:
    if value is not None and not isinstance(value, DeviceTensor):
        raise RuntimeError(f"attempting to assign a gradient on {value.device} to a tensor on {tensor.device}")
    tensor._lazy.grad = None if value is None else value._lazy
    tensor._gradient = None if value is None else ref(value)


def _after_accumulation(args: Any, kwargs: Any) -> Any:
    tensor, hook = ref(args[0]), args[1] if args[1:] else kwargs["hook"]

    def call(inner: Tensor) -> None:
        with torch.set_grad_enabled(modes.grad):
            hook(wrap(inner) if (outer := tensor()) is None else outer)

    return args[0]._lazy.register_post_accumulate_grad_hook(call)


def _ours(value: Any) -> Any:
    """Of a function's arguments and results, autograd sees only the tensors that are not inside anything."""
    return value._lazy if isinstance(value, DeviceTensor) else value


class _Context:
    """What a `Function` gets as `ctx`."""

    def __init__(self, inner: lazy.autograd.function.FunctionCtx) -> None:
        # The inner one holds this.
        self._inner, self._foreign = ref(inner), dict[int, Any]()
        self.needs_input_grad = inner.needs_input_grad

    def _call(self, name: str, *args: Any) -> None:
        getattr(self._inner(), name)(*map(_ours, args))

    def save_for_backward(self, *tensors: Any) -> None:
        self._foreign = {place: x for place, x in enumerate(tensors) if not isinstance(x, DeviceTensor)}
        self._call("save_for_backward", *(None if place in self._foreign else x for place, x in enumerate(tensors)))

    @property
    def saved_tensors(self) -> tuple[Any, ...]:
        saved = getattr(self._inner(), "saved_tensors")  # noqa: B009
        return tuple(self._foreign[place] if x is None else wrap(x) for place, x in enumerate(saved))

    saved_variables = saved_tensors

    def mark_dirty(self, *tensors: Any) -> None:
        self._call("mark_dirty", *tensors)

    def mark_non_differentiable(self, *tensors: Any) -> None:
        self._call("mark_non_differentiable", *tensors)

    def set_materialize_grads(self, value: bool) -> None:
        self._call("set_materialize_grads", value)

    def save_for_forward(self, *tensors: Any) -> None:
        """Only forward-mode differentiation would use them."""


@cache
def _twin(kind: Any) -> Any:
    """One of our functions that runs one of PyTorch's. Its first argument is the call as it was made."""

    def run_forward(ctx: Any, call: list[Any], *inputs: Any) -> Any:
        ctx.outer = _Context(ctx)
        ctx.outer.needs_input_grad = ctx.needs_input_grad[1:]
        with torch.no_grad():
            if kind.setup_context is _SingleLevelFunction.setup_context:
                result = kind.forward(ctx.outer, *call)
            else:
                result = kind.forward(*call)
                kind.setup_context(ctx.outer, tuple(call), result)
        call.append(result)
        return tuple(map(_ours, result)) if isinstance(result, tuple) else _ours(result)

    def run_backward(ctx: Any, *cotangents: Any) -> Any:
        with torch.set_grad_enabled(modes.grad):
            found = (kind.backward if kind.vjp is _SingleLevelFunction.vjp else kind.vjp)(
                ctx.outer, *outward(cotangents)
            )
        return None, *map(_ours, found if isinstance(found, tuple) else (found,))

    members = {"forward": staticmethod(run_forward), "backward": staticmethod(run_backward)}
    return type(kind.__name__, (lazy.autograd.Function,), members)


def _apply(kind: Any, *args: Any, **kwargs: Any) -> Any:
    if not any(isinstance(x, DeviceTensor) for x in (*args, *kwargs.values())):
        return super(_SingleLevelFunction, kind).apply(*args, **kwargs)
    args = by_position(kind, args, kwargs)
    if any(torch.is_tensor(x) and x.requires_grad and not isinstance(x, DeviceTensor) for x in args):
        raise NotImplementedError(f"{kind.__name__}: its inputs that require grad have to be on one kind of device")
    call, inputs = list(args), list(map(_ours, args))
    with lazy.set_grad_enabled(torch.is_grad_enabled()):
        result = _twin(kind).apply(call, *inputs)
    given = {id(inner): outer for inner, outer in zip(inputs, args)}
    results = [given.get(id(x)) if id(x) in given else outward(x) if isinstance(x, Tensor) else x for x in (
        result if isinstance(result, tuple) else [result]
    )]  # fmt: skip
    if not isinstance(result, tuple):
        return results[0]
    return getattr(call[-1], "_make", tuple)(results)


def _checkpoint(original: Any, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    if not holds_ours((args, kwargs)):
        return original(function, *args, **kwargs)

    def call(*inputs: Any, **keywords: Any) -> Any:
        inputs, keywords = pytree.map_tensors(wrap, (inputs, keywords))
        with torch.set_grad_enabled(modes.grad):
            return function(*inputs, **keywords)

    args, kwargs = tree_map(_ours, (args, kwargs), is_leaf=lambda x: type(x) not in (tuple, list, dict))
    options = {name: value for name, value in kwargs.items() if value is not None or name not in _CHECKPOINT_OPTIONS}
    if options.get("context_fn") is torch.utils.checkpoint.noop_context_fn:
        del options["context_fn"]
    with lazy.set_grad_enabled(torch.is_grad_enabled()):
        return lazy.utils.checkpoint.checkpoint(call, *args, **options)


_CHECKPOINT_OPTIONS = "use_reentrant", "preserve_rng_state", "context_fn"


def _hooked_call(hook: Any) -> HookedCall:
    if not hasattr(hook, "_call"):
        module = hook.module
        tables = (
            {key: calling_back(lambda _, *rest, each=each: each(module, *rest)) for key, each in enumerate(hooks)}
            for hooks in (hook.user_pre_hooks, hook.user_hooks)
        )
        hook._call = HookedCall(SimpleNamespace(**dict(zip(("_backward_pre_hooks", "_backward_hooks"), tables))))
    return hook._call  # type: ignore[no-any-return]


def _passed(through: Callable[[Any], Any], values: Any) -> Any:
    items = values if isinstance(values, tuple) else (values,)
    inner = tuple(map(_ours, items))
    with lazy.enable_grad():
        passed = [old if new is same else wrap(new) for old, same, new in zip(items, inner, through(inner))]
    return getattr(values, "_make", tuple)(passed) if isinstance(values, tuple) else passed[0]


def _hook_inputs(original: Any, hook: Any, args: Any) -> Any:
    if not torch.is_grad_enabled() or not any(isinstance(x, DeviceTensor) for x in args):
        return original(hook, args)
    return _passed(_hooked_call(hook).enter, args)


def _hook_outputs(original: Any, hook: Any, result: Any) -> Any:
    if not torch.is_grad_enabled() or not holds_ours([result]):
        return original(hook, result)
    if not hasattr(hook, "_call"):
        _hooked_call(hook).enter((None,) * max(hook.n_inputs, 0))
    return _passed(_hooked_call(hook).leave, result)


def _backward(args: Any, kwargs: Any) -> Any:
    tensors = args[0] if isinstance(args[0], tuple | list) else [args[0]]
    if not all(isinstance(x, DeviceTensor) for x in tensors):
        raise NotImplementedError("backward: the outputs and the inputs have to be on one kind of device")
    return forward(lazy.autograd.backward, args, {**kwargs, "inputs": kwargs.get("inputs") or None})


def _grad(args: Any, kwargs: Any) -> Any:
    if not all(isinstance(x, DeviceTensor) for group in args[:2] for x in group):
        raise NotImplementedError("grad: the outputs and the inputs have to be on one kind of device")
    return forward(lazy.autograd.grad, args, kwargs)


def _set_requires_grad(tensor: Any, value: bool) -> None:
    tensor._lazy.requires_grad = value


def install() -> None:
    properties = {
        "grad": property(_gradient, _set_gradient, _set_gradient),
        "_grad": property(_gradient, _set_gradient, _set_gradient),
        "requires_grad": property(lambda tensor: tensor._lazy.requires_grad, _set_requires_grad),
        "grad_fn": property(lambda tensor: tensor._lazy.grad_fn),
    }
    for name, member in properties.items():
        setattr(DeviceTensor, name, member)
    method("register_hook", lambda args, kwargs: args[0]._lazy.register_hook(calling_back(*args[1:], *kwargs.values())))
    method("register_post_accumulate_grad_hook", _after_accumulation)
    SPECIAL.update({torch.autograd.backward: _backward, torch.autograd.grad: _grad})
    # `Function.apply` ends in a call of its base class's, also where a library has kept it under another name.
    _SingleLevelFunction.apply = classmethod(_apply)  # type: ignore[attr-defined]
    around(torch.utils.checkpoint, "checkpoint", everywhere=True)(_checkpoint)
    around(torch.utils.hooks.BackwardHook, "setup_input_hook")(_hook_inputs)
    around(torch.utils.hooks.BackwardHook, "setup_output_hook")(_hook_outputs)
