"""`torch.compile(model, backend="lazy")`: PyTorch derives the forward and backward graphs, and we run them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch.utils.dlpack import from_dlpack

import lazy
from lazy._interop.torch import values
from lazy._interop.torch.graph import portable_kernels, translate

_RANDOM = torch.Tag.nondeterministic_seeded


def _layout(value: Any) -> list[Any]:
    return [value.storage_offset(), *value.stride(), *value.shape] if isinstance(value, torch.Tensor) else [value]


def _delivered(result: Any, example: Any, symbols: dict[Any, Any]) -> Any:
    """A result laid out as it was traced, since PyTorch rebuilds the views among the outputs from that."""
    if not lazy.is_tensor(result) and not isinstance(example, torch.Tensor):
        return result
    traced = [size.node.expr.xreplace(symbols) if isinstance(size, torch.SymInt) else size for size in _layout(example)]
    if result is None:
        # It is saved for a backward operator, and ours does without it.
        return torch.zeros([*map(int, traced[1 + example.ndim :])], dtype=example.dtype, device=example.device)
    value = from_dlpack(result.detach().cpu())
    # A size that depends on values is not among the symbols.
    if not value.numel() or not all(isinstance(size, int) or size.is_number for size in traced):
        return value.to(example.device)
    offset, *strides = map(int, traced[: 1 + value.ndim])
    span = offset + 1 + sum((size - 1) * stride for size, stride in zip(value.shape, strides))
    memory = torch.empty(0, dtype=value.dtype, device=example.device)
    memory.set_(memory.new_empty(span).untyped_storage(), offset, value.shape, strides)
    distinct = tuple(slice(None if stride else 1) for stride in strides)
    memory[distinct] = value[distinct]
    return memory


@contextmanager
def _seeded_by_pytorch() -> Iterator[None]:
    """One draw from PyTorch's generator decides ours, which is left as it was."""
    with lazy.random.fork_rng():
        lazy.default_generator.manual_seed(int(torch.randint(2**62, (), device="cpu")))
        yield


def _compile(module: Any, examples: Sequence[Any]) -> Callable[[list[Any]], list[Any]]:
    graph = translate(module, 'torch.compile(backend="lazy")')
    traced_inputs = [node.meta.get("val") for node in module.graph.find_nodes(op="placeholder")]
    outputs = module.graph.output_node().args[0]
    traced_outputs = [node.meta.get("val") if isinstance(node, torch.fx.Node) else node for node in outputs]
    graphs = [part.graph for part in module.modules() if hasattr(part, "graph")]
    is_random = any(_RANDOM in getattr(node.target, "tags", ()) for graph in graphs for node in graph.nodes)

    def run(inputs: list[Any]) -> list[Any]:
        symbols = {
            size.node.expr: actual
            for example, value in zip(traced_inputs, inputs)
            for size, actual in zip(_layout(example), _layout(value))
            if isinstance(size, torch.SymInt)
        }
        with lazy.no_grad(), _seeded_by_pytorch() if is_random else nullcontext():
            results = graph(*map(values.argument, inputs))
        lazy.sync()
        return [_delivered(result, example, symbols) for result, example in zip(results, traced_outputs)]

    # This tells PyTorch to pass the inputs as one list.
    vars(run)["_boxed_call"] = True
    return run


def backend(module: Any, examples: Sequence[Any], mode: str | None = None) -> Any:
    """Compiles one graph that `torch.compile` has captured. `mode` tunes Inductor, and changes nothing here."""
    with portable_kernels():
        return aot_autograd(fw_compiler=_compile, bw_compiler=_compile)(module, examples)
