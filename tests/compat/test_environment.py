"""What scripts touch in passing: devices, switches, limits, typed constructors, DLPack and missing names."""

import importlib
from functools import partial

import numpy as np
import pytest
import torch

import lazy
from lazy._ops.define.precision import switches
from lowering.ir import dtypes
from tests.compare import DEVICE, assert_same, compare, compare_errors, normal, planned

pytestmark = planned

X = normal(3, 4)
without_a_gpu = pytest.mark.skipif(lazy.accelerator.is_available(), reason="describes a machine with no accelerator")


@pytest.mark.parametrize("name", ["lazy", "lazy.nn.functional", "lazy.utils.data", "lazy.backends.cudnn"])
def test_a_name_that_we_lack_says_so(name):
    with pytest.raises(AttributeError, match=f"torch{name.removeprefix('lazy')}.absent, lazy does not implement it"):
        _ = importlib.import_module(name).absent


@pytest.mark.parametrize("name", [dtype.name for dtype in dtypes.ALL[1:]])
def test_limits_are_pytorchs(name):
    kind = "iinfo" if "int" in name else "finfo"
    ours, theirs = (getattr(T, kind)(getattr(T, name)) for T in (lazy, torch))
    assert repr(ours) == repr(theirs)
    assert {field: repr(getattr(theirs, field)) for field in vars(ours)} == {k: repr(v) for k, v in vars(ours).items()}


@pytest.mark.parametrize(
    "mistake",
    [
        lambda T: T.finfo(T.int32),
        lambda T: T.iinfo(T.bool),
        lambda T: T.LongTensor(T.zeros(2)),
        lambda T: T.FloatTensor([1], device="cuda"),
        lambda T: T.set_num_threads(0),
        lambda T: T.set_default_tensor_type(None),
        lambda T: T.zeros(2, requires_grad=True).__dlpack__(),
        lambda T: T.from_dlpack([1]),
    ],
)
def test_rejects_what_pytorch_rejects(mistake):
    assert compare_errors(mistake)


def test_typed_constructors_make_test_and_convert():
    def run(T):
        x = T.FloatTensor([[1, 2]])
        made = [x, T.LongTensor(np.array([3.7])), T.BoolTensor([1, 0]), T.ByteTensor(), x.type(T.DoubleTensor)]
        return made, T.IntTensor(2, 3).shape, isinstance(x, T.FloatTensor), isinstance(x, T.LongTensor), x.type()

    assert_same(run(lazy), run(torch))


def test_the_default_tensor_type_sets_the_default_dtype():
    try:
        lazy.set_default_tensor_type(lazy.DoubleTensor)
        assert lazy.tensor(1.5).dtype is lazy.float64
    finally:
        lazy.set_default_tensor_type("torch.FloatTensor")
    assert lazy.get_default_dtype() is lazy.float32


def test_a_thread_count_may_be_a_numpy_integer():
    before = lazy.get_num_threads()
    lazy.set_num_threads(np.int64(before))
    assert repr(lazy.get_num_threads()) == repr(before)


def test_a_scripted_function_runs_as_it_is():
    assert lazy.jit.script(lambda x: x * 2)(lazy.tensor(3)).item() == 6


def test_the_tf32_switches_reach_the_lowering(monkeypatch):
    monkeypatch.setattr(lazy.backends.cuda.matmul, "allow_tf32", True)
    monkeypatch.setattr(lazy.backends.cudnn, "allow_tf32", True)
    assert (lazy.get_float32_matmul_precision(), switches.convolution_tf32) == ("high", True)
    lazy.set_float32_matmul_precision("highest")
    lazy.backends.cudnn.conv.fp32_precision = "ieee"
    assert (lazy.backends.cuda.matmul.allow_tf32, lazy.backends.cudnn.allow_tf32) == (False, False)


