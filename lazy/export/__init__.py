"""Turns a module into portable StableHLO."""

from lazy.export._program import ExportedProgram as ExportedProgram
from lazy.export._program import export as export
