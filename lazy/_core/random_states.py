"""A generator's seed and count of draws, as bytes that PyTorch's `set_state` accepts, and the way back."""

from __future__ import annotations

import hashlib
import struct

#: PyTorch's state on the CPU: the seed, the Mersenne Twister's place and words, and the slots for a spare normal draw.
_TWISTER = struct.Struct("<QiiQ624QQQ8s16x")
#: In an unused slot, beside our count. PyTorch clears both.
_MARK = b"lazy rng"
#: PyTorch's state on a GPU, and our own short one: a seed and an offset.
_SHORT = struct.Struct("<QQ")
#: An offset from here up is four times our count, since PyTorch takes only multiples of 4.
_SCALED = 1 << 62
#: The sizes of the states of PyTorch's generators, also in its earlier versions.
_SIZES = _SHORT.size, 44, 816, 5048, _TWISTER.size


def short(seed: int, draws: int) -> bytes:
    return _SHORT.pack(seed, draws)


def encoded(seed: int, draws: int, platform: str) -> bytes:
    if platform != "cpu":
        return short(seed, _SCALED + 4 * draws)
    words = struct.unpack("<624I", hashlib.shake_128(short(seed, draws)).digest(4 * 624))
    return _TWISTER.pack(seed, 1, 1, 0, *words, draws, 0, _MARK)


def decoded(state: bytes) -> tuple[int, int]:
    """The seed and the count. A state of PyTorch's own picks a place in the stream of its seed."""
    if len(state) not in _SIZES:
        raise RuntimeError(f"set_state: expected a state of {_TWISTER.size} or {_SHORT.size} bytes, got {len(state)}")
    seed, offset = _SHORT.unpack_from(state)
    if len(state) == _SHORT.size:
        return seed, offset if offset < _SCALED else (offset - _SCALED) // 4
    if len(state) == _TWISTER.size and (fields := _TWISTER.unpack(state))[-1] == _MARK:
        return seed, fields[-3]
    return seed, int.from_bytes(hashlib.shake_128(state).digest(7), "little")
