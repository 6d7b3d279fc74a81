"""Counting the paths from each input pixel to one element."""

from collections import defaultdict
from collections.abc import Generator, Iterator

import numpy as np

from convscope.engine.core.arrays import Array, ElementIndex, as_3d
from convscope.engine.core.tasks import StepProgress
from convscope.engine.graph.network import Network
from convscope.engine.ops.banded import BandedMatrix
from convscope.engine.ops.connectivity import Connectivity, SeparableConnectivity

_MAX_RANK_ONE_TERMS = 8  # each skip connection doubles the terms; above this, refactorize

RankOneTerms = list[tuple[Array, Array]]  # a matrix, as a sum of outer(rows, columns)


def count_paths(
    network: Network, layer_index: int, element: ElementIndex
) -> Generator[StepProgress, None, Array]:
    """Return the (H, W) number of paths from each pixel to `element`, ignoring channels.

    This is a backward pass with every weight set to 1. Connectivity is separable, so along one
    branch the counts are an outer product of two vectors, and only those are propagated.
    """
    channels, rows, columns = (
        (np.arange(size) == index).astype(int).astype(object)
        for size, index in zip(as_3d(network.shapes[layer_index]), element, strict=True)
    )
    # The terms by layer index, then by the mask of the channels that they apply to.
    pending: dict[int, dict[bytes, RankOneTerms]] = defaultdict(lambda: defaultdict(list))
    pending[layer_index][channels.astype(bool).tobytes()] = [(rows, columns)]
    for current_index in range(layer_index, 0, -1):
        yield StepProgress(1 - current_index / layer_index)
        for mask, terms in pending.pop(current_index, {}).items():
            should_compact = (
                len(network.readers(current_index)) > 1 and len(terms) > _MAX_RANK_ONE_TERMS
            )
            compact_terms = (
                list(_factorize(_sum_outer_products(terms))) if should_compact else terms
            )
            for input_index, source in enumerate(network.sources(current_index)):
                channels, input_terms = _propagate_counts(
                    network.get_connectivity(current_index, input_index),
                    np.frombuffer(mask, bool),
                    compact_terms,
                )
                if channels.any():
                    pending[source][channels.tobytes()] += input_terms
    zeros = tuple(np.zeros(size, object) for size in network.input_shape[1:])
    return _sum_outer_products(
        [(zeros[0], zeros[1]), *(term for terms in pending[0].values() for term in terms)]
    )


def _propagate_counts(
    connectivity: Connectivity, channels: Array, terms: RankOneTerms
) -> tuple[Array, RankOneTerms]:
    if isinstance(connectivity, SeparableConnectivity):
        channels = (
            connectivity.channels.reversed().forward(channels)
            if connectivity.channels
            else channels
        )
        return channels, [
            (_propagate_axis(connectivity.rows, r), _propagate_axis(connectivity.columns, c))
            for r, c in terms
        ]
    channels, counts = _propagate_reshape(connectivity, channels, _sum_outer_products(terms))
    return channels, list(_factorize(counts))


def _propagate_axis(connection_counts: BandedMatrix | None, counts: Array) -> Array:
    if connection_counts is None:
        return counts
    nonzero = np.flatnonzero(counts)
    input_counts, input_indices = connection_counts.multiply_sparse_left(counts[nonzero], nonzero)
    result = np.zeros(connection_counts.shape[1], object)
    result[input_indices] = input_counts
    return result


def _sum_outer_products(terms: list[tuple[Array, Array]]) -> Array:
    """Sum the outer products, in int64 if that cannot overflow and else in Python integers."""
    dtype = np.int64 if sum(sum(rows) * sum(columns) for rows, columns in terms) < 2**62 else object
    result = np.zeros((len(terms[0][0]), len(terms[0][1])), dtype)
    for rows, columns in terms:
        nonzero_rows, nonzero_columns = np.flatnonzero(rows), np.flatnonzero(columns)
        if len(nonzero_rows) and len(nonzero_columns):
            factors = rows[nonzero_rows].astype(dtype), columns[nonzero_columns].astype(dtype)
            result[np.ix_(nonzero_rows, nonzero_columns)] += np.outer(*factors)
    return result


def _propagate_reshape(
    connectivity: Connectivity, channels: Array, counts: Array
) -> tuple[Array, Array]:
    """Propagate backward through a reshape, which moves elements across channels and axes."""
    distinct, ranks = np.unique(np.append(counts, 0), return_inverse=True)
    input_ranks = connectivity.backward(channels[:, None, None] * ranks[:-1].reshape(counts.shape))
    return np.asarray(input_ranks.any(axis=(1, 2))), distinct[input_ranks.max(axis=0)]


def _factorize(counts: Array) -> Iterator[tuple[Array, Array]]:
    """Decompose a matrix into a sum of outer products, one for each distinct row."""
    rows = list(map(tuple, counts.tolist()))
    for row in dict.fromkeys(rows):
        yield np.array([int(other == row) for other in rows], object), np.array(row, object)
