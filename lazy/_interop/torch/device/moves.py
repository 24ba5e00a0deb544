"""Tensors on their way to and from the device: copies, subclasses, and parameters that stay themselves."""

from __future__ import annotations

import copy
from functools import cache
from typing import Any

import torch

from lazy._interop.torch.device import crossings, hooks, names
from lazy._interop.torch.device.calls import method
from lazy._interop.torch.device.crossings import values_of
from lazy._interop.torch.device.patches import around
from lazy._interop.torch.device.tensor import (
    DeviceTensor,
    forward,
    from_the_host,
    holds_ours,
    refresh,
    shell,
    wrap,
)
from lazy._interop.torch.values import TO_THE_CPU
from lazy._tensor import Tensor

_DATA: Any = vars(torch._C.TensorBase)["data"]
_OWN_ATTRIBUTES = "_lazy", "_fresh", "_shown", "_origin", "_gradient", "_hook_tables"


class _Adoption:
    """`_lazy`, when it is first asked for. By then PyTorch's core has said whether the tensor requires grad."""

    def __get__(self, outer: Any, owner: type | None = None) -> Any:
        if outer is None:
            return self
        inner = vars(outer).pop("_fresh", None)
        if inner is None:
            raise NotImplementedError("this way of making a tensor is not supported on lazy's device")
        core: Any = torch._C.TensorBase
        with torch._C.DisableTorchFunction():
            requires_grad, step = core.requires_grad.__get__(outer), core.grad_fn.__get__(outer)
        if step is not None:
            edge = torch.autograd.graph.GradientEdge(step.next_functions[0][0], step.next_functions[0][1], step)
            inner = crossings.arrived(inner, edge, vars(outer).get("_origin", torch.device("cpu")))
        outer._lazy = inner.requires_grad_() if requires_grad else inner
        if requires_grad:
            # From here on its history is ours alone.
            with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
                core.detach_(outer)
        return inner


def _to(args: Any, kwargs: Any) -> Any:
    tensor, *rest = args
    if len(rest) == 1 and not kwargs and type(rest[0]) is torch.dtype:
        return forward(Tensor.to, args, kwargs)
    options = {name: value for name, value in kwargs.items() if name != "copy"}
    flags = [value for value in rest if type(value) is bool]
    rest, is_copied = [x for x in rest if type(x) is not bool], kwargs.get("copy", flags[1:] == [True])
    like = options.pop("other", None) if not rest or not torch.is_tensor(rest[0]) else rest.pop(0)
    rest = [like.device, like.dtype] if like is not None else [names.parsed(x) if type(x) is int else x for x in rest]
    if type(options.get("device")) is int:
        options["device"] = names.parsed(options["device"])
    device, dtype, _, layout = torch._C._nn._parse_to(*rest, **options)
    name = None if device is None else names.our_name(device)
    if not isinstance(tensor, DeviceTensor):
        tensor, is_copied = wrap(crossings.inward(tensor, name or "cpu")), False
    changes = {"dtype": dtype, "memory_format": layout}
    if device is None or name is not None:
        return forward(Tensor.to, [tensor, name], {**changes, "copy": is_copied})
    if device.type == "meta":
        return torch.empty(tensor.shape, dtype=dtype or tensor.dtype, device=device)
    return crossings.outward(forward(Tensor.to, [tensor], changes)._lazy).to(device)


def _copy(args: Any, kwargs: Any) -> Any:
    target, source = args[0], args[1] if args[1:] else kwargs.get("src", kwargs.get("other"))
    if not isinstance(target, DeviceTensor):
        return target.copy_(source.to(target.device))
    is_foreign = torch.is_tensor(source) and not isinstance(source, DeviceTensor)
    return forward(Tensor.copy_, [target, from_the_host(source.cpu()) if is_foreign else source], {})


def _type(args: Any, kwargs: Any) -> Any:
    tensor, kind = args[0], args[1] if args[1:] else kwargs.get("dtype")
    if kind is None:
        name: str = torch.empty(0, dtype=tensor.dtype, device="cpu").type()
        return name.replace("torch.", f"torch.{tensor.device.type}.")
    if isinstance(kind, torch.dtype):
        return tensor.to(kind)
    device_type, name = names.tensor_type_parts(kind)
    return tensor.to(device_type, getattr(torch, name).dtype)


def user_attributes(tensor: Any) -> dict[str, Any]:
    return {name: value for name, value in vars(tensor).items() if name not in _OWN_ATTRIBUTES}


