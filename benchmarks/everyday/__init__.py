"""Programs whose graphs are small, new or changing, timed from cold beside eager PyTorch."""
