"""Attribution maps: which parts of the input a class score depends on.

Scores are those of `prediction.get_scores`. Each method is a generator, so that it can be
suspended. It yields None between units of work, and the map whenever it is updated.
"""

from collections.abc import Callable, Generator, Iterator
from functools import partial
from itertools import product
from math import prod
from typing import NamedTuple

import numpy as np

from convscope.engine.analysis.alignment import Alignment, align_feature_maps
from convscope.engine.analysis.prediction import backpropagate_scores, get_scores, rank_scores
from convscope.engine.core.arrays import Array, as_3d, as_batch, as_chw
from convscope.engine.core.errors import ConvscopeError
from convscope.engine.core.i18n import N_, _
from convscope.engine.core.tasks import StepProgress, Task
from convscope.engine.graph.inference import InferenceNetwork
from convscope.engine.graph.layer_steps import backpropagate_incrementally
from convscope.engine.graph.lazy_arrays import shrink_cache
from convscope.engine.graph.task_type import TaskType, find_mask_head
from convscope.engine.layers import Conv
from convscope.engine.scene import Scene

METHOD_NAMES = ("gradcam", "gradient", "integrated", "occlusion")
INTEGRATION_STEPS = 32
OCCLUSION_PATCHES_PER_AXIS = 8
_MIN_FLOAT32_OPERATIONS = 10_000_000  # per forward pass; a smaller network stays in float64
_OVERFLOW_MESSAGE = N_("The values overflow float64 (1e308). Use smaller weights or inputs.")
_MAX_FLOAT32_VALUE = 1e15  # of an input or a logit; it leaves room for the values between them

type Score = int | Array  # the index of one score, or a weight for each, whose sum is explained


class AttributionMap(NamedTuple):
    values: Array  # (H, W): of the input, or for Grad-CAM of its layer
    progress: float = 1
    channel_contributions: Array | None = None  # (C, H, W), for Grad-CAM: alpha_k * A_k
    alignment: Alignment | None = None  # None if there is one value for each pixel
    layer_index: int = 0  # the layer that Grad-CAM used

    def align_to(self, image: Array) -> Alignment:
        """Return where the map lies on the (C, H, W) image that it was computed from."""
        height, width = self.values.shape
        return self.alignment or Alignment.stretch((height, width), as_3d(image.shape)[1:])


def list_grad_cam_layers(scene: Scene) -> list[int]:
    """Return the layers whose rows and columns follow the image's, or else the input."""
    alignments = align_feature_maps(scene.network)
    return [
        layer_index
        for layer_index in range(1, scene.logits_index + 1)
        if alignments[layer_index] and as_3d(scene.network.shapes[layer_index])[1:] != (1, 1)
    ] or [0]


def choose_grad_cam_layer(scene: Scene) -> int:
    """Return the last feature map, or for a segmenter the last of the lowest resolution.

    That is the bottleneck, which Seg-Grad-CAM recommends. Later layers only repeat the mask.
    """
    layer_indices = list_grad_cam_layers(scene)
    if scene.task is not TaskType.SEGMENTATION:
        return layer_indices[-1]
    head_index = find_mask_head(scene.network)
    candidates = [index for index in layer_indices if index < head_index] or layer_indices
    return min(reversed(candidates), key=lambda index: prod(scene.network.shapes[index][1:]))


# A method yields its map, and before that any partial maps and the progress of a backward pass.
type AttributionSteps = Iterator[AttributionMap | StepProgress | None]


def _compute_output(scene: Scene, layer_index: int) -> Generator[None, None, Array]:
    for _progress in scene.outputs.compute_incrementally(layer_index):
        yield
    return scene.outputs[layer_index]


def _get_logit_weights(scene: Scene, score: Score) -> Array:
    """Return the vector whose dot product with the flat logits is `score`."""
    if not isinstance(score, np.ndarray):
        score = (np.arange(get_scores(scene).size) == score).astype(float)
    return backpropagate_scores(scene, score)


def compute_score_gradient(
    scene: Scene, layer_index: int, weights: Score
) -> Generator[StepProgress | None, None, Array]:
    """Return the gradient of one score, or of a weighted sum of scores, for a layer's output."""
    yield from _compute_output(scene, scene.logits_index)
    upstream_gradient = _get_logit_weights(scene, weights)
    return (
        yield from backpropagate_to_layer(scene, layer_index, upstream_gradient, scene.logits_index)
    )


