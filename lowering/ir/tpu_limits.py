"""What the TPU compiler does not take. It would fail in its own words, or end the process."""

from __future__ import annotations

from typing import TYPE_CHECKING

from lowering.ir import dtypes

if TYPE_CHECKING:
    from lowering.ir.primitive import Op

_ELIMINATING = "lu_factor", "solve", "det", "slogdet"


class BeyondTpu(NotImplementedError):
    """An op that no TPU can run. `name` is its primitive's, until the operator that recorded it gives its own."""

    def __init__(self, name: str, lack: str) -> None:
        self.name, self.lack = name, lack

    def __str__(self) -> str:
        return f"{self.name}: a TPU has no {self.lack}, or compute this on the CPU."


def require_supported(op: Op) -> None:
    """Raises if no TPU can run `op`."""
    found = {type.dtype for type in (*op.operands, *op.types)}
    if dtypes.complex128 in found:
        raise BeyondTpu(op.primitive.name, "complex128. Use complex64")
    if op.primitive.name in _ELIMINATING and dtypes.float64 in found:
        raise BeyondTpu(op.primitive.name, "LU decomposition of float64. Use float32")
    if op.primitive.name == "eig":
        raise BeyondTpu("eig", f"general eigenvalue solver, for {op.operands[0].dtype.name} or any other. Use eigh")
