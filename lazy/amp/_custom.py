"""Decorators that carry autocast from the `forward` of an `autograd.Function` to its `backward`."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, wraps
from typing import TYPE_CHECKING, Any

from lazy._core.pytree import map_tensors
from lazy._ops.define.autocast import lower_precision
from lazy.amp.autocast_mode import autocast, get_autocast_dtype, is_autocast_enabled
from lowering.ir.dtypes import DType

if TYPE_CHECKING:
    from lazy._tensor import Tensor


def custom_fwd(fwd: Callable[..., Any] | None = None, *, device_type: str, cast_inputs: DType | None = None) -> Any:
    """Notes the state of autocast for `custom_bwd`. With `cast_inputs`, casts the inputs and turns autocast off."""
    if fwd is None:
        return partial(custom_fwd, device_type=device_type, cast_inputs=cast_inputs)

    def cast(x: Tensor) -> Tensor:
        return x.to(cast_inputs) if x.device.type == device_type and lower_precision(x) else x

    @wraps(fwd)
    def forward(ctx: Any, *args: Any, **kwargs: Any) -> Any:
        enabled = is_autocast_enabled(device_type) and cast_inputs is None
        ctx._autocast = autocast(device_type, get_autocast_dtype(device_type), enabled)
        if cast_inputs is not None:
            args, kwargs = map_tensors(cast, (args, kwargs))
        with ctx._autocast:
            return fwd(ctx, *args, **kwargs)

    return forward


def custom_bwd(bwd: Callable[..., Any] | None = None, *, device_type: str) -> Any:
    """Runs `backward` under the autocast of the `custom_fwd` that came before."""
    if bwd is None:
        return partial(custom_bwd, device_type=device_type)

    @wraps(bwd)
    def backward(ctx: Any, *cotangents: Any) -> Any:
        with ctx._autocast:
            return bwd(ctx, *cotangents)

    return backward
