"""Prepare a scene for inspection on a data set, without recording it as the training data."""

from dataclasses import replace

from convscope.engine.core.reporting import Notify
from convscope.engine.loading.datasets import match_dataset, select_sample
from convscope.engine.loading.inputs import replace_input
from convscope.engine.scene import Scene
from convscope.engine.training.dataset import Dataset


def match_for_inspection(scene: Scene, dataset: Dataset, notify: Notify) -> Scene:
    """Return `scene` on the first image of `dataset`, with its class names and its label."""
    if not scene.output_names:  # a feature map has no classes to match
        samples = dataset.validation
        image = scene.preprocessing.scale_to_input_range(samples.get_image(0))
        return replace_input(scene, image, dataset.name)
    matched_scene, dataset = match_dataset(scene, dataset, notify, training=False)
    matched_scene = select_sample({}, replace(matched_scene, target=None), dataset)
    return replace(matched_scene, data=scene.data, trained_on=scene.trained_on)
