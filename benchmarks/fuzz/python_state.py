"""Random functions that read and change Python state of every kind. Compiled, each has to do what it does plain."""

from __future__ import annotations

import random
import re
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np

import lazy
from benchmarks.tiers import on_tier
from lazy._core.step import reset_thread
from lowering import runtime


class Kind(NamedTuple):
    """A place for a number. In each text `S` stands for the place's own name, and `V` for a new value."""

    make: str
    get: str
    set: str = ""


_CLASS = "class C_S{}:\n    {}\nS = C_S()"
KINDS = [
    Kind("S = 1", "S", "globals_S(V)"),
    Kind("S = [1, 2]", "S[-1]", "S[-1] = V"),
    Kind("S = [1]", "len(S)", "S.append(V)"),
    Kind("S = [1]; add_S = S.append", "sum(S)", "add_S(V)"),
    Kind("S = [1] * 20000", "S[7]"),
    Kind("S = {'k': 1}", "S['k']"),
    Kind("S = {}", "S.get('k', 1)", "S['k'] = V"),
    Kind("S = {'a': {'b': ([1],)}}", "S['a']['b'][0][0]"),
    Kind("S = {1}", "max(S)", "S.add(V)"),
    Kind("S = collections.deque([1], 3)", "S[0]", "S.append(V)"),
    Kind("S = collections.OrderedDict(a=1, b=2)", "next(iter(S.values()))", "S.move_to_end('ab'[V % 2])"),
    Kind("S = collections.defaultdict(int)", "S['k']"),
    Kind("S = collections.Counter()", "S['k']", "S.update(k=V)"),
    Kind("S = collections.ChainMap({}, {'k': 1})", "S['k']"),
    Kind("S = N(a=N(b=N(c=N(d=N(e=1)))))", "S.a.b.c.d.e"),
    Kind("S = N()", "getattr(S, 'k', 1)", "S.k = V"),
    Kind("S = N(k1=1)", "getattr(S, 'k' + str(1))", "setattr(S, 'k' + str(1), V)"),
    Kind("S = N(k=1)", "vars(S)['k']", "S.k = V"),
    Kind("S = N(k=1)", "int('{0.k}'.format(S))", "S.k = V"),
    Kind("S = N(k=1); get_S = operator.attrgetter('k')", "get_S(S)", "S.k = V"),
    Kind("S = N(k=1)", "copy.copy(S).k", "S.k = V"),
    Kind("S = N(k=1)", "eval('S.k')", "S.k = V"),
    Kind("S = types.ModuleType('m'); S.k = 1", "S.k"),
    Kind("S = sys.modules['m_S'] = types.ModuleType('m'); S.k = 1\ndef get_S():\n    import m_S\n    return m_S.k", "get_S()", "S.k = V"),
    Kind(_CLASS.format("", "k = 1"), "S.k", "C_S.k = V"),
    Kind(_CLASS.format("", "k = 1"), "S.k"),
    Kind("class B_S:\n    k = 1\n" + _CLASS.format("(B_S)", "pass"), "S.k", "[B_S, C_S][V % 2].k = V"),
    Kind(_CLASS.format("", "__slots__ = 'k',") + "; S.k = 1", "S.k"),
    Kind(_CLASS.format("", "p = property(lambda self: self.k)") + "; S.k = 1", "S.p", "S.k = V"),
    Kind(_CLASS.format("", "k = 1; __len__ = lambda self: self.k"), "len(S)", "S.k = V"),
    Kind(_CLASS.format("", "f = lambda self: 1"), "S.f()", "C_S.f = lambda self: V"),
    Kind(_CLASS.format("(dict)", "__getattr__ = dict.__getitem__") + "; S['k'] = 1", "S.k", "S['k'] = V"),
    Kind(_CLASS.format("(list)", "k = 1"), "S.k"),
    Kind(_CLASS.format("", "k = 1\n    def __iter__(self):\n        yield self.k"), "sum(S)", "S.k = V"),
    Kind(_CLASS.format("", "k = 1; c = functools.cached_property(lambda self: self.k)"), "S.c", "S.k = V; vars(S).pop('c', 0)"),
    Kind("@dataclasses.dataclass\n" + _CLASS.format("", "k: int = 1"), "dataclasses.replace(S).k", "S.k = V"),
    Kind("E_S = enum.Enum('E', 'a b c'); S = N(e=E_S.a)", "S.e.value", "S.e = E_S(V % 3 + 1)"),
    Kind("def S(k=1):\n    return k", "S()", "S.__defaults__ = (V,)"),
    Kind("def S(*, k=1):\n    return k", "S()", "S.__kwdefaults__['k'] = V"),
    Kind("def S():\n    return S.k\nS.k = 1", "S()", "S.k = V"),
    Kind("def S():\n    return 1", "S()", "S.__code__ = (lambda: V).__code__"),
    Kind("S, set_S = closure()", "S()", "set_S(V)"),
    Kind("of_S = [1]; S = functools.partial(sum, of_S)", "S()", "of_S[0] = V"),
    Kind("S = functools.cache(lambda: N(k=1))", "S().k"),
    Kind("of_S = N(k=1); S = functools.cache(lambda: of_S.k)", "S()", "of_S.k = V; S.cache_clear()"),
    Kind(_CLASS.format("", "k = 1") + "; ref_S = weakref.ref(S)", "ref_S().k", "S.k = V"),
    Kind("S = threading.local(); S.k = 1", "S.k"),
    Kind("S = contextvars.ContextVar('k', default=1)", "S.get()", "S.set(V)"),
    Kind("S = ctypes.c_int(1)", "S.value"),
    Kind("S = bytearray(1)", "S[0]"),
    Kind("S = array.array('i', [1])", "S[0]"),
    Kind("S = io.StringIO()", "S.tell()", "S.write('x' * V)"),
    Kind("S = itertools.count()", "next(S) % 5", "next(S)"),
    Kind("S = (k % 4 for k in itertools.count())", "[k for k, _ in zip(S, [0])][0]", "next(S)"),
    Kind("S = random.Random(0)", "S.randrange(4)", "S.seed(V)"),
    Kind("S = np.random.default_rng(0)", "int(S.integers(4))", "S.random()"),
    Kind("random.seed(0)", "random.randrange(4)", "random.seed(V)"),
    Kind("os.environ['FUZZ_S'] = '1'", "int(os.environ['FUZZ_S'])", "os.environ['FUZZ_S'] = str(V)"),
    Kind("S = np.ones(3, int)", "int(S[1])", "S[1] = V"),
    Kind("S = np.ones(3, 'f')", "T.from_numpy(S).sum()", "S[1] = V"),
    Kind("of_S = np.ones(3, 'f'); S = T.from_numpy(of_S)", "S.sum()", "of_S[1] = V"),
    Kind("S = T.ones(3); of_S = S.numpy()", "int(of_S[1])", "S[1] = V"),
    Kind("of_S = np.ones(30000, 'f'); S = T.from_numpy(of_S)", "S[:3].sum()", "of_S[1] = V"),
    Kind("S = T.ones(())", "S", "S.add_(V)"),
    Kind("S = T.ones(())", "int(S)", "S.fill_(V)"),
    Kind("S = T.ones(())", "S", "S.data = T.full((), V + 0.0)"),
    Kind("S = N(t=T.ones(()))", "S.t", "S.t = S.t + V"),
    Kind("S = T.ones(())", "getattr(S, 'k', 1)", "S.k = V"),
    Kind("S = T.ones(())", "int(S.requires_grad)", "S.requires_grad_(V % 2 == 0)"),
    Kind("S = T.Generator()", "T.rand((), generator=S)", "S.manual_seed(V)"),
    Kind("", "T.rand(())", "T.manual_seed(V)"),
    Kind("", "T.ones(()).element_size()", "T.set_default_dtype([T.float32, T.float64][V % 2])"),
    Kind("S = T.nn.LeakyReLU(1)", "S(-T.ones(()))", "S.negative_slope = V"),
    Kind("S = T.nn.Dropout()", "S(T.ones(8)).sum()", "S.train(V % 2 == 0)"),
    Kind("S = T.nn.Identity()", "S(T.ones(()))", "S.register_forward_hook(lambda module, args, y: y + V)"),
    Kind("S = T.nn.Sequential()", "S(T.ones(()))", "S.append(T.nn.Softplus(V))"),
    Kind("S = T.nn.BatchNorm1d(1, momentum=None)", "S(T.arange(2.0)[:, None]).sum() + S.running_mean[0]", "S.train(V % 2 == 0)"),
    Kind("", "optimizer.param_groups[0]['lr']", "optimizer.param_groups[0]['lr'] = V / 64"),
    Kind("", "scheduler.last_epoch", "scheduler.step()"),
    Kind("", "scheduler.get_last_lr()[0]", "scheduler.step()"),
    Kind("", "weight[0]", "weight.data.mul_(V / 4)"),
    Kind("", "(weight.grad is None)", "weight.grad = None"),
    Kind("", "weight[1]", "weight.register_hook(lambda gradient: gradient * V / 4)"),
    Kind("", "getattr(x, 'k', 1)", "x.k = V"),
]  # fmt: skip

