"""PyTorch's own checkpoint format, written and read with no help from PyTorch."""
