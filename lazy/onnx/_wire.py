"""Takes the large weights out of a model's bytes as it reads them, since protobuf would hold each twice more."""

from __future__ import annotations

import numpy as np
import onnx
from numpy.typing import NDArray

from lazy._checkpoint.reading import Unreadable, Window

#: In the `external_data` of a tensor that was taken out, the key of its number.
KEY = "lazy.weight"
#: The numbers of the fields that lead to a weight: the graph, an initializer, and its raw data.
_PATH = 7, 5, 9
_LEAST_BYTES = 1 << 12
_VARINT, _DELIMITED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}


def _read_varint(window: Window) -> int:
    number = 0
    for shift in range(0, 70, 7):
        byte = window.read(1)
        if not byte:
            break
        number |= (byte[0] & 0x7F) << shift
        if byte[0] < 0x80:
            return number
    raise Unreadable("a number has no end")


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _varint(number >> 7)


def without_weights(window: Window, weights: list[NDArray[np.uint8]], path: tuple[int, ...] = _PATH) -> bytes:
    """A message's bytes, with a reference in place of each weight that is added to `weights`."""
    parts = []
    while window.tell() < window.size:
        key = _read_varint(window)
        parts.append(_varint(key))
        if key & 7 == _VARINT:
            parts.append(_varint(_read_varint(window)))
            continue
        size = _read_varint(window) if key & 7 == _DELIMITED else _FIXED_BYTES.get(key & 7, -1)
        field = window.part(window.tell(), size)
        if key != path[0] << 3 | _DELIMITED or size < _LEAST_BYTES:
            parts += [_varint(size) if key & 7 == _DELIMITED else b"", field.read()]
        elif path[1:]:
            inner = without_weights(field, weights, path[1:])
            parts += [_varint(len(inner)), inner]
        else:
            reference = onnx.TensorProto()
            reference.external_data.add(key=KEY, value=str(len(weights)))
            weights.append(field.array())
            parts[-1] = reference.SerializeToString()
    return b"".join(parts)
