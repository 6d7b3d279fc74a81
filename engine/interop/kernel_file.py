"""Reads convolution kernels from a safetensors or ONNX file, without importing the model."""

import json
import os
import re
from collections.abc import Callable
from math import prod
from pathlib import Path

import numpy as np

from convscope.engine.core.arrays import Array, Shape, freeze_array
from convscope.engine.core.errors import ConvscopeError, quote_text, suggest_choice
from convscope.engine.core.i18n import N_, _
from convscope.engine.core.memory import check_memory
from convscope.engine.core.reporting import Notify
from convscope.engine.files.disk import prefix_errors_with_path
from convscope.engine.files.foreign_formats import reject_foreign_format
from convscope.engine.graph.weights import parse_finite_array
from convscope.engine.interop import import_optional
from convscope.engine.interop.parameter_names import strip_wrapper_names

_LAYOUTS = {
    "OIHW": N_("filters x channels x height x width"),
    "HWIO": N_("height x width x channels x filters"),
    "OHWI": N_("filters x height x width x channels"),
}
_MAX_KERNEL_SIZE = 32
# The names that safetensors and ml_dtypes give to the types that NumPy lacks.
_NARROW_FLOAT_DTYPES = {
    "BF16": "bfloat16",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2": "float8_e5m2",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
}


class KernelFile:
    """The 4-D weight tensors in a model file."""

    def __init__(self, path: Path, notify: Notify = lambda note: None) -> None:
        self.path = path
        with prefix_errors_with_path(path):
            reject_foreign_format(path)
            is_onnx = path.suffix.lower() == ".onnx"
            shapes, self._read = _open_onnx(path) if is_onnx else _open_safetensors(path, notify)
            # (out_channels, in_channels, height, width) by tensor name.
            self.shapes = {
                name: shape for name, shape in shapes.items() if len(shape) == 4 and min(shape)
            }
            if not self.shapes:
                raise ConvscopeError(_("it has no convolution kernels."))

    @property
    def first_layer_name(self) -> str:
        """The name of the first tensor with 3 input channels, or else of the first tensor."""
        return next(
            (name for name, shape in self.shapes.items() if shape[1] == 3), next(iter(self.shapes))
        )

    def read_kernels(self, name: str) -> Array:
        """Return the tensor `name` as (out_channels, in_channels, height, width) floats."""
        with prefix_errors_with_path(self.path):
            matches = [stored for stored in self.shapes if strip_wrapper_names(stored) == name]
            if name not in self.shapes and len(matches) == 1:
                name = matches[0]
            if name not in self.shapes:
                hint = suggest_choice(name, list(self.shapes)[:200])
                raise ConvscopeError(
                    _("it has no kernels named {name}. {advice}").format(
                        name=quote_text(name), advice=hint
                    )
                )
            check_memory(20 * prod(self.shapes[name]), _("a tensor is too large."))
            return parse_finite_array(self._read(name).astype(float), name)


def _open_onnx(path: Path) -> tuple[dict[str, Shape], Callable[[str], Array]]:
    from convscope.engine.interop.onnx_graph import OnnxGraph

    graph = OnnxGraph(path)
    names = [name for node in graph.nodes if node.op_type == "Conv" for name in node.inputs[1:2]]
    shapes = {
        name: tuple(graph.initializers[name].dims) for name in names if name in graph.initializers
    }
    return shapes, graph.read_tensor


