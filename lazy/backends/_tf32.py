"""The two spellings of a TF32 switch."""


class Tf32Switch:
    """Derives `fp32_precision` from a subclass's `allow_tf32`."""

    allow_tf32: bool

    @property
    def fp32_precision(self) -> str:
        """Either "tf32" or "ieee"."""
        return "tf32" if self.allow_tf32 else "ieee"

    @fp32_precision.setter
    def fp32_precision(self, precision: str) -> None:
        if precision not in ("tf32", "ieee", "none"):
            raise RuntimeError(f"fp32_precision: expected 'tf32', 'ieee' or 'none', got {precision!r}")
        self.allow_tf32 = precision == "tf32"
