"""A `torch.nn.Module` with its examples, which can be traced again and again and is left as it was."""

from __future__ import annotations

import logging
import pickle
import random
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_leaves, tree_map

from lazy._interop.torch import marks, sizes
from lazy._interop.torch.examples import (
    Arguments,
    Flags,
    agree,
    enlarged,
    example,
    flagged,
    flags_of,
    freed,
    other,
    pytorch_dim,
    requiring,
    resized,
)
from lazy._interop.torch.program import Program
from lazy._interop.torch.python_state import Snapshot, is_plain, mentioned

#: The path of a module, one of its attributes, and the value that this is to have.
Settings = tuple[tuple[str, str, Any], ...]
_ABOUT_GRAD = frozenset({"requires_grad", "is_grad_enabled", "is_inference_mode_enabled", "grad_fn"})
_TRIAL_DRAWS = 8


def _random_state() -> Any:
    return random.getstate(), pickle.dumps(np.random.get_state())


class Source:
    """Its attributes count as they were at the import. The globals and closures of its code count as they are now."""

    def __init__(self, module: Any, args: Any, kwargs: Any, dynamic_shapes: Any, allows_caches: bool = True) -> None:
        self._allows_caches = allows_caches
        self._module, self._examples = module, tree_map(example, (args, kwargs or {}))
        self._dynamic_shapes = tree_map(pytorch_dim, dynamic_shapes)
        self.members = dict(module.named_modules(remove_duplicate=False))
        self._ids = set(map(id, self.members.values()))
        self._code = Snapshot([module], self._ids, follows_code=False).code
        self._look_outside()
        self._at_import = self._own_state()
        #: Rises when something outside has changed, which outdates the programs.
        self.generation = 0
        #: Each member's plain attributes.
        self.attributes = {
            path: {name: value for name, value in vars(member).items() if is_plain(value) and name[0] != "_"}
            for path, member in self.members.items()
        }
        held = {path: vars(x) | x._parameters | x._buffers | x._modules for path, x in self.members.items()}
        #: The names of each member's tensors and children.
        self.parts = {
            path: {name for name, value in each.items() if isinstance(value, torch.Tensor | torch.nn.Module)}
            for path, each in held.items()
        }
        kinds = {kind: _names_of(kind) for kind in set(map(type, self.members.values()))}
        #: The names of the attributes that each member has, or may look for.
        self.names = {path: kinds[type(member)] | held[path].keys() for path, member in self.members.items()}
        code = [names for kind, names in kinds.items() if not kind.__module__.startswith("torch.")]
        #: Whether its path may depend on what requires grad.
        self.heeds_grad = any(not _ABOUT_GRAD.isdisjoint(names) for names in (*code, self._outside.names))
        #: Whether PyTorch has been left to find the bounds of some sizes.
        self.has_free_sizes = any(
            wish in (torch.export.Dim.AUTO, torch.export.Dim.DYNAMIC) for wish in tree_leaves(self._dynamic_shapes)
        )
        #: The attributes that `forward` sets, and the last things outside that were found changed.
        self.written: set[str] = set()
        self.changed: list[str] = []

    def __deepcopy__(self, memo: Any) -> Source:
        return self

    def _look_outside(self) -> None:
        self._outside = Snapshot(self._code, (), self._ids).only_what_is_read()

    def _own_state(self) -> Snapshot:
        return Snapshot([self._module], self._ids, self._outside.seen, follows_code=False)

    def refresh(self) -> int:
        """The present `generation`."""
        if changed := self._outside.changes():
            self.generation, self.changed = self.generation + 1, changed
            self._look_outside()
        return self.generation

    def first_flags(self) -> Flags | None:
        return flags_of(True, self._module, tree_leaves(self._examples)) if self.heeds_grad else None

    @contextmanager
    def set_to(self, settings: Settings) -> Iterator[Any]:
        own, outside = self._own_state().with_copies(), Snapshot(self._code, (), self._ids).with_copies()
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
    def _rehearsal(self, settings: Settings) -> Iterator[Callable[..., Any]]:
        """For real calls, each with the same buffers and draws. Afterwards the weights are as they were too."""
        tables = [(member._buffers, dict(member._buffers)) for member in self.members.values()]
        state = [(x, x.data, x.detach().clone()) for x in (*self._module.buffers(), *self._module.parameters())]

        def put_back() -> None:
            for table, contents in tables:
                table.clear()
                table.update(contents)
            for tensor, memory, values in state:
                tensor.data = memory
                if not torch.equal(memory, values):
                    memory.copy_(values)

        def call(arguments: Arguments, function: Any = self._module) -> Any:
            put_back()
            cuda: Any = torch.cuda
            with torch.random.fork_rng(range(cuda.device_count()) if cuda.is_initialized() else ()):
                args, kwargs = tree_map(example, arguments)
                return tree_map(example, function(*args, **kwargs))

        with self.set_to(settings), torch.no_grad():
            try:
                yield call
            finally:
                put_back()

    def _is_only_a_cache(self, settings: Settings, program: Any) -> bool:
        """Whether a call's result and the state that it leaves are the same with or without another call before it."""

        def outcome(*calls: Arguments) -> list[Any]:
            with self._rehearsal(settings) as call:
                return [[*map(call, calls)][-1], Snapshot([self._module], self._ids).values()]

        alone = outcome(self._examples)
        if not agree(outcome(tree_map(other, self._examples), self._examples), alone):
            return False
        # A cache may stay larger after a larger call, but the result must not change.
        larger = enlarged(self._examples, program)
        try:
            return larger is None or agree(outcome(larger, self._examples)[0], alone[0])
        except (RuntimeError, IndexError, ValueError, AssertionError):
            return True

    def _ignores_draws(self, settings: Settings) -> bool:
        """Layer drop is often written so that it draws in evaluation mode too."""
        with self._rehearsal(settings) as call:
            if any(member.training for member in self.members.values()):
                return False
            first, *others = (call(self._examples) for _ in range(_TRIAL_DRAWS))
        return all(agree(first, later) for later in others)

    def _exported(
        self, settings: Settings, examples: Arguments, wishes: Any, flags: Flags | None, keeps_gradients: bool
    ) -> Any:
        active, changes = ExitStack(), list[str]()

        def enter(module: Any, args: Any) -> None:
            before, draws = Snapshot([module], self._ids), _random_state()

            def leave() -> None:
                kept = set(before.tensor_attributes())
                changes.extend(["random"] * (draws != _random_state()))
                changes.extend(path for path in before.changes() if path not in kept)

            active.callback(leave)
            active.enter_context(marks.Marker(keeps_gradients, self._ids).installed())

        with self.set_to(settings) as module, flagged(module, flags), active, warnings.catch_warnings():
            if any(x.is_meta for x in module.parameters()):
                raise RuntimeError("from_torch: the source has to be traced, and its weights are on the meta device")
            warnings.filterwarnings("ignore", "The tensor attribute.* assigned during export")
            module.register_forward_pre_hook(enter, prepend=True)
            module.register_forward_hook(lambda *arguments: active.close(), always_call=True)
            try:
                program = torch.export.export(module, *tree_map(example, examples), dynamic_shapes=wishes)
            except Exception as error:
                advice = " Call it with use_cache=False." if "Cache'> in output" in str(error) else ""
                error.add_note(f"from_torch: torch.export failed with training={module.training}.{advice}")
                raise
        if "random" in changes and not self._ignores_draws(settings):
            raise NotImplementedError(
                "from_torch: forward draws from Python's or NumPy's random numbers, and the graph would keep one draw "
                "for good. Draw with torch, or import the model in a mode in which it does not."
            )
        changes = [path for path in changes if path != "random"]
        self.written.update(changes)
        if changes and not (self._allows_caches and self._is_only_a_cache(settings, program)):
            raise NotImplementedError(
                f"from_torch: forward changes {', '.join(changes[:3])}, which the graph would keep at one value for "
                "good. Keep such state in a buffer, or import the model without the code or hook that changes it."
            )
        return program

    def _hooked_member(self) -> str | None:
        tables = torch.nn.modules.module._global_backward_hooks, torch.nn.modules.module._global_backward_pre_hooks
        for path, member in self.members.items():
            if member._backward_hooks or member._backward_pre_hooks or any(tables):
                return f"the module {path or type(member).__name__!r} has a backward hook"
        return None

    def trace(self, settings: Settings, flags: Flags | None, shapes: list[Any] | None = None) -> tuple[Program, Any]:
        """Our program and PyTorch's. `shapes` has that of each input, where the examples' would not do."""
        examples, wishes = self._examples, self._dynamic_shapes
        if shapes is not None:
            supply = iter(shapes)
            examples, wishes = tree_map(lambda x: resized(x, next(supply)), examples), tree_map(freed, wishes)
        if flags is not None:
            wanted = iter(flags.inputs)
            examples = tree_map(lambda x: requiring(x, next(wanted)), examples)
        with self.set_to(settings):
            lost = self._hooked_member()
        # PyTorch remarks on a size of 1 that is said to be dynamic, and here that is our doing.
        log, is_shown = logging.getLogger("torch._export.non_strict_utils"), lambda record: shapes is None
        log.addFilter(is_shown)
        try:
            exported = self._exported(settings, examples, wishes, flags, lost is None)
            return Program(exported, lost), exported
        except marks.Untraceable as error:
            exported = self._exported(settings, examples, wishes, flags, False)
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
        args, kwargs = tree_map(lambda x: resized(x, next(supply)), self._examples)
        if program.broken_condition(tree_leaves((args, kwargs))):
            return True
        with self._rehearsal(settings) as call:
            try:
                expected = call((args, kwargs))
            except Exception:
                # A size that the source refuses is not one at which the two can differ.
                return True
            try:
                return agree(expected, call((args, kwargs), exported.module(check_guards=False)))
            except Exception:
                return False


def _names_of(kind: type) -> set[str]:
    own: list[Mapping[str, Any]] = [vars(base) for base in kind.__mro__ if base not in (torch.nn.Module, object)]
    codes = [
        member.__code__
        for members in own
        for name, member in members.items()
        if hasattr(member, "__code__") and name != "__init__"
    ]
    return {name for members in own for name in members} | {name for code in codes for name in mentioned(code)}
