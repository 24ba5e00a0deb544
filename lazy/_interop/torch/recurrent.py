"""ATen's recurrent layers as ours, which are one loop each where PyTorch's decomposition unrolls them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from lazy._tensor import Tensor
from lazy.nn.modules.module import Module
from lazy.nn.modules.rnn import _WEIGHTS, RNNBase
from lazy.nn.utils.rnn import _Packing


class _Layers(RNNBase):
    """Layers around weights that exist already, which come in the order of `all_weights`."""

    def __init__(self, mode: str, weights: Sequence[Tensor], has_bias: bool, *settings: Any) -> None:
        Module.__init__(self)
        self.mode = mode
        self.num_layers, self.dropout, self.training, self.bidirectional = settings
        suffixes = [suffix for layer in range(self.num_layers) for suffix in self._suffixes(layer)]
        names = [name for name in _WEIGHTS if has_bias or "bias" not in name][: len(weights) // len(suffixes)]
        vars(self).update(zip([name + suffix for suffix in suffixes for name in names], weights, strict=True))


def _run(mode: str, x: Tensor, hidden: Any, *rest: Any) -> tuple[Tensor, ...]:
    *description, batch_first = rest
    states = list(hidden) if mode == "LSTM" else [hidden]
    output, states = _Layers(mode, *description)._run_layers(x.transpose(0, 1) if batch_first else x, states, None)
    return output.transpose(0, 1) if batch_first else output, *states


RECURRENT: dict[str, Callable[..., Any]] = {
    f"{mode.lower()}.input": partial(_run, mode) for mode in ("LSTM", "GRU", "RNN_TANH", "RNN_RELU")
}


def _run_packed(mode: str, data: Tensor, batch_sizes: list[int], hidden: Any, *description: Any) -> tuple[Tensor, ...]:
    packing, states = _Packing(batch_sizes, data.device), list(hidden) if mode == "LSTM" else [hidden]
    output, states = _Layers(mode, *description)._run_layers(packing.padded(data), states, packing.active())
    return packing.packed(output), *states


#: For sequences whose batch sizes are known, which in a traced graph they are not.
PACKED = {mode.lower(): partial(_run_packed, mode) for mode in ("LSTM", "GRU", "RNN_TANH", "RNN_RELU")}
