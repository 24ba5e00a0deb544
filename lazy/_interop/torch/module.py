"""The module that holds the weights of a model from PyTorch, and a program for each of its modes."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from types import MethodType
from typing import Any, NoReturn, Self

import torch
from torch.utils._pytree import tree_leaves, tree_map
from torch.utils.dlpack import from_dlpack

import lazy
from lazy._interop.torch import custom_gradients
from lazy._interop.torch.program import Program
from lazy._interop.torch.values import tensor_of
from lazy.export._dims import Dim, _Hint
from lazy.nn.modules.module import Module
from lazy.nn.parameter import Parameter

#: Whether each module of a model is training, by path.
Modes = tuple[tuple[str, bool], ...]


class Part(Module):
    """Stands where the source has a module. It has that one's weights and mode, but the graph never calls it."""

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError("from_torch: only the whole model can be called or hooked, and none of its children")

    forward = register_forward_hook = register_forward_pre_hook = _refuse
    register_backward_hook = register_full_backward_hook = register_full_backward_pre_hook = _refuse


def _can_stand_for(part: Module | None, member: Any) -> bool:
    """A new head is the one replacement that is all weights, with no code or setting that the graph would miss."""
    if type(part) is lazy.nn.Linear and type(member) is torch.nn.Linear:
        return (part.bias is None) == (member.bias is None)
    return type(part) is Part


def _part_at(root: Module, path: str) -> Module:
    for name in filter(None, path.split(".")):
        if name not in root._modules:
            root.add_module(name, Part())
        root = root.get_submodule(name)
    return root


def _copy_state(program: Any, root: Module) -> None:
    specs = program.graph_signature.input_specs
    transient = {spec.target: program.constants[spec.target] for spec in specs if spec.persistent is False}
    trained = set(program.graph_signature.parameters)
    copies: dict[Any, Any] = {}
    for path, source in (dict(program.state_dict) | transient).items():
        parent, _, name = path.rpartition(".")
        owner = _part_at(root, parent)
        is_parameter = path in trained or isinstance(source, torch.nn.Parameter)
        # In a program from a file, tied weights are different objects on the same memory.
        key = source.data_ptr() or id(source), source.shape, source.stride(), source.dtype, is_parameter
        if key not in copies:
            copies[key] = Parameter(tensor_of(source), source.requires_grad) if is_parameter else tensor_of(source)
        if is_parameter:
            owner.register_parameter(name, copies[key])
        else:
            owner.register_buffer(name, copies[key], persistent=path not in transient)


def _example(value: Any) -> Any:
    """A tensor of its own. PyTorch would trace one that is given twice as a single input, and write to an example."""
    if lazy.is_tensor(value):
        return from_dlpack(value.detach().cpu())
    return value.detach().clone().requires_grad_(value.requires_grad) if torch.is_tensor(value) else value


def _size(wish: Any) -> Any:
    """PyTorch's form of one of our `Dim`s."""
    if isinstance(wish, _Hint):
        return getattr(torch.export.Dim, wish.name)
    if not isinstance(wish, Dim):
        return wish
    least, most = wish._bounds
    root = torch.export.Dim(wish._name, min=least, max=most)
    return root if (wish._scale, wish._offset) == (1, 0) else root * wish._scale + wish._offset


class _Source:
    """A `torch.nn.Module` with its examples. It is left as it was."""

    def __init__(self, module: Any, args: Any, kwargs: Any, dynamic_shapes: Any) -> None:
        self._module, self._examples = module, tree_map(_example, (args, kwargs))
        self._dynamic_shapes = tree_map(_size, dynamic_shapes)
        self.members = dict(module.named_modules(remove_duplicate=False))

    def __deepcopy__(self, memo: Any) -> _Source:
        return self

    def modes(self) -> Modes:
        return tuple((path, member.training) for path, member in self.members.items())

    def _set(self, modes: Modes) -> None:
        for path, training in modes:
            self.members[path].training = training

    @contextmanager
    def in_modes(self, modes: Modes) -> Iterator[Any]:
        before = self.modes()
        try:
            self._set(modes)
            yield self._module
        finally:
            self._set(before)

    def trace(self, modes: Modes) -> Any:
        hook = self._module.register_forward_hook(custom_gradients.warn_from_history)
        with self.in_modes(modes) as module, torch.enable_grad(), hook:
            try:
                args, kwargs = tree_map(_example, self._examples)
                return torch.export.export(module, args, kwargs, dynamic_shapes=self._dynamic_shapes)
            except Exception as error:
                advice = " Call it with use_cache=False." if "Cache'> in output" in str(error) else ""
                error.add_note(f"from_torch: torch.export failed with training={module.training}.{advice}")
                raise