class SafetensorsFile:
    """A memory-mapped safetensors file. Tensors are read on demand."""

    def __init__(self, path: Path) -> None:
        reject_foreign_format(path)
        if path.suffix.lower() == ".onnx":
            raise ConvscopeError(
                _("it is an ONNX model with its own layers. Open it as the scene.")
            )
        self._path = path
        self._library = import_optional("safetensors")
        try:
            self._file = file = self._library.safe_open(path, "np")
        except self._library.SafetensorError:
            if path.suffix.lower() == ".safetensors":
                raise _build_corrupt_error() from None
            raise ConvscopeError(
                _("it is not a safetensors file. Save one with safetensors.torch.save_model.")
            ) from None
        names = sorted(
            file.keys(), key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(9), name)
        )
        self.shapes: dict[str, Shape] = {
            name: tuple(file.get_slice(name).get_shape()) for name in names
        }
        self.is_pytorch_format = (file.metadata() or {}).get("format") == "pt"

    def read(self, name: str) -> Array:
        """Return the tensor `name`. bfloat16 and float8 are widened to float32."""
        dtype = self._file.get_slice(name).get_dtype()
        if dtype in _NARROW_FLOAT_DTYPES:
            return self._read_narrow_floats(name, dtype)
        if not re.fullmatch(r"F(16|32|64)|[IU]\d+|BOOL", dtype):
            message = _(
                "tensor {name} has dtype {dtype}, which is not supported. Save it as float32."
            )
            raise ConvscopeError(message.format(name=quote_text(name), dtype=dtype))
        return freeze_array(self._file.get_tensor(name))

    def _read_narrow_floats(self, name: str, dtype: str) -> Array:
        """Read by offset, as safetensors.numpy has no float8. safe_open validated the header."""
        layer_name = re.escape(name.removesuffix("weight"))
        scale_pattern = re.compile(rf"{layer_name}(weight_scale\w*|scale_weight)")
        if scale_name := next(filter(scale_pattern.fullmatch, self.shapes), None):
            message = _(
                "tensor {name} is quantized with {scale}. Dequantize it, and save it again."
            )
            raise ConvscopeError(
                message.format(name=quote_text(name), scale=quote_text(scale_name))
            )
        with self._path.open("rb") as file:
            header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
            start, end = header[name]["data_offsets"]
            file.seek(start, os.SEEK_CUR)
            data = file.read(end - start)
        numpy_dtype = getattr(
            import_optional("ml_dtypes"), _NARROW_FLOAT_DTYPES[dtype]
        )  # a dependency of onnx
        array = np.frombuffer(data, numpy_dtype).astype(np.float32)
        return freeze_array(array.reshape(self.shapes[name]))


def _build_corrupt_error() -> ConvscopeError:
    return ConvscopeError(_("it is corrupt, or is not a safetensors file of numeric tensors."))


def _open_safetensors(
    path: Path, notify: Notify
) -> tuple[dict[str, Shape], Callable[[str], Array]]:
    file = SafetensorsFile(path)
    stored: dict[str, Shape] = {
        name: shape for name, shape in file.shapes.items() if len(shape) == 4
    }
    layout = "OIHW" if file.is_pytorch_format else _detect_kernel_layout(stored)
    axes = [layout.index(axis) for axis in "OIHW"]
    if layout != "OIHW":
        notify(
            _("Its kernels were read in the layout {layout}.").format(layout=_(_LAYOUTS[layout]))
        )
    shapes = {
        name: tuple(shape[axis_index] for axis_index in axes) for name, shape in stored.items()
    }
    return shapes, lambda name: file.read(name).transpose(axes)


def _detect_kernel_layout(shapes: dict[str, Shape]) -> str:
    """Return the axis order in which most kernels are small and square. Names break a tie."""

    def get_kernel_sizes(layout: str) -> list[Shape]:
        return [shape[layout.index("H") :][:2] for shape in shapes.values()]

    votes = {
        layout: sum(
            height == width <= _MAX_KERNEL_SIZE for height, width in get_kernel_sizes(layout)
        )
        for layout in _LAYOUTS
    }
    best_layouts = [layout for layout in votes if votes[layout] == max(votes.values())]
    if "HWIO" in best_layouts and any(
        "kernel" in name.lower() for name in shapes
    ):  # the name that Keras and Flax use
        return "HWIO"
    could_be_oihw = all(max(size) <= 7 for size in get_kernel_sizes("OIHW"))
    if best_layouts[0] != "OIHW" and could_be_oihw and any("weight" in name for name in shapes):
        message = _(
            "its kernels could be {expected} or {other}. Save them in the first layout, with "
            "metadata={{'format': 'pt'}}."
        )
        raise ConvscopeError(
            message.format(expected=_(_LAYOUTS["OIHW"]), other=_(_LAYOUTS[best_layouts[0]]))
        )
    return best_layouts[0]