_PRELUDE = """\
import array, collections, contextlib, contextvars, copy, ctypes, dataclasses, enum, functools, io, itertools
import operator, os, random, sys, threading, types, weakref
import numpy as np
import lazy as T
N, seen, x = types.SimpleNamespace, [], T.ones(2)
T.manual_seed(0)
weight = T.nn.Parameter(T.tensor([1.0, 2.0]))
optimizer = T.optim.SGD([weight], 1 / 16, momentum=0.5)
scheduler = T.optim.lr_scheduler.StepLR(optimizer, 3, 0.5)
def closure():
    k = 1
    def set(value):
        nonlocal k
        k = value
    return lambda: k, set
"""
_CALLS = 24
_S, _V = (re.compile(rf"(?<![A-Za-z]){letter}(?![A-Za-z])") for letter in "SV")
_TRAINING = "(y * weight).tanh().sum().backward(retain_graph=True); optimizer.step(); optimizer.zero_grad()"


def _named(kind: Kind, name: str) -> Kind:
    def own(text: str) -> str:
        return _S.sub(name, text)

    make = f"{kind.make}\ndef globals_S(value):\n    global S\n    S = value" if "globals_S" in kind.set else kind.make
    return Kind(own(make), own(kind.get), own(kind.set or f"{kind.get} = V"))


