"""The standard normal CDF, Phi, for whole arrays. GELU needs it, and NumPy has no erf."""

import math
from functools import cache

import numpy as np

from convscope.engine.core.arrays import Floats

_LIMIT = 39  # in float64, Phi is 0 below -39 and 1 above 39
_NODES_PER_UNIT = 256
_CHUNK_SIZE = 8192  # the temporary arrays of so many elements stay in the CPU cache


@cache
def _build_taylor_table(dtype: np.dtype[np.floating]) -> Floats:
    """Return Phi's Taylor coefficients as (degree + 1, nodes), the highest degree first."""
    x = np.arange(-_LIMIT * _NODES_PER_UNIT, _LIMIT * _NODES_PER_UNIT + 1) / _NODES_PER_UNIT
    cdf = np.array([math.erfc(node) / 2 for node in (-x / math.sqrt(2)).tolist()])
    pdf = np.exp(-x * x / 2) / math.sqrt(2 * math.pi)
    coefficients = [cdf, pdf, -x * pdf / 2]
    if dtype.itemsize > 4:
        coefficients += [(x * x - 1) * pdf / 6, (3 - x * x) * x * pdf / 24]
    return np.array(coefficients[::-1], dtype)


def compute_normal_cdf(x: Floats) -> Floats:
    """Return Phi(x) = (1 + erf(x / sqrt(2))) / 2, with the shape and the dtype of `x`.

    It is a Taylor polynomial around the nearest node of a table. In float64 the error is below
    1e-15.
    """
    values = x.ravel()
    result = np.empty_like(values)
    for start in range(0, len(values), _CHUNK_SIZE):
        chunk = slice(start, start + _CHUNK_SIZE)
        result[chunk] = _evaluate_polynomials(values[chunk])
    return result.reshape(x.shape)


def _evaluate_polynomials(x: Floats) -> Floats:
    offsets = x.clip(-_LIMIT, _LIMIT)
    nodes = np.rint(offsets * _NODES_PER_UNIT)
    offsets -= nodes / _NODES_PER_UNIT
    with np.errstate(invalid="ignore"):  # NaN has no index, and propagates through `offsets`
        indices = nodes.astype(np.intp) + _LIMIT * _NODES_PER_UNIT
    table = _build_taylor_table(x.dtype)
    result: Floats = table[0].take(indices, mode="clip")
    for coefficients in table[1:]:  # Horner's method
        result *= offsets
        result += coefficients.take(indices, mode="clip")
    return result
