"""Decides how to run a graph."""