def with_attributes(inner: Tensor, attributes: dict[str, Any]) -> Any:
    outer = wrap(inner)
    vars(outer).update(attributes)
    return outer


@cache
def _with_methods_of(kind: type) -> type:
    """Its instances have the subclass's attributes and methods, but the results of operators do not."""
    if kind in (torch.Tensor, torch.nn.Parameter) or issubclass(kind, DeviceTensor):
        return kind if issubclass(kind, DeviceTensor) else DeviceTensor
    is_uninitialized = issubclass(kind, torch.nn.UninitializedParameter | torch.nn.UninitializedBuffer)
    owner = next(base for base in kind.__mro__ if "__torch_function__" in vars(base))
    if owner not in (torch.Tensor, torch.nn.Parameter) and not is_uninitialized:
        raise NotImplementedError(f"{kind.__name__} has its own __torch_function__, and cannot be on lazy's device")
    members = {"_kind": kind, "cls_to_become": DeviceTensor} if is_uninitialized else {"_kind": kind}
    return type(kind.__name__, (DeviceTensor, kind), members)


def _as_subclass(tensor: Any, kind: type) -> Any:
    twin = tensor[...] if tensor.requires_grad else tensor.detach()
    twin.__class__ = _with_methods_of(kind)
    return twin


def _make_subclass(original: Any, kind: type, data: Any, require_grad: bool = False, **options: Any) -> Any:
    if not isinstance(data, DeviceTensor):
        return original(kind, data, require_grad, **options)
    twin = _as_subclass(data.detach(), kind).requires_grad_(require_grad)
    twin._is_param = issubclass(kind, torch.nn.Parameter)
    return twin


def _exchange(tensor: Any, value: Any) -> None:
    """`tensor.data = value`, where only one of the two is ours. The object stays, so ties and optimizers hold."""
    gradient, requires_grad, is_parameter = tensor.grad, tensor.requires_grad, isinstance(tensor, torch.nn.Parameter)
    if tensor.grad_fn is not None:
        raise NotImplementedError("only a leaf's data can be set to a tensor on another kind of device")
    if requires_grad and not (value.is_floating_point() or value.is_complex()):
        raise RuntimeError("data set to a tensor that requires gradients must be floating point or complex dtype")
    tables = hooks.tables_of(tensor)
    if isinstance(value, DeviceTensor):
        kind: Any = _with_methods_of(tensor.__class__)
        torch._C._swap_tensor_impl(tensor, old := shell(value._lazy._meta))
        old.__class__ = torch.Tensor
        tensor._lazy, tensor.__class__ = value._lazy.detach(), kind
        tensor._is_param = is_parameter
    else:
        kind, old = getattr(tensor, "_kind", torch.nn.Parameter if is_parameter else torch.Tensor), tensor._lazy
        torch._C._swap_tensor_impl(tensor, value.detach())
        for name in (*_OWN_ATTRIBUTES, "_is_param"):
            vars(tensor).pop(name, None)
        tensor.__class__ = kind
    if requires_grad:
        hooks.forward_gradients(old, tensor)
    hooks.attach(tensor, tables)
    tensor.requires_grad_(requires_grad)
    if gradient is not None:
        # `Module.to` holds the gradient, and goes on to set its data.
        gradient.data = gradient.to(value.device, value.dtype)
        tensor.grad = gradient


def _set_data(tensor: Any, value: Any) -> None:
    is_ours = isinstance(tensor, DeviceTensor)
    if is_ours != isinstance(value, DeviceTensor) and torch.is_tensor(value):
        _exchange(tensor, value)
    elif is_ours:
        forward(lambda inner, new: setattr(inner, "data", new), [tensor, value], {})
        refresh(tensor)
    else:
        _DATA.__set__(tensor, value)


def _can_set_data(original: Any, *tensors: Any) -> Any:
    return not any(x.is_meta for x in tensors) if holds_ours(tensors) else original(*tensors)


def _as_array(original: Any, obj: Any, requires_grad: bool | None = None, **options: Any) -> Any:
    """PyTorch's own sets the flag where we would not see it."""
    if not isinstance(obj, DeviceTensor):
        return original(obj, **options, **{} if requires_grad is None else {"requires_grad": requires_grad})
    result = obj.to(device=options.get("device"), dtype=options.get("dtype"), copy=bool(options.get("copy")))
    return result if requires_grad is None else result.requires_grad_() if requires_grad else result.detach()


