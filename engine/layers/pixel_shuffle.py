"""Pixel shuffle and its inverse, which trade channels for resolution and compute nothing."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import partial

import numpy as np

from convscope.engine.core.arrays import Array, ElementIndex, Params, Shape, as_3d, format_shape
from convscope.engine.core.errors import ConvscopeError
from convscope.engine.core.i18n import N_, _
from convscope.engine.core.number_format import format_equals
from convscope.engine.layers.base import Layer, LayerCategory
from convscope.engine.layers.terms import Terms
from convscope.engine.ops.buffers import Buffers
from convscope.engine.ops.connectivity import ChannelGroups, PermutationConnectivity


def shuffle_pixels(x: Array, factor: int) -> Array:
    """Rearrange (C * r * r, H, W, ...) to (C, H * r, W * r, ...), where r is `factor`."""
    _channels, height, width, *batch = x.shape
    blocks = x.reshape(-1, factor, factor, height, width, *batch)
    return np.moveaxis(blocks, (1, 2), (2, 4)).reshape(-1, height * factor, width * factor, *batch)


def unshuffle_pixels(x: Array, factor: int) -> Array:
    """Rearrange (C, H * r, W * r, ...) to (C * r * r, H, W, ...), where r is `factor`."""
    channels, height, width, *batch = x.shape
    height //= factor
    width //= factor
    blocks = x.reshape(channels, height, factor, width, factor, *batch)
    return np.moveaxis(blocks, (2, 4), (1, 2)).reshape(-1, height, width, *batch)


class PixelPermutation(Layer):
    """Each output is a copy of one input, so the backward pass is the inverse permutation."""

    category = LayerCategory.SHAPE
    can_mix_elements = False

    @abstractmethod
    def get_connectivity(self, shape: Shape) -> PermutationConnectivity: ...

    def treats_vector_as_map(self, shape: Shape) -> bool:
        return len(shape) == 1

    def get_channel_connectivity(self, shape: Shape) -> ChannelGroups:
        out_channels = self.get_output_shape(shape)[0]
        return ChannelGroups(out_channels, shape[0], min(out_channels, shape[0]))

    def forward(self, inputs: Sequence[Array], params: Params, buffers: Buffers) -> Array:
        (x,) = inputs
        return self.get_connectivity(x.shape[:3]).forward(x)

    def backward(
        self, grad: Array, inputs: Sequence[Array], y: Array, params: Params, buffers: Buffers
    ) -> list[Array]:
        (x,) = inputs
        return [self.get_connectivity(x.shape[:3]).backward(grad)]

    def compute_terms(
        self, index: ElementIndex, inputs: Sequence[Array], result: float, params: Params
    ) -> Terms:
        (x,) = inputs
        block = self.get_connectivity(x.shape).get_connected_inputs(index)
        ((channel, row, column),) = block.list_indices()
        equation = _("input channel {channel}, row {row}, column {column}; value {result}").format(
            channel=channel, row=row, column=column, result=format_equals(result)
        )
        return Terms(block, np.full((1, 1, 1), result), result, equation)


@dataclass(frozen=True)
class PixelShuffle(PixelPermutation):
    """`nn.PixelShuffle`: y[c, i * r + u, j * r + v] = x[(c * r + u) * r + v, i, j]."""

    keyword = "pixelshuffle"
    description = N_("Upsamples by spreading each r*r channels over blocks of r by r elements.")
    title = N_("Pixel shuffle")

    upscale_factor: int  # r

    def get_output_shape(self, shape: Shape) -> Shape:
        channels, height, width = as_3d(shape)
        factor = self.upscale_factor
        if channels % factor**2:
            message = _(
                "upscale_factor={factor} needs a multiple of {count} channels, but its input is "
                "{shape}."
            )
            raise ConvscopeError(
                message.format(factor=factor, count=factor**2, shape=format_shape(shape))
            )
        return channels // factor**2, height * factor, width * factor

    def get_connectivity(self, shape: Shape) -> PermutationConnectivity:
        return PermutationConnectivity(
            as_3d(shape),
            as_3d(self.get_output_shape(shape)),
            partial(shuffle_pixels, factor=self.upscale_factor),
            partial(unshuffle_pixels, factor=self.upscale_factor),
        )

    def get_spans_and_strides(self, shape: Shape) -> list[tuple[int, Fraction]]:
        return [(1, Fraction(1, self.upscale_factor))] * 2

    def get_input_coordinates(self, dimension: int, outputs: set[int], shape: Shape) -> set[int]:
        return {output_index // self.upscale_factor for output_index in outputs}


@dataclass(frozen=True)
class PixelUnshuffle(PixelPermutation):
    """`nn.PixelUnshuffle`: y[(c * r + u) * r + v, i, j] = x[c, i * r + u, j * r + v]."""

    keyword = "pixelunshuffle"
    description = N_("Downsamples by moving each block of r by r elements into r*r channels.")
    title = N_("Pixel unshuffle")

    downscale_factor: int  # r

    def get_output_shape(self, shape: Shape) -> Shape:
        channels, height, width = as_3d(shape)
        factor = self.downscale_factor
        if height % factor or width % factor:
            message = _("downscale_factor={factor} must divide the height and width of {shape}.")
            raise ConvscopeError(message.format(factor=factor, shape=format_shape(as_3d(shape))))
        return channels * factor**2, height // factor, width // factor

    def get_connectivity(self, shape: Shape) -> PermutationConnectivity:
        return PermutationConnectivity(
            as_3d(shape),
            as_3d(self.get_output_shape(shape)),
            partial(unshuffle_pixels, factor=self.downscale_factor),
            partial(shuffle_pixels, factor=self.downscale_factor),
        )

    def get_spans_and_strides(self, shape: Shape) -> list[tuple[int, Fraction]]:
        return [(self.downscale_factor, Fraction(self.downscale_factor))] * 2

    def get_input_coordinates(self, dimension: int, outputs: set[int], shape: Shape) -> set[int]:
        factor = self.downscale_factor
        return {index * factor + offset for index in outputs for offset in (0, factor - 1)}
