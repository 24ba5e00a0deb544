"""What all schedulers share. Attributes have PyTorch's names, since they are the keys of a saved state."""

from __future__ import annotations

import copy
import inspect
import warnings
from collections.abc import Callable, Iterable
from functools import partial, wraps
from typing import TYPE_CHECKING, Any

import lazy
from lazy._core.modes import modes
from lazy._core.sites import user_line
from lazy._core.tensor import is_tensor
from lazy._tracing.compile import purity

if TYPE_CHECKING:
    from lazy.optim import Optimizer

#: A float, or a tensor of one element.
Rate = Any


def snapshot(rate: Rate) -> Rate:
    return rate.clone() if is_tensor(rate) else rate


def function_state(function: Callable[..., Any] | None) -> dict[str, Any] | None:
    """What is saved of a user's callable: the attributes of an object, and nothing of a function."""
    return None if function is None or inspect.isroutine(function) else copy.copy(vars(function))


def restore_function(function: Callable[..., Any] | None, state: dict[str, Any] | None) -> None:
    if state is not None and function is not None:
        vars(function).update(state)


def _is_self_contained(value: Any) -> bool:
    """Whether a scheduler's step depends on nothing that the rest of a function could change without an assignment."""
    if isinstance(value, LRScheduler):
        parts = [part for name, part in vars(value).items() if name != "optimizer"]
        return purity.is_ours(type(value)) and _is_self_contained(parts)
    if isinstance(value, list | tuple):
        return all(map(_is_self_contained, value))
    is_ours = purity.package_of(getattr(value, "__module__", None)) == "lazy"
    return not callable(value) or is_ours or purity.is_closed(value)


def _following_replays(step: Callable[..., None]) -> Callable[..., None]:
    """Inside a compiled function, a step with no argument is put off until the end of each call."""

    @wraps(step)
    def call(self: LRScheduler, *args: Any, **kwargs: Any) -> None:
        if (tracer := modes.tracer) is not None:
            if args or kwargs:
                tracer.fall_back(f"{user_line()} steps a scheduler with an argument")
            elif not _is_self_contained(self):
                tracer.fall_back(f"{user_line()} steps a scheduler that calls code with state of its own")
            elif tracer.defer(partial(step, self), vars(self).keys() - {"optimizer"}, self.optimizer.param_groups):
                return
        step(self, *args, **kwargs)

    return call


class LRScheduler:
    """The base of all schedulers. A subclass defines `get_lr`, which gives each group's rate at `last_epoch`."""

    #: Whether the constructor is taking its step, in which a resumed rate must not decay once more.
    _is_initial = False
    _get_lr_called_within_step = False

    def __init_subclass__(cls) -> None:
        if "step" in vars(cls):
            cls.step = _following_replays(cls.step)  # type: ignore[method-assign]

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
        self._attach(optimizer)
        for number, group in enumerate(optimizer.param_groups):
            if last_epoch == -1:
                group.setdefault("initial_lr", snapshot(group["lr"]))
            elif "initial_lr" not in group:
                raise KeyError(
                    f"{type(self).__name__}: last_epoch={last_epoch} resumes a schedule, but param_groups[{number}] "
                    "has no 'initial_lr'. Load the optimizer's state first."
                )
        self.base_lrs = self._of_groups("initial_lr")
        self.last_epoch = last_epoch
        self._initial_step()

    def _attach(self, optimizer: Optimizer) -> None:
        if not isinstance(optimizer, lazy.optim.Optimizer):
            raise TypeError(f"{type(self).__name__}: expected a lazy.optim.Optimizer, got {type(optimizer)}")
        self.optimizer = optimizer

    def _initial_step(self) -> None:
        self._step_count = 0
        self._is_initial = True
        try:
            self.step()
        finally:
            self._is_initial = False

    def _of_groups(self, key: str = "lr") -> list[Rate]:
        return [snapshot(group[key]) for group in self.optimizer.param_groups]

    def _per_group(self, name: str, given: Any) -> list[Any]:
        """An argument that was given once, or for each parameter group."""
        count = len(self.optimizer.param_groups)
        if not isinstance(given, list | tuple):
            return [snapshot(given) for _ in range(count)]
        if len(given) != count:
            raise ValueError(f"{type(self).__name__}: expected {count} values for {name}, got {len(given)}")
        return [snapshot(value) for value in given]

    def _set_rates(self, rates: Iterable[Rate]) -> None:
        for group, rate in zip(self.optimizer.param_groups, rates, strict=True):
            if is_tensor(group["lr"]):
                group["lr"].fill_(rate.reshape(()) if is_tensor(rate) else rate)
            else:
                group["lr"] = rate
        self._last_lr = self._of_groups()

    def _move_to(self, epoch: int | None) -> None:
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        self._get_lr_called_within_step = True
        try:
            self._set_rates(self.get_lr() if epoch is None else self._get_closed_form_lr())
        finally:
            self._get_lr_called_within_step = False

    def get_lr(self) -> list[Rate]:
        """The rates that `step` is about to set. For the present ones, call `get_last_lr`."""
        raise NotImplementedError(f"{type(self).__name__} does not define get_lr")

    def _get_closed_form_lr(self) -> list[Rate]:
        """The rates at `last_epoch`, whatever they were before."""
        return self.get_lr()

    def get_last_lr(self) -> list[Rate]:
        """The rate that this scheduler last gave each parameter group."""
        if modes.tracer is not None:
            modes.tracer.note_rate(lambda: self._last_lr)
        return self._last_lr

    @_following_replays
    def step(self, epoch: int | None = None) -> None:
        """Advances the schedule by one step. Passing `epoch` jumps there, and is deprecated as in PyTorch."""
        if epoch is not None:
            warnings.warn("scheduler.step(epoch) is deprecated: call scheduler.step()", stacklevel=2)
        self._step_count += 1
        self._move_to(epoch)

    def state_dict(self) -> dict[str, Any]:
        """Every attribute but the optimizer."""
        return {name: value for name, value in vars(self).items() if name != "optimizer"}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Restores what `state_dict` gave. The present rates are part of the optimizer's state."""
        vars(self).update(state_dict)
