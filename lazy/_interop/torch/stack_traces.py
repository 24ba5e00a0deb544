"""Finds an `autograd.Function` in a program that is traced already, where only the nodes' stack traces show one."""

from __future__ import annotations

import ast
import linecache
import re
from functools import lru_cache
from typing import Any

_FRAME = re.compile(r'File "(.*)", line (\d+), in forward\n?((?!\s*File ).*)')


@lru_cache(64)
def _lines_of_functions(file: str) -> list[range]:
    """Those of the classes that have a static `backward`, if this machine has the file."""
    try:
        tree = ast.parse("".join(linecache.getlines(file)) if file.endswith(".py") else "")
    except SyntaxError:
        return []
    return [
        range(node.lineno, (node.end_lineno or 0) + 1)
        for node in ast.walk(tree)
        if isinstance(node, ast.ClassDef)
        and any(
            getattr(member, "name", "") == "backward" and getattr(member, "decorator_list", 0) for member in node.body
        )
    ]


def _caller(node: Any) -> str | None:
    """The line that applied a function: it says so, or it entered a `forward` that belongs to no module."""
    frames = [frame for frame in _FRAME.findall(node.meta.get("stack_trace") or "") if "/torch/nn/" not in frame[0]]
    modules = [kind for _, kind in node.meta.get("nn_module_stack", {}).values() if not str(kind).startswith("torch.")]
    # `super().forward(x)` enters one more `forward` of the same module.
    callers = [frame for frame in frames[:-1] if "forward(" not in frame[2]]
    found = [frame for frame in frames if re.search(r"\.apply\(", frame[2])]
    if all(file.endswith(".py") and linecache.getlines(file) for file, _, _ in frames):
        # PyTorch makes a view of an input that is returned as it is.
        inside = [frame for frame in frames if any(int(frame[1]) in x for x in _lines_of_functions(frame[0]))]
        found = inside or (found if "view_as" in str(node.target) else [])
    elif not found and modules and len(callers) >= len(modules):
        found = callers
    return f"{found[-1][0]}:{found[-1][1]}" if found else None


def dropped_gradient(program: Any) -> str | None:
    """Why the program's gradients are not its source's, or None."""
    graphs = [module.graph for module in program.graph_module.modules() if hasattr(module, "graph")]
    lines = sorted({line for graph in graphs for node in graph.nodes if (line := _caller(node))})
    if not lines:
        return None
    return (
        f"torch.export has dropped the backward of the autograd.Function at {', '.join(lines[:5])}. "
        "Import the module itself"
    )
