"""Other people's models on `lazy.torch_device()`, against eager PyTorch."""
