"""The older names of `compiler`, which scripts still use."""

from types import SimpleNamespace

from lazy.compiler import disable as disable
from lazy.compiler import is_compiling as is_compiling
from lazy.compiler import reset as reset

#: Takes the settings of PyTorch's compiler, such as `suppress_errors`. They change nothing here.
config = SimpleNamespace()
