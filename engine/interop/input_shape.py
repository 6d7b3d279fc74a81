"""Infer the input shape of a PyTorch module, by running it on zeros."""

import sys
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from functools import cache
from math import isqrt
from typing import Any, NamedTuple

from convscope.engine.core.arrays import ElementIndex, Pair, Shape, format_shape
from convscope.engine.core.cancellation import check_cancellation
from convscope.engine.core.i18n import _
from convscope.engine.interop import import_optional
from convscope.engine.interop.torch_functions import iter_tensors

_PROBE_SHAPE = (3, 32, 32)
_FALLBACK_SIZES = (32, 64, 224, 256)  # for a model that needs a minimum or a multiple of 2 ** n
_DEFAULT_SIGNAL_LENGTH = 1024
_IMAGENET_SIZE = (224, 224)
_IMAGENET_CLASS_COUNT = 1000
_MAX_NATIVE_SIZE = 256  # a larger input is a photo, which a classifier takes downscaled
_MAX_IMAGE_SIZE = 1024
_MAX_SIGNAL_LENGTH = 1 << 18


class InferredShape(NamedTuple):
    shape: ElementIndex  # (C, H, W). A signal is (C, 1, L), and a vector (N, 1, 1)
    note: str | None = None  # how it was chosen, unless the caller requested it


class ProbeResult(NamedTuple):
    error: Exception | None
    element_count: int  # of the first argument of the last call, which is the one that failed


