"""Batch normalization, and the per-channel affine transform that it extends."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from math import prod
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from convscope.engine.core.arrays import (
    Array,
    ElementIndex,
    Floats,
    IndexBlock,
    Pair,
    Params,
    Shape,
    as_3d,
    as_chw,
)
from convscope.engine.core.i18n import N_
from convscope.engine.core.number_format import format_number
from convscope.engine.layers.base import BatchShard
from convscope.engine.layers.terms import Terms, format_sum_result
from convscope.engine.layers.weighted import (
    WeightedLayer,
    compute_bias_gradient,
    reshape_for_broadcast,
)
from convscope.engine.ops.buffers import Buffers


def _sum_per_channel(a: Array) -> Floats:
    return compute_bias_gradient(a, 1)  # the same reduction, over H, W and N


def _dot_per_channel(a: Array, b: Array) -> Floats:
    """Return sum(a * b) over H, W and N, with shape (C,)."""
    sums: Floats = np.vecdot(a.reshape(len(a), -1), b.reshape(len(b), -1))
    return sums


@dataclass(frozen=True)
class ChannelScale(WeightedLayer):
    """A per-channel affine transform: y[c] = x[c] * weight[c] + bias[c].

    `weight` and `bias` are (C,). `train` selects which are trainable; the rest are constants.
    """

    keyword = "scale"
    description = N_("Affine transform: multiplies each channel by its weight and adds its bias.")
    title = N_("Scaled")
    kernel_title = N_("Scale")
    can_mix_elements = False

    train: str = field(default="all", kw_only=True, repr=False)

    @property
    def bias(self) -> bool:
        return True

    @property
    def parameter_names(self) -> tuple[str, ...]:
        return tuple(name for name in self.array_names[:2] if self.train in ("all", name))

    def get_weight_shape(self, shape: Shape) -> Shape:
        return shape[:1]

    def get_initial_value(self, name: str) -> float:
        return 1 if name in ("weight", "var") else 0

    def apply_weight(self, x: Floats, weight: Array, buffers: Buffers) -> Array:
        y: Floats = x * reshape_for_broadcast(weight)
        return y

    def backward(
        self, grad: Array, inputs: Sequence[Array], y: Array, params: Params, buffers: Buffers
    ) -> list[Array]:
        return [self.apply_weight(grad, self.compute_gain(params), buffers)]

    def compute_gain(self, params: Params) -> Array:
        """Return dy/dx for each channel, with shape (C,)."""
        return params["weight"]

    def compute_weight_gradient(self, grad: Array, x: Array, buffers: Buffers) -> Array:
        return _dot_per_channel(grad, x)

    def compute_weight_operand(self, x: Floats, params: Params) -> Array:
        """Return dy/dweight: what the weight multiplies. It is (C, H, W, N), like `x`."""
        return x

    def compute_parameter_gradients(
        self, grad: Array, x: Array, params: Params, buffers: Buffers
    ) -> Params:
        operand = self.compute_weight_operand(x, params)
        return super().compute_parameter_gradients(grad, operand, params, buffers)

    def get_weight_index(self, channel: int) -> int:
        """Return the index of the weight that `channel` uses."""
        return channel

    def get_input_channels(self, channel: int, shape: Shape) -> range:
        return range(channel, channel + 1)

    def get_kernel(self, weight: Array, index: ElementIndex, shape: Shape) -> Array:
        return weight[self.get_weight_index(index[0]), None, None, None]

    def get_kernel_shape(self, shape: Shape) -> Shape:
        return 1, 1, 1

    def get_operands(
        self, index: ElementIndex, x: Array
    ) -> tuple[IndexBlock, Array, tuple[Array, Array]]:
        offsets = np.array([0])
        return (
            IndexBlock.from_index(index),
            np.full((1, 1, 1), as_chw(x)[index]),
            (offsets, offsets),
        )

    def get_weight_input_coordinates(
        self, kernel_offset: Pair, index: ElementIndex, shape: Shape
    ) -> tuple[Array, Array]:
        return np.arange(as_3d(shape)[1]), np.arange(as_3d(shape)[2])

    def format_parameter_formula(self, shape: Shape) -> str:
        if self.tie:
            return super().format_parameter_formula(shape)
        if len(self.parameter_names) < 2:
            return f"{self.count_parameters(shape):,}"
        return f"2*{shape[0]} = {self.count_parameters(shape):,}"

    def count_macs(self, shape: Shape) -> int:
        """Return 0, as published counts do: the layer can be fused into the previous one."""
        return 0

    def format_mac_formula(self, shape: Shape) -> str:
        return "0"


class Normalization(ChannelScale):
    """Normalizes to mean 0 and variance 1, then applies gamma (`weight`) and beta (`bias`)."""

    formula: ClassVar[str] = "(x - mean) / sqrt(var + eps) * gamma + beta"

    if TYPE_CHECKING:

        @property
        def eps(self) -> float: ...

    def format_equation(
        self, x: float, mean: float, var: float, params: Params, channel: int, result: float
    ) -> str:
        """Return `formula` with the numbers for the element `x` of `channel`, and `result`."""
        weight = float(params["weight"][channel])
        bias = float(params["bias"][channel])
        normalized = (x - mean) / (var + self.eps) ** 0.5
        centered = f"({format_number(x)} - {format_number(mean)})"
        std = f"sqrt({format_number(var)} + {format_number(self.eps)})"
        affine = f"* {format_number(weight)} + {format_number(bias)}"
        equation = f"{centered} / {std} {affine} = {format_number(normalized)} {affine}"
        result_text = format_sum_result(result, np.array([normalized * weight, bias]))
        return f"{equation.replace('- -', '+ ').replace('+ -', '- ')} {result_text}"


@dataclass(frozen=True)
class BatchNorm(Normalization):
    """`nn.BatchNorm2d` in eval mode.

        y[c] = (x[c] - mean[c]) / sqrt(var[c] + eps) * weight[c] + bias[c]

    All four arrays are (C,). `weight` and `bias` are gamma and beta. `mean` and `var` are PyTorch's
    `running_mean` and `running_var`: they have no gradient, and train mode updates them. With
    `momentum=None` they are cumulative averages over `num_batches_tracked` batches.
    """

    keyword = "batchnorm"
    description = N_(
        "Normalizes each channel to mean 0 and variance 1, then applies gamma and beta."
    )
    title = N_("Batch norm")
    has_train_mode = True

    eps: float = 1e-5
    momentum: float | None = 0.1

    @property
    def array_names(self) -> tuple[str, ...]:
        names = ("weight", "bias", "mean", "var")
        return (*names, "num_batches_tracked") if self.momentum is None else names

    def get_all_array_shapes(self, shape: Shape) -> dict[str, Shape]:
        return {
            name: (1,) if name == "num_batches_tracked" else shape[:1] for name in self.array_names
        }

    def to_train_mode(self, shard: BatchShard) -> BatchNorm:
        return TrainModeBatchNorm(self.eps, self.momentum, shard)

    def compute_gain(self, params: Params) -> Array:
        gain: Floats = params["weight"] / np.sqrt(params["var"] + self.eps)
        return gain

    def forward(self, inputs: Sequence[Array], params: Params, buffers: Buffers) -> Array:
        (x,) = inputs
        y: Floats = x - reshape_for_broadcast(params["mean"])
        y *= reshape_for_broadcast(self.compute_gain(params))
        y += reshape_for_broadcast(params["bias"])
        return y

    def compute_weight_operand(self, x: Floats, params: Params) -> Array:
        centered: Floats = x - reshape_for_broadcast(params["mean"])
        return centered / reshape_for_broadcast(np.sqrt(params["var"] + self.eps))

    def compute_terms(
        self, index: ElementIndex, inputs: Sequence[Array], result: float, params: Params
    ) -> Terms:
        (x,) = inputs
        block, values, _offsets = self.get_operands(index, x)
        mean, var, bias = (float(params[name][index[0]]) for name in ("mean", "var", "bias"))
        equation = self.format_equation(values.item(), mean, var, params, index[0], result)
        return Terms(block, values, result, equation, bias=bias, formula=self.formula)


@dataclass(frozen=True)
class TrainModeBatchNorm(BatchNorm):
    """`nn.BatchNorm2d` in train mode: normalizes with the current batch's mean and variance.

    Each sample's output and gradient therefore depend on the other samples. `forward` also updates
    the running statistics in place: running += momentum * (batch statistic - running).
    """

    shard: BatchShard = field(default=BatchShard((), 1))
    saved_arrays: dict[str, Array] = field(default_factory=dict)  # saved by forward for backward

    def _count_channel_elements(self, x: Array) -> int:
        """Return H * W * batch_size: the elements per channel, over all shards."""
        return prod(x.shape[1:3]) * self.shard.batch_size

    def forward(self, inputs: Sequence[Array], params: Params, buffers: Buffers) -> Array:
        (x,) = inputs
        count = self._count_channel_elements(x)
        mean = self.shard.all_reduce(_sum_per_channel(x)) / count
        centered = np.subtract(
            x, reshape_for_broadcast(mean), out=buffers.get_array("centered", x.shape, x.dtype)
        )
        var = self.shard.all_reduce(_dot_per_channel(centered, centered)) / count
        std = np.sqrt(var + self.eps)
        self.saved_arrays.update(centered=centered, std=std)
        if self.shard.is_first and count > 1:
            momentum = self.momentum
            if momentum is None:
                params["num_batches_tracked"][...] += 1
                momentum = 1 / params["num_batches_tracked"].item()
            # The running variance is the unbiased estimate, hence count - 1.
            for name, batch_statistic in (("mean", mean), ("var", var * (count / (count - 1)))):
                params[name][...] += momentum * (batch_statistic - params[name])
        y: Floats = centered * reshape_for_broadcast(params["weight"] / std)
        y += reshape_for_broadcast(params["bias"])
        return y

    def compute_parameter_gradients(
        self, grad: Array, x: Array, params: Params, buffers: Buffers
    ) -> Params:
        if "weight" not in self.saved_arrays:
            self.saved_arrays["weight"] = (
                _dot_per_channel(grad, self.saved_arrays["centered"]) / self.saved_arrays["std"]
            )
            self.saved_arrays["bias"] = _sum_per_channel(grad)
        return {name: self.saved_arrays[name] for name in ("weight", "bias")}

    def backward(
        self, grad: Array, inputs: Sequence[Array], y: Array, params: Params, buffers: Buffers
    ) -> list[Array]:
        (x,) = inputs
        # With z = (x - mean) / std: dx = (dy - mean(dy) - z * mean(dy * z)) * weight / std.
        # Shifting or scaling a whole channel of x leaves y unchanged, so those two components are
        # subtracted from dy.
        std = self.saved_arrays["std"]
        # dL/dweight is sum(dy * z) and dL/dbias is sum(dy), over this shard.
        shard_sums = self.compute_parameter_gradients(grad, x, params, buffers)
        batch_sums = self.shard.all_reduce(np.array([shard_sums["weight"], shard_sums["bias"]]))
        mean_dy_z, mean_dy = batch_sums / self._count_channel_elements(x)
        dx: Floats = self.saved_arrays["centered"] * reshape_for_broadcast(-mean_dy_z / std)
        dx += grad
        dx -= reshape_for_broadcast(mean_dy)
        dx *= reshape_for_broadcast(params["weight"] / std)
        return [dx]