def compute_image_gradient(
    scene: Scene, weights: Score
) -> Generator[StepProgress | None, None, Array]:
    """Like `compute_score_gradient`, but for the image before preprocessing."""
    gradient = yield from compute_score_gradient(scene, 0, weights)
    return scene.preprocessing.backward(gradient)


def backpropagate_to_layer(
    scene: Scene, layer_index: int, upstream_gradient: Array, start_index: int
) -> Generator[StepProgress | None, None, Array]:
    """Return the gradient for the output of `layer_index`, yielding between steps.

    `upstream_gradient` is the gradient for the output of the later layer `start_index`.
    """
    yield from _compute_output(scene, start_index)
    gradient = yield from backpropagate_incrementally(
        scene.outputs, start_index, upstream_gradient, layer_index
    )
    return _check_finite(gradient)


def _check_finite(values: Array) -> Array:
    if not np.isfinite(values).all():
        raise ConvscopeError(_(_OVERFLOW_MESSAGE))
    return values


def compute_grad_cam(
    scene: Scene, target: Score, layer_index: int | None = None
) -> AttributionSteps:
    """Grad-CAM: ReLU(sum over k of alpha_k * A_k), for the feature maps A of `layer_index`.

    alpha_k is the spatial mean of d(score)/d(A_k), for the score `target`. For the sum of a
    class's logits over a region, this is Seg-Grad-CAM.

    The default layer is the last feature map. Unless global average pooling follows it, its
    gradient varies by position, and the mean can be negative even for channels that raise the
    score. If that leaves the map all zero, the last convolution's output is used instead.
    """
    layer_indices = list_grad_cam_layers(scene)
    selected_index = choose_grad_cam_layer(scene) if layer_index is None else layer_index
    gradient = yield from compute_score_gradient(scene, selected_index, target)
    result = _weight_channels(scene, selected_index, gradient)
    if layer_index is None and not result.values.any() and np.ptp(gradient, axis=(1, 2)).any():
        conv_indices = [
            n for n in layer_indices if 0 < n <= selected_index and isinstance(scene.layer(n), Conv)
        ]
        if conv_indices:
            gradient = yield from compute_score_gradient(scene, conv_indices[-1], target)
            result = _weight_channels(scene, conv_indices[-1], gradient)
    yield result


def _weight_channels(scene: Scene, layer_index: int, gradient: Array) -> AttributionMap:
    contributions = gradient.mean(axis=(1, 2), keepdims=True) * as_chw(scene.outputs[layer_index])
    return AttributionMap(
        contributions.sum(axis=0).clip(0),
        channel_contributions=contributions,
        alignment=align_feature_maps(scene.network)[layer_index],
        layer_index=layer_index,
    )


def compute_saliency(scene: Scene, target: Score) -> AttributionSteps:
    """d(score)/d(pixel), taking at each pixel the channel with the largest magnitude."""
    gradient = yield from compute_image_gradient(scene, target)
    yield AttributionMap(np.take_along_axis(gradient, abs(gradient).argmax(axis=0)[None], 0)[0])


def _create_inference_network(scene: Scene) -> Generator[None, None, InferenceNetwork]:
    """Return the network up to the logits, for running on many variants of the scene's image."""
    logits = yield from _compute_output(scene, scene.logits_index)
    can_use_float32 = scene.network.operation_count >= _MIN_FLOAT32_OPERATIONS and all(
        1 / _MAX_FLOAT32_VALUE < abs(values).max() < _MAX_FLOAT32_VALUE
        for values in (scene.network_input, logits)
    )
    dtype = np.float32 if can_use_float32 else np.float64
    if scene.network.is_large:
        shrink_cache()  # the batches need its memory
    return InferenceNetwork(scene.network, scene.all_params, scene.logits_index, dtype)


def compute_integrated_gradients(scene: Scene, target: Score) -> AttributionSteps:
    """Integrated Gradients with a black baseline: x * mean over a in (0, 1) of grad(a * x).

    The map sums to approximately score(x) - score(0).
    """
    network = yield from _create_inference_network(scene)

    def load_batch(steps: Array) -> Array:
        return scene.preprocessing.apply(
            as_batch(scene.input) * ((steps + 0.5) / INTEGRATION_STEPS)
        )

    total = np.zeros(scene.input.shape)
    step_count = 0
    logit_weights = _get_logit_weights(scene, target)
    for gradients in network.iterate_input_gradients(load_batch, INTEGRATION_STEPS, logit_weights):
        if gradients is None:
            yield None
            continue
        total += scene.preprocessing.backward(_check_finite(gradients).sum(axis=3))
        step_count += gradients.shape[3]
        attributions = (scene.input * total).sum(axis=0) / step_count
        yield AttributionMap(attributions, step_count / INTEGRATION_STEPS)


