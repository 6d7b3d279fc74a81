"""The modules of `torch.nn` that can be pasted, with PyTorch's parameters and defaults."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod
from typing import Any

from convscope.engine.core import limits
from convscope.engine.core.arrays import Pair, Shape, format_shape
from convscope.engine.core.errors import ConvscopeError
from convscope.engine.core.i18n import _
from convscope.engine.interop.reductions import get_train_setting
from convscope.engine.interop.source_code.arguments import REQUIRED, Arguments
from convscope.engine.interop.source_code.converter import (
    PLACEHOLDER_SIZE,
    Converter,
    LayerSpec,
    convert_to_chw,
    convert_to_sequence_shape,
)
from convscope.engine.layers import (
    ELU,
    GELU,
    AdaptivePool,
    AvgPool,
    BatchNorm,
    Conv,
    ConvTranspose,
    Dense,
    Dropout,
    Dropout2d,
    GroupNorm,
    InstanceNorm,
    LayerNorm,
    LogSoftmax,
    MaxPool,
    Pad,
    PixelShuffle,
    PixelUnshuffle,
    PReLU,
    Resize,
    Softmax,
    Upsample,
)
from convscope.engine.layers.activations import LeakyReLU
from convscope.engine.ops.window import NO_PADDING, PADDING_MODES, Padding

_PAD_FILLS = {
    "ZeroPad": "zeros",
    "ConstantPad": "zeros",
    "ReflectionPad": "reflect",
    "ReplicationPad": "replicate",
    "CircularPad": "circular",
}
_INPUT_SIZE_PARAMETERS = ("in_channels", "in_features", "num_features")


def _get_spatial_rank(arguments: Arguments) -> int:
    return 1 if arguments.layer_type.endswith("1d") else 2


def _get_padding(arguments: Arguments) -> Padding:
    height, width = arguments.get_pair("padding", _get_spatial_rank(arguments), 0, minimum=0)
    return height, width, height, width


def _get_declared_size(arguments: Arguments, name: str) -> int:
    """Return `in_channels` or its equivalent, or 0 for a lazy module."""
    if arguments.layer_type.startswith("Lazy"):
        return arguments.get_int(name, 0, minimum=0)
    return arguments.get_int(name)


def _get_norm_settings(
    arguments: Arguments, affine_name: str, default: bool = True
) -> dict[str, Any]:
    """Return the `eps` and `train` settings of a normalization layer."""
    is_affine = arguments.get_bool(affine_name, default)
    has_bias = arguments.get_bool("bias", True) and is_affine
    eps = arguments.get_float("eps", 1e-5, 1e-30, 1)
    return {"eps": eps, "train": get_train_setting(is_affine, has_bias)}


def _infer_tensor_shape(layers: Sequence[Arguments], input_shape: Shape | None) -> Shape:
    """Return the input's shape without the batch, by the first layer that fixes its rank."""
    declared_sizes = (
        arguments.get_expression(name)
        for arguments in layers
        for name in _INPUT_SIZE_PARAMETERS
        if name in arguments.names
    )
    declared_size = next(declared_sizes, None)
    channel_count = declared_size if type(declared_size) is int and declared_size > 0 else 1
    for arguments in layers:
        layer_type = arguments.layer_type.removeprefix("Lazy")
        if layer_type == "Flatten" or layer_type.endswith("2d"):
            break
        if layer_type == "Linear":
            return (prod(input_shape),) if input_shape else (channel_count,)
        if layer_type == "Unflatten" and arguments.get_expression("dim") in (1, -1):
            sizes = arguments.get_value("unflattened_size", REQUIRED)
            sizes = arguments.convert_ints("unflattened_size", sizes, -1, (1, 2, 3))
            return (abs(prod(input_shape or sizes)) or 1,)
        is_linear_upsample = (
            layer_type == "Upsample" and arguments.get_expression("mode") == "linear"
        )
        if is_linear_upsample or (layer_type.endswith("1d") and layer_type != "BatchNorm1d"):
            shape = input_shape or (channel_count, 1, PLACEHOLDER_SIZE)
            return convert_to_sequence_shape(shape, layer_type)
    else:
        if any(arguments.layer_type.endswith("BatchNorm1d") for arguments in layers):
            shape = input_shape or (channel_count, 1, PLACEHOLDER_SIZE)
            return convert_to_sequence_shape(shape, "BatchNorm1d")
    return input_shape or (channel_count, PLACEHOLDER_SIZE, PLACEHOLDER_SIZE)


