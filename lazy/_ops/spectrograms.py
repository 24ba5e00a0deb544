"""The short-time Fourier transform and its inverse."""

from __future__ import annotations

from typing import TYPE_CHECKING

from lazy._core.record import require
from lazy._ops.creation import arange
from lazy._ops.define.operator import operator
from lazy._ops.padding import constant_pad_nd, pad
from lazy._ops.views import view_as_real
from lazy.fft import fft, ifft, irfft, rfft
from lowering.ir import dtypes

if TYPE_CHECKING:
    from lazy._tensor import Tensor

__all__ = [
    "stft", "istft",
]  # fmt: skip


def _framing(
    name: str, input: Tensor, n_fft: int, hop_length: int | None, win_length: int | None, window: Tensor | None
) -> tuple[int, int, Tensor]:
    """The hop, the length of the window, and the window in the middle of `n_fft` samples."""
    hop = n_fft // 4 if hop_length is None else hop_length
    length = n_fft if win_length is None else win_length
    if hop <= 0 or not 0 < length <= n_fft:
        raise RuntimeError(
            f"{name}: expected hop_length > 0 and 0 < win_length <= n_fft, got {hop}, {length} and {n_fft}"
        )
    if window is None:
        window = input.new_ones(length, dtype=input.dtype.to_real())
    if window.shape != (length,):
        raise RuntimeError(
            f"{name}: expected a 1D window of size win_length = {length}, got shape {tuple(window.shape)}"
        )
    before = (n_fft - length) // 2
    return hop, length, constant_pad_nd(window, (before, n_fft - length - before))


@operator
def stft(
    input: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    pad_mode: str = "reflect",
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: bool | None = None,
    align_to_window: bool | None = None,
) -> Tensor:
    """The spectrum of each windowed frame of a signal or of a batch of them, with frequency before time."""
    if input.ndim not in (1, 2) or not dtypes.is_inexact(input.dtype):
        raise RuntimeError(f"stft: expected a 1D or 2D floating-point or complex tensor, got {input._meta.type}")
    if center and align_to_window is not None:
        raise RuntimeError("stft: align_to_window should only be set when center is False")
    hop, length, window = _framing("stft", input, n_fft, hop_length, win_length, window)
    is_complex = input.dtype.is_complex or window.dtype.is_complex
    if return_complex is None and not is_complex:
        raise RuntimeError("stft requires the return_complex parameter be given for real inputs")
    if onesided and is_complex:
        raise RuntimeError("stft: cannot have onesided output if window or input is complex")
    if center:
        input = pad(input.unsqueeze(0), (n_fft // 2, n_fft // 2), pad_mode).squeeze(0)
    if n_fft > input.shape[-1]:
        raise RuntimeError(f"stft: expected n_fft to be at most the signal's length {input.shape[-1]}, got {n_fft}")
    if align_to_window:
        input = constant_pad_nd(input, ((n_fft - length) // 2, (n_fft - length + 1) // 2))
    transform = fft if is_complex or onesided is False else rfft
    spectra = transform(input.unfold(-1, n_fft, hop) * window, norm="ortho" if normalized else None).mT
    return view_as_real(spectra) if return_complex is False else spectra


def _overlap_add(frames: Tensor, hop: int) -> Tensor:
    *batch, count, size = frames.shape
    total = size + hop * (count - 1)
    indices = arange(total, device=frames.device).unfold(0, size, hop)
    return frames.new_zeros(*batch, total).index_add(-1, indices.flatten(), frames.flatten(-2))


@operator
def istft(
    input: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool | None = None,
    length: int | None = None,
    return_complex: bool = False,
) -> Tensor:
    """The signal whose `stft` is nearest to `input`. If the windows leave a sample uncovered, the next read raises."""
    if input.ndim not in (2, 3) or not input.dtype.is_complex or not input.numel():
        raise RuntimeError(f"istft: expected a 2D or 3D complex tensor that is not empty, got {input._meta.type}")
    hop, win_length, window = _framing("istft", input, n_fft, hop_length, win_length, window)
    if hop > win_length:
        raise RuntimeError(f"istft: expected hop_length <= win_length, got {hop} and {win_length}")
    frequencies, count = input.shape[-2:]
    onesided = frequencies != n_fft if onesided is None else onesided
    if frequencies != (expected := n_fft // 2 + 1 if onesided else n_fft):
        raise RuntimeError(f"istft: expected {expected} frequencies for n_fft = {n_fft}, got {frequencies}")
    if onesided if return_complex else window.dtype.is_complex:
        raise RuntimeError("istft: complex output needs two-sided input, and a complex window needs complex output")
    transform = ifft if return_complex else irfft
    frames = transform(input.mT, n_fft, norm="ortho" if normalized else None) * window
    start = n_fft // 2 if center else 0
    kept = slice(start, (-start or None) if length is None else start + length)
    signal = _overlap_add(frames, hop)[..., kept]
    envelope = _overlap_add((window * window).expand(count, n_fft), hop)[kept]
    signal = signal / require(envelope, ~(envelope.abs() < 1e-11), "istft: the window's overlap-add falls to 0")
    return signal if length is None else constant_pad_nd(signal, (0, length - signal.shape[-1]))


class SpectrogramMethods:
    __slots__ = ()

    stft = stft
    istft = istft
