"""Which of a model's initializers are trained: by its exporter's record, or else by the places where they stand."""

from __future__ import annotations

import re
from collections.abc import Container, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import GraphProto, NodeProto

from lazy.onnx._graph import Step

#: The inputs of each operator that are its weights.
_WEIGHTS: dict[str, Container[int]] = {
    **dict.fromkeys(("Conv", "ConvTranspose", "Gemm"), (1, 2)),
    **dict.fromkeys(
        ("BatchNormalization", "InstanceNormalization", "LayerNormalization", "GroupNormalization"), (1, 2)
    ),
    **dict.fromkeys(("MatMul", "PRelu", "RMSNormalization"), (1,)),
    **dict.fromkeys(("RNN", "GRU", "LSTM"), (1, 2, 3, 7)),
    "DeformConv": (1, 3),
    "Gather": (0,),
    "Einsum": range(9),
}
#: These only move or convert the elements of their first input.
_MOVES = "Identity", "Cast", "CastLike", "Transpose", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Expand", "Slice"
_PRODUCTS = "Conv", "ConvTranspose", "Gemm", "MatMul", "Einsum"
_NORMS = "InstanceNormalization", "LayerNormalization", "LpNormalization", "MeanVarianceNormalization"
_MOST_EXAMINED = 1 << 16
_SIGNATURE = "pkg.torch.export.ExportedProgram.graph_signature"


def recorded(graph: GraphProto) -> dict[str, bool]:
    """Whether each initializer was a parameter, as far as PyTorch's exporter has noted that."""
    text = "".join(entry.value for entry in graph.metadata_props if entry.key == _SIGNATURE)
    kinds = re.findall(r": (PARAMETER|BUFFER|CONSTANT_TENSOR) target='(.*?)'", text)
    record = {name: kind == "PARAMETER" for kind, name in kinds}
    values: list[Any] = [*graph.value_info, *graph.input, *graph.initializer]
    for value in values:
        for entry in value.metadata_props:
            if entry.key.endswith("InputSpec.kind"):
                record[value.name] = entry.value == "PARAMETER"
            elif entry.key.endswith(".folded_from") and kinds:
                sources = re.findall(r"'(.*?)'", entry.value)
                record.setdefault(value.name, any(record.get(source, False) for source in sources))
    return record


def is_formula(array: NDArray[Any]) -> bool:
    """Whether the values are those of a mask, of a table of sines or cosines, or of rotary frequencies."""
    head = array.reshape(-1)[:_MOST_EXAMINED].astype(np.float32)
    if head.size < 2 or head.min() == head.max():
        return False
    if np.isin(head, (0, 1)).all() or not np.isfinite(head).all():
        return True
    if array.size == max(array.shape):
        return bool(head.size > 2 and head[0] == 1 and np.allclose(head[1:], head[:-1] * head[1], 1e-2, 0))
    column = array.reshape(-1, array.shape[-1])[:16, 0].astype(np.float32)
    return len(column) > 2 and any(
        np.allclose(column, wave(np.arange(len(column))), 0, 1e-2) for wave in (np.sin, np.cos)
    )


def is_uniform(array: NDArray[Any]) -> bool:
    """Exporters store equal weights once, and those of new norms are equal. Training must not keep them so."""
    return (
        array.dtype.kind in "fV"
        and array.size > 0
        and bool(array.flat[0] == array.flat[-1] == array.min() == array.max())
    )


def owner_of(node: NodeProto) -> str | None:
    """The path of the module that made a node, if PyTorch's exporter has noted it."""
    scopes = [entry.value for entry in node.metadata_props if entry.key == "pkg.torch.onnx.name_scopes"]
    paths: list[str] = re.findall(r"'(.*?)'", "".join(scopes))
    return paths[-2] if len(paths) > 1 else None


class Places:
    """Finds the values in a weight's place. `static` are those that may be initializers."""

    def __init__(self, steps: Sequence[Step], static: Iterable[str]) -> None:
        self._static, self._makers = set(static), {name: step for step in steps for name in step.outputs}
        #: Each value, with whether it has to be a vector to count, as the bias of a product is.
        self.found: dict[str, bool] = {}
        for step in steps:
            needs = step.inputs[:1] if step.kind in _MOVES else step.needs()
            if self._static.issuperset(filter(None, needs)):
                self._static.update(step.outputs)
        for step in steps:
            for name, is_vector in self._weights_of(step):
                self.add(name, is_vector)

    def add(self, name: str, is_vector: bool) -> None:
        """A weight may be computed from initializers, as a transposed or a normalized one is."""
        waiting = [name]
        while waiting:
            name = waiting.pop()
            if name in self._static and (name not in self.found or self.found[name] > is_vector):
                self.found[name] = is_vector
                if (step := self._makers.get(name)) is not None:
                    waiting += step.inputs[:1] if step.kind in _MOVES else step.inputs

    def _maker(self, name: str) -> Step | None:
        step = self._makers.get(name)
        while step is not None and step.kind in _MOVES:
            step = self._makers.get(step.inputs[0])
        return step

    def _is_spread(self, name: str) -> bool:
        """Whether a value is a norm's divisor or its reciprocal, and comes from the data."""
        step = self._maker(name)
        if step is None or name in self._static:
            return False
        if step.kind in ("Reciprocal", "Div", "Clip", "Add"):
            return any(map(self._is_spread, step.inputs[-1:] if step.kind == "Div" else step.inputs))
        return step.kind in ("Sqrt", "ReduceL2", "Pow")

    def _is_normalized(self, name: str) -> bool:
        step = self._maker(name)
        if step is not None and step.kind in ("Div", "Mul"):
            return any(map(self._is_spread, step.inputs))
        return step is not None and step.kind in _NORMS

    def _takes_bias(self, name: str) -> bool:
        step = self._maker(name)
        if step is None or not any(source in self._static for source in step.inputs):
            return False
        return step.kind in _PRODUCTS or (step.kind == "Mul" and any(map(self._is_normalized, step.inputs)))

    def _weights_of(self, step: Step) -> list[tuple[str, bool]]:
        if step.kind in ("Add", "Mul") and len(step.inputs) == 2:
            follows = self._takes_bias if step.kind == "Add" else self._is_normalized
            pairs = [(name, self._maker(other)) for name, other in (step.inputs, step.inputs[::-1]) if follows(other)]
            return [(name, maker is not None and maker.kind in _PRODUCTS) for name, maker in pairs]
        if step.kind == "Einsum" and not re.search(
            r"([a-zA-Z]).*,.*\1.*->(?!.*\1)", step.attributes.get("equation", "")
        ):
            return []
        return [(name, False) for place, name in enumerate(step.inputs) if place in _WEIGHTS.get(step.kind, ())]
