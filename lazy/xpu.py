"""Intel's GPUs, which scripts ask about when they choose a device. lazy does not drive them."""

from lazy.backends.mps import is_available as is_available
