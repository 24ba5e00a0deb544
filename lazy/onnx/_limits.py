"""The uses of supported operators that cannot run, which are refused when the model is loaded."""

from __future__ import annotations

from collections.abc import Callable, Container
from typing import Any, NamedTuple

from lazy.onnx._ops import indexing, recurrent, resizing, shapes, windows


class Node(NamedTuple):
    """What is known of a node when its model is loaded."""

    opset: int
    attributes: dict[str, Any]
    inputs: list[str]
    outputs: list[str]
    #: Gives the shape of the first input, as far as that can be told.
    shape: Callable[[], Any]


#: The values that an attribute may have, in one operator or in all that have it.
_CHOICES: dict[tuple[str, str], Container[str]] = {
    ("", "auto_pad"): windows._IS_SAME,
    ("BitShift", "direction"): ("LEFT", "RIGHT"),
    **{(name, "direction"): ("forward", "reverse", "bidirectional") for name in ("RNN", "GRU", "LSTM")},
    **{(name, "mode"): ("DCR", "CRD") for name in ("DepthToSpace", "SpaceToDepth")},
    **{(name, "reduction"): ("none", *indexing._REDUCTIONS) for name in ("ScatterElements", "ScatterND")},
    ("GridSample", "mode"): ("nearest", "linear", "bilinear", "cubic", "bicubic"),
    ("GridSample", "padding_mode"): ("zeros", "border", "reflection"),
    ("Pad", "mode"): ("constant", *shapes._SOURCES),
    ("Resize", "coordinate_transformation_mode"): resizing._POINTS,
    ("Resize", "keep_aspect_ratio_policy"): ("stretch", "not_larger", "not_smaller"),
    ("Resize", "mode"): ("nearest", "linear", "cubic", "bilinear"),
    ("Resize", "nearest_mode"): resizing._ROUNDINGS,
    ("RoiAlign", "coordinate_transformation_mode"): ("half_pixel", "output_half_pixel"),
    ("RoiAlign", "mode"): ("avg", "max"),
    ("TensorScatter", "mode"): ("linear", "circular"),
    ("Upsample", "mode"): ("nearest", "linear", "bilinear"),
}


def _may_hang_over(node: Node) -> bool:
    """Whether a pooling's last window may reach past the padding."""
    window = {key: value for key, value in node.attributes.items() if key not in ("ceil_mode", "count_include_pad")}
    sizes = (node.shape() or [None] * 3)[2:]
    if not all(type(size) is int for size in sizes):
        return bool(max(window.get("strides", [1])) > 1)
    return bool(windows.geometry(sizes, **window) != windows.geometry(sizes, ceil_mode=1, **window))


def refusal(name: str, node: Node) -> str | None:
    """What a message should add to the operator's name, or None if the node can run."""
    attributes = node.attributes
    for key, value in attributes.items():
        choices = _CHOICES.get((name, key)) or _CHOICES.get(("", key))
        if choices is not None and value not in choices:
            return f" with {key}={value!r}"
    if odd := [each for each in attributes.get("activations", ()) if each.lower() not in recurrent._ACTIVATIONS]:
        return f" with the activation {odd[0]}"
    if name == "Scan" and node.opset < 9 and node.inputs[0]:
        return " with sequence_lens"
    if name == "BatchNormalization" and len(node.outputs) > 3:
        return " with the saved mean and variance as outputs"
    if name == "GridSample" and (shape := node.shape()) is not None:
        rank, mode = len(shape), attributes.get("mode", "linear")
        if rank not in (4, 5) or (rank == 5 and mode.endswith("cubic")):
            return f" over {rank - 2} spatial axes in the mode {mode}"
    is_disputed = attributes.get("ceil_mode") and attributes.get("count_include_pad")
    if name == "AveragePool" and is_disputed and max(attributes.get("dilations", [1])) > 1 and _may_hang_over(node):
        return " with dilations, ceil_mode and count_include_pad, on which ONNX's tests and ONNX Runtime differ,"
    return None
