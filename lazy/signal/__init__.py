"""Signal processing."""

from lazy.signal import windows as windows
