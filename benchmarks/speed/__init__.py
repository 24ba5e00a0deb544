"""Times lazy, hand-written JAX, eager PyTorch and torch.compile on the same models in one run."""
