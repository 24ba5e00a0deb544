"""NumPy forms of the hottest primitives, which spare a trace for each new shape. A test holds each to its lowering."""

from lowering.backend.interpreter.direct import (
    creation,
    elementwise,
    indexing,
    layers,
    linalg,
    products,
    reductions,
    views,
    windows,
)

__all__ = ["creation", "elementwise", "indexing", "layers", "linalg", "products", "reductions", "views", "windows"]
