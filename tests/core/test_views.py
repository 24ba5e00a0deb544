"""What a view shares with its base."""

import pytest

from tests.compare import compared
from tests.programs import compare_program


@pytest.mark.parametrize("reshape", ["v0.t_()", "v0.unsqueeze_(0); v0.squeeze_()"])
@pytest.mark.parametrize("write", ["v1.mul_(3)", "v0.mul_(3)"])
def test_a_view_follows_a_base_that_was_reshaped_in_place(reshape, write):
    start = "a0 = data([2, 3], T.float32, 1).requires_grad_(); v0 = a0 + 1; v1 = v0[1]"
    compare_program(f"{start}; {reshape}; {write}; (v0.sum() + v1.sum()).backward()", "plain")


@compared
def test_rebinding_data_leaves_old_views_alone(T):
    """pytorch/xla#3392: assigning a new tensor to .data leaked into views of the old storage."""
    base = T.arange(6.0)
    grid = base.view(3, 2)
    base.data.mul_(2)
    base.data = base.data - 50
    base.add_(1)
    return base, grid


@compared
def test_result_built_before_slice_write(T):
    """tinygrad/tinygrad#17074: a pending result saw a later write to a slice of its input."""
    x = T.arange(1, 6) * 2
    x.tolist()
    earlier = x * 3
    x[1:3] = T.tensor([-7, -8])
    later = x * 3
    return x, later, earlier


@compared
def test_view_still_aliases_after_values_are_read(T):
    """pytorch/xla#3291: once the graph had run, writes to a view stopped reaching its base."""
    base = T.arange(8.0).reshape(2, 4) + 1
    tall = base.view(4, 2)
    before = base.sum().item() + tall.sum().item()
    tall[2][1] = -5.0
    midway = base.sum().item()
    base[0].zero_()
    return before, midway, base, tall
