"""PyTorch's way of writing, compiled by XLA: `import lazy as torch`."""

from math import e as e
from math import inf as inf
from math import nan as nan
from math import pi as pi

from lazy import autograd as autograd
from lazy import nn as nn
from lazy import random as random
from lazy._core.device import device as device
from lazy._core.device import get_default_device as get_default_device
from lazy._core.device import set_default_device as set_default_device
from lazy._core.elementwise import result_type as result_type
from lazy._core.generator import Generator as Generator
from lazy._core.generator import default_generator as default_generator
from lazy._core.precision import get_float32_matmul_precision as get_float32_matmul_precision
from lazy._core.precision import set_float32_matmul_precision as set_float32_matmul_precision
from lazy._core.tensor import is_tensor as is_tensor
from lazy._inspection import *
from lazy._ops.arithmetic import *
from lazy._ops.conversion import *
from lazy._ops.creation import *
from lazy._ops.indexing import *
from lazy._ops.joining import *
from lazy._ops.random import *
from lazy._ops.reading import *
from lazy._ops.reductions import *
from lazy._ops.slicing import *
from lazy._ops.views import *
from lazy._tensor import Tensor as Tensor
from lazy._types import *
from lazy.autograd._methods import detach as detach
from lazy.autograd.grad_mode import *
from lazy.random import get_rng_state as get_rng_state
from lazy.random import initial_seed as initial_seed
from lazy.random import manual_seed as manual_seed
from lazy.random import seed as seed
from lazy.random import set_rng_state as set_rng_state

newaxis = None
