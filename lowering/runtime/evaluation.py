"""Evaluates pending nodes: finds the executable, donates what nothing can read any more, and starts it."""

from __future__ import annotations

import time
import weakref
from collections import deque
from collections.abc import Container, Mapping, Sequence
from itertools import compress
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from lowering.backend import checks, errors, progress
from lowering.backend.executable import Executable
from lowering.device import devices, meshes
from lowering.device.distributed import global_arrays, lockstep
from lowering.device.metrics import counters
from lowering.device.padded_buffers import PaddedBuffer
from lowering.ir.graph import INPUT, Node, walk
from lowering.ir.types import tensor_type
from lowering.planner import cache, partition, shared_work
from lowering.runtime.interrupts import DeferredInterrupts

#: The pending nodes that must not be computed twice, each with the value that it overwrote, if any.
Held = Mapping[Node, "weakref.ref[Node] | None"]

lock = checks.lock
_NOT_BUFFERS = frozenset({np.ndarray, PaddedBuffer, str, type(None)})
_LARGEST_MOVED_GRAPH = 64
#: The nodes whose buffer shows the memory of a user's array, each with that array. Only a copy may be donated.
shared: weakref.WeakKeyDictionary[Node, jax.Array] = weakref.WeakKeyDictionary()


def evaluate(targets: Sequence[Node], held: Held) -> None:
    """Starts one program for each device, which computes `targets` and those of their ancestors that are `held`."""
    if not targets:
        return
    devices.refuse_if_forked()
    with lock:
        by_device: dict[str, list[Node]] = {}
        for node in targets:
            if not node.op.is_leaf:
                by_device.setdefault(node.op.device, []).append(node)
        for roots in by_device.values():
            for part in shared_work.apart(roots) if lockstep.count > 1 else (roots,):
                evaluate_in_turn(_started(part, held))


def evaluate_in_turn(remaining: deque[partition.Partition]) -> None:
    """Lets go of each piece before the next starts, or its results could not be donated."""
    while remaining:
        part = remaining.popleft()
        for group in meshes.apart(list(part)):
            evaluate(group, part)


def _started(roots: list[Node], held: Held) -> deque[partition.Partition]:
    """Starts one program, or else returns the pieces that have to run in its place."""
    try:
        call = _prepare(roots, held)
    except partition.Split as split:
        return split.partitions
    with DeferredInterrupts():
        execute(*call)
    return deque()


def _prepare(
    roots: list[Node], held: Held
) -> tuple[Executable, list[Node], list[weakref.ref[Node]], list[Any], list[str], list[Any]]:
    """All that a call needs. It returns no strong reference to an input node, so that `execute` can see donors die."""
    nodes, numbers, structure = walk(roots)
    donations: dict[int, int] = {}
    others: list[int] = []
    for number in sorted([numbers[node] for node in {*roots, *held} if node in numbers]):
        node = nodes[number]
        if node.op.is_leaf:
            continue
        overwritten = held.get(node)
        old = overwritten() if overwritten else None
        donor = numbers.get(old) if old and old.op.primitive is INPUT and old.op.types == node.op.types else None
        if donor is None or donor in donations:
            others.append(number)
        else:
            donations[donor] = number
    donors = tuple(sorted(donations))
    outputs = (*map(donations.__getitem__, donors), *others)
    executable = cache.executable_for(structure, outputs, donors, nodes)

    inputs = [nodes[number] for number in executable.inputs]
    tainted_inputs = tainted_among(executable, inputs)
    arguments = [
        *buffers_of(executable, inputs),
        *executable.vectors(nodes, skip_update_flags(executable, tainted_inputs)),
    ]
    if not executable.has_run:
        executable.check_room()
    sites = executable.sites(nodes)
    watched = list(map(weakref.ref, inputs[: len(donors)]))
    return executable, [nodes[number] for number in outputs], watched, arguments, sites, tainted_inputs


def execute(
    executable: Executable,
    outputs: list[Node],
    donors: list[weakref.ref[Node]],
    arguments: list[Any],
    sites: list[str],
    tainted_inputs: list[Any],
) -> None:
    if donors:
        # Cutting the outputs loose frees the graph. A donor that outlives it is still in use, so a copy goes instead.
        for node, op in zip(outputs, executable.result_ops):
            node.op, node.inputs, node.value = op, (), None
        for index, donor in enumerate(donors):
            if donor() is not None:
                arguments[index] = duplicate(arguments[index])
    deliver(executable, executable(arguments), outputs, sites, tainted_inputs)


def deliver(
    executable: Executable, results: list[Any], outputs: Sequence[Node], sites: list[str], tainted_inputs: list[Any]
) -> None:
    """Gives each output node its buffer, and marks those that a failed check would spoil."""
    if sites or tainted_inputs:
        run = checks.Execution(executable, sites, tainted_inputs)
        indices = executable.checked_outputs
        if tainted_inputs:
            doubtful = (1 << len(sites)) - 1 + sum([bit for bit, _ in tainted_inputs])
            indices = [index for index, taint in enumerate(executable.taints.outputs) if taint & doubtful]
        for index in indices:
            outputs[index].fault = run, index
        checks.watch(run)
    for node, op, result in zip(outputs, executable.result_ops, results):
        node.value, node.op, node.inputs = result, op, ()


