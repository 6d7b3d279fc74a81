"""Exports a scene's network as a float32 ONNX model with a dynamic batch size."""

import json
from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import numpy as np

from convscope.engine.core.arrays import Array, Params, Shape, as_3d
from convscope.engine.core.errors import ConvscopeError, create_export_error
from convscope.engine.core.i18n import _
from convscope.engine.core.memory import check_memory
from convscope.engine.core.preprocessing import Preprocessing
from convscope.engine.interop import import_optional
from convscope.engine.interop.onnx_interpolation import RESIZE_ATTRIBUTES, ResizeSampling
from convscope.engine.interop.onnx_wire import MIN_SEPARATE_BYTES, serialize_with_data
from convscope.engine.layers import (
    ELU,
    GELU,
    AdaptivePool,
    AvgPool,
    BatchNorm,
    Clip,
    Conv,
    ConvTranspose,
    Crop,
    Dense,
    GeoPool,
    GroupNorm,
    InstanceNorm,
    Layer,
    LayerNorm,
    Local,
    MaxPool,
    Pad,
    PixelShuffle,
    PixelUnshuffle,
    Pow,
    Reshape,
    Resize,
    Select,
    Upsample,
)
from convscope.engine.layers.resampling import Resampling
from convscope.engine.ops.padding import view_windows
from convscope.engine.ops.window import Window
from convscope.engine.scene import Scene

_OPSET = 19
_IR_VERSION = 9
_PAD_MODES = {"zeros": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}
_SINGLE_NODE_OPS = {
    "relu": "Relu",
    "sigmoid": "Sigmoid",
    "tanh": "Tanh",
    "flatten": "Flatten",
    "hardswish": "HardSwish",
    "dropout": "Dropout",
    "dropout2d": "Dropout",
    "detach": "Identity",
    "softplus": "Softplus",
    "mish": "Mish",
    "abs": "Abs",
    "exp": "Exp",
    "log": "Log",
    "erf": "Erf",
}
_MERGE_OPS = {"add": "Add", "mul": "Mul", "concat": "Concat"}


def serialize_onnx(scene: Scene) -> bytes:
    return serialize_with_data(*build_onnx_model(scene))


