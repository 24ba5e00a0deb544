"""Lets one executable serve many shapes. The rewrite itself is `lowering.passes.padding`."""
