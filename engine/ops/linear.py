"""Matrix products in the dtype of the input, for a weight that may be stored in a narrower one.

NumPy would convert the whole weight first. Converting a block of rows at a time needs no memory.
"""

import numpy as np

from convscope.engine.core.arrays import Array, split_rows


def multiply_weight(weight: Array, x: Array) -> Array:
    """Return `weight @ x`, (M, N), for `weight` (M, K) and `x` (K, N)."""
    if weight.itemsize >= x.itemsize:
        return np.asarray(weight @ x)
    if weight.flags.f_contiguous and not weight.flags.c_contiguous:  # as ONNX MatMul stores it
        return multiply_transposed_weight(weight.T, x)
    return np.concatenate([weight[rows].astype(x.dtype) @ x for rows in split_rows(weight)])


def multiply_transposed_weight(weight: Array, grad: Array) -> Array:
    """Return `weight.T @ grad`, (K, N), for `weight` (M, K) and `grad` (M, N)."""
    if weight.itemsize >= grad.itemsize:
        return np.asarray(weight.T @ grad)
    if weight.flags.f_contiguous and not weight.flags.c_contiguous:
        return multiply_weight(weight.T, grad)
    products = (weight[rows].astype(grad.dtype).T @ grad[rows] for rows in split_rows(weight))
    return np.asarray(sum(products))
