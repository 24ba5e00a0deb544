"""What a compiled function returns and writes keeps its storage and its history."""

import pytest

from tests.programs import compare_program


@pytest.mark.parametrize(
    "body",
    [
        "v0 = a0 * 2; v1 = v0[1:, ::2]; return; v1.mul_(a0[0, 0]); v0.sum().backward()",
        "v0 = a0 * 2; v1 = v0.t(); v2 = v0[0]; del v0; return; v2.mul_(s0[0]); v1.sum().backward()",
        "v0 = a1[1]; return; v0.add_(1)",
        "v0 = a0.detach() + 1; v1 = v0[a0[:, 0].argmax()].detach(); return; v1.zero_()",
        "v0 = a0 + 1; v1 = v0[a0[:, 0].argmax()]; return; v1.zero_(); v0.sum().backward()",
        "v0 = s0.contiguous(); v1 = s0[1]; return; v1.sum().backward()",
    ],
)
def test_a_view_that_a_compiled_function_returns_shares_storage_and_history(body):
    leaves = (f"{name} = data([n, 3], T.float32, 1).requires_grad_(); " for name in ("s0", "a0"))
    compare_program("".join(leaves) + "a1 = data([n, 3], T.float32, 2)[2:]; " + body, "compiled")


def test_a_compiled_function_can_give_its_state_a_history():
    state = "s0 = data([3], T.float32, 1); a0 = data([3], T.float32, 2).requires_grad_()"
    compare_program(f"{state}; s0.add_(a0); return; s0.sum().backward()", "compiled")


def test_a_compiled_function_may_return_what_has_no_valid_gradient():
    compare_program("a0 = data([3], T.float32, 1).requires_grad_(); v0 = a0.exp(); v0.add_(1)", "compiled")
