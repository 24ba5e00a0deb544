"""Tensors, storages, views, the tape and the rules for when to evaluate."""
