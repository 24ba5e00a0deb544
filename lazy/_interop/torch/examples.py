"""The example inputs of a model from PyTorch, and the variants of them with which it is traced again or tried."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils._pytree import tree_leaves, tree_map
from torch.utils.dlpack import from_dlpack

import lazy
from lazy._interop.torch.python_state import is_plain
from lazy.export._dims import Dim, _Hint

#: Positional and keyword arguments.
Arguments = tuple[tuple[Any, ...], dict[str, Any]]


def example(value: Any) -> Any:
    """A tensor of its own. PyTorch would trace one that is given twice as a single input, and write to an example."""
    if lazy.is_tensor(value):
        return from_dlpack(value.detach().cpu()).clone()
    return value.detach().clone().requires_grad_(value.requires_grad) if torch.is_tensor(value) else value


def pytorch_dim(wish: Any) -> Any:
    """PyTorch's form of one of our `Dim`s."""
    if isinstance(wish, _Hint):
        return getattr(torch.export.Dim, wish.name)
    if not isinstance(wish, Dim):
        return wish
    least, most = wish._bounds
    root = torch.export.Dim(wish._name, min=least, max=most)
    return root if (wish._scale, wish._offset) == (1, 0) else root * wish._scale + wish._offset


def freed(wish: Any) -> Any:
    return wish if wish is None or isinstance(wish, int) or wish == torch.export.Dim.STATIC else torch.export.Dim.AUTO


def resized(value: Any, shape: Any) -> Any:
    """An example of another shape, with the elements that it has."""
    if not torch.is_tensor(value):
        return shape[0] if shape else value
    elements = value.detach().flatten() if value.numel() else value.new_zeros(1)
    count = torch.Size(shape).numel()
    return elements.repeat(-(-count // len(elements)))[:count].view(shape).requires_grad_(value.requires_grad)


def other(value: Any) -> Any:
    if not torch.is_tensor(value):
        return value
    return (
        value.detach() * 0.75 + 0.125 if value.is_floating_point() else value.detach().flatten().roll(1).view_as(value)
    )


def agree(first: Any, second: Any) -> bool:
    def same(a: Any, b: Any) -> bool:
        if isinstance(a, np.ndarray):
            return bool(np.array_equal(a, b))
        if not torch.is_tensor(a) or not torch.is_tensor(b):
            return not is_plain(a) or repr(a) == repr(b)
        return a.shape == b.shape and a.dtype == b.dtype and torch.allclose(a, b, 1e-3, 1e-5, equal_nan=True)

    (ours, theirs) = tree_leaves(first), tree_leaves(second)
    return len(ours) == len(theirs) and all(map(same, ours, theirs))


def enlarged(examples: Arguments, program: Any) -> Arguments | None:
    """The examples with each dynamic size doubled, or None if they have none."""
    traced = {node.name: node.meta.get("val") for node in program.graph.find_nodes(op="placeholder")}
    given = [traced[spec.arg.name] for spec in program.graph_signature.input_specs if spec.target is None]
    factors = [[1 + (type(size) is not int) for size in getattr(x, "shape", ())] for x in given]
    if all(2 not in each for each in factors):
        return None
    supply = iter(factors)
    return tree_map(lambda x: resized(x, [n * by for n, by in zip(getattr(x, "shape", ()), next(supply))]), examples)  # type: ignore[no-any-return]


class Flags(NamedTuple):
    """The grad mode, and which parameters and inputs require grad."""

    mode: bool
    parameters: frozenset[str]
    inputs: tuple[bool, ...]


def flags_of(mode: bool, module: Any, leaves: list[Any]) -> Flags:
    trained = frozenset(name for name, x in module.named_parameters(remove_duplicate=False) if x.requires_grad)
    return Flags(mode, trained, tuple(getattr(x, "requires_grad", False) for x in leaves))


def requiring(value: Any, flag: bool) -> Any:
    return value.detach().requires_grad_(flag) if torch.is_tensor(value) else value


@contextmanager
def flagged(module: Any, flags: Flags | None) -> Iterator[None]:
    before = [(name, x, x.requires_grad) for name, x in module.named_parameters()] if flags else []
    try:
        for name, parameter, _ in before:
            parameter.requires_grad_(flags is not None and name in flags.parameters)
        with torch.set_grad_enabled(flags is None or flags.mode):
            yield
    finally:
        for _, parameter, flag in before:
            parameter.requires_grad_(flag)
