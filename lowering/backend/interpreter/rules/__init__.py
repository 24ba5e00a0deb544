"""What each of JAX's primitives is in NumPy. Importing this fills `jaxprs.RULES`."""

from lowering.backend.interpreter.rules import (
    control,
    elementwise,
    indexing,
    linalg,
    products,
    random,
    reductions,
    shapes,
    sorting,
)

__all__ = ["control", "elementwise", "indexing", "linalg", "products", "random", "reductions", "shapes", "sorting"]
