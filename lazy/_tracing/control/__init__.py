"""Loops and branches that stay inside the graph, so that a body is compiled once however often it runs."""

from lazy._tracing.control.branches import cond
from lazy._tracing.control.layers import scan_layers
from lazy._tracing.control.scans import scan
from lazy._tracing.control.while_loops import while_loop

__all__ = ["cond", "scan", "scan_layers", "while_loop"]