def await_delivery(node: Node) -> None:
    """A node is a leaf with no value while `execute` starts its program, which another thread may be doing."""
    if node.value is None:
        with lock:
            pass


def duplicate(buffer: jax.Array) -> jax.Array:
    """A second buffer with the same contents."""
    with jax.enable_x64(True):
        copy: jax.Array = (
            global_arrays.duplicate(buffer) if global_arrays.spans(buffer) else jax.device_put(buffer, may_alias=False)
        )
    return copy


def buffers_of(executable: Executable, inputs: list[Node]) -> list[Any]:
    """The argument for each input node."""
    if shared:
        for node in inputs[: executable.donated]:
            if shared.pop(node, None) is not None:
                node.value = duplicate(node.value)
    buffers = [node.value for node in inputs]
    takes_any = executable.takes_any_buffer
    if takes_any and _NOT_BUFFERS.isdisjoint(map(type, buffers)):
        return buffers
    for index, buffer in enumerate(buffers):
        if type(buffer) in _NOT_BUFFERS or not takes_any:
            node = inputs[index]
            if buffer is None or type(buffer) is str:
                # Another thread's pending value.
                evaluate([node], {})
                if node.value is None:
                    raise _lost()
            buffers[index] = executable.argument(index, node)
    return buffers


def tainted_among(executable: Executable, inputs: list[Node]) -> list[tuple[int, tuple[checks.Execution, int]]]:
    """The inputs that a check may have spoiled, each as its taint bit and its fault."""
    marked = [node.fault for node in inputs]
    return [
        (bit, fault)
        for bit, fault in compress(zip(executable.input_bits, marked), marked)
        if fault and fault[0].failures != {}
    ]


def skip_update_flags(
    executable: Executable, tainted_inputs: list[tuple[int, tuple[checks.Execution, int]]]
) -> list[bool]:
    """Whether each guarded update depends on an earlier program's failed check. Waits only if it might."""
    if not tainted_inputs:
        return [False] * len(executable.taints.guards)
    verdicts = []
    for taint in executable.taints.guards.values():
        failures = [failure for bit, fault in tainted_inputs if bit & taint and (failure := checks.failure_of(fault))]
        if failures:
            checks.report_again(failures[0])
        verdicts.append(bool(failures))
    return verdicts


def read(node: Node) -> NDArray[Any]:
    """The value of an evaluated node. Raises for any check that has failed."""
    start = time.perf_counter()
    checks.raise_failures(node)
    if node.value is None:
        raise _lost()
    array = fetched(node)
    counters.reads += 1
    counters.read_seconds += time.perf_counter() - start
    return array


def fetched(node: Node) -> NDArray[Any]:
    """The value of an evaluated node, whatever the checks say."""
    try:
        return devices.fetch(node.value)
    except jax.errors.JaxRuntimeError as error:
        raise errors.explained(error, node.op.device, progress.last_on(node.op.device)) from error


def transfer(node: Node, device: str) -> Node:
    """The value of an evaluated node on another device."""
    type = node.op.types[0]
    value = np.asarray(node.value) if isinstance(node.value, PaddedBuffer) else node.value
    if isinstance(value, jax.Array):
        value = devices.put(value, device)
    moved = Node(INPUT.of(tensor_type(type.shape, type.dtype, device)), (), value)
    moved.fault = node.fault
    return moved


def relocate(root: Node, device: str, notes: dict[Node, Any], fixed: Container[Node]) -> Node | None:
    """The same computation on another device, if it is short and reads no tensor; otherwise None.

    So `arange(n).to("cuda")` and a new model's initial values are made where they are wanted. The copy of a node
    that is in `notes` gets the same note. A node in `fixed` counts as a tensor.
    """
    moved: dict[Node, Node] = {}
    stack = [root]
    with lock:
        while stack:
            node = stack[-1]
            is_fixed = node.op.primitive is INPUT or node.op.params.keys() & {"body", "sharding"} or node in fixed
            if is_fixed or len(moved) + len(stack) > _LARGEST_MOVED_GRAPH:
                return None
            waiting = [operand for operand in node.inputs if operand not in moved]
            if waiting:
                stack += waiting
            elif stack.pop() not in moved:
                moved[node] = Node(node.op.on(device), tuple(moved[operand] for operand in node.inputs), node.value)
    notes.update({copy: notes[node] for node, copy in moved.items() if node in notes})
    return moved[root]


def _lost() -> RuntimeError:
    return RuntimeError(
        "this tensor's value was lost: the program that was computing it failed or was interrupted, or it was made "
        "inside the body of a loop, which only the returned values can leave"
    )