class ImportedModule(Module):
    """A model from PyTorch. Without a `source` to trace again, it has only the mode of `program`."""

    def __init__(self, program: Any, source: _Source | None = None) -> None:
        super().__init__()
        first, modes = Program(program), source.modes() if source else ()
        self.__source, self.__programs = source, {modes: first}
        for path, _ in modes:
            _part_at(self, path)
        _copy_state(program, self)

        def forward(module: ImportedModule, /, *args: Any, **kwargs: Any) -> Any:
            return module.__run(args, kwargs)

        # Export takes the names of the inputs from the signature.
        vars(forward)["__signature__"] = first.signature()
        self.forward = MethodType(forward, self)
        super().train(True in first.modes)
        self.__set(modes)

    def __set(self, modes: Modes) -> None:
        for path, training in modes:
            self.get_submodule(path).training = training

    def __modes(self) -> Modes:
        if self.__source is None:
            return ()
        parts = dict(self.named_modules(remove_duplicate=False))
        for path, member in self.__source.members.items():
            if path and not _can_stand_for(parts.get(path), member):
                raise NotImplementedError(
                    f"from_torch: {path!r} was traced as a {type(member).__name__}, so the graph cannot run what has "
                    "taken its place. Change the source, and import it again."
                )
        return tuple((path, parts[path].training) for path in self.__source.members)

    def train(self, mode: bool = True) -> Self:
        """Sets the modes as the source's own `train` would. The first call in new modes traces the source again."""
        super().train(mode)
        if self.__source is not None:
            with self.__source.in_modes(self.__modes()) as module:
                module.train(mode)
                self.__set(self.__source.modes())
        elif self.__programs[()].modes == {not mode}:
            warnings.warn(
                f"from_torch: the dropouts and batch norms of an ExportedProgram stay at training={not mode}. "
                "Import the module itself to change modes.",
                stacklevel=2,
            )
        return self

    def __run(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if (modes := self.__modes()) not in self.__programs:
            assert self.__source is not None
            self.__programs[modes] = Program(self.__source.trace(modes))
        program = self.__programs[modes]
        leaves = program.flattened(args, kwargs)
        first = next(self.parameters(), None)
        first = next(filter(lazy.is_tensor, [first, *leaves]), None)
        with lazy.get_default_device() if first is None else first.device:
            return program.run(self, leaves)


def _warn_of_merged_inputs(program: Any) -> None:
    tensors = list(filter(torch.is_tensor, tree_leaves(program.example_inputs)))
    if len(set(map(id, tensors))) < len(tensors):
        warnings.warn(
            "from_torch: the program was exported with one tensor given as two inputs, and reads only one of them. "
            "Export it again with a clone.",
            stacklevel=1,
        )


def import_model(model: Any, args: Any, kwargs: Any, dynamic_shapes: Any) -> ImportedModule:
    if isinstance(model, torch.export.ExportedProgram):
        if args or kwargs or dynamic_shapes is not None:
            raise TypeError("from_torch: an ExportedProgram is traced already, and takes no inputs or dynamic_shapes")
        custom_gradients.warn_from_traces(model)
        _warn_of_merged_inputs(model)
        return ImportedModule(model)
    if not isinstance(model, torch.nn.Module) or isinstance(model, torch.jit.ScriptModule):
        raise TypeError(f"from_torch: expected a torch.nn.Module or an ExportedProgram, got {type(model).__name__}")
    if not isinstance(args, tuple) and not (args is None and kwargs):
        raise TypeError(f"from_torch: expected a tuple of example inputs as args, got {type(args).__name__}")
    source = _Source(model, args or (), kwargs, dynamic_shapes)
    return ImportedModule(source.trace(source.modes()), source)
