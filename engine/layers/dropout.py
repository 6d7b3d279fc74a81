"""Dropout: a regularizer that zeroes random elements in train mode."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from convscope.engine.core.arrays import Array, ElementIndex, Floats, IndexBlock, Params
from convscope.engine.core.i18n import N_, _
from convscope.engine.core.number_format import format_equals, format_number
from convscope.engine.layers.base import BatchShard, Layer, LayerCategory
from convscope.engine.layers.terms import Terms
from convscope.engine.ops.buffers import Buffers


@dataclass(frozen=True)
class Dropout(Layer):
    """`nn.Dropout` in eval mode: y = x. `chance` is PyTorch's `p`, the drop probability."""

    keyword = "dropout"
    description = N_("In training, sets random elements to zero. Otherwise does nothing.")
    title = N_("Dropout")
    category = LayerCategory.SHAPE
    can_mix_elements = False
    has_train_mode = True

    chance: float

    def to_train_mode(self, shard: BatchShard) -> Layer:
        return TrainModeDropout(self.chance, shard.seed)

    def forward(self, inputs: Sequence[Array], params: Params, buffers: Buffers) -> Array:
        (x,) = inputs
        return x

    def backward(
        self, grad: Array, inputs: Sequence[Array], y: Array, params: Params, buffers: Buffers
    ) -> list[Array]:
        return [grad]

    def compute_terms(
        self, index: ElementIndex, inputs: Sequence[Array], result: float, params: Params
    ) -> Terms:
        equation = _("only training drops elements, each with probability {p}; value {result}")
        equation = equation.format(p=format_number(self.chance), result=format_equals(result))
        return Terms(IndexBlock.from_index(index), np.full((1, 1, 1), result), result, equation)


class Dropout2d(Dropout):
    """`nn.Dropout2d`: drops whole channels, with one random draw per channel and sample."""

    keyword = "dropout2d"
    description = N_("In training, sets whole channels to zero at random. Otherwise does nothing.")
    title = N_("Channel dropout")

    def to_train_mode(self, shard: BatchShard) -> Layer:
        return TrainModeDropout(self.chance, shard.seed, per_channel=True)

    def compute_terms(
        self, index: ElementIndex, inputs: Sequence[Array], result: float, params: Params
    ) -> Terms:
        equation = _("only training drops channels, each with probability {p}; value {result}")
        equation = equation.format(p=format_number(self.chance), result=format_equals(result))
        return Terms(IndexBlock.from_index(index), np.full((1, 1, 1), result), result, equation)


@dataclass(frozen=True)
class TrainModeDropout(Dropout):
    """Dropout in train mode: y = 0 with probability p = `chance`, otherwise x / (1 - p).

    The scaling makes the expected value of y equal to x.
    """

    seed: tuple[int, ...]
    per_channel: bool = False

    def forward(self, inputs: Sequence[Array], params: Params, buffers: Buffers) -> Array:
        (x,) = inputs
        mask_shape = (len(x), 1, 1, x.shape[3]) if self.per_channel else x.shape
        is_kept = np.random.default_rng(self.seed).random(mask_shape, np.float32) >= self.chance
        scaled_mask = buffers.get_array("scaled_mask", x.shape, x.dtype)
        scaled_mask[...] = is_kept  # 1 or 0
        if self.chance < 1:
            scaled_mask /= 1 - self.chance
        y: Floats = x * scaled_mask
        return y

    def backward(
        self, grad: Array, inputs: Sequence[Array], y: Array, params: Params, buffers: Buffers
    ) -> list[Array]:
        (x,) = inputs
        dx: Floats = grad * buffers.get_array("scaled_mask", x.shape, x.dtype)
        return [dx]
