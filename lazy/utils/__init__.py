"""The modules that PyTorch keeps under `torch.utils`."""