def build_onnx_model(scene: Scene) -> tuple[Any, dict[str, Array]]:
    """Return an `onnx.ModelProto` whose large initializers have no data, and their arrays by name.

    The graph's `doc_string` is the scene's notation, and parameters are named by layer index, as
    in `weight_1`.
    """
    onnx = import_optional("onnx")
    writer = _GraphWriter(onnx)
    writer.add_preprocessing(scene.preprocessing)
    outputs = [writer.current_output]
    for layer_index, (layer, shape) in enumerate(scene.network, 1):
        # Parameter names are keyed by id(array), and layers can share an initial array, so take
        # views.
        params = {name: array.view() for name, array in scene.params(layer_index).items()}
        if layer.settings.get("flip"):
            params["weight"] = params["weight"][:, :, ::-1, ::-1]
        if isinstance(layer, ConvTranspose) and layer.bias and not _fits_one_node(layer):
            params["bias"] = params["bias"][:, None, None]
        if layer.keyword in ("scale", "prelu", "groupnorm") and len(shape) == 3:
            params = {name: array[:, None, None] for name, array in params.items()}
        sources = scene.network.sources(layer_index)
        writer.current_output = outputs[sources[0]]
        writer.parameter_names = {
            id(array): f"{name}_{scene.network.get_owner(layer_index, name)}"
            for name, array in params.items()
        }
        if layer.treats_vector_as_map(shape):
            writer.add_reshape(as_3d(shape))
        if layer.keyword in _MERGE_OPS:
            inputs = [(outputs[source], scene.network.shapes[source]) for source in sources]
            writer.add_merge(_MERGE_OPS[layer.keyword], inputs)
        elif layer.keyword in _SINGLE_NODE_OPS:
            writer.add_node(_SINGLE_NODE_OPS[layer.keyword])
        elif write := _LAYER_WRITERS.get(layer.keyword):
            write(writer, layer, shape, params)
        else:
            raise create_export_error(layer.keyword)
        outputs.append(writer.current_output)
    writer.nodes[-1].output[0] = "output"
    value_infos = [
        [onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", *shape])]
        for name, shape in (("input", scene.input.shape), ("output", scene.network.shapes[-1]))
    ]
    graph = onnx.helper.make_graph(
        writer.nodes, "convscope", *value_infos, writer.tensors, scene.notation
    )
    opsets = [onnx.helper.make_opsetid("", _OPSET)]
    model = onnx.helper.make_model(
        graph, opset_imports=opsets, ir_version=_IR_VERSION, producer_name="convscope"
    )
    metadata = {
        "labels": scene.labels,
        "trained_on": scene.trained_on and scene.trained_on.to_table(),
        "crop": scene.crop,
        "preprocessing": scene.preprocessing.to_table(),
        "task": scene.stated_task,
    }
    onnx.helper.set_model_props(
        model, {key: json.dumps(value) for key, value in metadata.items() if value}
    )
    return model, writer.large_arrays


def _fits_one_node(layer: ConvTranspose) -> bool:
    """Whether a single ONNX ConvTranspose node can express `layer`."""
    return layer.pad != "same" and all(np.less(layer.outpad, layer.stride))


def _get_pads(window: Window) -> list[int]:
    """Return ONNX `pads` (top, left, bottom, right), including the overhang of ceil mode."""
    return [axis.pad_before for axis in window.axes] + [
        axis.trailing_padding for axis in window.axes
    ]


def _get_window_attributes(window: Window) -> dict[str, list[int]]:
    return {
        "kernel_shape": [axis.kernel_size for axis in window.axes],
        "strides": [axis.stride for axis in window.axes],
    }


class _GraphWriter:
    """Appends nodes to a graph. Each node's first input is the previous node's output."""

    def __init__(self, onnx: Any) -> None:
        self._onnx = onnx
        self.current_output = "input"
        self.nodes: list[Any] = []
        self.tensors: list[Any] = []
        self.large_arrays: dict[str, Array] = {}
        self._initializers: dict[str, Array] = {}
        self.parameter_names: dict[int, str] = {}  # for the current layer, keyed by id(array)

    def add_preprocessing(self, preprocessing: Preprocessing) -> None:
        """Add the normalization nodes, so that the graph takes an unnormalized image."""
        if preprocessing.mean:
            self.add_node("Sub", np.reshape(preprocessing.mean, (-1, 1, 1)).astype(float))
        if preprocessing.std:
            self.add_node("Div", np.reshape(preprocessing.std, (-1, 1, 1)).astype(float))
        if preprocessing.channel_order == "bgr":
            self.add_node("Gather", np.array([2, 1, 0]), axis=1)

    def add_node(self, op_type: str, *operands: Array | str | None, **attributes: Any) -> None:
        """Add a node that reads the current output, then `operands`: arrays or tensor names."""
        name = f"{op_type}_{len(self.nodes) + 1}"
        inputs = [self.current_output]
        for operand in operands:
            if isinstance(operand, str):
                inputs.append(operand)
            elif operand is not None:
                default_name = f"{name}_{len(inputs)}"
                inputs.append(
                    self._add_array(self.parameter_names.get(id(operand), default_name), operand)
                )
        self.nodes.append(self._onnx.helper.make_node(op_type, inputs, [name], name, **attributes))
        self.current_output = name

    def _add_array(self, name: str, array: Array) -> str:
        """Return the name of a tensor that equals `array`. A tied array is stored only once."""
        if name not in self._initializers:
            self._initializers[name] = array
            if array.dtype.kind == "f":
                finite_values = array[np.isfinite(array)] if array.dtype == float else np.zeros(0)
                if (abs(finite_values) > np.finfo(np.float32).max).any():
                    raise ConvscopeError(
                        _("a weight overflows float32, which the ONNX export uses.")
                    )
                array = array.astype("<f4", order="C", copy=False)
                if array.nbytes >= MIN_SEPARATE_BYTES:
                    self.large_arrays[name] = array
                    proto = self._onnx.TensorProto
                    self.tensors.append(proto(name=name, dims=array.shape, data_type=proto.FLOAT))
                    return name
            self.tensors.append(self._onnx.numpy_helper.from_array(array, name))
            return name
        stored = self._initializers[name]
        tensor_name = name
        if stored.shape != array.shape:
            tensor_name = self._add_constant_node("Reshape", tensor_name, array.shape)
        if not np.array_equal(stored.reshape(array.shape), array):  # only one layer has flip=yes
            starts = [-1, -1]
            ends = [-(2**31)] * 2
            axes = [2, 3]
            steps = [-1, -1]
            tensor_name = self._add_constant_node("Slice", tensor_name, starts, ends, axes, steps)
        return tensor_name

    def _add_constant_node(self, op_type: str, source: str, *operands: Sequence[int]) -> str:
        """Add a node that transforms the initializer `source`, and return its output's name."""
        name = f"{source}_{op_type}_{len(self.nodes) + 1}"
        inputs = [
            self._add_array(f"{name}_{index}", np.array(operand, np.int64))
            for index, operand in enumerate(operands, 1)
        ]
        self.nodes.append(self._onnx.helper.make_node(op_type, [source, *inputs], [name], name))
        return name

    def add_reshape(self, shape: Shape) -> None:
        self.add_node("Reshape", np.array([-1, *shape], np.int64))

    def _add_pad(self, pads: list[int], mode: str = "constant", value: float = 0) -> None:
        if any(pads):
            self.add_node(
                "Pad",
                np.array([0, 0, *pads[:2], 0, 0, *pads[2:]], np.int64),
                np.array(float(value)),
                mode=mode,
            )

    def write_conv(self, layer: Conv, shape: Shape, params: Params) -> None:
        window = layer.get_window(shape)
        pads = _get_pads(window)
        if layer.fill != "zeros":
            self._add_pad(pads, _PAD_MODES[layer.fill])
            pads = [0] * 4
        attributes = {
            "pads": pads,
            "dilations": layer.dilation,
            "group": layer.groups,
            **_get_window_attributes(window),
        }
        self.add_node("Conv", params["weight"], params.get("bias"), **attributes)

    def write_convt(self, layer: ConvTranspose, shape: Shape, params: Params) -> None:
        window = layer.get_output_window(shape)
        attributes = {
            "dilations": layer.dilation,
            "group": layer.groups,
            **_get_window_attributes(window),
        }
        if _fits_one_node(layer):
            self.add_node(
                "ConvTranspose",
                params["weight"],
                params.get("bias"),
                pads=layer.pad,
                output_padding=layer.outpad,
                **attributes,
            )
            return
        self.add_node("ConvTranspose", params["weight"], **attributes)
        self._add_pad([0, 0, *(max(-axis.pad_after, 0) for axis in window.axes)])
        starts, ends = np.array(
            [(axis.pad_before, axis.pad_before + axis.input_size) for axis in window.axes], np.int64
        ).T
        self.add_node("Slice", starts, ends, np.array([2, 3], np.int64))
        if layer.bias:
            self.add_node("Add", params["bias"])

    def write_local(self, layer: Local, shape: Shape, params: Params) -> None:
        window = layer.get_window(shape)
        self._add_pad(_get_pads(window))
        flat_indices = np.arange(shape[0] * prod(window.padded_size), dtype=np.int64).reshape(
            -1, *window.padded_size, 1
        )
        self.add_node("Flatten")
        self.add_node(
            "Gather",
            view_windows(flat_indices, window)[..., 0].transpose(3, 4, 0, 1, 2)[None],
            axis=1,
        )
        self.add_node("Mul", params["weight"])
        self.add_node("ReduceSum", np.array([4, 5, 6], np.int64), keepdims=0)
        if layer.bias:
            self.add_node("Add", params["bias"])

    def write_maxpool(self, layer: MaxPool, shape: Shape, params: Params) -> None:
        window = layer.get_window(shape)
        pads = _get_pads(window)
        # runtimes reject padding this large
        if any(np.greater_equal(pads, layer.size * 2)):
            self._add_pad(pads, value=-np.inf)
            pads = [0] * 4
        self.add_node(
            "MaxPool", pads=pads, dilations=layer.dilation, **_get_window_attributes(window)
        )

    def write_avgpool(self, layer: AvgPool, shape: Shape, params: Params) -> None:
        window = layer.get_window(shape)
        pads = _get_pads(window)
        has_overhang = pads[2:] != [axis.pad_after for axis in window.axes]
        self.add_node(
            "AveragePool",
            pads=pads,
            count_include_pad=int(layer.countpad),
            **_get_window_attributes(window),
        )
        if has_overhang and layer.countpad:  # a `ceil` window's overhang does not count
            self.add_node("Mul", prod(layer.size) / np.outer(*layer.get_divisors(shape)))

    def write_geopool(self, layer: GeoPool, shape: Shape, params: Params) -> None:
        self.add_node("Log")
        self.add_node("AveragePool", **_get_window_attributes(layer.get_window(shape)))
        self.add_node("Exp")

    def write_gap(self, layer: Layer, shape: Shape, params: Params) -> None:
        self.add_node("GlobalAveragePool")
        self.add_node("Flatten")

    def write_gmp(self, layer: Layer, shape: Shape, params: Params) -> None:
        self.add_node("GlobalMaxPool")
        self.add_node("Flatten")

    def write_select(self, layer: Select, shape: Shape, params: Params) -> None:
        self.add_node("Gather", np.array(layer.indices, np.int64), axis=1)

    def write_clip(self, layer: Clip, shape: Shape, params: Params) -> None:
        lower = "" if layer.min is None else np.array(float(layer.min))
        upper = "" if layer.max is None else np.array(float(layer.max))
        self.add_node("Clip", lower, upper)

    def write_dense(self, layer: Dense, shape: Shape, params: Params) -> None:
        if len(shape) == 3:
            self.add_node("Flatten")
        self.add_node("Gemm", params["weight"], params.get("bias"), transB=1)

    def write_reshape(self, layer: Reshape, shape: Shape, params: Params) -> None:
        self.add_reshape(layer.shape)

    def write_softmax(self, layer: Layer, shape: Shape, params: Params) -> None:
        self.add_node("Softmax", axis=1)

    def write_logsoftmax(self, layer: Layer, shape: Shape, params: Params) -> None:
        self.add_node("LogSoftmax", axis=1)

    def write_leakyrelu(self, layer: Layer, shape: Shape, params: Params) -> None:
        self.add_node("LeakyRelu", alpha=float(layer.settings["slope"]))

    def write_relu6(self, layer: Layer, shape: Shape, params: Params) -> None:
        self.add_node("Clip", np.array(0.0), np.array(6.0))

    def write_hardsigmoid(self, layer: Layer, shape: Shape, params: Params) -> None:
        self.add_node("HardSigmoid", alpha=1 / 6, beta=0.5)

    def write_silu(self, layer: Layer, shape: Shape, params: Params) -> None:
        x = self.current_output
        self.add_node("Sigmoid")
        self.add_node("Mul", x)

    def write_elu(self, layer: ELU, shape: Shape, params: Params) -> None:
        self.add_node("Elu", alpha=float(layer.alpha))

    def write_prelu(self, layer: Layer, shape: Shape, params: Params) -> None:
        self.add_node("PRelu", params["weight"])

    def write_pow(self, layer: Pow, shape: Shape, params: Params) -> None:
        self.add_node("Pow", np.array(float(layer.exponent)))

    def write_channelmean(self, layer: Layer, shape: Shape, params: Params) -> None:
        self.add_node("ReduceMean", np.array([1], np.int64))

    def write_channelmax(self, layer: Layer, shape: Shape, params: Params) -> None:
        self.add_node("ReduceMax", np.array([1], np.int64))

    def write_pixelshuffle(self, layer: PixelShuffle, shape: Shape, params: Params) -> None:
        self.add_node("DepthToSpace", blocksize=layer.upscale_factor, mode="CRD")

    def write_pixelunshuffle(self, layer: PixelUnshuffle, shape: Shape, params: Params) -> None:
        channels, height, width = layer.get_output_shape(shape)
        factor = layer.downscale_factor
        # SpaceToDepth orders the channels differently.
        self.add_reshape((shape[0], height, factor, width, factor))
        self.add_node("Transpose", perm=[0, 1, 3, 5, 2, 4])
        self.add_reshape((channels, height, width))

    def write_crop(self, layer: Crop, shape: Shape, params: Params) -> None:
        kept = [layer.get_kept_indices(axis, size) for axis, size in enumerate(as_3d(shape)[1:])]
        starts, ends = np.array([(indices.start, indices.stop) for indices in kept], np.int64).T
        axes, steps = np.array([(2, 3), layer.stride], np.int64)
        self.add_node("Slice", starts, ends, axes, steps)

    def write_layernorm(self, layer: LayerNorm, shape: Shape, params: Params) -> None:
        if len(shape) == 3:
            self.add_node("Transpose", perm=[0, 2, 3, 1])
        self.add_node("LayerNormalization", params["weight"], params["bias"], epsilon=layer.eps)
        if len(shape) == 3:
            self.add_node("Transpose", perm=[0, 3, 1, 2])

    def write_instancenorm(self, layer: InstanceNorm, shape: Shape, params: Params) -> None:
        self.add_node("InstanceNormalization", params["weight"], params["bias"], epsilon=layer.eps)

    def write_groupnorm(self, layer: GroupNorm, shape: Shape, params: Params) -> None:
        """Write the nodes that PyTorch does. GroupNormalization needs opset 21."""
        count = layer.num_groups
        self.add_reshape((count, prod(shape) // count))
        self.add_node("InstanceNormalization", np.ones(count), np.zeros(count), epsilon=layer.eps)
        self.add_reshape(shape)
        self.write_scale(layer, shape, params)

    def write_gelu(self, layer: GELU, shape: Shape, params: Params) -> None:
        x = self.current_output
        if layer.approximate == "tanh":
            self.add_node("Pow", np.array(3.0))
            self.add_node("Mul", np.array(0.044715))
            self.add_node("Add", x)
            self.add_node("Mul", np.array((2 / np.pi) ** 0.5))
            self.add_node("Tanh")
        else:
            self.add_node("Div", np.array(2**0.5))
            self.add_node("Erf")
        self.add_node("Add", np.array(1.0))
        self.add_node("Mul", x)
        self.add_node("Mul", np.array(0.5))

    def write_scale(self, layer: Layer, shape: Shape, params: Params) -> None:
        self.add_node("Mul", params["weight"])
        self.add_node("Add", params["bias"])

    def write_batchnorm(self, layer: BatchNorm, shape: Shape, params: Params) -> None:
        arrays = (params[name] for name in ("weight", "bias", "mean", "var"))
        momentum = layer.momentum
        if momentum is None:  # ONNX has no cumulative average, so this is the next batch's weight
            batch_count = params["num_batches_tracked"]
            self._add_array(self.parameter_names[id(batch_count)], batch_count)
            momentum = 1 / (float(np.float32(batch_count.item())) + 1)
        self.add_node("BatchNormalization", *arrays, epsilon=layer.eps, momentum=1.0 - momentum)

    def write_pad(self, layer: Pad, shape: Shape, params: Params) -> None:
        self._add_pad(list(layer.sides), _PAD_MODES[layer.fill])
        if not any(layer.sides):
            self.add_node("Identity")

    def write_interpolation(self, layer: Upsample | Resize, shape: Shape, params: Params) -> None:
        sampling = ResizeSampling(*RESIZE_ATTRIBUTES[layer.mode])
        if layer.corners:
            sampling = sampling._replace(coordinate_transformation_mode="align_corners")
        if not sampling.matches_layer(layer, shape):
            self._add_coefficient_products(layer, shape)
        elif isinstance(layer, Upsample):
            self.add_node("Resize", "", np.array([1.0, 1.0, *layer.factor]), **sampling._asdict())
        else:
            sizes = np.array(layer.grid, np.int64)
            self.add_node("Resize", "", "", sizes, axes=[2, 3], **sampling._asdict())

    def _add_coefficient_products(self, layer: Resampling, shape: Shape) -> None:
        """Express `layer` as one matrix product per axis, where no ONNX operator equals it."""
        for axis in (1, 0):
            matrix = layer.get_coefficient_matrix(axis, as_3d(shape)[axis + 1])
            check_memory(
                32 * prod(matrix.shape), _("The resampling matrix of the ONNX export is too large.")
            )
            self.add_node("MatMul", np.stack([*map(matrix.get_row, range(matrix.shape[0]))], 1))
            self.add_node("Transpose", perm=[0, 1, 3, 2])

    def write_adaptivepool(self, layer: AdaptivePool, shape: Shape, params: Params) -> None:
        input_sizes = as_3d(shape)[1:]
        if not np.remainder(input_sizes, layer.grid).any():
            kernel_size = [
                input_size // output_size
                for input_size, output_size in zip(input_sizes, layer.grid, strict=True)
            ]
            self.add_node("AveragePool", kernel_shape=kernel_size, strides=kernel_size)
            return
        self._add_coefficient_products(layer, shape)  # ONNX has no uneven windows

    def add_merge(self, op_type: str, inputs: list[tuple[str, Shape]]) -> None:
        names = []
        for input_name, shape in inputs:
            self.current_output = input_name
            if len(shape) < max(len(input_shape) for _name, input_shape in inputs):
                self.add_reshape(as_3d(shape))
            names.append(self.current_output)
        self.current_output = names[0]
        if op_type == "Concat":
            self.add_node(op_type, *names[1:], axis=1)
            return
        for name in names[1:]:
            self.add_node(op_type, name)


# By notation name, the layers that need more than one node without attributes.
_LAYER_WRITERS: dict[str, Callable[[_GraphWriter, Any, Shape, Params], None]] = {
    "adaptivepool": _GraphWriter.write_adaptivepool,
    "avgpool": _GraphWriter.write_avgpool,
    "batchnorm": _GraphWriter.write_batchnorm,
    "clip": _GraphWriter.write_clip,
    "conv": _GraphWriter.write_conv,
    "convt": _GraphWriter.write_convt,
    "dense": _GraphWriter.write_dense,
    "gap": _GraphWriter.write_gap,
    "gelu": _GraphWriter.write_gelu,
    "geopool": _GraphWriter.write_geopool,
    "gmp": _GraphWriter.write_gmp,
    "hardsigmoid": _GraphWriter.write_hardsigmoid,
    "leakyrelu": _GraphWriter.write_leakyrelu,
    "local": _GraphWriter.write_local,
    "logsoftmax": _GraphWriter.write_logsoftmax,
    "maxpool": _GraphWriter.write_maxpool,
    "pad": _GraphWriter.write_pad,
    "relu6": _GraphWriter.write_relu6,
    "reshape": _GraphWriter.write_reshape,
    "scale": _GraphWriter.write_scale,
    "select": _GraphWriter.write_select,
    "silu": _GraphWriter.write_silu,
    "softmax": _GraphWriter.write_softmax,
    "upsample": _GraphWriter.write_interpolation,
    "resize": _GraphWriter.write_interpolation,
    "channelmax": _GraphWriter.write_channelmax,
    "channelmean": _GraphWriter.write_channelmean,
    "crop": _GraphWriter.write_crop,
    "elu": _GraphWriter.write_elu,
    "groupnorm": _GraphWriter.write_groupnorm,
    "instancenorm": _GraphWriter.write_instancenorm,
    "layernorm": _GraphWriter.write_layernorm,
    "pixelshuffle": _GraphWriter.write_pixelshuffle,
    "pixelunshuffle": _GraphWriter.write_pixelunshuffle,
    "pow": _GraphWriter.write_pow,
    "prelu": _GraphWriter.write_prelu,
}
