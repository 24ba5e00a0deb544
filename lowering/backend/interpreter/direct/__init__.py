"""NumPy forms of the hottest primitives, which spare a trace for each new shape. A test holds each to its lowering."""

from lowering.backend.interpreter.direct import creation, indexing, products, reductions, views

__all__ = ["creation", "indexing", "products", "reductions", "views"]
