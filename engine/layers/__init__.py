"""The layer types. Read `activations.py` and `dense.py` first, then `convolution.py`."""

from collections.abc import Iterable

from convscope.engine.layers.activations import (
    ELU,
    GELU,
    Clip,
    LogSoftmax,
    Mish,
    ReLU,
    Sigmoid,
    Softmax,
    Softplus,
    Tanh,
)
from convscope.engine.layers.base import LAYER_TYPES, Layer, LayerCategory
from convscope.engine.layers.channel_pooling import ChannelMax, ChannelMean
from convscope.engine.layers.convolution import Conv
from convscope.engine.layers.dense import Dense
from convscope.engine.layers.detach import Detach
from convscope.engine.layers.dropout import Dropout, Dropout2d
from convscope.engine.layers.functions import ElementwiseFunction, Pow
from convscope.engine.layers.locally_connected import Local
from convscope.engine.layers.merges import Add, Concat, Merge, Mul
from convscope.engine.layers.normalization import BatchNorm, ChannelScale, Normalization
from convscope.engine.layers.pixel_shuffle import PixelShuffle, PixelUnshuffle
from convscope.engine.layers.pooling import AvgPool, GeoPool, GlobalAvgPool, GlobalMaxPool, MaxPool
from convscope.engine.layers.prelu import PReLU
from convscope.engine.layers.resampling import AdaptivePool, Crop, Pad, Resize, Upsample
from convscope.engine.layers.reshaping import Flatten, Reshape
from convscope.engine.layers.sample_normalization import (
    GroupNorm,
    InstanceNorm,
    LayerNorm,
    SampleNorm,
)
from convscope.engine.layers.selection import Select
from convscope.engine.layers.transposed import ConvTranspose
from convscope.engine.layers.weighted import WeightedLayer

__all__ = [
    "ELU",
    "GELU",
    "LAYER_TYPES",
    "AdaptivePool",
    "Add",
    "AvgPool",
    "BatchNorm",
    "ChannelMax",
    "ChannelMean",
    "ChannelScale",
    "Clip",
    "Concat",
    "Conv",
    "ConvTranspose",
    "Crop",
    "Dense",
    "Detach",
    "Dropout",
    "Dropout2d",
    "Flatten",
    "GeoPool",
    "GlobalAvgPool",
    "GlobalMaxPool",
    "GroupNorm",
    "InstanceNorm",
    "Layer",
    "LayerCategory",
    "LayerNorm",
    "Local",
    "LogSoftmax",
    "MaxPool",
    "Merge",
    "Mish",
    "Mul",
    "Normalization",
    "PReLU",
    "Pad",
    "PixelShuffle",
    "PixelUnshuffle",
    "Pow",
    "ReLU",
    "Reshape",
    "Resize",
    "SampleNorm",
    "Select",
    "Sigmoid",
    "Softmax",
    "Tanh",
    "Upsample",
    "WeightedLayer",
    "requires_format_3",
]

_FORMAT_3_TYPES = (
    *(Clip, ELU, ElementwiseFunction, Mish, PReLU, Softplus),
    *(ChannelMax, ChannelMean, GlobalMaxPool, SampleNorm),
    *(Crop, Detach, Dropout2d, PixelShuffle, PixelUnshuffle, Resize, Select),
)


def requires_format_3(layers: Iterable[Layer]) -> bool:
    """Return whether any layer has a type or a setting that scene format 2 lacks."""
    return any(
        isinstance(layer, _FORMAT_3_TYPES)
        or (isinstance(layer, GELU) and layer.approximate != "none")
        or (isinstance(layer, Upsample) and layer.mode not in ("nearest", "bilinear"))
        or (isinstance(layer, Upsample) and any(factor % 1 for factor in layer.factor))
        or bool(layer.tied_arrays)
        or (isinstance(layer, BatchNorm) and layer.momentum is None)
        or (isinstance(layer, ChannelScale) and layer.train != "all")
        for layer in layers
    )
