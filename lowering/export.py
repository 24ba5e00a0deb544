"""Lowers a program to StableHLO for any platform, whether or not this machine has it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from lowering import labels, passes, target
from lowering.emit import emit
from lowering.graph import INPUT, POSITION, Node, walk
from lowering.primitive import specs
from lowering.program import Program


def stablehlo(
    outputs: Sequence[Node], arguments: Sequence[Node], inlined: Mapping[Node, Any], platforms: Sequence[str]
) -> str:
    """A module whose `main` takes `arguments` and returns `outputs`. Every other leaf becomes a constant.

    `inlined` gives the values of placeholders that are not arguments. Checks are left out.
    """
    nodes, numbers, structure = walk([*outputs, *arguments])
    program = passes.run(labels.attach(Program.of(structure, [numbers[node] for node in outputs]), labels.of(nodes)))

    def main(*values: jax.Array) -> list[jax.Array]:
        given = dict(zip(arguments, values))
        leaves = {
            number: given[node] if node in given else _constant(node, inlined.get(node, node.value))
            for number, node in enumerate(nodes)
            if node.op.is_leaf
        }
        return emit(program, leaves)[0]

    with target.tracing():
        traced = jax.jit(main, keep_unused=True).trace(*specs(tuple(node.op.types[0] for node in arguments)))
        return str(traced.lower(lowering_platforms=tuple(platforms)).as_text())


def _constant(leaf: Node, value: Any) -> Any:
    if leaf.op.primitive is POSITION:
        return value
    with np.errstate(over="ignore"):
        return jnp.asarray(np.asarray(value, None if leaf.op.primitive is INPUT else leaf.op.types[0].dtype.numpy))
