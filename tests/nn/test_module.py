import copy
import pickle
from collections import defaultdict

import pytest
import torch

import lazy
from tests.compare import assert_same, compare, compare_errors, compared, normal, planned, since_2_13
from tests.nn.layer_pairs import compare_layer, with_known_weights

pytestmark = planned


def tied_model(T):
    net = T.nn.Sequential(T.nn.Embedding(3, 2), T.nn.Linear(2, 3), T.nn.BatchNorm1d(3))
    net[1].weight = net[0].weight
    net.register_buffer("mask", T.tensor([True, False]))
    net.register_buffer("scratch", T.ones(2), persistent=False)
    net.steps = T.nn.Parameter(T.tensor([3, 4]), requires_grad=False)
    return net


def names(pairs):
    return " ".join(name for name, _ in pairs)


def test_the_tree_is_walked_in_pytorchs_order():
    def run(T):
        net = tied_model(T)
        walks = net.named_parameters(), net.named_parameters("p", remove_duplicate=False), net.named_buffers()
        return [names(walk) for walk in (*walks, net.named_modules(), net.state_dict().items())]

    compare(run)


def test_only_floats_follow_a_change_of_dtype_and_tied_weights_stay_tied():
    def run(T):
        net = tied_model(T).to(T.float64)
        return [str(x.dtype) for x in (*net.parameters(), *net.buffers())], net[0].weight is net[1].weight

    compare(run)


def test_a_conversion_reaches_a_child_that_overrides_it():
    def run(T):
        class Anchored(T.nn.Sequential):
            def _apply(self, fn):
                self.anchors = fn(self.anchors)
                return super()._apply(fn)

        child = Anchored(T.nn.LayerNorm(2))
        child.anchors = T.ones(2)
        T.nn.Sequential(T.nn.Sequential(child)).double()
        return child.anchors, child[0].weight

    compare(run)


def test_a_parameter_is_saved_in_place_of_a_buffer_that_was_not():
    def run(T):
        net = tied_model(T)
        net.scratch = T.nn.Parameter(net.scratch)
        return list(net.state_dict())

    compare(run)


def test_a_buffer_requires_grad_if_its_data_does():
    compare(lambda T: [T.nn.Buffer(T.ones(1, requires_grad=flag)).requires_grad for flag in (False, True)])


def test_devices_lists_where_parameters_and_buffers_are():
    assert tied_model(lazy).devices() == {lazy.device("cpu")}
    assert lazy.nn.ReLU().devices() == set()


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda net: pickle.loads(pickle.dumps(net))])
def test_a_copy_keeps_values_and_ties_and_shares_nothing(duplicate):
    net, reference = (with_known_weights(T, tied_model(T)) for T in (lazy, torch))
    twin = duplicate(net)
    lazy.nn.init.zeros_(net[0].weight)
    assert twin[0].weight is twin[1].weight
    assert isinstance(twin[0].weight, lazy.nn.Parameter)
    assert [x.requires_grad for x in twin.parameters()] == [x.requires_grad for x in reference.parameters()]
    assert_same(twin.state_dict(), reference.state_dict())


def test_containers_register_renumber_and_slice():
    def run(T):
        nn = T.nn
        layers = nn.ModuleList([nn.ReLU(), nn.Tanh()]) + nn.ModuleList([nn.Linear(1, 1)])
        layers.insert(1, nn.Sigmoid())
        del layers[0]
        table = nn.ModuleDict({"b": nn.Sequential(*layers)[1:], "a": layers})
        table["lists"] = nn.ParameterList([T.ones(1), nn.Parameter(T.ones(2))])
        table.update({"dicts": nn.ParameterDict({"z": nn.Parameter(T.ones(1))})})
        return repr(table["a"]), repr(table["b"]), list(table.state_dict()), len(table), "a" in table

    compare(run)