def _set_is_parameter(tensor: Any, is_parameter: bool) -> None:
    vars(tensor)["_is_param"] = is_parameter
    if is_parameter:
        tensor._lazy._storage.declare(persistent=True, weight=True)


def _deep_copy(tensor: Any, memo: dict[Any, Any]) -> Any:
    if memo.get(TO_THE_CPU):
        twin = values_of(tensor._lazy).requires_grad_(tensor.requires_grad)
        twin = torch.nn.Parameter(twin, tensor.requires_grad) if tensor._is_param else twin
    else:
        twin = wrap(copy.deepcopy(tensor._lazy, memo))
        twin.__class__ = type(tensor)
        twin.grad = None if tensor._is_param else twin.grad
    memo[id(tensor)] = twin
    vars(twin).update(copy.deepcopy(user_attributes(tensor), memo))
    return twin


def _shallow_copy(tensor: Any) -> Any:
    twin = tensor.detach().requires_grad_(tensor.requires_grad)
    vars(twin).update(user_attributes(tensor))
    return twin


def _no_array(args: Any, kwargs: Any) -> Any:
    raise TypeError(
        f"can't convert {args[0].device} device type tensor to numpy. Use Tensor.cpu() to copy the tensor to host "
        "memory first."
    )


def _numpy(args: Any, kwargs: Any) -> Any:
    return args[0].detach().cpu().numpy() if kwargs.get("force") else _no_array(args, kwargs)


def to_cuda(tensor: Any, device: Any = None, non_blocking: bool = False, **options: Any) -> Any:
    return tensor.to("cuda" if device is None else device, **options)


def _pin(original: Any, tensor: Any, *args: Any, **kwargs: Any) -> Any:
    """Only a real GPU has a use for pinned memory."""
    has_use = "cuda" not in names.types and torch.accelerator.is_available()
    return original(tensor, *args, **kwargs) if has_use else tensor


def _new(args: Any, kwargs: Any) -> Any:
    tensor, *rest = args
    if all(type(size) is int for size in rest) or type(rest[0]) is torch.Size:
        return tensor.new_empty(*rest or [0], **kwargs)
    return tensor.new_tensor(rest[0], **kwargs)


def _new_tensor(args: Any, kwargs: Any) -> Any:
    options = {"dtype": args[0].dtype, "device": args[0].device} | {k: v for k, v in kwargs.items() if v is not None}
    if not torch.is_tensor(args[1]):
        return torch.tensor(args[1], **options)
    requires_grad = options.pop("requires_grad", False)
    return args[1].detach().to(**options, copy=True).requires_grad_(requires_grad)


def install() -> None:
    for name, handler in {"to": _to, "copy_": _copy, "type": _type, "numpy": _numpy, "__array__": _no_array}.items():
        method(name, handler)
    method("new", _new)
    method("new_tensor", _new_tensor)
    method("cpu", lambda args, kwargs: args[0].to("cpu", **kwargs))
    method("cuda", lambda args, kwargs: to_cuda(*args, **kwargs))
    method("type_as", lambda args, kwargs: args[0].to(*args[1:], *kwargs.values()))
    method("is_pinned", lambda args, kwargs: False)
    method("is_shared", lambda args, kwargs: True)
    method("share_memory_", lambda args, kwargs: args[0])
    method("record_stream", lambda args, kwargs: None)
    around(torch, "_has_compatible_shallow_copy_type")(_can_set_data)
    around(torch, "asarray")(_as_array)
    members = {
        "_lazy": _Adoption(),
        "_is_param": property(lambda tensor: vars(tensor).get("_is_param", False), _set_is_parameter),
        "data": property(lambda tensor: wrap(tensor._lazy.data), _set_data),
        "__deepcopy__": _deep_copy,
        "__copy__": _shallow_copy,
    }
    for name, member in members.items():
        setattr(DeviceTensor, name, member)
    # PyTorch's core asks only the tensor whose data is set, and not the new value.
    torch.Tensor.data = property(_DATA.__get__, _set_data, doc=_DATA.__doc__)  # type: ignore[assignment]
    method("as_subclass", lambda args, kwargs: _as_subclass(*args, *kwargs.values()))
    around(torch.Tensor, "_make_subclass")(_make_subclass)
    around(torch.Tensor, "pin_memory")(_pin)