class TorchConverter(Converter):
    def __init__(
        self, layers: Sequence[Arguments], input_shape: Shape | None, is_printout: bool
    ) -> None:
        tensor_shape = _infer_tensor_shape(layers, input_shape)
        scene_shape = input_shape or convert_to_chw(tensor_shape)
        super().__init__(scene_shape, tensor_shape, is_shape_known=input_shape is not None)
        self._is_printout = is_printout

    def convert_layer(self, spec: LayerSpec, arguments: Arguments, name: str) -> None:
        arguments.ignore(*{"inplace", "device"} & set(spec.parameters.split()))
        if "dtype" in spec.parameters:
            dtype = arguments.get_expression("dtype")
            dtype_name = getattr(dtype, "short_name", dtype)
            if dtype_name not in (None, "float", "float32", "double", "float64"):
                raise arguments.make_unsupported_error("dtype", "torch.float32, torch.float64")
        super().convert_layer(spec, arguments, name)

    def _require_spatial_rank(self, arguments: Arguments) -> int:
        self.require_rank(2 + _get_spatial_rank(arguments))
        return _get_spatial_rank(arguments)

    def _check_declared_size(self, arguments: Arguments, name: str) -> None:
        """Compare `in_channels` or its equivalent with the size of dimension 1."""
        actual_size = self.view.shape[1]
        if _get_declared_size(arguments, name) not in (0, actual_size) and self.is_shape_known:
            message = _(
                "{argument}, but the layer's input is {shape}. Use {name}={size}, or change the "
                "network's input, which is {input}."
            )
            raise ConvscopeError(
                message.format(
                    argument=arguments.describe(name),
                    input=format_shape(self.input_shape),
                    shape=self.describe_tensor(),
                    name=name,
                    size=actual_size,
                )
            )

    def _note_omitted_settings(self, arguments: Arguments, settings: Sequence[str]) -> None:
        if self._is_printout and settings:
            message = _("A printed {layer} omits settings. Assumed: {settings}.")
            self.notes.append(
                message.format(layer=arguments.layer_type, settings=", ".join(settings))
            )

    # Layers with parameters

    def convert_conv(self, arguments: Arguments) -> None:
        rank = self._require_spatial_rank(arguments)
        self._check_declared_size(arguments, "in_channels")
        filter_count = arguments.get_int("out_channels")
        kernel_size = arguments.get_pair("kernel_size", rank)
        stride = arguments.get_pair("stride", rank, 1)
        dilation = arguments.get_pair("dilation", rank, 1)
        groups = arguments.get_int("groups", 1)
        bias = arguments.get_bool("bias", True)
        if "Transpose" in arguments.layer_type:
            arguments.require_default("padding_mode", "zeros")
            padding = _get_padding(arguments)
            output_padding = arguments.get_pair("output_padding", rank, 0, minimum=0)
            self.append_layer(
                ConvTranspose(
                    filter_count,
                    kernel_size,
                    stride,
                    padding,
                    dilation,
                    groups,
                    bias,
                    output_padding,
                )
            )
            return
        if isinstance(arguments.get_value("padding"), str):
            modes = ("valid", "same") if stride == (1, 1) else ("valid",)
            padding = "same" if arguments.get_choice("padding", 0, modes) == "same" else NO_PADDING
        else:
            padding = _get_padding(arguments)
        fill = arguments.get_choice("padding_mode", "zeros", PADDING_MODES)
        self.append_layer(
            Conv(filter_count, kernel_size, stride, padding, dilation, groups, bias, fill=fill)
        )

    def convert_linear(self, arguments: Arguments) -> None:
        if self.view.rank > 2:
            message = _(
                "it gets {shape}, and would work along the last dimension only. "
                "Put nn.Flatten() before it."
            )
            raise ConvscopeError(message.format(shape=self.describe_tensor()))
        self._check_declared_size(arguments, "in_features")
        self.append_layer(
            Dense(arguments.get_int("out_features"), arguments.get_bool("bias", True))
        )

    def convert_batch_norm(self, arguments: Arguments) -> None:
        self.require_rank(*((2, 3) if _get_spatial_rank(arguments) == 1 else (4,)))
        self._check_declared_size(arguments, "num_features")
        arguments.require_default("track_running_stats", True)
        is_cumulative = arguments.get_value("momentum", 0.1) is None
        momentum = None if is_cumulative else arguments.get_float("momentum", 0.1, 0, 1)
        self.append_layer(BatchNorm(momentum=momentum, **_get_norm_settings(arguments, "affine")))

    def convert_group_norm(self, arguments: Arguments) -> None:
        if "num_channels" in arguments.names:
            self._check_declared_size(arguments, "num_channels")
        settings = _get_norm_settings(arguments, "affine")
        self.append_layer(GroupNorm(arguments.get_int("num_groups"), **settings))

    def convert_instance_norm(self, arguments: Arguments) -> None:
        self._require_spatial_rank(arguments)
        self._check_declared_size(arguments, "num_features")
        arguments.require_default("track_running_stats", False)
        arguments.ignore("momentum")  # of the running statistics
        self.append_layer(InstanceNorm(**_get_norm_settings(arguments, "affine", False)))

    def convert_layer_norm(self, arguments: Arguments) -> None:
        """LayerNorm2d, from torchvision and timm, normalizes the channels at each position."""
        name = "normalized_shape"
        sizes = arguments.convert_ints(name, arguments.get_value(name, REQUIRED), 1, (1, 2, 3))
        layer = LayerNorm(**_get_norm_settings(arguments, "elementwise_affine"))
        shape = self.view.shape[1:]
        expected = shape[:1] if arguments.layer_type == "LayerNorm2d" else shape
        if len(sizes) != len(expected) or (sizes != expected and self.is_shape_known):
            choices = _("{shape}, or LayerNorm2d for the channels").format(shape=list(expected))
            raise arguments.make_unsupported_error(name, choices)
        if len(sizes) == 1:
            self.append_layer(layer)
            return
        self.require_input_shape()
        self.append_reshape((prod(shape),))
        self.append_layer(layer)
        self.append_reshape(shape)

    # Pooling and resampling

    def _get_pooling_window(self, arguments: Arguments) -> tuple[Pair, Pair, Padding]:
        """Return the kernel size, the stride and the padding."""
        rank = self._require_spatial_rank(arguments)
        kernel_size = arguments.get_pair("kernel_size", rank)
        has_stride = arguments.get_value("stride") not in (None, ())
        stride = arguments.get_pair("stride", rank) if has_stride else kernel_size
        return kernel_size, stride, _get_padding(arguments)

    def convert_max_pool(self, arguments: Arguments) -> None:
        arguments.require_default("return_indices", False)
        window = self._get_pooling_window(arguments)
        dilation = arguments.get_pair("dilation", _get_spatial_rank(arguments), 1)
        self.append_layer(MaxPool(*window, dilation, arguments.get_bool("ceil_mode", False)))

    def convert_avg_pool(self, arguments: Arguments) -> None:
        layer = AvgPool(
            *self._get_pooling_window(arguments),
            ceil=arguments.get_bool("ceil_mode", False),
            countpad=arguments.get_bool("count_include_pad", True),
        )
        input_shape = convert_to_chw(self.view.shape[1:])
        self.append_layer(layer)
        omitted_settings = []
        ceil_shape = replace(layer, ceil=True).get_output_shape(input_shape)
        if not self.is_shape_known or ceil_shape != layer.get_output_shape(input_shape):
            omitted_settings.append("ceil_mode=False")
        if layer.pad != NO_PADDING:
            omitted_settings.append("count_include_pad=True")
        if _get_spatial_rank(arguments) == 2:
            arguments.require_default("divisor_override", None)
            omitted_settings.append("divisor_override=None")
        self._note_omitted_settings(arguments, omitted_settings)

    def convert_adaptive_avg_pool(self, arguments: Arguments) -> None:
        output_size = arguments.get_pair("output_size", self._require_spatial_rank(arguments))
        if output_size == (1, 1):
            self.view = self.builder.reduce_spatial(
                "mean", self.view, range(2, self.view.rank), True
            )
        else:
            self.append_layer(AdaptivePool(output_size))

    def convert_adaptive_max_pool(self, arguments: Arguments) -> None:
        arguments.require_default("return_indices", False)
        if arguments.get_pair("output_size", self._require_spatial_rank(arguments)) != (1, 1):
            raise arguments.make_unsupported_error("output_size", "1")
        self.view = self.builder.reduce_spatial("max", self.view, range(2, self.view.rank), True)

    def convert_upsample(self, arguments: Arguments) -> None:
        self.require_rank(3, 4)
        linear_mode = "linear" if self.view.rank == 3 else "bilinear"
        if arguments.layer_type == "Upsample":
            modes = ["nearest", "nearest-exact", linear_mode, *["bicubic"] * (self.view.rank == 4)]
            mode = arguments.get_choice("mode", "nearest", modes)
            is_interpolated = not mode.startswith("nearest")
            corner_choices = (None, False, True) if is_interpolated else (None,)
            align_corners = bool(arguments.get_choice("align_corners", None, corner_choices))
            arguments.get_bool("recompute_scale_factor", False)  # no effect on integer factors
            self._note_omitted_settings(arguments, ["align_corners=False"] * is_interpolated)
        else:
            self.require_rank(4)
            align_corners = arguments.layer_type == "UpsamplingBilinear2d"
            mode = "bilinear" if align_corners else "nearest"
            arguments.require_default("mode", mode)  # only a printout has it
        layer_mode = "bilinear" if mode == linear_mode else mode
        if arguments.get_value("size") is not None:
            arguments.require_default("scale_factor", None)
            size = arguments.get_pair("size", self.view.rank - 2)
            self.append_layer(Resize(size, layer_mode, align_corners))
            return
        factor = self._get_scale_factor(arguments)
        if factor[0] % 1 or factor[1] % 1:
            arguments.get_choice("recompute_scale_factor", None, (None, False))
        elif layer_mode == "nearest-exact":  # the two are equal for integer factors
            layer_mode = "nearest"
        self.append_layer(Upsample(factor, layer_mode, align_corners))

    def _get_scale_factor(self, arguments: Arguments) -> tuple[float, float]:
        value = arguments.get_value("scale_factor", REQUIRED)
        factors = value if isinstance(value, tuple) else (value,)
        if len(factors) not in (1, self.view.rank - 2) or not all(
            type(factor) in (int, float) and 1e-4 <= factor <= limits.MAX_SETTING_VALUE
            for factor in factors
        ):
            expected = _("a positive factor, such as 2, 0.5 or 2x3")
            raise arguments.make_unsupported_error("scale_factor", expected)
        return factors[0] if self.view.rank == 4 else 1, factors[-1]

    def convert_pixel_shuffle(self, arguments: Arguments) -> None:
        self.require_rank(4)
        if arguments.layer_type == "PixelShuffle":
            self.append_layer(PixelShuffle(arguments.get_int("upscale_factor")))
        else:
            self.append_layer(PixelUnshuffle(arguments.get_int("downscale_factor")))

    def convert_pad(self, arguments: Arguments) -> None:
        rank = self._require_spatial_rank(arguments)
        if arguments.layer_type.startswith("Constant"):
            arguments.get_choice("value", REQUIRED, [0])
        value = arguments.get_value("padding", REQUIRED)
        sides = arguments.convert_ints("padding", value, 0, {1, 2 * rank})
        left, right, top, bottom, *_unused = (*sides * (2 * rank // len(sides)), 0, 0)
        self.append_layer(Pad((top, left, bottom, right), _PAD_FILLS[arguments.layer_type[:-2]]))

    # Shapes

    def convert_flatten(self, arguments: Arguments) -> None:
        rank = self.view.rank
        start_dim = arguments.get_choice(
            "start_dim", 1, (1, 1 - rank, 2, -2)[: 2 + 2 * (rank == 4)]
        )
        arguments.get_choice("end_dim", -1, (-1, rank - 1))
        kept_shape = self.view.shape[1 : start_dim % rank]
        self.append_reshape((*kept_shape, self.view.size // prod(kept_shape)))

    def convert_unflatten(self, arguments: Arguments) -> None:
        arguments.get_choice("dim", REQUIRED, (self.view.rank - 1, -1))
        name = "unflattened_size"
        lengths = range(1, 6 - self.view.rank)
        sizes = arguments.convert_ints(name, arguments.get_value(name, REQUIRED), -1, lengths)
        sizes = self.resolve_shape(arguments, name, sizes, self.view.shape[-1])
        self.append_reshape((*self.view.shape[1:-1], *sizes))

    def convert_identity(self, arguments: Arguments) -> None:
        arguments.ignore(*arguments.names)  # as PyTorch does

    # Activations and dropout

    def convert_activation(self, arguments: Arguments) -> None:
        self.append_elementwise(arguments.layer_type.lower())

    def convert_gelu(self, arguments: Arguments) -> None:
        self.append_elementwise(GELU(arguments.get_choice("approximate", "none", ("none", "tanh"))))

    def convert_elu(self, arguments: Arguments) -> None:
        self.append_elementwise(ELU(arguments.get_float("alpha", 1, -100, 100)))

    def convert_softplus(self, arguments: Arguments) -> None:
        arguments.require_default("beta", 1)
        arguments.require_default("threshold", 20)
        self.append_elementwise("softplus")

    def convert_prelu(self, arguments: Arguments) -> None:
        is_channelwise = arguments.get_int("num_parameters", 1) > 1
        if is_channelwise:
            self._check_declared_size(arguments, "num_parameters")
        self.append_layer(PReLU(is_channelwise, arguments.get_float("init", 0.25, -100, 100)))

    def convert_leaky_relu(self, arguments: Arguments) -> None:
        self.append_elementwise(LeakyReLU(arguments.get_float("negative_slope", 0.01, -100, 100)))

    def convert_hardtanh(self, arguments: Arguments) -> None:
        minimum = arguments.get_float("min_val", -1)
        maximum = arguments.get_float("max_val", 1, minimum)
        self.view = self.builder.clip(self.view, minimum, maximum)

    def convert_softmax(self, arguments: Arguments) -> None:
        if arguments.layer_type == "Softmax2d":
            self.require_rank(4)
        else:
            implicit_dim = () if self.view.rank == 3 else (None,)  # for 3 dimensions it is 0
            arguments.get_choice("dim", None, (1, 1 - self.view.rank, *implicit_dim))
        self.append_layer(LogSoftmax() if arguments.layer_type == "LogSoftmax" else Softmax())

    def convert_dropout(self, arguments: Arguments) -> None:
        probability = arguments.get_float("p", 0.5, 0, 1)
        if arguments.layer_type == "Dropout2d":
            self.append_layer(Dropout2d(probability))  # on a vector, a channel is one element
        elif arguments.layer_type == "Dropout1d":
            self.require_rank(3)
            self.append_layer(Dropout2d(probability))
        else:
            self.append_elementwise(Dropout(probability))


_CONV = "in_channels out_channels kernel_size stride padding {} padding_mode device dtype"
_SPATIAL_LAYERS = {
    "Conv": LayerSpec(TorchConverter.convert_conv, _CONV.format("dilation groups bias")),
    "ConvTranspose": LayerSpec(
        TorchConverter.convert_conv, _CONV.format("output_padding groups bias dilation")
    ),
    "BatchNorm": LayerSpec(
        TorchConverter.convert_batch_norm,
        "num_features eps momentum affine track_running_stats device dtype",
    ),
    "InstanceNorm": LayerSpec(
        TorchConverter.convert_instance_norm,
        "num_features eps momentum affine track_running_stats device dtype",
    ),
    "MaxPool": LayerSpec(
        TorchConverter.convert_max_pool,
        "kernel_size stride padding dilation return_indices ceil_mode",
    ),
    "AvgPool": LayerSpec(
        TorchConverter.convert_avg_pool,
        "kernel_size stride padding ceil_mode count_include_pad divisor_override",
    ),
    "AdaptiveAvgPool": LayerSpec(TorchConverter.convert_adaptive_avg_pool, "output_size"),
    "AdaptiveMaxPool": LayerSpec(
        TorchConverter.convert_adaptive_max_pool, "output_size return_indices"
    ),
    "Dropout": LayerSpec(TorchConverter.convert_dropout, "p inplace"),
    **dict.fromkeys(_PAD_FILLS, LayerSpec(TorchConverter.convert_pad, "padding value")),
}
TORCH_LAYERS = {
    **{f"{name}{rank}d": spec for name, spec in _SPATIAL_LAYERS.items() for rank in (1, 2)},
    **dict.fromkeys(
        ("ReLU", "ReLU6", "SiLU", "Mish", "Hardswish", "Hardsigmoid"),
        LayerSpec(TorchConverter.convert_activation, "inplace"),
    ),
    **dict.fromkeys(("Sigmoid", "Tanh"), LayerSpec(TorchConverter.convert_activation)),
    **dict.fromkeys(("Softmax", "LogSoftmax"), LayerSpec(TorchConverter.convert_softmax, "dim")),
    **dict.fromkeys(
        ("UpsamplingNearest2d", "UpsamplingBilinear2d"),
        LayerSpec(TorchConverter.convert_upsample, "size scale_factor"),
    ),
    "Upsample": LayerSpec(
        TorchConverter.convert_upsample,
        "size scale_factor mode align_corners recompute_scale_factor",
    ),
    "Linear": LayerSpec(
        TorchConverter.convert_linear, "in_features out_features bias device dtype"
    ),
    "Softmax2d": LayerSpec(TorchConverter.convert_softmax),
    "GELU": LayerSpec(TorchConverter.convert_gelu, "approximate"),
    "ELU": LayerSpec(TorchConverter.convert_elu, "alpha inplace"),
    "PReLU": LayerSpec(TorchConverter.convert_prelu, "num_parameters init device dtype"),
    "Softplus": LayerSpec(TorchConverter.convert_softplus, "beta threshold"),
    "GroupNorm": LayerSpec(
        TorchConverter.convert_group_norm, "num_groups num_channels eps affine device dtype"
    ),
    **dict.fromkeys(
        ("LayerNorm", "LayerNorm2d"),
        LayerSpec(
            TorchConverter.convert_layer_norm,
            "normalized_shape eps elementwise_affine bias device dtype",
        ),
    ),
    "PixelShuffle": LayerSpec(TorchConverter.convert_pixel_shuffle, "upscale_factor"),
    "PixelUnshuffle": LayerSpec(TorchConverter.convert_pixel_shuffle, "downscale_factor"),
    "LeakyReLU": LayerSpec(TorchConverter.convert_leaky_relu, "negative_slope inplace"),
    "Hardtanh": LayerSpec(TorchConverter.convert_hardtanh, "min_val max_val inplace"),
    "Dropout": LayerSpec(TorchConverter.convert_dropout, "p inplace"),
    "Flatten": LayerSpec(TorchConverter.convert_flatten, "start_dim end_dim"),
    "Unflatten": LayerSpec(TorchConverter.convert_unflatten, "dim unflattened_size"),
    "Identity": LayerSpec(TorchConverter.convert_identity),
}
# A lazy module takes no input size, but prints one, which is 0.
PRINTED_LAZY_LAYERS = {
    f"Lazy{name}": spec
    for name, spec in TORCH_LAYERS.items()
    if spec.parameters.startswith(_INPUT_SIZE_PARAMETERS)
}
TORCH_LAYERS |= {
    name: LayerSpec(spec.convert, spec.parameters.partition(" ")[2])
    for name, spec in PRINTED_LAZY_LAYERS.items()
}
