"""Each operator of ATen's core set has a function of ours, or a decomposition into operators that do."""

import torch

from lazy._interop.torch import layouts, operators
from lazy._interop.torch.graph import translate

aten = torch.ops.aten
#: What a tensor holds after it is resized depends on memory that the graph does not describe.
NOT_COVERED = {aten.resize_.default}
X, ROW, STATISTIC = torch.ones(2, 4, 3), torch.ones(4), torch.ones(2, 4, 1)
#: Arguments for those that are decomposed.
SAMPLES = {
    aten.elu.default: (X, 2, 3, 4),
    aten.native_dropout.default: (X, 0.5, True),
    aten.native_layer_norm.default: (X, [3], None, None, 0.1),
    aten.native_layer_norm_backward.default: (X, X, [3], STATISTIC, STATISTIC, None, None, [True, False, False]),
    aten.native_group_norm_backward.default: (X, X, *[torch.ones(2, 2)] * 2, ROW, 2, 4, 3, 2, [True] * 3),
    aten._native_batch_norm_legit.default: (X, ROW, ROW, ROW, ROW, True, 0.1, 0.1),
    aten._native_batch_norm_legit.no_stats: (X, ROW, ROW, True, 0.1, 0.1),
    aten._native_batch_norm_legit_no_training.default: (X, ROW, ROW, ROW, ROW, 0.1, 0.1),
}


def core_operators():
    names = [name.removeprefix("aten::") for name in torch._C._dispatch_get_all_op_names() if name.startswith("aten::")]
    overloads = (getattr(getattr(aten, name), form or "default") for name, _, form in (x.partition(".") for x in names))
    return [overload for overload in overloads if torch.Tag.core in overload.tags]


def is_mapped(overload):
    """With every argument given, so that none is left out as a default."""
    arguments = {each.name: torch.strided if each.name == "layout" else "any" for each in overload._schema.arguments}
    node = torch.fx.Graph().call_function(overload, (), arguments)
    return str(overload).removeprefix("aten.") in layouts.LAYOUTS or operators.call_for(node) is not None


def test_the_core_operators_that_are_not_covered_are_known():
    core = core_operators()
    assert len(core) > 180
    assert {overload for overload in core if not is_mapped(overload)} == NOT_COVERED | SAMPLES.keys()


def test_the_decompositions_need_only_what_we_have():
    def calls(samples):
        return [tuple(overload(*sample)) for overload, sample in zip(SAMPLES, samples)]

    traced = torch.fx.experimental.proxy_tensor.make_fx(calls, tracing_mode="fake")(list(SAMPLES.values()))
    assert SAMPLES.keys() <= {node.target for node in traced.graph.nodes}
    translate(traced, "the core set")
