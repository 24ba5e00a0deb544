"""Seeded random programs give the same values and gradients padded, with garbage in the padding, as exactly.

LAZY_TEST_PROGRAMS=first:last runs other seeds.
"""

import os
import random

import numpy as np
import pytest

import lazy
import lazy.nn.functional as F
from lazy._core.step import reset_thread
from lazy._core.tensor import node_of
from lowering.ir.graph import walk
from lowering.passes.symbolic import split
from tests.lowering.primitives.padding.cases import ints, mask
from tests.lowering.primitives.padding.poison import compare_padded

_SEEDS = range(*map(int, os.environ.get("LAZY_TEST_PROGRAMS", "0:3").split(":")))
_STEPS = 14
_MOST_ELEMENTS = 3000


def _along(axis, index):
    return (*[slice(None)] * axis, index)


def _write(x, view, value):
    """Through a view of a copy. The value is the other operand where that fits."""
    y = x.clone()
    part = view(y)
    part.copy_(value if value.shape == part.shape else part * 2 + value.mean())
    return y


def _scaled_in_place(x, axis):
    y = x.clone()
    y.transpose(0, axis)[1:].mul_(3)
    return y


#: Each takes two earlier values and two axes of the first.
STEPS = [
    lambda x, y, a, b: x.transpose(a, b),
    lambda x, y, a, b: x.flatten(min(a, b), max(a, b)),
    lambda x, y, a, b: x.transpose(a, b).reshape(x.shape),
    lambda x, y, a, b: x.reshape(y.shape),
    lambda x, y, a, b: x.reshape(-1, x.shape[a]),
    lambda x, y, a, b: x.unsqueeze(a).expand(*x.shape[:a], y.shape[0], *x.shape[a:]),
    lambda x, y, a, b: x[_along(a, slice(1, None))],
    lambda x, y, a, b: x[_along(a, slice(-2, None))],
    lambda x, y, a, b: x[_along(a, slice(b, None, 2))],
    lambda x, y, a, b: x[_along(a, slice(y.shape[0]))],
    lambda x, y, a, b: x.select(a, -1),
    lambda x, y, a, b: x.chunk(2, a)[-1],
    lambda x, y, a, b: x.diagonal(0, a, b),
    lambda x, y, a, b: x.unfold(a, 2, 1),
    lambda x, y, a, b: _write(x, lambda z: z[_along(a, slice(1, -1))], y),
    lambda x, y, a, b: _write(x, lambda z: z.transpose(a, b)[::2], y),
    lambda x, y, a, b: _write(x.contiguous(), lambda z: z.view(-1)[x.shape[a] :], y),
    lambda x, y, a, b: _write(x, lambda z: z.select(a, -1), y),
    lambda x, y, a, b: _write(x, lambda z: z.diagonal(0, a, b), y),
    lambda x, y, a, b: _scaled_in_place(x, a),
    lambda x, y, a, b: lazy.cat([x, y], a),
    lambda x, y, a, b: lazy.cat([x.narrow(a, 0, 1), x.cos(), x], a),
    lambda x, y, a, b: lazy.stack([x, y], a),
    lambda x, y, a, b: x.flip(a).roll(2, b),
    lambda x, y, a, b: x.repeat_interleave(2, a),
    lambda x, y, a, b: F.pad(x, (a, y.shape[0]), value=0.5),
    lambda x, y, a, b: x * y,
    lambda x, y, a, b: x / (1 + y * y),
    lambda x, y, a, b: x.tanh() - x.mean(a, keepdim=True),
    lambda x, y, a, b: x @ y,
    lambda x, y, a, b: x @ x.mT / x.shape[-1],
    lambda x, y, a, b: x.sum(a),
    lambda x, y, a, b: x.var(a, keepdim=True),
    lambda x, y, a, b: x.amax(a),
    lambda x, y, a, b: x.logsumexp(a),
    lambda x, y, a, b: x.softmax(a),
    lambda x, y, a, b: x.cumsum(a),
    lambda x, y, a, b: (x + lazy.rand_like(x)).sort(a)[0],
    lambda x, y, a, b: F.layer_norm(x, x.shape[a:]),
    lambda x, y, a, b: F.scaled_dot_product_attention(x, x, x.sin(), is_causal=a > b),
    lambda x, y, a, b: x[_along(a, ints(x.shape[a], y.shape[0]) - b % 2 * x.shape[a])],
    lambda x, y, a, b: x.gather(a, ints(x.shape[a], *x.shape)),
    lambda x, y, a, b: x.index_add(a, ints(x.shape[a], x.shape[a]), x.sin()),
    lambda x, y, a, b: x[mask(*x.shape[: a + 1])],
    lambda x, y, a, b: x.masked_fill(y > 0.123, -1),
    lambda x, y, a, b: x.tril(a),
    lambda x, y, a, b: F.dropout(x, 0.3),
    lambda x, y, a, b: F.cross_entropy(x, ints(x.shape[1], x.shape[0], *x.shape[2:]), reduction="none"),
    lambda x, y, a, b: lazy.autograd.grad(x.sin().sum(), y, create_graph=True)[0],
]


def _inputs(n, m):
    numbers = np.random.default_rng([n, m]).standard_normal
    return [lazy.tensor(numbers(shape), requires_grad=True) for shape in ((n, m, 3), (n, m), (m, 3), (3, 3))]


def _generated(seed, all_sizes):
    """Steps that are valid at every size, and that make one graph. Trying one computes nothing."""
    draw = random.Random(seed)
    pools, program = [_inputs(*sizes) for sizes in all_sizes], []
    while len(program) < _STEPS:
        count = len(pools[0])
        first, second = max(draw.randrange(count), draw.randrange(count)), draw.randrange(count)
        step, axes = draw.choice(STEPS), [draw.randrange(pools[0][first].ndim) for _ in range(2)]
        try:
            results = [step(pool[first], pool[second], *axes) for pool in pools]
        except (RuntimeError, IndexError, ValueError):
            continue
        is_alike = len({tuple(split(node.op)[0] for node in walk([node_of(y)])[0]) for y in results}) == 1
        if is_alike and all(0 < y.ndim < 5 and 1 < y.numel() <= _MOST_ELEMENTS for y in results):
            program.append((step, first, second, axes, draw.random()))
            for pool, y in zip(pools, results):
                pool.append(y)
    reset_thread()
    return program


def _run(program, n, m):
    inputs = _inputs(n, m)
    pool = list(inputs)
    for step, first, second, axes, chance in program:
        pool.append(step(pool[first], pool[second], *axes))
        if chance < 0.05:
            lazy.sync()
        elif chance < 0.1:
            pool[-1].tolist()
        elif chance < 0.13:
            pool[-1] = pool[-1] + pool[-1][pool[-1] > 0.123].sum()
    loss = sum(y.sin().sum() for y in pool)
    gradients = lazy.autograd.grad(loss, inputs)
    return {f"value {at}": y for at, y in enumerate(pool)} | {f"gradient {at}": y for at, y in enumerate(gradients)}


@pytest.mark.parametrize("seed", _SEEDS)
def test_a_random_program_is_the_same_padded(seed):
    draw = random.Random(seed)
    n, m = draw.sample(range(4, 9), 2)
    larger = draw.choice([(n + 2, m), (n, m + 1), (n + 1, m + 3), (n + 2, m + 2)])
    program = _generated(seed, [larger, (n, m)])
    seen = compare_padded(lambda n, m: _run(program, n, m), larger, (n, m))
    assert seen.padded and not seen.refusals
