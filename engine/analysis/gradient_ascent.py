"""Gradient ascent on the input image: adversarial examples and activation maximization."""

from collections.abc import Generator, Iterator

import numpy as np

from convscope.engine.analysis.attribution import (
    Score,
    backpropagate_to_layer,
    compute_image_gradient,
)
from convscope.engine.analysis.prediction import get_scores, rank_scores
from convscope.engine.core.arrays import Array, as_chw
from convscope.engine.core.tasks import StepProgress, Task
from convscope.engine.graph.task_type import TaskType
from convscope.engine.layers import Layer, LayerCategory
from convscope.engine.scene import Scene

ACTIVATION_MAXIMIZATION_STEPS = 60
_MIN_PHOTO_SIZE = 64  # an image at least this high and wide is treated as a photo


def _get_pixel_range(scene: Scene) -> tuple[float, float]:
    max_pixel_value = scene.preprocessing.max_pixel_value
    return min(float(scene.input.min()), 0), max(float(scene.input.max()), max_pixel_value)


def compute_fgsm_step(scene: Scene, target: Score) -> Generator[StepProgress | None, None, Array]:
    """Return the (C, H, W) image after one FGSM step: x + epsilon * sign(gradient), clipped.

    The step moves the prediction away from `target` if that is the predicted class, and otherwise
    toward it. In a multi-label task it moves that label toward the other side of its threshold. In
    regression it increases that output. In segmentation it lowers the weighted logits `target`.
    """
    score_weights = _build_attack_weights(scene, target)
    low, high = _get_pixel_range(scene)
    epsilon = (high - low) * (1 / 255 if min(scene.input.shape[1:]) >= _MIN_PHOTO_SIZE else 0.04)
    signs = np.sign((yield from compute_image_gradient(scene, score_weights)))
    return np.asarray((scene.input + epsilon * signs).clip(low, high))


def _build_attack_weights(scene: Scene, target: Score) -> Array:
    """Return a weight for each score, such that the attack raises their weighted sum."""
    if isinstance(target, np.ndarray):
        weights = target.reshape(scene.network.shapes[-1])
        # A softmax ignores a change that all of a pixel's logits share.
        return np.asarray((weights.mean(axis=0) if len(weights) > 1 else 0) - weights).ravel()
    ranking = rank_scores(scene, 2)
    score_weights = np.zeros(get_scores(scene).size)
    if scene.task is TaskType.REGRESSION:
        score_weights[target] = 1
    elif scene.task is TaskType.MULTILABEL:
        score_weights[target] = -1 if get_scores(scene)[target] > 0 else 1
    else:
        score_weights[ranking[0]] = -1
        score_weights[ranking[1] if target == ranking[0] else target] = 1
    return score_weights


def _blur(values: Array) -> Array:
    for axis in (1, 2):
        values = (np.roll(values, 1, axis) + 2 * values + np.roll(values, -1, axis)) / 4
    return values


def _can_block_gradient(layer: Layer) -> bool:
    return layer.category is LayerCategory.ACTIVATION or layer.keyword == "maxpool"


def maximize_activation(
    scene: Scene, layer_index: int, channel: int
) -> Iterator[tuple[Array, float] | None]:
    """Optimize an image, starting from gray noise, to maximize one channel's mean activation.

    Yields ((C, H, W) image, mean activation) at each step, and None in between. For photo-sized
    images the gradient is blurred to suppress high-frequency noise.
    """
    generator = np.random.RandomState(0)
    low, high = _get_pixel_range(scene)
    image = low + (high - low) * generator.uniform(0.4, 0.6, scene.input.shape)
    # An inactive ReLU has zero gradient, so the objective is the pre-activation.
    objective_index = layer_index
    while _can_block_gradient(scene.layer(objective_index)) and scene.network.get_first_source(
        objective_index
    ):
        objective_index = scene.network.get_first_source(objective_index)
    objective_gradient = np.zeros(as_chw(np.empty(scene.network.shapes[objective_index])).shape)
    objective_gradient[channel] = 1 / objective_gradient[channel].size
    for _step in range(ACTIVATION_MAXIMIZATION_STEPS):
        current_scene = scene.with_input(image)
        steps = backpropagate_to_layer(current_scene, 0, objective_gradient, objective_index)
        task = Task(steps)
        while not task.is_done:
            task.run_step()
            yield None
        gradient = scene.preprocessing.backward(task.result)
        for _progress in current_scene.outputs.compute_incrementally(layer_index):
            yield None
        yield image, float(as_chw(current_scene.outputs[layer_index])[channel].mean())
        if min(image.shape[1:]) >= _MIN_PHOTO_SIZE:
            gradient = _blur(_blur(gradient))
        step = 0.03 * (high - low) / (abs(gradient).mean() or 1)
        image = (image + step * gradient).clip(low, high)
