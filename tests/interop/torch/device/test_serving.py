"""float8 and paged attention on the device."""

import torch

import lazy
from tests.compare import since_2_13
from tests.interop.torch.device.both import on_both
from tests.nn.test_paged_attention import case, defined
from tests.nn.test_scaled_mm import operands, products


@since_2_13
@on_both
def test_float8_crosses_and_multiplies(on):
    given = [x.to(on) for x in operands(torch)]
    codes = given[0].view(torch.uint8), given[3].to(torch.float8_e5m2).cpu().view(torch.uint8).to(on)
    return codes, [x.bfloat16() for x in products(torch, *given)]


@on_both
def test_paged_attention(on):
    attend = defined if on.type == "cpu" else lazy.nn.attention.paged_attention
    return attend(*(torch.tensor(x, device=on) for x in case([5, 0, 9])), scale=0.3)
