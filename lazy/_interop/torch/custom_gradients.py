"""Warns of an `autograd.Function`, of which `torch.export` keeps only the forward."""

from __future__ import annotations

import re
import warnings
from typing import Any

from torch.utils._pytree import tree_leaves

_FRAME = re.compile(r'File "(.*)", line (\d+), in forward\n?((?!\s*File ).*)')


def _warn(subject: str) -> None:
    warnings.warn(
        f"from_torch: torch.export drops the backward of {subject}. Gradients will be those of the operators in its "
        "forward.",
        stacklevel=1,
    )


def warn_from_history(module: Any, args: Any, outputs: Any) -> None:
    """A forward hook, for a module that is being traced."""
    pending, seen = [getattr(output, "grad_fn", None) for output in tree_leaves(outputs)], set()
    while pending:
        if (step := pending.pop()) is not None and step not in seen:
            seen.add(step)
            pending += [source for source, _ in step.next_functions]
    functions = {step._forward_cls for step in seen if hasattr(step, "_forward_cls")}
    if names := sorted(each.__name__ for each in functions if not each.__module__.startswith("torch._")):
        _warn(", ".join(names))


def _caller(node: Any) -> str | None:
    """The line that applied a function: it says so, or it entered a `forward` that belongs to no module."""
    frames = [frame for frame in _FRAME.findall(node.meta.get("stack_trace") or "") if "/torch/nn/" not in frame[0]]
    modules = [kind for _, kind in node.meta.get("nn_module_stack", {}).values() if not str(kind).startswith("torch.")]
    # `super().forward(x)` enters one more `forward` of the same module.
    callers = [frame for frame in frames[:-1] if "forward(" not in frame[2]]
    found = [frame for frame in frames if re.search(r"\.apply\(", frame[2])]
    found = found or (callers if modules and len(callers) >= len(modules) else [])
    return f"{found[-1][0]}:{found[-1][1]}" if found else None


def warn_from_traces(program: Any) -> None:
    """For a program that is traced already, in which only the stack traces of the nodes show a function."""
    graphs = [module.graph for module in program.graph_module.modules() if hasattr(module, "graph")]
    if lines := sorted({line for graph in graphs for node in graph.nodes if (line := _caller(node))}):
        _warn(f"the autograd.Function that is called at {', '.join(lines[:5])}")
