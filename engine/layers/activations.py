"""Activation functions. Without these nonlinearities, stacked linear layers are one linear map."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from convscope.engine.core.arrays import (
    Array,
    ElementIndex,
    Floats,
    IndexBlock,
    Params,
    Shape,
    as_chw,
)
from convscope.engine.core.i18n import N_
from convscope.engine.core.number_format import format_equals, format_number
from convscope.engine.layers.base import Layer, LayerCategory
from convscope.engine.layers.terms import Terms
from convscope.engine.ops.buffers import Buffers
from convscope.engine.ops.connectivity import ChannelGroups
from convscope.engine.ops.normal_cdf import compute_normal_cdf


class Activation(Layer):
    """An elementwise function. The output has the input's shape."""

    category = LayerCategory.ACTIVATION
    can_mix_elements = False
    formula: ClassVar[str]  # displayed with {x}, {minus_x} and any setting filled in
    is_common: ClassVar[bool] = True  # included when a key cycles through activations

    @abstractmethod
    def activate(self, x: Floats) -> Array:
        """Return the function's value for each element of `x`, which may have any shape."""

    @abstractmethod
    def compute_derivative(self, x: Floats, y: Floats) -> Array:
        """Return dy/dx for each element, where y = activate(x)."""

    def forward(self, inputs: Sequence[Array], params: Params, buffers: Buffers) -> Array:
        (x,) = inputs
        return self.activate(x)

    def backward(
        self, grad: Array, inputs: Sequence[Array], y: Array, params: Params, buffers: Buffers
    ) -> list[Array]:
        (x,) = inputs
        return [grad * self.compute_derivative(x, y)]  # the chain rule

    def get_formula(self) -> str:
        """Return `formula`, or the variant of it that the layer's settings select."""
        return self.formula

    def compute_terms(
        self, index: ElementIndex, inputs: Sequence[Array], result: float, params: Params
    ) -> Terms:
        (x,) = inputs
        value = float(as_chw(x)[index])
        numbers = {"x": value, "minus_x": -value} | self.settings
        equation = self.get_formula().format_map(
            {
                name: format_number(number)
                for name, number in numbers.items()
                if isinstance(number, int | float)
            }
        )
        values = np.full((1, 1, 1), value)
        return Terms(
            IndexBlock.from_index(index), values, result, f"{equation} {format_equals(result)}"
        )


class ReLU(Activation):
    """`nn.ReLU`: y = max(0, x)."""

    keyword = "relu"
    description = N_("Keeps positive values and sets the others to zero.")
    title = N_("ReLU")
    formula = "max(0, {x})"

    def activate(self, x: Floats) -> Array:
        return x.clip(0, np.inf)  # max(0, x); clip is faster than np.maximum

    def compute_derivative(self, x: Floats, y: Floats) -> Array:
        return x > 0  # 1 where x is positive, otherwise 0


class Sigmoid(Activation):
    """`nn.Sigmoid`: y = 1 / (1 + exp(-x))."""

    keyword = "sigmoid"
    description = N_("Maps each value into the range (0, 1).")
    title = N_("Sigmoid")
    is_bounded = True
    formula = "1 / (1 + exp({minus_x}))"

    def activate(self, x: Floats) -> Array:
        y: Floats = 1 / (1 + np.exp(-x))
        return y

    def compute_derivative(self, x: Floats, y: Floats) -> Array:
        return y * (1 - y)


class Tanh(Activation):
    """`nn.Tanh`: y = tanh(x)."""

    keyword = "tanh"
    description = N_("Maps each value into the range (-1, 1).")
    title = N_("Tanh")
    is_bounded = True
    formula = "tanh({x})"

    def activate(self, x: Floats) -> Array:
        return np.tanh(x)

    def compute_derivative(self, x: Floats, y: Floats) -> Array:
        return 1 - y * y