@pytest.mark.parametrize("kind", ["Sequential", "ModuleList"])
def test_a_slice_of_a_subclass_is_of_that_class_and_a_sum_is_not(kind):
    def run(T):
        class Blocks(getattr(T.nn, kind)):
            def __init__(self, items=None):
                super().__init__(T.nn.Identity() if kind == "Sequential" else [T.nn.Identity()])
                self.append(T.nn.ReLU())

        return repr(Blocks()[1:]), repr(Blocks() + Blocks())

    compare(run)


def test_repeating_a_sequential_in_place_changes_that_object():
    def run(T):
        net = alias = T.nn.Sequential(T.nn.ReLU(), T.nn.Tanh())
        net *= 3
        return len(alias), net is alias, net[0] is net[4]

    compare(run)


def test_an_insertion_into_a_slice_keeps_every_layer():
    first, *rest = layers = [lazy.nn.Identity() for _ in range(4)]
    assert list(lazy.nn.Sequential(*layers)[2:].insert(0, first)) == [first, *rest[1:]]


def test_a_parameter_dict_sorts_a_mapping_that_promises_no_order():
    compare(lambda T: list(T.nn.ParameterDict(defaultdict(list, b=T.ones(1), a=T.ones(1)))))


def test_loading_reports_the_keys_that_do_not_match():
    state = {"0.weight": (3, 2), "0.extra": (1,), "1.bias.x": (1,), "scratch": (2,), "9.weight": (1,)}

    def run(T):
        keys = tied_model(T).load_state_dict({key: T.ones(shape) for key, shape in state.items()}, strict=False)
        return [" ".join(listed) for listed in keys]

    compare(run)


@pytest.mark.parametrize(
    ("change", "message"),
    [({"bias": None}, "expected a Tensor"), ({"bias": lazy.ones(3)}, "size mismatch for bias"), ({"x": 1}, "'x'")],
)
def test_a_failed_load_names_the_cause_and_loads_what_fits(change, message):
    norm = lazy.nn.LayerNorm(2)
    with pytest.raises(RuntimeError, match=message):
        norm.load_state_dict({"weight": lazy.zeros(2), "bias": lazy.ones(2), **change})
    assert norm.weight.tolist() == [0, 0]


def test_assign_takes_tensors_over_with_their_dtype():
    def run(T):
        layer = T.nn.Linear(1, 1, bias=False)
        layer.load_state_dict({"weight": T.ones(1, 1, dtype=T.float64)}, assign=True)
        return layer.weight, layer.weight.requires_grad

    compare(run)


def test_assign_keeps_parameters_that_are_tied_so():
    def run(T):
        source, net = tied_model(T), tied_model(T)
        net.load_state_dict(source.state_dict(keep_vars=True), assign=True)
        return net[0].weight is net[1].weight is source[0].weight

    compare(run)


@pytest.mark.parametrize(
    "call",
    [
        lambda T, m: setattr(m, "weight", T.ones(1)),
        lambda T, m: m.register_buffer("weight", T.ones(1)),
        lambda T, m: m.register_buffer("a.b", T.ones(1)),
        lambda T, m: m.add_module("child", T.ones(1)),
        lambda T, m: m.to(T.int64),
        lambda T, m: m.get_submodule("absent"),
        lambda T, m: m.load_state_dict({}),
        lambda T, m: T.nn.utils.remove_weight_norm(m),
        lambda T, m: T.nn.utils.vector_to_parameters(T.ones(1), m.parameters()),
    ],
)
def test_misuse_is_refused(call):
    compare_errors(lambda T: call(T, T.nn.Linear(1, 1)))


