"""Runs a program with NumPy, an op at a time. It never starts XLA."""