@without_a_gpu
def test_a_machine_with_no_gpu_answers_as_pytorch_does():
    def ask(T):
        state = T.get_rng_state()
        T.cuda.manual_seed_all(5)
        T.cuda.empty_cache()
        cuda = T.cuda.is_available(), T.cuda.device_count(), T.cuda.memory_allocated(), T.cuda.get_rng_state_all()
        others = T.accelerator.current_accelerator(True), T.backends.mps.is_available(), T.distributed.is_initialized()
        return cuda, others, state.tolist() == T.get_rng_state().tolist()

    assert ask(lazy) == ask(torch)
    with pytest.raises(RuntimeError, match="no cuda device"):
        lazy.cuda.get_device_name(0)


def test_an_event_waits_for_pending_work():
    start, end = lazy.cuda.Event(enable_timing=True), lazy.cuda.Event(enable_timing=True)
    start.record()
    y = lazy.tensor(X) * 2
    end.record()
    assert start.elapsed_time(end) > 0
    assert "mul" not in lazy.graph(y)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int64", "bfloat16", "bool"])
@pytest.mark.parametrize("capsule", [False, True])
def test_dlpack_shares_in_both_directions_what_numpy_can_hold(dtype, capsule):
    source = torch.tensor(X).to(getattr(torch, dtype)).t()
    expected = source.clone()
    ours = lazy.from_dlpack(torch.to_dlpack(source) if capsule else source)
    twin = ours.clone()
    source.zero_()
    assert_same(ours, expected if dtype == "bfloat16" else source)
    back = torch.from_dlpack(lazy.to_dlpack(twin) if capsule else twin)
    assert torch.equal(back, expected)
    back.zero_()
    assert_same(twin, expected if dtype == "bfloat16" else back)


def test_numpy_exchanges_views_by_dlpack():
    np.testing.assert_array_equal(np.from_dlpack(lazy.from_dlpack(X[::-1, ::2])[1:]), X[::-1, ::2][1:])
    with pytest.raises(BufferError, match="copy=False"):
        lazy.from_dlpack(torch.ones(2).bfloat16(), copy=False)


@pytest.mark.parametrize(
    "use",
    [
        lambda: lazy.distributed.init_process_group("gloo"),
        lambda: lazy.distributed.all_reduce(lazy.ones(1), op=lazy.distributed.ReduceOp.SUM),
        lambda: lazy.nn.parallel.DistributedDataParallel(lazy.nn.Module(), device_ids=[0]),
        lambda: lazy.nn.DataParallel(lazy.nn.Module(), device_ids=[0, 1]),
        lambda: lazy.multiprocessing.spawn(print, nprocs=2),
    ],
)
def test_using_torch_distributed_points_to_spmd(use):
    with pytest.raises(RuntimeError, match=r"lazy\.spmd"):
        use()


@pytest.mark.tiers("xla")
@pytest.mark.parametrize(
    "switch", [lazy.use_deterministic_algorithms, partial(setattr, lazy.backends.cudnn, "deterministic")]
)
def test_an_embeddings_gradient_repeats_to_the_bit_once_that_is_asked_for(switch):
    table = lazy.nn.Embedding(8, 64).to(DEVICE)
    rows, cotangent = lazy.randint(8, (1 << 15,)).to(DEVICE), lazy.randn(1 << 15, 64).to(DEVICE)

    def gradient():
        return lazy.autograd.grad(table(rows), table.weight, cotangent)[0].cpu().numpy().tobytes()

    gradient(), gradient()
    switch(True)
    try:
        assert len({gradient() for _ in range(5)}) == 1
    finally:
        switch(False)


def test_attention_has_a_second_derivative_under_the_math_kernel():
    def slopes(T, x):
        x = x.to(T.bfloat16).requires_grad_()
        with T.nn.attention.sdpa_kernel(T.nn.attention.SDPBackend.MATH):
            y = T.nn.functional.scaled_dot_product_attention(x, x, x)
        return T.autograd.grad(T.autograd.grad(y.sum(), x, create_graph=True)[0].square().sum(), x)[0] / 8

    compare(slopes, normal(1, 2, 4, 16) / 4, tolerance=0.2)
