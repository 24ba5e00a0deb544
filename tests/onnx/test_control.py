"""If, Loop and Scan: in the graph where XLA allows it, and on the host where it does not."""

import numpy as np
import pytest

import lazy
from tests.compare import counting
from tests.onnx.models import parsed

BRANCH = """g (float[2] x) => (float[n] y) {{
    total = ReduceSum<keepdims = 0>(x)  zero = Constant<value_float = 0.0>()  c = Greater(total, zero)
    y = If(c) <then_branch = t () => (float[2] p) <float[2] w = {{2, 3}}> {{ p = Mul(x, w) }},
               else_branch = e () => (float[n] q) {{ q = {} }}> }}"""
POWERS = """g (float[1] x) => (float[1] y, float[n, 1] all) <int64 count = {{{}}}, bool yes = {{1}}> {{
    y, all = Loop(count, yes, x) <body = b (int64 i, bool c, float[1] v) => (bool d, float[1] u, float[1] o) {{
        d = Identity(c)  u = Mul(v, x)  o = Identity(v) }}> }}"""
UNTIL = """g (float x) => (float y) <bool yes = {1}, float most = {20}> {
    y = Loop("", yes, x) <body = b (int64 i, bool c, float v) => (bool d, float u) {
        u = Mul(v, x)  d = Less(u, most) }> }"""
GROWING = """g (float[1] x) => (float[n] y) <int64 count = {2}> {
    y = Loop(count, "", x) <body = b (int64 i, bool c, float[n] v) => (bool d, float[m] u) {
        d = Identity(c)  u = Concat<axis = 0>(v, x) }> }"""


def _run(text, x, opset=20):
    """The results as lists, and how many reads the call took."""
    model = lazy.onnx.load(parsed(text, opset))
    with counting() as work:
        results = model(x)
    return [y.tolist() for y in results] if isinstance(results, tuple) else results.tolist(), work.reads


def test_a_branch_stays_in_the_graph_and_trains_its_own_weights():
    assert _run(BRANCH.format("Neg(x)"), np.float32([1, -2])) == ([-1, 2], 0)
    model = lazy.onnx.load(parsed(BRANCH.format("Neg(x)")), parameters=["w"])
    model(np.float32([4, 5])).sum().backward()
    assert model.w.grad.tolist() == [4, 5]


def test_branches_of_different_shapes_cost_a_read():
    assert _run(BRANCH.format("Concat<axis = 0>(x, x)"), np.float32([1, -2])) == ([1, -2, 1, -2], 1)


@pytest.mark.parametrize(("count", "expected"), [(3, [[16], [[2], [4], [8]]]), (0, [[2], []])])
def test_a_counted_loop_stacks_its_results_with_no_read(count, expected):
    assert _run(POWERS.format(count), np.float32([2])) == (expected, 0)


def test_a_loop_that_ends_on_a_value_stays_in_the_graph_unless_it_needs_a_gradient():
    assert _run(UNTIL, np.float32(3)) == (27, 0)
    x = lazy.tensor(3.0, requires_grad=True)
    lazy.onnx.load(parsed(UNTIL))(x).backward()
    assert x.grad.item() == 3 * 3**2


def test_a_loop_whose_shapes_change_is_unrolled():
    assert _run(GROWING, np.float32([5])) == ([5, 5, 5], 0)


def test_scan_follows_its_axes_and_directions():
    text = """g (float[1, 3] x) => (float[1] last, float[1, 3] all) <float[1] start = {0}> {
        last, all = Scan(start, x) <num_scan_inputs = 1, scan_input_axes = [-1], scan_input_directions = [1],
            scan_output_axes = [1], scan_output_directions = [1],
            body = b (float[1] s, float[1] v) => (float[1] t, float[1] o) { t = Add(s, v)  o = Identity(t) }> }"""
    assert _run(text, np.float32([[1, 2, 4]])) == ([[7], [[7, 6, 4]]], 0)
