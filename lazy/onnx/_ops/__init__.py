"""ONNX's operators in terms of lazy's, a file for each family. Importing this fills the table."""

from lazy.onnx._ops import (  # noqa: F401
    control,
    creation,
    detection,
    elementwise,
    indexing,
    norms,
    products,
    quantization,
    recurrent,
    reductions,
    resizing,
    sequences,
    shapes,
    signals,
    windows,
)
