"""The PyTorch code of one layer: the module that `__init__` creates, and its use in `forward`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from math import prod
from typing import Any

from convscope.engine.core.arrays import Shape
from convscope.engine.core.errors import create_export_error
from convscope.engine.graph.network import Network
from convscope.engine.interop.pytorch_code.identifiers import get_identifiers
from convscope.engine.layers import (
    ELU,
    GELU,
    AvgPool,
    BatchNorm,
    ChannelScale,
    Clip,
    Concat,
    Conv,
    ConvTranspose,
    Crop,
    Dense,
    GeoPool,
    GroupNorm,
    InstanceNorm,
    LayerNorm,
    Local,
    MaxPool,
    Merge,
    Pad,
    PReLU,
    Resize,
    Upsample,
)
from convscope.engine.ops.window import Window


@dataclass(frozen=True)
class LayerCode:
    """A layer computes `after(module(before(x)))`. In both templates, `{}` is the operand."""

    constructor: str = ""  # empty for a tensor operation, which needs no module
    before: str = "{}"
    after: str = "{}"


def format_layer_line(network: Network, layer_index: int) -> str:
    """Return the one line that defines a layer, such as `self.pool1 = nn.MaxPool2d(2)`.

    A layer without a module is an assignment, such as `add1 = bn2 + relu1`. A comment shows any
    operation that `forward` applies around the module.
    """
    identifiers = get_identifiers(network)
    sources = network.sources(layer_index)
    line = format_definition(network, layer_index)
    if not line:
        operands = [identifiers[source] for source in sources]
        expression = format_expression(network, layer_index, operands, sources)
        return f"{identifiers[layer_index]} = {expression}"
    code = get_layer_code(network, layer_index)
    if code.before == code.after == "{}":
        return line
    return f"{line}  # {format_expression(network, layer_index, ['x'], sources)}"


def format_definition(network: Network, layer_index: int) -> str:
    """Return the statement that creates a layer's module, or "" if it has none."""
    identifiers = get_identifiers(network)
    if owner_index := find_reused_module(network, layer_index):
        return f"self.{identifiers[layer_index]} = self.{identifiers[owner_index]}  # tied"
    constructor = get_layer_code(network, layer_index).constructor
    return constructor and f"self.{identifiers[layer_index]} = {constructor}"


def find_reused_module(network: Network, layer_index: int) -> int | None:
    """Return the earlier layer that has the same constructor and owns all this layer's arrays."""
    layer = network.layers[layer_index - 1]
    owner_indices = {network.get_owner(layer_index, name) for name in layer.array_names}
    if len(owner_indices) != 1 or layer_index in owner_indices:
        return None
    (owner_index,) = owner_indices
    constructors = {get_layer_code(network, i).constructor for i in (layer_index, owner_index)}
    return owner_index if len(constructors) == 1 else None


def format_expression(
    network: Network, layer_index: int, operands: Sequence[str], sources: Sequence[int]
) -> str:
    """Return the expression that computes a layer. Each operand holds the output of a source."""
    layer = network.layers[layer_index - 1]
    if isinstance(layer, Merge):
        rank = len(network.shapes[layer_index])
        operands = [
            _UNSQUEEZE.format(operand) if len(network.shapes[source]) < rank else operand
            for operand, source in zip(operands, sources, strict=True)
        ]
        if isinstance(layer, Concat):
            return f"torch.cat([{', '.join(operands)}], dim=1)"
        return _MERGE_OPERATORS[layer.keyword].join(operands)
    (expression,) = operands
    if layer.treats_vector_as_map(network.get_input_shape(layer_index)):
        expression = _UNSQUEEZE.format(expression)
    code = get_layer_code(network, layer_index)
    expression = code.before.format(expression)
    if code.constructor:
        expression = f"self.{get_identifiers(network)[layer_index]}({expression})"
    return code.after.format(expression)


def get_layer_code(network: Network, layer_index: int) -> LayerCode:
    """Return a layer's code, or raise ConvscopeError for a type that has none."""
    layer = network.layers[layer_index - 1]
    if layer.keyword in _CONSTRUCTOR_TEMPLATES:
        settings = {name: _format_value(value) for name, value in layer.settings.items()}
        return LayerCode(_CONSTRUCTOR_TEMPLATES[layer.keyword].format(**settings))
    if layer.keyword not in _CODE_BUILDERS:
        raise create_export_error(layer.keyword)
    return _CODE_BUILDERS[layer.keyword](layer, network.get_input_shape(layer_index))


