"""When pending work is evaluated, and what each program returns. None of this can change a value."""

from __future__ import annotations

from collections.abc import Iterable
from operator import call
from weakref import ref

import numpy as np

from lazy._core import collector
from lazy._core.recorder import MODEL_BUDGET, PLAIN_BUDGET, Recorder, Storage, local
from lowering import runtime
from lowering.device import meshes
from lowering.ir.graph import INPUT, Node, walk
from lowering.planner import partition

_LARGEST_INITIALIZER = 64

_MOST_KINDS_OF_INPUT = 64
# More pending values than this are a model's weights, kept as plain tensors.
_MOST_INPUTS = 16


def _pending_storages(recorder: Recorder) -> list[Storage]:
    """The live storages that have no value yet, in order. Forgets the others."""
    storages = [s for s in dict.fromkeys(map(call, recorder.pending)) if s is not None and not s.node.op.is_leaf]
    # A dead storage's node may live on in a longer chain, so it still counts towards the next look at the budget.
    recorder.limit -= len(recorder.pending) - len(storages)
    recorder.pending = list(map(ref, storages))
    return storages


def pending_nodes() -> list[Node]:
    """The values that the end of the step would compute."""
    recorder = local.recorder
    earlier = [storage.node for reference, _, _ in recorder.setup if (storage := reference()) is not None]
    nodes = [*earlier, *(storage.node for storage in _pending_storages(recorder))]
    return [node for node in dict.fromkeys(nodes) if not node.op.is_leaf]


def _held(recorder: Recorder, storages: list[Storage]) -> dict[Node, ref[Node] | None]:
    """The pending nodes that a live tensor or tape holds, each with the value that it overwrote."""
    held: dict[Node, ref[Node] | None] = {}
    tape = []
    for entry in filter(None, map(call, recorder.tape)):
        if entry.saved and (saved := [node for node in entry.saved if not node.op.is_leaf]):
            held.update(dict.fromkeys(saved))
            entry.watch_viewed()
            tape.append(ref(entry))
    recorder.tape = tape
    for storage in storages:
        held[storage.node] = storage.previous or held.get(storage.node)
    return held


def _with_shared(roots: list[Node], held: dict[Node, ref[Node] | None]) -> dict[Node, ref[Node] | None]:
    """`held`, and the ancestors of `roots` that the work left pending needs, although no tensor holds them any more.

    After `window = cat([window, token])` only that node needs the old window. Left pending, it would grow each time.
    The other results of an ancestor that has several are added to `roots`, or it would be computed again for them.
    """
    ancestors = walk(roots)[1]
    seen, stack = set(held), [node for node in held if node not in ancestors]
    while stack:
        node = stack.pop()
        for operand in node.inputs:
            if operand.op.multiple and operand in ancestors:
                roots.append(node)
            elif operand not in seen and not operand.op.is_leaf:
                seen.add(operand)
                if operand in ancestors:
                    held[operand] = None
                else:
                    stack.append(operand)
    return held


def _is_update(previous: ref[Node] | None) -> bool:
    """Whether a pending value overwrites one that has been evaluated."""
    old = previous() if previous else None
    return old is not None and old.op.is_leaf


def _is_initial(storage: Storage) -> bool:
    """Whether this is a parameter or a buffer whose value is a short computation that reads nothing on a device."""
    nodes = [storage.node] if storage.persistent else []
    for node in nodes:
        if len(nodes) > _LARGEST_INITIALIZER or (node.op.primitive is INPUT and type(node.value) is not np.ndarray):
            return False
        nodes += [operand for operand in dict.fromkeys(node.inputs) if operand not in nodes]
    return bool(nodes)


def _evaluate_setup(recorder: Recorder) -> None:
    """Evaluates what was pending before the step began: updates together, and each new value alone.

    The small programs are shared by all values of one shape, and the first step's program is then also the second's.
    """
    entries, recorder.setup = recorder.setup, []
    held = {node: old for storage, value, old in entries if storage() is not None and (node := value()) is not None}
    updates = {node: previous for node, previous in held.items() if _is_update(previous)}
    for node in held:
        if node not in updates:
            runtime.evaluate([node], held)
    for group in meshes.apart(list(updates)):
        runtime.evaluate(group, held)


