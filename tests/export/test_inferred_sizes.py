"""With `Dim.AUTO` the export finds what a module needs of its sizes, and each call is checked against that."""

import io
import json
import warnings
import zipfile

import pytest
import torch

import lazy
from lazy.export import Dim, export
from tests.compare import assert_same, normal
from tests.export.models import pair, wrapped

#: A function of the library and its inputs; the shapes of the examples; other shapes that work; some that do not.
CASES = {
    "a product": (lambda T, a, b: a @ b, [(3, 3), (3, 3)], [(2, 5), (5, 4)], [(2, 5), (4, 4)]),
    "a table": (lambda T, x: x + T.arange(16.0)[: x.size(0)], [(3,)], [(16,)], [(17,)]),
    "a table of any length": (lambda T, x, t: x + t[: x.size(0)], [(3,), (3,)], [(2,), (5,)], [(5,), (2,)]),
    "a sum": (lambda T, c, a, b: T.cat([a, b]) + c, [(7,), (3,), (4,)], [(3,), (2,), (1,)], [(4,), (2,), (1,)]),
    "a quotient": (lambda T, a, b, c: T.cat([a, b]) + c[::2], [(3,), (4,), (14,)], [(2,), (3,), (9,)], [(2,)] * 3),
    "a flattening": (lambda T, a, b: a.flatten() * b, [(3, 4), (12,)], [(2, 5), (10,)], [(2, 5), (12,)]),
    "heads": (lambda T, x: x.view(x.shape[0], 4, -1), [(2, 8)], [(3, 12)], [(3, 10)]),
    "a row for all": (lambda T, a, b: a + b, [(1, 4), (3, 4)], [(1, 2), (5, 2)], [(2, 2), (5, 2)]),
    "an odd size": (lambda T, x: x if x.shape[0] % 2 else -x, [(5,)], [(1,)], [(4,)]),
    "one size ruled out": (lambda T, x: x if x.shape[0] != 7 else -x, [(4,)], [(8,)], [(7,)]),
    "an order": (lambda T, a, b: a if a.shape[0] > b.shape[0] else -a, [(4,), (2,)], [(2,), (1,)], [(2,), (2,)]),
    "a number": (lambda T, x: x * len(x) / x.shape[1], [(4, 3)], [(4, 5)], [(3, 3)]),
    "a key": (lambda T, x: x * {5: 2}.get(x.shape[0], 1), [(5, 2)], [(5, 3)], [(4, 2)]),
    "a padding": (lambda T, x: T.nn.functional.pad(x, (0, -x.shape[0] % 4)).view(-1, 4), [(6,)], [(14,)], [(2, 2)]),
    "an index": (lambda T, x: x[2, -3], [(4, 5)], [(3, 3)], [(3, 2)]),
    "a transform": (lambda T, x: T.fft.rfft(x, dim=0).abs(), [(4, 8)], [(4, 3)], [(6, 3)]),
    "a loss": (lambda T, a, b: T.nn.functional.mse_loss(a, b), [(2, 3), (2, 3)], [(4, 1), (4, 1)], [(4, 2), (3, 2)]),
}


def inferred(module, shapes, hint=Dim.AUTO):
    return export(module, tuple(map(lazy.ones, shapes)), dynamic_shapes=[[hint] * len(shape) for shape in shapes])


def saved(program):
    file = io.BytesIO()
    lazy.export.save(program, file)
    return io.BytesIO(file.getvalue())


@pytest.mark.parametrize(("function", "examples", "good", "bad"), CASES.values(), ids=CASES)
def test_a_call_gives_pytorchs_answer_or_is_refused(function, examples, good, bad):
    with warnings.catch_warnings(action="error", category=UserWarning):
        program = inferred(wrapped(lambda *inputs: function(lazy, *inputs)), examples)
    module = lazy.export.load(saved(program)).module()
    ours, theirs = ([T.tensor(normal(*shape)) for shape in good] for T in (lazy, torch))
    assert_same(module(*ours), function(torch, *theirs))
    with pytest.raises(RuntimeError, match="expected the input"):
        module(*map(lazy.ones, bad))


def test_the_weights_fix_some_sizes_and_windows_bound_others():
    def make(T):
        layers = (
            T.nn.Conv2d(3, 4, 3, 2),
            T.nn.MaxPool2d(2),
            T.nn.AdaptiveAvgPool2d(1),
            T.nn.Flatten(),
            T.nn.Linear(4, 2),
        )
        return T.nn.Sequential(*layers)

    ours, theirs = pair(make)
    program, x = inferred(ours.cpu(), [(3, 3, 16, 16)]), normal(1, 3, 5, 9)
    assert "float32[input_0, 3, input_2, input_3]" in str(program) and "input_2 at least 5" in str(program)
    assert_same(program.module()(lazy.tensor(x)), theirs(torch.tensor(x)).detach())
    with pytest.raises(RuntimeError, match=r"input_1 is Dim\.DYNAMIC.* only where it is 3"):
        inferred(ours, [(3, 3, 16, 16)], Dim.DYNAMIC)


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("a product", "n2 = n1"),
        ("a table", r'n0 = Dim\("n0", max=16\)'),
        ("heads", r"n1 = 4\*n1_by_4"),
        ("a number", "n0 = None  # it has to be 4"),
        ("an order", "n0 = Dim.AUTO  # it needs n0 > n1"),
    ],
)
def test_a_named_size_is_never_narrowed_and_the_error_says_what_to_write(name, advice):
    function, examples, _, _ = CASES[name]
    named = iter(lazy.export.dims("n0", "n1", "n2", "n3"))
    shapes = [[next(named) for _ in shape] for shape in examples]
    with pytest.raises(RuntimeError, match=advice):
        export(wrapped(lambda *xs: function(lazy, *xs)), tuple(map(lazy.ones, examples)), dynamic_shapes=shapes)


def test_an_inferred_size_follows_a_named_one_and_a_condition_is_checked_when_sizes_are_fixed():
    module = wrapped(lambda a, b, table: a + b + table[: a.shape[0]])
    shapes = [Dim.AUTO], [Dim("n")], [Dim.AUTO]
    program = export(module, (lazy.ones(2), lazy.ones(2), lazy.ones(3)), dynamic_shapes=shapes)
    assert "input.a: float32[n]" in str(program)
    with pytest.raises(ValueError, match="n <= table_0"):
        program.stablehlo(sizes={"n": 3, "table_0": 2})


@pytest.mark.parametrize(("name", "version"), [("a product", 1), ("a sum", 2), ("an order", 2)])
def test_only_an_archive_that_an_earlier_release_would_not_check_has_version_2(name, version):
    function, examples, _, _ = CASES[name]
    with zipfile.ZipFile(saved(inferred(wrapped(lambda *xs: function(lazy, *xs)), examples))) as archive:
        assert json.loads(archive.read("signature.json"))["version"] == version
