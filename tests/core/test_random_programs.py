"""Random programs of views, writes and reads alias as in PyTorch, wherever they are evaluated."""

import random

import pytest
import torch

import lazy
from benchmarks.fuzz.generator import shows_an_element_twice
from lazy._core.step import reset_thread
from tests.compare import DEVICE, assert_same, normal, on_both_tiers

pytestmark = on_both_tiers


def _factors(rng, size):
    first = rng.choice([n for n in range(1, size + 1) if size % n == 0] or [0])
    return rng.choice([(size,), (first, size // max(first, 1)), (first, 1, size // max(first, 1))])


def _views(rng, x, grad):
    dim, other = rng.randrange(x.ndim), rng.randrange(x.ndim)
    start = rng.randrange(x.shape[dim])
    length, before = rng.randint(1, x.shape[dim] - start), ":, " * dim
    # Once the base of one of several views has been written, PyTorch's autograd refuses the view, and lazy's goes on.
    several = [] if grad else [f"x.chunk(2, {dim})[-1]", f"x.unbind({dim})[{start}]"]
    return [
        f"x.transpose({dim}, {other})",
        f"x.permute({rng.sample(range(x.ndim), x.ndim)})",
        f"x[{before}{start}]",
        f"x[{before}T.tensor({start - 1}) + 1]",
        f"x[{before}{start}::{rng.randint(1, 3)}]",
        f"x.narrow({dim}, {start}, {length})",
        f"x.view({_factors(rng, x.numel())})",
        f"x.reshape({_factors(rng, x.numel())})",
        f"x.flatten({min(dim, other)}, {max(dim, other)})",
        f"x.unsqueeze({dim})",
        f"x.unsqueeze({dim}).expand({(*x.shape[:dim], 2, *x.shape[dim:])})",
        f"x.diagonal({rng.randint(-1, 1)}, {dim}, {other})",
        f"x.unfold({dim}, {length}, {rng.randint(1, 3)})",
        *several,
    ]


def _writes(rng, x, source):
    writes = ["x.add_(1)", "x.mul_(-2)", "x.fill_(3)", "x.zero_()", "x.masked_fill_(x > 0, -1)", "x.neg_()"]
    writes += [f"x.{name}_({source})" for name in ("copy", "copy", "add", "mul")]
    writes += ["x[x < 0] = 5", "x[...] = 2", "x.relu_()"]
    if x.ndim and x.numel():
        row = rng.randrange(len(x))
        writes += [f"x[{row}] = 4", f"x[[{row}]] += 1", f"x[{row}:] *= 2", f"x[T.tensor([{row}])] = ({source})[0]"]
    return writes


def _statement(rng, pool, grad):
    """A line that may name `T` and the tensors of `pool`. One that makes a tensor appends it."""
    place = rng.choice([rng.randrange(len(pool)), len(pool) - 1])
    x, choice = pool[place], rng.random()
    # A source that overlaps the target has no defined result unless it is copied first.
    same = [f"pool[{i}].clone()" for i, y in enumerate(pool) if y.shape == x.shape]
    source = rng.choice([*same, f"T.arange({x.numel()}.).view(x.shape)"])
    if choice < 0.4 and x.ndim and x.numel():
        line = f"pool.append({rng.choice(_views(rng, x, grad))})"
    elif choice < 0.55:
        made = [
            "x.contiguous()",
            "x.detach()",
            "x.clone()",
            "x.squeeze()",
            "x[None]",
            "x * 2",
            "x * x",
            f"x + {source}",
        ]
        line = f"pool.append({rng.choice(made)})"
    elif choice < 0.92 and not shows_an_element_twice(x):
        line = rng.choice(_writes(rng, x, source))
    else:
        line = rng.choice(["seen.append(x.tolist())", "seen.append(x.sum().item())", "sync()", "pool.pop(0)"])
        line = "pass" if "pop" in line and len(pool) == 1 else line
    return f"x = pool[{place}]; {line}"


class Machine:
    """Runs a program's lines under one library."""

    def __init__(self, T, shape, grad, evaluates):
        self.leaf = T.tensor((normal(*shape) * 4).round(), requires_grad=grad)
        self.pool, self.seen, self.evaluates = [self.leaf.clone()], [], evaluates
        self.error = None
        self.names = {"T": T, "pool": self.pool, "seen": self.seen, "sync": getattr(T, "sync", tuple)}

    def run(self, line):
        if not self.evaluates and ("seen" in line or "sync" in line):
            return None
        try:
            exec(line, self.names)
        except (RuntimeError, IndexError) as error:
            self.error = str(error)
            return type(error)
        return None

    def layouts(self):
        """The stride of a dimension with one element says nothing."""
        strides = [[stride for stride, size in zip(x.stride(), x.shape) if size > 1 and x.numel()] for x in self.pool]
        return [(tuple(x.shape), x.requires_grad, x.grad_fn is None, own) for x, own in zip(self.pool, strides)]

    def results(self):
        T = self.names["T"]
        values = T.cat([T.zeros(1), *(x.flatten() for x in self.pool if x.numel())])
        self.names["loss"] = (values * T.tensor(normal(len(values)))).sum()
        return [values.detach(), str(self.run("loss.backward()")), self.leaf.grad, self.seen]


def _report(lines, ours, theirs):
    return "\n".join([*lines, f"lazy: {ours}", f"PyTorch: {theirs}"])


def run_program(seed, evaluates):
    """The results of both libraries and the program's text. Layouts and errors are compared after each line."""
    rng = random.Random(seed)
    shape, grad = [rng.randint(1, 4) for _ in range(rng.randint(1, 3))], rng.random() < 0.6
    theirs, lines = Machine(torch, shape, grad, evaluates), [f"shape {shape}, grad {grad}"]
    with lazy.device(DEVICE):
        ours = Machine(lazy, shape, grad, evaluates)
        for _ in range(12):
            lines.append(_statement(rng, theirs.pool, grad))
            assert ours.run(lines[-1]) == theirs.run(lines[-1]), _report(lines, ours.error, theirs.error)
            assert ours.layouts() == theirs.layouts(), _report(lines, ours.layouts(), theirs.layouts())
        actual, expected = ours.results(), theirs.results()
    assert actual[1] == expected[1], _report(lines, ours.error, theirs.error)
    return actual, expected, "\n".join(lines)


def check_values(seeds, evaluates):
    for actual, expected, text in [run_program(seed, evaluates) for seed in seeds]:
        try:
            assert_same(actual, expected, tolerance=1e-3)
        except AssertionError as error:
            raise AssertionError(text) from error


def test_values_and_gradients_agree():
    check_values(range(30), evaluates=False)


@pytest.mark.parametrize("batch", range(2))
def test_reads_and_syncs_anywhere_change_no_value(batch):
    check_values(range(100 + batch * 10, 110 + batch * 10), evaluates=True)


def test_strides_and_errors_agree():
    for seed in range(1000, 1400):
        # Dropping the pending work keeps a step from ending, so that nothing is compiled.
        reset_thread()
        run_program(seed, evaluates=False)
