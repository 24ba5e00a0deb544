"""Differential fuzzing: random programs that run under PyTorch and under lazy."""
