"""The allowlist of ONNX operators on the data path, with one converter function for each."""

from convscope.engine.interop.onnx_ops import arithmetic, normalization, resizing, shapes, windows
from convscope.engine.interop.onnx_ops.context import Converter

CONVERTERS: dict[str, Converter] = (
    arithmetic.CONVERTERS
    | normalization.CONVERTERS
    | resizing.CONVERTERS
    | shapes.CONVERTERS
    | windows.CONVERTERS
)