class ShapeProbe:
    """Runs `module`, which is in evaluation mode, at trial input shapes."""

    def __init__(self, module: Any) -> None:
        self._torch = import_optional("torch")
        self._module = module
        nn = self._torch.nn
        layer_types = (nn.modules.conv._ConvNd, nn.Linear)
        self._layers = {
            name: child for name, child in module.named_modules() if isinstance(child, layer_types)
        }
        self._first_layer = self._find_first_layer()
        self._is_signal = len(getattr(self._first_layer, "kernel_size", ())) == 1
        self.run = cache(self._run)

    def _find_first_layer(self) -> Any:
        """Return the convolution or linear layer that runs first, or None if there is none."""
        called_layers = []

        def stop_forward(layer: Any, _args: Any) -> None:
            called_layers.append(layer)
            raise StopIteration

        with ExitStack() as stack, suppress(Exception):
            for layer in self._layers.values():
                stack.enter_context(layer.register_forward_pre_hook(stop_forward, prepend=True))
            self._module(self._torch.zeros(1, *_PROBE_SHAPE))
        return next(iter([*called_layers, *self._layers.values()]), None)

    def get_tensor_shape(self, shape: ElementIndex) -> Shape:
        """Return the shape, without the batch axis, in which the module takes (C, H, W)."""
        if self._is_signal and 1 in shape[:2]:
            return shape[0] * shape[1], shape[2]
        is_vector = hasattr(self._first_layer, "in_features") and sorted(shape)[:2] == [1, 1]
        return (max(shape),) if is_vector else shape

    def _run(self, shape: ElementIndex) -> ProbeResult:
        torch = self._torch
        element_count = 0

        def record_call(
            _mode: Any, function: Any, _types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            nonlocal element_count
            if args and torch.is_tensor(args[0]) and not torch.nn.parameter.is_lazy(args[0]):
                element_count = args[0].numel()
            return function(*args, **(kwargs or {}))

        check_cancellation(0)
        dtype = next((parameter.dtype for parameter in self._module.parameters()), None)
        methods = {"__torch_function__": record_call}
        try:
            batch = torch.zeros(1, *self.get_tensor_shape(shape), dtype=dtype)
            with (
                torch.no_grad(),
                type("ProbeMode", (torch.overrides.TorchFunctionMode,), methods)(),
            ):
                output = self._module(batch)
        except Exception as error:
            return ProbeResult(error, element_count)
        outputs = list(iter_tensors(output))
        if outputs and all(tensor.ndim == 2 and len(tensor) > 1 for tensor in outputs):
            # view(-1, n) moved the excess elements into the batch axis.
            return ProbeResult(ValueError(), sys.maxsize)
        return ProbeResult(None, element_count)

    def _get_linear_sizes(self) -> list[tuple[str, int]]:
        """Return each linear layer's name and `in_features`, the largest first."""
        layers = self._layers.items()
        sizes = [
            (name, layer.in_features) for name, layer in layers if hasattr(layer, "in_features")
        ]
        return sorted(sizes, key=lambda item: -item[1])

    def get_default_shape(self) -> ElementIndex:
        """Return the usual input shape for the first layer: MNIST's, CIFAR's or ImageNet's."""
        layer = self._first_layer
        if feature_count := getattr(layer, "in_features", 0):
            for channel_count in (1, 3):
                size = isqrt(feature_count // channel_count)
                shape = (channel_count, size, size)
                if channel_count * size**2 == feature_count and not self.run(shape).error:
                    return shape
            return feature_count, 1, 1
        channel_count = getattr(layer, "in_channels", 0) or 3  # a lazy layer has 0
        if self._is_signal:
            return channel_count, 1, _DEFAULT_SIGNAL_LENGTH
        is_strided = max(getattr(layer, "stride", (1,))) > 1
        output_counts = [getattr(other, "out_features", 0) for other in self._layers.values()]
        if channel_count == 3 and (is_strided or output_counts[-1:] == [_IMAGENET_CLASS_COUNT]):
            return 3, *_IMAGENET_SIZE
        return (1, 28, 28) if channel_count == 1 else (channel_count, 32, 32)

    def infer_shape(self, preferred_size: Pair | None) -> InferredShape:
        """Return a shape that the module accepts: `preferred_size`, if possible.

        If it accepts none, return the preferred or the default shape, at which tracing fails.
        """
        default_shape = self.get_default_shape()
        if preferred_size and min(preferred_size) > _MAX_NATIVE_SIZE and self._get_linear_sizes():
            if not self.run(photo_shape := (default_shape[0], *_IMAGENET_SIZE)).error:
                return build_assumed_shape(photo_shape)
            preferred_size = None
        preferred_shape = (default_shape[0], *(preferred_size or default_shape[1:]))
        if preferred_size and not self.run(preferred_shape).error:
            return InferredShape(preferred_shape)
        if not self.run(default_shape).error:
            return build_assumed_shape(default_shape)
        for name, feature_count in self._get_linear_sizes()[:3]:
            for shape in self._iter_shapes_with_features(default_shape[0], feature_count):
                if not self.run(shape).error:
                    message = _(
                        "Assumed: an input of {shape}, which fits {layer}.in_features={count}. "
                        "--shape changes it."
                    )
                    note = message.format(
                        shape=format_shape(shape), layer=name, count=feature_count
                    )
                    return InferredShape(shape, note)
        for size in _FALLBACK_SIZES:
            if not self.run(shape := self._make_shape(default_shape[0], size)).error:
                return build_assumed_shape(shape)
        return build_assumed_shape(preferred_shape)

    def _make_shape(self, channel_count: int, size: int) -> ElementIndex:
        return channel_count, 1 if self._is_signal else size, size

    def _iter_shapes_with_features(
        self, channel_count: int, feature_count: int
    ) -> Iterator[ElementIndex]:
        """Yield the square shapes that may give `feature_count` features, the roundest first."""

        def is_large_enough(size: int) -> bool:
            result = self.run(self._make_shape(channel_count, size))
            return not result.error or result.element_count >= feature_count

        max_size = _MAX_SIGNAL_LENGTH if self._is_signal else _MAX_IMAGE_SIZE
        upper_size = 32
        while not is_large_enough(upper_size):
            upper_size *= 2
            if upper_size > max_size:
                return
        lower_size = 1 if upper_size == 32 else upper_size // 2
        min_size = bisect_left(range(upper_size), True, lower_size, key=is_large_enough)
        for multiple in (32, 16, 8, 4, 2, 1):  # pooling rounds down, so several sizes may fit
            yield self._make_shape(channel_count, min_size + -min_size % multiple)


def build_assumed_shape(shape: ElementIndex) -> InferredShape:
    message = _("Assumed: an input of {shape}. --shape changes it.")
    return InferredShape(shape, message.format(shape=format_shape(shape)))
