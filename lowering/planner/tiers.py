"""Chooses between the interpreter and XLA: a graph is interpreted until that has cost about what compiling would."""

from __future__ import annotations

import math
from collections.abc import Sequence
from operator import attrgetter

from lowering.backend import progress
from lowering.backend.interpreter.ops import is_traced_for_each_shape
from lowering.backend.interpreter.program import Interpreted
from lowering.device import devices
from lowering.ir.graph import INPUT, Graph, Node
from lowering.ir.program import Program
from lowering.planner import config, costs, partition
from lowering.planner.accounts import Account, Outline
from lowering.planner.history import history
from lowering.planner.plans import Interpret
from lowering.primitives.structure import call

_op_of = attrgetter("op")


def account_of(graph: Graph) -> Account:
    size = len(graph.nodes) + config.SMALLEST_ACCOUNT
    return history.accounts.get_or_make(graph.key, lambda: _opened(graph, size), size)


def _opened(graph: Graph, size: int) -> Account:
    nodes, ops = graph.nodes, list(map(_op_of, graph.nodes))
    cost, primitives, is_on_cpu = costs.total(ops), tuple([op.primitive for op in ops]), ops[0].device == "cpu"
    outputs = [ops[number].types[0] for number in graph.outputs]
    written = sum(type.size * type.dtype.itemsize for type in outputs)
    work = cost.work + written * (config.COPIED_BYTE if is_on_cpu else config.SENT_BYTE)
    weights = {state: at for at, node in enumerate(nodes) if (state := node.state) and state.is_learned}
    weight = min(weights.values(), default=None)
    # Compiling takes more than linear time in the length of a loop. The ops of a deep model come with weights.
    turns = cost.ops / (config.LINEAR_OPS + config.OPS_A_WEIGHT * len(weights))
    compiling = (config.SMALLEST_COMPILATION + cost.compiling * (1 + turns)) * (1 if is_on_cpu else 2)
    saving = cost.overhead + work - config.DISPATCH - config.ARGUMENT * (primitives.count(INPUT) + len(outputs))

    is_partitioned = turns > 1 and call not in primitives and work > config.HEAVY_LOOP * cost.overhead
    if turns > 1 and partition.is_too_long(nodes):
        saving = 0
    elif is_partitioned:
        saving = 2 * cost.overhead
    least = 1 / config.MOST_STEPS if weights and compiling < config.SHORT_WAIT else 0
    if call in primitives and turns <= 1:
        # The user has asked for this one to be compiled.
        least = 1
    elif not is_partitioned and saving > 0 and _expected(work, weight) >= compiling > saving:
        bets = history.bets.get_or_make(frozenset(primitives), list)
        if len(bets) < config.MOST_BETS:
            bets.append(None)
            least = 1

    outline = history.outlines.get_or_make((primitives, graph.outputs), Outline, size)
    outline.shapes += 1
    account = Account(work, saving, compiling, least, weight, outline, graph.positions(), is_partitioned)
    account.needs_xla = work == math.inf
    for op in dict.fromkeys(ops):
        if not op.is_leaf and is_traced_for_each_shape(op) and history.traced.get(op) is None:
            account.tracing += history.traced.put(op, config.TRACING)
    return account


def _expected(work: float, weight: int | None) -> float:
    """The work of a graph in all the runs that it is likely to have."""
    return work * (config.PLAIN_RUNS if weight is None else config.MODEL_RUNS)


def has_paid(graph: Graph, account: Account, is_read: bool) -> bool:
    """Counts one more run of a graph. Whether XLA gets it."""
    nodes, saving = graph.nodes, account.saving
    if account.needs_xla or devices.is_forked:
        return account.needs_xla
    state = None if account.weight is None else nodes[account.weight].state
    run = (state and state.run) or history.run
    if state is not None and account.has_paid_in(run):
        return True
    if nodes[0].op.device != "cpu" or (is_read and progress.uses_accelerator()):
        away = [node.op.types[0] for node in nodes if node.op.primitive is INPUT and not node.is_on_host]
        if is_read and not away and account.weight is None and saving < config.ROUND_TRIP:
            # `if mask.all():` in a forward pass. XLA's answer would wait behind the last step.
            return False
        if away and not account.is_partitioned:
            saving += config.ROUND_TRIP + config.SENT_BYTE * sum(type.size * type.dtype.itemsize for type in away)
    share = max(saving / account.compiling, account.least_payment)
    return share > 0 and account.pay(run, share)


def may_pad(account: Account) -> bool:
    """Counts a run towards a bucket for all the shapes of its graph. Whether that has paid, or has a bucket already."""
    outline, saving = account.outline, account.saving + account.tracing - config.PADDING
    account.tracing = 0
    if not config.is_padding_enabled or devices.is_forked or outline.shapes <= config.EXACT_SHAPES or saving <= 0:
        return False
    outline.paid += saving / account.compiling
    return outline.is_padded or has_paid_for_bucket(account)


def has_paid_for_bucket(account: Account) -> bool:
    return account.outline.paid + _expected(account.work, account.weight) / account.compiling >= config.BUCKET_PRICE


def interpretation(graph: Graph, account: Account) -> Interpret:
    if account.interpreted is None:
        account.interpreted = Interpreted(
            Program.of(graph.structure, graph.outputs, _as_recorded(graph.nodes)), graph.donors
        )
    return Interpret(account.interpreted, account)


def _as_recorded(nodes: Sequence[Node]) -> list[int]:
    """In that order values live as long as they would in eager PyTorch."""
    return sorted(range(len(nodes)), key=[node.time for node in nodes].__getitem__)