def _abandon(recorder: Recorder, skips_updates: bool) -> None:
    """After a program could not be started. Its values stay pending, but only a read of one tries again.

    An optimizer's step that raises has not happened, so that a loop can go on with a smaller batch.
    """
    for storage in _pending_storages(recorder) if skips_updates else ():
        old = storage.previous() if storage.previous else None
        is_state = storage.persistent or storage.is_weight or storage.node.op.primitive.guarded
        if is_state and old is not None and old.op.is_leaf:
            storage.node, storage.previous, old.overwritten = old, None, 0
    recorder.pending, recorder.tape, recorder.limit = [], [], PLAIN_BUDGET
    if not recorder.depth:
        recorder.entered.clear()
        recorder.taped = False


def _evaluate(recorder: Recorder, target: Node | None, is_optimizer_step: bool = False) -> None:
    try:
        _start(recorder, target)
    except Exception:
        _abandon(recorder, is_optimizer_step)
        raise


def _start(recorder: Recorder, target: Node | None) -> None:
    if recorder.setup:
        _evaluate_setup(recorder)
    if target is None and recorder.has_spared:
        recorder.has_spared = False
        materialize_state(filter(_is_initial, _pending_storages(recorder)))
    storages = _pending_storages(recorder)
    if target is None:
        roots = [storage.node for storage in storages]
    elif target.op.is_leaf:
        roots = []
    else:
        roots = [target, *(s.node for s in storages if s.gradient or _is_update(s.previous))]
    held = _held(recorder, storages)
    for group in meshes.apart(roots):
        runtime.evaluate(group, held if target is None else _with_shared(group, held))
    collector.resume(recorder)
    if not _pending_storages(recorder):
        recorder.limit = PLAIN_BUDGET
    if not recorder.depth:
        recorder.entered.clear()
        recorder.taped = False


def end_step(is_optimizer_step: bool = False) -> None:
    """Starts computing every live pending storage of this thread."""
    recorder = local.recorder
    if recorder.capture is None:
        recorder.step, recorder.passes = object(), 0
        _evaluate(recorder, None, is_optimizer_step)
    else:
        recorder.capture.note_step_end()


def flush_if_pending() -> None:
    """`end_step`, for a caller that mostly finds nothing pending."""
    recorder = local.recorder
    if recorder.pending or recorder.setup:
        end_step()
    recorder.entered.clear()


def evaluate(node: Node) -> None:
    """Starts computing one node, with its held ancestors and the pending updates, so that nothing is computed twice."""
    recorder = local.recorder
    if recorder.capture is not None:
        recorder.capture.evaluate(node)
    elif not node.op.is_leaf:
        _evaluate(recorder, node)
    runtime.await_delivery(node)


def evaluate_alone(node: Node) -> None:
    """Starts computing one node with its held ancestors, and leaves the rest of the step pending."""
    recorder = local.recorder
    if not node.op.is_leaf and recorder.capture is None:
        if recorder.setup:
            _evaluate_setup(recorder)
        roots = [node]
        runtime.evaluate(roots, _with_shared(roots, _held(recorder, _pending_storages(recorder))))
    runtime.await_delivery(node)


def materialize_state(storages: Iterable[Storage]) -> None:
    """Gives new state its first values now, each by a small program, so that they are not part of the step."""
    recorder = local.recorder
    for storage in storages:
        storage.is_weight = True
        runtime.evaluate([storage.node], {})
        if recorder.capture is not None:
            recorder.capture.note_state(storage.node)
    _pending_storages(recorder)


def defer_initializers() -> None:
    """Marks what is pending now as set-up, unless a step is under way."""
    recorder = local.recorder
    if recorder.taped or recorder.entered or recorder.capture is not None:
        return
    if len(recorder.setup) > PLAIN_BUDGET:
        _evaluate_setup(recorder)
    for storage in _pending_storages(recorder):
        recorder.setup.append((ref(storage), ref(storage.node), storage.previous))
        storage.previous = None
    recorder.pending = []