def _format_value(value: object) -> str:
    """Format a setting as a literal. A pair of equal sizes is one number."""
    match value:
        case tuple((height, width)) if height == width:
            return str(height)
        case str():
            return f'"{value}"'
    return repr(value).replace("inf", "torch.inf")


def _format_call(function: str, *arguments: object, **options: tuple[object, object]) -> str:
    """Format a call. Each option is (value, PyTorch's default), and is omitted if equal."""
    texts = [_format_value(argument) for argument in arguments]
    for name, (value, default) in options.items():
        if _format_value(value) != _format_value(default):
            texts.append(f"{name}={_format_value(value)}")
    return f"{function}({', '.join(texts)})"


def _get_symmetric_padding(window: Window) -> tuple[int, int] | None:
    if any(axis.pad_before != axis.pad_after for axis in window.axes):
        return None
    return window.rows.pad_before, window.columns.pad_before


def _format_pad_call(window: Window, **options: tuple[object, object]) -> str:
    """Return a template that pads by (left, right, top, bottom), with any ceil mode overhang."""
    sides = [
        size for axis in window.axes[::-1] for size in (axis.pad_before, axis.trailing_padding)
    ]
    return _format_call("F.pad", tuple(sides), **options).replace("(", "({}, ", 1)


def _build_conv(layer: Conv, shape: Shape) -> LayerCode:
    window = layer.get_window(shape)
    padding: object = _get_symmetric_padding(window)
    padding_mode = layer.fill
    before = "{}"
    if padding is None:
        before = _format_pad_call(window, mode=(layer.fill, "zeros"))
        padding_mode = "zeros"
    elif layer.pad == "same" and layer.stride == (1, 1):
        padding = "same"
    constructor = _format_call(
        "FlippedConv2d" if layer.flip else "nn.Conv2d",
        shape[0],
        layer.filters,
        kernel_size=(layer.k, None),
        stride=(layer.stride, 1),
        padding=(padding or 0, 0),
        dilation=(layer.dilation, 1),
        groups=(layer.groups, 1),
        bias=(layer.bias, True),
        padding_mode=(padding_mode, "zeros"),
    )
    return LayerCode(constructor, before)


