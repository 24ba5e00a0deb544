"""Decides, for each call, between a replay and a new recording."""

from __future__ import annotations

import threading
import warnings
from collections.abc import Callable
from functools import partial, wraps
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar, overload
from weakref import WeakSet

from lazy._core import pytree, sharding
from lazy._core.device import name_of
from lazy._core.modes import modes
from lazy._core.promotion import get_default_dtype
from lazy._core.sites import user_line
from lazy._core.step import local
from lazy._core.tape import edge_of
from lazy._ops.define import precision
from lazy._tracing.compile.guards import Guards
from lazy._tracing.compile.replay import Replay
from lazy._tracing.compile.trace import Trace, trace_of
from lazy._tracing.compile.tracer import CompileTracer
from lazy.nn.modules.module import Module
from lowering.ir.lru import LRU
from lowering.runtime import config, history

if TYPE_CHECKING:
    from lazy._tensor import Tensor

F = TypeVar("F", bound=Callable[..., Any])

_MOST_SIGNATURES = 512
_MOST_VARIANTS = 8
#: After how many calls in a row without a replay there is a warning.
_PATIENCE = 16
_functions: WeakSet[Compiled] = WeakSet()


class _Entry(NamedTuple):
    guards: Guards
    replay: Replay


def _described(tensor: Tensor) -> Any:
    if tensor._view is None and tensor._edge is None:
        return tensor._meta
    chain = [] if tensor._view is None else tensor._view.chain()
    # A view at a computed index is a key by itself: its position cannot be replaced.
    steps = [view.op if view.index is None else view for view in chain]
    return tensor._meta, tensor.requires_grad, tensor.is_leaf, tensor._base is None, *steps


def _signature(spec: pytree.TreeSpec, tensors: list[Tensor]) -> tuple[Any, ...]:
    storages = [tensor._storage for tensor in tensors]
    aliases = None
    if len(set(storages)) < len(storages):
        identities = list(map(id, tensors))
        aliases = *map(storages.index, storages), *map(identities.index, identities)
    # A profile needs a recording whose ops have names.
    settings = (
        modes.origins is None,
        modes.grad,
        *modes.autocast.items(),
        get_default_dtype(),
        sharding.generation,
        *vars(precision.switches).values(),
    )
    return spec, *map(_described, tensors), aliases, name_of(None), *settings


