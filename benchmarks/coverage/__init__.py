"""Runs the operator and module samples of the installed PyTorch against lazy."""

import sys

import torch

# PyTorch stays on the CPU. Asking for a GPU would start CUDA, which the forked workers could then not use.
torch.cuda.is_available = lambda: False
# Where Numba is installed, PyTorch's sample tables ask it too.
sys.modules.setdefault("numba", None)
