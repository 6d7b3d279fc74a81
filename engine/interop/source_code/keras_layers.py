"""The layers of `keras.layers` that can be pasted, with Keras 3's parameters and defaults.

Keras stores a tensor channels last, and a scene channels first, so Flatten and Reshape order the
elements differently. An adjacent Dense layer absorbs the difference: its rows or columns are
stored in the scene's order. Without one, a final Flatten is followed by a `select` layer, and a
Reshape is refused.
"""

from collections.abc import Sequence
from math import prod

import numpy as np

from convscope.engine.core.arrays import Pair, Shape
from convscope.engine.core.errors import ConvscopeError
from convscope.engine.core.i18n import _
from convscope.engine.graph.notation import ChannelsLastAxis
from convscope.engine.interop.reductions import get_train_setting
from convscope.engine.interop.source_code.arguments import (
    REQUIRED,
    Arguments,
    UnsupportedError,
)
from convscope.engine.interop.source_code.converter import (
    Converter,
    LayerSpec,
    convert_to_chw,
)
from convscope.engine.interop.source_code.keras_input import (
    INPUT_LAYERS,
    has_1d_layers,
    read_declared_shape,
    resolve_input,
)
from convscope.engine.interop.source_code.values import Call, Unresolved
from convscope.engine.layers import (
    ELU,
    AvgPool,
    BatchNorm,
    ChannelScale,
    Conv,
    ConvTranspose,
    Crop,
    Dense,
    Dropout,
    Dropout2d,
    GroupNorm,
    InstanceNorm,
    Layer,
    LayerNorm,
    LogSoftmax,
    MaxPool,
    Pad,
    Softmax,
    Upsample,
)
from convscope.engine.layers.activations import LeakyReLU
from convscope.engine.ops.window import NO_PADDING, Padding

_ACTIVATIONS: dict[str | None, Layer | str | None] = {
    **dict.fromkeys((None, "linear")),
    **{name: name for name in ("relu", "relu6", "sigmoid", "tanh", "silu", "gelu")},
    **{name: name for name in ("elu", "softplus", "mish")},
    "swish": "silu",
    "hard_silu": "hardswish",
    "hard_swish": "hardswish",
    "leaky_relu": LeakyReLU(0.2),  # the function's default slope; the layer's is 0.3
    "softmax": Softmax(),
    "log_softmax": LogSoftmax(),
}
_TRAINING_SUFFIXES = ("_initializer", "_regularizer", "_constraint")
_MAX_REORDERED_SIZE = 4096  # the notation lists the index of each element


def _get_spatial_rank(arguments: Arguments) -> int:
    return 1 if "1D" in arguments.layer_type else 2


def _get_padding_mode(arguments: Arguments, *extra_modes: str) -> str:
    modes = ["valid", "same", *extra_modes]
    modes += [mode.upper() for mode in modes if mode.upper() == arguments.get_value("padding")]
    return arguments.get_choice("padding", "valid", modes).lower()


def _count_interleaved_channels(shape: Shape) -> int:
    """Return C for a shape (C, ...), or 1 if channels first and last give the same order."""
    return shape[0] if prod(shape[1:]) > 1 else 1


def _move_channels_first(keras_shape: Shape) -> Shape:
    return keras_shape[-1], *keras_shape[:-1]


