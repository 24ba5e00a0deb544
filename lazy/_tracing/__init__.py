"""Functions as bodies: for replay, for loops and branches, and for export."""