@pytest.mark.filterwarnings("ignore:enable_nested_tensor")
@since_2_13
def test_layers_print_and_save_as_in_pytorch():
    def run(T):
        nn = T.nn
        net = nn.Sequential(
            *(nn.Conv2d(2, 4, 3, 1, "same", 2, 2, False, "reflect"), nn.ConvTranspose1d(2, 4, 3, 2, 1, 1)),
            *(nn.BatchNorm2d(3), nn.InstanceNorm1d(3), nn.GroupNorm(1, 3), nn.LocalResponseNorm(2)),
            *(nn.MaxPool2d(2), nn.AvgPool1d(2), nn.LPPool1d(2, 2), nn.MaxUnpool2d(2), nn.AdaptiveAvgPool2d((1, 1))),
            *(nn.Upsample(3), nn.UpsamplingBilinear2d(scale_factor=2), nn.Fold(2, 2), nn.PixelShuffle(2)),
            *(nn.LSTM(2, 3, 2, False, True, 0.1, True, 1), nn.RNNCell(2, 3, False, "relu"), nn.Bilinear(1, 2, 3)),
            nn.Transformer(2, 1, 2, 1, 3),
        )
        return repr(net).splitlines(), [f"{name} {tuple(x.shape)}" for name, x in net.state_dict().items()]

    compare(run)


@pytest.mark.filterwarnings("ignore:.*weight_norm")
@pytest.mark.parametrize("dim", [1, None])
def test_weight_norm_learns_a_length_and_a_direction(dim):
    def build(nn):
        return nn.utils.weight_norm(nn.Conv1d(2, 3, 2), dim=dim)

    def call(T, layer, x):
        plain = T.nn.utils.remove_weight_norm(with_known_weights(T, build(T.nn)))
        return layer(x), plain.weight.detach()

    compare_layer(build, call, normal(1, 2, 3))


@pytest.mark.filterwarnings("ignore:.*weight_norm")
def test_a_normalized_weight_is_derived_even_before_the_first_call():
    def run(T):
        layer = T.nn.utils.weight_norm(with_known_weights(T, T.nn.Linear(2, 3)))
        layer.weight.sum().backward()
        layer.weight.data.fill_(5)
        return layer.weight_v, layer.weight_g.grad

    compare(run)


def test_spectral_norm_iterates_only_in_training():
    def call(T, layer, x):
        for vector in layer.buffers():
            vector.fill_(0.5)
        return layer(x), layer(x), layer.eval()(x)

    compare_layer(lambda nn: nn.utils.spectral_norm(nn.ConvTranspose1d(2, 3, 2)), call, normal(1, 2, 3))


def test_parameters_pass_through_one_vector_and_go_on_training():
    def run(T, x):
        layer, utils = T.nn.Linear(2, 2), T.nn.utils
        utils.vector_to_parameters(T.arange(6.0), layer.parameters())
        layer(x).square().sum().backward()
        T.optim.SGD(layer.parameters(), lr=0.1).step()
        return utils.parameters_to_vector(layer.parameters())

    compare(run, normal(2))


@compared
def test_tied_weights_survive_module_to(T):
    """pytorch/xla#7042: Module.to() split a shared parameter in two, raising the parameter count."""
    net = T.nn.Sequential(T.nn.Embedding(4, 3), T.nn.Linear(3, 4, bias=False))
    net[0].weight = net[1].weight = T.nn.Parameter(T.linspace(-1, 1, 12).reshape(4, 3))
    net.to(T.get_default_device(), T.float64)
    net(T.tensor([3, 0, 3])).square().sum().backward()
    T.optim.SGD(net.parameters(), lr=0.01).step()
    tied, count = net[0].weight is net[1].weight, len(list(net.parameters()))
    return tied, count, net[0].weight.detach(), net[1].weight.detach()


@compared
def test_module_to_carries_buffers_along(T):
    """google/torchax#23: moving a module converted its parameters but left its buffers behind."""
    inner = T.nn.Module()
    inner.register_buffer("scale", T.tensor([0.5, 1.5, 2.5]))
    inner.register_buffer("shift", T.tensor([1.0, 2.0, 3.0]), persistent=False)
    inner.register_buffer("order", T.tensor([2, 0, 1]))
    inner.register_buffer("keep", T.tensor([True, False, True]))
    outer = T.nn.Sequential(inner).to("cpu", T.float64)
    y = (inner.scale[inner.order] + inner.shift)[inner.keep]
    return y, inner.scale, inner.shift, inner.order, inner.keep, " ".join(outer.state_dict())