class KerasConverter(Converter):
    def __init__(self, layers: Sequence[Arguments], input_shape: Shape | None) -> None:
        keras_input = resolve_input(layers, input_shape)
        tensor_shape = keras_input.tensor_shape
        is_shape_known = bool(input_shape or keras_input.stated_shape)
        super().__init__(convert_to_chw(tensor_shape), tensor_shape, is_shape_known)
        self.stated_shape = keras_input.stated_shape
        self._first_layer = layers[0]
        self._has_1d_layers = has_1d_layers(layers)
        self._is_matrix = keras_input.is_matrix
        # Above 1, the current vector is a map with so many channels, flattened channels first.
        self._flattened_channel_count = 1
        # The builder's indices of the Dense layer that made the current vector, and of each
        # BatchNormalization after it.
        self._vector_layer_indices: list[int] = []

    def _get_keras_shape(self) -> Shape:
        _batch_size, channel_count, *sizes = self.view.shape
        return tuple(sizes) if self._is_matrix else (*sizes, channel_count)

    def describe_tensor(self) -> str:
        return f"(N, {', '.join(map(str, self._get_keras_shape()))})"

    def convert_layer(self, spec: LayerSpec, arguments: Arguments, name: str) -> None:
        declared_shape = read_declared_shape(arguments)
        if declared_shape and arguments is not self._first_layer:
            self._note_ignored(arguments, [key for key in arguments.names if "input_" in key])
        arguments.ignore("batch_size", "seed")
        arguments.get_choice("dtype", None, (None, "float32", "float64"))
        arguments.get_choice("data_format", None, (None, "channels_last"))
        training_names = [key for key in arguments.names if key.endswith(_TRAINING_SUFFIXES)]
        if not arguments.get_bool("trainable", True):
            training_names.append("trainable")
        self._note_ignored(arguments, training_names)
        super().convert_layer(spec, arguments, str(arguments.get_value("name") or ""))

    def _note_ignored(self, arguments: Arguments, names: Sequence[str]) -> None:
        arguments.ignore(*names)
        for name in names:
            if arguments.get_expression(name) is not None:
                self.notes.append(
                    _("{argument} is ignored.").format(argument=arguments.describe(name))
                )

    def finish(self) -> int:
        channel_count = self._flattened_channel_count
        if channel_count > 1:  # no Dense follows Flatten, so the builder must reorder the output
            if not self.is_shape_known or self.view.size > _MAX_REORDERED_SIZE:
                message = _(
                    "Flatten's channels-last output needs a known input shape, and at most "
                    "{limit:,} elements. Add a Dense layer after it."
                )
                raise UnsupportedError(message.format(limit=_MAX_REORDERED_SIZE))
            self.view = self.view.rearrange(
                lambda indices: indices.reshape(channel_count, -1).T.reshape(1, -1)
            )
        return super().finish()

    def _require_channel_axis(self) -> None:
        if self._is_matrix:
            message = _(
                "it gets {shape}, which is read as an image with no channel axis. "
                "Add that axis to the shape, as in (28, 28, 1)."
            )
            raise UnsupportedError(message.format(shape=self.describe_tensor()))

    def _require_spatial_rank(self, arguments: Arguments) -> int:
        self._require_channel_axis()
        self.require_rank(2 + _get_spatial_rank(arguments))
        return _get_spatial_rank(arguments)

    def _require_last_axis(self, arguments: Arguments) -> None:
        self._require_channel_axis()
        last_axis = self.view.rank - 1
        if arguments.get_value("axis", -1) not in (-1, last_axis, (-1,), (last_axis,)):
            raise arguments.make_unsupported_error("axis", f"-1, {last_axis}")

    def _record_channels_last_axis(self, layer_index: int, axis: int, channel_count: int) -> None:
        if channel_count > 1:
            self.channels_last_axes.append(ChannelsLastAxis(layer_index, axis, channel_count))
            self.notes.append(
                _("Flatten and Reshape are shown channels first, with Dense reordered to match.")
            )

    # Layers with parameters

    def convert_conv(self, arguments: Arguments) -> None:
        """Conv, DepthwiseConv, and SeparableConv, which is a depthwise and a pointwise layer."""
        rank = self._require_spatial_rank(arguments)
        kernel_size = arguments.get_pair("kernel_size", rank)
        stride = arguments.get_pair("strides", rank, 1)
        dilation = arguments.get_pair("dilation_rate", rank, 1)
        has_bias = arguments.get_bool("use_bias", True)
        extra_modes = ["causal"] if arguments.layer_type == "Conv1D" else []
        paddings: dict[str, Padding] = {
            "valid": NO_PADDING,
            "same": "same",
            "causal": (0, dilation[1] * (kernel_size[1] - 1), 0, 0),
        }
        padding = paddings[_get_padding_mode(arguments, *extra_modes)]
        if arguments.layer_type.startswith("Conv"):
            filter_count = arguments.get_int("filters")
            groups = arguments.get_int("groups", 1)
        else:
            self.require_input_shape()
            groups = self.view.shape[1]
            filter_count = groups * arguments.get_int("depth_multiplier", 1)
        layer = Conv(filter_count, kernel_size, stride, padding, dilation, groups, has_bias)
        if arguments.layer_type.startswith("Separable"):
            name = self.builder.scope
            self.builder.scope = name and f"{name}.depthwise"
            self.append_layer(layer.with_settings(bias=False))
            self.builder.scope = name and f"{name}.pointwise"
            layer = Conv(arguments.get_int("filters"), (1, 1), bias=has_bias)
        self.append_layer(layer)
        self.convert_activation(arguments)

    def convert_conv_transpose(self, arguments: Arguments) -> None:
        rank = self._require_spatial_rank(arguments)
        kernel_size = arguments.get_pair("kernel_size", rank)
        stride = arguments.get_pair("strides", rank, 1)
        dilation = arguments.get_pair("dilation_rate", rank, 1)
        spans = [dilation[axis] * (kernel_size[axis] - 1) + 1 for axis in (0, 1)]
        is_same = _get_padding_mode(arguments) == "same"
        padding: Padding = "same" if is_same else NO_PADDING
        if arguments.get_value("output_padding") is not None:
            output_padding = arguments.get_pair("output_padding", rank, minimum=0)
            if is_same:  # TensorFlow and JAX disagree on which side loses an element
                raise arguments.make_unsupported_error("output_padding", "None")
        elif is_same:
            output_padding = (0, 0)
        else:  # Keras pads 'valid' to at least `strides` outputs for each input
            output_padding = (max(stride[0] - spans[0], 0), max(stride[1] - spans[1], 0))
        self.append_layer(
            ConvTranspose(
                arguments.get_int("filters"),
                kernel_size,
                stride,
                padding,
                dilation,
                bias=arguments.get_bool("use_bias", True),
                outpad=output_padding,
            )
        )
        self.convert_activation(arguments)

    def convert_dense(self, arguments: Arguments) -> None:
        """Dense works along the last axis, so on anything but a vector it is a convolution."""
        unit_count = arguments.get_int("units")
        has_bias = arguments.get_bool("use_bias", True)
        if self._is_matrix:
            row_count, column_count = self._get_keras_shape()
            self.append_layer(Conv(unit_count, (1, column_count), bias=has_bias))
            self.append_reshape((unit_count, row_count))
            self._is_matrix = False
        elif self.view.rank > 2:
            self.append_layer(Conv(unit_count, (1, 1), bias=has_bias))
        else:
            self.append_layer(Dense(unit_count, has_bias))
            self._record_channels_last_axis(self.view.layer_index, 1, self._flattened_channel_count)
            self._flattened_channel_count = 1
            self._vector_layer_indices = [self.view.layer_index]
        self.convert_activation(arguments)

    def convert_batch_norm(self, arguments: Arguments) -> None:
        self._require_last_axis(arguments)
        arguments.require_default("renorm", False)
        arguments.ignore("synchronized")
        # Keras' momentum weights the running statistic, and PyTorch's the batch's.
        momentum = round(1 - arguments.get_float("momentum", 0.99, 0, 1), 12)
        self._append_normalization(BatchNorm(momentum=momentum), arguments)

    def convert_layer_norm(self, arguments: Arguments) -> None:
        self._require_last_axis(arguments)
        self._append_normalization(LayerNorm(), arguments)

    def convert_group_norm(self, arguments: Arguments) -> None:
        self.require_rank(3, 4)
        self._require_last_axis(arguments)
        group_count = arguments.get_int("groups", 32, minimum=-1)
        layer = GroupNorm(group_count) if group_count > 0 else InstanceNorm()
        self._append_normalization(layer, arguments)

    def _append_normalization(self, layer: Layer, arguments: Arguments) -> None:
        eps = arguments.get_float("epsilon", 1e-3, 1e-30, 1)
        has_weight = arguments.get_bool("scale", True)
        train = get_train_setting(has_weight, arguments.get_bool("center", True))
        self.append_layer(layer.with_settings(eps=eps, train=train))
        self._record_channels_last_axis(self.view.layer_index, 0, self._flattened_channel_count)
        if self._vector_layer_indices:
            self._vector_layer_indices.append(self.view.layer_index)

    def convert_rescaling(self, arguments: Arguments) -> None:
        self.require_input_shape()
        self.builder.scope = self.builder.scope or "rescaling"
        channel_count = self.view.shape[1]
        weight = np.full(channel_count, arguments.get_float("scale"))
        bias = np.full(channel_count, arguments.get_float("offset", 0))
        self.append_layer(ChannelScale(train="none"), weight=weight, bias=bias)

    # Pooling and resampling

    def convert_pool(self, arguments: Arguments) -> None:
        rank = self._require_spatial_rank(arguments)
        pool_size = arguments.get_pair("pool_size", rank, 2)
        has_stride = arguments.get_value("strides") is not None
        stride = arguments.get_pair("strides", rank) if has_stride else pool_size
        padding: Padding = "same" if _get_padding_mode(arguments) == "same" else NO_PADDING
        if arguments.layer_type.startswith("Max"):
            self.append_layer(MaxPool(pool_size, stride, padding))
        else:
            self.append_layer(AvgPool(pool_size, stride, padding, countpad=False))

    def convert_global_pool(self, arguments: Arguments) -> None:
        self._require_spatial_rank(arguments)
        axes = range(2, self.view.rank)
        keep_dims = arguments.get_bool("keepdims", False)
        if "Max" in arguments.layer_type:
            self.view = self.builder.reduce_spatial("max", self.view, axes, keep_dims)
        else:
            self.view = self.builder.reduce_spatial("mean", self.view, axes, keep_dims)

    def convert_upsampling(self, arguments: Arguments) -> None:
        factor = arguments.get_pair("size", self._require_spatial_rank(arguments), 2)
        mode = arguments.get_choice("interpolation", "nearest", ("nearest", "bilinear"))
        self.append_layer(Upsample(factor, mode))

    def convert_padding_or_cropping(self, arguments: Arguments) -> None:
        is_crop = arguments.layer_type.startswith("Cropping")
        name = "cropping" if is_crop else "padding"

        def convert_sides(value: object) -> Pair:
            sides = arguments.convert_ints(name, value, 0, (1, 2))
            return sides[0], sides[-1]

        value = arguments.get_value(name, int(arguments.layer_type != "Cropping2D"))
        if self._require_spatial_rank(arguments) == 1:
            axis_values = (0, value)
        else:
            axis_values = value if isinstance(value, tuple) and len(value) == 2 else (value, value)
        (top, bottom), (left, right) = map(convert_sides, axis_values)
        self.append_layer((Crop if is_crop else Pad)((top, left, bottom, right)))

    # Shapes

    def convert_flatten(self, arguments: Arguments) -> None:
        if self.view.rank > 2:
            self._flattened_channel_count = _count_interleaved_channels(self.view.shape[1:])
        self._is_matrix = False
        self.append_reshape((self.view.size,))

    def convert_reshape(self, arguments: Arguments) -> None:
        name = "target_shape"
        sizes = arguments.convert_ints(name, arguments.get_value(name, REQUIRED), -1, (1, 2, 3))
        sizes = self.resolve_shape(arguments, name, sizes, self.view.size)
        if len(sizes) == 1:
            self.convert_flatten(arguments)
            return
        source_count = self._flattened_channel_count
        if self.view.rank > 2:
            source_count = _count_interleaved_channels(self.view.shape[1:])
        is_matrix = len(sizes) == 2 and not self._has_1d_layers and source_count == 1
        shape = (1, *sizes) if is_matrix else _move_channels_first(sizes)
        target_count = _count_interleaved_channels(shape)
        if target_count != source_count:
            if not self._vector_layer_indices:
                expected = _("a last axis of {count}, or a Dense layer before Reshape")
                raise arguments.make_unsupported_error(name, expected.format(count=source_count))
            for layer_index in self._vector_layer_indices:
                self._record_channels_last_axis(layer_index, 0, target_count)
        self.append_reshape(shape)
        self._is_matrix = is_matrix
        self._flattened_channel_count = 1
        self._vector_layer_indices = []

    def convert_input(self, arguments: Arguments) -> None:
        if arguments is not self._first_layer:
            raise ConvscopeError(_("only the first layer can be an Input."))

    def convert_identity(self, arguments: Arguments) -> None:
        """Add no layer."""

    def convert_augmentation(self, arguments: Arguments) -> None:
        arguments.ignore(*arguments.names)
        message = _("{layer} is left out: it is the identity outside training.")
        self.notes.append(message.format(layer=arguments.layer_type))

    # Activations and dropout

    def convert_activation(self, arguments: Arguments) -> None:
        value = arguments.get_expression("activation")
        if isinstance(value, Call) and value.short_name in ("ReLU", "LeakyReLU", "Softmax"):
            spec = KERAS_LAYERS[value.short_name]
            layer_arguments = Arguments(value, spec.parameters.split())
            spec.convert(self, layer_arguments)
            layer_arguments.check_consumed()
            return
        is_function = type(value) is Unresolved and value.name.endswith(
            (f"activations.{value.short_name}", f"nn.{value.short_name}")
        )
        name = value.short_name if is_function else value
        if name not in list(_ACTIVATIONS):
            expected = ", ".join(filter(None, _ACTIVATIONS))
            raise arguments.make_unsupported_error("activation", expected)
        activation = _ACTIVATIONS[name]
        if isinstance(activation, Softmax | LogSoftmax):
            self._require_channel_axis()
            self.append_layer(activation)
        elif activation:
            self.append_elementwise(activation)

    def convert_relu(self, arguments: Arguments) -> None:
        arguments.require_default("threshold", 0)
        if arguments.get_value("max_value") is not None:
            arguments.require_default("negative_slope", 0)
            self.view = self.builder.clip(self.view, 0, arguments.get_float("max_value", minimum=0))
        else:
            slope = arguments.get_float("negative_slope", 0, 0, 100)
            self.append_elementwise(LeakyReLU(slope) if slope else "relu")

    def convert_leaky_relu(self, arguments: Arguments) -> None:
        name = "alpha" if "alpha" in arguments.names else "negative_slope"  # Keras 2, Keras 3
        self.append_elementwise(LeakyReLU(arguments.get_float(name, 0.3, 0, 100)))

    def convert_elu(self, arguments: Arguments) -> None:
        self.append_elementwise(ELU(arguments.get_float("alpha", 1, -100, 100)))

    def convert_softmax(self, arguments: Arguments) -> None:
        self._require_last_axis(arguments)
        self.append_layer(Softmax())

    def convert_dropout(self, arguments: Arguments) -> None:
        rate = arguments.get_float("rate", REQUIRED, 0, 1)
        if arguments.layer_type == "Dropout":
            arguments.require_default("noise_shape", None)
            self.append_elementwise(Dropout(rate))
        else:
            self._require_spatial_rank(arguments)
            self.append_layer(Dropout2d(rate))