def occlude_patch(image: Array, rows: slice, columns: slice, color: Array) -> Array:
    """Return a copy of the (C, H, W) `image` with a rectangle set to the (C,) `color`."""
    result = image.copy()
    result[:, rows, columns] = color[:, None, None]
    return result


def compute_median_color(image: Array) -> Array:
    """Return the (C,) median of a (C, H, W) image. In a drawing it is the background."""
    return np.asarray(2 * np.median(image / 2, axis=(1, 2)))  # halves cannot overflow


def _list_occlusion_patches(image: Array) -> list[tuple[slice, slice]]:
    is_signal = image.shape[1] == 1
    patch_count = OCCLUSION_PATCHES_PER_AXIS ** (2 if is_signal else 1)  # along each axis
    rows, columns = (
        [
            slice(part[0], part[-1] + 1)
            for part in np.array_split(range(size), min(patch_count, size))
        ]
        for size in image.shape[1:]
    )
    return list(product(rows, columns))


def compute_occlusion(scene: Scene, target: Score) -> AttributionSteps:
    """Occlusion sensitivity: the score's drop when each patch is set to the median color."""
    network = yield from _create_inference_network(scene)
    color = compute_median_color(scene.input)
    is_changed = (scene.input != color[:, None, None]).any(axis=0)
    patches = [patch for patch in _list_occlusion_patches(scene.input) if is_changed[patch].any()]
    patches.insert(0, (slice(0), slice(0)))  # the baseline, with the same rounding as the others

    def load_batch(indices: Array) -> Array:
        selected_patches = (patches[int(index)] for index in indices)
        images = [occlude_patch(scene.input, *patch, color) for patch in selected_patches]
        return scene.preprocessing.apply(np.stack(images, axis=3))

    logit_weights = _get_logit_weights(scene, target)
    scores: list[float] = []
    for logits in network.iterate_outputs(load_batch, len(patches)):
        if logits is None:
            yield None
            continue
        scores.extend(logit_weights @ _check_finite(logits).reshape(len(logit_weights), -1))
        score_drops = np.zeros(scene.input.shape[1:])
        for patch, score in zip(patches, scores, strict=False):
            score_drops[patch] = scores[0] - score
        # A smaller drop is rounding error, which would otherwise fill the color scale.
        score_drops[abs(score_drops) < 8 * np.finfo(logits.dtype).eps * abs(scores[0])] = 0
        yield AttributionMap(score_drops, len(scores) / len(patches))


def compute_gradient_times_input(scene: Scene) -> Array:
    """Return the (H, W) gradient * input of the top score minus the mean score."""
    score_count = get_scores(scene).size
    score_weights = (np.arange(score_count) == rank_scores(scene, 1)[0]) - 1 / score_count
    return np.asarray(
        (Task(compute_image_gradient(scene, score_weights)).wait() * scene.input).sum(axis=0)
    )


def guard_overflow[Item](iterator: Iterator[Item]) -> Iterator[Item]:
    """Yield from `iterator`, raising ConvscopeError on floating-point overflow or NaN."""
    while True:
        try:
            with np.errstate(over="raise", invalid="raise"):
                item = next(iterator)
        except StopIteration:
            return
        except FloatingPointError:
            raise ConvscopeError(_(_OVERFLOW_MESSAGE)) from None
        yield item


def compute_attribution(
    scene: Scene, method: str, target: Score, layer_index: int | None
) -> AttributionSteps:
    """Run `method` for the score `target`. Only "gradcam" uses `layer_index`."""
    methods: dict[str, Callable[[Scene, Score], AttributionSteps]] = {
        "gradcam": partial(compute_grad_cam, layer_index=layer_index),
        "gradient": compute_saliency,
        "integrated": compute_integrated_gradients,
        "occlusion": compute_occlusion,
    }
    return guard_overflow(methods[method](scene, target))
