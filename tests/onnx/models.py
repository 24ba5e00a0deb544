"""Makes small ONNX models, from text or from PyTorch."""

import io
import warnings

import onnx
import torch


def parsed(text, opset=20, initializers=None):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}, "own": 1]> {text}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(x, name) for name, x in (initializers or {}).items())
    return model


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *args):
        return self.function(*args)


def exported(module, *arrays, opset=17):
    """The bytes that PyTorch writes for a module or a function, with every axis dynamic."""
    module = module if isinstance(module, torch.nn.Module) else Function(module)
    axes = {f"x{place}": list(range(array.ndim)) for place, array in enumerate(arrays)}
    file, examples = io.BytesIO(), tuple(map(torch.tensor, arrays))
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            module, examples, file, dynamo=False, opset_version=opset, input_names=list(axes), dynamic_axes=axes
        )
    return file.getvalue()
