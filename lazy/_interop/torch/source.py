"""A `torch.nn.Module` with its examples, which can be traced again and again and is left as it was."""

from __future__ import annotations

import logging
import pickle
import random
import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_leaves, tree_map
from torch.utils.dlpack import from_dlpack

import lazy
from lazy._interop.torch import marks, sizes
from lazy._interop.torch.program import Program
from lazy._interop.torch.python_state import Snapshot, is_plain, mentioned
from lazy.export._dims import Dim, _Hint

#: The path of a module, one of its attributes, and the value that this is to have.
Settings = tuple[tuple[str, str, Any], ...]
#: Positional and keyword arguments.
Arguments = tuple[tuple[Any, ...], dict[str, Any]]


def example(value: Any) -> Any:
    """A tensor of its own. PyTorch would trace one that is given twice as a single input, and write to an example."""
    if lazy.is_tensor(value):
        return from_dlpack(value.detach().cpu()).clone()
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


def _freed(wish: Any) -> Any:
    return wish if wish is None or isinstance(wish, int) or wish == torch.export.Dim.STATIC else torch.export.Dim.AUTO


def _resized(value: Any, shape: Any) -> Any:
    """An example of another shape, with the elements that it has."""
    if not torch.is_tensor(value):
        return shape[0] if shape else value
    elements = value.detach().flatten() if value.numel() else value.new_zeros(1)
    count = torch.Size(shape).numel()
    return elements.repeat(-(-count // len(elements)))[:count].view(shape).requires_grad_(value.requires_grad)


def _other(value: Any) -> Any:
    if not torch.is_tensor(value):
        return value
    return (
        value.detach() * 0.75 + 0.125 if value.is_floating_point() else value.detach().flatten().roll(1).view_as(value)
    )


def _agree(first: Any, second: Any) -> bool:
    def same(a: Any, b: Any) -> bool:
        if isinstance(a, np.ndarray):
            return np.array_equal(a, b)
        if not torch.is_tensor(a) or not torch.is_tensor(b):
            return not is_plain(a) or repr(a) == repr(b)
        return a.shape == b.shape and a.dtype == b.dtype and torch.allclose(a, b, 1e-3, 1e-5, equal_nan=True)

    (ours, theirs) = tree_leaves(first), tree_leaves(second)
    return len(ours) == len(theirs) and all(map(same, ours, theirs))


def _random_state() -> Any:
    return random.getstate(), pickle.dumps(np.random.get_state())


class Source:
    """Its attributes count as they were at the import. The globals and closures of its code count as they are now."""

    def __init__(self, module: Any, args: Any, kwargs: Any, dynamic_shapes: Any, allows_caches: bool = True) -> None:
        self._allows_caches = allows_caches
        self._module, self._examples = module, tree_map(example, (args, kwargs or {}))
        self._dynamic_shapes = tree_map(_size, dynamic_shapes)
        self.members = dict(module.named_modules(remove_duplicate=False))
        self._code = Snapshot([module], follows_code=False).code
        self._look_outside()
        self._at_import = self._own_state()
        #: Rises when something outside has changed, which outdates the programs.
        self.generation = 0
        #: Each member's plain attributes.
        self.attributes = {
            path: {name: value for name, value in vars(member).items() if is_plain(value) and name[0] != "_"}
            for path, member in self.members.items()
        }
        kinds = {kind: _names_of(kind) for kind in set(map(type, self.members.values()))}
        #: The names of the attributes that each member has, or may look for.
        self.names = {path: kinds[type(member)] | vars(member).keys() for path, member in self.members.items()}

    def __deepcopy__(self, memo: Any) -> Source:
        return self

    def _look_outside(self) -> None:
        self._outside = Snapshot(self._code, set(map(id, self.members.values())))

    def _own_state(self) -> Snapshot:
        return Snapshot([self._module], self._outside.seen, follows_code=False)

    def refresh(self) -> int:
        """The present `generation`."""
        if self._outside.changes():
            self.generation += 1
            self._look_outside()
        return self.generation

    @contextmanager
    def set_to(self, settings: Settings) -> Iterator[Any]:
        own, outside = self._own_state(), Snapshot(self._code, set(map(id, self.members.values())))
        states = random.getstate(), np.random.get_state()
        try:
            self._at_import.restore()
            for path, name, value in settings:
                setattr(self.members[path], name, value)
            yield self._module
        finally:
            own.restore()
            outside.restore()
            random.setstate(states[0])
            np.random.set_state(states[1])

    @contextmanager
    def _rehearsal(self, settings: Settings) -> Iterator[Any]:
        """For real calls, after which the buffers and the weights are as they were too."""
        tables = [(member._buffers, dict(member._buffers)) for member in self.members.values()]
        state = [(x, x.data, x.detach().clone()) for x in (*self._module.buffers(), *self._module.parameters())]
        with self.set_to(settings) as module, torch.no_grad(), torch.random.fork_rng(()):
            loose = [(x, x.data, x.clone()) for x in self._at_import.values().values() if torch.is_tensor(x)]
            try:
                yield module
            finally:
                for table, contents in tables:
                    table.clear()
                    table.update(contents)
                for tensor, memory, values in state + loose:
                    tensor.data = memory
                    if not torch.equal(memory, values):
                        memory.copy_(values)

    def _is_only_a_cache(self, settings: Settings) -> bool:
        """Whether a call's result and the state that it leaves are the same with or without another call before it."""
        outcomes = []
        for calls in ([tree_map(_other, self._examples), self._examples], [self._examples]):
            with self._rehearsal(settings) as module:
                buffers = [(x, x.clone()) for x in module.buffers()]
                for args, kwargs in calls:
                    for buffer, values in buffers:
                        buffer.copy_(values)
                    torch.manual_seed(0)
                    result = module(*tree_map(example, args), **tree_map(example, kwargs))
                outcomes.append(tree_map(example, [result, Snapshot([module]).values()]))
        return _agree(*outcomes)

    def _exported(self, settings: Settings, examples: Arguments, wishes: Any, keeps_gradients: bool) -> Any:
        active, changes = ExitStack(), list[str]()

        def enter(module: Any, args: Any) -> None:
            before, draws = Snapshot([module]), _random_state()

            def leave() -> None:
                kept = set(before.tensor_attributes())
                changes.extend(["random"] * (draws != _random_state()))
                changes.extend(path for path in before.changes() if path not in kept)

            active.callback(leave)
            active.enter_context(marks.Marker(keeps_gradients).installed())

        with self.set_to(settings) as module, torch.enable_grad(), active, warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The tensor attribute.* assigned during export")
            module.register_forward_pre_hook(enter, prepend=True)
            module.register_forward_hook(lambda *arguments: active.close(), always_call=True)
            try:
                program = torch.export.export(module, *tree_map(example, examples), dynamic_shapes=wishes)
            except Exception as error:
                advice = " Call it with use_cache=False." if "Cache'> in output" in str(error) else ""
                error.add_note(f"from_torch: torch.export failed with training={module.training}.{advice}")
                raise
        if "random" in changes:
            raise NotImplementedError(
                "from_torch: forward draws from Python's or NumPy's random numbers, and the graph would keep one draw "
                "for good. Draw with torch, or import the model in a mode in which it does not."
            )
        if changes and not (self._allows_caches and self._is_only_a_cache(settings)):
            raise NotImplementedError(
                f"from_torch: forward changes {', '.join(changes[:3])}, which the graph would keep at one value for "
                "good. Keep that state in a buffer, with register_buffer."
            )
        return program

    def _hooked_member(self) -> str | None:
        tables = torch.nn.modules.module._global_backward_hooks, torch.nn.modules.module._global_backward_pre_hooks
        for path, member in self.members.items():
            if member._backward_hooks or member._backward_pre_hooks or any(tables):
                return f"the module {path or type(member).__name__!r} has a backward hook"
        return None

    def trace(self, settings: Settings, shapes: list[Any] | None = None) -> tuple[Program, Any]:
        """Our program and PyTorch's. `shapes` has that of each input, where the examples' would not do."""
        examples, wishes = self._examples, self._dynamic_shapes
        if shapes is not None:
            supply = iter(shapes)
            examples, wishes = tree_map(lambda x: _resized(x, next(supply)), examples), tree_map(_freed, wishes)
        with self.set_to(settings):
            lost = self._hooked_member()
        # PyTorch remarks on a size of 1 that is said to be dynamic, and here that is our doing.
        log, is_shown = logging.getLogger("torch._export.non_strict_utils"), lambda record: shapes is None
        log.addFilter(is_shown)
        try:
            exported = self._exported(settings, examples, wishes, lost is None)
            return Program(exported, lost), exported
        except marks.Untraceable as error:
            exported = self._exported(settings, examples, wishes, False)
            return Program(exported, str(error)), exported
        finally:
            log.removeFilter(is_shown)

    def holds_at_one(self, settings: Settings, program: Program, exported: Any, symbols: frozenset[str]) -> bool:
        """`torch.export` takes each dynamic size to be over 1, and keeps no record of a branch on that."""
        known = program.symbols_of(tree_leaves(self._examples)) | dict.fromkeys(symbols, 1)
        supply = (
            [size if isinstance(size, int) else sizes.evaluate(size, known) for size in shape]
            for shape in program.input_shapes
        )
        args, kwargs = tree_map(lambda x: _resized(x, next(supply)), self._examples)
        if program.broken_condition(tree_leaves((args, kwargs))):
            return True
        outcomes = []
        for is_source in (True, False):
            with self._rehearsal(settings) as module:
                torch.manual_seed(0)
                try:
                    function = module if is_source else exported.module(check_guards=False)
                    outcomes.append(function(*tree_map(example, args), **tree_map(example, kwargs)))
                except Exception:
                    # A size that the source refuses is not one at which the two can differ.
                    return is_source
        return _agree(*outcomes)


def _names_of(kind: type) -> set[str]:
    own: list[Mapping[str, Any]] = [vars(base) for base in kind.__mro__ if base not in (torch.nn.Module, object)]
    codes = [member.__code__ for members in own for member in members.values() if hasattr(member, "__code__")]
    return {name for members in own for name in members} | {name for code in codes for name in mentioned(code)}
