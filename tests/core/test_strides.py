"""The order in memory of results, which decides what `view` allows."""

import pytest

from tests.programs import compare_program

PERMUTED = "a0 = data([2, 3, 4, 5], T.float32, 1).permute(0, 3, 1, 2); a1 = places((3, 2), 2, 1).t()"


@pytest.mark.parametrize(
    "result",
    [
        "a0[a1]", "a0[:, :, a1]", "a0[a1, :, a1]", "a0[:, [0, 1]]", "a0.contiguous()[:, a1]", "a1.nonzero()",
        "a0.index_put((a1[0],), a0[0], accumulate=True)", "a0.index_fill(0, a1[0], 1)", "a0.masked_fill(a0 > 0, 1)",
        "a0.sort(2)[0]", "a0.argsort(0)", "2 ** a0", "F.logsigmoid(a0)", "T.stack([a0, a0])", "T.stack([a0, a0], 1)",
        "T.stack([a0, a0], 3)", "T.stack([a0, a0], 4)", "T.cat([a0[..., 1:], a0], 3)",
        "T.cat([a0, a0.mT.contiguous().mT])", "F.interpolate(a0[..., 1:], scale_factor=2)",
        "a0[0, 0, :, :1, None].expand(3, 2, 1)[..., ::2].clone()", "F.conv2d(a0[0][None], T.ones(2, 5, 2, 2))",
        "F.conv2d(a0[:1], T.ones(2, 5, 2, 2))", "T.ones(7, 1, 3).movedim(0, 2)[:, places((7, 3), 3, 1)]",
        "T.cat([T.ones(2, 3, 4, 1).movedim(-1, 1)] * 2, 1)", "T.cat([T.ones(2, 1, 1, 1)] * 2, 1)",
        "F.conv2d(T.ones(2, 3, 4, 1).movedim(-1, 1), T.ones(2, 1, 2, 2))",
    ],
)  # fmt: skip
def test_a_result_lies_in_memory_as_in_pytorch(result):
    compare_program(f"{PERMUTED}; v0 = {result}", "recorded")
