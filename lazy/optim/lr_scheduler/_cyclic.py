"""Schedules whose rate rises as well as falls."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from lazy.optim.lr_scheduler._base import LRScheduler, Rate, function_state, restore_function
from lazy.optim.lr_scheduler._decay import cosine

if TYPE_CHECKING:
    from lazy.optim import Optimizer

PerGroup = float | Sequence[float]


class CosineAnnealingWarmRestarts(LRScheduler):
    """Anneals the rate to `eta_min` and restarts it. Periods start at `T_0` steps and grow `T_mult` times."""

    def __init__(
        self, optimizer: Optimizer, T_0: int, T_mult: int = 1, eta_min: float = 0.0, last_epoch: int = -1
    ) -> None:
        if not (isinstance(T_0, int) and isinstance(T_mult, int) and T_0 > 0 and T_mult > 0):
            raise ValueError(f"{type(self).__name__}: T_0 and T_mult must be positive integers, got {T_0}, {T_mult}")
        if not isinstance(eta_min, int | float):
            raise ValueError(f"{type(self).__name__}: eta_min must be a number, got {eta_min!r}")
        self.T_0 = self.T_i = T_0
        self.T_mult = T_mult
        self.eta_min = eta_min
        self.T_cur: float = last_epoch
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[Rate]:
        return [cosine(base, self.eta_min, self.T_cur / self.T_i) for base in self.base_lrs]

    def step(self, epoch: float | None = None) -> None:
        """Advances by one step, or goes to `epoch`, which may be fractional."""
        if epoch is None and self.last_epoch >= 0:
            epoch = self.last_epoch + 1
            self.T_cur += 1
            if self.T_cur >= self.T_i:
                self.T_cur, self.T_i = self.T_cur % self.T_i, self.T_i * self.T_mult
        else:
            epoch = epoch or 0
            if epoch < 0:
                raise ValueError(f"{type(self).__name__}.step: epoch must not be negative, got {epoch}")
            self.T_cur, self.T_i = epoch % self.T_0 if self.T_mult == 1 else epoch, self.T_0
            while self.T_cur >= self.T_i:
                self.T_cur, self.T_i = self.T_cur - self.T_i, self.T_i * self.T_mult
        self._move_to(math.floor(epoch))


class _CyclingMomentum(LRScheduler):
    """A schedule that can also move the momentum, or Adam's first beta, against the rate."""

    def _start_momentum(self, base: PerGroup, peak: PerGroup, last_epoch: int) -> tuple[list[float], list[float]]:
        defaults = self.optimizer.defaults
        if "momentum" not in defaults and "betas" not in defaults:
            raise ValueError(
                f"{type(self).__name__}: cycle_momentum needs an optimizer with momentum or betas, "
                f"got {type(self.optimizer).__name__}. Pass cycle_momentum=False."
            )
        self.use_beta1 = "betas" in defaults
        lows, highs = self._per_group("base_momentum", base), self._per_group("max_momentum", peak)
        if last_epoch == -1:
            for group, low, high in zip(self.optimizer.param_groups, lows, highs):
                group.update(max_momentum=high, base_momentum=low)
        return lows, highs

    def _set_momentum(self, group: dict[str, Any], momentum: float) -> None:
        if self.use_beta1:
            group["betas"] = (momentum, *group["betas"][1:])
        else:
            group["momentum"] = momentum


class CyclicLR(_CyclingMomentum):
    """Moves the rate between `base_lr` and `max_lr` in a triangle wave, whose height `mode` or `scale_fn` scales."""

    def __init__(
        self,
        optimizer: Optimizer,
        base_lr: PerGroup,
        max_lr: PerGroup,
        step_size_up: int = 2000,
        step_size_down: int | None = None,
        mode: str = "triangular",
        gamma: float = 1.0,
        scale_fn: Callable[[float], float] | None = None,
        scale_mode: str = "cycle",
        cycle_momentum: bool = True,
        base_momentum: PerGroup = 0.8,
        max_momentum: PerGroup = 0.9,
        last_epoch: int = -1,
    ) -> None:
        self._attach(optimizer)
        if scale_fn is None and mode not in ("triangular", "triangular2", "exp_range"):
            raise ValueError(f"CyclicLR: mode must be 'triangular', 'triangular2' or 'exp_range', got {mode!r}")
        base_lrs = self._per_group("base_lr", base_lr)
        self.max_lrs = self._per_group("max_lr", max_lr)
        self.total_size = float(step_size_up + (step_size_up if step_size_down is None else step_size_down))
        self.step_ratio = step_size_up / self.total_size
        self.mode = mode
        self.gamma = gamma
        self._scale_fn_custom = scale_fn
        self.scale_mode = scale_mode if scale_fn is not None else "iterations" if mode == "exp_range" else "cycle"
        self.cycle_momentum = cycle_momentum
        if cycle_momentum:
            self.base_momentums, self.max_momentums = self._start_momentum(base_momentum, max_momentum, last_epoch)
        if last_epoch == -1:
            self._set_rates(base_lrs)
        super().__init__(optimizer, last_epoch)
        self.base_lrs = base_lrs

    def scale_fn(self, x: float) -> float:
        """The height of the wave in cycle `x`, or at step `x` if `scale_mode` is "iterations"."""
        if self._scale_fn_custom is not None:
            return self._scale_fn_custom(x)
        if self.mode == "exp_range":
            return self._exp_range_scale_fn(self.gamma, x)
        return self._triangular2_scale_fn(x) if self.mode == "triangular2" else self._triangular_scale_fn(x)

    # PyTorch's pickles name these.

    @staticmethod
    def _triangular_scale_fn(x: float) -> float:
        return 1.0

    @staticmethod
    def _triangular2_scale_fn(x: float) -> float:
        return math.pow(0.5, x - 1)

    @staticmethod
    def _exp_range_scale_fn(gamma: float, x: float) -> float:
        return math.pow(gamma, x)

    def get_lr(self) -> list[Rate]:
        finished, phase = divmod(self.last_epoch / self.total_size, 1)
        height = phase / self.step_ratio if phase <= self.step_ratio else (1 - phase) / (1 - self.step_ratio)
        height *= self.scale_fn(int(finished) + 1 if self.scale_mode == "cycle" else self.last_epoch)
        if self.cycle_momentum:
            for group, low, high in zip(self.optimizer.param_groups, self.base_momentums, self.max_momentums):
                self._set_momentum(group, high - (high - low) * height)
        return [low + (high - low) * height for low, high in zip(self.base_lrs, self.max_lrs)]

    def state_dict(self) -> dict[str, Any]:
        """The schedule's state. Of `scale_fn` it holds only the attributes of a callable object."""
        return {**super().state_dict(), "_scale_fn_custom": function_state(self._scale_fn_custom)}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict({**state_dict, "_scale_fn_custom": self._scale_fn_custom})
        restore_function(self._scale_fn_custom, state_dict["_scale_fn_custom"])