@dataclass(frozen=True)
class LeakyReLU(Activation):
    """`nn.LeakyReLU`: y = x if x > 0, else slope * x. `slope` is PyTorch's `negative_slope`."""

    keyword = "leakyrelu"
    description = N_("A ReLU with a small slope for negative values, so their gradient is not 0.")
    title = N_("Leaky ReLU")
    formula = "max(0, {x}) + {slope}*min(0, {x})"
    is_common = False
    can_change_scale = True

    slope: float

    def activate(self, x: Floats) -> Array:
        return np.where(x > 0, x, self.slope * x)

    def compute_derivative(self, x: Floats, y: Floats) -> Array:
        return np.where(x > 0, 1, self.slope).astype(x.dtype)


class ReLU6(Activation):
    """`nn.ReLU6`: y = min(max(0, x), 6)."""

    keyword = "relu6"
    description = N_("A ReLU whose output is clamped at 6.")
    title = N_("ReLU6")
    formula = "min(max(0, {x}), 6)"
    is_common = False

    def activate(self, x: Floats) -> Array:
        return x.clip(0, 6)

    def compute_derivative(self, x: Floats, y: Floats) -> Array:
        return (x > 0) & (x < 6)


@dataclass(frozen=True)
class Clip(Activation):
    """`torch.clamp`: y = min(max(x, min), max). A bound of None does not apply."""

    keyword = "clip"
    description = N_("Limits each value to the range from min to max. Either bound is optional.")
    title = N_("Clipped")
    is_common = False
    can_change_scale = True

    min: float | None = None
    max: float | None = None

    @classmethod
    def create_example(cls, shape: Shape) -> Self:
        return cls(-1.0, 1.0)

    @property
    def bounds(self) -> tuple[float, float]:
        """The lower and the upper bound, with an infinity for None."""
        lower = -math.inf if self.min is None else self.min
        upper = math.inf if self.max is None else self.max
        return lower, upper

    def activate(self, x: Floats) -> Array:
        return x.clip(*self.bounds)

    def compute_derivative(self, x: Floats, y: Floats) -> Array:
        lower, upper = self.bounds
        return (x > lower) & (x < upper)  # as in PyTorch, it is 0 at a bound

    def get_formula(self) -> str:
        formula = "{x}" if self.min is None else "max({min}, {x})"
        return formula if self.max is None else f"min({formula}, {{max}})"


class SiLU(Activation):
    """`nn.SiLU`: y = x * sigmoid(x)."""

    keyword = "silu"
    description = N_("A smooth ReLU: each value times its own sigmoid.")
    title = N_("SiLU")
    formula = "{x} / (1 + exp({minus_x}))"
    is_common = False

    def activate(self, x: Floats) -> Array:
        y: Floats = x / (1 + np.exp(-x))
        return y

    def compute_derivative(self, x: Floats, y: Floats) -> Array:
        sigmoid: Floats = 1 / (1 + np.exp(-x))
        return sigmoid + y * (1 - sigmoid)


@dataclass(frozen=True)
class GELU(Activation):
    """`nn.GELU`: y = x * Phi(x), where Phi is the standard normal CDF.

    With `approximate="tanh"`, Phi(x) is (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x^3))) / 2.
    """

    keyword = "gelu"
    description = N_("A smooth ReLU: each value times the standard normal CDF of that value.")
    title = N_("GELU")
    formula = "{x} * (1 + erf({x} / sqrt(2))) / 2"
    is_common = False

    approximate: str = "none"

    def get_formula(self) -> str:
        if self.approximate == "tanh":
            return "{x} * (1 + tanh(sqrt(2/pi) * ({x} + 0.044715*pow({x}, 3)))) / 2"
        return self.formula

    def _compute_cdf(self, x: Floats) -> Floats:
        if self.approximate == "tanh":
            cdf: Floats = (1 + np.tanh(math.sqrt(2 / math.pi) * x * (1 + 0.044715 * x * x))) / 2
            return cdf
        return compute_normal_cdf(x)

    def activate(self, x: Floats) -> Array:
        return x * self._compute_cdf(x)

    def compute_derivative(self, x: Floats, y: Floats) -> Array:
        cdf = self._compute_cdf(x)
        pdf: Floats  # the derivative of `cdf`
        if self.approximate == "tanh":
            pdf = 2 * cdf * (1 - cdf) * math.sqrt(2 / math.pi) * (1 + 3 * 0.044715 * x * x)
        else:
            pdf = np.exp(-x * x / 2) / math.sqrt(2 * math.pi)
        return cdf + x * pdf


