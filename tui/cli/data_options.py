"""Dataset options and evaluation output, shared by the commands that take --data."""

import argparse
import json
from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING

from convscope.engine.core.i18n import _
from convscope.engine.core.reporting import Notify
from convscope.engine.loading.loader import load_scene_and_dataset
from convscope.engine.loading.request import SceneRequest
from convscope.engine.scene import Scene
from convscope.engine.training.dataset import Dataset
from convscope.presets.registry import get_registry
from convscope.tui.cli.console import open_progress_bar, print_diagnostic

if TYPE_CHECKING:
    from convscope.engine.data.raw_dataset import DataOptions
    from convscope.engine.training.evaluation import Evaluation


def load_matched_scene(
    options: argparse.Namespace,
    request: SceneRequest,
    *,
    training: bool,
    scene: Scene | None = None,
    notify: Notify = print_diagnostic,
) -> tuple[Scene, Dataset]:
    """Return the scene of `request` on a validation image of --data, and the matched dataset.

    `scene` is the scene of `request`, if that is loaded already.
    """
    from convscope.engine.loading.datasets import match_dataset, select_sample
    from convscope.presets import datasets

    read_dataset = partial(load_dataset_from_options, options)
    scene, dataset = load_scene_and_dataset(get_registry(), request, read_dataset, notify, scene)
    scene, dataset = match_dataset(scene, dataset, notify, training=training)
    return select_sample(datasets.get_dataset_registry(), scene, dataset), dataset


def parse_data_options(options: argparse.Namespace, scene: Scene | None) -> DataOptions:
    """Return the options for reading --data. `scene` is the network it is for, if already known."""
    from convscope.engine.data.raw_dataset import DataOptions

    data_options = DataOptions(
        scene=scene, is_evaluation_only=options.command not in ("train", "export")
    )
    for name in ("scale", "label", "channels", "classes"):
        if (text := getattr(options, name)) is not None:
            data_options = data_options.with_option(name, text)
    return data_options


def load_dataset_from_options(options: argparse.Namespace, scene: Scene | None) -> Dataset:
    from convscope.presets import datasets

    data_options = parse_data_options(options, scene)
    messages: list[str] = []
    try:
        with open_progress_bar() as update_progress:
            return datasets.open_dataset(
                options.data,
                messages.append,
                lambda fraction: update_progress(fraction, lambda: _("loading")),
                data_options,
            )
    finally:
        for message in messages:  # after the progress bar is cleared
            print_diagnostic(message)


def print_evaluation(
    evaluation: Evaluation, dataset: Dataset, extra_fields: Mapping[str, object], as_json: bool
) -> None:
    """Print `evaluation` as text, or as JSON that also includes `extra_fields`."""
    if as_json:
        fields = {**evaluation.metrics, "task": evaluation.task, **extra_fields}
        print(json.dumps(fields | describe_dataset_fields(dataset)))
    else:
        print(evaluation.describe(is_validation=len(dataset.train) > 0))


def describe_dataset_fields(dataset: Dataset) -> dict[str, object]:
    """Return the JSON fields that say how `dataset` was read."""
    return {
        "classes": list(dataset.class_counts),
        "shape": dataset.shape,
        "scale": dataset.validation.max_pixel_value,
    }
