"""The base class of layers whose outputs are weighted sums plus a bias."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from math import prod
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from convscope.engine.core.arrays import Array, ElementIndex, IndexBlock, Pair, Params, Shape
from convscope.engine.core.i18n import N_, _
from convscope.engine.layers.base import Layer, LayerCategory
from convscope.engine.layers.settings import Tie
from convscope.engine.layers.terms import Terms, build_weighted_sum_terms
from convscope.engine.ops.buffers import Buffers


def reshape_for_broadcast(bias: Array) -> Array:
    """Append axes of length 1 to `bias`, so that it broadcasts over a (C, H, W, N) batch."""
    return bias.reshape(bias.shape + (1,) * (4 - bias.ndim))


def compute_bias_gradient(grad: Array, bias_ndim: int) -> Array:
    """Return dL/dbias: `grad` summed over all but its first `bias_ndim` axes."""
    # Equal to `.sum(axis=-1)`, but several times faster.
    sums: Array = np.einsum("...n->...", grad.reshape(*grad.shape[:bias_ndim], -1))
    return sums


@dataclass(frozen=True)
class WeightedLayer(Layer):
    """y = apply_weight(x, weight) + bias. Subclasses implement the first term and its gradients."""

    category = LayerCategory.WEIGHTS
    is_summation = True
    can_change_scale = True
    title = N_("Feature map")
    kernel_title: ClassVar[str] = N_("Filter")
    bias_ndim: ClassVar[int] = 1  # 1: one bias per channel; 3: one per output element

    tie: tuple[Tie, ...] = field(default=(), kw_only=True, repr=False)  # see `graph/ties.py`

    if TYPE_CHECKING:

        @property
        def bias(self) -> bool: ...

    @abstractmethod
    def get_weight_shape(self, shape: Shape) -> Shape: ...

    def get_bias_shape(self, shape: Shape) -> Shape:
        return self.get_output_shape(shape)[: self.bias_ndim]

    @property
    def array_names(self) -> tuple[str, ...]:
        return ("weight", "bias") if self.bias else ("weight",)

    @property
    def parameter_names(self) -> tuple[str, ...]:
        return self.array_names

    @property
    def tied_arrays(self) -> dict[str, str]:
        return {
            array_name: tie.layer_name
            for tie in self.tie
            for array_name in ([tie.array_name] if tie.array_name else self.array_names)
        }

    def get_all_array_shapes(self, shape: Shape) -> dict[str, Shape]:
        shapes = {"weight": self.get_weight_shape(shape)}
        return shapes | {"bias": self.get_bias_shape(shape)} if self.bias else shapes

    def get_array_shapes(self, shape: Shape) -> dict[str, Shape]:
        tied_arrays = self.tied_arrays
        shapes = self.get_all_array_shapes(shape)
        return {
            name: array_shape for name, array_shape in shapes.items() if name not in tied_arrays
        }

    def get_parameter_shapes(self, shape: Shape) -> dict[str, Shape]:
        shapes = self.get_array_shapes(shape)
        return {
            name: array_shape
            for name, array_shape in shapes.items()
            if name in self.parameter_names
        }

    @abstractmethod
    def apply_weight(self, x: Array, weight: Array, buffers: Buffers) -> Array:
        """Return the (C_out, H_out, W_out, N) output for `x`, (C, H, W, N), without the bias."""

    @abstractmethod
    def compute_weight_gradient(self, grad: Array, x: Array, buffers: Buffers) -> Array:
        """Return dL/dweight, with the weight's shape, summed over the batch.

        `grad` is dL/dy, (C_out, H_out, W_out, N), and `x` is the input, (C, H, W, N).
        """

    def forward(self, inputs: Sequence[Array], params: Params, buffers: Buffers) -> Array:
        (x,) = inputs
        y = self.apply_weight(x, params["weight"], buffers)
        if self.bias:
            y += reshape_for_broadcast(params["bias"])
        return y

    def compute_parameter_gradients(
        self, grad: Array, x: Array, params: Params, buffers: Buffers
    ) -> Params:
        gradients = {"weight": self.compute_weight_gradient(grad, x, buffers)}
        if self.bias:
            gradients["bias"] = compute_bias_gradient(grad, self.bias_ndim)
        return gradients

    def get_initial_value(self, name: str) -> float | None:
        """Return the constant that initializes array `name`, or None for random initialization."""
        return None if name == "weight" else 0

    def get_input_channels(self, channel: int, shape: Shape) -> range:
        """Return the input channels that output channel `channel` reads."""
        return range(shape[0])

    def get_kernel(self, weight: Array, index: ElementIndex, shape: Shape) -> Array:
        """Return a (channels, kH, kW) view of the weights that produce the output at `index`."""
        return np.asarray(weight[index[0]])

    def get_kernel_shape(self, shape: Shape) -> Shape:
        return (len(self.get_input_channels(0, shape)), *self.get_weight_shape(shape)[-2:])

    def get_bias_index(self, index: ElementIndex) -> tuple[int, ...]:
        return index[: self.bias_ndim]

    def get_operands(
        self, index: ElementIndex, x: Array
    ) -> tuple[IndexBlock, Array, tuple[Array, Array]]:
        """Return the coordinates, values and kernel offsets of the inputs of output `index`."""
        block, values = self.extract_window(index, x, self.get_input_channels(index[0], x.shape))
        return block, values, (np.arange(values.shape[1]), np.arange(values.shape[2]))

    def compute_terms(
        self, index: ElementIndex, inputs: Sequence[Array], result: float, params: Params
    ) -> Terms:
        (x,) = inputs
        block, values, (rows, columns) = self.get_operands(index, x)
        weights = self.get_kernel(params["weight"], index, x.shape)[:, rows[:, None], columns]
        weights = weights.astype(float, copy=False)
        bias = float(params["bias"][self.get_bias_index(index)]) if self.bias else None
        return build_weighted_sum_terms(block, values, weights, (rows, columns), bias, result)

    @abstractmethod
    def get_weight_input_coordinates(
        self, kernel_offset: Pair, index: ElementIndex, shape: Shape
    ) -> tuple[Array, Array]:
        """Return all input rows and columns multiplied by one weight of output `index`'s kernel."""

    def get_fan_in(self, shape: Shape) -> int:
        """Return the number of weights per filter, which scales the random initialization."""
        return prod(self.get_weight_shape(shape)[1:])

    def count_macs(self, shape: Shape) -> int:
        return prod(self.get_output_shape(shape)) * self.get_fan_in(shape)

    def format_parameter_formula(self, shape: Shape) -> str:
        terms = []
        for name, sizes in self.get_parameter_shapes(shape).items():
            if name == "weight":  # kernel first and filters last: 3*3*1*2
                sizes = (*sizes[-2:], *reversed(sizes[:-2])) if len(sizes) > 2 else sizes[::-1]
            terms.append("*".join(map(str, sizes)))
        formula = f"{' + '.join(terms)} = {self.count_parameters(shape):,}" if terms else "0"
        if self.tie:
            owner_names = ", ".join(dict.fromkeys(self.tied_arrays.values()))
            formula += " " + _("(tied weights count in {layers})").format(layers=owner_names)
        return formula

    def format_mac_formula(self, shape: Shape) -> str:
        mac_count = self.count_macs(shape)
        macs_per_output = self.get_fan_in(shape)
        return f"{mac_count // macs_per_output:,} * {macs_per_output:,} = {mac_count:,}"
