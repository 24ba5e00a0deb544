"""Linear algebra, as in `torch.linalg`. A matrix that is singular or has no decomposition raises at the next read."""

from lazy._ops.matmul import matmul as matmul
from lazy._ops.norms import vector_norm as vector_norm
from lazy.linalg._lu import *
from lazy.linalg._matrices import LinAlgError as LinAlgError
from lazy.linalg._norms import *
from lazy.linalg._orthogonal import *
from lazy.linalg._products import *
from lazy.linalg._solvers import *
from lazy.linalg._spectral import *
