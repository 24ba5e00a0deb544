"""Meshes, marking a tensor, and all that can be done with a marked one."""

import copy
import io
import pickle

import jax
import numpy as np
import pytest

import lazy
from lazy import spmd
from lazy.spmd import Mesh, mark_sharding, sharding_of
from lowering import runtime
from tests.spmd.virtual.meshes import GRID, LINE, PAIR, part

VALUES = np.arange(64, dtype=np.float32).reshape(8, 8)


def marked(mesh=GRID, spec=("data", "model")):
    return mark_sharding(lazy.tensor(VALUES), mesh, spec)


def test_a_mesh_is_a_value():
    assert spmd.device_count() == 8
    assert repr(Mesh((-1, 2), ["data", "model"])) == "Mesh((4, 2), ('data', 'model'), device_type='cpu')"
    assert pickle.loads(pickle.dumps(GRID)) == copy.deepcopy(GRID) == GRID != LINE


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: Mesh(8, ("data",)), TypeError, "tuple of ints"),
        (lambda: Mesh((8,), "data"), TypeError, "tuple of strings"),
        (lambda: Mesh((4, 2), ("data", "data")), ValueError, "a name of its own"),
        (lambda: Mesh((0,), ("data",)), ValueError, "positive sizes"),
        (lambda: Mesh((-1, -1), ("a", "b")), ValueError, "one may be -1"),
        (lambda: Mesh((-1, 3), ("a", "b")), ValueError, r"\(-1, 3\) cannot hold 8"),
        (lambda: Mesh((4, 4), ("a", "b")), ValueError, "needs 16 cpu devices, of 8"),
        (lambda: Mesh((8,), ("a",), device_type="gpu"), ValueError, "cpu, cuda, tpu"),
        (lambda: marked(spec=("batch", None)), ValueError, "no axis 'batch' in the mesh {'data': 4, 'model': 2}"),
        (lambda: marked(spec=("data",)), ValueError, r"1 entries, but the shape \(8, 8\) has 2"),
        (lambda: marked(spec=("data", "data")), ValueError, "twice"),
        (lambda: marked(spec="data"), TypeError, "as a tuple"),
        (lambda: marked(mesh=(4, 2)), TypeError, "expected a lazy.spmd.Mesh"),
        (lambda: mark_sharding(lazy.ones(6), GRID, ("data",)), ValueError, "size 6, which the 4 devices along 'data'"),
        (lambda: mark_sharding(VALUES, GRID, (None, None)), TypeError, "a Tensor"),
    ],
)
def test_bad_input_raises_at_the_call(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_a_layout_can_be_asked_for_and_survives_writes():
    assert sharding_of(lazy.tensor(VALUES)) is None
    x = marked(spec=(("data", "model"), None))
    x[:, 1] += 1
    assert sharding_of(x) == spmd.Sharding(GRID, (("data", "model"), None), (1, 8))
    assert part(x) == (1, 8)
    np.testing.assert_array_equal(x.numpy(), VALUES + (np.arange(8) == 1))


def test_marking_a_view_leaves_its_base_alone():
    base = lazy.tensor(VALUES)
    half = mark_sharding(base[4:], GRID, ("data", None))
    assert sharding_of(base) is None
    assert part(half) == (1, 8)


def test_the_picture_lists_the_devices_that_share_a_part(capsys):
    spmd.visualize_sharding(marked(spec=(None, "model")))
    assert "0:8 | 0,2,4,6 | 1,3,5,7 |" in capsys.readouterr().out


def test_a_marked_tensor_is_read_saved_and_exchanged_whole():
    x, file = marked().add_(0), io.BytesIO()
    lazy.save(x, file)
    array = lazy.to_jax(x)
    back = lazy.from_jax(array)
    assert sharding_of(back) == sharding_of(x)
    assert repr(x) == repr(lazy.tensor(VALUES))
    exchanged = np.from_dlpack(x)
    for tensor in (x, back):
        tensor.add_(1).numpy()
    for unchanged in (lazy.load(io.BytesIO(file.getvalue())).numpy(), array, exchanged, back.numpy() - 1):
        np.testing.assert_array_equal(unchanged, VALUES)


def test_an_array_on_a_mesh_of_jax_keeps_its_layout():
    layout = jax.NamedSharding(jax.make_mesh((8,), ("rows",)), jax.P("rows"))
    doubled = lazy.from_jax(jax.device_put(VALUES, layout)) * 2
    assert sharding_of(doubled).spec == ("rows", None)
    np.testing.assert_array_equal(doubled.numpy(), 2 * VALUES)


def test_work_on_other_devices_runs_apart_but_cannot_be_mixed():
    wide, narrow = marked() * 2, marked(PAIR, ("data", None)) * 3
    lazy.sync()
    assert (part(wide), part(narrow)) == ((2, 4), (4, 8))
    with pytest.raises(RuntimeError, match="two meshes of different devices"):
        (wide + narrow).numpy()


def test_a_tensor_moves_to_other_devices_while_work_that_makes_or_reads_it_is_pending():
    result = mark_sharding(marked() * 2, PAIR, ("data", None))
    read = marked()
    product = read * marked()
    mark_sharding(read, PAIR, ("data", None))
    assert (part(result), part(read), part(product)) == ((4, 8), (4, 8), (2, 4))
    np.testing.assert_array_equal([result.numpy(), product.numpy()], [2 * VALUES, VALUES**2])


@pytest.mark.parametrize("argument", [lambda x: x, lambda x: x[:]], ids=["whole", "view"])
def test_marks_inside_a_compiled_function_are_replayed(argument):
    weight = lazy.tensor(VALUES)

    @lazy.compile
    def function(x):
        product = mark_sharding(x, GRID, ("data", None)) @ mark_sharding(weight, GRID, (None, "model"))
        return mark_sharding(product, GRID, ("model", "data"))

    for shift in range(4):
        before, result = lazy.metrics(), function(argument(lazy.tensor(VALUES + shift)))
    assert lazy.compiler.fallback_reason(function) is None
    assert (part(result), part(weight)) == ((4, 2), (8, 4))
    assert (lazy.metrics() - before).compilations == 0
    np.testing.assert_array_equal(result.numpy(), (VALUES + 3) @ VALUES)


def test_a_loop_can_mark_what_it_carries():
    total, _ = lazy.scan(
        lambda carry, row: (mark_sharding(carry, LINE, ("data",)) + row, row), lazy.zeros(8), lazy.tensor(VALUES)
    )
    assert sharding_of(total).mesh == LINE
    np.testing.assert_array_equal(total.numpy(), VALUES.sum(0))


def test_a_partitioned_program_comes_back_from_the_disk(tmp_path):
    lazy.set_cache_dir(tmp_path / "cache")
    try:
        marked().sum(1).numpy()
        runtime.reset()
        before, sums = lazy.metrics(), marked().sum(1).numpy()
    finally:
        lazy.set_cache_dir(None)
    assert (lazy.metrics() - before).compilations == 0
    np.testing.assert_array_equal(sums, VALUES.sum(1))
