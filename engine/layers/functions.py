"""Mathematical functions of each element. Imported models build their own operations from these."""

import math
from dataclasses import dataclass

import numpy as np

from convscope.engine.core.arrays import Array, Floats
from convscope.engine.core.errors import ConvscopeError
from convscope.engine.core.i18n import N_, _
from convscope.engine.core.number_format import format_number
from convscope.engine.layers.activations import Activation
from convscope.engine.ops.normal_cdf import compute_normal_cdf


class ElementwiseFunction(Activation):
    is_common = False
    can_change_scale = True


def _check_domain(x: Floats, is_undefined: Array) -> None:
    if is_undefined.any():
        message = _("it is undefined for {value}, which is in its input. Add a clip before it.")
        raise ConvscopeError(message.format(value=format_number(float(x[is_undefined][0]))))


@dataclass(frozen=True)
class Pow(ElementwiseFunction):
    """`torch.pow`: y = x ** exponent. 0.5 gives the square root, and -1 the reciprocal."""

    keyword = "pow"
    description = N_("Raises each value to a power: 2 is the square, and 0.5 the square root.")
    title = N_("Power")
    formula = "pow({x}, {exponent})"

    exponent: float

    def activate(self, x: Floats) -> Array:
        if self.exponent % 1:
            _check_domain(x, x < 0)
        if self.exponent < 0:
            _check_domain(x, x == 0)
        return x**self.exponent

    def compute_derivative(self, x: Floats, y: Floats) -> Array:
        if self.exponent < 1:  # at x = 0 it is not finite, and 0 is used, as for a vector's norm
            return self.exponent * y / np.where(x == 0, np.inf, x)
        return self.exponent * x ** (self.exponent - 1)


class Abs(ElementwiseFunction):
    """`torch.abs`: y = |x|."""

    keyword = "abs"
    description = N_("Takes the absolute value of each element.")
    title = N_("Absolute value")
    formula = "abs({x})"
    can_change_scale = False

    def activate(self, x: Floats) -> Array:
        return abs(x)

    def compute_derivative(self, x: Floats, y: Floats) -> Array:
        return np.sign(x)


class Exp(ElementwiseFunction):
    """`torch.exp`: y = e ** x."""

    keyword = "exp"
    description = N_("Takes the exponential of each element.")
    title = N_("Exponential")
    formula = "exp({x})"

    def activate(self, x: Floats) -> Array:
        return np.exp(x)

    def compute_derivative(self, x: Floats, y: Floats) -> Array:
        return y


class Log(ElementwiseFunction):
    """`torch.log`: y = ln(x)."""

    keyword = "log"
    description = N_("Takes the natural logarithm of each element, which must be positive.")
    title = N_("Logarithm")
    formula = "ln({x})"

    def activate(self, x: Floats) -> Array:
        _check_domain(x, x <= 0)
        return np.log(x)

    def compute_derivative(self, x: Floats, y: Floats) -> Array:
        return 1 / x


class Erf(ElementwiseFunction):
    """`torch.erf`: y = 2 * Phi(x * sqrt(2)) - 1, where Phi is the standard normal CDF."""

    keyword = "erf"
    description = N_("The error function: maps each value into the range (-1, 1).")
    title = N_("Error function")
    formula = "erf({x})"
    is_bounded = True

    def activate(self, x: Floats) -> Array:
        return 2 * compute_normal_cdf(x * math.sqrt(2)) - 1

    def compute_derivative(self, x: Floats, y: Floats) -> Array:
        derivative: Floats = np.exp(-x * x) * (2 / math.sqrt(math.pi))
        return derivative
