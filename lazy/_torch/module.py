"""The module that holds the weights of a model from PyTorch, and a program for each of its modes."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from types import MethodType
from typing import Any, Self

import torch
from torch.utils._pytree import tree_map
from torch.utils.dlpack import from_dlpack

import lazy
from lazy._torch import custom_gradients
from lazy._torch.program import Program
from lazy._torch.values import tensor_of
from lazy.nn.modules.module import Module
from lazy.nn.parameter import Parameter


def _copy_state(program: Any, root: Module) -> None:
    specs = program.graph_signature.input_specs
    transient = {spec.target: program.constants[spec.target] for spec in specs if spec.persistent is False}
    trained = set(program.graph_signature.parameters)
    copies: dict[Any, Any] = {}
    for path, source in (dict(program.state_dict) | transient).items():
        *parents, name = path.split(".")
        owner = root
        for part in parents:
            if part not in owner._modules:
                owner.add_module(part, Module())
            owner = owner._modules[part]
        is_parameter = path in trained or isinstance(source, torch.nn.Parameter)
        # In a program from a file, tied weights are different objects on the same memory.
        key = source.data_ptr() or id(source), source.shape, source.stride(), source.dtype, is_parameter
        if key not in copies:
            copies[key] = Parameter(tensor_of(source), source.requires_grad) if is_parameter else tensor_of(source)
        if is_parameter:
            owner.register_parameter(name, copies[key])
        else:
            owner.register_buffer(name, copies[key], persistent=path not in transient)


class ImportedModule(Module):
    """A model from PyTorch. `trace` exports it in a mode; without that, it has only the mode of `program`."""

    def __init__(self, program: Any, trace: Callable[[bool], Any] | None = None, training: bool = False) -> None:
        super().__init__()
        first = Program(program)
        self._trace = trace
        self._programs = {training: first} if trace else {True: first, False: first}
        _copy_state(program, self)

        def forward(module: ImportedModule, /, *args: Any, **kwargs: Any) -> Any:
            return module._run(args, kwargs)

        # Export takes the names of the inputs from the signature.
        vars(forward)["__signature__"] = first.signature()
        self.forward = MethodType(forward, self)
        super().train(training if trace else True in first.modes)

    def _program(self, mode: bool) -> Program:
        if self._trace and mode not in self._programs:
            self._programs[mode] = Program(self._trace(mode))
        return self._programs[mode]

    def train(self, mode: bool = True) -> Self:
        """Sets the mode. The first change traces the source again."""
        if isinstance(mode, bool) and self._program(mode).modes == {not mode} and self._trace is None:
            warnings.warn(
                f"from_torch: the dropouts and batch norms of an ExportedProgram stay at training={not mode}. "
                "Import the module itself to change modes.",
                stacklevel=2,
            )
        return super().train(mode)

    def _run(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        program = self._program(self.training)
        leaves = program.flattened(args, kwargs)
        first = next(self.parameters(), None)
        first = next(filter(lazy.is_tensor, [first, *leaves]), None)
        with lazy.get_default_device() if first is None else first.device:
            return program.run(self, leaves)


def _example(value: Any) -> Any:
    return from_dlpack(value.detach().cpu()) if lazy.is_tensor(value) else value


def import_model(source: Any, args: Any, kwargs: Any, dynamic_shapes: Any) -> ImportedModule:
    if isinstance(source, torch.export.ExportedProgram):
        if args or kwargs or dynamic_shapes is not None:
            raise TypeError("from_torch: an ExportedProgram is traced already, and takes no inputs or dynamic_shapes")
        custom_gradients.warn_from_traces(source)
        return ImportedModule(source)
    if not isinstance(source, torch.nn.Module):
        raise TypeError(f"from_torch: expected a torch.nn.Module or an ExportedProgram, got {type(source).__name__}")
    if not isinstance(args, tuple) and not (args is None and kwargs):
        raise TypeError(f"from_torch: expected a tuple of example inputs as args, got {type(args).__name__}")
    args, kwargs = tree_map(_example, (args or (), kwargs))

    def trace(mode: bool) -> Any:
        modes = {module: module.training for module in source.modules()}
        try:
            if mode != source.training:
                source.train(mode)
            with torch.enable_grad(), source.register_forward_hook(custom_gradients.warn_from_history):
                return torch.export.export(source, args, kwargs, dynamic_shapes=dynamic_shapes)
        except Exception as error:
            advice = " Call it with use_cache=False." if "Cache'> in output" in str(error) else ""
            error.add_note(f"from_torch: torch.export could not trace the module with training={mode}.{advice}")
            raise
        finally:
            for module, training in modes.items():
                module.training = training

    return ImportedModule(trace(source.training), trace, source.training)
