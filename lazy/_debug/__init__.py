"""Seeing inside: printing, graphs, metrics and the origins of ops."""
