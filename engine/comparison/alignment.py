"""Find the tensors of A and B that correspond.

This is sequence alignment, extended to graphs. Two layers score for having the same type, settings
and weights, and a little for their names. A pair's total is the best score of any path through A
aligned with any path through B that contains the pair, so the order of branches does not matter.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import product

import numpy as np

from convscope.engine.comparison.model import Model, Steps
from convscope.engine.comparison.weights import FLOAT32, compare_arrays, fold_arrays
from convscope.engine.core.arrays import Array
from convscope.engine.layers import Add, Merge, Mul

type IndexPair = tuple[int, int]  # a node of A and a node of B

_TYPE_SCORE = 0.6
_SETTINGS_SCORE = 0.4
_WEIGHT_SCORE = 0.7  # times the similarity
_EQUAL_WEIGHT_SCORE = 0.3
_NAME_SCORE = 0.02
_IDENTITY_FACTOR = 0.05  # exporters drop and insert these layers
_PARTIAL_MERGE_FACTOR = 1e-6
_ORDER_PENALTY = 1e-6  # breaks ties between identical branches
_SAMPLE_SIZE = 12  # rows and columns of a weight that are compared


def align_models(a: Model, b: Model) -> Steps[list[IndexPair]]:
    """Return the corresponding nodes, sorted. A node is in several pairs if the other model has
    extra layers after its counterpart."""
    scores = yield from _score_layer_pairs(a, b)
    forward = yield from _accumulate_scores(scores, a.get_sources, b.get_sources, 1)
    backward = yield from _accumulate_scores(scores, a.network.readers, b.network.readers, -1)
    totals = np.where(scores > 0, forward + backward - scores, 0)
    matches = yield from _select_matches(a, b, totals)
    pairs = {*matches, select_outputs(a, b)}
    matched_nodes = {pair[0] for pair in matches}, {pair[1] for pair in matches}
    for pair in matches[1:]:
        pairs.update(_pair_inputs(a, b, pair, set(matches), matched_nodes))
    for pair in matches:
        chains = a.find_affine_chain(pair[0]), b.find_affine_chain(pair[1])
        if (yield from _is_folded(a, b, pair, chains)):
            nodes_a = [pair[0], *chains[0]]
            nodes_b = [pair[1], *chains[1]]
            pairs = {p for p in pairs if p[0] not in nodes_a[:-1] and p[1] not in nodes_b[:-1]}
            pairs.add((nodes_a[-1], nodes_b[-1]))
    return sorted(pairs)


def select_outputs(a: Model, b: Model) -> IndexPair:
    """Return the last nodes to compare: the logits, if only one has a final softmax or sigmoid."""
    has_activation = [model.logits_index != model.output_index for model in (a, b)]
    if has_activation[0] == has_activation[1]:
        return a.output_index, b.output_index
    return a.logits_index, b.logits_index


def _score_layer_pairs(a: Model, b: Model) -> Steps[Array]:
    """Return the (nodes of A, nodes of B) scores, which are 0 for layers of different types."""

    def compare_keys(get_key: Callable[[Model, int], object]) -> Array:
        id_by_key: dict[object, int] = {}
        ids_a, ids_b = (
            [
                id_by_key.setdefault(get_key(model, i), len(id_by_key))
                for i in range(len(model.names))
            ]
            for model in (a, b)
        )
        return np.asarray(np.equal.outer(ids_a, ids_b))

    scores = _TYPE_SCORE + _NAME_SCORE * compare_keys(lambda model, index: model.names[index])
    scores += _SETTINGS_SCORE * compare_keys(
        lambda model, index: (*model.get_settings(index).items(), model.get_shape(index))
    )
    similarities = np.zeros_like(scores)
    for is_folded in (False, True):
        samples_a = yield from _sample_weights(a, is_folded)
        samples_b = yield from _sample_weights(b, is_folded)
        for shapes in samples_a.keys() & samples_b.keys():
            columns = list(samples_b[shapes])
            others = np.array(list(samples_b[shapes].values()))
            for row, sample in samples_a[shapes].items():
                norms = abs(sample).sum() + abs(others).sum(axis=1) + 1e-300
                similarity = 1 - abs(sample - others).sum(axis=1) / norms
                similarities[row, columns] = np.maximum(similarities[row, columns], similarity)
    scores += _WEIGHT_SCORE * similarities + _EQUAL_WEIGHT_SCORE * (similarities > 1 - 1e-6)
    scores -= _ORDER_PENALTY * abs(np.subtract.outer(*(np.linspace(0, 1, n) for n in scores.shape)))
    scores[list(map(a.is_identity, range(len(scores))))] *= _IDENTITY_FACTOR
    return np.asarray(
        scores * compare_keys(lambda model, index: type(model.get_layer(index)).__name__)
    )


def _sample_weights(model: Model, is_folded: bool) -> Steps[dict[Hashable, dict[int, Array]]]:
    """Return a vector of some of each layer's weights, by their shapes and then by layer index."""
    samples: dict[Hashable, dict[int, Array]] = defaultdict(dict)
    for index in filter(model.get_params, range(len(model.names))):
        yield None
        arrays = fold_arrays(model, [index, *(model.find_affine_chain(index) if is_folded else [])])
        parts = []
        for array in arrays.values():
            rows = array(slice(None, None, len(array.values) // _SAMPLE_SIZE + 1))
            rows = rows.reshape(len(rows), -1)
            parts.append(rows[:, :: rows.shape[1] // _SAMPLE_SIZE + 1].ravel())
        shapes = tuple(array.values.shape for array in arrays.values())
        samples[shapes][index] = np.concatenate(parts)
    return samples


def _accumulate_scores(
    scores: Array,
    get_neighbors_a: Callable[[int], Sequence[int]],
    get_neighbors_b: Callable[[int], Sequence[int]],
    direction: int,
) -> Steps[Array]:
    """Return for each pair the best total of an alignment of two paths that ends with that pair.

    The paths start at the input if `direction` is 1, and at the output if it is -1.
    """
    row_count, column_count = scores.shape
    columns = [(column, get_neighbors_b(column)) for column in range(column_count)[::direction]]
    best = np.zeros((row_count + 1, column_count + 1))  # IMAGE indexes the last row and column
    totals = scores.copy()
    for row in range(row_count)[::direction]:
        yield None
        previous = best[list(get_neighbors_a(row))].max(axis=0, initial=0).tolist()
        current = previous.copy()
        row_totals = scores[row].tolist()
        for column, neighbors in columns:
            if neighbors:
                row_totals[column] += max([previous[neighbor] for neighbor in neighbors])
            skipped = [current[neighbor] for neighbor in neighbors]
            current[column] = max(current[column], row_totals[column], *skipped)
        best[row] = current
        totals[row] = row_totals
    return totals


def _select_matches(a: Model, b: Model, totals: Array) -> Steps[list[IndexPair]]:
    """Select pairs by descending total, such that their order is the same in both graphs."""
    outputs = select_outputs(a, b)
    totals[outputs[0] + 1 :] = totals[:, outputs[1] + 1 :] = 0
    # p + q + r may be grouped in any way, so its partial sums are matched after everything else.
    totals[_find_partial_merges(a)] *= _PARTIAL_MERGE_FACTOR
    totals[:, _find_partial_merges(b)] *= _PARTIAL_MERGE_FACTOR
    matches = []
    row = column = 0
    while True:
        yield None
        matches.append((row, column))
        totals[row] = totals[:, column] = 0
        totals *= np.equal.outer(a.ancestor_mask[row], b.ancestor_mask[column])
        totals *= np.equal.outer(a.ancestor_mask[:, row], b.ancestor_mask[:, column])
        row, column = divmod(int(totals.argmax()), totals.shape[1])
        if not totals[row, column]:
            return sorted(matches)


def _find_partial_merges(model: Model) -> list[int]:
    """Return the merges whose only consumer is another merge of the same type."""
    return [
        index
        for index, layer in enumerate(model.network.layers, 1)
        if isinstance(layer, Merge)
        and [type(model.get_layer(n)) for n in model.network.readers(index)] == [type(layer)]
    ]


def _pair_inputs(
    a: Model,
    b: Model,
    pair: IndexPair,
    matches: set[IndexPair],
    matched_nodes: tuple[set[int], set[int]],
) -> list[IndexPair]:
    """Return the inputs of two matched layers, which correspond even if they are unmatched."""
    sources_a = a.get_sources(pair[0])
    sources_b = b.get_sources(pair[1])
    if len(sources_a) != len(sources_b):
        return []

    def get_upstream_matches(side: int, source: int) -> set[IndexPair]:
        ancestors = (a, b)[side].ancestor_mask[source]
        return {match for match in matches if match[side] == source or ancestors[match[side]]}

    candidates: Iterable[IndexPair] = zip(sources_a, sources_b, strict=True)
    if isinstance(a.get_layer(pair[0]), Add | Mul):  # the operands may be in any order
        candidates = product(sources_a, sources_b)
    inputs: dict[int, int] = {}
    for source_a, source_b in candidates:
        is_unused = source_a not in inputs and source_b not in inputs.values()
        is_matched = source_a in matched_nodes[0] and source_b in matched_nodes[1]
        if (source_a, source_b) in matches or (
            is_unused
            and not is_matched
            and get_upstream_matches(0, source_a) == get_upstream_matches(1, source_b)
        ):
            inputs[source_a] = source_b
    return list(inputs.items())


def _is_folded(
    a: Model, b: Model, pair: IndexPair, chains: tuple[list[int], list[int]]
) -> Steps[bool]:
    """Return whether one of two matched nodes has absorbed layers that follow the other."""
    types_a = [type(a.get_layer(index)) for index in chains[0]]
    if types_a == [type(b.get_layer(index)) for index in chains[1]]:
        return False
    if not pair[0]:
        return not have_same_preprocessing(a, b)
    arrays_b = fold_arrays(b, [pair[1]])
    for name, array in fold_arrays(a, [pair[0]]).items():
        if array.values.shape != arrays_b[name].values.shape:
            return True
        if (yield from compare_arrays(array, arrays_b[name], FLOAT32)):
            return True
    return False  # the weights are the same, so the layers are missing


def have_same_preprocessing(a: Model, b: Model) -> bool:
    """Return whether both models turn an image into the same network input."""
    pixels = np.random.default_rng(0).random((a.get_shape(0)[0], 2))
    return np.allclose(
        a.preprocessing.prepare_batch(pixels), b.preprocessing.prepare_batch(pixels), 1e-6, 1e-6
    )
