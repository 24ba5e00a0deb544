"""PyTorch's switches for its kernel libraries. Those for TF32 take effect; XLA chooses kernels itself."""

from lazy.backends import cuda as cuda
from lazy.backends import cudnn as cudnn
from lazy.backends import mps as mps
