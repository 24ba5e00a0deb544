"""The module that holds a model's weights, checks its inputs and runs its graph."""

from __future__ import annotations

import os
from operator import attrgetter
from typing import Any

import numpy as np

import lazy
from lazy._checkpoint.reading import Unreadable
from lazy._core.device import name_of
from lazy._core.record import from_host
from lazy._core.tensor import is_tensor
from lazy._ops.define.elementwise import not_an_operand
from lazy.nn.modules.module import Module
from lazy.nn.parameter import Parameter
from lazy.onnx._builder import Builder, Weight, declared_type
from lazy.onnx._file import ModelFile, Source
from lazy.onnx._values import as_tensor

_ROLES = {True: "parameter", False: "buffer"}


def _register(root: Module, weight: Weight) -> str:
    """Puts a weight at the path that its name spells, and returns the path. A name that is taken gains a "_"."""
    *parents, last = (part or "_" for part in weight.name.split("."))
    owner, path = root, []
    for part in parents:
        while hasattr(owner, part) and part not in owner._modules:
            part += "_"
        if part not in owner._modules:
            owner.add_module(part, Module())
        owner = owner._modules[part]
        path.append(part)
    while hasattr(owner, last):
        last += "_"
    tensor = from_host(np.asarray(weight.array, order="C"), name_of(None))
    if weight.is_trained:
        owner.register_parameter(last, Parameter(tensor))
    else:
        owner.register_buffer(last, tensor)
    return ".".join([*path, last])


def _result(value: Any) -> Any:
    """An output that shares no memory with an input, a weight or a constant."""
    if isinstance(value, list):
        return list(map(_result, value))
    return None if value is None else as_tensor(value).clone(memory_format=lazy.contiguous_format)


class ImportedModule(Module):
    """An ONNX model. Its graph fixes what dropout and batch norm do, so `train` and `eval` change nothing."""

    def __init__(self, file: ModelFile, subject: str, chosen: dict[str, bool]) -> None:
        super().__init__()
        builder = Builder(file, chosen=chosen)
        self._graph = builder.model()
        builder.refuse_unsupported(f"onnx.load: {subject}")
        held = {weight.name: weight.is_trained for weight in builder.weights}
        for name in (name for name, is_trained in chosen.items() if held.get(name) != is_trained):
            raise ValueError(f"onnx.load: {subject} has no initializer {name!r} that can be a {_ROLES[chosen[name]]}")
        #: The names of the inputs and of the outputs, in order.
        self.input_names, self.output_names = tuple(self._graph.inputs), tuple(self._graph.outputs)
        types = {value.name: value.type for value in file.model.graph.input}
        #: Each input's dtype and shape, each None if it is not declared. A size that is not fixed is a string.
        self.input_types = {name: declared_type(types[name]) for name in self.input_names}
        self._optional = {name for name in self.input_names if types[name].HasField("optional_type")}
        self._paths: list[str] = []
        self._paths += [_register(self, weight) for weight in builder.weights]
        self.eval()

    def _bound(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
        given = dict(zip(self.input_names, args)) | kwargs
        if len(args) > len(self.input_names):
            problem = f"got {len(args)} inputs"
        elif unknown := [name for name in kwargs if name not in self.input_names]:
            problem = f"there is no input {unknown[0]!r}"
        elif twice := [name for name in self.input_names[: len(args)] if name in kwargs]:
            problem = f"the input {twice[0]!r} is given twice"
        elif missing := [name for name in self.input_names if given.get(name) is None and name not in self._optional]:
            problem = f"the input {missing[0]!r} is missing"
        else:
            return [given.get(name) for name in self.input_names]
        raise TypeError(f"onnx: {problem}. The model takes {', '.join(map(repr, self.input_names)) or 'none'}.")

    def _checked(self, name: str, value: Any) -> Any:
        dtype, shape = self.input_types[name]
        if value is None:
            return None
        if dtype is None and isinstance(value, list | tuple):
            return [self._checked(name, item) for item in value]
        if isinstance(value, np.ndarray | np.generic):
            value = lazy.tensor(value)
        if not is_tensor(value):
            raise not_an_operand(f"onnx: the input {name!r}", value, "a Tensor or a NumPy array")
        if dtype not in (None, value.dtype):
            # After `half()` and the like, floats come in the dtype of the weights.
            weight = next(self.parameters(), None)
            if not dtype.is_floating_point or weight is None or weight.dtype is not value.dtype:
                raise TypeError(f"onnx: expected the input {name!r} to be {dtype}, got {value.dtype}")
        if shape is not None:
            fixed = [(wanted, size) for wanted, size in zip(shape, value.shape) if type(wanted) is int]
            if len(shape) != value.ndim or any(wanted != size for wanted, size in fixed):
                raise RuntimeError(f"onnx: expected the input {name!r} to have shape {shape}, got {tuple(value.shape)}")
        return value

    def forward(self, /, *args: Any, **kwargs: Any) -> Any:
        inputs = self._bound(args, kwargs)
        weights: dict[str | int, Any] = {number: attrgetter(path)(self) for number, path in enumerate(self._paths)}
        first = next(filter(is_tensor, [*weights.values(), *inputs]), None)
        with lazy.get_default_device() if first is None else first.device:
            inputs = list(map(self._checked, self.input_names, inputs))
            outputs = tuple(map(_result, self._graph.run(inputs, weights)))
        return outputs[0] if len(outputs) == 1 else outputs

    def extra_repr(self) -> str:
        return f"inputs={self.input_names}, outputs={self.output_names}"


def load_module(source: Source, chosen: dict[str, bool]) -> ImportedModule:
    subject = repr(os.fspath(source)) if isinstance(source, str | os.PathLike) else "the model"
    try:
        return ImportedModule(ModelFile(source), subject, chosen)
    except Unreadable as error:
        raise error.kind(f"onnx.load: cannot read {subject}: {error}") from None