_CONV = "filters kernel_size strides padding"
_SPATIAL_LAYERS = {
    "Conv{}D": LayerSpec(KerasConverter.convert_conv, f"{_CONV} data_format dilation_rate"),
    "Convolution{}D": LayerSpec(KerasConverter.convert_conv, _CONV),
    "SeparableConv{}D": LayerSpec(KerasConverter.convert_conv, _CONV),
    "DepthwiseConv{}D": LayerSpec(
        KerasConverter.convert_conv, "kernel_size strides padding depth_multiplier"
    ),
    "Conv{}DTranspose": LayerSpec(KerasConverter.convert_conv_transpose, _CONV),
    **dict.fromkeys(
        ("MaxPooling{}D", "MaxPool{}D", "AveragePooling{}D", "AvgPool{}D"),
        LayerSpec(KerasConverter.convert_pool, "pool_size strides padding data_format"),
    ),
    **dict.fromkeys(
        ("GlobalAveragePooling{}D", "GlobalAvgPool{}D", "GlobalMaxPooling{}D", "GlobalMaxPool{}D"),
        LayerSpec(KerasConverter.convert_global_pool, "data_format keepdims"),
    ),
    "UpSampling{}D": LayerSpec(KerasConverter.convert_upsampling, "size data_format interpolation"),
    "Cropping{}D": LayerSpec(KerasConverter.convert_padding_or_cropping, "cropping data_format"),
    "ZeroPadding{}D": LayerSpec(KerasConverter.convert_padding_or_cropping, "padding data_format"),
    "SpatialDropout{}D": LayerSpec(KerasConverter.convert_dropout, "rate"),
}
_AUGMENTATIONS = (
    *("RandomFlip", "RandomRotation", "RandomZoom", "RandomTranslation", "RandomContrast"),
    *("RandomBrightness", "GaussianNoise", "GaussianDropout"),
)
KERAS_LAYERS = {
    **{name.format(rank): spec for name, spec in _SPATIAL_LAYERS.items() for rank in (1, 2)},
    **dict.fromkeys(
        INPUT_LAYERS, LayerSpec(KerasConverter.convert_input, "shape batch_size dtype")
    ),
    **dict.fromkeys(_AUGMENTATIONS, LayerSpec(KerasConverter.convert_augmentation, "1 2 3 4")),
    "Dense": LayerSpec(KerasConverter.convert_dense, "units activation use_bias"),
    "BatchNormalization": LayerSpec(
        KerasConverter.convert_batch_norm, "axis momentum epsilon center scale"
    ),
    "LayerNormalization": LayerSpec(KerasConverter.convert_layer_norm, "axis epsilon center scale"),
    "GroupNormalization": LayerSpec(
        KerasConverter.convert_group_norm, "groups axis epsilon center scale"
    ),
    "ELU": LayerSpec(KerasConverter.convert_elu, "alpha"),
    "Rescaling": LayerSpec(KerasConverter.convert_rescaling, "scale offset"),
    "Flatten": LayerSpec(KerasConverter.convert_flatten, "data_format"),
    "Reshape": LayerSpec(KerasConverter.convert_reshape, "target_shape"),
    "Identity": LayerSpec(KerasConverter.convert_identity),
    "Activation": LayerSpec(KerasConverter.convert_activation, "activation"),
    "ReLU": LayerSpec(KerasConverter.convert_relu, "max_value negative_slope threshold"),
    "LeakyReLU": LayerSpec(KerasConverter.convert_leaky_relu, "negative_slope"),
    "Softmax": LayerSpec(KerasConverter.convert_softmax, "axis"),
    "Dropout": LayerSpec(KerasConverter.convert_dropout, "rate noise_shape seed"),
}
