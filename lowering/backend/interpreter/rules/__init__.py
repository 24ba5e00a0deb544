"""What each of JAX's primitives is in NumPy. Importing this fills `jaxprs.RULES`."""

from lowering.backend.interpreter.rules import (
    control,
    elementwise,
    indexing,
    linalg,
    products,
    reductions,
    shapes,
    sorting,
)

__all__ = ["control", "elementwise", "indexing", "linalg", "products", "reductions", "shapes", "sorting"]
