"""The allowlist of PyTorch functions, and their conversion to operations of the model builder.

Each converter has the signature of the PyTorch function, so an argument that it does not declare
is refused. It receives a `TensorView` for each tensor computed from the model's input, and an
array for each constant tensor.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from math import prod
from typing import Any

import numpy as np

from convscope.engine.core.arrays import Array
from convscope.engine.core.errors import ConvscopeError
from convscope.engine.core.i18n import _
from convscope.engine.interop.builder import ModelBuilder, Operand, to_pair
from convscope.engine.interop.compound_ops import apply_padding
from convscope.engine.interop.reductions import get_train_setting
from convscope.engine.interop.tensor_view import TensorView
from convscope.engine.interop.torch_arguments import (
    bind_arguments,
    build_argument_error,
    build_call_error,
    check_traced_arguments,
    format_arguments,
    parse_padding,
    parse_pair,
    parse_scalar,
    require_default,
    require_evaluation_mode,
    require_rank,
    resolve_output_size,
)
from convscope.engine.interop.torch_math import MathConverter
from convscope.engine.layers import (
    GELU,
    AdaptivePool,
    AvgPool,
    BatchNorm,
    Conv,
    ConvTranspose,
    Dropout,
    Dropout2d,
    Layer,
    LogSoftmax,
    MaxPool,
    PixelShuffle,
    PixelUnshuffle,
    Pow,
    Resize,
    Softmax,
    Upsample,
)
from convscope.engine.layers.activations import LeakyReLU

_INTERPOLATION_MODES = {
    **{mode: mode for mode in ("nearest", "nearest-exact", "bilinear", "bicubic", "area")},
    "linear": "bilinear",
}


class CallConverter:
    """Adds the layers for one PyTorch call at a time to a `ModelBuilder`."""

    def __init__(self, builder: ModelBuilder) -> None:
        self._builder = builder
        self._module: Any = None
        math_converter = MathConverter(builder)
        spatial: dict[str, Callable[..., TensorView]] = {
            "conv": self._convert_conv,
            "conv_transpose": self._convert_conv_transpose,
            "max_pool": self._convert_max_pool,
            "avg_pool": self._convert_avg_pool,
            "lp_pool": self._convert_lp_pool,
            "adaptive_avg_pool": self._convert_adaptive_avg_pool,
            "adaptive_max_pool": self._convert_adaptive_max_pool,
        }
        general: dict[str, Callable[..., TensorView]] = {
            "linear": self._convert_linear,
            "batch_norm": self._convert_batch_norm,
            **math_converter.general,
            "pixel_shuffle": self._convert_pixel_shuffle,
            "pixel_unshuffle": self._convert_pixel_unshuffle,
            "stack": self._convert_stack,
            "interpolate": self._convert_interpolate,
            "pad": self._convert_pad,
            "cat concat concatenate": self._convert_cat,
            "softmax": partial(self._convert_softmax, Softmax()),
            "log_softmax": partial(self._convert_softmax, LogSoftmax()),
            "dropout1d dropout2d": self._convert_channel_dropout,
        }
        elementwise: dict[str, Callable[..., TensorView]] = {
            **math_converter.elementwise,
            "leaky_relu": self._convert_leaky_relu,
            "gelu": self._convert_gelu,
            "hardtanh": self._convert_hardtanh,
            "clamp clip clamp_min": self._convert_clamp,
            "clamp_max": self._convert_clamp_max,
            "dropout": self._convert_dropout,
        }
        for (
            name
        ) in "relu relu6 sigmoid tanh silu mish hardswish hardsigmoid abs exp log erf".split():
            elementwise[name] = partial(self._convert_activation, name)
        self._converters = {
            name: converter
            for names, converter in (general | elementwise).items()
            for name in names.split()
        }
        self._input_ranks = {"dropout1d": 3}
        for prefix, converter in spatial.items():
            self._converters |= {f"{prefix}1d": converter, f"{prefix}2d": converter}
            self._input_ranks |= {f"{prefix}1d": 3, f"{prefix}2d": 4}
        self.elementwise_functions = {name for names in elementwise for name in names.split()}

    def is_supported(self, name: str) -> bool:
        return name in self._converters

    def convert_call(
        self, name: str, args: Sequence[Any], kwargs: Mapping[str, Any], module: Any
    ) -> TensorView:
        """Return the result of the function `name`, called in the forward method of `module`.

        Raises `ConvscopeError`, naming the arguments, if no layers compute that result.
        """
        converter = self._converters[name]
        arguments = bind_arguments(converter, args, kwargs)
        check_traced_arguments(arguments)
        if name in self._input_ranks:
            require_rank(arguments["input"], self._input_ranks[name])
        self._module = module
        try:
            return converter(**arguments)
        except ConvscopeError:
            raise
        except (ValueError, TypeError, LookupError, ArithmeticError) as error:
            raise build_call_error(format_arguments((), arguments), error) from None

    # Layers with parameters

    def _convert_conv(
        self,
        input: TensorView,
        weight: Array,
        bias: Array | None = None,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
    ) -> TensorView:
        layer = Conv(
            len(weight),
            to_pair(weight.shape[2:]),
            parse_pair(input, stride),
            "same" if padding == "same" else parse_padding(input, padding),
            parse_pair(input, dilation),
            groups,
            bias is not None,
        )
        return self._builder.apply_layer(layer, input, weight=weight, bias=bias)

    def _convert_conv_transpose(
        self,
        input: TensorView,
        weight: Array,
        bias: Array | None = None,
        stride: Any = 1,
        padding: Any = 0,
        output_padding: Any = 0,
        groups: int = 1,
        dilation: Any = 1,
    ) -> TensorView:
        layer = ConvTranspose(
            weight.shape[1] * groups,
            to_pair(weight.shape[2:]),
            parse_pair(input, stride),
            parse_padding(input, padding),
            parse_pair(input, dilation),
            groups,
            bias is not None,
            parse_pair(input, output_padding, 0),
        )
        return self._builder.apply_layer(layer, input, weight=weight, bias=bias)

    def _convert_linear(
        self, input: TensorView, weight: Array, bias: Array | None = None
    ) -> TensorView:
        return self._builder.apply_linear(input, weight, bias)

    def _convert_batch_norm(
        self,
        input: TensorView,
        running_mean: Array | None,
        running_var: Array | None,
        weight: Array | None = None,
        bias: Array | None = None,
        training: bool = False,
        momentum: float | None = 0.1,
        eps: float = 1e-5,
    ) -> TensorView:
        if running_mean is None or running_var is None:
            remedy = _("It normalizes by batch statistics in evaluation mode. Set it to True.")
            raise build_argument_error("track_running_stats", False, remedy)
        require_evaluation_mode(training)
        arrays = {"weight": weight, "bias": bias, "mean": running_mean, "var": running_var}
        # In evaluation mode a module passes momentum=0 both for 0 and for a cumulative average.
        if not getattr(self._module, "track_running_stats", True):
            momentum = 0.0
        elif not momentum and getattr(self._module, "momentum", 0) is None:
            momentum = None
            arrays["num_batches_tracked"] = np.array([self._module.num_batches_tracked.item()])
        train = get_train_setting(weight is not None, bias is not None)
        return self._builder.apply_layer(BatchNorm(eps, momentum, train=train), input, **arrays)

    # Pooling and resizing

    def _convert_max_pool(
        self,
        input: TensorView,
        kernel_size: Any,
        stride: Any = None,
        padding: Any = 0,
        dilation: Any = 1,
        ceil_mode: bool = False,
        return_indices: bool = False,
    ) -> TensorView:
        require_default("return_indices", return_indices, False)
        layer = MaxPool(
            parse_pair(input, kernel_size),
            parse_pair(input, stride or kernel_size),
            parse_padding(input, padding),
            parse_pair(input, dilation),
            ceil_mode,
        )
        return self._builder.apply_layer(layer, input)

    def _convert_avg_pool(
        self,
        input: TensorView,
        kernel_size: Any,
        stride: Any = None,
        padding: Any = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> TensorView:
        require_default("divisor_override", divisor_override, None)
        layer = AvgPool(
            parse_pair(input, kernel_size),
            parse_pair(input, stride or kernel_size),
            parse_padding(input, padding),
            ceil_mode,
            count_include_pad,
        )
        return self._builder.apply_layer(layer, input)

    def _convert_lp_pool(
        self,
        input: TensorView,
        norm_type: Any,
        kernel_size: Any,
        stride: Any = None,
        ceil_mode: bool = False,
    ) -> TensorView:
        exponent = parse_scalar("norm_type", norm_type)
        if not 0 < exponent < np.inf:
            raise build_argument_error("norm_type", norm_type, _("Use a finite, positive value."))
        powers = self._builder.apply_elementwise(Pow(exponent), input)
        means = self._convert_avg_pool(powers, kernel_size, stride, 0, ceil_mode)
        sums = means.scale_and_shift(prod(parse_pair(input, kernel_size)))
        return self._builder.apply_elementwise(Pow(1 / exponent), sums)

    def _convert_adaptive_avg_pool(self, input: TensorView, output_size: Any) -> TensorView:
        size = resolve_output_size(input, output_size)
        self._builder.is_size_locked |= None in np.ravel(output_size)
        if size == (1, 1):
            return self._builder.reduce_spatial("mean", input, range(2, input.rank), True)
        return self._builder.apply_layer(AdaptivePool(size), input)

    def _convert_adaptive_max_pool(
        self, input: TensorView, output_size: Any, return_indices: bool = False
    ) -> TensorView:
        require_default("return_indices", return_indices, False)
        size = resolve_output_size(input, output_size)
        self._builder.is_size_locked |= bool(np.any(np.ravel(output_size) != 1))
        if size == (1, 1):
            return self._builder.reduce_spatial("max", input, range(2, input.rank), True)
        kernel_size, remainder = np.divmod(to_pair(input.shape[2:]), size)
        if remainder.any():
            remedy = _("It must divide the input size {size}.").format(size=input.shape[2:])
            raise build_argument_error("output_size", output_size, remedy)
        return self._builder.apply_layer(MaxPool(to_pair(kernel_size.tolist())), input)

    def _convert_interpolate(
        self,
        input: TensorView,
        size: Any = None,
        scale_factor: Any = None,
        mode: str = "nearest",
        align_corners: bool | None = None,
        recompute_scale_factor: bool | None = None,
        antialias: bool = False,
    ) -> TensorView:
        require_rank(input, 3, 4)
        require_default("antialias", antialias, False)
        if mode not in _INTERPOLATION_MODES:
            remedy = _("Use one of: {modes}.").format(modes=", ".join(_INTERPOLATION_MODES))
            raise build_argument_error("mode", mode, remedy)
        input_size = to_pair(input.shape[2:])
        if size is None:
            factors: list[float] = np.broadcast_to(scale_factor, input.rank - 2).tolist()
            row_factor, column_factor = [1, *factors][-2:]
            factor = row_factor, column_factor
            output_size = int(input_size[0] * row_factor), int(input_size[1] * column_factor)
            uses_size = mode == "area" or (recompute_scale_factor and np.mod(factor, 1).any())
            self._builder.is_size_locked |= bool(mode == "area" or np.mod(factor, 1).any())
        else:
            self._builder.is_size_locked = True
            output_size = parse_pair(input, size)
            factor = output_size[0] / input_size[0], output_size[1] / input_size[1]
            uses_size = np.mod(factor, 1).any()
        if mode == "area":
            return self._builder.apply_layer(AdaptivePool(output_size), input)
        settings = _INTERPOLATION_MODES[mode], bool(align_corners)
        layer = Resize(output_size, *settings) if uses_size else Upsample(factor, *settings)
        return self._builder.apply_layer(layer, input)

    def _convert_pixel_shuffle(self, input: TensorView, upscale_factor: int) -> TensorView:
        require_rank(input, 4)
        return self._builder.apply_layer(PixelShuffle(upscale_factor), input)

    def _convert_pixel_unshuffle(self, input: TensorView, downscale_factor: int) -> TensorView:
        require_rank(input, 4)
        return self._builder.apply_layer(PixelUnshuffle(downscale_factor), input)

    def _convert_pad(
        self, input: TensorView, pad: Sequence[int], mode: str = "constant", value: Any = None
    ) -> TensorView:
        if not any(pad):
            return input
        widths = np.zeros((input.rank, 2), int)
        widths[::-1].flat[: len(pad)] = list(map(int, pad))  # `pad` starts with the last axis
        fill = "zeros" if mode == "constant" else mode
        return apply_padding(self._builder, input, widths, fill, parse_scalar("value", value or 0))

    # Merges

    def _convert_cat(self, tensors: Sequence[TensorView], dim: int = 0) -> TensorView:
        return self._builder.concat(tensors, dim)

    def _convert_stack(self, tensors: Sequence[Operand], dim: int = 0) -> TensorView:
        if not all(isinstance(tensor, TensorView) for tensor in tensors):
            raise build_argument_error("tensors", tensors, _("Compute each from the input."))
        unsqueeze = partial(np.expand_dims, axis=dim)
        views = [view.rearrange(unsqueeze) for view in tensors if isinstance(view, TensorView)]
        return self._builder.concat(views, dim)

    # Activations and dropout

    def _convert_activation(self, op_type: str, input: TensorView) -> TensorView:
        return self._builder.apply_elementwise(op_type, input)

    def _convert_softmax(
        self,
        layer: Layer,
        input: TensorView,
        dim: int | None = None,
        _stacklevel: int = 3,  # only locates PyTorch's warning about dim=None
    ) -> TensorView:
        implicit_axis = 0 if input.rank == 3 else 1
        axis = implicit_axis if dim is None else dim % input.rank
        self._builder.is_size_locked |= axis > 1 and 1 in input.shape[1:]
        if axis:
            with suppress(ConvscopeError):  # unless no layer's output has this axis as its channels
                return self._builder.apply_along_axis(layer, input, axis)
        raise build_argument_error("dim", dim, _("Use the channel axis."))

    def _convert_leaky_relu(self, input: TensorView, negative_slope: Any = 0.01) -> TensorView:
        layer = LeakyReLU(parse_scalar("negative_slope", negative_slope))
        return self._builder.apply_elementwise(layer, input)

    def _convert_gelu(self, input: TensorView, approximate: str = "none") -> TensorView:
        return self._builder.apply_elementwise(GELU(approximate), input)

    def _convert_hardtanh(
        self, input: TensorView, min_val: Any = -1, max_val: Any = 1
    ) -> TensorView:
        return self._convert_clamp(input, min_val, max_val)

    def _convert_clamp(self, input: TensorView, min: Any = None, max: Any = None) -> TensorView:
        low = None if min is None else parse_scalar("min", min)
        high = None if max is None else parse_scalar("max", max)
        return self._builder.clip(input, low, high)

    def _convert_clamp_max(self, input: TensorView, max: Any) -> TensorView:
        return self._convert_clamp(input, None, max)

    def _convert_dropout(
        self, input: TensorView, p: float = 0.5, training: bool = True
    ) -> TensorView:
        if not p:
            return input
        require_evaluation_mode(training)
        return self._builder.apply_elementwise(Dropout(p), input)

    def _convert_channel_dropout(
        self, input: TensorView, p: float = 0.5, training: bool = True
    ) -> TensorView:
        if not p:
            return input
        require_evaluation_mode(training)
        return self._builder.apply_layer(Dropout2d(p), input)
