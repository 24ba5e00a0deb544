"""Runs the operator and module samples of the installed PyTorch against lazy."""

import torch

# PyTorch stays on the CPU. Asking for its GPU would start CUDA, which the forked workers could then not use.
torch.cuda.is_available = lambda: False