def _build_conv_transpose(layer: ConvTranspose, shape: Shape) -> LayerCode:
    axes = layer.get_output_window(shape).axes
    padding = tuple(axis.pad_before for axis in axes)
    output_padding = tuple(axis.pad_before - axis.pad_after for axis in axes)
    before = after = "{}"
    if not all(0 <= a.pad_before - a.pad_after < max(a.stride, a.dilation) for a in axes):
        padding = output_padding = (0, 0)
        # Each row or column of zeros after the input extends the output by one stride.
        bottom, right = (max(-(axis.pad_after // axis.stride), 0) for axis in axes)
        if bottom or right:
            before = f"F.pad({{}}, {(0, right, 0, bottom)})"
        rows, columns = (f"{axis.input_slice.start}:{axis.input_slice.stop}" for axis in axes)
        after = f"{{}}[:, :, {rows}, {columns}]"
    constructor = _format_call(
        "nn.ConvTranspose2d",
        shape[0],
        layer.filters,
        kernel_size=(layer.k, None),
        stride=(layer.stride, 1),
        padding=(padding, 0),
        output_padding=(output_padding, 0),
        dilation=(layer.dilation, 1),
        groups=(layer.groups, 1),
        bias=(layer.bias, True),
    )
    return LayerCode(constructor, before, after)


def _build_local(layer: Local, shape: Shape) -> LayerCode:
    window = layer.get_window(shape)
    constructor = _format_call(
        "LocallyConnected2d",
        shape[0],
        layer.filters,
        output_size=(list(window.output_size), None),
        kernel_size=(list(layer.k), None),
        stride=(layer.stride, 1),
        bias=(layer.bias, True),
    )
    return LayerCode(constructor, _format_pad_call(window) if window.is_padded else "{}")


def _build_linear(layer: Dense, shape: Shape) -> LayerCode:
    constructor = _format_call("nn.Linear", prod(shape), layer.units, bias=(layer.bias, True))
    return LayerCode(constructor, _FLATTEN if len(shape) > 1 else "{}")


def _build_pooling(layer: MaxPool | AvgPool, shape: Shape) -> LayerCode:
    window = layer.get_window(shape)
    class_name = "nn.MaxPool2d" if isinstance(layer, MaxPool) else "nn.AvgPool2d"
    options: dict[str, tuple[object, object]] = {
        "kernel_size": (layer.size, None),
        "stride": (layer.stride, None),
        "dilation": (layer.settings.get("dilation", 1), 1),
    }
    padding = _get_symmetric_padding(window)
    if padding and all(2 * axis.pad_before <= axis.kernel_size for axis in window.axes):
        options["padding"] = (padding, 0)
        options["ceil_mode"] = (layer.ceil, False)
        options["count_include_pad"] = (layer.settings.get("countpad", True), True)
        return LayerCode(_format_call(class_name, **options))
    if isinstance(layer, MaxPool):
        before = _format_pad_call(window, value=(layer.padding_value, 0))
        return LayerCode(_format_call(class_name, **options), before)
    rows, columns = (counts.tolist() for counts in layer.get_divisors(shape))
    if len(set(rows)) == len(set(columns)) == 1:
        options["divisor_override"] = (rows[0] * columns[0], prod(layer.size))
        after = "{}"
    else:
        options["divisor_override"] = (1, None)
        after = f"{{}} / torch.outer(torch.tensor({rows}), torch.tensor({columns}))"
    return LayerCode(_format_call(class_name, **options), _format_pad_call(window), after)


def _build_geometric_pooling(layer: GeoPool, shape: Shape) -> LayerCode:
    return LayerCode(_format_call("GeometricPool2d", layer.size, stride=(layer.stride, None)))


def _build_batch_norm(layer: BatchNorm, shape: Shape) -> LayerCode:
    class_name = "nn.BatchNorm2d" if len(shape) > 1 else "nn.BatchNorm1d"
    options = {"eps": (layer.eps, 1e-5), "momentum": (layer.momentum, 0.1)}
    return LayerCode(_format_call(class_name, shape[0], **options))


def _build_scale(layer: ChannelScale, shape: Shape) -> LayerCode:
    trainable = (list(layer.parameter_names), ["weight", "bias"])
    return LayerCode(_format_call("ChannelScale", shape[0], trainable=trainable))


def _build_layer_norm(layer: LayerNorm, shape: Shape) -> LayerCode:
    class_name = "LayerNorm2d" if len(shape) > 1 else "nn.LayerNorm"
    return LayerCode(_format_call(class_name, shape[0], eps=(layer.eps, 1e-5)))


def _build_group_norm(layer: GroupNorm, shape: Shape) -> LayerCode:
    return LayerCode(
        _format_call("nn.GroupNorm", layer.num_groups, shape[0], eps=(layer.eps, 1e-5))
    )


def _build_instance_norm(layer: InstanceNorm, shape: Shape) -> LayerCode:
    options = {"eps": (layer.eps, 1e-5), "affine": (layer.train != "none", False)}
    return LayerCode(_format_call("nn.InstanceNorm2d", shape[0], **options))


def _build_prelu(layer: PReLU, shape: Shape) -> LayerCode:
    (slope_count,) = layer.get_weight_shape(shape)
    options = {"num_parameters": (slope_count, 1), "init": (layer.init, 0.25)}
    return LayerCode(_format_call("nn.PReLU", **options))


def _build_gelu(layer: GELU, shape: Shape) -> LayerCode:
    return LayerCode(_format_call("nn.GELU", approximate=(layer.approximate, "none")))


def _build_elu(layer: ELU, shape: Shape) -> LayerCode:
    return LayerCode(_format_call("nn.ELU", alpha=(float(layer.alpha), 1.0)))


def _build_crop(layer: Crop, shape: Shape) -> LayerCode:
    top, left, bottom, right = layer.sides
    rows, columns = (
        f"{start or ''}:{-margin or ''}:{stride}".removesuffix(":1")
        for start, margin, stride in zip((top, left), (bottom, right), layer.stride, strict=True)
    )
    return LayerCode(after=f"{{}}[:, :, {rows}, {columns}]")


def _build_upsample(layer: Upsample | Resize, shape: Shape) -> LayerCode:
    constructor = _format_call(
        "nn.Upsample",
        size=(layer.settings.get("grid"), None),
        scale_factor=(layer.settings.get("factor"), None),
        mode=(layer.mode, "nearest"),
        align_corners=(layer.corners and layer.mode != "nearest", False),
    )
    return LayerCode(constructor)


def _build_pad(layer: Pad, shape: Shape) -> LayerCode:
    top, left, bottom, right = layer.sides
    padding = top if len(set(layer.sides)) == 1 else (left, right, top, bottom)
    return LayerCode(_format_call(f"nn.{_PAD_CLASS_NAMES[layer.fill]}", padding))


def _build_clip(layer: Clip, shape: Shape) -> LayerCode:
    if layer.min is None and layer.max is None:
        return LayerCode("nn.Identity()")
    return LayerCode(after=_format_call("{}.clamp", min=(layer.min, None), max=(layer.max, None)))


def _format_indices(indices: Sequence[int]) -> str:
    if all(second == first + 1 for first, second in pairwise(indices)):
        return f"{indices[0]}:{indices[-1] + 1}"
    return str(list(indices))


_FLATTEN = "{}.flatten(1)"
_UNSQUEEZE = "{}[:, :, None, None]"
_MERGE_OPERATORS = {"add": " + ", "mul": " * "}
_PAD_CLASS_NAMES = {
    "zeros": "ZeroPad2d",
    "reflect": "ReflectionPad2d",
    "replicate": "ReplicationPad2d",
    "circular": "CircularPad2d",
}
# Layers whose constructor does not depend on the input. The fields are the layer's settings.
_CONSTRUCTOR_TEMPLATES = {
    "relu": "nn.ReLU()",
    "relu6": "nn.ReLU6()",
    "leakyrelu": "nn.LeakyReLU({slope})",
    "sigmoid": "nn.Sigmoid()",
    "tanh": "nn.Tanh()",
    "silu": "nn.SiLU()",
    "softplus": "nn.Softplus()",
    "mish": "nn.Mish()",
    "pixelshuffle": "nn.PixelShuffle({upscale_factor})",
    "pixelunshuffle": "nn.PixelUnshuffle({downscale_factor})",
    "hardsigmoid": "nn.Hardsigmoid()",
    "hardswish": "nn.Hardswish()",
    "softmax": "nn.Softmax(dim=1)",
    "logsoftmax": "nn.LogSoftmax(dim=1)",
    "flatten": "nn.Flatten()",
    "dropout": "nn.Dropout({chance})",
    "adaptivepool": "nn.AdaptiveAvgPool2d({grid})",
}
# Each builder takes a layer of its type and the (C, H, W) or (C,) shape of its input.
_CODE_BUILDERS: dict[str, Callable[[Any, Shape], LayerCode]] = {
    "conv": _build_conv,
    "convt": _build_conv_transpose,
    "local": _build_local,
    "dense": _build_linear,
    "maxpool": _build_pooling,
    "avgpool": _build_pooling,
    "geopool": _build_geometric_pooling,
    "batchnorm": _build_batch_norm,
    "scale": _build_scale,
    "layernorm": _build_layer_norm,
    "groupnorm": _build_group_norm,
    "instancenorm": _build_instance_norm,
    "prelu": _build_prelu,
    "gelu": _build_gelu,
    "elu": _build_elu,
    "upsample": _build_upsample,
    "resize": _build_upsample,
    "crop": _build_crop,
    "pow": lambda layer, shape: LayerCode(after=_format_call("{}.pow", layer.exponent)),
    **dict.fromkeys(
        ("abs", "exp", "log", "erf"),
        lambda layer, shape: LayerCode(after=f"{{}}.{layer.keyword}()"),
    ),
    "channelmean": lambda layer, shape: LayerCode(after="{}.mean(dim=1, keepdim=True)"),
    "channelmax": lambda layer, shape: LayerCode(after="{}.max(dim=1, keepdim=True).values"),
    "pad": _build_pad,
    "clip": _build_clip,
    "gap": lambda layer, shape: LayerCode("nn.AdaptiveAvgPool2d(1)", after=_FLATTEN),
    "gmp": lambda layer, shape: LayerCode("nn.AdaptiveMaxPool2d(1)", after=_FLATTEN),
    "dropout2d": lambda layer, shape: LayerCode(
        _format_call("nn.Dropout2d" if len(shape) > 1 else "nn.Dropout", layer.chance)
    ),
    "reshape": lambda layer, shape: LayerCode(after=_format_call("{}.reshape", -1, *layer.shape)),
    "select": lambda layer, shape: LayerCode(after=f"{{}}[:, {_format_indices(layer.indices)}]"),
    "detach": lambda layer, shape: LayerCode(after="{}.detach()"),
    **dict.fromkeys(("add", "mul", "concat"), lambda layer, shape: LayerCode()),
}
