"""Runs the backward functions that `marks` has put in a graph, or raises in their place."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import torch

import lazy
from lazy._interop.torch import marks
from lazy._tensor import Tensor

_OUTPUT = object()


class _Custom(lazy.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rule: Callable[..., Any], outputs: Sequence[Tensor], held: Any, *inputs: Tensor) -> Any:
        results = {id(x): x.detach().clone() for x in outputs}
        # A saved output comes back with its history, for a second derivative.
        ctx.rule, ctx.held = rule, [_OUTPUT if id(x) in results else x for x in held]
        ctx.save_for_backward(*(results[id(x)] for x in held if id(x) in results))
        return tuple(results.values())

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor) -> Any:
        saved = iter(ctx.saved_tensors)
        return None, None, None, *ctx.rule(cotangents, [next(saved) if x is _OUTPUT else x for x in ctx.held])


def attach(graph: Callable[..., Any], outputs: list[Tensor], inputs: list[Tensor], held: list[Any]) -> list[Tensor]:
    """What `marks.END` does. `graph` gives the gradients, from the cotangents and the values that it holds."""
    if not lazy.is_grad_enabled() or not any(x.requires_grad for x in inputs):
        return [x.detach().clone() for x in outputs]
    device = lazy.get_default_device()
    kept = [x.clone() if lazy.is_tensor(x) and all(x is not y for y in outputs) else x for x in held]

    def backward(cotangents: Sequence[Tensor], values: list[Any]) -> Any:
        with device:
            return graph([x.clone() for x in cotangents], *values)

    if not outputs:
        inputs[0].register_hook(lambda gradient: backward([gradient], kept)[0])
        return []
    return list(_Custom.apply(backward, outputs, kept, *inputs))


def split_off(module: Any, begin: Any, nodes: Iterator[Any]) -> tuple[Any, list[Any], Any]:
    """Takes the nodes from `begin` to its end. Gives them as a module, the nodes outside that it needs, and the end."""
    graph = torch.fx.Graph()
    copies, held = {begin: graph.placeholder("cotangents")}, []

    def copied(node: Any) -> Any:
        if node not in copies:
            held.append(node)
            with graph.inserting_after([*graph.find_nodes(op="placeholder")][-1]):
                copies[node] = graph.placeholder(f"held_{node.name}")
            copies[node].meta = node.meta
        return copies[node]

    for node in nodes:
        if node.target is marks.END:
            graph.output(torch.fx.map_arg(list(node.args[2]), copied))
            return torch.fx.GraphModule(module, graph), held, node
        if node.op == "output":
            break
        copies[node] = graph.node_copy(node, copied)
    raise NotImplementedError("a backward function changes the grad mode")


def refusal(cause: str) -> Callable[..., NoReturn]:
    """A hook that raises."""

    def refuse(*gradients: Any) -> NoReturn:
        raise RuntimeError(f"from_torch: the gradients would not be those of the source, since {cause}")

    return refuse


def refusing(cause: str, value: Any) -> Any:
    """The same value, through which no gradient can pass."""
    if not lazy.is_tensor(value) or not value.requires_grad:
        return value
    return _Custom.apply(refusal(cause), [value], (), value)[0]