def _setting(rng: random.Random, place: Kind) -> str:
    return _V.sub(str(rng.randint(1, 5)), place.set)


def _statement(rng: random.Random, places: list[Kind], writes: bool) -> list[str]:
    place, other = rng.choice(places), rng.choice(places)
    simple = [
        f"y = y * 0.5 + {place.get}",
        f"y = y + (lambda: {place.get})()",
        f"y = y + [{place.get} for _ in 'a'][0]",
    ]
    simple += [_setting(rng, place)] * 3 if writes else []
    line = rng.choice(simple)
    return rng.choice([
        [line],
        [line],
        [f"if {other.get} > {rng.randint(0, 4)}:", f"    {line}"],
        [f"if x.shape[0] > {rng.randint(1, 2)}:", f"    {line}"],
        [f"for _ in range(int({other.get}) % 3):", f"    {line}"],
        ["with contextlib.suppress(IndexError):", f"    y = y + T.arange(3.0)[x.long()]; {line}"],
    ])  # fmt: skip


def generate(seed: int) -> str:
    """A script that needs the name `compile`, and leaves all that it has found in `seen`."""
    rng = random.Random(seed)
    places = [_named(kind, f"s{at}") for at, kind in enumerate(rng.sample(KINDS, rng.randint(1, 3)))]
    writes, trains = rng.random() < 0.4, rng.random() < 0.3
    body = [line for _ in range(rng.randint(1, 4)) for line in _statement(rng, places, writes)]
    body += [_TRAINING, *["scheduler.step()"] * rng.randint(0, 1), *_statement(rng, places, writes)] if trains else []
    lines = [*(place.make for place in places), "def f(x):", "    y = x * weight"]
    lines += [f"    {line}" for line in [*body, "return y.detach()" if trains else "return y"]]
    lines.append("f = compile(f)")
    for _ in range(_CALLS):
        if rng.random() < 0.3:
            lines.append(f"x = T.full(({rng.choice([2, 2, 2, 3])}, 2), {rng.choice([0.0, 1.0, 2.0, 2.0, 5.0])})")
        if rng.random() < 0.3:
            lines.append(_setting(rng, rng.choice(places)))
        lines.append("y = f(x); seen.append(y.tolist())")
        if not trains and rng.random() < 0.2:
            keeps = rng.random() < 0.2
            lines.append(f"seen.append(T.autograd.grad(y.square().sum(), weight, create_graph={keeps})[0].tolist())")
        if rng.random() < 0.1:
            lines.append(f"seen.append(float({rng.choice(places).get}))")
    lines.append(f"seen += [weight.tolist(), {', '.join(f'float({place.get})' for place in places)}]")
    return _PRELUDE + "\n".join(lines) + "\n"


def _seen(script: str, compile: Any) -> list[Any]:
    names: dict[str, Any] = {"__name__": __name__, "compile": compile}
    reset_thread()
    runtime.reset()
    try:
        exec(script, names)
    except Exception as error:
        names["seen"].append(f"{type(error).__name__}: {error}"[:40])
    finally:
        lazy.set_default_dtype(lazy.float32)
    return names["seen"]  # type: ignore[no-any-return]


def _is_same(a: Any, b: Any) -> bool:
    if isinstance(a, str) or isinstance(b, str):
        return bool(a == b)
    return np.shape(a) == np.shape(b) and np.allclose(a, b, 1e-3, 1e-4, equal_nan=True)


def finding(seed: int, tier: str = "interpreter") -> str | None:
    """The seed's script if compiling changes what it finds, and otherwise None."""
    script = generate(seed)
    with on_tier(tier):
        plain, compiled = _seen(script, lambda function: function), _seen(script, lazy.compile)
    for at, (expected, actual) in enumerate(zip_longest(plain, compiled, fillvalue="nothing")):
        if not _is_same(actual, expected):
            return f"# Seed {seed}: seen[{at}] is {actual}, not {expected}\nfrom lazy import compile\n{script}"
    return None
