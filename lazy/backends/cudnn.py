"""The precision of convolutions on a GPU. Unlike in PyTorch, TF32 is off until it is asked for."""

import sys
from types import ModuleType

from lazy._config import set_deterministic as _set_deterministic
from lazy._ops.define.precision import switches as _switches
from lazy.backends._tf32 import Tf32Switch as _Tf32Switch
from lazy.backends.cuda import is_built as _is_built

__all__ = ["is_available", "enabled", "benchmark", "deterministic", "allow_tf32", "conv"]

is_available = _is_built

#: Hints that change nothing: XLA always tunes its kernels.
enabled = True
benchmark = False
#: It does as much as `use_deterministic_algorithms`.
deterministic = False
allow_tf32: bool


class _Convolution(_Tf32Switch):
    @property
    def allow_tf32(self) -> bool:
        return _switches.convolution_tf32

    @allow_tf32.setter
    def allow_tf32(self, allowed: bool) -> None:
        _switches.convolution_tf32 = bool(allowed)


conv = _Convolution()


class _Module(_Convolution, ModuleType):
    """Scripts assign to this module's attributes, which only a class can notice."""

    def __setattr__(self, name: str, value: object) -> None:
        if name == "deterministic":
            _set_deterministic(deterministic_cudnn=bool(value))
        super().__setattr__(name, value)


sys.modules[__name__].__class__ = _Module