@dataclass(frozen=True)
class ELU(Activation):
    """`nn.ELU`: y = x if x > 0, else alpha * (exp(x) - 1)."""

    keyword = "elu"
    description = N_("Keeps positive values. Negative ones approach -alpha exponentially.")
    title = N_("ELU")
    formula = "max(0, {x}) + {alpha}*(exp(min(0, {x})) - 1)"
    is_common = False
    can_change_scale = True

    alpha: float = 1.0

    def activate(self, x: Floats) -> Array:
        return np.where(x > 0, x, self.alpha * np.expm1(np.minimum(x, 0)))

    def compute_derivative(self, x: Floats, y: Floats) -> Array:
        return np.where(x > 0, 1, self.alpha * np.exp(np.minimum(x, 0)))


class Softplus(Activation):
    """`nn.Softplus`: y = ln(1 + exp(x))."""

    keyword = "softplus"
    description = N_("A smooth ReLU that is always positive. Its derivative is the sigmoid.")
    title = N_("Softplus")
    formula = "ln(1 + exp({x}))"
    is_common = False
    can_change_scale = True

    def activate(self, x: Floats) -> Array:
        y: Floats = np.maximum(x, 0) + np.log1p(np.exp(-abs(x)))  # this form cannot overflow
        return y

    def compute_derivative(self, x: Floats, y: Floats) -> Array:
        return -np.expm1(-y)  # sigmoid(x)


class Mish(Activation):
    """`nn.Mish`: y = x * tanh(softplus(x))."""

    keyword = "mish"
    description = N_("A smooth ReLU: each value times the tanh of its own softplus.")
    title = N_("Mish")
    formula = "{x} * tanh(ln(1 + exp({x})))"
    is_common = False

    def activate(self, x: Floats) -> Array:
        return x * np.tanh(Softplus().activate(x))

    def compute_derivative(self, x: Floats, y: Floats) -> Array:
        softplus = Softplus().activate(x)
        gate: Floats = np.tanh(softplus)
        sigmoid: Floats = Softplus().compute_derivative(x, softplus)
        return gate + x * (1 - gate * gate) * sigmoid


class HardSigmoid(Activation):
    """`nn.Hardsigmoid`: y = min(max(0, x + 3), 6) / 6."""

    keyword = "hardsigmoid"
    description = N_("A piecewise linear sigmoid: 0 up to -3, and 1 from 3 on.")
    title = N_("Hard sigmoid")
    is_bounded = True
    formula = "min(max(0, {x} + 3), 6) / 6"
    is_common = False

    def activate(self, x: Floats) -> Array:
        y: Floats = (x + 3).clip(0, 6) / 6
        return y

    def compute_derivative(self, x: Floats, y: Floats) -> Array:
        return np.where(abs(x) < 3, 1 / 6, 0).astype(x.dtype)


class HardSwish(Activation):
    """`nn.Hardswish`: y = x * hardsigmoid(x)."""

    keyword = "hardswish"
    description = N_("Each value times its own hard sigmoid: a cheap SiLU.")
    title = N_("Hard swish")
    formula = "{x} * min(max(0, {x} + 3), 6) / 6"
    is_common = False

    def activate(self, x: Floats) -> Array:
        y: Floats = x * (x + 3).clip(0, 6) / 6
        return y

    def compute_derivative(self, x: Floats, y: Floats) -> Array:
        return np.where(abs(x) < 3, x / 3 + 0.5, x >= 3)


