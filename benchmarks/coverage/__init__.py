"""Runs the operator and module samples of the installed PyTorch against lazy."""
