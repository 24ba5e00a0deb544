import copy
import pickle

import pytest

import lazy
from tests.compare import as_in_pytorch, assert_same, compare_errors, normal, since_2_13, torch
from tests.nn.layer_pairs import with_known_weights

pytestmark = pytest.mark.tiers("interpreter")


@pytest.mark.parametrize(
    ("build", "shape"),
    [
        (lambda nn: nn.LazyLinear(2), (2, 3)),
        (lambda nn: nn.LazyConv1d(4, 2, groups=2, bias=False), (2, 3)),
        (lambda nn: nn.LazyConvTranspose1d(3, 2, 2), (1, 2, 3)),
        pytest.param(lambda nn: nn.LazyBatchNorm1d(), (2, 3), marks=since_2_13),
        pytest.param(lambda nn: nn.LazyInstanceNorm1d(affine=False), (1, 2, 3), marks=since_2_13),
    ],
)
def test_the_first_call_makes_an_ordinary_layer(build, shape):
    def run(T):
        layer, x = build(T.nn).double(), T.tensor(normal(*shape)).double()
        before = repr(layer), repr(list(layer.state_dict().values())), list(map(id, layer.parameters()))
        layer(x)
        kinds = [type(tensor).__name__ for tensor in layer.state_dict(keep_vars=True).values()]
        result = with_known_weights(T, layer)(x)
        return (
            before[:2],
            before[2] == list(map(id, layer.parameters())),
            repr(layer),
            kinds,
            result,
            layer.state_dict(),
        )

    assert_same(run(lazy), run(torch))


@as_in_pytorch
def test_loading_gives_the_shapes_and_keeps_the_values(T):
    source = with_known_weights(T, T.nn.Sequential(T.nn.Linear(3, 2), T.nn.BatchNorm1d(2)))
    model = pickle.loads(pickle.dumps(T.nn.Sequential(T.nn.LazyLinear(2), T.nn.LazyBatchNorm1d())))
    model.load_state_dict(model.state_dict())
    model.load_state_dict(source.state_dict())
    return model(T.tensor(normal(4, 3))), repr(model[0])


def test_a_compiled_step_initializes_and_is_then_replayed():
    model = copy.deepcopy(lazy.nn.ModuleList([lazy.nn.LazyLinear(1), lazy.nn.LazyBatchNorm1d()]))
    optimizer = lazy.optim.SGD(model.parameters(), 0.1)

    @lazy.compile
    def step(x):
        y = model[0](x)
        y.backward()
        optimizer.step()
        optimizer.zero_grad()
        return y

    outputs = lazy.cat([step(lazy.ones(3)) for _ in range(3)])
    assert outputs.diff().tolist() == pytest.approx([-0.4, -0.4], abs=1e-5)
    assert lazy.compiler.fallback_reason(step) is None and model[1].has_uninitialized_params()


@as_in_pytorch
def test_a_lazy_module_of_ones_own(T):
    class Offset(T.nn.modules.lazy.LazyModuleMixin, T.nn.Module):
        def __init__(self):
            super().__init__()
            self.offset = T.nn.UninitializedBuffer(persistent=False)

        def initialize_parameters(self, x):
            self.offset.materialize(x.shape)
            self.offset.copy_(x)

        def forward(self, x):
            return x - self.offset

    layer = Offset()
    return layer(x=T.ones(2)), layer(T.zeros(2)), layer.state_dict(), len(layer._forward_pre_hooks)


@pytest.mark.parametrize(
    "call",
    [
        lambda T: T.nn.UninitializedParameter().shape,
        lambda T: T.nn.UninitializedParameter().numel(),
        lambda T: T.nn.UninitializedParameter() + 1,
        lambda T: T.exp(T.nn.UninitializedBuffer()),
        lambda T: T.nn.init.normal_(T.nn.LazyLinear(2).weight),
        lambda T: T.nn.LazyConv1d(2, 1)(T.ones(3)),
        lambda T: T.nn.LazyConv1d(2, 1, groups=2)(T.ones(3, 1)),
        lambda T: T.nn.Linear(2, 2).load_state_dict(T.nn.LazyLinear(2).state_dict()),
    ],
)
def test_misuse_raises(call):
    compare_errors(call)
