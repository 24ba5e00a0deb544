"""Records one call of a module as a program of its state and its arguments."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from lazy._core import trees
from lazy._core.capture import Capture
from lazy._core.recorder import Storage
from lazy._core.tensor import node_of
from lazy._tensor import Tensor
from lazy.autograd.grad_mode import no_grad
from lazy.nn.modules.module import Module
from lowering import devices, runtime
from lowering import export as lowering_export
from lowering.graph import Node


@dataclass(frozen=True)
class _Weight:
    name: str
    placeholder: Node
    value: Node


class ExportedProgram:
    """A module's computation for fixed shapes, with its weights as they were at export. Made by `export`."""

    def __init__(
        self, weights: list[_Weight], inputs: list[Node], outputs: dict[str, Node], platforms: tuple[str, ...]
    ) -> None:
        self._weights, self._inputs, self._outputs = weights, inputs, outputs
        #: The platforms for which it is lowered.
        self.platforms = platforms

    @property
    def input_names(self) -> list[str]:
        """The arguments of `main`: each weight by its path, then the tensors among the inputs as "input.0" and so on."""
        return [*(weight.name for weight in self._weights), *(f"input.{place}" for place in range(len(self._inputs)))]

    @property
    def output_names(self) -> list[str]:
        """The results of `main`: "output.0" and so on, then the new value of each buffer or input that is written."""
        return list(self._outputs)

    def stablehlo(self, inline_weights: bool = False) -> str:
        """The program as StableHLO text. With `inline_weights`, `main` takes only the inputs."""
        inlined = {weight.placeholder: runtime.read(weight.value) for weight in self._weights if inline_weights}
        arguments = [*(weight.placeholder for weight in self._weights if not inline_weights), *self._inputs]
        return lowering_export.stablehlo(list(self._outputs.values()), arguments, inlined, self.platforms)


def _chosen_platforms(platforms: str | Sequence[str] | None, tensors: list[Tensor]) -> tuple[str, ...]:
    if platforms is None:
        return (tensors[0].device.type if tensors else "cpu",)
    chosen = (platforms,) if isinstance(platforms, str) else tuple(dict.fromkeys(platforms))
    if not chosen or not set(chosen) <= set(devices.PLATFORMS):
        raise ValueError(f"export: expected platforms among {', '.join(devices.PLATFORMS)}, got {platforms!r}")
    return chosen


def export(
    mod: Module,
    args: tuple[Any, ...],
    kwargs: dict[str, Any] | None = None,
    *,
    platforms: str | Sequence[str] | None = None,
) -> ExportedProgram:
    """Records `mod(*args, **kwargs)` for these shapes and dtypes. It changes neither the module nor the arguments.

    `platforms` are among "cpu", "cuda" and "tpu", present or not. The default is that of the arguments.
    """
    if not isinstance(mod, Module) or not isinstance(args, tuple):
        raise TypeError(
            f"export: expected a lazy Module and a tuple, got {type(mod).__name__} and {type(args).__name__}"
        )
    examples: list[Tensor] = []
    skeleton = trees.flatten((args, kwargs or {}), examples)
    state = [*mod.named_parameters(), *mod.named_buffers()]
    chosen = _chosen_platforms(platforms, [*examples, *(tensor for _, tensor in state)])
    names: dict[Storage, str] = {}
    for name, tensor in state:
        names.setdefault(tensor._storage, name)
    results: list[Tensor] = []
    with Capture("export") as capture, no_grad():
        weights = [
            _Weight(name, value=storage.node, placeholder=capture.stand_in(storage)) for storage, name in names.items()
        ]
        inputs = [capture.placeholder(example) for example in examples]
        given = {weight.name: weight.placeholder for weight in weights}
        given |= {f"input.{place}": node_of(tensor) for place, tensor in enumerate(inputs)}
        recorded_args, recorded_kwargs = trees.unflatten(skeleton, iter(inputs))
        trees.flatten(mod(*recorded_args, **recorded_kwargs), results)
        outputs = {f"output.{place}": node_of(tensor) for place, tensor in enumerate(results)}
        for (name, before), storage in zip(given.items(), [*names, *(tensor._storage for tensor in inputs)]):
            if storage.node is not before:
                outputs[name] = storage.node
    return ExportedProgram(weights, list(given.values())[len(weights) :], outputs, chosen)
