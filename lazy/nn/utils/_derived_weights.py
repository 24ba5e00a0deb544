"""Weights that a module works out from other parameters before each call."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, TypeVar

from lazy._tensor import Tensor
from lazy.autograd.grad_mode import no_grad
from lazy.nn.parameter import Parameter

if TYPE_CHECKING:
    from lazy.nn.modules.module import Module

__all__ = ["weight_norm", "remove_weight_norm", "spectral_norm", "remove_spectral_norm"]

M = TypeVar("M", bound="Module")


class _Derivation:
    """A forward pre-hook that sets the attribute `name` from the tensors whose names add `suffixes` to it."""

    label: str
    suffixes: tuple[str, ...]

    def __init__(self, name: str) -> None:
        self.name = name

    def derive(self, *sources: Tensor, training: bool) -> Tensor:
        raise NotImplementedError

    def weight(self, module: Module, training: bool) -> Tensor:
        return self.derive(*(getattr(module, self.name + suffix) for suffix in self.suffixes), training=training)

    def __call__(self, module: Module, args: Any) -> None:
        setattr(module, self.name, self.weight(module, module.training))

    @classmethod
    def keys_in(cls, module: Module, name: str) -> list[int]:
        return [
            key for key, (hook, _) in module._forward_pre_hooks.items() if isinstance(hook, cls) and hook.name == name
        ]

    def attach(self, module: M, first_value: Tensor, *sources: Tensor) -> M:
        if self.keys_in(module, self.name):
            raise RuntimeError(f"{self.label}: {self.name!r} is normalized in this way already")
        delattr(module, self.name)
        for suffix, source in zip(self.suffixes, sources):
            if isinstance(source, Parameter):
                module.register_parameter(self.name + suffix, source)
            else:
                module.register_buffer(self.name + suffix, source)
        setattr(module, self.name, first_value)
        module.register_forward_pre_hook(self)
        return module

    @classmethod
    def detach(cls, module: M, name: str) -> M:
        keys = cls.keys_in(module, name)
        if not keys:
            raise ValueError(f"remove_{cls.label}: {type(module).__name__} has no {cls.label} on {name!r}")
        hook, _ = module._forward_pre_hooks.pop(keys[0])
        with no_grad():
            weight = hook.weight(module, training=False)
        for suffix in cls.suffixes:
            delattr(module, name + suffix)
        setattr(module, name, Parameter(weight))
        return module


class _WeightNorm(_Derivation):
    label, suffixes = "weight_norm", ("_g", "_v")

    def __init__(self, name: str, dim: int | None) -> None:
        super().__init__(name)
        self.dim = dim

    def lengths(self, direction: Tensor) -> Tensor:
        if self.dim is None or self.dim == -1:
            return direction.norm()
        shape = [1] * direction.ndim
        shape[self.dim] = count = direction.size(self.dim)
        return direction.movedim(self.dim, 0).reshape(count, -1).norm(dim=1).view(shape)

    def derive(self, *sources: Tensor, training: bool) -> Tensor:
        length, direction = sources
        return direction * (length / self.lengths(direction))


class _SpectralNorm(_Derivation):
    label, suffixes = "spectral_norm", ("_orig", "_u", "_v")

    def __init__(self, name: str, iterations: int, eps: float, dim: int) -> None:
        super().__init__(name)
        self.iterations, self.eps, self.dim = iterations, eps, dim

    def matrix(self, weight: Tensor) -> Tensor:
        return weight.movedim(self.dim, 0).reshape(weight.size(self.dim), -1)

    def unit(self, vector: Tensor) -> Tensor:
        return vector / vector.norm().clamp(min=self.eps)

    def derive(self, *sources: Tensor, training: bool) -> Tensor:
        weight, left, right = sources
        matrix = self.matrix(weight)
        with no_grad():
            for _ in range(self.iterations if training else 0):
                right.copy_(self.unit(matrix.T.mv(left)))
                left.copy_(self.unit(matrix.mv(right)))
        # Cloned, since the next call overwrites them, perhaps before this one's backward pass.
        return weight / (left.clone() * matrix.mv(right.clone())).sum()


def weight_norm(module: M, name: str = "weight", dim: int | None = 0) -> M:
    """Learns a weight as a length `weight_g` for each index of `dim`, and a direction `weight_v`."""
    hook, weight = _WeightNorm(name, dim), getattr(module, name).detach()
    sources = Parameter(hook.lengths(weight)), Parameter(weight)
    return hook.attach(module, hook.derive(*sources, training=False), *sources)


def remove_weight_norm(module: M, name: str = "weight") -> M:
    """Makes the weight a plain parameter again, with its present value."""
    return _WeightNorm.detach(module, name)


def spectral_norm(
    module: M, name: str = "weight", n_power_iterations: int = 1, eps: float = 1e-12, dim: int | None = None
) -> M:
    """Divides a weight by its largest singular value, an estimate that improves with each call in training."""
    if n_power_iterations < 1:
        raise ValueError(f"spectral_norm: n_power_iterations must be positive, got {n_power_iterations}")
    outputs = 1 if getattr(module, "transposed", False) else 0
    hook, weight = _SpectralNorm(name, n_power_iterations, eps, outputs if dim is None else dim), getattr(module, name)
    vectors = (hook.unit(weight.new_empty(size).normal_()) for size in hook.matrix(weight.detach()).shape)
    return hook.attach(module, weight.detach(), weight, *vectors)


def remove_spectral_norm(module: M, name: str = "weight") -> M:
    """Makes the weight a plain parameter again, with its present value."""
    return _SpectralNorm.detach(module, name)
