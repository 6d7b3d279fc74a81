"""Measuring the input of each batch norm, and comparing it with the running statistics."""

from collections import Counter
from collections.abc import Mapping, Sequence
from math import ceil, prod
from typing import NamedTuple

import numpy as np

from convscope.engine.core.arrays import Array, Params, as_3d
from convscope.engine.core.preprocessing import Preprocessing
from convscope.engine.core.threads import limit_blas_threads
from convscope.engine.diagnostics.trials import Steps
from convscope.engine.graph.lazy_forward import convert_params
from convscope.engine.layers import BatchNorm
from convscope.engine.ops.buffers import Buffers, WeightCache
from convscope.engine.scene import Scene
from convscope.engine.training.dataset import Samples

_MAX_BATCH_ELEMENTS = 12_000_000  # of one layer's output
_MAX_CHUNK_ELEMENTS = 200_000  # of the part of a batch that one step computes
_MIN_BATCH_SIZE = 4


class Moments(NamedTuple):
    """The mean and the variance of each channel, both (C,)."""

    mean: Array
    var: Array

    @property
    def is_finite(self) -> bool:
        return bool(np.isfinite(self.mean).all() and np.isfinite(self.var).all())

    @classmethod
    def from_batch(cls, x: Array) -> Moments:
        rows = x.reshape(len(x), -1)
        return cls(rows.mean(axis=1).astype(float), rows.var(axis=1).astype(float))

    @classmethod
    def pool(cls, parts: Sequence[Moments], sizes: Sequence[int]) -> Moments:
        """Return the moments of the union of `parts`, which have `sizes` samples."""
        means = np.array([part.mean for part in parts])
        mean = np.average(means, axis=0, weights=sizes)
        variances = np.array([part.var for part in parts]) + (means - mean) ** 2
        return cls(mean, np.average(variances, axis=0, weights=sizes))


def find_batch_norms(scene: Scene) -> list[int]:
    """Return the indices of the batch norms that have their own running statistics."""
    return [
        layer_index
        for layer_index, layer in enumerate(scene.layers[: scene.logits_index], 1)
        if isinstance(layer, BatchNorm)
        and len(scene.network.find_tied_layers(layer_index, "mean")) == 1
    ]


def has_initial_statistics(scene: Scene, layer_index: int) -> bool:
    """Whether a batch norm's running statistics have never been updated."""
    params = scene.params(layer_index)
    return not params["mean"].any() and bool((params["var"] == 1).all())


def compare_moments(scene: Scene, layer_index: int, measured: Moments) -> tuple[Array, Array]:
    """Return two (C,) arrays: how far each measured mean is from the running mean, in standard
    deviations, and the log of the ratio of the measured standard deviation to the running one."""
    layer = scene.layer(layer_index)
    assert isinstance(layer, BatchNorm)
    params = scene.params(layer_index)
    running_std = np.sqrt(params["var"].astype(float) + layer.eps)
    measured_std = np.sqrt(measured.var + layer.eps)
    offsets = (measured.mean - params["mean"]) / np.sqrt(running_std * measured_std)
    return offsets, np.log(measured_std / running_std)


def compute_mismatch(scene: Scene, layer_index: int, measured: Moments) -> float:
    """Return 0 if `measured` equals the running statistics.

    For small differences it is the mean KL divergence of the channels, as normal distributions.
    The logarithm keeps one almost constant channel from dominating.
    """
    offsets, log_ratios = compare_moments(scene, layer_index, measured)
    mismatch = np.log1p(offsets**2 / 2 + log_ratios**2).mean()
    return float(np.nan_to_num(mismatch, nan=np.inf))


def replace_running_statistics(scene: Scene, moments: Mapping[int, Moments]) -> Scene:
    for layer_index, (mean, var) in moments.items():
        scene = scene.with_params(layer_index, mean=mean, var=var)
    return scene


def measure_batch_norm_inputs(
    scene: Scene, preprocessing: Preprocessing, samples: Samples, layer_indices: Sequence[int]
) -> Steps[dict[int, Moments]]:
    """Return the moments of the inputs of the batch norms at `layer_indices`.

    These layers normalize with the batch's statistics, as in training mode, so one layer's wrong
    running statistics do not affect the moments of the next.
    """
    last_index = max(layer_indices)
    max_element_count = max(map(prod, scene.network.shapes[: last_index + 1]))
    max_batch_size = max(_MAX_BATCH_ELEMENTS // max_element_count, _MIN_BATCH_SIZE)
    chunk_size = max(_MAX_CHUNK_ELEMENTS // max_element_count, 1)
    batches = np.array_split(np.arange(len(samples)), ceil(len(samples) / max_batch_size))
    batch_moments = []
    for indices in batches:
        chunks = []
        for chunk_indices in np.array_split(indices, ceil(len(indices) / chunk_size)):
            pixels = samples.build_batches(chunk_indices[None], as_3d(scene.input.shape)[1:])[0]
            chunks.append(preprocessing.prepare_batch(pixels))
            yield None
        batch_moments.append((yield from _measure_batch(scene, chunks, layer_indices)))
    sizes = list(map(len, batches))
    return {
        layer_index: Moments.pool([moments[layer_index] for moments in batch_moments], sizes)
        for layer_index in layer_indices
    }


def _measure_batch(
    scene: Scene, chunks: list[Array], layer_indices: Sequence[int]
) -> Steps[dict[int, Moments]]:
    """Run one batch, which is split into (C, H, W, n) `chunks`, a layer at a time."""
    last_index = max(layer_indices)
    input_indices = scene.network.input_indices[: last_index + 1]
    pending_reads = Counter(source for sources in input_indices for source in sources)
    sizes = [chunk.shape[-1] for chunk in chunks]
    activations = {0: chunks}
    moments = {}
    for layer_index, layer in enumerate(scene.layers[:last_index], 1):
        sources = input_indices[layer_index]
        params: Params = scene.params(layer_index)
        if layer_index in layer_indices:
            parts = []
            for chunk in activations[sources[0]]:
                parts.append(Moments.from_batch(chunk))
                yield None
            moments[layer_index] = Moments.pool(parts, sizes)
            params = {**params, **moments[layer_index]._asdict()}
        if layer_index == last_index:
            break
        params = convert_params(layer, params, np.dtype(np.float32))
        weight_cache: WeightCache = {}
        activations[layer_index] = []
        for inputs in zip(*(activations[source] for source in sources), strict=True):
            with limit_blas_threads():
                output = layer.forward(inputs, params, Buffers(weight_cache))
            activations[layer_index].append(output)
            yield None
        for source in sources:
            pending_reads[source] -= 1
            if not pending_reads[source]:
                del activations[source]
    return moments
