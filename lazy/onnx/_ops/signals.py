"""Fourier transforms. ONNX keeps the real part, and perhaps the imaginary one, along a last axis."""

from __future__ import annotations

import numpy as np

import lazy
from lazy._ops.define.arguments import axis_of
from lazy._tensor import Tensor
from lazy.onnx._registry import Call, op
from lazy.onnx._values import Fixed, Known, dtype_of
from lowering.ir import dtypes


def _numbers(x: Tensor) -> Tensor:
    parts = x.to(dtypes.working(x.dtype)).unbind(-1)
    return parts[0] if len(parts) == 1 else lazy.complex(*parts)


def _parts(y: Tensor, like: Tensor) -> Tensor:
    return (lazy.view_as_real(y.resolve_conj()) if y.is_complex() else y.unsqueeze(-1)).to(like.dtype)


@op("DFT")
def fourier(
    x: Tensor, length: int | None = None, axis: int | None = None, *, inverse: int = 0, onesided: int = 0, call: Call
) -> Tensor:
    axis = axis_of("DFT", (1 if call.opset < 20 else -2) if axis is None else axis, x.ndim)
    transforms = (lazy.fft.rfft, lazy.fft.irfft) if onesided else (lazy.fft.fft, lazy.fft.ifft)
    return _parts(transforms[bool(inverse)](_numbers(x), length, axis), x)


@op("STFT")
def short_time_fourier(
    x: Tensor, step: int, window: Fixed | None = None, length: int | None = None, *, onesided: int = 1
) -> Tensor:
    signal = _numbers(x.unsqueeze(-1) if x.ndim == 2 else x)
    frames = signal.unfold(1, length or (x.shape[1] if window is None else len(window)), step)
    return _parts((lazy.fft.rfft if onesided else lazy.fft.fft)(frames if window is None else frames * window), x)


@op("MelWeightMatrix")
def mel_weights(
    bands: int, length: int, rate: int, lowest: float, highest: float, *, output_datatype: int = 1
) -> Known:
    mels = np.linspace(np.log1p(lowest / 700), np.log1p(highest / 700), bands + 2, endpoint=False)
    edges = (length + 1) * 700 * np.expm1(mels) // rate
    bins, low, peak, high = np.arange(length // 2 + 1)[:, None], edges[:-2], edges[1:-1], edges[2:]
    rising, falling = (bins - low) / np.maximum(peak - low, 1), (high - bins) / np.maximum(high - peak, 1)
    return Known(np.where(bins == peak, 1, np.minimum(rising, falling).clip(0)), dtype_of(output_datatype))
