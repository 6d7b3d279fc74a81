"""The arithmetic that produces one output element."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from convscope.engine.core.arrays import Array, IndexBlock
from convscope.engine.core.i18n import _
from convscope.engine.core.number_format import format_equals, format_number

MAX_DISPLAYED_TERMS = 12  # a longer sum is abbreviated
RELATIVE_ROUNDING_TOLERANCE = 4 * 2.0**-52  # relative to sum(abs(terms))
MAX_ROUNDING_ERROR = 1e-9  # a larger sum is never displayed as 0


@dataclass(frozen=True, eq=False)
class Terms:
    """How one output element was computed. Arrays are (channels, rows, columns) over its window."""

    source: IndexBlock  # the coordinates of `values`; those outside the input are padding
    values: Array
    result: float
    working: str  # the final equation, such as "max(0, -3) = 0"

    weights: Array | None = None  # the weight that multiplies each value
    taps: tuple[Array, Array] | None = None  # those weights' rows and columns in the kernel
    products: Array | None = None  # values * weights
    subtotals: Array | None = None  # the sum of `products` per channel
    bias: float | None = None
    winners: Array | None = None  # True where a value is the maximum
    divisor: float | None = None
    formula: str = ""  # `working` in symbols, if the numbers alone are unclear


def is_rounding_error(value: float, terms: Array) -> bool:
    """Return whether `value`, the sum of `terms`, is nonzero only through floating-point error."""
    return (
        0 < abs(value) < MAX_ROUNDING_ERROR
        and abs(value) <= RELATIVE_ROUNDING_TOLERANCE * abs(terms).sum()
    )


def format_sum_result(value: float, terms: Array) -> str:
    """Return the right-hand side, such as `= 3`, for `value`, the sum of `terms`."""
    if is_rounding_error(value, terms):
        return "≈ " + _("0 (rounding leaves {value})").format(value=format_number(value))
    return format_equals(value)


def format_sum_value(value: float, terms: Array) -> str:
    """Format `value`, the sum of `terms` (any shape), or return `~0` for a rounding error."""
    return "~0" if is_rounding_error(value, terms) else format_number(value)


def format_abbreviated_sum(count: int, format_term: Callable[[int], str]) -> str:
    """Join `format_term(0)` to `format_term(count - 1)` with +, eliding a long sum's middle."""
    if count <= MAX_DISPLAYED_TERMS:
        return " + ".join(map(format_term, range(count))).replace("+ -", "- ")
    return " + ".join([*map(format_term, range(3)), "...", format_term(count - 1)]).replace(
        "+ -", "- "
    )


def build_weighted_sum_terms(
    source: IndexBlock,
    values: Array,
    weights: Array,
    kernel_offsets: tuple[Array, Array],
    bias: float | None,
    result: float,
) -> Terms:
    """Return the Terms of sum(values * weights) + bias, with one subtotal per channel."""
    products = values * weights + 0.0  # adding 0.0 turns -0.0 into 0.0
    if len(products) == 1 and bias is None:
        subtotals = np.array([result])
        expression = _("sum")
    else:
        subtotals = products.sum(axis=(1, 2))
        expression = format_abbreviated_sum(
            len(products), lambda channel: format_sum_value(subtotals[channel], products[channel])
        )
    if bias is not None:
        expression += f" + {format_number(bias)} ({_('bias')})".replace("+ -", "- ")
    equation = f"{expression} {format_sum_result(result, products)}"
    return Terms(
        source, values, result, equation, weights, kernel_offsets, products, subtotals, bias
    )


def build_mean_terms(block: IndexBlock, values: Array, divisor: int, result: float) -> Terms:
    """Return the Terms of sum(values) / divisor."""
    terms = format_abbreviated_sum(values.size, lambda n: format_number(values.flat[n]))
    equation = f"({terms}) / {divisor} = {format_sum_value(values.sum(), values)} / {divisor}"
    return Terms(
        block, values, result, f"{equation} {format_sum_result(result, values)}", divisor=divisor
    )