def _phase(end_step: float, start_lr: str, end_lr: str) -> dict[str, Any]:
    """A stretch of one cycle, with the keys under which each group holds the values at its ends."""
    start, end = ("base_momentum" if key == "max_lr" else "max_momentum" for key in (start_lr, end_lr))
    return {"end_step": end_step, "start_lr": start_lr, "end_lr": end_lr, "start_momentum": start, "end_momentum": end}


class OneCycleLR(_CyclingMomentum):
    """Raises the rate to `max_lr` over the share `pct_start` of training, then takes it far below where it began."""

    def __init__(
        self,
        optimizer: Optimizer,
        max_lr: PerGroup,
        total_steps: int | None = None,
        epochs: int | None = None,
        steps_per_epoch: int | None = None,
        pct_start: float = 0.3,
        anneal_strategy: str = "cos",
        cycle_momentum: bool = True,
        base_momentum: PerGroup = 0.85,
        max_momentum: PerGroup = 0.95,
        div_factor: float = 25.0,
        final_div_factor: float = 1e4,
        three_phase: bool = False,
        last_epoch: int = -1,
    ) -> None:
        self._attach(optimizer)
        counts = [epochs, steps_per_epoch] if total_steps is None else [total_steps]
        valid = [count for count in counts if isinstance(count, int) and count > 0]
        if len(valid) != len(counts):
            raise ValueError(
                "OneCycleLR: expected positive integers for total_steps, or for both epochs and steps_per_epoch, "
                f"got {total_steps=}, {epochs=}, {steps_per_epoch=}"
            )
        if not isinstance(pct_start, float) or not 0 <= pct_start <= 1:
            raise ValueError(f"OneCycleLR: pct_start must be a float in [0, 1], got {pct_start!r}")
        if anneal_strategy not in ("cos", "linear"):
            raise ValueError(f"OneCycleLR: anneal_strategy must be 'cos' or 'linear', got {anneal_strategy!r}")
        self.total_steps = math.prod(valid)
        peak = pct_start * self.total_steps - 1
        self._schedule_phases = [_phase(peak, "initial_lr", "max_lr")]
        if three_phase:
            self._schedule_phases.append(_phase(2 * peak, "max_lr", "initial_lr"))
        self._schedule_phases.append(_phase(self.total_steps - 1, self._schedule_phases[-1]["end_lr"], "min_lr"))
        self._anneal_func_type = anneal_strategy
        peaks = self._per_group("max_lr", max_lr)
        if last_epoch == -1:
            for group, rate in zip(optimizer.param_groups, peaks):
                group.update(initial_lr=rate / div_factor, max_lr=rate, min_lr=rate / div_factor / final_div_factor)
        self.cycle_momentum = cycle_momentum
        if cycle_momentum:
            self._start_momentum(base_momentum, max_momentum, last_epoch)
        super().__init__(optimizer, last_epoch)

    def _between(self, start: Rate, end: Rate, done: float) -> Rate:
        return cosine(start, end, done) if self._anneal_func_type == "cos" else start + (end - start) * done

    def get_lr(self) -> list[Rate]:
        if self.last_epoch > self.total_steps:
            raise ValueError(f"OneCycleLR: stepped {self.last_epoch} times, but total_steps is {self.total_steps}")
        start, (phase, *later) = 0, self._schedule_phases
        while later and self.last_epoch > phase["end_step"]:
            start, phase = phase["end_step"], later.pop(0)
        done = (self.last_epoch - start) / (phase["end_step"] - start)
        groups = self.optimizer.param_groups
        for group in groups if self.cycle_momentum else ():
            self._set_momentum(group, self._between(group[phase["start_momentum"]], group[phase["end_momentum"]], done))
        return [self._between(group[phase["start_lr"]], group[phase["end_lr"]], done) for group in groups]