def take_back_inputs() -> None:
    """Undoes `defer_initializers` for all but state, so that later steps need no other program."""
    recorder = local.recorder
    inputs = {
        storage: previous
        for reference, value, previous in recorder.setup
        if (storage := reference()) and storage.node is value() and not (storage.persistent or storage.is_trained)
    }
    if len(inputs) <= _MOST_INPUTS:
        recorder.setup = [entry for entry in recorder.setup if entry[0]() not in inputs]
        recorder.pending[:0] = map(ref, inputs)
        for storage, previous in inputs.items():
            storage.previous = previous


def _are_ragged_inputs(recorder: Recorder, module: object) -> bool:
    """Whether the pending values have come before this module in two other shapes. They are then part of its step.

    Set aside, each would need programs of its own for the new shapes, though the step needs new ones anyway.
    """
    if recorder.taped or recorder.entered or recorder.capture is not None:
        return False
    storages = _pending_storages(recorder)
    if not storages or any(storage.persistent for storage in storages):
        return False
    key = id(module), *[storage.node.op.primitive for storage in storages]
    owner, shapes = recorder.input_shapes.pop(key, (None, []))
    if owner is None or owner() is not module:
        owner, shapes = ref(module), []
    recorder.input_shapes[key] = owner, shapes
    if len(recorder.input_shapes) > _MOST_KINDS_OF_INPUT:
        del recorder.input_shapes[next(iter(recorder.input_shapes))]
    types = [storage.node.op.types for storage in storages]
    if len(shapes) < 2 and types not in shapes:
        shapes.append(types)
    return types not in shapes


def enter_outermost_module(module: object) -> None:
    """Without gradients, calling a module again ends the step. A loop with no read would otherwise be one program."""
    recorder = local.recorder
    if not recorder.grad and not recorder.taped and id(module) in recorder.entered:
        end_step()
    if not (recorder.pending and _are_ragged_inputs(recorder, module)):
        defer_initializers()
    recorder.entered.add(id(module))


def _size(storages: Iterable[Storage]) -> int:
    return sum(not node.op.is_leaf for node in walk(storage.node for storage in storages)[0])


def _evaluate_whole_turns(recorder: Recorder, storages: list[Storage]) -> bool:
    """Evaluates a loop but for its last piece, so that later cuts fall where these did. False if nothing repeats."""
    if recorder.setup:
        _evaluate_setup(recorder)
    with runtime.lock:
        turns = partition.cut(walk(storage.node for storage in storages)[0], _held(recorder, storages))
        if len(turns) < 2:
            return False
        turns.pop()
        try:
            runtime.evaluate_in_turn(turns)
        except Exception:
            _abandon(recorder, skips_updates=False)
            raise
    collector.resume(recorder)
    return True


def check_budget(recorder: Recorder) -> None:
    """Evaluates most or all of the pending graph if it has grown too large."""
    if recorder.capture is not None:
        recorder.limit += MODEL_BUDGET
        return
    budget = MODEL_BUDGET if recorder.taped or recorder.entered or recorder.in_optimizer_step else PLAIN_BUDGET
    storages = _pending_storages(recorder)
    recorder.tape = [reference for reference in recorder.tape if reference() is not None]
    size = _size(storages)
    if size >= budget * 3 // 4 and budget == PLAIN_BUDGET:
        # A model that is being built may be about to be sharded, and too large for one device.
        storages = [storage for storage in storages if not _is_initial(storage)]
        size = _size(storages)
        recorder.has_spared |= len(storages) < len(recorder.pending)
    if size < budget * 3 // 4:
        recorder.limit = len(recorder.pending) + budget - size
    elif _evaluate_whole_turns(recorder, storages):
        recorder.limit = len(_pending_storages(recorder)) + budget
    else:
        end_step()