class Softmax(Layer):
    """`nn.Softmax(dim=1)`: y[c] = exp(x[c]) / sum over k of exp(x[k]).

    It converts logits to probabilities, over the channels at each spatial position.
    """

    keyword = "softmax"
    description = N_("Converts logits into probabilities that sum to 1.")
    title = N_("Softmax")
    is_bounded = True
    category = LayerCategory.ACTIVATION

    def forward(self, inputs: Sequence[Array], params: Params, buffers: Buffers) -> Array:
        (x,) = inputs
        # Softmax is shift-invariant, so subtract the maximum to prevent overflow in exp.
        exponentials = np.exp(x - x.max(axis=0))
        y: Array = exponentials / exponentials.sum(axis=0)
        return y

    def backward(
        self, grad: Array, inputs: Sequence[Array], y: Array, params: Params, buffers: Buffers
    ) -> list[Array]:
        # dy[c]/dx[k] = y[c] * ((1 if c == k else 0) - y[k])
        dx: Array = y * (grad - (grad * y).sum(axis=0))
        return [dx]

    def get_channel_connectivity(self, shape: Shape) -> ChannelGroups:
        return ChannelGroups(shape[0], shape[0])

    def compute_terms(
        self, index: ElementIndex, inputs: Sequence[Array], result: float, params: Params
    ) -> Terms:
        (x,) = inputs
        channel, row, column = index
        values = as_chw(x)[:, row : row + 1, column : column + 1]
        # Display the textbook formula, and subtract the maximum only if its magnitude is large.
        max_logit = float(values.max())
        shift = max_logit if abs(max_logit) > 10 else 0.0
        with np.errstate(over="ignore"):  # exp(-inf) = 0 is the correct limit
            exponentials = np.exp(values - shift)
        exponential = exponentials[channel].item()
        divisor = float(exponentials.sum())
        shift_text = f" - {format_number(shift)}".replace("- -", "+ ") if shift else ""
        equation = (
            f"exp({format_number(values[channel].item())}{shift_text}) "
            f"/ sum(exp(logits{shift_text}))"
            f" = {format_number(exponential)} / {format_number(divisor)} {format_equals(result)}"
        )
        block = IndexBlock(np.arange(len(values)), np.array([row]), np.array([column]))
        return Terms(block, values, result, equation, products=exponentials, divisor=divisor)


class LogSoftmax(Layer):
    """`nn.LogSoftmax(dim=1)`: y[c] = x[c] - ln(sum over k of exp(x[k]))."""

    keyword = "logsoftmax"
    description = N_("Converts logits into log-probabilities.")
    title = N_("Log softmax")
    category = LayerCategory.ACTIVATION
    can_change_scale = True

    def forward(self, inputs: Sequence[Array], params: Params, buffers: Buffers) -> Array:
        (x,) = inputs
        shifted = x - x.max(axis=0)
        y: Array = shifted - np.log(np.exp(shifted).sum(axis=0))
        return y

    def backward(
        self, grad: Array, inputs: Sequence[Array], y: Array, params: Params, buffers: Buffers
    ) -> list[Array]:
        # dy[c]/dx[k] = (1 if c == k else 0) - exp(y[k])
        dx: Array = grad - np.exp(y) * grad.sum(axis=0)
        return [dx]

    def get_channel_connectivity(self, shape: Shape) -> ChannelGroups:
        return ChannelGroups(shape[0], shape[0])

    def compute_terms(
        self, index: ElementIndex, inputs: Sequence[Array], result: float, params: Params
    ) -> Terms:
        (x,) = inputs
        terms = Softmax().compute_terms(index, inputs, result, params)
        logit = float(as_chw(x)[index])
        expression = f"{format_number(logit)} - {format_number(logit - result)}".replace(
            "- -", "+ "
        )
        return replace(
            terms, working=f"logit - ln(sum(exp(logits))) = {expression} {format_equals(result)}"
        )
