"""The norm of a gradient, which shows whether it vanishes or explodes on its way back."""

from math import hypot

import numpy as np

from convscope.engine.core.arrays import Array, split_rows


def compute_norm(gradient: Array) -> float:
    """Return the L2 norm over all elements of `gradient`, like `Tensor.norm()`.

    The elements are divided by the largest first, so that their squares cannot overflow or
    underflow.
    """
    peak = max(-float(gradient.min()), float(gradient.max()))
    if peak == 0 or not np.isfinite(peak):
        return abs(peak)
    blocks = (gradient[rows].astype(float, copy=False) / peak for rows in split_rows(gradient))
    return peak * hypot(*map(np.linalg.norm, blocks))