class Compiled:
    """A function with its recordings."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.__wrapped__ = function
        self._entries: LRU[list[_Entry]] = LRU(_MOST_SIGNATURES)
        #: The last recording that was not trusted, because it may have depended on what the guards cannot see.
        self._doubted: tuple[tuple[Any, ...], Trace] | None = None
        self._misses = 0
        self._lock = threading.RLock()
        _functions.add(self)

    def forget(self) -> None:
        with self._lock:
            self._entries.clear()
            self._doubted = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Compiled, (self.__wrapped__,)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if modes.tracer is not None or modes.generator is not None or modes.draw is not None:
            return self.__wrapped__(*args, **kwargs)
        tensors: list[Tensor] = []
        signature = _signature(pytree.flatten((args, kwargs) if kwargs else args, tensors), tensors)
        with self._lock:
            try:
                entries = self._entries.get(signature) or []
            except TypeError as error:
                self._missed(f"an argument cannot be compared with an earlier one ({error})")
                return self.__wrapped__(*args, **kwargs)
            difference: str | None = "an argument's shape, dtype or Python value"
            for guards, replay in entries:
                difference = guards.changed() or replay.fits(tensors)
                if difference is None:
                    self._misses = 0
                    return replay(tensors, self)
            return self._record(signature, args, kwargs, tensors, f"{difference} keeps changing")

    def _missed(self, reason: str) -> None:
        self._misses += 1
        if self._misses == _PATIENCE:
            self._misses = -(2**63)
            warnings.warn(
                f"the compiled function called at {user_line()} is not being replayed: {reason}", stacklevel=2
            )

    def _record(self, signature: tuple[Any, ...], args: Any, kwargs: Any, tensors: list[Tensor], reason: str) -> Any:
        step = local.step
        was_between_calls = step.is_between_calls
        with step.calling(self):
            recording, edges = CompileTracer(tensors), [edge_of(x) for x in tensors]
            guards = recording.guards
            guards.watch(self.__wrapped__, "the function")
            guards.watch(pytree.others(signature[0]), "an argument")
            try:
                with recording:
                    result = self.__wrapped__(*args, **kwargs)
            except BaseException:
                # Ctrl-C can land in the exit of the `with`.
                modes.tracer = None
                recording.run_effects()
                raise
        after: list[Tensor] = []
        is_rebound = pytree.flatten((args, kwargs) if kwargs else args, after) != signature[0]
        if is_rebound or any(old is not new for old, new in zip(tensors, after)):
            recording.fall_back("it changes a list or a dictionary that it is given")
        elif _signature(signature[0], tensors) != signature:
            recording.fall_back("it changes a mode, or the shape or requires_grad of an argument")
        if fallback_reason := guards.fallback_reason(bool(recording.constants)):
            recording.fall_back(fallback_reason)
        trace = None if recording.fallback_reason else trace_of(recording, edges, result)
        if trace is None or recording.fallback_reason:
            self._missed(recording.fallback_reason or reason)
            recording.run_effects()
            if recording.ends_step:
                del recording
                local.step.flush()
            return result

        is_ragged = self._entries.get(signature) is None and self._is_ragged(signature[0], tensors)
        replay = Replay(trace, is_launched=trace.ends_step or not is_ragged)
        if not is_ragged:
            self._missed(reason)
        self._remember(signature, _Entry(guards, replay), bool(recording.constants))
        recording.undo()
        del recording, result
        step.call_undone(self, was_between_calls)
        return replay(tensors, self)

    def _is_ragged(self, spec: pytree.TreeSpec, tensors: list[Tensor]) -> bool:
        """Whether the arguments keep coming in new shapes, each of which is recorded though few are compiled."""
        outline, shapes = (spec, *[(x._meta.dtype, x.ndim) for x in tensors]), tuple([x._meta.shape for x in tensors])
        return history.is_ragged(self, outline, shapes) and config.is_padding_enabled

    def _remember(self, signature: tuple[Any, ...], entry: _Entry, has_host_data: bool) -> None:
        """A function that changes Python state, or takes data from the host, has to record the same graph twice."""
        guards, trace = entry.guards, entry.replay.trace
        if has_host_data or guards.changed():
            doubted, self._doubted = self._doubted, (signature, trace)
            if doubted is None or doubted[0] != signature or not trace.does_the_same_as(doubted[1]):
                return
            guards.forget_changes()
        self._doubted = None
        guards.settle()
        self._entries.put(signature, [entry, *(self._entries.get(signature) or [])][:_MOST_VARIANTS])


def reset() -> None:
    """Makes each compiled function record again, and so see whatever its recordings had frozen."""
    for function in list(_functions):
        function.forget()


def _call(module: Module, /, *args: Any, **kwargs: Any) -> Any:
    return module(*args, **kwargs)


class OptimizedModule(Module):
    """A module whose calls are compiled. Its other attributes are those of `_orig_mod`, as in PyTorch."""

    def __init__(self, module: Module) -> None:
        super().__init__()
        del vars(self)["training"]
        self._modules["_orig_mod"] = module
        vars(self)["_compiled"] = Compiled(_call)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._compiled(self._modules["_orig_mod"], *args, **kwargs)

    forward = __call__

    def __getattr__(self, name: str) -> Any:
        module = vars(self).get("_modules", {}).get("_orig_mod")
        if module is None or name.startswith("__"):
            raise AttributeError(name)
        return module if name == "_orig_mod" else getattr(module, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._orig_mod, name, value)

    def _hook_owner(self) -> Module:
        module: Module = self._orig_mod
        return module


@overload
def compile(model: F, **hints: Any) -> F: ...
@overload
def compile(model: None = None, **hints: Any) -> Callable[[F], F]: ...
def compile(model: Any = None, **hints: Any) -> Any:
    """A function or a module that is recorded once and then replayed, with no Python run for each op.

    `backend`, `mode`, `options`, `dynamic` and `fullgraph` tune PyTorch's compiler and change nothing here.
    """
    unknown = hints.keys() - {"backend", "mode", "options", "dynamic", "fullgraph", "disable", "name"}
    if unknown:
        raise TypeError(f"compile() got an unexpected keyword argument {min(unknown)!r}")
    if callable(hints.get("backend")):
        raise NotImplementedError("compile: a backend of your own is not supported")
    if model is None:
        return partial(compile, **hints)
    if not callable(model):
        raise TypeError(f"compile: expected a function or a Module, got {type(model).__name__}")
    if hints.get("disable") or isinstance(model, OptimizedModule):
        return model
    if isinstance(model, Module):
        return OptimizedModule(model)
    compiled = Compiled(model)

    @wraps(model)
    def call(*args: Any, **kwargs: Any) -> Any:
        return compiled(*args, **kwargs)

    return call
